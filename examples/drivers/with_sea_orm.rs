//! A withdrawal on SeaORM.

use fenced_store::driver::{BoxError, Driver, async_trait};
use fenced_store::{AnyDb, Fenced, Retry};
use sea_orm::{
    ActiveModelTrait, ConnectionTrait, DatabaseConnection, DatabaseTransaction, EntityTrait,
    RuntimeErr, Set, TransactionTrait,
};

struct SeaOrm<'a>(&'a DatabaseConnection);

#[async_trait]
impl Driver for SeaOrm<'_> {
    type Transaction = DatabaseTransaction;

    async fn begin(self) -> Result<Self::Transaction, BoxError> {
        Ok(self.0.begin().await?)
    }

    async fn execute(tx: &mut Self::Transaction, sql: &str) -> Result<(), BoxError> {
        Ok(tx.execute_unprepared(sql).await.map(drop)?)
    }

    async fn rollback(tx: Self::Transaction) -> Result<(), BoxError> {
        Ok(tx.rollback().await?)
    }

    fn sqlstate(error: &(dyn std::error::Error + 'static)) -> Option<String> {
        let RuntimeErr::SqlxError(error) = error.downcast_ref()? else { return None };
        Some(error.as_database_error()?.code()?.into())
    }
}

mod account {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "accounts")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub balance: i64,
    }

    #[derive(Clone, Copy, Debug, DeriveRelation, EnumIter)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// Returns whether the account had enough.
pub async fn withdraw(
    fenced: Fenced<AnyDb>,
    db: DatabaseConnection,
    id: i64,
    amount: i64,
) -> anyhow::Result<bool> {
    let retrying = fenced.retrying(Retry::default());
    retrying
        .run(format!("account/{id}"), async move |claim| {
            let found = claim
                .read_on(SeaOrm(&db), async |tx| {
                    Ok(account::Entity::find_by_id(id).one(tx).await?)
                })
                .await?;
            let Some(found) = found.filter(|account| account.balance >= amount) else {
                return Ok(false);
            };
            let left =
                account::ActiveModel { balance: Set(found.balance - amount), ..found.into() };
            claim.write_on(SeaOrm(&db), async |tx| Ok(left.update(tx).await?)).await?;
            Ok(true)
        })
        .await
}
