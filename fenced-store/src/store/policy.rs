//! What to do when a fence is in use: wait, then evict, then give up.

use std::time::Duration;

use lock_core::Namespace;

use super::{Store, only, within};
use crate::storage::{Access, Move, Open};
use crate::{Claim, Database, Error, ErrorKind, Fence, Result, Token};

/// How long a step keeps trying after the grace period, be it blocked or failing.
const PATIENCE: Duration = Duration::from_secs(4);
const EVICT_EVERY: Duration = Duration::from_millis(250);
const MAX_BACK_OFF: Duration = Duration::from_millis(100);

/// A token that met a fence that is not its own.
pub(crate) struct Rejection {
    pub token: Token,
    pub fence: Fence,
}

impl Rejection {
    /// Finds the first rejected token, and reports it as having been rejected `at` that step.
    fn among(tokens: &[Token], fences: &[Fence], at: &'static str) -> Option<Self> {
        let (token, &fence) =
            tokens.iter().zip(fences).find(|(t, fence)| **fence != Fence::of(t))?;
        metrics::counter!("fenced_stale_rejections_total", "at" => at).increment(1);
        let (name, number) = (token.name(), token.number());
        tracing::warn!(?name, number, fence = fence.number, at, "stale token rejected");
        Some(Self { token: token.clone(), fence })
    }

    /// Whether the fence is at the token's own number, with no grant.
    pub fn is_revoked(&self) -> bool {
        self.fence == Fence { number: self.token.number(), grant: None }
    }
}

impl From<Rejection> for Error {
    fn from(Rejection { token, fence }: Rejection) -> Self {
        let why = match fence {
            Fence { number, .. } if number < token.number() => {
                "it has not claimed the fence".into()
            }
            Fence { grant: None, .. } => {
                "it was revoked or pruned, or claimed before the store's failover or restore".into()
            }
            Fence { number, .. } => format!("another holder has claimed it with token {number}"),
        };
        let (name, number) = (token.name(), token.number());
        Self::new(ErrorKind::Stale, format!("token {number} for {name:?} is stale: {why}"))
    }
}

impl<DB: Database> Store<DB> {
    /// Tries a move until it is made or cannot be, and returns the fence.
    pub(super) async fn settle(&self, namespace: &Namespace, step: &Move) -> Result<Fence> {
        let moves = std::slice::from_ref(step);
        self.persist(namespace, moves, |retry| async move {
            // A retry queues for the fence alone, so that a busy old holder cannot starve it.
            let fence = match retry {
                false => self.coalescer.advance(namespace, step).await?,
                true => only(self.storage.advance(namespace, moves, true).await?)?,
            };
            Ok((fence == step.to || !fence.admits(step.to)).then_some(fence))
        })
        .await
    }

    pub(crate) async fn enter(
        &self,
        claim: &Claim<DB>,
        access: Access<'_>,
    ) -> Result<Box<dyn Open<DB>>> {
        let at = if access.read_only { "read" } else { "begin" };
        self.persist(claim.namespace(), &claim.moves(), |_| async move {
            match self.storage.enter(access).await? {
                Some(open) => Ok(Some(Ok(open))),
                None => Ok(self.rejection(claim, at).await?.map(Err)),
            }
        })
        .await?
        .map_err(Error::from)
    }

    /// Reads the claim's fences, to learn whether it has been overtaken.
    pub(crate) async fn rejection(
        &self,
        claim: &Claim<DB>,
        at: &'static str,
    ) -> Result<Option<Rejection>> {
        let names: Vec<_> = claim.tokens().iter().map(|token| token.name().clone()).collect();
        let fences = self.storage.fences(claim.namespace(), &names).await?;
        Ok(self.judge(claim, &fences, at).await)
    }

    /// Finds the claim's first rejected token, and sees to it that it stays rejected.
    pub(super) async fn judge(
        &self,
        claim: &Claim<DB>,
        fences: &[Fence],
        at: &'static str,
    ) -> Option<Rejection> {
        let rejection = Rejection::among(claim.tokens(), fences, at)?;
        let Rejection { token, fence } = &rejection;
        // Server A takes a claim. B is promoted, and shows it as having no grant. If A came to lead
        // again it would show the grant, so the revocation is written down.
        if rejection.is_revoked() {
            let step = Move { name: token.name().clone(), to: *fence };
            drop(self.coalescer.advance(token.namespace(), &step).await);
        }
        Some(rejection)
    }

    /// Repeats `attempt` while it is blocked (`None`) or fails in passing. Eviction runs beside it,
    /// because the attempt may itself be stuck behind the transaction that has to go.
    async fn persist<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        namespace: &Namespace,
        moves: &[Move],
        attempt: impl Fn(bool) -> F,
    ) -> Result<T> {
        let deadline = self.runtime.now().saturating_add(self.evict_after).saturating_add(PATIENCE);
        let attempts = async {
            let mut failures = 0;
            loop {
                let error = match within(&*self.runtime, attempt(failures > 0)).await {
                    Ok(Some(done)) => return Ok(done),
                    Ok(None) => blocked(moves),
                    Err(error) if error.kind() == ErrorKind::Stale => return Err(error),
                    Err(error) if error.kind().is_transient() => error,
                    Err(error) => return Err(error),
                };
                // The first attempt may have spanned a pause, which says nothing about the store.
                if self.runtime.now() >= deadline
                    && (failures > 0 || error.kind() == ErrorKind::Busy)
                {
                    return Err(error);
                }
                self.runtime.back_off(failures, MAX_BACK_OFF).await;
                failures += 1;
            }
        };
        tokio::select! {
            biased;
            done = attempts => done,
            impossible = self.evict(namespace, moves) => Err(impossible),
        }
    }

    /// Evicts, again and again, from the end of the grace period. Returns only if it never can.
    async fn evict(&self, namespace: &Namespace, moves: &[Move]) -> Error {
        self.runtime.sleep(self.evict_after).await;
        loop {
            for step in moves {
                match self.storage.evict(namespace, step).await {
                    Ok(false) => {}
                    Ok(true) => {
                        metrics::counter!("fenced_evictions_total").increment(1);
                        tracing::warn!(name = ?step.name, "evicted a stale holder's transaction");
                    }
                    Err(error) if error.kind() == ErrorKind::Invalid => {
                        let name = &step.name;
                        return error.recast(
                            ErrorKind::Busy,
                            format_args!("cannot evict the transaction that blocks {name:?}"),
                        );
                    }
                    Err(error) => tracing::debug!(%error, "eviction failed"),
                }
            }
            self.runtime.sleep(EVICT_EVERY).await;
        }
    }
}

fn blocked(moves: &[Move]) -> Error {
    let names: Vec<_> = moves.iter().take(3).map(|step| &step.name).collect();
    Error::new(
        ErrorKind::Busy,
        format!(
            "the fence of {names:?} is locked by a transaction that is not a stale holder's, so it is not evicted"
        ),
    )
}
