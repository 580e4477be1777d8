//! Standing in a lock's queue: whether there is room in it, and telling a person who is ahead.

use std::convert::Infallible;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use lock_core::{Error, ErrorKind, Finding, Holder, Holding, Locks, Name, Result, Severity};

use super::demand::{Demand, Guards};
use crate::{inspect, output};

const FIRST_LOOK: Duration = Duration::from_millis(200);
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// So many may queue however few connections are left, which keeps the lock from standing idle.
const ALWAYS_ADMITTED: usize = 4;

/// Waits for all of `demand`. With `may_leave`, `None` means that this waiter was one too many.
pub async fn wait(
    locks: &Locks,
    demand: &Demand,
    limit: Option<Duration>,
    may_leave: bool,
) -> Option<Result<Guards>> {
    let look_around = async {
        tokio::time::sleep(FIRST_LOOK).await;
        // Jobs that start together have all seen an empty queue.
        if !(may_leave && is_crowded(locks, demand).await.unwrap_or(false)) {
            match show_holders(locks, demand).await {}
        }
    };
    tokio::select! {
        biased;
        guards = demand.take(locks, limit) => Some(guards),
        () = look_around => None,
    }
}

/// Whether this process should wait with no connection, and so outside the queue. Waiters that
/// filled the server would leave none for the holder's claim, its command or anyone else.
pub async fn is_crowded(locks: &Locks, demand: &Demand) -> Result<bool> {
    let mut ahead = 0;
    for (name, _) in demand.names() {
        let waiters = locks.admin().status(name).await?.waiters;
        ahead = waiters.iter().take_while(|waiter| !is_this_process(waiter)).count().max(ahead);
    }
    if ahead < ALWAYS_ADMITTED {
        return Ok(false);
    }
    let is_short = |it: &Finding| it.topic == "connections" && it.severity > Severity::Ok;
    // Without an answer it may queue: a check must not be what keeps a job from running.
    Ok(locks.admin().check().await.is_ok_and(|findings| findings.iter().any(is_short)))
}

pub fn crowded(name: &Name) -> Error {
    let message =
        format!("others wait for {name:?}, and the server has too few connections for one more");
    Error::new(ErrorKind::Busy, message)
}

async fn show_holders(locks: &Locks, demand: &Demand) -> Infallible {
    if !stderr().is_terminal() {
        return std::future::pending().await;
    }
    let mut shown = None;
    loop {
        if let Some((name, holdings)) = in_the_way(locks, demand).await
            && let [first, rest @ ..] = &holdings[..]
            && shown.replace(first.holder.clone()).as_ref() != Some(&first.holder)
        {
            let (holder, age) = (inspect::describe(&first.holder), output::age(first.age));
            let rest =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            output::note(format_args!("waiting for {name:?}, held for {age} by {holder}{rest}"));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// The first name that others hold and this process does not.
async fn in_the_way<'d>(locks: &Locks, demand: &'d Demand) -> Option<(&'d Name, Vec<Holding>)> {
    for (name, _) in demand.names() {
        let holdings = locks.admin().status(name).await.ok()?.holdings;
        if !holdings.is_empty() && !holdings.iter().any(|it| is_this_process(&it.holder)) {
            return Some((name, holdings));
        }
    }
    None
}

fn is_this_process(holder: &Holder) -> bool {
    holder.process == std::process::id() && gethostname::gethostname() == *holder.host
}
