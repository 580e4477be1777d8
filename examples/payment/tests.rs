use fenced_store::{Error, ErrorKind};

use super::*;

#[test]
fn runs() -> Result<()> {
    main()
}

#[tokio::test]
async fn a_holder_frozen_at_any_step_leaves_one_charge() -> Result<()> {
    for frozen_at in [Step::Claimed, Step::Read, Step::Intended, Step::Charged] {
        let directory = tempfile::tempdir()?;
        let shop = Shop::open(directory.path()).await?;

        let freeze = async |step| {
            if step == frozen_at {
                shop.fenced.locks().break_lock("order/1").await.unwrap();
                shop.pay(1, 2500, async |_| {}).await.unwrap();
            }
        };
        let thawed = shop.pay(1, 2500, freeze).await;

        assert_eq!(shop.provider.charges().await, [2500], "frozen at {frozen_at:?}");
        assert_eq!(thawed.unwrap_err().downcast::<Error>()?.kind(), ErrorKind::Stale);
        assert_eq!(shop.finish_open_intents().await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_successor_finishes_the_intent_of_a_holder_that_died() -> Result<()> {
    for died_at in [Step::Intended, Step::Charged] {
        let directory = tempfile::tempdir()?;
        let shop = Shop::open(directory.path()).await?;

        let died = tokio::sync::Notify::new();
        let die = async |step| {
            if step == died_at {
                died.notify_one();
                std::future::pending().await
            }
        };
        tokio::select! {
            paid = shop.pay(1, 2500, die) => panic!("the holder went on: {paid:?}"),
            () = died.notified() => {}
        }

        assert_eq!(shop.finish_open_intents().await?, 1);
        assert_eq!(shop.finish_open_intents().await?, 0);
        assert_eq!(shop.provider.charges().await, [2500], "died at {died_at:?}");
    }
    Ok(())
}
