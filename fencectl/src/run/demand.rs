//! What a job asks to hold: a lock, a permit, or a side of a read-write lock, and further locks.

use std::time::Duration;

use fenced_store::Job;
use futures_util::future::select_all;
use lock_core::{
    Error, GuardSet, Kind, Locks, Name, Namespace, Result, Role, Semaphore, Status, Token,
};
use tokio::time::Instant;

use crate::inspect;

#[derive(clap::Args)]
pub struct DemandArgs {
    /// The lock
    name: String,
    /// Hold this plain lock too; may be repeated
    #[arg(long, value_name = "NAME")]
    also: Vec<String>,
    /// Make NAME a semaphore: run beside others, at most N in all
    #[arg(long, value_name = "N", group = "kind")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=Semaphore::MAX_PERMITS as i64))]
    permits: Option<u16>,
    /// Make NAME a read-write lock: run beside other readers, at most 32 in all
    #[arg(long, group = "kind")]
    read: bool,
    /// Make NAME a read-write lock: run alone
    #[arg(long, group = "kind")]
    write: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Lock,
    Permit { of: usize },
    Read,
    Write,
}

pub struct Demand {
    pub name: Name,
    way: Way,
    /// The plain locks, `name` among them if it is one.
    plain: Vec<Name>,
}

/// All that a job holds.
pub struct Guards(Vec<GuardSet>);

/// The variables that tell the command what it holds. `None` unsets one.
pub type Environment = Vec<(&'static str, Option<String>)>;

impl DemandArgs {
    pub fn check(&self) -> Result<Demand> {
        let way = match (self.permits, self.read, self.write) {
            (Some(permits), ..) => Way::Permit { of: permits.into() },
            (_, true, _) => Way::Read,
            (.., true) => Way::Write,
            _ => Way::Lock,
        };
        let mut plain = Name::sorted(self.also.iter().chain([&self.name]))?;
        let name = Name::new(&self.name)?;
        if way != Way::Lock {
            if self.also.contains(&self.name) {
                return Err(Error::invalid(format!(
                    "--also cannot repeat {name:?} as a plain lock"
                )));
            }
            plain.retain(|other| *other != name);
        }
        Ok(Demand { name, way, plain })
    }
}

impl Demand {
    fn kind(&self) -> Kind {
        match self.way {
            Way::Lock => Kind::Lock,
            Way::Permit { .. } => Kind::Semaphore,
            Way::Read | Way::Write => Kind::RwLock,
        }
    }

    /// Each name, and what it is wanted as.
    pub fn names(&self) -> impl Iterator<Item = (&Name, Kind)> {
        let others = self.plain.iter().filter(|name| **name != self.name);
        [(&self.name, self.kind())].into_iter().chain(others.map(|name| (name, Kind::Lock)))
    }

    /// The record that `--once` keeps.
    pub fn job(&self, namespace: &Namespace, key: &str) -> Result<Job> {
        match self.way {
            Way::Lock | Way::Write => Job::new(namespace.clone(), self.name.clone(), key),
            Way::Permit { .. } | Way::Read => Err(Error::invalid(
                "--once cannot go with --permits or --read: two jobs with one key could run side \
                 by side. Wrap the command in a `fencectl run --once` of another name",
            )),
        }
    }

    /// Fails if a name is in use as another kind, whose holders this job would run beside.
    pub async fn refuse_other_kinds(&self, locks: &Locks) -> Result<()> {
        for (name, kind) in self.names() {
            if let Some(other) = locks.admin().other_uses(name, kind).await?.first() {
                return Err(in_use_as(other, kind));
            }
        }
        Ok(())
    }

    /// Every job takes its recipe before its plain locks, so jobs cannot deadlock each other.
    pub async fn take(&self, locks: &Locks, limit: Option<Duration>) -> Result<Guards> {
        let (started, name) = (Instant::now(), &self.name);
        let (semaphore, rw_lock) = (|of| locks.semaphore(name, of), || locks.rw_lock(name));
        let mut guards = match (self.way, limit) {
            (Way::Lock, _) => Vec::new(),
            (Way::Permit { of }, None) => vec![semaphore(of).acquire().await?.into()],
            (Way::Permit { of }, Some(it)) => vec![semaphore(of).acquire_timeout(it).await?.into()],
            (Way::Read, None) => vec![rw_lock().read().await?.into()],
            (Way::Read, Some(it)) => vec![rw_lock().read_timeout(it).await?.into()],
            (Way::Write, None) => vec![rw_lock().write().await?],
            (Way::Write, Some(it)) => vec![rw_lock().write_timeout(it).await?],
        };
        let spent = if guards.is_empty() { Duration::ZERO } else { started.elapsed() };
        match limit.map(|limit| limit.saturating_sub(spent)) {
            _ if self.plain.is_empty() => {}
            Some(left) => guards.push(locks.lock_all_timeout(&self.plain, left).await?),
            None => guards.push(locks.lock_all(&self.plain).await?),
        }
        let guards = Guards(guards);
        // The recipe's lease may have lapsed during the wait for the others.
        if guards.0.len() > 1 && !guards.is_held() {
            return Err(Error::unavailable(format!("{name:?} was lost while waiting for --also")));
        }
        Ok(guards)
    }

    pub fn environment(&self, guards: &Guards) -> Environment {
        let line = |tokens: &[Token]| {
            Some(tokens.iter().map(Token::to_string).collect::<Vec<_>>().join(" "))
        };
        let all = guards.tokens();
        // A writer has several, and no one of them alone keeps every later reader out.
        let own: Vec<_> = all.iter().filter(|it| self.name == *it.name().base()).cloned().collect();
        let permit = own.iter().find_map(|token| match token.name().role() {
            Role::Permit(index) => Some(index.to_string()),
            _ => None,
        });
        vec![
            ("FENCED_TOKEN", line(&own)),
            ("FENCED_TOKENS", line(&all)),
            ("FENCED_NUMBER", own.first().map(|token| token.number().to_string())),
            ("FENCED_NAME", Some(self.name.to_string())),
            ("FENCED_PERMIT", permit),
        ]
    }
}

fn in_use_as(other: &Status, wanted: Kind) -> Error {
    let user = other.holding.as_ref().map(|holding| &holding.holder).or(other.waiters.first());
    let by = user.map(|user| format!(" by {}", inspect::describe(user))).unwrap_or_default();
    let flags = match other.kind {
        Kind::Semaphore => "--permits",
        Kind::RwLock => "--read or --write",
        _ => "none of --permits, --read and --write",
    };
    let Status { name, kind, .. } = other;
    Error::invalid(format!(
        "{name:?} is in use as a {kind}{by}, which a {wanted} would not keep out: give {flags}, \
         or use another name"
    ))
}

impl Guards {
    /// In byte order of their names.
    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.0.iter().flat_map(GuardSet::tokens).cloned().collect();
        tokens.sort_by(|a, b| a.name().cmp(b.name()));
        tokens
    }

    pub fn is_held(&self) -> bool {
        self.0.iter().all(GuardSet::is_held)
    }

    pub async fn lost(&self) {
        select_all(self.0.iter().map(|guards| Box::pin(guards.lost()))).await;
    }

    /// Asks the server. A writer's first token speaks for the rest.
    pub async fn confirm(&self, locks: &Locks) -> Result<bool> {
        for guards in &self.0 {
            let is_writer = guards.tokens().iter().any(|token| token.name().role() == Role::Writer);
            for token in guards.tokens().iter().take(if is_writer { 1 } else { usize::MAX }) {
                if !locks.confirm(token).await? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
