//! What differs from one database to the next.

use std::borrow::Cow;

use async_trait::async_trait;

use super::row::Columns;
use super::wakeups::Wakeups;
use crate::backend::{Action, Op};
use crate::{Error, Finding, GrantId, Name, Namespace, Result, Severity};

/// How to reach one kind of database, and what to say to it.
#[async_trait]
pub(super) trait Driver: Send + Sync + 'static {
    type Connection: Send + 'static;
    type Row: Columns + Send + Sync + 'static;

    const SQL: Statements;
    /// What goes before and after the hex digits of a byte string.
    const BYTES: (&str, &str) = ("X'", "'");
    const CHECKS: &[Check];
    /// The most ops in an exchange.
    const BATCH: usize;
    /// How many exchanges of one client the database can usefully run at once.
    const PARALLEL: usize;
    /// How many names one statement of a listing goes through, as an `OFFSET` takes it.
    const PAGE: &str = "20000";
    /// Whether a connection is a session on a server.
    const HAS_SERVER: bool = true;
    /// Whether the database tells waiters of their grants, through [`listen`](Self::listen).
    const PUSHES: bool = false;
    /// Where it does: sends lease `$2` a notification that says nothing.
    const PROBE: &str = "";

    async fn connect(&self) -> Result<Self::Connection>;

    /// Runs `sql`, in which `$1` and so on stand for `args`, and `$now` for the database's clock
    /// in milliseconds.
    ///
    /// It fails on a server that is read-only, whatever `sql` does: what such a server says of a
    /// lock may be out of date, and what it takes may never reach the primary.
    async fn run(
        &self,
        connection: &mut Self::Connection,
        sql: &str,
        args: &[Arg<'_>],
    ) -> Result<Vec<Self::Row>>;

    /// The statement that answers as [`Statements::wanted`] does, at least for `held`.
    fn wanted(_held: &[(Name, GrantId)]) -> Cow<'static, str> {
        Self::SQL.wanted.into()
    }

    /// Looks for the tables and routines, and changes nothing.
    async fn survey(&self, connection: &mut Self::Connection) -> Result<Installed>;

    /// Creates what `found` lacks, which other clients may be doing at the same moment.
    async fn install(&self, connection: &mut Self::Connection, found: Installed) -> Result<()>;

    /// Says where the tables are, if the URL does not.
    fn whereabouts(&self) -> Option<Finding> {
        None
    }

    fn fault(error: &dyn sqlx::error::DatabaseError) -> Option<Fault>;

    /// Passes on the database's news of one lease, until dropped.
    async fn listen(&self, _wakeups: &Wakeups) {}
}

/// Refuses a new connection to a client that has too many statements `stalled` on the server, which
/// goes on with them whatever becomes of their connections. A role that may not count them passes.
///
/// Ending them would not do: a commit that waits for a standby would then show without it.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub(super) fn refuse_if_stalled(stalled: Result<i64>) -> Result<()> {
    match stalled {
        Ok(3..) => Err(Error::unavailable(
            "this client's earlier statements still wait on the server: \
             look for a lock on the lock tables, or a synchronous standby that has stalled",
        )),
        Err(error) if error.kind() == crate::ErrorKind::Unavailable => Err(error),
        _ => Ok(()),
    }
}

/// The statements that are not the same everywhere. `$1` is always the namespace.
pub(super) struct Statements {
    /// Makes lease `$2` last `$3` ms, unless it has expired. Answers 1 if it did, or else 0.
    pub renew: &'static str,
    /// Answers the ops `$3` of lease `$2` as `exchange` does, and changes nothing.
    pub look: &'static str,
    /// Carries out the ops `$3`. Answers with a [`View`](super::view::View) of each, or with no
    /// row if lease `$2` is over. An empty `$2` acts for no lease.
    pub exchange: &'static str,
    /// Answers with the grants of lease `$2` that have a live waiter. It starts from the waiters,
    /// so that a lease's many grants cost nothing.
    pub wanted: &'static str,
    /// Ends lease `$2`, deletes up to `$3` of its locks that no one waits for, and deletes the
    /// lease itself if that leaves it without entries. Answers with the number of locks deleted.
    pub end: &'static str,
    /// Lifts the issuer to at least `$2`, and answers with its durable position.
    pub raise: &'static str,
    /// Answers with the issuer's position, and writes nothing.
    pub position: &'static str,
    /// Creates the table of labels.
    pub create_labels: &'static str,
}

/// What a database has of the locks.
#[derive(Clone, Copy, Default)]
pub(super) struct Installed {
    /// The format of its tables, if it has any.
    pub format: Option<i64>,
    /// Whether it has every routine, in this build's version or a newer one.
    pub routines: bool,
}

/// A database error that has a remedy here.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(any(feature = "mysql", feature = "postgres")), allow(dead_code))]
pub(super) enum Fault {
    /// A table or a routine is not there: this is the first use, or the database was wiped.
    Missing,
    /// The statement gave up on a row that someone else had locked, and was rolled back.
    Blocked,
    /// The role lacks a privilege.
    Denied,
    /// The server is a standby, or was made read-only.
    ReadOnly,
}

impl Fault {
    pub fn of<D: Driver>(error: &Error) -> Option<Self> {
        D::fault(error.get_ref()?.downcast_ref::<sqlx::Error>()?.as_database_error()?)
    }
}

/// A value in a statement. There is no variant for free text, which travels as bytes.
#[derive(Clone, Copy)]
pub(super) enum Arg<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
    Namespace(&'a Namespace),
    Ops(&'a [Op]),
}

pub(super) fn word(action: Action) -> &'static str {
    match action {
        Action::Join => "join",
        Action::Try => "try",
        Action::Check => "check",
        Action::Release => "release",
    }
}

/// A JSON array of `[action, name in hex, grant in hex]`.
#[cfg(any(feature = "mysql", feature = "sqlite"))]
pub(super) fn ops_json(ops: &[Op]) -> String {
    let element = |Op { action, name, grant, .. }: &Op| {
        let action = word(*action);
        let (name, grant) = (hex::encode(name.as_bytes()), hex::encode(grant.as_bytes()));
        format!(r#"["{action}","{name}","{grant}"]"#)
    };
    format!("[{}]", ops.iter().map(element).collect::<Vec<_>>().join(","))
}

/// One item of a health report.
pub(super) struct Check {
    pub topic: &'static str,
    /// A SQL condition.
    pub passes_if: &'static str,
    pub passed: &'static str,
    pub severity: Severity,
    pub failed: &'static str,
    pub remedy: &'static str,
}

impl Check {
    /// `fencectl run` looks for its topic before it joins a long queue.
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub const fn connections(passes_if: &'static str) -> Self {
        Self {
            topic: "connections",
            passes_if,
            passed: "a fifth or more of the connections allowed are free",
            severity: Severity::Warning,
            failed: "over four fifths of the connections allowed are in use",
            remedy: "close some, or raise max_connections or the role's limit",
        }
    }

    pub fn finding(&self, passes: bool) -> Finding {
        match (passes, self.severity) {
            (true, _) => Finding::ok(self.topic, self.passed),
            (false, Severity::Problem) => Finding::problem(self.topic, self.failed, self.remedy),
            (false, _) => Finding::warning(self.topic, self.failed, self.remedy),
        }
    }
}
