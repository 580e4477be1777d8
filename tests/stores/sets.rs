//! Many names in one statement, on a real server.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{
    Enforcement,
    ErrorKind::{Busy, Stale},
    Fence, Source, Store, Token,
    storage::{Access, Move},
};
use fenced_tests::{eventually, runner::Suite, servers::Kind};
use futures_util::future::try_join_all;
use lock_core::{Name, Namespace};
use sqlx::{MySql, Postgres};

use crate::place::{Place, Sql, run, says, stage};

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(suite, DB, [one_call_makes_each_move_that_its_fence_admits]);
    if DB::KIND == Kind::Sqlite {
        return;
    }
    cases!(
        suite,
        DB,
        [
            overlapping_calls_do_not_deadlock,
            a_large_set_locks_no_other_name,
            a_second_transaction_of_a_large_set_waits_and_goes_on,
            only_the_tokens_that_lost_commits_are_stale,
            each_token_is_held_to_its_own_count,
        ]
    );
    match DB::KIND {
        Kind::Postgres => cases!(
            suite,
            Postgres,
            [
                a_large_set_takes_one_advisory_lock_and_scans_nothing,
                no_one_is_evicted_from_a_row_that_a_stranger_shares,
                a_protected_table_knows_each_name_of_a_large_set_and_no_other,
            ]
        ),
        _ => cases!(suite, MySql, [every_mark_is_released]),
    }
}

fn tokens(indexes: impl IntoIterator<Item = usize>, number: i64) -> Result<Vec<Token>> {
    indexes.into_iter().map(|index| token(&format!("{index:0256}"), number)).collect()
}

fn moves(tokens: &[Token]) -> Vec<Move> {
    tokens.iter().map(|token| Move { name: token.name().clone(), to: Fence::of(token) }).collect()
}

async fn one_call_makes_each_move_that_its_fence_admits<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (storage, namespace) = (place.pool(2).await?.into_storage().await?, Namespace::default());
    let store = Store::new(storage.clone()).await?;
    storage.advance(&namespace, &moves(&tokens(0..2, 5)?), false).await?;
    ensure!(storage.prune(&namespace, 5).await? == 2);
    let mut fences = vec![Fence { number: 5, grant: None }; Name::MAX_PER_CALL];

    // Claims and revocations, below the floor and above, of names that are new and that are not.
    for (round, wait) in [(0, false), (1, true), (2, false), (3, true), (4, false)] {
        let mut set = moves(&tokens(0..Name::MAX_PER_CALL, 1)?);
        for (step, fence) in set.iter_mut().zip(&fences) {
            step.to.number = fastrand::i64(4..8 + round);
            step.to = [step.to, Fence { grant: None, ..step.to }, *fence][fastrand::usize(..3)];
        }
        // On every other round, a fence that would move is in use.
        let held = tokens([7], 100 + 2 * round)?;
        let mut holder = store.claim(&held).await?;
        let blocks = !wait && DB::KIND != Kind::Sqlite;
        let open = if blocks { Some(holder.begin().await?) } else { None };
        (fences[7], set[7].to.number) = (Fence::of(&held[0]), 101 + 2 * round);

        for (index, (step, fence)) in set.iter().zip(&mut fences).enumerate() {
            if fence.admits(step.to) && !(blocks && index == 7) {
                *fence = step.to;
            }
        }
        ensure!(storage.advance(&namespace, &set, wait).await? == fences, "round {round}");
        let names: Vec<_> = set.into_iter().map(|step| step.name).collect();
        ensure!(storage.fences(&namespace, &names).await? == fences, "round {round}");
        if let Some(open) = open {
            open.commit().await?;
        }
    }
    Ok(())
}

async fn overlapping_calls_do_not_deadlock<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (storage, namespace) = (place.pool(4).await?.into_storage().await?, Namespace::default());
    let call = async |(round, number): (usize, i64)| {
        // Half of the names are new in each round.
        let some = (20 * round..20 * round + 40).filter(|_| fastrand::bool());
        let set = moves(&tokens(some.chain([9999]), 4 * round as i64 + number)?);
        match storage.advance(&namespace, &set, number % 2 == 0).await {
            // A slow machine can outlast the wait. A deadlock on MySQL is a conflict.
            Err(error) if error.kind() == Busy && DB::KIND == Kind::MySql => Ok(()),
            fences => anyhow::Ok(fences.map(drop)?),
        }
    };
    for round in 0..30 {
        try_join_all((1..=4).map(|number| (round, number)).map(&call)).await?;
    }
    Ok(())
}

