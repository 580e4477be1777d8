//! `list`, `status`, `break`, `prune` and `doctor`.

use anyhow::{Result, ensure};
use fenced_store::{ErrorKind, Store};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Server};
use lock_core::Token;
use serde_json::{Value, json};
use sqlx::Sqlite;
use sqlx::pool::PoolOptions;

use crate::rig::{HOLD, Rig, cases, mentions, place, shared_kinds};

const NOTE_TOKEN: &str = "echo $FENCED_TOKEN >$FENCED_NAME";

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        for shared_kinds(),
        listings_show_holders_but_no_token_or_control_character,
        break_revokes_one_grant_and_spares_the_next,
        break_revokes_a_lapsed_grant_that_has_not_claimed_yet,
        prune_spares_a_holder_and_revives_no_token,
        doctor_finds_regressed_tokens_and_recover_mends_them,
    );
    cases!(suite, &[], the_store_url_can_carry_the_namespace);
    cases!(suite, &[Kind::Redis.into()], doctor_names_a_setting_that_can_evict_locks);
}

async fn store_of(rig: &Rig) -> Result<Store<Sqlite>> {
    let url = rig.store.as_deref().unwrap_or_default().parse()?;
    Ok(Store::new(fenced_store::sql::connect(&url, PoolOptions::new()).await?).await?)
}

async fn is_stale(rig: &Rig, token: &Token) -> Result<bool> {
    let claim = store_of(rig).await?.claim(token).await;
    Ok(claim.is_err_and(|error| error.kind() == ErrorKind::Stale))
}

async fn listings_show_holders_but_no_token_or_control_character(kind: Kind) -> Result<()> {
    let (rig, name) = (Rig::with_locks(kind).await?, "job/\x1b[2J\t\n\u{9b}");
    let holder = rig.run(name, &format!("echo $FENCED_TOKEN >token; {HOLD}"))?;
    let token: Token = rig.read("token").await?.parse()?;
    let _waiter = rig.run(&format!("--label next\x07 {name}"), "true")?;
    rig.until_waiters(name, 1).await?;

    let status = rig.status(name).await?;
    ensure!(
        status["name"] == name && status["number"] == json!(token.number().to_string()),
        "{status}"
    );
    ensure!(status["holder"]["process"] == holder.pid()?.as_raw(), "{status}");
    ensure!(status["holder"]["label"] == "sh" && status["waiters"][0]["label"] == "next\x07");
    for arguments in [&["list"][..], &["list", "job/", "--json"], &["status", name]] {
        let output = rig.expect(0, arguments).await?;
        mentions(&output, &token.number().to_string())?;
        mentions(&output, &holder.pid()?.to_string())?;
        ensure!(!output.contains(&token.grant().to_string()), "{output}");
        ensure!(!output.contains(|c: char| c.is_control() && c != '\n'), "{output:?}");
    }
    ensure!(rig.expect(0, &["list"]).await?.lines().count() == 2);
    ensure!(rig.expect(0, &["list", "other", "--json"]).await? == "[]\n");
    mentions(&rig.expect(0, &["status", "other"]).await?, "free")
}

async fn break_revokes_one_grant_and_spares_the_next(kind: Kind) -> Result<()> {
    let rig = Rig::with_file_store(kind).await?;
    rig.run("job", "true")?.expect(0).await?;
    mentions(&rig.expect(0, &["break", "job"]).await?, "not held")?;
    let _broken = rig.run("job", &format!("{NOTE_TOKEN}; exec sleep 600"))?;
    let token: Token = rig.read("job").await?.parse()?;
    mentions(&rig.expect(0, &["break", "job"]).await?, "revoked")?;
    ensure!(is_stale(&rig, &token).await?);

    let _second = rig.run("job", "echo >second; exec sleep 600")?;
    rig.read("second").await?;
    let third = rig.run("--once today job", HOLD)?;
    rig.until_waiters("job", 1).await?;
    rig.expect(0, &["break", "job"]).await?;
    rig.touch("finish")?;
    third.expect(0).await.map(drop)
}

