//! An object store as a client without Fenced sees it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fenced_store::object_store::{
    ObjectStore, aws::AmazonS3Builder, local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use futures_util::TryStreamExt;

use super::{Kind, Link};

impl Link {
    /// A plain client for what is under the URL's prefix or directory.
    pub fn plain_objects(&self) -> Result<Arc<dyn ObjectStore>> {
        if self.kind == Kind::File {
            let root = Path::from_absolute_path(&self.path)?;
            return Ok(Arc::new(PrefixStore::new(LocalFileSystem::new(), root)));
        }
        let has = |key| self.params.contains_key(key);
        ensure!(has("endpoint") && has("access_key_id"), "a test needs its own endpoint and keys");
        drop(crate::http_client());
        let (bucket, prefix) = self.path.split_once('/').context("the URL has no prefix")?;
        let mut builder = AmazonS3Builder::new().with_bucket_name(bucket).with_allow_http(true);
        for (key, value) in self.params.iter().filter(|(key, _)| *key != "namespace") {
            builder = builder.with_config(key.parse()?, value);
        }
        Ok(Arc::new(PrefixStore::new(builder.build()?, prefix)))
    }

    /// The paths and sizes of all that is there. In a directory, that leaves out unfinished files.
    pub async fn stored_objects(&self) -> Result<Vec<(String, u64)>> {
        let all = self.plain_objects()?.list(None);
        Ok(all.map_ok(|it| (it.location.into(), it.size)).try_collect().await?)
    }

    /// How many bytes of objects' data a store holds, committed or not.
    pub async fn stored_data(&self) -> Result<u64> {
        let data = self.stored_objects().await?.into_iter().filter(|it| it.0.contains("/data/"));
        Ok(data.map(|(_, size)| size).sum())
    }
}
