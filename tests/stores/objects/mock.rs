//! An object store in memory that misbehaves on request.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fenced_store::ObjectDb;
use fenced_store::object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result, memory::InMemory, path::Path,
};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Conditions {
    #[default]
    Atomic,
    /// It checks, and writes a moment later.
    Racy,
    Ignored,
}

/// What happens in the middle of a request.
type Meanwhile = Arc<Mutex<Option<BoxFuture<'static, ()>>>>;

/// A request that arrives when it is awaited.
type Late = BoxFuture<'static, Result<PutResult>>;

#[derive(Clone, Default)]
pub struct Mock {
    store: Arc<InMemory>,
    conditions: Conditions,
    delay: Arc<Mutex<Option<oneshot::Sender<Late>>>>,
    before_repeating: Meanwhile,
    before_listing_data: Meanwhile,
}

impl Mock {
    pub fn new(conditions: Conditions) -> Self {
        Self { conditions, ..Self::default() }
    }

    pub fn db(&self) -> ObjectDb {
        ObjectDb::new(self.clone(), "some/prefix")
    }

    /// Leaves the next update unanswered, and hands it over.
    pub fn delay_next_update(&self) -> oneshot::Receiver<Late> {
        let (sender, receiver) = oneshot::channel();
        *self.delay.lock() = Some(sender);
        receiver
    }

    /// Makes the next update twice, as a client does that has lost the reply, with `work` between.
    pub fn repeat_next_update(
        &self,
        work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        *self.before_repeating.lock() = Some(work.map(|done| done.expect("it works")).boxed());
    }

    pub fn before_listing_data(
        &self,
        work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        *self.before_listing_data.lock() = Some(work.map(|done| done.expect("it works")).boxed());
    }
}

#[async_trait]
impl ObjectStore for Mock {
    async fn put_opts(
        &self,
        path: &Path,
        body: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        if self.conditions == Conditions::Atomic {
            let is_update = matches!(options.mode, PutMode::Update(_));
            let delay = self.delay.lock().take_if(|_| is_update);
            if let Some(delay) = delay {
                let (store, path) = (self.store.clone(), path.clone());
                drop(delay.send(async move { store.put_opts(&path, body, options).await }.boxed()));
                return std::future::pending().await;
            }
            let work = self.before_repeating.lock().take_if(|_| is_update);
            if let Some(work) = work {
                self.store.put_opts(path, body.clone(), options.clone()).await?;
                work.await;
            }
            return self.store.put_opts(path, body, options).await;
        }
        let found = self.store.head(path).await.ok();
        let holds = match options.mode {
            PutMode::Overwrite => true,
            PutMode::Create => found.is_none(),
            PutMode::Update(version) => found.is_some_and(|it| it.e_tag == version.e_tag),
        };
        if !holds && self.conditions == Conditions::Racy {
            return Err(Error::Precondition { path: path.to_string(), source: "412".into() });
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.store.put(path, body).await
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        panic!("an unfinished multipart upload could not be pruned")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.store.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.store.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let is_data = prefix.is_some_and(|prefix| prefix.as_ref().contains("/data/"));
        let work = self.before_listing_data.lock().take_if(|_| is_data);
        let (store, prefix) = (self.store.clone(), prefix.cloned());
        let list = async move {
            futures_util::future::OptionFuture::from(work).await;
            store.list(prefix.as_ref())
        };
        list.flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store.copy_opts(from, to, options).await
    }
}

impl std::fmt::Debug for Mock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.conditions.fmt(f)
    }
}

impl std::fmt::Display for Mock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}
