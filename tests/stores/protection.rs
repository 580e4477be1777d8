//! Protected tables on MySQL and MariaDB. The tests of `fencectl` cover Postgres.

use anyhow::{Result, ensure};
use fenced_conformance::stores::fails;
use fenced_store::{
    Enforcement::{self, Reject, Warn},
    ErrorKind::{Conflict, Invalid},
    Fenced, Locks, Namespace, Severity, Store,
    sql::TABLES,
};
use fenced_tests::{
    runner::Suite,
    servers::{Kind, Pair, Replication},
};
use sqlx::MySql;

use crate::{
    entering::{enter, refused},
    place::{DATA_PRIVILEGES, Place, run, says, set, stage},
};

type Shop = Place<MySql>;

const ADD: &str = "UPDATE cells SET v = v + 1 WHERE k = 'a'";

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        MySql,
        [
            a_protected_table_needs_the_rows_fence_for_every_write,
            a_protected_table_forgets_a_transaction_that_has_ended,
            a_protected_table_forgets_a_deadlock_victim,
            a_protected_coupon_is_redeemed_under_one_spelling,
            a_protected_table_can_report_instead,
            what_cannot_be_protected_is_refused_or_reported,
            odd_names_can_be_protected,
        ]
    );
    let name = "mysql::a_protected_table_works_with_a_binary_log_and_a_replica";
    suite.case(name, &[Kind::MySql.into()], with_a_binary_log_and_a_replica);
}

impl Shop {
    /// Goes by the URL, as `fencectl` does.
    async fn protect(&self, table: &str, name: &str, how: Enforcement) -> fenced_store::Result<()> {
        let store = Store::new(self.link.to_string()).await?;
        store.admin().protect(table, name, &Namespace::default(), how).await.map(drop)
    }

    async fn protect_a_cell(&self) -> Result<()> {
        self.link.execute("INSERT INTO cells VALUES ('a', 0)").await?;
        Ok(self.protect("cells", "{k}", Reject).await?)
    }

    /// What `check` warns of in the protected tables.
    async fn warnings(&self) -> Result<String> {
        let mut findings = self.store().await?.admin().check().await?;
        findings.retain(|finding| finding.topic == "protection");
        ensure!(!findings.is_empty());
        findings.retain(|finding| finding.severity != Severity::Ok);
        Ok(findings.into_iter().map(|finding| finding.detail).collect())
    }
}

async fn a_protected_table_needs_the_rows_fence_for_every_write(shop: Shop) -> Result<()> {
    shop.protect_a_cell().await?;
    let (own, other) = (shop.claimed("a", 1).await?, shop.claimed("ab", 1).await?);
    // Rust needs no more than the data privileges.
    let store = shop.as_user("app", DATA_PRIVILEGES, &TABLES).await?.store().await?;
    for sql in [
        ADD,
        "UPDATE IGNORE cells SET v = v + 1",
        "REPLACE INTO cells VALUES ('a', 5)",
        "INSERT INTO cells VALUES ('a', 1) ON DUPLICATE KEY UPDATE v = v + 1",
        "DELETE FROM cells",
        "INSERT IGNORE INTO cells VALUES ('a', 7)",
    ] {
        let why = "on cells: the transaction has to enter \"a\"";
        refused::<MySql>(&mut shop.session().await?, sql, why).await?;
        let mut stranger = shop.entered(&other).await?;
        refused::<MySql>(&mut stranger, sql, why).await?;
        run::<MySql>(&mut stranger, "COMMIT").await?;
        refused::<MySql>(&mut *store.resume(&other).await?.begin().await?, sql, why).await?;

        run::<MySql>(&mut shop.entered(&own).await?, &format!("{sql}; ROLLBACK")).await?;
        let mut claim = store.resume(&own).await?;
        let mut tx = claim.begin().await?;
        run::<MySql>(&mut tx, sql).await?;
        tx.commit().await?;
    }
    shop.expect(&[("a", 7)]).await?;

    let (rename, mut session) = ("UPDATE cells SET k = 'ab'", shop.entered(&own).await?);
    refused::<MySql>(&mut session, rename, "\"ab\"").await?;
    run::<MySql>(&mut session, &format!("{}; {rename}; COMMIT", enter::<MySql>(&other))).await?;
    shop.expect(&[("ab", 7)]).await
}

