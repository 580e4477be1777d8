//! A unit test of your own that expires a lock at the worst moment, with no server and no sleep.
//!
//! `cargo test --example unit_test`

use fenced_store::{ErrorKind, Fenced, Locks, Memory, MemoryDb, Result, Store};

/// The code under test: books a seat once the card is accepted. Returns whether it was free.
async fn book(fenced: &Fenced<MemoryDb>, customer: i64, check_card: impl Future) -> Result<bool> {
    fenced
        .run("seat/12A", async |claim| {
            if claim.read().await?.get("seat/12A").is_some() {
                return Ok(false);
            }
            check_card.await;
            let mut tx = claim.begin().await?;
            tx.set("seat/12A", customer);
            tx.commit().await.map(|()| true)
        })
        .await
}

async fn a_booking_that_outlives_its_lock_is_refused() -> Result<()> {
    let (service, db) = (Memory::new(), MemoryDb::new());
    let fenced = Fenced::new(Locks::connect(service.clone()).await?, Store::new(db.clone()).await?);

    // While the first customer's card is checked, the lock expires and a second customer books.
    let slow_card_check = async {
        service.expire("seat/12A");
        assert!(matches!(book(&fenced, 2, async {}).await, Ok(true)));
    };
    let first = book(&fenced, 1, slow_card_check).await;

    assert_eq!(first.map_err(|error| error.kind()), Err(ErrorKind::Stale));
    assert_eq!(db.get("seat/12A"), Some(2));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    a_booking_that_outlives_its_lock_is_refused().await?;
    println!("the late booking was refused as stale");
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
