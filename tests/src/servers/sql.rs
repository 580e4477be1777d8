//! Databases and administration on the SQL servers.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, bail};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection};

use super::{Kind, Link, Server};

/// Runs `$sql` on a connection of its own, unprepared, and gives `$read` the rows.
macro_rules! fetch {
    ($link:expr, $sql:expr, $read:expr) => {
        match $link.kind {
            Kind::Sqlite => fetch!(SqliteConnection, $link, $sql, $read),
            Kind::Postgres => fetch!(PgConnection, $link, $sql, $read),
            Kind::MySql => fetch!(MySqlConnection, $link, $sql, $read),
            other => bail!("{other} is not a SQL database"),
        }
    };
    ($connection:ty, $link:expr, $sql:expr, $read:expr) => {{
        let mut connection = <$connection>::connect(&$link.for_sqlx()).await?;
        let rows = sqlx::raw_sql(AssertSqlSafe($sql)).fetch_all(&mut connection).await?;
        connection.close().await?;
        $read(rows)
    }};
}

impl Link {
    /// Runs SQL statements in this database, as this link's user, on a new connection.
    /// If cancelled, they may still run.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        fetch!(self, sql, drop);
        Ok(())
    }

    /// Like [`execute`](Self::execute), and returns the first value, which must be text.
    pub async fn query_text(&self, sql: &str) -> Result<String> {
        let Some([text]) = self.query_rows(sql).await?.into_iter().next() else {
            bail!("the query returned no row")
        };
        Ok(text)
    }

    /// Like [`execute`](Self::execute), and returns the first `N` values of every row, as text.
    pub async fn query_rows<const N: usize>(&self, sql: &str) -> Result<Vec<[String; N]>> {
        fetch!(self, sql, texts)
    }

    /// Runs SQL statements on a new Postgres or MySQL connection, which lasts as long as the result.
    pub async fn keep_open(&self, sql: &'static str) -> Result<Box<dyn Send>> {
        if self.kind == Kind::Postgres {
            let mut connection = PgConnection::connect(&self.for_sqlx()).await?;
            sqlx::raw_sql(sql).execute(&mut connection).await?;
            return Ok(Box::new(connection));
        }
        let mut connection = MySqlConnection::connect(&self.for_sqlx()).await?;
        sqlx::raw_sql(sql).execute(&mut connection).await?;
        Ok(Box::new(connection))
    }

    /// The name of the database, or on SQLite the path of the file.
    pub fn database_name(&self) -> &str {
        if self.kind == Kind::Sqlite { &self.path } else { self.path.trim_start_matches('/') }
    }
}

fn texts<R: Row, const N: usize>(rows: Vec<R>) -> Result<Vec<[String; N]>>
where
    usize: sqlx::ColumnIndex<R>,
    String: for<'r> sqlx::Decode<'r, R::Database> + sqlx::Type<R::Database>,
{
    let mut table = vec![[const { String::new() }; N]; rows.len()];
    for (row, texts) in rows.iter().zip(&mut table) {
        for (column, text) in texts.iter_mut().enumerate() {
            *text = row.try_get_unchecked(column)?;
        }
    }
    Ok(table)
}

impl Server {
    /// The URL of a place that no other caller gets: a new, empty database on Postgres and MySQL,
    /// a file yet to be created on SQLite, and a namespace on the rest. Safe to cancel.
    pub async fn database(&self) -> Result<String> {
        Ok(self.database_link().await?.to_string())
    }

    /// [`database`](Self::database) in parts: to reach it through a proxy or as another user, to
    /// open a sqlx pool on it, or to run SQL in it.
    pub async fn database_link(&self) -> Result<Link> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", CREATED.fetch_add(1, Ordering::Relaxed));
        Ok(match self.kind() {
            Kind::Sqlite => self.link().path(&self.sandbox.path(&format!("data/{name}.db"))),
            Kind::Postgres | Kind::MySql => {
                self.execute(&format!("CREATE DATABASE {name}")).await?;
                self.link().path(&name)
            }
            Kind::File => self.link().path(&self.sandbox.path(&format!("data/{name}"))),
            Kind::S3 => Link { path: format!("{}/{name}", super::recipes::BUCKET), ..self.link() },
            _ => self.link().param("namespace", &name),
        })
    }

    /// Runs SQL statements with every privilege in the database of [`url`](Self::url), for
    /// instance to create a role. If cancelled, they may still run.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.link().execute(sql).await
    }

    /// Does what the docs ask of an operator after MariaDB has crashed: commits the prepared
    /// transactions that are in the binary log, and rolls back the others.
    pub async fn settle_prepared(&self) -> Result<()> {
        if self.kind() != Kind::MySql {
            return Ok(());
        }
        let link = self.link();
        let prepared = link.query_rows("XA RECOVER").await?;
        let logs =
            if prepared.is_empty() { vec![] } else { link.query_rows("SHOW BINARY LOGS").await? };
        for [_, _, _, id] in prepared {
            let mut logged = false;
            for [log] in &logs {
                let log = std::fs::read(self.directory().join("data").join(log))?;
                logged |= String::from_utf8_lossy(&log).contains(&id);
            }
            let verdict = if logged { "COMMIT" } else { "ROLLBACK" };
            match self.execute(&format!("SET sql_log_bin = 0; XA {verdict} '{id}'")).await {
                // It was a live session's, in the middle of its commit.
                Err(error) if error.to_string().contains("XAER_NOTA") => {}
                settled => settled?,
            }
        }
        Ok(())
    }

    pub(super) async fn query_text(&self, sql: &str) -> Result<String> {
        self.link().query_text(sql).await
    }
}
