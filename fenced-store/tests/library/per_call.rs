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
async fn an_unfair_call_queues_at_once_and_keeps_the_wait_limit() -> Result<()> {
    let fenced = World::default().process().await.wait_at_most(2 * SECOND);
    let _held = fenced.lock("a").await?;
    let unfair = fenced.fair(false);
    let (refused, status) = tokio::join!(timeout(3 * SECOND, unfair.lock("a")), async {
        tokio::time::sleep(SECOND / 100).await;
        fenced.locks().admin().status("a").await
    });
    assert_eq!(status?.waiters.len(), 1);
    assert_eq!(refused.expect("it gives up").unwrap_err().kind(), ErrorKind::Busy);
    Ok(())
}
