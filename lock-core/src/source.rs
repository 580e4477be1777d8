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

    /// Connects, and prepares whatever `namespace` needs on the server.
    fn into_backend(
        self,
        namespace: Namespace,
    ) -> impl Future<Output = Result<Arc<dyn Backend>>> + Send;
}

impl Source for &Url {
    fn url(&self) -> Result<Option<Url>> {
        Ok(Some((*self).clone()))
    }

    #[allow(unreachable_code, unused_variables, reason = "with every feature on, all arms return")]
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        let feature: &str = match self.scheme() {
            Scheme::Memory => {
                self.expose_params(&[])?;
                return Memory::new().into_backend(namespace).await;
            }

            #[cfg(feature = "sqlite")]
            Scheme::Sqlite => return crate::backend::sql::sqlite(self, namespace).await,
            #[cfg(not(feature = "sqlite"))]
            Scheme::Sqlite => "sqlite",

            #[cfg(feature = "postgres")]
            Scheme::Postgres => return crate::backend::sql::postgres(self, namespace).await,
            #[cfg(not(feature = "postgres"))]
            Scheme::Postgres => "postgres",

            #[cfg(feature = "mysql")]
            Scheme::MySql => return crate::backend::sql::mysql(self, namespace).await,
            #[cfg(not(feature = "mysql"))]
            Scheme::MySql => "mysql",

            #[cfg(feature = "redis")]
            Scheme::Redis | Scheme::RedisSentinel | Scheme::RedisCluster => {
                return crate::backend::redis::from_url(self, &namespace);
            }
            #[cfg(not(feature = "redis"))]
            Scheme::Redis | Scheme::RedisSentinel | Scheme::RedisCluster => "redis",

            #[cfg(feature = "zookeeper")]
            Scheme::ZooKeeper => return crate::backend::zookeeper::connect(self, namespace),
            #[cfg(not(feature = "zookeeper"))]
            Scheme::ZooKeeper => "zookeeper",

            #[cfg(feature = "etcd")]
            Scheme::Etcd => return crate::backend::etcd::connect(self, namespace).await,
            #[cfg(not(feature = "etcd"))]
            Scheme::Etcd => "etcd",
        };
        let needs = if feature == "etcd" { "install `protoc` and " } else { "" };
        Err(Error::invalid(format!(
            "this build has no {feature} back end: {needs}build with `--features {feature}`"
        )))
    }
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
        }
    )*};
}

url_text!(&str, &String, String);
