use async_trait::async_trait;
use fenced_store::{Database, Name, Namespace, Result, Store};

/// What a [`Case`](super::Case) asks of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Needs {
    /// Only what every store must do.
    Nothing,
    /// That others can write while a transaction is open, and can end that transaction.
    Eviction,
}

/// The way to one store, and to some integers in it for the guard to protect.
#[async_trait]
pub trait Fixture: Send + Sync + 'static {
    /// The kind of store.
    type Database: Database;

    /// Whether an open transaction keeps its fences from moving. If not, it is refused at its reads
    /// and its commit, and other cases take the place of those about waiting and eviction.
    const BLOCKS: bool = true;

    /// The most names that one transaction covers.
    const MAX_NAMES: usize = Name::MAX_PER_CALL;

    /// Whether pruning removes fences, and leaves a floor. If not, it revokes each where it is.
    const HAS_FLOOR: bool = true;

    /// Connects afresh to the same data, as another process would. Allow at least four
    /// transactions at a time.
    async fn store(&self) -> Result<Store<Self::Database>>;

    /// Reads an integer, which is 0 until it is written. Keys are a few ASCII letters and digits.
    async fn read(
        connection: &mut <Self::Database as Database>::Connection,
        key: &str,
    ) -> Result<i64>;

    /// Overwrites an integer, whatever it was: any condition here would do the guard's job.
    async fn write(
        connection: &mut <Self::Database as Database>::Connection,
        key: &str,
        value: i64,
    ) -> Result<()>;

    /// For a store whose data belongs to a lock name: the committed integer under that name, read
    /// with no lock. The default, `None`, says that every name sees the same data.
    async fn committed(
        &self,
        _namespace: &Namespace,
        _name: &Name,
        _key: &str,
    ) -> Result<Option<i64>> {
        Ok(None)
    }
}
