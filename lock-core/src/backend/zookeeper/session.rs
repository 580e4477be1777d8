//! One ZooKeeper session in one namespace, and what can be done there without a lease.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use zookeeper_client::{self as zk, Acl, Acls, CreateMode, MultiReadResult, Stat};

use super::dialer::Dialer;
use super::handoff::WatchedOffset;
use super::issuer::Issuer;
use super::layout::{self, Layout, Node};
use super::{acl, classify, found};
use crate::{Error, ErrorKind, GrantId, Name, Namespace, Result};

/// The most names in one request. The longest names and labels then fill under half of the
/// megabyte that a server accepts.
pub(super) const BATCH: usize = 128;

/// How often an op is tried again when other clients keep changing what it has just read.
pub(super) const RACES: usize = 8;

pub(super) struct Session {
    /// Not chrooted, so that it can create the chroot.
    pub client: zk::Client,
    pub layout: Layout,
    /// Who may use the namespace if this session has to create it.
    founders: Acls<'static>,
    /// The ACL of the namespace's root as last read, which every node under it gets too.
    acl: Mutex<Arc<[Acl]>>,
    /// As last read. A write that relies on it checks the version.
    pub issuer: Mutex<Issuer>,
    pub watched_offset: tokio::sync::Mutex<Option<Arc<WatchedOffset>>>,
    /// The bytes in the paths of the entries that the lease has put on this session.
    pub load: AtomicUsize,
}

impl Session {
    /// A session that is ready for locks.
    pub async fn open(dialer: &Dialer, space: &Namespace, timeout: Duration) -> Result<Arc<Self>> {
        let session = Self::dial(dialer, space, timeout).await?;
        session.prepare().await?;
        Ok(session)
    }

    /// A session that has changed nothing, in a namespace that may not exist.
    pub async fn visit(dialer: &Dialer, space: &Namespace, timeout: Duration) -> Result<Arc<Self>> {
        let session = Self::dial(dialer, space, timeout).await?;
        // This refuses a newer format, and a wrong password.
        session.offset().await?;
        Ok(session)
    }

    async fn dial(dialer: &Dialer, space: &Namespace, timeout: Duration) -> Result<Arc<Self>> {
        let client = dialer.dial(timeout).await?;
        let layout = Layout::new(client.path(), space);
        let client = client.chroot("/").unwrap_or_else(|client| client);
        let (acl, issuer, watched_offset, load) = Default::default();
        Ok(Arc::new(Self {
            client,
            layout,
            founders: dialer.acl(),
            acl,
            issuer,
            watched_offset,
            load,
        }))
    }

    /// Adds the creation of a node with the namespace's ACL.
    pub fn add_create(
        &self,
        write: &mut zk::MultiWriter,
        path: &str,
        data: &[u8],
        mode: CreateMode,
    ) -> Result<()> {
        write.add_create(path, data, &mode.with_acls(Acls::new(&self.acl.lock()))).map_err(classify)
    }

    /// Takes over a change of the root's ACL, such as a new password. Returns whether the root exists.
    pub async fn refresh_acl(&self) -> Result<bool> {
        let acl = acl::read(&self.client, &self.layout.root).await?;
        Ok(acl.map(|acl| *self.acl.lock() = acl).is_some())
    }

    /// Creates what the namespace lacks, and reads its offset.
    pub async fn prepare(&self) -> Result<Issuer> {
        let Self { client, layout, .. } = self;
        while !self.refresh_acl().await? {
            // A namespace that was deleted under this session comes back with the users it had.
            let known = self.acl.lock().clone();
            let acl = if known.is_empty() { self.founders } else { Acls::new(&known) };
            create_root(client, layout, acl).await?;
        }
        if client.check_stat(&layout.locks).await.map_err(classify)?.is_none() {
            let acl = self.acl.lock().clone();
            let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
            client.mkdir(&layout.locks, &options).await.map_err(classify)?;
        }
        self.load_issuer().await
    }

    /// Makes the reads that follow see what the leader has committed.
    pub async fn sync(&self) -> Result<()> {
        self.client.sync(&self.layout.root).await.map_err(classify)
    }

    /// Proves that a majority still knows the session. A read or a sync would not: a server that
    /// is cut off goes on answering those. This write changes nothing.
    pub async fn touch(&self) -> Result<()> {
        let mut write = self.client.new_multi_writer();
        write.add_check_version(&self.layout.root, -1).map_err(classify)?;
        found(write.commit().await).map(drop)
    }

    /// The parent of the queues or, where the namespace lacks that, the nearest node above it.
    /// `None` if this user may not look at that one.
    pub async fn nearest_node(&self) -> Result<Option<(&str, Stat)>> {
        let mut path = self.layout.locks.as_str();
        loop {
            match self.client.check_stat(path).await {
                Ok(Some(stat)) => return Ok(Some((path, stat))),
                Ok(None) if path != "/" => path = &path[..path.rfind('/').unwrap_or(0).max(1)],
                Ok(None) => return Ok(None),
                Err(zk::Error::NoAuth) if path.len() < self.layout.root.len() => return Ok(None),
                Err(error) => return Err(classify(error)),
            }
        }
    }

    /// Reads the queues' own nodes in one request, and returns an answer for each.
    pub async fn read_queues(
        &self,
        names: impl Iterator<Item = &Name>,
    ) -> Result<Vec<MultiReadResult>> {
        let mut read = self.client.new_multi_reader();
        for name in names {
            read.add_get_data(&self.layout.queue(name)).map_err(classify)?;
        }
        read.commit().await.map_err(classify)
    }