async fn a_protected_table_forgets_a_transaction_that_has_ended(shop: Shop) -> Result<()> {
    shop.protect_a_cell().await?;
    let (token, other) = (shop.claimed("a", 1).await?, shop.claimed("b", 1).await?);
    let call = enter::<MySql>(&token);
    for before in [
        format!("BEGIN; {call}; COMMIT"),
        format!("BEGIN; {call}; COMMIT; BEGIN"),
        format!("BEGIN; {call}; COMMIT AND CHAIN"),
        format!("BEGIN; {call}; COMMIT; BEGIN; {}", enter::<MySql>(&other)),
        format!("BEGIN; {call}; BEGIN"),
        format!("BEGIN; {call}; ROLLBACK; BEGIN"),
        format!("BEGIN; SAVEPOINT s; {call}; ROLLBACK TO s"),
        format!("SET autocommit = 0; {call}; COMMIT"),
        format!("SET autocommit = 0; {call}; SET autocommit = 1"),
        format!("SET autocommit = 0; {call}; CREATE TABLE extra (v INT)"),
    ] {
        let mut session = shop.session().await?;
        run::<MySql>(&mut session, &before).await?;
        let refusal = refused::<MySql>(&mut session, ADD, "unfenced UPDATE").await;
        refusal.map_err(|error| error.context(before))?;
        run::<MySql>(&mut session, &format!("BEGIN; {call}; {ADD}; ROLLBACK")).await?;
    }

    let pool = shop.pool(1).await?;
    let mut claim = Store::new(pool.clone()).await?.resume(&token).await?;
    stage(&mut claim, "a").await?.commit().await?;
    refused::<MySql>(&mut *pool.acquire().await?, ADD, "unfenced UPDATE").await?;

    // MariaDB does not count this commit. What follows it is still fenced.
    let mut session = shop.session().await?;
    let uncounted = format!("SET autocommit = 0; {call}; SET autocommit = 1; SET autocommit = 0");
    run::<MySql>(&mut session, &uncounted).await?;
    shop.claimed("a", 2).await?;
    refused::<MySql>(&mut session, ADD, "unfenced UPDATE").await?;
    shop.expect(&[("a", 1)]).await
}

async fn a_protected_table_forgets_a_deadlock_victim(shop: Shop) -> Result<()> {
    shop.protect_a_cell().await?;
    let rows = "CREATE TABLE turns (n INT PRIMARY KEY); INSERT INTO turns VALUES (1), (2)";
    shop.link.execute(rows).await?;
    let (mut victim, mut rival) = (shop.session().await?, shop.session().await?);
    let (call, take) =
        (enter::<MySql>(&shop.claimed("a", 1).await?), "DELETE FROM turns WHERE n =");
    run::<MySql>(&mut victim, &format!("SET autocommit = 0; {call}; {take} 1")).await?;
    // InnoDB spares the transaction that has written more.
    let heavy: Vec<_> = (10..99).map(|n| format!("({n})")).collect();
    let heavy = format!("BEGIN; INSERT INTO turns VALUES {}; {take} 2", heavy.join(","));
    run::<MySql>(&mut rival, &heavy).await?;
    let (first, second) = (format!("{take} 1"), format!("{take} 2"));
    let (lost, _) =
        tokio::join!(run::<MySql>(&mut victim, &second), run::<MySql>(&mut rival, &first));
    fails(Conflict, lost)?;
    refused::<MySql>(&mut victim, ADD, "unfenced UPDATE").await
}

async fn a_protected_coupon_is_redeemed_under_one_spelling(shop: Shop) -> Result<()> {
    const COUPONS: &str = "CREATE TABLE coupons (code VARCHAR(20) PRIMARY KEY, used INT); \
        INSERT INTO coupons VALUES ('SAVE10', 0)";
    shop.link.execute(COUPONS).await?;
    shop.protect("coupons", "coupon/{code}", Reject).await?;
    let fenced = Fenced::new(Locks::connect("memory://").await?, shop.store().await?);

    // Each spelling has a lock of its own, so all of them find the coupon unused.
    let mut buyers = Vec::new();
    for code in ["save10", "SAVE10 ", "SAVE10"] {
        let mut held = fenced.lock(format!("coupon/{code}")).await?;
        let unused = format!("SELECT COUNT(*) FROM coupons WHERE code = '{code}' AND used = 0");
        // MySQL's default collation, unlike MariaDB's, tells a trailing space apart.
        if run::<MySql>(&mut *held.read().await?, &unused).await? == 1 {
            buyers.push((code, held));
        }
    }
    ensure!(buyers.len() > 1);
    for (code, mut held) in buyers {
        let mut tx = held.begin().await?;
        let redeem = format!("UPDATE coupons SET used = used + 1 WHERE code = '{code}'");
        match code {
            "SAVE10" => drop(run::<MySql>(&mut tx, &redeem).await?),
            _ => refused::<MySql>(&mut tx, &redeem, "\"coupon/SAVE10\"").await?,
        }
        tx.commit().await?;
    }
    ensure!(shop.link.query_text("SELECT used FROM coupons").await? == "1");
    Ok(())
}