/// The set is nearly the whole table, which is when an optimiser would rather scan.
async fn a_large_set_locks_no_other_name<DB: Sql>(place: Place<DB>) -> Result<()> {
    let store = place.store().await?.evict_after(Duration::MAX);
    let mut other = store.claim(tokens([500], 1)?).await?;
    let open = stage(&mut other, "a").await?;
    let mut claim = store.claim(tokens((0..1024).filter(|&index| index != 500), 1)?).await?;
    let large = stage(&mut claim, "b").await?;
    open.commit().await?;
    stage(&mut store.claim(tokens([500, 2000], 2)?).await?, "c").await?.commit().await?;
    Ok(large.commit().await?)
}

/// On Postgres its rows change while it waits, and it has to find them again.
async fn a_second_transaction_of_a_large_set_waits_and_goes_on<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (storage, set) = (place.pool(4).await?.into_storage().await?, tokens(0..100, 1)?);
    let mut claim = Store::new(storage.clone()).await?.claim(&set[50..]).await?;
    storage.advance(set[0].namespace(), &moves(&set), false).await?;
    let first = stage(&mut claim, "a").await?;
    let commit = async {
        eventually("the second waits", || place.has_waiter()).await?;
        ensure!(!storage.evict(set[0].namespace(), &moves(&set)[50]).await?);
        anyhow::Ok(first.commit().await?)
    };
    let (second, committed) = tokio::join!(storage.begin(&set, None), commit);
    committed?;
    match second? {
        Some(second) => second.commit().await?,
        // MySQL waits for a second at most.
        None if DB::KIND == Kind::MySql => return Ok(()),
        None => anyhow::bail!("the second transaction was refused"),
    }
    ensure!(place.link.query_text("SELECT SUM(commits) FROM fenced_fences").await? == "150");
    Ok(())
}

async fn only_the_tokens_that_lost_commits_are_stale<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (store, set) = (place.store().await?, [token("a", 1)?, token("b", 1)?, token("c", 1)?]);
    let mut claim = store.claim(&set).await?;
    for key in ["first", "second"] {
        stage(&mut claim, key).await?.commit().await?;
    }
    place.link.execute("UPDATE fenced_fences SET commits = 1 WHERE name <> 'b'").await?;

    let error = fails(Stale, claim.read().await)?;
    says(&error, "lost commits")?;
    ensure!(error.stale_names() == [set[0].name().clone(), set[2].name().clone()]);
    fails(Stale, store.resume(&set[0]).await)?;
    fails(Stale, store.resume(&set[2]).await)?;
    Ok(stage(&mut store.resume(&set[1]).await?, "third").await?.commit().await?)
}

async fn each_token_is_held_to_its_own_count<DB: Sql>(place: Place<DB>) -> Result<()> {
    let storage = place.pool(2).await?.into_storage().await?;
    let store = Store::new(storage.clone()).await?;
    for (number, read_only) in [(1, true), (2, false)] {
        let set = tokens(0..3, number)?;
        drop(store.claim(&set).await?);
        store.resume(&set[1..]).await?.begin().await?.commit().await?;
        let mut access = Access::new(&set, None);
        (access.read_only, access.commits) = (read_only, &[0, 1, 1]);
        storage.enter(access).await?.context("it was refused")?.rollback().await?;

        access.commits = &[0, 2, 1];
        let error = fails(Stale, storage.enter(access).await.map(|open| open.is_some()))?;
        ensure!(error.stale_names() == [set[1].name().clone()]);
    }
    Ok(())
}

async fn a_large_set_takes_one_advisory_lock_and_scans_nothing(
    place: Place<Postgres>,
) -> Result<()> {
    const MARKS: &str =
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
    const READ: &str = "SELECT pg_stat_get_xact_tuples_returned('fenced_fences'::regclass) \
        + pg_stat_get_xact_tuples_returned('fenced_fences_pkey'::regclass)";
    // The plans are made while the statistics show one row.
    let store = Store::new(place.pool(1).await?).await?;
    let mut lone = store.claim(token("a", 1)?).await?;
    place.link.execute("ALTER TABLE fenced_fences SET (autovacuum_enabled = off)").await?;
    place.link.execute("ANALYZE fenced_fences").await?;
    for _ in 0..8 {
        lone.begin().await?.commit().await?;
    }
    let set = tokens(0..1024, 1)?;
    drop(place.store().await?.claim(&set).await?);

    for (names, marks) in [(16, 16), (17, 1), (1024, 1)] {
        let mut claim = store.resume(&set[..names]).await?;
        let mut tx = claim.begin().await?;
        // One more is the transaction's own tag.
        ensure!(run::<Postgres>(&mut tx, MARKS).await? == marks + 1);
        tx.commit().await?;
    }
    // The counts may include earlier transactions, so this takes a difference.
    let mut tx = lone.begin().await?;
    let before = run::<Postgres>(&mut tx, READ).await?;
    let calls = format!(
        "SELECT fenced_move('default', '{{a,b}}', '{{2,2}}', '{{NULL,NULL}}', true); \
         SELECT 1 FROM fenced_enter('{}')",
        set[0]
    );
    run::<Postgres>(&mut tx, &calls).await?;
    let read = run::<Postgres>(&mut tx, READ).await? - before;
    ensure!(read < 50, "{read} rows were read");
    Ok(tx.rollback().await?)
}

