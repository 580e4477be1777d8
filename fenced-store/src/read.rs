use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::storage::Open;
use crate::{Claim, Database, Token};

/// A connection that has shown that it leads to the primary, and that the fences there are this
/// claim's. It sees all that earlier holders committed, and all that this claim has.
///
/// `&mut *read` is the driver's own connection, and refuses writes. It locks no fence, so a
/// successor can claim at any moment, and the transaction that acts on the read then fails as stale.
///
/// Dropping it frees the connection, which has to happen before the claim is used again:
///
/// ```compile_fail,E0499
/// # async fn both(claim: &mut fenced_store::Claim<fenced_store::MemoryDb>) {
/// let read = claim.read().await.unwrap();
/// let tx = claim.begin().await;
/// # }
/// ```
#[must_use = "a read guards only the statements that run on it"]
pub struct Read<'c, DB: Database> {
    pub(crate) open: Box<dyn Open<DB>>,
    pub(crate) claim: &'c Claim<DB>,
}

impl<DB: Database> Read<'_, DB> {
    /// The tokens that guard it, in byte order of their names.
    pub fn tokens(&self) -> &[Token] {
        self.claim.tokens()
    }
}

/// Keeps the claim borrowed to the end. Otherwise tasks could each hold one connection and wait for
/// a second, until the pool had none left for any of them.
impl<DB: Database> Drop for Read<'_, DB> {
    fn drop(&mut self) {}
}

impl<DB: Database> Deref for Read<'_, DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &Self::Target {
        self.open.connection()
    }
}

impl<DB: Database> DerefMut for Read<'_, DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.open.connection_mut()
    }
}

impl<DB: Database> fmt::Debug for Read<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Read").field("tokens", &self.tokens()).finish_non_exhaustive()
    }
}
