use std::sync::Arc;

use crate::backend::Backend;
use crate::url::Scheme;
use crate::{Error, Memory, Namespace, Result, Url};

/// Something that [`Locks`](crate::Locks) can connect to: a URL, or a pool or client that you
/// already have.
pub trait Source: Send + Sized {
    /// The URL, if the source is one. It supplies a namespace, and a name for error messages.
    fn url(&self) -> Result<Option<Url>> {
        Ok(None)
    }

    /// The back end for `namespace`. It should leave connecting, and preparing what the namespace
    /// needs on the server, to its first call: a [lazy](crate::Builder::lazy) client relies on that.
    fn into_backend(
        self,
        namespace: Namespace,
    ) -> impl Future<Output = Result<Arc<dyn Backend>>> + Send;

    /// A back end that never creates a table, routine or file. A source that has none of
    /// those needs only the default, which is [`into_backend`](Self::into_backend).
    fn into_existing_backend(
        self,
        namespace: Namespace,
    ) -> impl Future<Output = Result<Arc<dyn Backend>>> + Send {
        self.into_backend(namespace)
    }
}

impl Source for &Url {
    fn url(&self) -> Result<Option<Url>> {
        Ok(Some((*self).clone()))
    }

    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        connect(self, namespace, true).await
    }

    async fn into_existing_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        connect(self, namespace, false).await
    }
}

#[allow(unreachable_code, unused_variables, reason = "with every feature on, all arms return")]
async fn connect(url: &Url, namespace: Namespace, create: bool) -> Result<Arc<dyn Backend>> {
    let feature: &str = match url.scheme() {
        Scheme::Memory => {
            url.expose_params(&[])?;
            return Memory::new().into_backend(namespace).await;
        }

        #[cfg(feature = "sqlite")]
        Scheme::Sqlite => return crate::backend::sql::sqlite(url, namespace, create).await,
        #[cfg(not(feature = "sqlite"))]
        Scheme::Sqlite => "sqlite",

        #[cfg(feature = "postgres")]
        Scheme::Postgres => return crate::backend::sql::postgres(url, namespace, create).await,
        #[cfg(not(feature = "postgres"))]
        Scheme::Postgres => "postgres",

        #[cfg(feature = "mysql")]
        Scheme::MySql => return crate::backend::sql::mysql(url, namespace, create).await,
        #[cfg(not(feature = "mysql"))]
        Scheme::MySql => "mysql",

        #[cfg(feature = "redis")]
        Scheme::Redis | Scheme::RedisSentinel | Scheme::RedisCluster => {
            return crate::backend::redis::from_url(url, &namespace);
        }
        #[cfg(not(feature = "redis"))]
        Scheme::Redis | Scheme::RedisSentinel | Scheme::RedisCluster => "redis",

        #[cfg(feature = "zookeeper")]
        Scheme::ZooKeeper => return crate::backend::zookeeper::connect(url, namespace),
        #[cfg(not(feature = "zookeeper"))]
        Scheme::ZooKeeper => "zookeeper",

        #[cfg(feature = "etcd")]
        Scheme::Etcd => return crate::backend::etcd::connect(url, namespace).await,
        #[cfg(not(feature = "etcd"))]
        Scheme::Etcd => "etcd",

        Scheme::S3 | Scheme::Gcs | Scheme::Azure | Scheme::File => {
            return Err(Error::invalid(format!(
                "{url} can be a store, and cannot hold locks: for locks in a file, use sqlite://PATH"
            )));
        }
    };
    let needs = if feature == "etcd" { "install `protoc` and " } else { "" };
    Err(Error::invalid(format!(
        "this build has no {feature} back end: {needs}build with `--features {feature}`"
    )))
}

macro_rules! url_text {
    ($($text:ty),*) => {$(
        impl Source for $text {
            fn url(&self) -> Result<Option<Url>> {
                self.parse().map(Some)
            }

            async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
                self.parse::<Url>()?.into_backend(namespace).await
            }

            async fn into_existing_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
                self.parse::<Url>()?.into_existing_backend(namespace).await
            }
        }
    )*};
}

url_text!(&str, &String, String);
