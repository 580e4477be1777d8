//! `--permits`, `--read`, `--write`, `--also`, several stores, and `status --watch`.

use anyhow::{Result, ensure};
use fenced_store::{ErrorKind, Store};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;
use lock_core::Token;
use serde_json::Value;

use crate::rig::{HOLD, Process, Rig, cases, mentions, place, shared_kinds};

/// Notes the job's own tokens in `file`, and holds.
fn note_and_hold(file: &str) -> String {
    format!("echo \"$FENCED_TOKEN\" >{file}; {HOLD}")
}

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        for shared_kinds(),
        twelve_jobs_under_three_permits_peak_at_three,
        a_watch_shows_each_holder_in_order,
    );
    cases!(
        suite,
        &[],
        a_name_in_use_as_another_kind_is_refused,
        a_job_shuts_out_the_earlier_holders_of_every_kind,
        a_writer_waits_for_the_readers_and_shuts_them_out,
        break_ends_and_revokes_every_holder_of_a_recipe,
        also_holds_every_name_and_passes_every_token,
        a_job_is_claimed_and_broken_in_every_store,
        flags_that_do_not_go_together_are_refused,
        a_watch_ends_with_its_reader,
    );
}

/// Whether the tokens in `file` are the current claim in the store at `url`.
async fn can_write(rig: &Rig, file: &str, url: Option<&String>) -> Result<bool> {
    let tokens =
        rig.read(file).await?.split(' ').map(str::parse).collect::<Result<Vec<Token>, _>>()?;
    match Store::new(url.map_or("", String::as_str)).await?.resume(tokens).await {
        Err(error) if error.kind() == ErrorKind::Stale => Ok(false),
        resumed => Ok(resumed.map(|_| true)?),
    }
}

async fn twelve_jobs_under_three_permits_peak_at_three(kind: Kind) -> Result<()> {
    let rig = Rig::with_locks(kind).await?;
    let script = "echo +$FENCED_PERMIT >>log; until [ -e finish ]; do sleep 0.05; done
        sleep 0.05; echo - >>log";
    let jobs: Vec<_> = (0..12).map(|_| rig.run("--permits 3 exports", script)).collect();
    eventually("three run", || async { rig.read("log").await.map(|it| it.lines().count() == 3) })
        .await?;
    rig.until_waiters("exports", 9).await?;

    let status = rig.status("exports").await?;
    ensure!(
        status["kind"] == "semaphore" && status["holders"][2]["role"] == "permit 2",
        "{status}"
    );
    let list = rig.expect(0, &["list"]).await?;
    ensure!(list.lines().count() == 5 && list.contains("exports (semaphore)"), "{list}");
    mentions(&rig.run("--no-wait --permits 3 exports", "true")?.expect(75).await?, "semaphore")?;

    rig.touch("finish")?;
    for job in jobs {
        job?.expect(0).await?;
    }
    let (log, mut running, mut peak) = (rig.read("log").await?, 0, 0);
    for line in log.lines() {
        running += if ["+0", "+1", "+2"].contains(&line) { 1 } else { -1 };
        peak = running.max(peak);
    }
    ensure!((log.lines().count(), running, peak) == (24, 0, 3), "{log}");
    ensure!(rig.expect(0, &["list", "--json"]).await? == "[]\n");
    Ok(())
}

async fn a_watch_shows_each_holder_in_order(kind: Kind) -> Result<()> {
    let rig = Rig::with_locks(kind).await?;
    rig.run("other", "true")?.expect(0).await?;
    let watch = rig.start(&["status", "relay", "--watch", "--json"])?;
    let labels = |watch: &Process| {
        let lines =
            watch.output().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        anyhow::Ok(lines.iter().map(|line| line["holder"]["label"].clone()).collect::<Vec<_>>())
    };
    let until_last = async |label: Value| {
        let is_last = || async { labels(&watch).map(|labels| labels.last() == Some(&label)) };
        eventually(&format!("the watch shows {label}"), is_last).await
    };
    until_last(Value::Null).await?;
    for options in ["--label first relay", "--label second --write relay"] {
        let job = rig.run(options, HOLD)?;
        until_last(options.split(' ').nth(1).into()).await?;
        rig.touch("finish")?;
        job.expect(0).await?;
        std::fs::remove_file(rig.path("finish"))?;
        until_last(Value::Null).await?;
    }
    let mut shown = labels(&watch)?;
    shown.dedup();
    ensure!(
        shown == [None, Some("first"), None, Some("second"), None].map(Value::from),
        "{shown:?}"
    );
    Ok(())
}

async fn a_name_in_use_as_another_kind_is_refused() -> Result<()> {
    let rig = Rig::with_locks(Kind::Sqlite).await?;
    let kinds = [("", "none of"), ("--permits 2 ", "give --permits"), ("--read ", "--read or")];
    for (index, (flags, advice)) in kinds.into_iter().enumerate() {
        let name = format!("job{index}");
        let _holder = rig.run(&format!("{flags}{name}"), &note_and_hold(&name))?;
        rig.read(&name).await?;
        let others = kinds.iter().filter(|(other, _)| *other != flags);
        let also = (index > 0).then(|| format!("--also {name} other"));
        for options in others.map(|(other, _)| format!("{other}{name}")).chain(also) {
            mentions(&rig.run(&options, "touch ran")?.expect(2).await?, advice)?;
        }
    }
    ensure!(!rig.has("ran"));
    Ok(())
}

