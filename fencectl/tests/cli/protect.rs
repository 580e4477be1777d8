//! Protected tables, written by psql under `fencectl run`.

use anyhow::{Result, ensure};
use fenced_store::{Error, Fenced, Store};
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{self, Kind, Link, USER, find_program};
use lock_core::Locks;
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use nix::sys::signal::killpg;

use crate::rig::{Process, Rig, cases, mentions, place, until_state};

const ITEMS: &str = "CREATE TABLE items (sku text, stock int);
    INSERT INTO items VALUES ('a', 1), ('ab', 1), (NULL, 1)";

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        &[Kind::Postgres.into(), Need::Program("psql")],
        every_kind_of_write_needs_the_rows_fence,
        partitions_are_covered_also_when_written_directly,
        odd_names_stay_names,
        bad_targets_are_named_and_change_nothing,
        warn_only_logs_and_unprotect_ends_it,
        a_guarded_transaction_from_rust_passes_in_its_namespace_alone,
        a_thawed_psql_cannot_write_after_its_successor,
        psql_needs_a_transaction_around_fenced_enter,
    );
    cases!(suite, &[Kind::MySql.into(), Need::Program("mysql")], mysql_writes_under_its_token);
}

struct Shop {
    rig: Rig,
    database: Link,
}

impl Shop {
    async fn new(tables: &str) -> Result<Self> {
        let database = place(Kind::Postgres).await?;
        database.execute(tables).await?;
        Ok(Self { rig: Rig::on(&database)?, database })
    }

    async fn protect(&self, table: &str, lock_name: &str) -> Result<String> {
        self.rig.expect(0, &["protect", table, "--lock-name", lock_name]).await
    }

    async fn with_protected_items() -> Result<Self> {
        let shop = Self::new(ITEMS).await?;
        shop.protect("items", "item/{sku}").await?;
        Ok(shop)
    }

    /// Starts psql on a script, inside `fencectl run` with each of `runs`.
    fn psql(&self, runs: &[&[&str]], script: &str) -> Result<Process> {
        let file = format!("{}.sql", fastrand::u64(..));
        std::fs::write(self.rig.path(&file), script)?;
        let (psql, url) = (find_program("psql")?.display().to_string(), self.database.to_string());
        let keep_token = ["--", "sh", "-c", "TOKENS=\"$TOKENS $FENCED_TOKEN\" exec \"$@\"", "sh"];
        let runs = runs.iter().flat_map(|run| [&["fencectl", "run"], *run, &keep_token].concat());
        let mut command = self.rig.command("env");
        Process::start(command.args(runs).args([
            &psql,
            "-XAt",
            "-vON_ERROR_STOP=1",
            "-f",
            &file,
            &url,
        ]))
    }

    /// Runs `sql` in a transaction that has entered `names`, and demands psql's exit status.
    async fn write(&self, status: i32, names: &[&str], sql: &str) -> Result<String> {
        let runs: Vec<_> = names.iter().map(std::slice::from_ref).collect();
        self.psql(&runs, &format!("{ENTER}\n{sql}\nCOMMIT;"))?.expect(status).await
    }

    async fn accepts(&self, names: &[&str], sql: &str) -> Result<()> {
        self.write(0, names, sql).await.map(drop)
    }

    async fn rejects(&self, names: &[&str], sql: &str, why: &str) -> Result<()> {
        let output = self.write(3, names, sql).await?;
        mentions(&output, "ERROR:  unfenced")?;
        mentions(&output, why)
    }

    async fn stock(&self) -> Result<String> {
        self.database.query_text("SELECT stock::text FROM items WHERE sku = 'a'").await
    }
}

const ENTER: &str = r"\set tokens `echo $TOKENS`
    BEGIN; SELECT fenced_enter(token) FROM unnest(string_to_array(:'tokens', ' ')) token;";