async fn break_revokes_a_lapsed_grant_that_has_not_claimed_yet(kind: Kind) -> Result<()> {
    let mut rig = Rig::with_file_store(kind).await?;
    rig.run("job", "true")?.expect(0).await?;
    // With no store it is granted and does not claim. The test claims for it, when it "wakes".
    let store = rig.store.take();
    let frozen = rig.run("--ttl 3s job", &format!("{NOTE_TOKEN}; exec sleep 600"))?;
    let token: Token = rig.read("job").await?.parse()?;
    // Killed and not stopped: a stop that caught a renewal would keep a SQLite file locked.
    drop(frozen);
    let lapsed = || async { rig.status("job").await.map(|status| status["holder"].is_null()) };
    eventually("the lease lapses", lapsed).await?;

    rig.store = store;
    mentions(&rig.expect(0, &["break", "job"]).await?, "no earlier holder can write")?;
    ensure!(is_stale(&rig, &token).await?, "the lapsed holder could still claim");
    rig.run("job", "true")?.expect(0).await.map(drop)
}

async fn prune_spares_a_holder_and_revives_no_token(kind: Kind) -> Result<()> {
    let rig = Rig::with_file_store(kind).await?;
    for name in ["first", "second"] {
        rig.run(name, NOTE_TOKEN)?.expect(0).await?;
    }
    let holder = rig.run("--once today live", HOLD)?;
    rig.read("started").await?;
    mentions(&rig.expect(0, &["prune"]).await?, "pruned 2 fences")?;
    ensure!(is_stale(&rig, &rig.read("second").await?.parse()?).await?);
    rig.touch("finish")?;
    holder.expect(0).await?;
    rig.run("second", "true")?.expect(0).await.map(drop)
}

async fn doctor_finds_regressed_tokens_and_recover_mends_them(kind: Kind) -> Result<()> {
    let rig = Rig::with_file_store(kind).await?;
    rig.run("job", NOTE_TOKEN)?.expect(0).await?;
    mentions(&rig.expect(0, &["doctor"]).await?, "tokens")?;

    // Two stores that an earlier, busier lock service has left its fences in.
    let token: Token = rig.read("job").await?.parse()?;
    let other = Rig::on(&place(Kind::Sqlite).await?)?;
    for (rig, number) in [(&rig, 1 << 55), (&other, 1 << 56)] {
        let ahead = Token::new(token.namespace().clone(), token.name().clone(), number, 1.into())?;
        drop(store_of(rig).await?.claim(ahead).await?);
    }
    mentions(&rig.run("job", "touch ran")?.expect(78).await?, "fencectl recover")?;
    mentions(&rig.expect(1, &["doctor"]).await?, "fencectl recover")?;
    ensure!(!rig.has("ran"));

    let [a, b] = [&rig, &other].map(|rig| rig.store.as_deref().unwrap_or_default());
    mentions(&rig.expect(0, &["recover", "--store", a, "--store", b]).await?, "raised")?;
    mentions(&rig.expect(0, &["recover"]).await?, "already")?;
    rig.expect(0, &["doctor"]).await?;
    rig.run(&format!("--store {b} job"), "true")?.expect(0).await.map(drop)
}

async fn the_store_url_can_carry_the_namespace() -> Result<()> {
    let mut rig = Rig::with_locks(Kind::Sqlite).await?;
    rig.store = Some(place(Kind::Sqlite).await?.param("namespace", "shop").to_string());
    rig.run("job", NOTE_TOKEN)?.expect(0).await?;
    ensure!(rig.read("job").await?.parse::<Token>()?.namespace() == "shop");
    Ok(())
}

async fn doctor_names_a_setting_that_can_evict_locks() -> Result<()> {
    let server = Server::builder(Kind::Redis).setting("maxmemory-policy", "allkeys-lru");
    let server = server.setting("maxmemory", "64mb").start().await?;
    let mut doctor = Rig::bare()?.command(crate::rig::FENCECTL);
    doctor.args(["doctor", "--json", "--locks", &server.url()]).current_dir(server.directory());
    let findings: Vec<Value> = serde_json::from_slice(&doctor.output().await?.stdout)?;
    let mends = |finding: &Value| finding["remedy"].to_string().contains("noeviction");
    ensure!(findings.iter().any(mends), "{}", json!(findings));
    Ok(())
}
