//! What the cases have in common.

use std::{cell::RefCell, collections::HashMap, fmt::Debug};

use anyhow::{Result, bail, ensure};
use fenced_store::{Claim, Error, ErrorKind, Fence, Fenced, Store, Token, Transaction};
use lock_core::{Locks, Memory, Name, Namespace};

use super::Fixture;

/// A token in the default namespace, of a grant that no other call returns.
pub fn token(name: &str, number: i64) -> Result<Token> {
    Ok(Token::new(Namespace::default(), Name::new(name)?, number, fastrand::u128(..).into())?)
}

/// The error in `outcome`, provided that it is of this kind.
pub fn fails<T: Debug>(kind: ErrorKind, outcome: fenced_store::Result<T>) -> Result<Error> {
    match outcome {
        Err(error) if error.kind() == kind => Ok(error),
        other => bail!("expected an error of kind {kind:?}, and got {other:?}"),
    }
}

/// Two independent clients of one store, and a lock service that a case can damage.
pub(super) struct Rig<F: Fixture> {
    pub store: Store<F::Database>,
    pub rival: Store<F::Database>,
    pub service: Memory,
    observer: Token,
    /// The token under which each key was last written.
    writers: RefCell<HashMap<String, Token>>,
    fixture: F,
}

impl<F: Fixture> Rig<F> {
    pub async fn new(fixture: F) -> Result<Self> {
        let (store, rival) = (fixture.store().await?, fixture.store().await?);
        // In a namespace of its own, where pruning and recovery do not meet it.
        let observer = Token::new("observer".parse()?, Name::new("all")?, 1, 1.into())?;
        Ok(Self {
            store,
            rival,
            service: Memory::new(),
            observer,
            writers: RefCell::default(),
            fixture,
        })
    }

    pub async fn fenced(&self) -> Result<Fenced<F::Database>> {
        Ok(Fenced::new(Locks::connect(self.service.clone()).await?, self.store.clone()))
    }

    /// Reads in a transaction of its own, which is rolled back.
    pub async fn read(&self, claim: &mut Claim<F::Database>, key: &str) -> Result<i64, Error> {
        let mut tx = claim.begin().await?;
        let value = F::read(&mut tx, key).await?;
        tx.rollback().await.map(|()| value)
    }

    /// Writes in a transaction that is left open.
    pub async fn stage<'c>(
        &self,
        claim: &'c mut Claim<F::Database>,
        key: &str,
        value: i64,
    ) -> Result<Transaction<'c, F::Database>, Error> {
        self.writers.borrow_mut().insert(key.to_owned(), claim.tokens()[0].clone());
        let mut tx = claim.begin().await?;
        F::write(&mut tx, key, value).await.map(|()| tx)
    }

    /// Writes in a transaction of its own.
    pub async fn write(
        &self,
        claim: &mut Claim<F::Database>,
        key: &str,
        value: i64,
    ) -> Result<(), Error> {
        self.stage(claim, key, value).await?.commit().await
    }

    /// Checks that a claim gets no transaction: a store that blocks must not even begin one.
    pub async fn refuses(&self, claim: &mut Claim<F::Database>) -> Result<Error> {
        match F::BLOCKS {
            true => fails(ErrorKind::Stale, claim.begin().await),
            false => fails(ErrorKind::Stale, self.write(claim, "refused", 1).await),
        }
    }

    pub async fn committed(&self, key: &str) -> Result<i64, Error> {
        let writer = self.writers.borrow().get(key).cloned();
        let (namespace, name) = match writer {
            Some(writer) => (writer.namespace().clone(), writer.name().clone()),
            None => (Namespace::default(), Name::new(key)?),
        };
        match self.fixture.committed(&namespace, &name, key).await? {
            Some(value) => Ok(value),
            None => self.read(&mut self.rival.claim(&self.observer).await?, key).await,
        }
    }

    /// Checks a committed value.
    pub async fn expect(&self, key: &str, expected: i64) -> Result<()> {
        let found = self.committed(key).await?;
        ensure!(found == expected, "{key} is {found} and not {expected}");
        Ok(())
    }

    /// Checks that `token` is the committed claim of its name.
    pub async fn expect_current(&self, token: &Token) -> Result<()> {
        let fence = self.rival.fence(token.namespace(), token.name()).await?;
        ensure!(fence == Fence::of(token), "the fence is {fence:?} and not that of {token:?}");
        Ok(())
    }
}