/// The row's `xmax` then names both, and is no transaction's id.
async fn no_one_is_evicted_from_a_row_that_a_stranger_shares(place: Place<Postgres>) -> Result<()> {
    let store = place.store().await?;
    let mut claim = store.claim(tokens(0..100, 1)?).await?;
    let mut stranger = place.pool(1).await?.begin().await?;
    run::<Postgres>(&mut stranger, "SELECT 1 FROM fenced_fences FOR KEY SHARE").await?;
    let open = stage(&mut claim, "a").await?;
    says(&fails(Busy, store.claim(tokens([50], 2)?).await)?, "not evicted")?;
    stranger.commit().await?;
    open.commit().await?;

    // Nor is a stranger taken for a holder of many names because one is at work elsewhere.
    let open = stage(&mut claim, "b").await?;
    let next = moves(&tokens([100], 2)?);
    drop(store.claim(tokens([100], 1)?).await?);
    let mut stranger = place.pool(1).await?.begin().await?;
    run::<Postgres>(&mut stranger, "SELECT 1 FROM fenced_fences FOR UPDATE SKIP LOCKED").await?;
    let storage = place.pool(1).await?.into_storage().await?;
    ensure!(!storage.evict(&Namespace::default(), &next[0]).await?);
    stranger.commit().await?;
    Ok(open.commit().await?)
}

/// A named lock that was taken twice would have to be released twice.
async fn every_mark_is_released(place: Place<MySql>) -> Result<()> {
    let pool = place.pool(1).await?;
    let store = Store::new(pool.clone()).await?;
    for (number, names) in [(1, 1), (2, 2), (3, 1024)] {
        let mut claim = store.claim(tokens(0..names, number)?).await?;
        claim.begin().await?.commit().await?;
        claim.begin().await?.rollback().await?;
        let mut tx = claim.begin().await?;
        let marks = run::<MySql>(&mut tx, "SELECT RELEASE_ALL_LOCKS()").await?;
        // One more is the transaction's own tag.
        ensure!(marks == 2 * names as i64 + 1, "{marks} marks for {names} names");
        tx.commit().await?;
    }
    Ok(())
}

async fn a_protected_table_knows_each_name_of_a_large_set_and_no_other(
    place: Place<Postgres>,
) -> Result<()> {
    let table = "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE lines (k text COLLATE caseless, v int);
        INSERT INTO lines SELECT 'n' || id, 0 FROM generate_series(0, 200) AS id;
        INSERT INTO lines VALUES ('N1', 1), (NULL, 2)";
    place.link.execute(table).await?;
    let store = place.store().await?;
    store.admin().protect("lines", "{k}", &Namespace::default(), Enforcement::Reject).await?;
    let tokens = (0..200).map(|id| token(&format!("n{id}"), 1)).collect::<Result<Vec<_>>>()?;
    let mut claim = store.claim(tokens).await?;

    for (change, passes) in [
        ("v = 0 WHERE v = 0 AND k <> 'n200'", true),
        ("k = 'n2' WHERE k = 'n3'", true),
        ("v = 0 WHERE k = 'n200'", false),
        ("k = 'n2' WHERE k = 'n200'", false),
        // To the table the old name is equal to the new, but it is another lock's.
        ("k = 'n1' WHERE v = 1", false),
        ("k = 'n1' WHERE v = 2", false),
    ] {
        let mut tx = claim.begin().await?;
        match run::<Postgres>(&mut tx, &format!("UPDATE lines SET {change}")).await {
            Ok(_) => ensure!(passes, "{change} passed"),
            Err(error) => ensure!(!passes && says(&error, "unfenced").is_ok(), "{change}: {error}"),
        }
        tx.rollback().await?;
    }
    Ok(())
}
