//! The ways of carrying out an order without Fenced. Each stores the same rows as the service.

use std::slice;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use clap::ValueEnum;
use demo_inventory::model::{Command, Line, Order, OrderStatus, Outcome, Receipt, Request};
use demo_inventory::rules::{self, Wanted};
use demo_inventory::tables::Tables;
use demo_inventory::{Config, Executor, Service};
use fenced_store::{Error, ErrorKind, Token};
use lock_core::{GrantId, Name, Namespace};
use parking_lot::Mutex;
use sqlx::{PgPool, Postgres, query_scalar};

use crate::peers::etcd::{self, Session};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Way {
    /// The service as it ships.
    Fenced,
    Conditional,
    Locked,
}

impl Way {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fenced => "Fenced",
            Self::Conditional => "one conditional statement",
            Self::Locked => "etcd Lock per order",
        }
    }

    /// The service, carrying out its orders in this way.
    pub async fn open(self, config: Config) -> Result<Service> {
        let service = Service::open(config.clone()).await?;
        let namespace = service.locks().namespace().clone();
        let executor: Arc<dyn Executor> = match self {
            Self::Fenced => return Ok(service),
            Self::Conditional => {
                Arc::new(Conditional { pool: super::pool(&config.store).await?, namespace })
            }
            Self::Locked => Arc::new(Locked {
                etcd: etcd::connect(&config.locks().hosts()[0].to_string()).await?,
                idle: Arc::default(),
                tables: Tables::open(super::pool(&config.store).await?, namespace.clone()).await?,
                namespace,
            }),
        };
        Ok(service.with_executor(executor))
    }
}

/// No lock, and no rules outside the database: one statement, which commits by itself.
struct Conditional {
    pool: PgPool,
    namespace: Namespace,
}

#[async_trait]
impl Executor for Conditional {
    async fn execute(&self, request: Request) -> fenced_store::Result<Outcome> {
        let Command::Order { lines, .. } = &request.command else { return Err(unsupported()) };
        let [(sku, quantity)] = &lines[..] else { return Err(unsupported()) };
        let sequence = query_scalar(include_str!("conditional.sql"))
            .bind(&*self.namespace)
            .bind(sku.as_str())
            .bind(quantity.get())
            .bind(request.id.as_str())
            .bind(request.key.as_str())
            .bind(request.command.fingerprint())
            .fetch_one(&self.pool)
            .await?;
        let items = vec![Line { sku: sku.clone(), quantity: quantity.get(), sequence, token: 0 }];
        Ok(Ok(Receipt::Order(Order { id: request.id, status: OrderStatus::Placed, items })))
    }
}

/// The service's own read, rules and write, under a lock from etcd's Lock service and no guard.
struct Locked {
    etcd: etcd_client::Client,
    /// Leases are reused, so that an order pays for none.
    idle: Arc<Mutex<Vec<Session>>>,
    tables: Tables<Postgres>,
    namespace: Namespace,
}

#[async_trait]
impl Executor for Locked {
    async fn execute(&self, request: Request) -> fenced_store::Result<Outcome> {
        let [name] = &request.command.locks()[..] else { return Err(unsupported()) };
        let locked = async {
            let idle = self.idle.lock().pop();
            let mut session = match idle {
                Some(session) => session,
                None => Session::open(&self.etcd).await?,
            };
            let key = session.lock(&format!("{}-{name}", &*self.namespace)).await?;
            let outcome = self.carry_out(name, &request).await;
            // Like Fenced's batcher, it replies without waiting for the release.
            let idle = self.idle.clone();
            tokio::spawn(
                async move { session.unlock(key).await.map(|()| idle.lock().push(session)) },
            );
            outcome
        };
        locked.await.map_err(|error| Error::wrap(ErrorKind::Other, error))
    }
}

impl Locked {
    /// Two statements, and no round trip for a transaction: the write is atomic by itself.
    async fn carry_out(&self, name: &str, request: &Request) -> Result<Outcome> {
        let requests = slice::from_ref(request);
        // The rules record a token with each line. Nothing checks this one.
        let grant = GrantId::from_bytes([1; 16]);
        let token = Token::new(self.namespace.clone(), Name::new(name)?, 1, grant)?;

        let mut connection = self.tables.pool().acquire().await?;
        let books = self.tables.read(&mut connection, &Wanted::by(requests)).await?;
        let (changes, mut outcomes) = rules::decide(&books, requests, &[token]);
        self.tables.write(&mut connection, &changes).await?;
        Ok(outcomes.remove(0))
    }
}

fn unsupported() -> Error {
    Error::invalid("this peer takes only orders of one item")
}
