//! The lock settings that a `Fenced` passes on for one call.

use std::time::Duration;

use fenced_store::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout};

use crate::World;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn work_sees_its_own_label_and_the_end_of_its_own_max_hold() -> Result<()> {
    let fenced = World::default().process().await;
    let (export, started) = (fenced.max_hold(SECOND).label("export"), Instant::now());
    let run = export.run("a", async |claim| {
        let holding = fenced.locks().admin().status("a").await?.holding.unwrap();
        assert_eq!(holding.holder.label, "export");
        timeout(2 * SECOND, claim.lost()).await.expect("max_hold ends the grant");
        Ok::<_, Error>(())
    });
    run.await?;
    assert!(started.elapsed() >= SECOND);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_unfair_call_polls_for_half_a_second_and_keeps_the_wait_limit() -> Result<()> {
    let fenced = World::default().process().await.wait_at_most(2 * SECOND);
    let _held = fenced.lock("a").await?;
    let unfair = fenced.fair(false);
    let (refused, waiters) = tokio::join!(timeout(3 * SECOND, unfair.lock("a")), async {
        let after = async |millis: u32| {
            tokio::time::sleep(SECOND / 1000 * millis).await;
            fenced.locks().admin().status("a").await.map(|status| status.waiters.len())
        };
        Ok::<_, Error>([after(490).await?, after(20).await?])
    });
    assert_eq!(waiters?, [0, 1]);
    assert_eq!(refused.expect("it gives up").unwrap_err().kind(), ErrorKind::Busy);
    Ok(())
}
