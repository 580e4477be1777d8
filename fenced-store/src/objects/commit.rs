//! What a transaction has gathered, and the swap that makes it count.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use object_store::UpdateVersion;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::data::{self, Upload};
use super::manifest::{self, JobRecord, Manifest};
use super::shelf::{Loaded, Shelf, Swaps};
use super::snapshot::ObjectSnapshot;
use crate::buffered::{Commit, Verdict};
use crate::timeouts::DELETE_PATIENCE;
use crate::{Error, ErrorKind, Result, Token};

/// Each claim and each commit moves the whole manifest.
pub(super) const MAX_OBJECTS: usize = 10_000;

/// An older manifest is read again before the commit. Swapping it would be safe, but by then a
/// successor may have made so many commits that the refusal could not be told from a lost reply.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Buffer {
    /// What the caller sees, once it has read, and how many commits there had been then.
    pub(super) view: Option<(ObjectSnapshot, u64)>,
    /// `None` deletes.
    pub(super) writes: BTreeMap<String, Option<Upload>>,
    pub(super) uploads: Arc<Uploads>,
    /// How many puts have begun and not returned. At the commit, those were cancelled.
    pub(super) unfinished: usize,
    latest: Option<(Loaded, Instant)>,
    /// The version and the count of commits of a manifest, if a swap from it may have been made.
    unanswered: Option<(Option<UpdateVersion>, u64)>,
    /// The deletion of what an earlier commit replaced, and that commit's place.
    deleting: Option<(JoinHandle<()>, u64)>,
}

/// All that a transaction has uploaded and no manifest may point at. Dropping it deletes them.
#[derive(Default)]
pub(super) struct Uploads(Mutex<Option<(Shelf, Vec<Upload>)>>);

impl Uploads {
    pub fn add(&self, shelf: &Shelf, upload: Upload) {
        self.0.lock().get_or_insert_with(|| (shelf.clone(), Vec::new())).1.push(upload);
    }

    fn take(&self) -> Option<(Shelf, Vec<Upload>)> {
        self.0.lock().take()
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        if let (Some((shelf, uploads)), Ok(tokio)) =
            (self.take(), tokio::runtime::Handle::try_current())
        {
            tokio.spawn(data::delete(shelf, uploads));
        }
    }
}

impl Buffer {
    pub(super) fn has_looked(&self) -> bool {
        self.latest.is_some()
    }

    pub(super) fn keep(&mut self, loaded: Loaded) {
        self.latest = Some((loaded, Instant::now()));
    }

    /// Starts on what the latest commit replaced, so that it is done beside this one's uploads.
    pub(super) fn delete_replaced(&mut self, shelf: &Shelf) {
        let Some((Loaded { manifest, .. }, _)) = &self.latest else { return };
        if self.deleting.as_ref().is_none_or(|(_, place)| *place != manifest.commits) {
            let task = tokio::spawn(data::delete(shelf.clone(), manifest.replaced.clone()));
            self.deleting = Some((task, manifest.commits));
        }
    }

    /// Deletes the uploads of a transaction that has written nothing.
    pub(super) async fn discard(self) {
        if let Some((shelf, uploads)) = self.uploads.take() {
            drop(timeout(DELETE_PATIENCE, tokio::spawn(data::delete(shelf, uploads))).await);
        }
    }

    pub(super) async fn commit(&mut self, shelf: &Shelf, commit: Commit<'_>) -> Result<Verdict> {
        if self.unfinished > 0 {
            return Err(Error::invalid("a put was cancelled, so its transaction cannot commit"));
        }
        // From here on a manifest may point at them. If this future is dropped, they have to stay.
        let uploads = self.uploads.take().map(|(_, uploads)| uploads).unwrap_or_default();
        let verdict =
            self.swap(shelf, commit, &uploads).await.map_err(|error| match self.unanswered {
                Some(_) => error.recast(ErrorKind::OutcomeUnknown, "the commit may have been made"),
                None => error,
            });
        if matches!(verdict, Ok(Verdict::Applied)) {
            // A program may exit right after its commit.
            if let Some((task, _)) = self.deleting.take() {
                drop(timeout(DELETE_PATIENCE, task).await);
            }
        } else if self.unanswered.is_none() {
            uploads.into_iter().for_each(|upload| self.uploads.add(shelf, upload));
        }
        verdict
    }

