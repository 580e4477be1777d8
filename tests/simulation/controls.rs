//! Three broken guards, which show that the simulation can fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use fenced_store::storage::{Move, Open, Storage};
use fenced_store::{Error, ErrorKind, Fence, Isolation, MemoryConnection, MemoryDb, Result, Token};
use lock_core::{Finding, Name, Namespace};
use parking_lot::Mutex;

use crate::remote_store::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Fenced,
    /// The real claim and write, but a read is served by whichever server it reaches.
    UnguardedRead,
    /// The textbook rule: a write needs a token at or above that of the latest write.
    WriteOnly,
    Off,
}

impl Guard {
    pub fn over(self, db: MemoryDb) -> Server {
        let latest = match self {
            Self::Fenced | Self::UnguardedRead => return Arc::new(db),
            Self::WriteOnly => Some(Latest::default()),
            Self::Off => None,
        };
        Arc::new(Control { db, latest, begun: AtomicU64::new(0) })
    }
}

/// A connection that shows `values`, with no check of the fences or the server.
pub async fn unguarded_read(
    values: BTreeMap<String, i64>,
    tokens: &[Token],
) -> Result<Option<Box<dyn Open<MemoryDb>>>> {
    let db = MemoryDb::new();
    values.into_iter().for_each(|(key, value)| db.set(key, value));
    Guard::Off.over(db).begin(tokens, None).await
}

/// The token number of each name's latest write.
type Latest = Arc<Mutex<BTreeMap<Name, i64>>>;

/// Accepts every claim, and remembers none.
struct Control {
    db: MemoryDb,
    latest: Option<Latest>,
    begun: AtomicU64,
}

#[async_trait]
impl Storage<MemoryDb> for Control {
    async fn advance(&self, _: &Namespace, moves: &[Move], _: bool) -> Result<Vec<Fence>> {
        Ok(moves.iter().map(|step| step.to).collect())
    }

    async fn evict(&self, _: &Namespace, _: &Move) -> Result<bool> {
        Ok(false)
    }

    async fn begin(
        &self,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<MemoryDb>>>> {
        // A `MemoryDb` has only guarded transactions. Under a name of its own, one excludes nobody.
        let name = Name::new(&self.begun.fetch_add(1, Ordering::Relaxed).to_string())?;
        let private = Token::new(Namespace::default(), name.clone(), 1, tokens[0].grant())?;
        let claim = Move { name, to: Fence::of(&private) };
        self.db.advance(private.namespace(), &[claim], false).await?;
        let open = self.db.begin(&[private], isolation).await?;
        Ok(match (open, self.latest.clone()) {
            (Some(open), Some(latest)) => {
                Some(Box::new(CheckedWrite { open, latest, tokens: tokens.to_vec() }))
            }
            (open, _) => open,
        })
    }

    async fn fences(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Fence>> {
        self.db.fences(namespace, names).await
    }

    async fn highest(&self, _: &Namespace) -> Result<(Option<Name>, i64)> {
        Ok((None, 0))
    }

    async fn prune(&self, _: &Namespace, _: i64) -> Result<u64> {
        Ok(0)
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        self.db.erase(namespace).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.db.check().await
    }
}

struct CheckedWrite {
    open: Box<dyn Open<MemoryDb>>,
    latest: Latest,
    tokens: Vec<Token>,
}

#[async_trait]
impl Open<MemoryDb> for CheckedWrite {
    fn connection(&self) -> &MemoryConnection {
        self.open.connection()
    }

    fn connection_mut(&mut self) -> &mut MemoryConnection {
        self.open.connection_mut()
    }

    /// Nothing here yields, so the check is atomic with the write.
    async fn commit(self: Box<Self>) -> Result<()> {
        {
            let mut latest = self.latest.lock();
            if self.tokens.iter().any(|token| latest.get(token.name()) > Some(&token.number())) {
                return Err(Error::new(ErrorKind::Stale, "a later holder has written"));
            }
            latest.extend(self.tokens.iter().map(|token| (token.name().clone(), token.number())));
        }
        self.open.commit().await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        self.open.rollback().await
    }
}