async fn a_protected_table_can_report_instead(shop: Shop) -> Result<()> {
    shop.protect_a_cell().await?;
    shop.protect("cells", "{k}", Warn).await?;
    let token = shop.claimed("a", 1).await?;
    run::<MySql>(&mut shop.entered(&token).await?, &format!("{ADD}; COMMIT")).await?;
    ensure!(shop.warnings().await?.is_empty());
    shop.link.execute(ADD).await?;
    ensure!(shop.warnings().await?.contains("fenced_unfenced lists 1"));
    let complaint = shop.link.query_text("SELECT complaint FROM fenced_unfenced").await?;
    ensure!(complaint == "unfenced UPDATE on cells: the transaction has to enter \"a\"");

    let store = shop.store().await?;
    ensure!(store.admin().unprotect("cells").await? && !store.admin().unprotect("cells").await?);
    shop.link.execute(ADD).await?;
    ensure!(shop.link.query_text("SELECT COUNT(*) FROM fenced_unfenced").await? == "1");
    shop.expect(&[("a", 3)]).await
}

async fn what_cannot_be_protected_is_refused_or_reported(shop: Shop) -> Result<()> {
    const TABLES: &str = "CREATE TABLE flat (k INT) ENGINE = MyISAM; \
        CREATE TABLE child (k VARCHAR(40), at TIMESTAMP NULL)";
    const CASCADE: &str =
        "ALTER TABLE child ADD FOREIGN KEY (k) REFERENCES cells (k) ON DELETE CASCADE";
    shop.link.execute(TABLES).await?;
    shop.protect_a_cell().await?;
    shop.protect("child", "{k}", Reject).await?;
    refused::<MySql>(&mut shop.session().await?, "INSERT INTO child (k) VALUES (NULL)", "NULL")
        .await?;
    ensure!(shop.warnings().await?.is_empty());
    shop.link.execute(CASCADE).await?;
    ensure!(shop.warnings().await?.contains("cascades"));

    for (table, template, cause) in [
        ("child", "{k}", "cascades"),
        ("child", "{at}", "settings"),
        ("flat", "{k}", "MyISAM"),
        ("cells; SELECT 1", "a", "no table"),
        ("cells", "{colour}", "no column named \"colour\""),
        ("cells", "{k", "stray {"),
        ("cells", "{}", "stray {"),
        ("cells", "k}", "stray }"),
        ("cells", "", "empty"),
    ] {
        says(&fails(Invalid, shop.protect(table, template, Reject).await)?, cause)?;
    }
    refused::<MySql>(&mut shop.session().await?, ADD, "unfenced").await?;

    let trigger = "SELECT MIN(trigger_name) FROM information_schema.triggers \
        WHERE trigger_schema = DATABASE() AND event_object_table = 'cells'";
    shop.link.execute(&format!("DROP TRIGGER {}", shop.link.query_text(trigger).await?)).await?;
    ensure!(shop.warnings().await?.contains("missing or doubled on cells"));
    Ok(())
}

async fn odd_names_can_be_protected(shop: Shop) -> Result<()> {
    let (table, quoted) = ("a`; DROP x'\\", "`a``; DROP x'\\`");
    let columns = "`it's` VARCHAR(9) CHARACTER SET latin1, `b}` INT, fenced_name INT";
    shop.link.execute(&format!("CREATE TABLE {quoted} ({columns})")).await?;
    shop.protect(table, "é'\\{{{it's}}}/{`b}`}/{FENCED_NAME}", Reject).await?;
    let insert = format!("INSERT INTO {quoted} VALUES ('ü y', 2, 3)");
    refused::<MySql>(&mut shop.session().await?, &insert, "{ü y}/2/3").await?;
    let token = shop.claimed("é'\\{ü y}/2/3", 1).await?;
    run::<MySql>(&mut shop.entered(&token).await?, &insert).await?;
    Ok(())
}

async fn with_a_binary_log_and_a_replica() -> Result<()> {
    let pair = Pair::start(Kind::MySql, Replication::Synchronous).await?;
    let shop = Shop::create(pair.primary().link()).await?;
    shop.protect_a_cell().await?;
    let owner = shop.as_user("owner", &format!("TRIGGER, {DATA_PRIVILEGES}"), &TABLES).await?;
    says(&fails(Invalid, owner.protect("cells", "{k}", Reject).await)?, "binary log")?;

    let token = shop.claimed("a", 1).await?;
    let mut claim = shop.store().await?.resume(&token).await?;
    let mut tx = claim.begin().await?;
    set::<MySql>(&mut tx, "a", 1).await?;
    tx.commit().await?;
    run::<MySql>(&mut shop.entered(&token).await?, &format!("{ADD}; COMMIT")).await?;

    pair.catch_up().await?;
    Shop::at(pair.standby().link()).expect(&[("a", 2)]).await
}
