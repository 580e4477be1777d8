//! A second server of the store, which has stopped following the first.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fenced_store::storage::{Move, Storage};
use fenced_store::{Fence, MemoryDb, Token};
use lock_core::{Name, Namespace, Role};
use tokio::time::Instant;

use crate::observer::Seen;
use crate::recipes;
use crate::schedule::OPENING;

/// Every name that can have a fence.
static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
    let names = OPENING.map(|(name, _)| name).into_iter().chain(recipes::NAMES);
    let names: Vec<_> = names.map(|name| Name::new(name).expect("a valid name")).collect();
    let parts = names[OPENING.len()..].iter().flat_map(Name::parts);
    let is_used = |part: &Name| !matches!(part.role(), Role::Permit(recipes::MOST_PERMITS..));
    names.iter().cloned().chain(parts.filter(is_used)).collect()
});

/// The store as it was at one moment.
#[derive(Clone)]
pub struct Standby {
    pub values: BTreeMap<String, i64>,
    fences: BTreeMap<Name, Fence>,
    /// Some reads reach it until then.
    pub until: Instant,
}

impl Standby {
    pub async fn copy(primary: &MemoryDb, until: Instant) -> Self {
        Self { values: primary.snapshot(), fences: fences(primary).await, until }
    }

    /// How it would mislead the holder of `tokens`, if at all.
    pub fn danger(&self, primary: &MemoryDb, tokens: &[Token]) -> Option<Seen> {
        let name = |token: &Token| token.name().to_string();
        let lags =
            tokens.iter().map(name).any(|it| self.values.get(&it).copied() != primary.get(&it));
        let has_claim =
            tokens.iter().all(|token| self.fences.get(token.name()) == Some(&Fence::of(token)));
        lags.then_some(if has_claim { Seen::StandbyHadClaimOnly } else { Seen::StandbyLackedClaim })
    }
}

/// What a failover that loses nothing does: it ends every open transaction and every claim.
/// Returns the names and numbers of those claims.
pub async fn fail_over(db: &MemoryDb) -> Vec<(Name, i64)> {
    let (namespace, mut ended) = (Namespace::default(), Vec::new());
    for (name, Fence { number, grant }) in fences(db).await {
        if grant.is_some() {
            let step = Move { name: name.clone(), to: Fence { number, grant: None } };
            db.evict(&namespace, &step).await.expect("memory does not fail");
            db.advance(&namespace, &[step], false).await.expect("memory does not fail");
            ended.push((name, number));
        }
    }
    ended
}

async fn fences(db: &MemoryDb) -> BTreeMap<Name, Fence> {
    let fences = db.fences(&Namespace::default(), &NAMES).await.expect("memory does not fail");
    NAMES.iter().cloned().zip(fences).collect()
}
