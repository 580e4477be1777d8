//! A store whose kind is known at run time alone, as when its URL is a setting.

mod erased;
pub(crate) mod url;

use std::any::Any;
use std::fmt;

use self::erased::{AnyOpen, Erased};
use crate::{Database, Store};

/// Any kind of store, as in `Store<AnyDb>`. [`Store::new`] makes one from a URL.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> fenced_store::Result<()> {
/// use fenced_store::{Fenced, Locks, MemoryDb, Store};
///
/// let url = "memory://"; // or "postgres://…", "mysql://…", "sqlite://…"
/// let fenced = Fenced::new(Locks::connect(url).await?, Store::new(url).await?);
///
/// let mut held = fenced.lock("item/42").await?;
/// let mut tx = held.begin().await?;
/// if let Some(connection) = tx.driver::<MemoryDb>() {
///     connection.set("sold", 1);
/// }
/// tx.commit().await
/// # }
/// ```
#[derive(Debug)]
pub enum AnyDb {}

impl Database for AnyDb {
    type Connection = AnyConnection;
}

/// What a read or transaction of [`AnyDb`] dereferences to.
pub struct AnyConnection(Box<dyn AnyOpen>);

impl AnyConnection {
    /// The driver's own connection, if the store is of the kind `DB`.
    pub fn driver<DB: Database>(&mut self) -> Option<&mut DB::Connection> {
        let open: &mut dyn Any = &mut *self.0;
        Some(open.downcast_mut::<Erased<Box<dyn crate::storage::Open<DB>>>>()?.0.connection_mut())
    }
}

impl fmt::Debug for AnyConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyConnection").finish_non_exhaustive()
    }
}

impl<DB: Database> Store<DB> {
    /// The same store, with its kind left out of its type.
    pub fn into_any(self) -> Store<AnyDb> {
        let storage = erased::storage(self.storage.clone());
        Store::assemble(storage, self.runtime.clone()).evict_after(self.evict_after)
    }
}