    async fn swap(
        &mut self,
        shelf: &Shelf,
        commit: Commit<'_>,
        uploads: &[Upload],
    ) -> Result<Verdict> {
        let records = |it: &Loaded| it.manifest.records(commit.tokens.iter().map(Token::name));
        let kept = self.latest.take().filter(|(loaded, at)| {
            at.elapsed() < FRESH && self.unanswered.is_none() && commit.follows(&records(loaded))
        });
        let mut loaded = match kept {
            Some((loaded, _)) => loaded,
            None => shelf.load().await?,
        };
        let mut swaps = Swaps::default();
        loop {
            // Once the manifest has changed, the swap has been made or never will be.
            if let Some((_, after)) = self.unanswered.as_ref().filter(|it| it.0 != loaded.version) {
                match loaded.manifest.has_commit(commit.id, *after) {
                    Some(true) => return Ok(Verdict::Applied),
                    Some(false) => self.unanswered = None,
                    None => return Err(Error::unavailable("too many commits have followed it")),
                }
            }
            if !commit.follows(&records(&loaded)) {
                return Ok(Verdict::Refused(records(&loaded)));
            }
            if self.view.as_ref().is_some_and(|(_, commits)| *commits != loaded.manifest.commits) {
                let message = "another holder of the same name has committed since this one read";
                return Err(Error::new(ErrorKind::Conflict, message));
            }

            swaps.next().await?;
            let mut next = self.next(shelf, loaded.manifest.clone(), commit, uploads).await?;
            let (from, after) = (loaded.version.clone(), loaded.manifest.commits);
            self.keep(loaded);
            self.delete_replaced(shelf);
            self.unanswered = Some((from.clone(), after));
            let swapped = shelf.swap(from.as_ref(), &mut next).await;
            if matches!(swapped, Ok(true)) {
                return Ok(Verdict::Applied);
            }
            // A refusal too is looked into: the client may have sent the put twice.
            loaded = shelf.load().await.map_err(|error| swapped.clone().err().unwrap_or(error))?;
            if loaded.version == from {
                swapped?;
            }
        }
    }

    /// The manifest as this commit leaves it.
    async fn next(
        &self,
        shelf: &Shelf,
        mut manifest: Manifest,
        commit: Commit<'_>,
        uploads: &[Upload],
    ) -> Result<Manifest> {
        let written = self.writes.iter();
        let old = written.filter_map(|(key, new)| apply(&mut manifest.objects, key, new.clone()));
        let used: HashSet<_> = self.writes.values().flatten().map(|upload| &upload.id).collect();
        let unused = uploads.iter().filter(|upload| !used.contains(&upload.id)).cloned();
        manifest.replaced = old.chain(unused).collect();
        if manifest.objects.len() > MAX_OBJECTS {
            return Err(too_many());
        }

        if !commit.jobs.is_empty() {
            // A record that is committed is final, so copying it out needs no guard.
            for job in std::mem::take(&mut manifest.jobs) {
                shelf.bucket.put(&shelf.job(&job.name, &job.key), manifest::encode(&job)?).await?;
            }
            for (job, number) in commit.jobs {
                let (name, key) = (job.name().clone(), job.key().into());
                manifest.jobs.push(JobRecord { name, key, number: *number });
            }
        }
        for (token, commits) in commit.each() {
            manifest.fences.entry(token.name().clone()).or_default().commits =
                commits.saturating_add(1);
        }
        manifest.add_commit(commit.id);
        Ok(manifest)
    }
}

/// Puts or deletes one object, and returns the version that was there.
pub(super) fn apply(
    objects: &mut BTreeMap<String, Upload>,
    key: &str,
    upload: Option<Upload>,
) -> Option<Upload> {
    match upload {
        Some(upload) => objects.insert(key.into(), upload),
        None => objects.remove(key),
    }
}

pub(super) fn too_many() -> Error {
    Error::invalid(format!("a lock name has at most {MAX_OBJECTS} objects: use more names"))
}
