//! Waiting for the lock, and telling a person who has it.

use std::convert::Infallible;
use std::fmt::Display;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use lock_core::{Guard, Locks, Name, Result};

use crate::{inspect, output};

const FIRST_LOOK: Duration = Duration::from_millis(200);
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub async fn lock(locks: &Locks, name: &Name, wait: Option<Duration>) -> Result<Guard> {
    let lock = async {
        match wait {
            Some(wait) => locks.lock_timeout(name, wait).await,
            None => locks.lock(name).await,
        }
    };
    tokio::select! {
        guard = lock => guard,
        never = show_holders(locks, name), if stderr().is_terminal() => match never {},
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
        if let Ok(Some(holding)) = locks.status(name).await.map(|status| status.holding)
            && shown.replace(holding.holder.clone()).as_ref() != Some(&holding.holder)
        {
            let (holder, age) = (inspect::describe(&holding.holder), output::age(holding.age));
            output::note(format_args!("waiting for {name:?}, held for {age} by {holder}"));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
