//! Reads queues from the outside.

use std::time::{Duration, SystemTime};

use zookeeper_client::{AddWatchMode, EventType};

use super::classify;
use super::layout::{self, Node};
use super::session::{self, Session};
use crate::backend::{Entry, Scope, note_progress};
use crate::recipes::part::Part;
use crate::{Error, GrantId, Name, Result};

/// The most paths in one read. Long ones then still fit the megabyte that a server accepts.
pub(super) const PAGE: usize = 512;

pub(super) async fn entries(session: &Session, scope: Scope<'_>) -> Result<Vec<Entry>> {
    session.sync().await?;
    let mut names = match scope {
        Scope::Name(name) => vec![name.clone()],
        Scope::Prefix(_) => session.names().await?,
        Scope::Parts(base) => Part::all(base),
    };
    names.retain(|name| scope.covers(name));

    let mut found = Vec::new();
    for names in names.chunks(PAGE) {
        for entries in list(session, names).await?.chunks(PAGE) {
            describe(session, entries, &mut found).await?;
        }
        note_progress();
    }
    Ok(found)
}

pub(super) async fn watch(
    session: &Session,
    scope: Scope<'_>,
    changed: &(dyn Fn() + Sync),
) -> Result<()> {
    let path = match scope {
        Scope::Name(name) => &session.layout.queue(name),
        Scope::Prefix(_) | Scope::Parts(_) => &session.layout.locks,
    };
    let watcher = session.client.watch(path, AddWatchMode::PersistentRecursive).await;
    let mut watcher = watcher.map_err(classify)?;
    changed();
    loop {
        let event = watcher.changed().await;
        if event.event_type == EventType::Session {
            return Err(Error::unavailable("the session lost its connection"));
        }
        if session.layout.parse_entry(&event.path).is_some_and(|(name, _)| scope.covers(&name)) {
            changed();
        }
    }
}

/// Those of `held` whose queue has more than its holder. A queue's own node has the count, so a
/// long one costs no more than a short one.
pub(super) async fn wanted(session: &Session, held: &[(Name, GrantId)]) -> Result<Vec<GrantId>> {
    let mut wanted = Vec::new();
    for page in held.chunks(PAGE) {
        let names: Vec<_> = page.iter().map(|(name, _)| name).collect();
        let mut answers = session.read_queues(names.into_iter()).await?.into_iter();
        for (_, grant) in page {
            if session::data(answers.next())?.is_some_and(|(_, stat)| stat.num_children > 1) {
                wanted.push(*grant);
            }
        }
    }
    Ok(wanted)
}

async fn list<'a>(session: &Session, names: &'a [Name]) -> Result<Vec<(&'a Name, Node)>> {
    let mut read = session.client.new_multi_reader();
    for name in names {
        read.add_get_children(&session.layout.queue(name)).map_err(classify)?;
    }
    let mut answers = read.commit().await.map_err(classify)?.into_iter();
    let mut entries = Vec::new();
    for name in names {
        entries.extend(session::nodes(answers.next())?.into_iter().map(|node| (name, node)));
    }
    Ok(entries)
}

/// Entries that have gone since they were listed are left out, so the first that remains holds.
async fn describe(
    session: &Session,
    entries: &[(&Name, Node)],
    found: &mut Vec<Entry>,
) -> Result<()> {
    let mut read = session.client.new_multi_reader();
    for &(name, node) in entries {
        read.add_get_data(&session.layout.entry(name, node)).map_err(classify)?;
    }
    let mut answers = read.commit().await.map_err(classify)?.into_iter();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    for &(name, node) in entries {
        let Some((data, stat)) = session::data(answers.next())? else { continue };
        let (offset, holder) = layout::decode_entry(&data);
        found.push(Entry {
            name: name.clone(),
            grant: node.stem.grant,
            holds: found.last().is_none_or(|previous| previous.name != *name),
            number: Some(layout::number(stat.czxid, offset)?),
            holder,
            age: now.saturating_sub(Duration::from_millis(stat.ctime.unsigned_abs())),
        });
    }
    Ok(())
}
