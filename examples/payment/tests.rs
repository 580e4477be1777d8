use fenced_store::{Error, ErrorKind};

use super::*;

#[test]
fn runs() -> Result<()> {
    main()
}

#[tokio::test]
async fn a_holder_frozen_at_any_step_lets_the_balance_be_paid_once() -> Result<()> {
    for frozen_at in [Step::Claimed, Step::Read, Step::Reserved, Step::Paid] {
        // The successor repeats the same payment, or makes another out of the same funds.
        for successors in ["rent", "holiday"] {
            let directory = tempfile::tempdir()?;
            let bank = Bank::open(directory.path()).await?;

            let freeze = async |step| {
                if step == frozen_at {
                    bank.fenced.locks().admin().break_lock("account/7").await.unwrap();
                    bank.pay(&whole_balance(successors), async |_| {}).await.unwrap();
                }
            };
            let thawed = bank.pay(&whole_balance("rent"), freeze).await;
            bank.finish_open_intents().await?;

            assert_eq!(bank.provider.paid().await, [100], "{successors} at {frozen_at:?}");
            assert_eq!(thawed.unwrap_err().downcast::<Error>()?.kind(), ErrorKind::Stale);
            assert_eq!(bank.finish_open_intents().await?, 0);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_successor_finishes_the_intent_of_a_holder_that_died() -> Result<()> {
    for died_at in [Step::Reserved, Step::Paid] {
        let directory = tempfile::tempdir()?;
        let (bank, rent) = (Bank::open(directory.path()).await?, whole_balance("rent"));

        let died = tokio::sync::Notify::new();
        let die = async |step| {
            if step == died_at {
                died.notify_one();
                std::future::pending().await
            }
        };
        tokio::select! {
            paid = bank.pay(&rent, die) => panic!("the holder went on: {paid:?}"),
            () = died.notified() => {}
        }

        assert_eq!(bank.finish_open_intents().await?, 1);
        assert_eq!(bank.finish_open_intents().await?, 0);
        assert_eq!(bank.provider.paid().await, [100], "died at {died_at:?}");
    }
    Ok(())
}
