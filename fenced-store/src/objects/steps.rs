//! The store's atomic steps, each made of one swap for each manifest.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_core::{Finding, Name, Namespace};
use object_store::path::Path;

use super::bucket::Bucket;
use super::commit::Buffer;
use super::data::Upload;
use super::manifest::Manifest;
use super::shelf::{self, Shelf};
use super::{ObjectDb, connection, probe};
use crate::buffered::{Atomic, Commit, Found, Record, Session, Verdict};
use crate::storage::Move;
use crate::{Fence, Job, Result, Token};

/// How many manifests one call works on at a time.
const AT_ONCE: usize = 32;

pub(crate) struct Objects(pub(super) Arc<dyn Bucket>);

impl Objects {
    /// Does `work` once on each shelf of `names`, and gives each name's record in what it returns.
    async fn on_shelves<'a, F: Future<Output = Result<Manifest>>>(
        &self,
        namespace: &Namespace,
        names: &[&'a Name],
        work: impl Fn(Shelf, &'a str) -> F,
    ) -> Result<Vec<Record>> {
        let shelves: BTreeMap<_, _> = names.iter().map(|&it| (it.base(), it)).collect();
        let start =
            |(&base, name): (&&'a str, &&Name)| work(Shelf::of(&self.0, namespace, name), base);
        let manifests = all(shelves.iter().map(start).collect()).await?;
        let manifests: BTreeMap<_, _> = shelves.into_keys().zip(manifests).collect();
        Ok(names.iter().map(|name| manifests[name.base()].record(name)).collect())
    }

    async fn on_every_shelf<T, F: Future<Output = Result<T>>>(
        &self,
        namespace: &Namespace,
        work: impl Fn(Shelf) -> F,
    ) -> Result<Vec<T>> {
        let shelves = stream::iter(Shelf::all(&self.0, namespace).await?);
        shelves.map(work).buffer_unordered(AT_ONCE).try_collect().await
    }
}

async fn all<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(work).buffered(AT_ONCE).try_collect().await
}

#[async_trait]
impl Atomic for Objects {
    type Database = ObjectDb;
    type Buffer = Buffer;

    const MAX_NAMES: usize = 1;

    fn count_names(tokens: &[Token]) -> usize {
        tokens.iter().map(|token| token.name().base()).collect::<HashSet<_>>().len()
    }

    async fn begin(session: &mut Session<Self>) -> Result<()> {
        if session.is_read_only() {
            connection::view(session).await?;
        }
        Ok(())
    }

    async fn commit(&self, commit: Commit<'_>, buffer: &mut Buffer) -> Result<Verdict> {
        buffer
            .commit(&Shelf::of(&self.0, commit.namespace(), commit.tokens[0].name()), commit)
            .await
    }

    async fn discard(&self, buffer: Buffer) {
        buffer.discard().await;
    }

    async fn records(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Record>> {
        let load = |shelf: Shelf, _| async move { Ok(shelf.load().await?.manifest) };
        self.on_shelves(namespace, &names.iter().collect::<Vec<_>>(), load).await
    }

    async fn has_job(&self, job: &Job, names: &[Name]) -> Result<Found<bool>> {
        // In this order, since a record moves from the manifest to an object.
        let shelf = Shelf::of(&self.0, job.namespace(), job.name());
        let manifest = shelf.load().await?.manifest;
        let is_done = manifest.jobs.iter().any(|it| it.name == *job.name() && it.key == job.key())
            || self.0.get(&shelf.job(job.name(), job.key())).await?.is_some();
        Ok((manifest.records(names), is_done))
    }

    async fn advance(&self, namespace: &Namespace, moves: &[Move]) -> Result<Vec<Fence>> {
        let advance = |shelf: Shelf, base| async move {
            let own = || moves.iter().filter(|step| step.name.base() == base);
            Ok(shelf.update(|it| own().filter(|step| it.advance(step)).count()).await?.0)
        };
        let names: Vec<_> = moves.iter().map(|step| &step.name).collect();
        let records = self.on_shelves(namespace, &names, advance).await?;
        Ok(records.into_iter().map(|record| record.fence).collect())
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        let highest = |shelf: Shelf| async move {
            let fences = shelf.load().await?.manifest.fences.into_iter();
            Ok(fences.map(|(name, entry)| (entry.number, Some(name))).max())
        };
        let all = self.on_every_shelf(namespace, highest).await?;
        let (number, name) = all.into_iter().flatten().max().unwrap_or_default();
        Ok((name, number))
    }

    /// The fences stay, and lose their grants.
    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        let revoke = move |manifest: &mut Manifest| {
            let idle = manifest.fences.values_mut().filter(|entry| entry.number <= horizon);
            idle.filter_map(|entry| entry.grant.take()).count()
        };
        let pruned = self.on_every_shelf(namespace, |shelf| collect(shelf, revoke)).await?;
        self.0.sweep(&shelf::folder(namespace, "names")).await?;
        Ok(pruned.into_iter().sum::<usize>() as u64)
    }

    /// The objects stay, as a database's rows do.
    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        let forget =
            |it: &mut Manifest| std::mem::take(&mut it.fences).len() + it.jobs.drain(..).len();
        self.on_every_shelf(namespace, |shelf| collect(shelf, forget)).await?;
        self.0.delete(self.0.list(&shelf::folder(namespace, "jobs")).await?).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(vec![probe::race(&*self.0).await?])
    }
}

/// Changes a manifest, and then deletes the data that it does not point at and never will.
async fn collect(shelf: Shelf, change: impl Fn(&mut Manifest) -> usize) -> Result<usize> {
    // In this order. Otherwise: we read the manifest, B claims and uploads, we list B's upload, and
    // see no claim for it.
    let mut parts = shelf.bucket.list(&shelf.data()).await?;
    let (manifest, changed) = shelf.update(change).await?;

    let committed: HashSet<_> = manifest.objects.values().map(|upload| &*upload.id).collect();
    let replaced: HashSet<_> = manifest.replaced.iter().map(|upload| &*upload.id).collect();
    let may_commit =
        |number| manifest.fences.values().any(|it| it.number == number && it.grant.is_some());
    let is_unused = |part: &Path| {
        Upload::identify(part).is_some_and(|(id, number)| {
            !committed.contains(id) && (replaced.contains(id) || !may_commit(number))
        })
    };
    parts.retain(is_unused);
    if !parts.is_empty() {
        shelf.bucket.delete(parts).await?;
    }
    Ok(changed)
}
