use std::fmt;

use bytes::Bytes;
use futures_util::Stream;
use tokio::io::AsyncRead;

use super::commit::{MAX_OBJECTS, apply, too_many};
use super::data::{self, ObjectStream, Upload};
use super::shelf::Shelf;
use super::snapshot::ObjectSnapshot;
use super::steps::Objects;
use crate::buffered::Session;
use crate::{Error, Result};

const MAX_KEY_LEN: usize = 1024;

/// A read's or a transaction's view of its lock name's objects: those that were committed when it
/// first looked, under its own writes.
///
/// A key is any text of 1 to 1,024 bytes, compared as bytes. A name has at most 10,000 objects.
///
/// Reads are cancel-safe. A write that fails or is cancelled fails the commit too. Any call may fail
/// as [`Stale`](crate::ErrorKind::Stale), and the commit will if the claim is.
pub struct ObjectConnection(Session<Objects>);

impl ObjectConnection {
    /// Each key and its object's size, in byte order of the keys.
    pub async fn list(&mut self) -> Result<Vec<(String, u64)>> {
        Ok(view(&mut self.0).await?.list().map(|(key, size)| (key.into(), size)).collect())
    }

    /// Reads a whole object into memory.
    pub async fn get(&mut self, key: &str) -> Result<Option<Bytes>> {
        let read = data::collect(self.stream(key).await?).await;
        self.0.noting(read)
    }

    /// Reads an object of any size. The stream borrows nothing, so it can feed a put.
    pub async fn stream(&mut self, key: &str) -> Result<Option<ObjectStream>> {
        Ok(view(&mut self.0).await?.stream(key))
    }

    /// Uploads an object, which others see once the transaction commits.
    pub async fn put(&mut self, key: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.upload(key, data::split(bytes.into())).await.map(drop)
    }

    /// Like [`put`](Self::put), for all that `source` gives, of which it keeps 32 MiB in memory at
    /// most. Returns the size.
    pub async fn put_from(&mut self, key: &str, source: impl AsyncRead) -> Result<u64> {
        self.upload(key, data::read(source)).await
    }

    /// Deletes an object, if there is one, once the transaction commits.
    pub fn delete(&mut self, key: &str) -> Result<()> {
        self.admit(key)?;
        self.write(key, None);
        Ok(())
    }

    fn admit(&mut self, key: &str) -> Result<()> {
        self.0.write(|buffer| match key.len() {
            // It may delete all that there are, and put as many.
            1..=MAX_KEY_LEN if buffer.writes.len() <= 2 * MAX_OBJECTS => Ok(()),
            1..=MAX_KEY_LEN => Err(too_many()),
            len => Err(Error::invalid(format!("a key is 1 to {MAX_KEY_LEN} bytes, not {len}"))),
        })
    }

    fn write(&mut self, key: &str, upload: Option<Upload>) {
        let buffer = &mut self.0.buffer;
        if let Some((view, _)) = &mut buffer.view {
            apply(&mut view.objects, key, upload.clone());
        }
        buffer.writes.insert(key.into(), upload);
    }

    async fn upload(&mut self, key: &str, parts: impl Stream<Item = Result<Bytes>>) -> Result<u64> {
        self.admit(key)?;
        let (shelf, upload) = (shelf(&self.0), Upload::new(&self.0.tokens()[0]));
        let uploads = self.0.buffer.uploads.clone();
        // However this ends, the transaction knows what there is to delete.
        let mut upload = scopeguard::guard(upload, |upload| uploads.add(&shelf, upload));

        self.0.buffer.unfinished += 1;

        // The commit needs the manifest. Reading it meanwhile also stops a stale holder early.
        let look = async {
            if !self.0.buffer.has_looked() {
                let loaded = shelf.load().await?;
                self.0.admit(&loaded.manifest.records(self.0.names())).await?;
                self.0.buffer.keep(loaded);
            }
            self.0.buffer.delete_replaced(&shelf);
            Ok(())
        };
        let sent = tokio::try_join!(biased; look, upload.send(&shelf, parts));
        self.0.buffer.unfinished -= 1;
        let sent = self.0.noting(sent.map(drop));
        self.0.write(|_| sent)?;
        self.write(key, Some(upload.clone()));
        Ok(upload.size)
    }
}

fn shelf(session: &Session<Objects>) -> Shelf {
    Shelf::of(&session.store.0, session.namespace(), &session.names()[0])
}

/// What the session sees. The manifest that shows the objects also shows that the claim is current.
pub(super) async fn view(session: &mut Session<Objects>) -> Result<&ObjectSnapshot> {
    let view = match session.buffer.view.take() {
        Some(view) => view,
        None => {
            let (shelf, token) = (shelf(session), Some(session.tokens()[0].clone()));
            let found = shelf.load().await.map(|it| (it.manifest.records(session.names()), it));
            let loaded = session.guarded(found).await?;
            let (mut objects, commits) = (loaded.manifest.objects.clone(), loaded.manifest.commits);
            for (key, upload) in &session.buffer.writes {
                apply(&mut objects, key, upload.clone());
            }
            session.buffer.keep(loaded);
            (ObjectSnapshot { shelf, objects, token }, commits)
        }
    };
    Ok(&session.buffer.view.insert(view).0)
}

#[doc(hidden)]
impl From<Session<Objects>> for ObjectConnection {
    fn from(session: Session<Objects>) -> Self {
        Self(session)
    }
}

#[doc(hidden)]
impl AsMut<Session<Objects>> for ObjectConnection {
    fn as_mut(&mut self) -> &mut Session<Objects> {
        &mut self.0
    }
}

impl fmt::Debug for ObjectConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObjectConnection").finish_non_exhaustive()
    }
}