    /// Removes an entry whose sequence number is not known.
    pub async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        self.sync().await?;
        let children = found(self.client.list_children(&self.layout.queue(name)).await)?;
        let mut nodes = children.iter().flatten().filter_map(|child| Node::parse(child));
        match nodes.find(|node| node.stem.grant == grant) {
            Some(node) => self.discard(name, node).await,
            None => self.tidy(name).await.map(|_| false),
        }
    }

    async fn discard(&self, name: &Name, node: Node) -> Result<bool> {
        let deleted = found(self.client.delete(&self.layout.entry(name, node), None).await)?;
        self.tidy(name).await?;
        Ok(deleted.is_some())
    }

    /// Deletes the queue if it is empty, and returns whether it is gone. It looks first, as even
    /// a refused delete costs a write to disk.
    pub async fn tidy(&self, name: &Name) -> Result<bool> {
        let queue = self.layout.queue(name);
        match self.client.check_stat(&queue).await.map_err(classify)? {
            None => Ok(true),
            Some(stat) if stat.num_children > 0 => Ok(false),
            Some(_) => match self.client.delete(&queue, None).await {
                Err(zk::Error::NotEmpty) => Ok(false),
                deleted => found(deleted).map(|_| true),
            },
        }
    }

    /// The entries that `lease` has on this session.
    pub async fn entries(&self, lease: u32) -> Result<Vec<(Name, Node)>> {
        let paths = self.client.list_ephemerals(&self.layout.locks).await.map_err(classify)?;
        let entries = paths.iter().filter_map(|path| self.layout.parse_entry(path));
        Ok(entries.filter(|(_, node)| node.stem.lease == lease).collect())
    }

    /// Removes the entries of `lease`, and the queues that this leaves empty.
    pub async fn sweep(&self, lease: u32) -> Result<()> {
        self.sync().await?;
        for entries in self.entries(lease).await?.chunks(BATCH) {
            let mut write = self.client.new_multi_writer();
            for (name, node) in entries {
                self.add_delete_queue(&mut write, name, *node)?;
            }
            if write.commit().await.is_err() {
                try_join_all(entries.iter().map(|(name, node)| self.discard(name, *node))).await?;
            }
        }
        Ok(())
    }

    /// Adds the deletion of an entry and its queue, which fails if anyone else is in the queue.
    pub fn add_delete_queue(
        &self,
        write: &mut zk::MultiWriter,
        name: &Name,
        node: Node,
    ) -> Result<()> {
        write.add_delete(&self.layout.entry(name, node), None).map_err(classify)?;
        write.add_delete(&self.layout.queue(name), None).map_err(classify)
    }

    /// The names that have a queue.
    pub async fn names(&self) -> Result<Vec<Name>> {
        let queues = found(self.client.list_children(&self.layout.locks).await)?;
        Ok(queues.iter().flatten().filter_map(|queue| layout::parse_name(queue)).collect())
    }

    pub async fn erase(&self) -> Result<()> {
        self.sync().await?;
        for names in self.names().await?.chunks(BATCH) {
            try_join_all(names.iter().map(|name| self.tidy(name))).await?;
        }
        let mut write = self.client.new_multi_writer();
        if self.client.check_stat(&self.layout.locks).await.map_err(classify)?.is_some() {
            write.add_delete(&self.layout.locks, None).map_err(classify)?;
        }
        write.add_delete(&self.layout.root, None).map_err(classify)?;
        match write.commit().await.map_err(zk::Error::from) {
            Err(zk::Error::NotEmpty) => {
                Err(Error::new(ErrorKind::Busy, "the namespace still has locks in use"))
            }
            erased => found(erased).map(drop),
        }
    }
}

async fn create_root(client: &zk::Client, layout: &Layout, acl: Acls<'_>) -> Result<()> {
    let created = match client.mkdir(&layout.root, &CreateMode::Persistent.with_acls(acl)).await {
        // The caller's client or connector turns out to have no login.
        Err(zk::Error::InvalidAcl) => {
            client.mkdir(&layout.root, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await
        }
        created => created,
    };
    created
        .map_err(|error| classify(error).context(format_args!("cannot create {:?}", layout.root)))
}

/// One answer of a multi-read that asked for data. `None` if there is no such node.
pub(super) fn data(answer: Option<MultiReadResult>) -> Result<Option<(Vec<u8>, Stat)>> {
    match answer {
        Some(MultiReadResult::Data { data, stat }) => Ok(Some((data, stat))),
        other => missing(other).map(|()| None),
    }
}

/// One answer of a multi-read that asked for a queue's children: its entries, the holder first.
pub(super) fn nodes(answer: Option<MultiReadResult>) -> Result<Vec<Node>> {
    match answer {
        Some(MultiReadResult::Children { children }) => Ok(Node::in_order(&children)),
        other => missing(other).map(|()| Vec::new()),
    }
}

fn missing(answer: Option<MultiReadResult>) -> Result<()> {
    match answer {
        Some(MultiReadResult::Error { err }) => found::<()>(Err(err)).map(drop),
        _ => Err(malformed()),
    }
}

pub(super) fn malformed() -> Error {
    Error::unavailable("ZooKeeper's answer does not fit the request")
}
