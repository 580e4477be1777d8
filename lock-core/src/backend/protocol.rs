use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Notifier, Tasks};
use crate::recipes::part::Part;
use crate::{Error, GrantId, Name};

/// What a client asks of a new lease.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// A random id, for servers that do not assign one.
    pub id: u128,
    /// How long the lease should last without renewal.
    pub ttl: Duration,
    /// Who is asking. Each [`Entry`] reports it back.
    pub holder: Holder,
    /// Where to push news of the lease's entries.
    pub notifier: Notifier,
    /// Where to run whatever should go on for as long as the lease does.
    pub tasks: Tasks,
}

/// The process behind a lease, as it described itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub process: u32,
    /// The label of the call, or else what it gave to [`Builder::label`](crate::Builder::label).
    pub label: String,
}

impl Holder {
    /// The holder to show for an entry whose op had this [`label`](Op::label).
    #[must_use]
    pub fn with_label(&self, label: Option<&str>) -> Self {
        let label = label.unwrap_or(&self.label).to_owned();
        Self { host: self.host.clone(), process: self.process, label }
    }

    /// The form in which back ends keep it: a JSON object.
    pub fn encode(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Reads the stored form. It is only ever shown to people, so damage yields blanks.
    pub fn decode(stored: &[u8]) -> Self {
        serde_json::from_slice(stored).unwrap_or_default()
    }
}

/// Control characters are escaped.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} on {}", self.process, self.host.escape_debug())?;
        if !self.label.is_empty() {
            write!(f, " ({})", self.label.escape_debug())?;
        }
        Ok(())
    }
}

/// How much a lease can take at once.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most ops in one exchange.
    pub batch: usize,
    /// The most exchanges in flight.
    pub parallel: usize,
    /// Whether an exchange costs so much, as in a flush to disk, that the next should leave a
    /// moment later and fuller. Otherwise the client prepares one while the server runs another.
    pub gather: bool,
}

impl Limits {
    /// At most `batch` ops in each of at most `parallel` exchanges.
    pub const fn new(batch: usize, parallel: usize) -> Self {
        Self { batch, parallel, gather: false }
    }

    /// Sets [`gather`](Self::gather).
    #[must_use]
    pub const fn gathering(self) -> Self {
        Self { gather: true, ..self }
    }
}

/// One action on one entry.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Op {
    /// What to do.
    pub action: Action,
    /// The lock.
    pub name: Name,
    /// The entry.
    pub grant: GrantId,
    /// What to show as [`Holder::label`] for the entry that a `Join` or `Try` creates. `None` means
    /// the lease's own label. Other actions ignore it.
    pub label: Option<Arc<str>>,
}

impl Op {
    /// An op with no label of its own.
    pub fn new(action: Action, name: Name, grant: GrantId) -> Self {
        Self { action, name, grant, label: None }
    }

    /// Sets [`label`](Self::label).
    #[must_use]
    pub fn with_label(self, label: Option<Arc<str>>) -> Self {
        Self { label, ..self }
    }

    /// Whether it may create an entry.
    pub fn creates(&self) -> bool {
        matches!(self.action, Action::Join | Action::Try)
    }

    /// The label to keep with the entry, if the op creates one and has one.
    pub fn new_label(&self) -> Option<&str> {
        self.label.as_deref().filter(|_| self.creates())
    }
}

/// What an [`Op`] does. Entries of dead leases count as absent in every action.
///
/// The client creates each grant at most once. After an unknown outcome it releases that grant
/// and starts over with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Joins the queue. Answers `Granted` or `Waiting`.
    Join,
    /// Takes the lock if the queue is empty. Answers `Granted`, or `Absent` and leaves no entry.
    Try,
    /// Looks at an entry, and grants it if its turn has come. Answers `Granted` (with the same
    /// number every time), `Waiting` or `Absent`.
    Check,
    /// Removes the entry if it exists, even if its creation was never answered, and lets the next
    /// waiter proceed. Answers `Absent`.
    Release,
}

/// The answer to an [`Op`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reply {
    /// The entry holds the lock, with this token number.
    Granted(i64),
    /// The entry is in the queue.
    Waiting {
        /// When to `Check` if no notification has come. Of a client's waiters for one name only
        /// the oldest polls.
        recheck: Duration,
    },
    /// The entry does not exist.
    Absent,
    /// The name was blocked on the server and nothing was done. The op will be sent again.
    Again,
    /// This op failed, with an unknown outcome, while others may not have. It says nothing of the
    /// lease.
    Failed(Error),
}

/// Which names to inspect.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scope<'a> {
    /// Exactly this one.
    Name(&'a Name),
    /// All that start with these bytes. The empty prefix covers the namespace.
    Prefix(&'a str),
    /// The parts of the semaphore and the read-write lock of this name. An answer may also have
    /// other names that start with it.
    Parts(&'a Name),
}

impl Scope<'_> {
    /// Whether `name` is in scope.
    pub fn covers(&self, name: &Name) -> bool {
        match self {
            Self::Name(only) => *only == name,
            Self::Prefix(prefix) => name.starts_with(prefix),
            Self::Parts(base) => Part::split(name).is_some_and(|(of, _)| of == base.as_str()),
        }
    }
}

/// One live entry, as the server has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The lock.
    pub name: Name,
    /// The entry.
    pub grant: GrantId,
    /// Whether it holds the lock. If so, it has a number.
    pub holds: bool,
    /// Its token number. A waiter has one where numbers are drawn on joining the queue.
    pub number: Option<i64>,
    /// Whose it is.
    pub holder: Holder,
    /// The time since it was granted or, where the server does not record that, created.
    pub age: Duration,
}

impl Entry {
    /// An entry that holds its lock with this token number.
    pub fn holding(name: Name, grant: GrantId, number: i64, holder: Holder, age: Duration) -> Self {
        Self { holds: true, number: Some(number), ..Self::waiting(name, grant, holder, age) }
    }

    /// An entry that waits. Set its [`number`](Self::number) if it has drawn one.
    pub fn waiting(name: Name, grant: GrantId, holder: Holder, age: Duration) -> Self {
        Self { name, grant, holds: false, number: None, holder, age }
    }
}