async fn a_job_shuts_out_the_earlier_holders_of_every_kind() -> Result<()> {
    let rig = Rig::with_file_store(Kind::Sqlite).await?;
    let note = "mv current earlier; echo \"$FENCED_TOKEN\" >current";
    rig.touch("current")?;
    rig.run("job", note)?.expect(0).await?;
    for options in ["--write job", "--permits 2 job", "job", "--read job", "--also job other"] {
        ensure!(can_write(&rig, "current", rig.store.as_ref()).await?);
        rig.run(options, note)?.expect(0).await?;
        ensure!(!can_write(&rig, "earlier", rig.store.as_ref()).await?, "after {options}");
    }
    Ok(())
}

async fn a_writer_waits_for_the_readers_and_shuts_them_out() -> Result<()> {
    let rig = Rig::with_file_store(Kind::Sqlite).await?;
    let readers = ["a", "b"].map(|file| rig.run("--read ledger", &note_and_hold(file)));
    ensure!(
        can_write(&rig, "a", rig.store.as_ref()).await?
            && can_write(&rig, "b", rig.store.as_ref()).await?
    );
    let closing = "echo \"$FENCED_TOKEN\" >closed";
    let writer = rig.run("--write --once 2027 ledger", closing)?;
    rig.until_waiters("ledger", 1).await?;
    ensure!(!rig.has("closed"));

    rig.touch("finish")?;
    for job in readers.into_iter().chain([Ok(writer)]) {
        job?.expect(0).await?;
    }
    ensure!(!can_write(&rig, "a", rig.store.as_ref()).await?);
    ensure!(can_write(&rig, "closed", rig.store.as_ref()).await?);
    for options in ["--write --once 2027 ledger", "--once 2027 ledger"] {
        rig.run(options, "exit 1")?.expect(0).await?;
    }
    rig.run("--read ledger", "true")?.expect(0).await?;
    ensure!(!can_write(&rig, "closed", rig.store.as_ref()).await?);
    Ok(())
}

async fn break_ends_and_revokes_every_holder_of_a_recipe() -> Result<()> {
    let rig = Rig::with_file_store(Kind::Sqlite).await?;
    for (flags, files) in [("--permits 3", &["a", "b"][..]), ("--write", &["c"])] {
        let start = |file: &&str| rig.run(&format!("--ttl 3s {flags} job"), &note_and_hold(file));
        let jobs: Vec<_> = files.iter().map(start).collect();
        for file in files {
            rig.read(file).await?;
        }
        let output = rig.expect(0, &["break", "job"]).await?;
        ensure!(output.matches("is revoked").count() == files.len(), "{output}");
        for (job, file) in jobs.into_iter().zip(files) {
            ensure!(!can_write(&rig, file, rig.store.as_ref()).await?);
            job?.expect(76).await?;
        }
    }
    rig.expect(0, &["prune"]).await?;
    mentions(&rig.expect(0, &["prune"]).await?, "pruned 0 fences")
}

async fn also_holds_every_name_and_passes_every_token() -> Result<()> {
    let rig = Rig::with_file_store(Kind::Sqlite).await?;
    let script = format!("echo \"$FENCED_TOKENS\" >all; {}", note_and_hold("own"));
    let job = rig.run("--ttl 3s --also c --also a --also c b", &script)?;
    ensure!(rig.read("own").await?.parse::<Token>()?.name() == "b");
    let all =
        rig.read("all").await?.split(' ').map(str::parse).collect::<Result<Vec<Token>, _>>()?;
    ensure!(all.iter().map(|token| token.name().as_str()).eq(["a", "b", "c"]), "{all:?}");
    ensure!(can_write(&rig, "all", rig.store.as_ref()).await?);
    rig.run("--no-wait --permits 2 --also c other", "true")?.expect(75).await?;

    rig.expect(0, &["break", "c"]).await?;
    job.expect(76).await?;
    rig.run("--no-wait --permits 2 --also c other", "true")?.expect(0).await.map(drop)
}

async fn a_job_is_claimed_and_broken_in_every_store() -> Result<()> {
    let rig = Rig::with_locks(Kind::Sqlite).await?;
    let [a, b] = [place(Kind::Sqlite).await?, place(Kind::Sqlite).await?].map(|it| it.to_string());
    let _job = rig.run(&format!("--store {a} --store {b} job"), &note_and_hold("token"))?;
    ensure!(can_write(&rig, "token", Some(&a)).await? && can_write(&rig, "token", Some(&b)).await?);
    rig.expect(0, &["break", "job", "--store", &a, "--store", &b]).await?;
    ensure!(
        !can_write(&rig, "token", Some(&a)).await? && !can_write(&rig, "token", Some(&b)).await?
    );
    Ok(())
}

async fn flags_that_do_not_go_together_are_refused() -> Result<()> {
    let rig = Rig::with_file_store(Kind::Sqlite).await?;
    for (options, why) in [
        ("--read --write job", "cannot be used with"),
        ("--permits 2 --read job", "cannot be used with"),
        ("--permits 0 job", "1..=256"),
        ("--permits 2 --once today job", "side by side"),
        ("--write --also job job", "cannot repeat"),
        ("job\u{1f}sem1:000", "kept for a part"),
    ] {
        mentions(&rig.run(options, "touch ran")?.expect(2).await?, why)?;
    }
    ensure!(!rig.has("ran"));
    Ok(())
}

async fn a_watch_ends_with_its_reader() -> Result<()> {
    let rig = Rig::with_locks(Kind::Sqlite).await?;
    rig.run("job", "true")?.expect(0).await?;
    let watch = rig.shell("fencectl status job --watch | { head -n 1; exec <&-; echo >read; }")?;
    rig.read("read").await?;
    let _job = rig.run("job", HOLD)?;
    mentions(&watch.expect(0).await?, "job  free")
}
