use std::time::Duration;

use crate::admin::{Changes, Watched};
use crate::backend::{Entry, Scope};
use crate::client::{MAX_LABEL, Wait};
use crate::{Error, ErrorKind, Guard, Holder, Locks, Name, Result};

/// Picks one leader among its candidates, and tells everyone who that is. [`Locks::election`]
/// makes one.
///
/// It is the plain lock of its name: a term is a grant's token number, and the leader's value is
/// that grant's label.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> lock_core::Result<()> {
/// # let locks = lock_core::Locks::connect("memory://").await?;
/// let election = locks.election("relay");
/// let term = election.campaign("10.0.0.7:8080").await?;
///
/// let leader = election.leader().await?.unwrap();
/// assert_eq!((leader.term, &*leader.value), (term.token().number(), "10.0.0.7:8080"));
/// # Ok(()) }
/// ```
///
/// Its calls fail, and are cancel-safe, like those of [`Locks`].
#[derive(Clone, Debug)]
pub struct Election {
    locks: Locks,
    name: Result<Name>,
}

/// Who leads. It may have stopped leading by the time that this is read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// Above every earlier term. Terms are not consecutive.
    pub term: i64,
    /// What it campaigned with.
    pub value: String,
    /// Its process.
    pub holder: Holder,
}

impl Election {
    pub(super) fn new(locks: &Locks, name: &str) -> Self {
        Self { locks: locks.clone(), name: Name::picked(name) }
    }

    /// Waits to lead, in order of arrival. The term lasts until the guard is released, dropped or
    /// [lost](Guard::lost). Others see `value`, which is at most 256 bytes, such as an address.
    pub async fn campaign(&self, value: impl AsRef<str>) -> Result<Guard> {
        self.stand(value.as_ref(), Wait::Forever).await
    }

    /// Waits at most `timeout` to lead; see [`Locks::lock_timeout`].
    pub async fn campaign_timeout(
        &self,
        value: impl AsRef<str>,
        timeout: Duration,
    ) -> Result<Guard> {
        self.stand(value.as_ref(), Wait::at_most(timeout)).await
    }

    async fn stand(&self, value: &str, wait: Wait) -> Result<Guard> {
        if value.len() > MAX_LABEL {
            let len = value.len();
            let message = format!("a candidate's value is at most {MAX_LABEL} bytes, not {len}");
            return Err(Error::invalid(message));
        }
        self.locks.label(value).take(&[self.name.clone()?], wait).await.map(Guard)
    }

    /// Runs a clone of `work` in each term that this candidate wins, until one returns. Then it
    /// resigns.
    ///
    /// When a term is lost, its work is dropped and the candidate stands again. It waits out any
    /// outage, and fails only on what waiting cannot mend, such as a refused login.
    pub async fn lead<T>(
        &self,
        value: impl AsRef<str>,
        work: impl AsyncFnOnce(&Guard) -> T + Clone,
    ) -> Result<T> {
        loop {
            let term = self.campaign_timeout(value.as_ref(), Duration::MAX).await?;
            let attempt = work.clone();
            let output = tokio::select! {
                biased;
                () = term.lost() => continue,
                output = async { attempt(&term).await } => output,
            };
            // A release that fails goes on in the background.
            drop(term.release().await);
            return Ok(output);
        }
    }

    /// Who leads now, if anyone. It needs no lease.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let admin = self.locks.admin();
        admin.require_labels().await?;
        Ok(Leader::among(admin.inspect(Scope::Name(&self.name.clone()?)).await?))
    }

    /// Who leads now, and then each change. It needs no lease.
    ///
    /// It never goes back in term. If the lock service does, as after a wipe, it yields one error
    /// of kind [`Regressed`](ErrorKind::Regressed), and then waits for the terms to catch up.
    pub fn observe(&self) -> Changes<Option<Leader>> {
        let mut latest = 0;
        let view = move |entries| match Leader::among(entries) {
            Some(Leader { term, .. }) if term < latest => {
                let message = format!(
                    "terms have regressed from {latest} to {term}. If the lock service was \
                     restored, wiped or replaced, run `fencectl recover`"
                );
                Err(Error::new(ErrorKind::Regressed, message))
            }
            leader => {
                latest = leader.as_ref().map_or(latest, |leader| leader.term);
                Ok(leader)
            }
        };
        Changes::start(&self.locks.client, self.name.clone().map(Watched::Election), view)
    }
}

impl Leader {
    fn among(entries: Vec<Entry>) -> Option<Self> {
        let Entry { number, holder, .. } = entries.into_iter().find(|entry| entry.holds)?;
        Some(Self { term: number?, value: holder.label.clone(), holder })
    }
}
