//! `fenced_enter`, as a program in another language calls it.

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{ErrorKind::Stale, Fence, Source, Token, sql::TABLES, storage::Move};
use fenced_tests::{
    runner::Suite,
    servers::{Kind, Pair, Replication},
};
use sqlx::{AssertSqlSafe, MySql, Postgres};

use crate::place::{Connection, DATA_PRIVILEGES, Place, Sql, get, run, says, set, stage};

pub fn register(suite: &mut Suite) {
    register_on::<Postgres>(suite);
    register_on::<MySql>(suite);
    cases!(suite, Postgres, [whatever_else_shares_its_transaction_lets_fenced_enter_pass]);
    cases!(
        suite,
        MySql,
        [
            fenced_enter_passes_with_autocommit_off_and_inside_a_function,
            an_overtaken_claim_is_stale_while_sql_is_in_the_fence,
            the_store_works_for_a_user_who_cannot_create_fenced_enter,
        ]
    );
    let name = "mysql::fenced_enter_follows_the_primary";
    suite.case(name, &[Kind::MySql.into()], fenced_enter_follows_the_primary);
}

fn register_on<DB: Sql>(suite: &mut Suite) {
    cases!(
        suite,
        DB,
        [
            fenced_enter_says_why_it_refuses_and_nothing_lands,
            fenced_enter_takes_several_tokens_and_needs_them_all,
            fenced_enter_alone_in_autocommit_is_refused,
            fenced_enter_is_evicted_by_a_claim_and_by_a_revocation,
            a_session_that_once_called_fenced_enter_is_left_alone,
            fenced_enter_refuses_a_snapshot_that_misses_a_commit,
        ]
    );
}

pub fn enter<DB: Sql>(token: &Token) -> String {
    match DB::KIND {
        Kind::MySql => format!("CALL fenced_enter('{token}')"),
        _ => format!("SELECT 1 FROM fenced_enter('{token}')"),
    }
}

impl<DB: Sql> Place<DB> {
    /// A connection that no pool tidies up.
    pub async fn session(&self) -> Result<Connection<DB>> {
        Ok(self.pool(1).await?.acquire().await?.detach())
    }

    pub async fn claimed(&self, name: &str, number: i64) -> Result<Token> {
        let token = token(name, number)?;
        drop(self.store().await?.claim(&token).await?);
        Ok(token)
    }

    /// A session that has begun a transaction and entered `token`.
    pub async fn entered(&self, token: &Token) -> Result<Connection<DB>> {
        let mut session = self.session().await?;
        run::<DB>(&mut session, "BEGIN").await?;
        run::<DB>(&mut session, &enter::<DB>(token)).await?;
        Ok(session)
    }
}

pub async fn refused<DB: Sql>(session: &mut Connection<DB>, sql: &str, why: &str) -> Result<()> {
    says(&run::<DB>(session, sql).await.err().with_context(|| format!("{sql} passed"))?, why)
}

async fn fenced_enter_says_why_it_refuses_and_nothing_lands<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (old, current) = (place.claimed("a", 1).await?, place.claimed("a", 2).await?);
    let mut session = place.session().await?;
    for (sql, why) in [
        (enter::<DB>(&old), "token 1 for lock \"a\" is stale"),
        (enter::<DB>(&token("a", 2)?), "is stale"),
        (enter::<DB>(&token("a", 3)?), "was never claimed"),
        (enter::<DB>(&token("b", 1)?), "was never claimed"),
        (enter::<DB>(&current).replace("f1.", ""), "not a fencing token"),
    ] {
        run::<DB>(&mut session, "BEGIN").await?;
        refused::<DB>(&mut session, &sql, why).await?;
        ensure!(set::<DB>(&mut session, "a", 1).await.is_err(), "it wrote after {sql}");
        // The refused session keeps no one out of the fence.
        run::<DB>(&mut place.entered(&current).await?, "COMMIT").await?;
        run::<DB>(&mut session, "COMMIT").await?;
    }
    ensure!(run::<DB>(&mut session, "SELECT commits FROM fenced_fences").await? == 5);
    place.expect(&[("a", 0)]).await
}

