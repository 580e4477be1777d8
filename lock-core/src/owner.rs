use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::client::{CallOptions, Client, Grant, NameMutexes, OnWait, Wait, busy};
use crate::{Error, ErrorKind, Guard, GuardSet, Name, Result};

/// An identity that may take a lock that it already holds. Async code has no thread to play that
/// part, so pass the owner, or a clone, to the code that should share its locks.
///
/// Re-entry yields the same token, and the lock is released with the last guard. Re-entering a
/// grant that was lost fails as [`Stale`](ErrorKind::Stale) until its guards are dropped, because
/// the outer code still believes in the old token. In all else, cancel safety included, the
/// methods are those of [`Locks`](crate::Locks).
///
/// Concurrent calls of one owner that want the same new name take turns, so a call that is waiting
/// for several names holds up the owner's other calls for any of them. Independent tasks should
/// each have an owner of their own.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> lock_core::Result<()> {
/// let owner = lock_core::Locks::connect("memory://").await?.owner();
/// let outer = owner.lock("account/7").await?;
/// let inner = owner.lock("account/7").await?;
/// assert_eq!(inner.token(), outer.token());
///
/// inner.release().await?;
/// assert!(owner.holds("account/7"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Owner(Arc<Inner>);

struct Inner {
    client: Arc<Client>,
    options: CallOptions,
    grants: Mutex<BTreeMap<Name, Weak<Grant>>>,
    /// The size of `grants` when it was last rid of released ones.
    swept_to: AtomicUsize,
    /// Two of the owner's tasks want one new name. Without this both would join its queue, and the
    /// second would wait for a grant that it should re-enter.
    acquiring: NameMutexes,
}

impl Owner {
    pub(crate) fn new(client: Arc<Client>, options: CallOptions) -> Self {
        Self(Arc::new(Inner {
            client,
            options,
            grants: Mutex::default(),
            swept_to: AtomicUsize::new(0),
            acquiring: NameMutexes::default(),
        }))
    }

    /// Waits for `name`, or re-enters it.
    pub async fn lock(&self, name: impl AsRef<str>) -> Result<Guard> {
        self.acquire(Name::sorted([name])?, Wait::Forever).await.map(Guard)
    }

    /// Takes `name` if it is free, or re-enters it.
    pub async fn try_lock(&self, name: impl AsRef<str>) -> Result<Guard> {
        self.acquire(Name::sorted([name])?, Wait::No).await.map(Guard)
    }

    /// Waits at most `timeout` for `name`, or re-enters it.
    pub async fn lock_timeout(&self, name: impl AsRef<str>, timeout: Duration) -> Result<Guard> {
        self.acquire(Name::sorted([name])?, Wait::at_most(timeout)).await.map(Guard)
    }

    /// Waits for those of `names` that the owner lacks, and re-enters the rest.
    ///
    /// Fails as [`Invalid`](ErrorKind::Invalid) if a new name sorts before one that the owner
    /// holds, since waiting out of order can deadlock. The other two forms allow it.
    pub fn lock_all(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> impl Future<Output = Result<GuardSet>> + Send {
        let names = Name::sorted(names).and_then(|names| self.in_order(names));
        async move { self.acquire(names?, Wait::Forever).await }
    }

    /// Takes or re-enters all of `names` without waiting, and otherwise none.
    pub fn try_lock_all(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> impl Future<Output = Result<GuardSet>> + Send {
        self.lock_all_timeout(names, Duration::ZERO)
    }

    /// Takes or re-enters all of `names` within `timeout`, and otherwise none.
    pub fn lock_all_timeout(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        timeout: Duration,
    ) -> impl Future<Output = Result<GuardSet>> + Send {
        let names = Name::sorted(names);
        async move { self.acquire(names?, Wait::at_most(timeout)).await }
    }

    /// Whether the owner holds `name`. Like [`Guard::is_held`] it is advice.
    pub fn holds(&self, name: impl AsRef<str>) -> bool {
        let grant = Name::new(name.as_ref()).ok().and_then(|name| self.grant(&name));
        grant.is_some_and(|grant| grant.is_held())
    }

    fn grant(&self, name: &Name) -> Option<Arc<Grant>> {
        self.0.grants.lock().get(name).and_then(Weak::upgrade)
    }

    fn in_order(&self, names: Vec<Name>) -> Result<Vec<Name>> {
        let new = names.iter().find(|name| self.grant(name).is_none());
        let grants = self.0.grants.lock();
        let last = grants.iter().rfind(|(_, grant)| grant.strong_count() > 0);
        match (new, last) {
            (Some(new), Some((last, _))) if new < last => Err(Error::invalid(format!(
                "waiting for {new:?} while holding {last:?} could deadlock: \
                 take the names in one call, or with a timeout"
            ))),
            _ => Ok(names),
        }
    }

    async fn acquire(&self, names: Vec<Name>, wait: Wait) -> Result<GuardSet> {
        let Inner { client, options, grants, swept_to, acquiring } = &*self.0;
        let started = client.runtime.now();
        let left = || wait.less(client.runtime.now().saturating_sub(started));

        let (mut held, mut new, mut turns) = (Vec::new(), Vec::new(), Vec::new());
        for name in &names {
            let mut grant = self.grant(name);
            if grant.is_none() {
                let turn = client.runtime.timeout(left().limit(), acquiring.lock(name)).await;
                turns.push(turn.ok_or_else(|| busy(&names, wait))?);
                grant = self.grant(name);
            }
            match grant {
                Some(grant) => held.push(grant),
                None => new.push(name.clone()),
            }
        }
        still_held(&held)?;
        if !new.is_empty() {
            let fresh = client.acquire(&new, left(), options, OnWait::default()).await?;
            still_held(&held)?;
            let mut grants = grants.lock();
            // Only once the map has doubled, or taking many locks would take quadratic time.
            if grants.len() > 2 * swept_to.load(Relaxed) {
                grants.retain(|_, grant| grant.strong_count() > 0);
                swept_to.store(grants.len(), Relaxed);
            }
            grants.extend(new.into_iter().zip(fresh.iter().map(Arc::downgrade)));
            held.extend(fresh);
            held.sort_by(|a, b| a.token.name().cmp(b.token.name()));
        }
        Ok(GuardSet::new(held))
    }
}

fn still_held(grants: &[Arc<Grant>]) -> Result<()> {
    let Some(lost) = grants.iter().find(|grant| !grant.is_held()) else { return Ok(()) };
    let name = lost.token.name();
    let message = format!("this owner lost {name:?}: drop its guards before taking it again");
    Err(Error::new(ErrorKind::Stale, message))
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}
