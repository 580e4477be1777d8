//! Faults on a holder, the lock service and the store, all at once.

use std::{slice, time::Duration};

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::{Nemesis, Step, restart};
use crate::{
    chaos::{Fault, cluster::TTL, request::Request},
    proxy::Proxy,
    servers::Kind,
};

const ON_HOLDER: [Fault; 4] =
    [Fault::PauseAfterRead, Fault::PauseInTransaction, Fault::Kill, Fault::BlackHoleLocks];
const ON_LOCKS: [Fault; 3] = [Fault::RestartLocks, Fault::KillLeader, Fault::PauseLeader];
const ON_STORE: [Fault; 3] = [Fault::RestartStore, Fault::FailOverStore, Fault::FailOverLagging];

impl Nemesis<'_> {
    /// The holder's fault lasts until the servers have had theirs, which start at random moments.
    pub(super) async fn overlap(&mut self, victim: usize, request: Request) -> Result<bool> {
        let (cluster, process) = (self.cluster, &self.cluster.processes[victim]);
        let [on_holder, mut on_locks, on_store] =
            [&ON_HOLDER[..], &ON_LOCKS, &ON_STORE].map(|kinds| self.choose(kinds));
        if self.plan.locks == Kind::Redis && on_store == Some(Fault::FailOverLagging) {
            // Redis can issue a number twice, and the checker would take the grants to be one.
            on_locks = None;
        }
        let inside = on_holder == Some(Fault::PauseInTransaction);
        let step = if inside { Step::InTransaction } else { Step::AfterRead };
        let Some(caught) = self.catch(victim, step, &request).await? else { return Ok(false) };
        match on_holder {
            Some(Fault::Kill) => cluster.kill(process).await?,
            Some(Fault::BlackHoleLocks) => process.to_locks.iter().for_each(Proxy::black_hole),
            _ => process.instance.freeze()?,
        }
        let landed = caught.is_still_there();

        let (crash, delays) = (self.rng.bool(), [(); 5].map(|()| self.delay()));
        let [locks_delay, store_delay, address_delays @ ..] = delays;
        let locks = async {
            sleep(locks_delay).await;
            let Some(fault) = on_locks else { return Ok(true) };
            self.disturb_locks(fault, crash).await
        };
        let store = async {
            sleep(store_delay).await;
            let Some(fault) = on_store else { return Ok(()) };
            self.disturb_store(fault, crash, &address_delays).await
        };
        let (locks_landed, ()) = tokio::try_join!(locks, store)?;

        match on_holder {
            Some(Fault::Kill) => process.restart().await?,
            Some(Fault::BlackHoleLocks) => process.to_locks.iter().for_each(Proxy::heal),
            _ => process.instance.thaw()?,
        }
        Ok(landed && locks_landed)
    }

    fn choose(&mut self, kinds: &[Fault]) -> Option<Fault> {
        let possible = kinds.iter().copied().filter(|fault| fault.applies(self.plan));
        self.rng.choice(possible.collect::<Vec<_>>())
    }

    async fn disturb_store(&self, fault: Fault, crash: bool, delays: &[Duration]) -> Result<()> {
        let (store, processes) = (&self.cluster.store, &self.cluster.processes);
        if fault == Fault::RestartStore {
            return restart(slice::from_ref(store.primary()), crash).await.map(drop);
        }
        let failover = store.begin_failover(fault == Fault::FailOverLagging, self.clients).await?;
        failover.start_losing().await?;
        sleep(TTL).await;
        // It may have had nothing to lose, since the other faults can stop all writing.
        failover.promote().await?;
        let primary = store.primary().address();
        try_join_all(processes.iter().zip(delays).map(|(it, late)| it.follow(primary, *late)))
            .await?;
        failover.end().await
    }
}