async fn fenced_enter_takes_several_tokens_and_needs_them_all<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (a, b) = (place.claimed("a", 1).await?, place.claimed("b", 1).await?);
    let both = enter::<DB>(&a).replace(&a.to_string(), &format!(" {a} \n {b}\n"));
    let mut session = place.session().await?;
    refused::<DB>(&mut session, &both, "outside a transaction").await?;
    for sql in ["BEGIN", &both, "COMMIT"] {
        run::<DB>(&mut session, sql).await?;
    }
    ensure!(run::<DB>(&mut session, "SELECT MIN(commits) FROM fenced_fences").await? == 1);

    place.claimed("b", 2).await?;
    let blank = enter::<DB>(&a).replace(&a.to_string(), " ");
    for (sql, why) in [(both, "token 1 for lock \"b\" is stale"), (blank, "not a fencing token")] {
        run::<DB>(&mut session, "BEGIN").await?;
        refused::<DB>(&mut session, &sql, why).await?;
        ensure!(set::<DB>(&mut session, "a", 1).await.is_err(), "it wrote after {sql}");
        run::<DB>(&mut session, "COMMIT").await?;
    }
    Ok(())
}

async fn fenced_enter_alone_in_autocommit_is_refused<DB: Sql>(place: Place<DB>) -> Result<()> {
    let token = place.claimed("a", 1).await?;
    let mut session = place.session().await?;
    refused::<DB>(&mut session, &enter::<DB>(&token), "outside a transaction").await?;

    let (why, line) = ("outside a transaction", token.to_string());
    let prepared = match DB::KIND {
        Kind::MySql => {
            let pool = Place::<MySql>::at(place.link.clone()).pool(1).await?;
            sqlx::query("CALL fenced_enter(?)").bind(line).execute(&pool).await.err()
        }
        _ => {
            let commented = format!("-- job\nselect 1 from public.fenced_enter('{token}') ;");
            refused::<DB>(&mut session, &commented, why).await?;
            for comment in ["-- Bo's job", "/*route='a*b'*/"] {
                refused::<DB>(&mut session, &format!("{} {comment}", enter::<DB>(&token)), why)
                    .await?;
            }
            let pool = Place::<Postgres>::at(place.link.clone()).pool(1).await?;
            sqlx::query("SELECT fenced_enter($1)").bind(line).execute(&pool).await.err()
        }
    };
    says(&prepared.context("the prepared statement passed")?.into(), why)
}

async fn whatever_else_shares_its_transaction_lets_fenced_enter_pass(
    place: Place<Postgres>,
) -> Result<()> {
    let token = place.claimed("a", 1).await?;
    let (call, add) = (format!("fenced_enter('{token}')"), "UPDATE cells SET v = v + 1");
    let lone = format!("SELECT {call}");
    let mut session = place.session().await?;
    let function = format!(
        "INSERT INTO cells VALUES ('a', 0); \
         CREATE FUNCTION sell() RETURNS int LANGUAGE sql AS $$ {lone}; {add}; SELECT 1 $$"
    );
    place.link.execute(&function).await?;
    let uses: [&[&str]; 7] = [
        &["BEGIN", &lone, add, "COMMIT"],
        &["BEGIN", "SET CONSTRAINTS ALL IMMEDIATE", &lone, &lone, add, "COMMIT"],
        &[&format!("BEGIN; {lone}"), add, "COMMIT"],
        &[&format!("{lone}; {add}")],
        &[&format!("DO $$ BEGIN PERFORM {call}; {add}; END $$")],
        &["SELECT sell()"],
        &[&format!("{add} FROM {call}")],
    ];
    for statement in uses.concat() {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut session).await?;
    }
    for statement in uses[0] {
        sqlx::query(AssertSqlSafe(*statement)).execute(&mut session).await?;
    }
    place.expect(&[("a", 8)]).await
}

async fn fenced_enter_passes_with_autocommit_off_and_inside_a_function(
    place: Place<MySql>,
) -> Result<()> {
    let token = place.claimed("a", 1).await?;
    let (call, mut session) = (enter::<MySql>(&token), place.session().await?);
    let function = format!(
        "CREATE FUNCTION entered() RETURNS INT DETERMINISTIC BEGIN {call}; RETURN 1; END; \
         INSERT INTO cells VALUES ('a', entered()); \
         SET autocommit = 0; {call}; UPDATE cells SET v = v + 1; COMMIT"
    );
    run::<MySql>(&mut session, &function).await?;
    place.expect(&[("a", 2)]).await
}

