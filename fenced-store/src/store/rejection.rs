//! Why a store turned a claim away.

use lock_core::Name;

use super::Store;
use crate::storage::Move;
use crate::{Claim, Database, Error, ErrorKind, Fence, Result, Token};

/// The tokens of a claim that met fences that are not their own.
pub(crate) struct Rejection {
    /// The first of them, and its fence.
    pub token: Token,
    pub fence: Fence,
    /// The names of all of them.
    pub names: Vec<Name>,
}

impl Rejection {
    /// Finds the rejected tokens, and reports them as having been rejected `at` that step.
    pub fn among(tokens: &[Token], fences: &[Fence], at: &'static str) -> Option<Self> {
        let pairs = tokens.iter().zip(fences);
        let rejected = pairs.filter(|(token, fence)| **fence != Fence::of(token));
        let (token, &fence) = rejected.clone().next()?;
        let names = rejected.map(|(token, _)| token.name().clone()).collect();
        let (name, number) = (token.name(), token.number());
        metrics::counter!("fenced_stale_rejections_total", "at" => at).increment(1);
        tracing::warn!(?name, number, fence = fence.number, at, "stale token rejected");

        Some(Self { token: token.clone(), fence, names })
    }

    /// Whether the fence is at the token's own number, with no grant.
    pub fn is_revoked(&self) -> bool {
        self.fence == Fence { number: self.token.number(), grant: None }
    }
}

impl From<Rejection> for Error {
    fn from(Rejection { token, fence, names }: Rejection) -> Self {
        let why = match fence {
            Fence { number, .. } if number < token.number() => {
                "was never claimed, or the store has lost its claim".into()
            }
            Fence { grant: None, .. } => "is stale: it was revoked or pruned, or claimed before \
                the store's failover or restore"
                .into(),
            Fence { number, .. } => {
                format!("is stale: another holder has claimed it with token {number}")
            }
        };
        let others = match names.len() {
            0 | 1 => String::new(),
            count => format!(" ({count} names were rejected in all)"),
        };
        let message = format!("token {} for {:?} {why}{others}", token.number(), token.name());
        Self::new(ErrorKind::Stale, message).with_stale_names(names)
    }
}

/// The error for tokens whose fences show fewer commits than were made under them.
#[allow(dead_code, reason = "the stores that count commits may be left out of a build")]
pub(crate) fn lost_commits(names: Vec<Name>) -> Error {
    let message = "the claim is stale: the store has lost commits that were made under it";
    Error::new(ErrorKind::Stale, message).with_stale_names(names)
}

impl<DB: Database> Store<DB> {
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

    /// Like [`Rejection::among`], for a claim.
    pub(super) async fn judge(
        &self,
        claim: &Claim<DB>,
        fences: &[Fence],
        at: &'static str,
    ) -> Option<Rejection> {
        let rejection = Rejection::among(claim.tokens(), fences, at)?;
        // Server A takes a claim. B is promoted, and shows it as having no grant. If A came to lead
        // again it would show the grant, so the revocation is written down.
        if rejection.is_revoked() {
            let token = &rejection.token;
            let revocation = Move::revoking(token.name(), token.number());
            drop(self.coalescer.advance(token.namespace(), vec![revocation]).await);
        }
        Some(rejection)
    }
}
