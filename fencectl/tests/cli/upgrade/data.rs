//! What the released programs wrote, after each way of migrating it.

use anyhow::{Context, Result, ensure};
use fenced_store::Store;
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{Kind, Link};
use fenced_tests::service::{Call, Client};
use lock_core::{ErrorKind, Token};
use serde_json::Value;

use super::Build::{self, Released, Today};
use super::{client_of, needs};
use crate::rig::{Rig, cases, mentions, place};

#[derive(Clone, Copy, PartialEq)]
enum Migration {
    OnFirstUse,
    ByScript,
}

pub fn register(suite: &mut Suite) {
    for (how, label) in
        [(Migration::OnFirstUse, "on_first_use"), (Migration::ByScript, "by_script")]
    {
        for kind in Kind::SQL {
            let needs = needs(&[kind.into(), Need::Program(client_of(kind))]);
            let name = |case| format!("upgrade::{label}::{case}::{kind}");
            suite.case(name("orders_answers_and_accounts_are_kept"), &needs, move || {
                orders_answers_and_accounts_are_kept(kind, how)
            });
            suite.case(name("job_records_and_fences_are_kept"), &needs, move || {
                job_records_and_fences_are_kept(kind, how)
            });
            if kind == Kind::Postgres {
                suite.case(name("claims_and_protected_tables_are_kept"), &needs, move || {
                    claims_and_protected_tables_are_kept(how)
                });
            }
        }
    }
    let postgres = needs(&[Kind::Postgres.into(), Need::Program("psql")]);
    cases!(suite, &postgres, the_released_schema_does_not_bring_its_routines_back);
}

/// SQLite's tables are as they were released, so there both builds go on working.
fn outgrows_the_release(kind: Kind) -> bool {
    kind != Kind::Sqlite
}

/// Migrates, and sees by the released program's refusal that it has happened.
async fn migrate(kind: Kind, database: &Link, how: Migration) -> Result<()> {
    let rig = Rig::on(database)?;
    match how {
        Migration::OnFirstUse => drop(rig.run("other", "true")?.expect(0).await?),
        Migration::ByScript => Today.apply_schema(kind, database).await?,
    }
    let released = Released.start(&rig, "run other -- touch ran")?;
    match outgrows_the_release(kind) {
        true => mentions(&released.expect(2).await?, "upgrade Fenced")?,
        false => drop(released.expect(0).await?),
    }
    ensure!(rig.has("ran") != outgrows_the_release(kind));
    Ok(())
}

/// A sale, a refusal and a transfer, each under an idempotency key.
fn calls(client: &Client) -> [Call; 3] {
    [
        client.order("book", 2).key("sale"),
        client.order("pen", 5).key("refusal"),
        client.transfer("ann", "bob", 30).key("transfer"),
    ]
}

async fn answers(client: &Client) -> Result<Vec<(u16, Value)>> {
    let mut answers = Vec::new();
    for call in calls(client) {
        answers.push(call.send().await.map(|reply| (reply.status, reply.json))?);
    }
    Ok(answers)
}

async fn books(client: &Client) -> Result<Vec<Vec<Value>>> {
    let lists = ["/items", "/orders", "/accounts/ann/entries", "/accounts/bob/entries"];
    let mut books = Vec::new();
    for list in lists {
        books.push(client.list(list).await?);
    }
    Ok(books)
}

async fn orders_answers_and_accounts_are_kept(kind: Kind, how: Migration) -> Result<()> {
    let database = place(kind).await?;
    let rig = Rig::on(&database)?;
    let old = Released.serve(&rig).await?;
    let client = old.client();
    client.create_item("book", 3).await?;
    client.create_item("pen", 1).await?;
    client.open_account("ann", 100).await?;
    client.open_account("bob", 0).await?;
    let given = answers(client).await?;
    ensure!(given.iter().map(|(status, _)| *status).eq([201, 409, 201]), "{given:?}");
    let written = books(client).await?;
    old.stop().await?;

    migrate(kind, &database, how).await?;
    if outgrows_the_release(kind) {
        let refusal = old.restart().await.err().context("the released service started")?;
        mentions(&refusal.to_string(), "upgrade Fenced")?;
    }

    let new = Today.serve(&rig).await?;
    let client = new.client();
    let repeated = answers(client).await?;
    assert_eq!((&repeated[0], &repeated[2]), (&given[0], &given[2]));
    assert_eq!((repeated[1].0, &repeated[1].1["detail"]), (409, &given[1].1["detail"]));
    assert_eq!(books(client).await?, written);
    client.order("book", 1).send().await?.expect(201)?;
    client.order("book", 1).send().await?.problem(409, "out-of-stock")?;
    client.transfer("ann", "bob", 70).send().await?.expect(201)?;
    assert_eq!((client.balance("ann").await?, client.balance("bob").await?), (0, 100));
    Ok(())
}

