//! An object's bytes, on their way in and out.
//!
//! They are stored as parts, each a plain object. A service's own multipart upload would stay,
//! unlisted and paid for, if its writer were killed.

use bytes::{BufMut, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::random_id;
use super::shelf::Shelf;
use crate::store::Rejection;
use crate::{Error, ErrorKind, Result, Token};

/// The size of each part but the last. It belongs to the stored format.
const PART: usize = 8 << 20;

/// How many parts are on their way at once. With [`PART`], it bounds the memory.
const IN_FLIGHT: usize = 3;

const MAX_SIZE: u64 = 1 << 40;

/// An object's bytes, in pieces of up to 8 MiB. An error ends it: it is never cut short silently.
pub type ObjectStream = BoxStream<'static, Result<Bytes>>;

/// One version of an object.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Upload {
    /// `NUMBER-RANDOM`. The number is that of the one token that can commit it.
    pub id: String,
    pub size: u64,
}

impl Upload {
    pub fn new(token: &Token) -> Self {
        Self { id: format!("{}-{}", token.number(), random_id()), size: 0 }
    }

    /// The id and the token number in the path of a part, be it finished or not.
    pub fn identify(part: &Path) -> Option<(&str, i64)> {
        let (id, _index) = part.filename()?.split_once('.')?;
        Some((id, id.split_once('-')?.0.parse().ok()?))
    }

    pub fn is_well_formed(&self) -> bool {
        self.size <= MAX_SIZE && self.id.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
    }

    fn part(&self, shelf: &Shelf, index: u64) -> Path {
        shelf.data().join(format!("{}.{index}", self.id))
    }

    fn parts(&self) -> std::ops::Range<u64> {
        0..self.size.div_ceil(PART as u64)
    }

    /// Stores `parts`. If that fails or is cancelled, `size` covers all that may have been stored.
    pub async fn send(
        &mut self,
        shelf: &Shelf,
        parts: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let puts = parts.map(|part| {
            let (part, path) = (part?, self.part(shelf, self.parts().end));
            if self.size + part.len() as u64 > MAX_SIZE {
                return Err(Error::invalid("an object has at most 1 TiB: split it"));
            }
            self.size += part.len() as u64;
            Ok(async move { shelf.bucket.put(&path, part).await })
        });
        puts.try_buffer_unordered(IN_FLIGHT).try_collect().await
    }

    /// `token` is that of a guarded reader.
    pub fn fetch(self, shelf: Shelf, token: Option<Token>) -> ObjectStream {
        let parts = stream::iter(self.parts()).map(move |index| {
            let (upload, shelf, token) = (self.clone(), shelf.clone(), token.clone());
            async move {
                let length = (upload.size - index * PART as u64).min(PART as u64);
                match shelf.bucket.get(&upload.part(&shelf, index)).await? {
                    Some(part) if part.len() as u64 == length => Ok(part),
                    _ => Err(upload.why_missing(&shelf, index, token).await?),
                }
            }
        });
        // The parts that follow a missing one must not pass for the rest of the object.
        let mut is_whole = true;
        let until_failed = move |part: &Result<Bytes>| {
            std::future::ready(std::mem::replace(&mut is_whole, part.is_ok()))
        };
        parts.buffered(IN_FLIGHT).take_while(until_failed).boxed()
    }

    async fn why_missing(&self, shelf: &Shelf, index: u64, token: Option<Token>) -> Result<Error> {
        let manifest = shelf.load().await?.manifest;
        let overtaken = token.and_then(|token| {
            let fence = manifest.record(token.name()).fence;
            Rejection::among(&[token], &[fence], "read")
        });
        Ok(match overtaken {
            Some(rejection) => rejection.into(),
            None if manifest.objects.values().any(|it| it == self) => {
                let part = self.part(shelf, index);
                let message =
                    format!("{part} was removed or changed behind Fenced's back: restore it");
                Error::new(ErrorKind::Other, message)
            }
            None => Error::new(ErrorKind::Conflict, "the object was replaced while it was read"),
        })
    }
}

/// Deletes uploads that no manifest points at, or ever will. What it fails to is left to `prune`.
pub(super) async fn delete(shelf: Shelf, uploads: Vec<Upload>) {
    let parts = |upload: &Upload| upload.parts().map(|index| upload.part(&shelf, index)).collect();
    let paths: Vec<Path> = uploads.iter().flat_map::<Vec<_>, _>(parts).collect();
    if !paths.is_empty()
        && let Err(error) = shelf.bucket.delete(paths).await
    {
        tracing::debug!(%error, "unused data is left to be pruned");
    }
}

pub(super) fn split(mut bytes: Bytes) -> impl Stream<Item = Result<Bytes>> {
    let next = move || (!bytes.is_empty()).then(|| Ok(bytes.split_to(bytes.len().min(PART))));
    stream::iter(std::iter::from_fn(next))
}

pub(super) fn read(source: impl AsyncRead) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(Some(Box::pin(source)), |source| async {
        let Some(mut source) = source else { return Ok(None) };
        let mut part = Vec::with_capacity(PART).limit(PART);
        let unreadable =
            |error| Error::wrap(ErrorKind::Other, error).context("cannot read the input");
        while part.has_remaining_mut() && source.read_buf(&mut part).await.map_err(unreadable)? > 0
        {
        }
        // A terminal can go on after its end of file, and only the last part may be short.
        let rest = (!part.has_remaining_mut()).then_some(source);
        let part = Bytes::from(part.into_inner());
        Ok((!part.is_empty()).then_some((part, rest)))
    })
}

pub(super) async fn collect(stream: Option<ObjectStream>) -> Result<Option<Bytes>> {
    let Some(mut stream) = stream else { return Ok(None) };
    let mut whole = Vec::new();
    while let Some(part) = stream.try_next().await? {
        whole.extend_from_slice(&part);
    }
    Ok(Some(whole.into()))
}