async fn fenced_enter_is_evicted_by_a_claim_and_by_a_revocation<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let store = place.store().await?;
    for (name, revoke) in [("claimed", false), ("revoked", true)] {
        let first = place.claimed(name, 1).await?;
        let mut frozen = place.entered(&first).await?;
        set::<DB>(&mut frozen, name, 1).await?;
        match revoke {
            true => store.admin().revoke(&first).await?,
            false => drop(store.claim(token(name, 2)?).await?),
        }
        ensure!(run::<DB>(&mut frozen, "COMMIT").await.is_err());
        place.expect(&[(name, 0)]).await?;
    }
    Ok(())
}

async fn a_session_that_once_called_fenced_enter_is_left_alone<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (store, storage) = (place.store().await?, place.pool(1).await?.into_storage().await?);
    for (name, ending) in [("a", "COMMIT"), ("b", "ROLLBACK")] {
        let first = place.claimed(name, 1).await?;
        let mut pooled = place.entered(&first).await?;
        run::<DB>(&mut pooled, &format!("{ending}; BEGIN")).await?;
        set::<DB>(&mut pooled, name, 1).await?;

        let next = Move { name: first.name().clone(), to: Fence::of(&token(name, 2)?) };
        ensure!(!storage.evict(first.namespace(), &next).await?, "after {ending}");

        // Nor is it taken for the holder that is in the way.
        let mut claim = store.resume(&first).await?;
        let frozen = stage(&mut claim, "frozen").await?;
        drop(store.claim(token(name, 2)?).await?);
        fails(Stale, frozen.commit().await)?;

        run::<DB>(&mut pooled, "COMMIT").await?;
        place.expect(&[(name, 1)]).await?;
    }
    Ok(())
}

async fn fenced_enter_refuses_a_snapshot_that_misses_a_commit<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let token = place.claimed("a", 1).await?;
    let mut late = place.session().await?;
    let begin = match DB::KIND {
        Kind::MySql => "BEGIN",
        _ => "BEGIN ISOLATION LEVEL REPEATABLE READ",
    };
    run::<DB>(&mut late, begin).await?;
    get::<DB>(&mut late, "a").await?;
    run::<DB>(&mut place.entered(&token).await?, "INSERT INTO cells VALUES ('a', 1); COMMIT")
        .await?;
    let entered = run::<DB>(&mut late, &enter::<DB>(&token)).await;
    fails(fenced_store::ErrorKind::Conflict, entered).map(drop)
}

async fn an_overtaken_claim_is_stale_while_sql_is_in_the_fence(place: Place<MySql>) -> Result<()> {
    let current = place.claimed("a", 2).await?;
    let mut holder = place.entered(&current).await?;
    let store = place.store().await?;
    fails(Stale, store.claim(token("a", 1)?).await)?;
    drop(store.claim(&current).await?);
    Ok(run::<MySql>(&mut holder, "COMMIT").await.map(drop)?)
}

async fn the_store_works_for_a_user_who_cannot_create_fenced_enter(
    place: Place<MySql>,
) -> Result<()> {
    let user = place.as_user("plain", DATA_PRIVILEGES, &[]).await?;
    let database = place.link.database_name();
    let grant = format!("GRANT CREATE, {DATA_PRIVILEGES} ON {database}.* TO {database}_plain");
    place.link.execute(&grant).await?;
    stage(&mut user.store().await?.claim(token("a", 1)?).await?, "a").await?.commit().await?;

    // The script adds it later, and a second run keeps its grants.
    let kind = lock_core::sql::Dialect::MySql;
    let script = fenced_store::sql::script(kind)?.replace("DELIMITER //", "");
    let script = script.replace("DELIMITER ;", "").replace("END //", "END;");
    let app = place.as_user("app", DATA_PRIVILEGES, &TABLES).await?;
    let grants = fenced_store::sql::script_grants(kind, &format!("{database}_app"))?;
    place.link.execute(&format!("{script}{grants}{script}")).await?;
    app.entered(&app.claimed("a", 2).await?).await.map(drop)
}

async fn fenced_enter_follows_the_primary() -> Result<()> {
    let pair = Pair::start(Kind::MySql, Replication::Synchronous).await?;
    let token = Place::<MySql>::at(pair.primary().link()).claimed("a", 1).await?;
    pair.catch_up().await?;
    let standby = Place::<MySql>::at(pair.standby().link());
    let sql = format!("BEGIN; {}", enter::<MySql>(&token));
    refused::<MySql>(&mut standby.session().await?, &sql, "standby").await?;
    pair.fail_over().await?;
    refused::<MySql>(&mut standby.session().await?, &sql, "is stale").await
}
