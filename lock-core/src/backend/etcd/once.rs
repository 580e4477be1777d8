//! A client that dials once.
//!
//! The driver's own reconnects without a word. Its next request could then reach a cluster that was
//! restored in the meantime, before the store has had a chance to notice.

use std::io;

use etcd_client::{BalancedChannelBuilder, Channel, Client, ConnectOptions, Error, TlsOptions};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tonic::transport::channel::Change;
use tonic::transport::{Endpoint, Uri};

pub(super) async fn connect(
    address: &str,
    options: &ConnectOptions,
    tls: Option<&TlsOptions>,
) -> Result<Client, Error> {
    let endpoint = match tls {
        Some(tls) => {
            Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls.clone())?
        }
        None => Endpoint::from_shared(format!("http://{address}"))?,
    };
    let mut undialled = Some(address.to_owned());
    let connector = tower::service_fn(move |_| {
        let address = undialled.take().ok_or_else(|| io::Error::other("the connection has closed"));
        async move {
            let stream = TcpStream::connect(address?).await?;
            stream.set_nodelay(true)?;
            Ok::<_, io::Error>(TokioIo::new(stream))
        }
    });
    let (changes, _unheeded) = mpsc::channel(1);
    let ready = Ready(Channel::Tonic(endpoint.connect_with_connector_lazy(connector)), changes);
    Client::connect_with_balanced_channel([address], Some(options.clone()), ready).await
}

type Changes = mpsc::Sender<Change<Uri, Endpoint>>;

struct Ready(Channel, Changes);

impl BalancedChannelBuilder for Ready {
    type Error = Error;

    fn balanced_channel(self, _: usize) -> Result<(Channel, Changes), Error> {
        Ok((self.0, self.1))
    }
}
