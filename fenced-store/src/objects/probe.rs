//! Finding out whether a store exists, and whether its conditional puts can be trusted.

use std::time::Duration;

use futures_util::future::try_join_all;
use object_store::UpdateVersion;
use object_store::path::Path;
use tokio::time::Instant;

use super::bucket::{Bucket, Cell};
use super::manifest::{FORMAT, check_format};
use super::random_id;
use crate::{Error, Finding, Result};

/// It says that the prefix is a store, and of which format.
const MARKER: &str = "fenced-store";

const RACERS: usize = 8;
const ROUNDS: usize = 25;

/// No further round starts after this long.
const RACE_TIME: Duration = Duration::from_secs(8);

const TOPIC: &str = "conditional puts";
const REMEDY: &str = "keep no guarded data here: upgrade the server, or use another";

/// The marker of a store that has been used.
pub(super) async fn existing(bucket: &dyn Bucket) -> Result<Cell> {
    marker(bucket).await?.ok_or_else(|| {
        Error::invalid(
            "there is no store here: check the bucket or the path, or make one with `fencectl run --store`",
        )
    })
}

async fn marker(bucket: &dyn Bucket) -> Result<Option<Cell>> {
    let marker = bucket.load(&MARKER.into()).await?;
    marker.iter().try_for_each(|it| check_format(&it.body)).map_err(|it| it.context(MARKER))?;
    Ok(marker)
}

pub(super) async fn open(bucket: &dyn Bucket, create: bool) -> Result<()> {
    let path = &MARKER.into();
    let marker = match marker(bucket).await? {
        Some(marker) => marker,
        None => {
            if create {
                bucket.prepare().await?;
                bucket.swap(path, None, format!("{{\"format\":{FORMAT}}}\n").into()).await?;
            }
            existing(bucket).await?
        }
    };
    if bucket.honours_conditions(path, &marker).await? {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the server ignores or lacks conditional puts, so it cannot refuse a stale holder: {REMEDY} \
         (for a directory, give a file:// URL)"
    )))
}

/// Some servers check the condition and then write, in two steps. Only a race shows that.
pub(super) async fn race(bucket: &dyn Bucket) -> Result<Finding> {
    let (began, mut rounds) = (Instant::now(), 0);
    while rounds < ROUNDS && began.elapsed() < RACE_TIME {
        // A new object each time, as some services limit the writes to one.
        let path = Path::from_iter(["doctor", &random_id()]);
        let fault = round(bucket, &path).await;
        let deleted = bucket.delete(vec![path]).await;
        if let Some(fault) = fault? {
            return Ok(Finding::problem(TOPIC, fault, REMEDY));
        }
        deleted?;
        rounds += 1;
    }
    Ok(Finding::ok(TOPIC, format!("atomic in {} races of {RACERS} writers", 2 * rounds)))
}

/// Races to create an object, and then to replace it. Returns what went wrong.
async fn round(bucket: &dyn Bucket, path: &Path) -> Result<Option<String>> {
    let mut from: Option<UpdateVersion> = None;
    for _ in ["create", "replace"] {
        let bodies = [(); RACERS].map(|()| random_id());
        let swaps = bodies.iter().map(|body| bucket.swap(path, from.as_ref(), body.clone().into()));
        let swapped = try_join_all(swaps.collect::<Vec<_>>()).await?;
        let winners: Vec<_> = bodies.iter().zip(swapped).filter(|it| it.1).map(|it| it.0).collect();
        let stored = bucket.load(path).await?;
        let is_stored = |body: &String| stored.as_ref().is_some_and(|cell| cell.body == *body);
        match winners[..] {
            [winner] if is_stored(winner) => {}
            [_] => return Ok(Some("a read did not show the write before it".into())),
            // The winner's reply may have been lost, and its put repeated.
            [] if bodies.iter().any(is_stored) => {}
            [] => return Ok(Some("a put was refused although its condition held".into())),
            _ => {
                return Ok(Some(format!(
                    "{} of {RACERS} racing puts with one condition succeeded, so a stale holder \
                     can overwrite its successor",
                    winners.len()
                )));
            }
        }
        from = stored.map(|cell| cell.version);
    }
    Ok(None)
}
