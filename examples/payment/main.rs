//! Pays out of an account through a provider that is outside the guarded store.
//!
//! A fence cannot stop a stale holder from calling out. So the holder first commits an *intent*,
//! which takes the funds off the balance, and only then calls, with the intent's id as the
//! provider's idempotency key. The fence ensures that funds go into one intent; the provider, that
//! an intent is paid once. A successor finishes what is left open.
//!
//! `cargo run --example payment`

mod provider;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use fenced_store::{Claim, Fenced, Locks, Store};
use sqlx::{Sqlite, SqlitePool};

use self::provider::Provider;

const TABLES: &str = "CREATE TABLE accounts (id PRIMARY KEY, balance);
    CREATE TABLE intents (id PRIMARY KEY, account, amount, receipt);
    INSERT INTO accounts VALUES (7, 100)";

/// The points at which a holder can be paused, or die.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Claimed,
    Read,
    Reserved,
    Paid,
}

struct Payment {
    /// Chosen by whoever asks for it, and the same each time that they ask.
    id: String,
    account: i64,
    amount: i64,
}

struct Bank {
    pool: SqlitePool,
    fenced: Fenced<Sqlite>,
    provider: Provider,
}

impl Bank {
    async fn open(directory: &std::path::Path) -> Result<Self> {
        let url = format!("sqlite://{}/bank.db?mode=rwc", directory.display());
        let pool = SqlitePool::connect(&url).await?;
        sqlx::raw_sql(TABLES).execute(&pool).await?;
        let fenced =
            Fenced::new(Locks::connect(pool.clone()).await?, Store::new(pool.clone()).await?);
        Ok(Self { pool, fenced, provider: Provider::default() })
    }

    /// Makes a payment unless that is done already. Returns its receipt, or `None` without funds.
    async fn pay(&self, payment: &Payment, at: impl AsyncFn(Step)) -> Result<Option<String>> {
        let work = async |claim: &mut Claim<Sqlite>| {
            at(Step::Claimed).await;
            let (balance, intent) = look_up(claim, payment).await?;
            at(Step::Read).await;
            match intent {
                Some((account, amount, receipt)) => {
                    let same = (account, amount) == (payment.account, payment.amount);
                    ensure!(same, "{:?} is the id of another payment", payment.id);
                    if receipt.is_some() {
                        return Ok(receipt);
                    }
                }
                None if balance < payment.amount => return Ok(None),
                None => reserve(claim, payment, balance - payment.amount).await?,
            }
            at(Step::Reserved).await;
            let receipt = self.provider.pay(&payment.id, payment.amount).await;
            at(Step::Paid).await;
            record(claim, payment, &receipt).await?;
            Ok(Some(receipt))
        };
        self.fenced.run(format!("account/{}", payment.account), work).await
    }

    /// Run this at start-up and on a timer. Its unguarded read only suggests payments: `pay` reads
    /// each again under its claim.
    async fn finish_open_intents(&self) -> Result<usize> {
        let open = sqlx::query_as("SELECT id, account, amount FROM intents WHERE receipt IS NULL");
        let open: Vec<(String, i64, i64)> = open.fetch_all(&self.pool).await?;
        for (id, account, amount) in open.iter().cloned() {
            self.pay(&Payment { id, account, amount }, async |_| {}).await?;
        }
        Ok(open.len())
    }
}

/// An intent's account, amount and receipt.
type Intent = (i64, i64, Option<String>);

async fn look_up(claim: &mut Claim<Sqlite>, payment: &Payment) -> Result<(i64, Option<Intent>)> {
    let mut read = claim.read().await?;
    let balance = sqlx::query_scalar("SELECT balance FROM accounts WHERE id = ?");
    let balance = balance.bind(payment.account).fetch_one(&mut *read).await?;
    let intent = sqlx::query_as("SELECT account, amount, receipt FROM intents WHERE id = ?");
    Ok((balance, intent.bind(&payment.id).fetch_optional(&mut *read).await?))
}

async fn reserve(claim: &mut Claim<Sqlite>, payment: &Payment, left: i64) -> Result<()> {
    let Payment { id, account, amount } = payment;
    let mut tx = claim.begin().await?;
    let debit = sqlx::query("UPDATE accounts SET balance = ? WHERE id = ?");
    debit.bind(left).bind(account).execute(&mut *tx).await?;
    let intent = sqlx::query("INSERT INTO intents VALUES (?, ?, ?, NULL)");
    intent.bind(id).bind(account).bind(amount).execute(&mut *tx).await?;
    Ok(tx.commit().await?)
}

async fn record(claim: &mut Claim<Sqlite>, payment: &Payment, receipt: &str) -> Result<()> {
    let mut tx = claim.begin().await?;
    let update = sqlx::query("UPDATE intents SET receipt = ? WHERE id = ?");
    update.bind(receipt).bind(&payment.id).execute(&mut *tx).await?;
    Ok(tx.commit().await?)
}

fn whole_balance(id: &str) -> Payment {
    Payment { id: id.into(), account: 7, amount: 100 }
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let bank = Bank::open(directory.path()).await?;

    // The holder stalls in its call. A successor tries to spend the same funds, and then tidies up.
    let stall = async |step| {
        println!("holder: {step:?}");
        if step == Step::Paid && bank.fenced.locks().admin().break_lock("account/7").await.is_ok() {
            let second = bank.pay(&whole_balance("holiday"), async |_| {}).await;
            println!("successor: the receipt of a second payment is {second:?}");
            println!("successor: finished open intents: {:?}", bank.finish_open_intents().await);
        }
    };
    if let Err(error) = bank.pay(&whole_balance("rent"), stall).await {
        println!("holder: {error}");
    }

    println!("the provider paid {:?} from a balance of 100", bank.provider.paid().await);
    ensure!(bank.provider.paid().await == [100]);
    Ok(())
}