async fn every_kind_of_write_needs_the_rows_fence() -> Result<()> {
    let shop = Shop::with_protected_items().await?;
    for sql in [
        "INSERT INTO items VALUES ('a', 2);",
        "UPDATE items SET stock = 3 WHERE sku = 'a';",
        "DELETE FROM items WHERE sku = 'a';",
        "COPY items FROM STDIN;\na\t4\n\\.",
    ] {
        shop.rejects(&[], sql, r#""item/a""#).await?;
        shop.rejects(&["item/ab"], sql, r#""item/a""#).await?;
        shop.accepts(&["item/a"], sql).await?;
    }
    shop.rejects(&["item/a"], "TRUNCATE items;", "use DELETE").await?;
    shop.rejects(&["item/"], "INSERT INTO items VALUES (NULL, 1);", "NULL").await?;
    shop.rejects(&["item/"], "DELETE FROM items WHERE sku IS NULL;", "NULL").await?;
    shop.rejects(&["item/a"], "COMMIT; DELETE FROM items WHERE sku = 'a';", "item/a").await?;
    ensure!(shop.stock().await? == "4");

    let rename = "UPDATE items SET sku = 'c' WHERE sku = 'a';";
    shop.rejects(&["item/a"], rename, "item/c").await?;
    shop.rejects(&["item/c"], rename, "item/a").await?;
    shop.accepts(&["item/a", "item/c"], rename).await?;

    shop.protect("items", "stocktake").await?;
    shop.rejects(&[], "TRUNCATE items;", "stocktake").await?;
    shop.accepts(&["stocktake"], "TRUNCATE items;").await
}

async fn partitions_are_covered_also_when_written_directly() -> Result<()> {
    let shop = Shop::new(
        "CREATE TABLE stock (depot int, sku text) PARTITION BY LIST (depot);
         CREATE TABLE north PARTITION OF stock FOR VALUES IN (1) PARTITION BY LIST (sku);
         CREATE TABLE leaf (sku text, depot int); ALTER TABLE north ATTACH PARTITION leaf DEFAULT",
    )
    .await?;
    let template = "stock/{depot}/{sku}";
    shop.protect("stock", template).await?;
    for table in ["stock", "north", "leaf"] {
        let insert = format!("INSERT INTO {table} (depot, sku) VALUES (1, 'a');");
        shop.rejects(&["stock/2/a"], &insert, "stock/1/a").await?;
        shop.accepts(&["stock/1/a"], &insert).await?;
        shop.rejects(&[], &format!("TRUNCATE {table};"), "TRUNCATE").await?;
    }

    shop.database.execute("CREATE TABLE south PARTITION OF stock FOR VALUES IN (2)").await?;
    shop.rejects(&[], "INSERT INTO south VALUES (2, 'a');", "stock/2/a").await?;
    shop.rejects(&["stock/1/a"], "UPDATE stock SET depot = 2;", "stock/2/a").await?;
    mentions(&shop.rig.expect(0, &["doctor"]).await?, "disabled on south")?;
    shop.protect("stock", template).await?;
    shop.rejects(&[], "TRUNCATE south;", "TRUNCATE").await?;

    shop.rig.expect(0, &["unprotect", "stock"]).await?;
    shop.accepts(&[], "INSERT INTO south VALUES (2, 'a'); TRUNCATE leaf;").await
}

async fn odd_names_stay_names() -> Result<()> {
    let (table, quoted) = (r#"a"; DROP TABLE x; --%s"#, r#""a""; DROP TABLE x; --%s""#);
    let shop = Shop::new(&format!(
        r#"CREATE TABLE {quoted} ("Select ' %I" text, "b}}" int, id int);
           CREATE SCHEMA "Sales"; CREATE TABLE "Sales".orders (id int)"#
    ))
    .await?;
    shop.protect(table, r#"é'\{{{Select ' %I}}}/{"b}"}/{ID}"#).await?;
    let (insert, name) = (format!("INSERT INTO {quoted} VALUES ('x y', 2, 3);"), r"é'\{x y}/2/3");
    shop.rejects(&[], &insert, "{x y}/2/3").await?;
    shop.accepts(&[name], &insert).await?;
    shop.database.execute(&format!("ALTER TABLE {quoted} RENAME id TO number")).await?;
    shop.accepts(&[name], &insert).await?;

    mentions(&shop.protect(r#""Sales".Orders"#, "{id}").await?, r#""Sales".orders now rejects"#)?;
    shop.rejects(&[], r#"INSERT INTO "Sales".orders VALUES (1);"#, r#""1""#).await
}

async fn bad_targets_are_named_and_change_nothing() -> Result<()> {
    let shop = Shop::with_protected_items().await?;
    for (table, template, cause) in [
        ("absent", "a", "no table named \"absent\""),
        ("items; SELECT 1", "a", "no table"),
        ("a.b.c.d", "a", "no table"),
        ("items", "item/{colour}", "no column named \"colour\""),
        ("items", "item/{sku", "stray {"),
        ("items", "item/{}", "stray {"),
        ("items", "", "empty"),
    ] {
        mentions(&shop.rig.expect(2, &["protect", table, "--lock-name", template]).await?, cause)?;
    }
    shop.rejects(&[], "DELETE FROM items WHERE sku = 'a';", "item/a").await
}

async fn warn_only_logs_and_unprotect_ends_it() -> Result<()> {
    let shop = Shop::with_protected_items().await?;
    shop.rig.expect(0, &["protect", "items", "--lock-name", "item/{sku}", "--warn"]).await?;
    let restock = "UPDATE items SET stock = stock + 1 WHERE sku = 'a';";
    mentions(&shop.write(0, &[], restock).await?, "WARNING:  unfenced UPDATE")?;
    ensure!(!shop.write(0, &["item/a"], restock).await?.contains("WARNING"));
    mentions(&shop.rig.expect(0, &["unprotect", "items"]).await?, "no longer")?;
    mentions(&shop.rig.expect(0, &["unprotect", "items"]).await?, "was not")?;
    ensure!(!shop.write(0, &[], restock).await?.contains("WARNING") && shop.stock().await? == "4");
    Ok(())
}

async fn a_guarded_transaction_from_rust_passes_in_its_namespace_alone() -> Result<()> {
    let mut shop = Shop::new(ITEMS).await?;
    shop.rig.locks = Some("memory://?namespace=shop".into());
    mentions(&shop.protect("items", "item/{sku}").await?, r#""shop" (from the locks' URL)"#)?;

    let store = Store::new(sqlx::PgPool::connect(&shop.database.for_sqlx()).await?).await?;
    for (namespace, passes) in [("default", false), ("shop", true)] {
        let locks = Locks::builder().namespace(namespace).connect("memory://").await?;
        let fenced = Fenced::new(locks, store.clone());
        let sold = fenced.run("item/a", async |claim| {
            let mut tx = claim.begin().await?;
            sqlx::query("UPDATE items SET stock = stock - 1 WHERE sku = 'a'")
                .execute(&mut *tx)
                .await?;
            tx.commit().await?;
            Ok::<_, Error>(())
        });
        ensure!(sold.await.is_ok() == passes, "{namespace}");
    }
    ensure!(shop.stock().await? == "0");
    Ok(())
}

/// The job freezes before it enters, inside its transaction, and without ever entering.
async fn a_thawed_psql_cannot_write_after_its_successor() -> Result<()> {
    let pause = r"\! echo $PPID >psql; until [ -e finish ]; do sleep 0.05; done";
    let frozen_at = |script, why| async move {
        let shop = Shop::with_protected_items().await?;
        let set = |stock| format!("UPDATE items SET stock = {stock} WHERE sku = 'a'; COMMIT;");
        let job = shop.psql(&[&["--ttl", "5s", "item/a"]], &format!("{script}\n{}", set(111)))?;
        let psql = shop.rig.pid("psql").await?;
        job.signal(SIGSTOP)?;
        killpg(psql, SIGSTOP)?;
        until_state(psql, Some('T')).await?;

        shop.accepts(&["item/a"], &set(222)).await?;
        shop.rig.touch("finish")?;
        killpg(psql, SIGCONT)?;
        until_state(psql, None).await?;
        mentions(&job.output(), why)?;
        ensure!(shop.stock().await? == "222");
        job.signal(SIGCONT)?;
        job.expect(76).await
    };
    tokio::try_join!(
        frozen_at(format!("{pause}\n{ENTER}"), "is stale"),
        frozen_at(format!("{ENTER}\n{pause}"), "terminating connection"),
        frozen_at(pause.to_owned(), "unfenced UPDATE"),
    )
    .map(drop)
}

async fn psql_needs_a_transaction_around_fenced_enter() -> Result<()> {
    let shop = Shop::with_protected_items().await?;
    let psql = |option| {
        let (psql, url) = (find_program("psql")?, &shop.database);
        let script = format!(
            r#"{psql:?} -X -vON_ERROR_STOP=1 {option} -c "SELECT fenced_enter('$FENCED_TOKEN')" \
            -c "UPDATE items SET stock = stock + 1 WHERE sku = 'a'" '{url}'"#
        );
        shop.rig.run("item/a", &script)
    };
    mentions(&psql("")?.expect(1).await?, "guards nothing outside a transaction")?;
    psql("-1")?.expect(0).await?;
    ensure!(shop.stock().await? == "2");
    Ok(())
}

/// The owner applies the script and protects the table. The job has no more than `--grant` gives.
async fn mysql_writes_under_its_token() -> Result<()> {
    let database = place(Kind::MySql).await?;
    let (port, name) =
        (servers::shared(Kind::MySql).await?.address().port(), database.database_name());
    let mysql = format!("{:?} --no-defaults -h 127.0.0.1 -P {port}", find_program("mysql")?);
    let job = format!("{name}_job");
    database.execute(&format!("{ITEMS}; CREATE USER {job}; GRANT ALL ON items TO {job}")).await?;
    let (owner, rig) = (Rig::on(&database)?, Rig::on(&database.clone().login(&job, ""))?);
    let schema = format!("fencectl schema mysql --grant {job} | {mysql} -u {USER} {name}");
    owner.shell(&schema)?.expect(0).await?;
    let protected = owner.expect(0, &["protect", "items", "--lock-name", "item/{sku}"]).await?;
    mentions(&protected, "items now rejects")?;
    mentions(&protected, "TRUNCATE")?;
    mentions(&owner.expect(0, &["doctor"]).await?, "has its triggers")?;

    let restock = format!(
        r#"{mysql} -u {job} {name} -e "BEGIN; CALL fenced_enter('$FENCED_TOKEN');
        UPDATE items SET stock = stock + 1 WHERE sku = 'a'; COMMIT""#
    );
    rig.run("item/a", &restock)?.expect(0).await?;
    mentions(&rig.run("item/ab", &restock)?.expect(1).await?, "unfenced UPDATE")?;
    mentions(&owner.expect(0, &["unprotect", "items"]).await?, "no longer")?;
    rig.run("item/ab", &restock)?.expect(0).await?;
    ensure!(database.query_text("SELECT stock FROM items WHERE sku = 'a'").await? == "3");
    Ok(())
}
