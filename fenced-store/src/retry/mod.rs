//! Starting again from the lock.

mod cause;
mod effects;
mod policy;

use std::fmt;

use lock_core::Name;

pub use self::cause::WorkError;
pub(crate) use self::cause::{diagnose, in_chain};
pub(crate) use self::effects::{Commit, Effects, Written, cancelled};
pub use self::policy::Retry;
pub(crate) use self::policy::{Attempts, interrupts};
use crate::{Claim, Database, Fenced};

/// A [`Fenced`] with a [`Retry`] policy. [`Fenced::retrying`] makes one.
#[must_use]
pub struct Retrying<'a, DB: Database> {
    pub(crate) fenced: &'a Fenced<DB>,
    pub(crate) policy: Retry,
}

impl<DB: Database> Retrying<'_, DB> {
    /// Like [`Fenced::run`], but starts again from the lock, with a clone of `work`, after a stale
    /// claim, a conflict, an eviction or a server that was out of reach. It sees those through your
    /// own error type.
    ///
    /// Once `work` has committed anything, or may have, it is not repeated unless the policy is
    /// [`idempotent`](Retry::idempotent). If a commit's outcome was ever unknown and no later
    /// attempt succeeds, the error is that [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    /// Commits under other claims and through a batcher count too, except in a task that it spawns.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> fenced_store::Result<()> {
    /// use fenced_store::{Error, Fault, Fenced, Locks, MemoryDb, Retry, Store};
    ///
    /// let db = MemoryDb::new();
    /// let fenced = Fenced::new(Locks::connect("memory://").await?, Store::new(db.clone()).await?);
    /// db.inject(Fault::Stale);
    ///
    /// fenced.retrying(Retry::default()).run("item/42", async |claim| {
    ///     let sold = claim.read().await?.get("sold").unwrap_or(0);
    ///     let mut tx = claim.begin().await?;
    ///     tx.set("sold", sold + 1);
    ///     tx.commit().await
    /// }).await?;
    /// assert_eq!(db.get("sold"), Some(1));
    /// # Ok(()) }
    /// ```
    pub async fn run<T, E: WorkError<Via>, Via>(
        self,
        name: impl AsRef<str>,
        work: impl AsyncFnOnce(&mut Claim<DB>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        self.run_all([name], work).await
    }

    /// Like [`run`](Self::run), over several names.
    pub fn run_all<T, E: WorkError<Via>, Via>(
        self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        work: impl AsyncFnOnce(&mut Claim<DB>) -> Result<T, E> + Clone,
    ) -> impl Future<Output = Result<T, E>> {
        let names = Name::sorted(names);
        async move {
            let (names, mut attempts) = (names?, Attempts::new(self.policy));
            loop {
                let (error, cause) = match self.fenced.lock_all(names.clone()).await {
                    Err(error) => (error.clone().into(), error),
                    Ok(mut held) => {
                        let (attempt, effects) = (work.clone(), Effects::default());
                        let error = match effects.of(async { attempt(&mut held).await }).await {
                            Ok(output) => {
                                held.finish().await;
                                return Ok(output);
                            }
                            Err(error) => error,
                        };
                        let in_chain = in_chain(error.as_error());
                        let cause = effects.of(diagnose(&held, in_chain)).await;
                        effects.written().into_iter().for_each(|written| attempts.wrote(written));
                        held.finish().await;
                        (error, cause)
                    }
                };
                if !attempts.count(&cause) {
                    return Err(attempts.unknown().map_or(error, E::from));
                }
                attempts.pause(&*self.fenced.store().runtime).await;
            }
        }
    }
}

impl<DB: Database> Clone for Retrying<'_, DB> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<DB: Database> Copy for Retrying<'_, DB> {}

impl<DB: Database> fmt::Debug for Retrying<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retrying").field("policy", &self.policy).finish_non_exhaustive()
    }
}
