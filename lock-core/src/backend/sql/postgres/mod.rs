//! Postgres: names are serialised one by one, or many at once, and hand-offs are pushed with `NOTIFY`.

mod arrays;
mod checks;
mod dialer;
mod listener;
mod session;

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use sqlx::PgPool;
use sqlx::error::DatabaseError;
use sqlx::postgres::PgRow;

use self::dialer::{Dialer, Servers};
use self::session::Session;
use super::database::Database;
use super::driver::{Arg, Check, Driver, Fault, Installed, Statements};
use super::literal::Syntax;
use super::row::only_integer;
use super::wakeups::Wakeups;
use super::{routines, schema, setup};
use crate::backend::Backend;
use crate::sql::Home;
use crate::{Finding, GrantId, Name, Namespace, Result, Source, Url};

const SYNTAX: Syntax =
    Syntax { now: "fenced_lock_clock()", bytes: Postgres::BYTES, ops: arrays::ops };

/// Up to this many grants, `wanted` looks each one up.
const FEW: usize = 256;

/// Fails on a standby and on a server that is read-only, and does nothing on any other.
const WRITABLE: &str = "SELECT FROM fenced_leases WHERE false FOR SHARE;\n";

pub(crate) async fn connect(
    url: &Url,
    namespace: Namespace,
    create: bool,
) -> Result<Arc<dyn Backend>> {
    let servers = Servers::Listed(crate::sql::postgres_servers(url)?);
    Ok(Database::backend(Postgres::new(servers)?, namespace, create))
}

/// The locks open up to four connections of their own, so a full pool never delays them. Each takes
/// the connect options that the pool has at that moment. Its `after_connect` hook does not run.
impl Source for PgPool {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(Database::backend(Postgres::new(Servers::OfPool(self))?, namespace, true))
    }

    async fn into_existing_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(Database::backend(Postgres::new(Servers::OfPool(self))?, namespace, false))
    }
}

struct Postgres {
    dialer: Dialer,
    home: Home,
    /// Where the tables were last found, quoted for SQL. A survey comes before any statement.
    schema: RwLock<Arc<str>>,
}

impl Postgres {
    fn new(servers: Servers) -> Result<Self> {
        let dialer = Dialer::new(servers);
        let home = schema::HOME.chosen_by(&dialer.options())?;
        Ok(Self { dialer, home, schema: RwLock::default() })
    }

    /// Sends `sql` with the tables' schema as its whole search path, which the functions inherit.
    /// Temporary tables would come first if they were not named.
    async fn send_home(&self, session: &mut Session, sql: &str) -> Result<Vec<PgRow>> {
        let mark = &self.dialer.mark;
        let sql = format!("{mark} SET LOCAL search_path = {}, pg_temp;\n{sql}", self.schema.read());
        session.send(&sql).await
    }
}

#[async_trait]
impl Driver for Postgres {
    type Connection = Session;
    type Row = PgRow;

    const SQL: Statements = Statements {
        renew: "SELECT fenced_lock_renew($2, $3)",
        look: include_str!("look.sql"),
        exchange: "SELECT * FROM fenced_lock_exchange($1, $2, $3)",
        wanted: include_str!("wanted.sql"),
        end: "SELECT fenced_lock_end($2, $3)",
        raise: "SELECT fenced_lock_raise($1, $2)",
        position: include_str!("position.sql"),
        create_labels: include_str!("labels.sql"),
    };
    const BYTES: (&str, &str) = (r"E'\\x", "'::bytea");
    /// If the planner saw a number above the rows that it expects, it would sort all that are left.
    const PAGE: &str = "(SELECT 20000)";
    const CHECKS: &[Check] = checks::ALL;
    const BATCH: usize = 1024;
    const PARALLEL: usize = 2;
    const PUSHES: bool = true;
    const PROBE: &str = "SELECT pg_notify('fenced_' || encode($2, 'hex'), '')";

    async fn connect(&self) -> Result<Session> {
        self.dialer.connect().await.map(Session::new)
    }

    async fn run(&self, session: &mut Session, sql: &str, args: &[Arg<'_>]) -> Result<Vec<PgRow>> {
        let is_exchange = sql == Self::SQL.exchange;
        if is_exchange {
            let (mark, schema) = (&self.dialer.mark, &self.schema.read().clone());
            if let Some(rows) = session.exchange(mark, schema, &SYNTAX.list(args)).await? {
                return Ok(rows);
            }
        }
        // These write, and so fail there by themselves.
        let writable = if is_exchange || sql == Self::SQL.renew { "" } else { WRITABLE };
        self.send_home(session, &[writable, &SYNTAX.render(sql, args)].concat()).await
    }

    fn wanted(held: &[(Name, GrantId)]) -> Cow<'static, str> {
        if held.len() > FEW {
            return Self::SQL.wanted.into();
        }
        let names = arrays::bytes(held.iter().map(|(name, _)| name.as_bytes()));
        include_str!("wanted_among.sql").replace("$3", &names).into()
    }

    async fn survey(&self, session: &mut Session) -> Result<Installed> {
        let Some(schema) = self.home.find(&mut session.connection).await? else {
            return Ok(Installed::default());
        };
        // By its full name, since a path silently skips a schema that is closed to the role.
        let read = setup::READ_FORMAT.replace("FROM ", &format!("FROM {schema}."));
        let format = setup::format::<Self>(session.send(&read).await)?;
        *self.schema.write() = schema.into();
        let versions = self.send_home(session, &routines::function_versions()).await?;
        Ok(Installed { format, routines: only_integer(&versions)? >= routines::VERSION })
    }

    async fn install(&self, session: &mut Session, _: Installed) -> Result<()> {
        // The script is one statement, and may outlast a default that suits the application's.
        let script = schema::postgres(&self.home);
        session.send(&format!("SET LOCAL statement_timeout = '30s'; {script}")).await.map(drop)
    }

    fn whereabouts(&self) -> Option<Finding> {
        let detail = format!("the lock tables are in the schema {}", self.schema.read());
        Some(Finding::ok("schema", detail))
    }

    fn fault(error: &dyn DatabaseError) -> Option<Fault> {
        match &*error.code()? {
            // An undefined table or function.
            "42P01" | "42883" => Some(Fault::Missing),
            // A lock timeout or a deadlock.
            "55P03" | "40P01" => Some(Fault::Blocked),
            "42501" => Some(Fault::Denied),
            "25006" => Some(Fault::ReadOnly),
            _ => None,
        }
    }

    async fn listen(&self, wakeups: &Wakeups) {
        listener::run(&self.dialer, wakeups).await;
    }
}
