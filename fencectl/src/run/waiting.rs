//! Waiting for the lock, and telling a person who has it.

use std::convert::Infallible;
use std::fmt::Display;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use fenced_store::{AnyDb, Fenced, Held};
use lock_core::{Holder, Locks, Name, Result};

use crate::{inspect, output};

const FIRST_LOOK: Duration = Duration::from_millis(200);
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub async fn lock(
    fenced: &Fenced<AnyDb>,
    name: &Name,
    wait: Option<Duration>,
) -> Result<Held<AnyDb>> {
    let lock = async {
        match wait {
            Some(wait) => fenced.lock_timeout(name, wait).await,
            None => fenced.lock(name).await,
        }
    };
    tokio::select! {
        held = lock => held,
        never = show_holders(fenced.locks(), name), if stderr().is_terminal() => match never {},
    }
}

/// Says what is not a fault only to a person: cron would mail it.
pub fn tell_terminal(line: impl Display) {
    if stderr().is_terminal() {
        output::note(line);
    }
}

async fn show_holders(locks: &Locks, name: &Name) -> Infallible {
    let mut shown = None;
    tokio::time::sleep(FIRST_LOOK).await;
    loop {
        if let Ok(Some(holding)) = locks.admin().status(name).await.map(|status| status.holding)
            && !is_this_process(&holding.holder)
            && shown.replace(holding.holder.clone()).as_ref() != Some(&holding.holder)
        {
            let (holder, age) = (inspect::describe(&holding.holder), output::age(holding.age));
            output::note(format_args!("waiting for {name:?}, held for {age} by {holder}"));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// The wait goes on through the claim, which may have to evict. By then the holder is this process.
fn is_this_process(holder: &Holder) -> bool {
    holder.process == std::process::id() && gethostname::gethostname() == *holder.host
}
