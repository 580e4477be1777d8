//! The store as one client sees it: each request crosses that client's [`Link`].

use std::sync::Arc;

use async_trait::async_trait;
use fenced_store::storage::{Access, Move, Open, Storage};
use fenced_store::{Error, ErrorKind, Fence, Isolation, MemoryConnection, MemoryDb, Result, Token};
use lock_core::{Finding, Name, Namespace};

use crate::controls::{Guard, unguarded_read};
use crate::link::Link;
use crate::observer::Seen;
use crate::schedule::Step;

pub type Server = Arc<dyn Storage<MemoryDb>>;

pub struct RemoteStore {
    pub link: Link,
    pub server: Server,
    pub guard: Guard,
}

impl RemoteStore {
    async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        step: Step,
        namespace: &Namespace,
        request: impl FnOnce(Server, Namespace) -> F,
    ) -> Result<T> {
        self.link.call(step, request(self.server.clone(), namespace.clone())).await
    }
}

#[async_trait]
impl Storage<MemoryDb> for RemoteStore {
    async fn advance(&self, space: &Namespace, moves: &[Move], wait: bool) -> Result<Vec<Fence>> {
        for Move { name, to } in moves {
            if let Some(grant) = to.grant {
                self.link.world.observer.lock().claiming(name, to.number, grant);
            }
        }
        let moves = moves.to_vec();
        let advance = |db: Server, space| async move { db.advance(&space, &moves, wait).await };
        self.call(Step::Claim, space, advance).await
    }

    async fn evict(&self, space: &Namespace, blocked: &Move) -> Result<bool> {
        let blocked = blocked.clone();
        let evict = |db: Server, space| async move { db.evict(&space, &blocked).await };
        let evicted = self.call(Step::Evict, space, evict).await?;
        if evicted {
            self.link.world.saw(Seen::TransactionEvicted);
        }
        Ok(evicted)
    }

    async fn begin(
        &self,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<MemoryDb>>>> {
        self.enter(Access::new(tokens, isolation)).await
    }

    async fn enter(&self, access: Access<'_>) -> Result<Option<Box<dyn Open<MemoryDb>>>> {
        let (Access { read_only, isolation, .. }, commits) = (access, access.commits.to_vec());
        let (db, world, tokens) =
            (self.server.clone(), self.link.world.clone(), access.tokens.to_vec());
        let unguarded = read_only && self.guard == Guard::UnguardedRead;
        let enter = async move {
            let standby = if read_only { world.misroute() } else { None };
            if let Some(seen) = standby.as_ref().and_then(|it| it.danger(&world.db, &tokens)) {
                world.saw(seen);
            }
            if unguarded {
                let values = standby.map_or_else(|| world.db.snapshot(), |it| it.values);
                return unguarded_read(values, &tokens).await;
            }
            if standby.is_some() {
                return Err(Error::unavailable("the server is a standby"));
            }
            let mut access = Access::new(&tokens, isolation);
            (access.read_only, access.commits) = (read_only, &commits);
            let open = db.enter(access).await?;
            Ok(open.inspect(|_| world.observer.lock().judge.entered(&tokens)))
        };
        let step = if read_only { Step::Read } else { Step::Begin };
        let Some(open) = self.link.call(step, enter).await? else { return Ok(None) };
        Ok(Some(Box::new(RemoteTransaction {
            link: self.link.clone(),
            tokens: access.tokens.to_vec(),
            open,
        })))
    }

    async fn fences(&self, space: &Namespace, names: &[Name]) -> Result<Vec<Fence>> {
        let names = names.to_vec();
        self.call(Step::Fences, space, |db, space| async move { db.fences(&space, &names).await })
            .await
    }

    async fn highest(&self, space: &Namespace) -> Result<(Option<Name>, i64)> {
        self.call(Step::Highest, space, |db, space| async move { db.highest(&space).await }).await
    }

    async fn prune(&self, space: &Namespace, horizon: i64) -> Result<u64> {
        self.call(Step::Prune, space, |db, space| async move { db.prune(&space, horizon).await })
            .await
    }

    async fn erase(&self, space: &Namespace) -> Result<()> {
        self.server.erase(space).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.server.check().await
    }
}

struct RemoteTransaction {
    link: Link,
    tokens: Vec<Token>,
    open: Box<dyn Open<MemoryDb>>,
}

#[async_trait]
impl Open<MemoryDb> for RemoteTransaction {
    fn connection(&self) -> &MemoryConnection {
        self.open.connection()
    }

    fn connection_mut(&mut self) -> &mut MemoryConnection {
        self.open.connection_mut()
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        let Self { link, tokens, open } = *self;
        let (world, judged) = (link.world.clone(), tokens.clone());
        let commit = async move {
            let committed = open.commit().await;
            match committed {
                Ok(()) => world.observer.lock().judge.committed(&judged),
                Err(_) => world.saw(Seen::StaleCommitRejected),
            }
            world.observer.lock().collect_writes();
            committed
        };
        link.call(Step::Commit, commit).await.inspect_err(|error| {
            if error.kind() == ErrorKind::OutcomeUnknown {
                link.world.observer.lock().unsettled(&tokens);
            }
        })
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        self.link.call(Step::Rollback, self.open.rollback()).await
    }
}