/// Runs a job under the lock `name`, which claims its token, and returns the token.
async fn claimed(build: Build, rig: &Rig, name: &str) -> Result<Token> {
    let output =
        build.start(rig, &format!("run {name} -- printenv FENCED_TOKEN"))?.expect(0).await?;
    Ok(output.parse()?)
}

async fn is_stale(kind: Kind, database: &Link, token: &Token) -> Result<bool> {
    macro_rules! claim {
        ($pool:ty) => {{
            let store = Store::new(<$pool>::connect(&database.for_sqlx()).await?).await?;
            store.claim(token).await.map(drop)
        }};
    }
    let outcome = match kind {
        Kind::Postgres => claim!(sqlx::PgPool),
        Kind::MySql => claim!(sqlx::MySqlPool),
        _ => claim!(sqlx::SqlitePool),
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::Stale => Ok(true),
        other => Ok(other.map(|()| false)?),
    }
}

async fn job_records_and_fences_are_kept(kind: Kind, how: Migration) -> Result<()> {
    let database = place(kind).await?;
    let rig = Rig::on(&database)?;
    let pruned = claimed(Released, &rig, "pruned").await?;
    mentions(&Released.start(&rig, "prune")?.expect(0).await?, "pruned 1")?;
    Released.start(&rig, "run --once monday job -- true")?.expect(0).await?;
    let revoked = claimed(Released, &rig, "broken").await?;
    Released.start(&rig, "break broken")?.expect(0).await?;
    let overtaken = claimed(Released, &rig, "item").await?;
    let current = claimed(Released, &rig, "item").await?;

    migrate(kind, &database, how).await?;
    rig.run("--once monday job", "false")?.expect(0).await?;
    rig.run("--once tuesday job", "exit 9")?.expect(9).await?;
    for token in [&pruned, &revoked, &overtaken] {
        ensure!(is_stale(kind, &database, token).await?, "{token:?} came back");
    }
    ensure!(!is_stale(kind, &database, &current).await?);
    ensure!(claimed(Today, &rig, "item").await?.number() > current.number());
    ensure!(is_stale(kind, &database, &current).await?);
    Ok(())
}

async fn claims_and_protected_tables_are_kept(how: Migration) -> Result<()> {
    let database = place(Kind::Postgres).await?;
    let rig = Rig::on(&database)?;
    database.execute("CREATE TABLE items AS SELECT 'a' AS sku, 5 AS stock").await?;
    let other = claimed(Released, &rig, "item/b").await?;
    Released.start(&rig, "protect items --lock-name 'item/{sku}'")?.expect(0).await?;
    let overtaken = claimed(Released, &rig, "item/a").await?;
    let current = claimed(Released, &rig, "item/a").await?;

    migrate(Kind::Postgres, &database, how).await?;
    let sell = "UPDATE items SET stock = stock - 1";
    let under = |token: &Token| format!("BEGIN; SELECT fenced_enter('{token}'); {sell}; COMMIT");
    let refused = async |sql: &str, why| {
        mentions(&database.execute(sql).await.err().context("it was written")?.to_string(), why)
    };
    refused(sell, "unfenced").await?;
    refused(&under(&other), "unfenced").await?;
    refused(&under(&overtaken), "stale").await?;
    database.execute(&under(&current)).await?;
    database.execute(&under(&claimed(Today, &rig, "item/a").await?)).await?;
    refused(&under(&current), "stale").await?;

    rig.expect(0, &["unprotect", "items"]).await?;
    database.execute(sell).await?;
    assert_eq!(database.query_text("SELECT stock::text FROM items").await?, "2");
    Ok(())
}

/// As when a deployment's migration step is rolled back, or runs late.
async fn the_released_schema_does_not_bring_its_routines_back() -> Result<()> {
    // A body with no version has version 1, and stays.
    const ROUTINES: &str = r"SELECT oid::regprocedure::text,
        replace(pg_get_functiondef(oid), ' /* version 1 */', '') FROM pg_proc
        WHERE proname LIKE 'fenced\_%'";
    let database = place(Kind::Postgres).await?;
    let rig = Rig::on(&database)?;
    claimed(Today, &rig, "job").await?;
    let todays = database.query_rows::<2>(ROUTINES).await?;
    let replaced = async || {
        let present = database.query_rows::<2>(ROUTINES).await?;
        let replaced = todays.iter().filter(|routine| !present.contains(routine));
        anyhow::Ok(replaced.map(|[name, _]| name.clone()).collect::<Vec<_>>())
    };

    Released.apply_schema(Kind::Postgres, &database).await?;
    ensure!(!replaced().await?.is_empty(), "the released script replaced nothing");
    claimed(Today, &rig, "job").await?;
    assert_eq!(replaced().await?, [""; 0]);
    Ok(())
}
