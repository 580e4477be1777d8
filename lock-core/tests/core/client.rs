//! The client against a back end that misbehaves in ways that a real one does only by chance.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::backend::{
    Action, Backend, Entry, Lease, LeaseResult, Limits, Op, Reply, Scope, Terms,
};
use lock_core::{Error, ErrorKind, GrantId, Locks, Name, Namespace, Result, Source};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

const TTL: Duration = Duration::from_secs(30);

type Script = dyn Fn(&Op, &Terms) -> Reply + Send + Sync;

/// Answers each op from a script, a second after the script ran, and lists no entries.
#[derive(Clone)]
struct Scripted {
    script: Arc<Script>,
    terms: Arc<Mutex<Option<Terms>>>,
    renewals_left: Arc<Mutex<std::ops::Range<u32>>>,
    /// If there is one, it is told each exchange's size, and the answer comes at once.
    sizes: Option<UnboundedSender<usize>>,
}

async fn scripted(script: impl Fn(&Op, &Terms) -> Reply + Send + Sync + 'static) -> Result<Locks> {
    scripted_for(u32::MAX, script).await
}

/// Answers this many renewals, each after 4 s, and refuses the rest.
async fn scripted_for(
    renewals: u32,
    script: impl Fn(&Op, &Terms) -> Reply + Send + Sync + 'static,
) -> Result<Locks> {
    let renewals_left = Arc::new(Mutex::new(0..renewals));
    let backend =
        Scripted { script: Arc::new(script), terms: Arc::default(), renewals_left, sizes: None };
    Locks::builder().ttl(TTL).connect(backend).await
}

impl Source for Scripted {
    async fn into_backend(self, _: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(self))
    }
}

fn unscripted<T>() -> Result<T> {
    Err(Error::invalid("not in the script"))
}

#[async_trait]
impl Backend for Scripted {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        *self.terms.lock() = Some(terms);
        Ok(Box::new(self.clone()))
    }
    /// A prefix of digits stands for pages that take so many seconds each.
    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        let Scope::Prefix(pages) = scope else { return unscripted() };
        for seconds in pages.chars().filter_map(|digit| digit.to_digit(10)) {
            sleep(Duration::from_secs(seconds.into())).await;
            lock_core::backend::note_progress();
        }
        Ok(Vec::new())
    }
    async fn remove(&self, _: &Name, _: GrantId) -> Result<bool> {
        unscripted()
    }
    async fn watermark(&self) -> Result<i64> {
        unscripted()
    }
    async fn raise(&self, _: i64) -> Result<()> {
        unscripted()
    }
    async fn erase(&self) -> Result<()> {
        unscripted()
    }
}

#[async_trait]
impl Lease for Scripted {
    fn ttl(&self) -> Duration {
        TTL
    }
    fn limits(&self) -> Limits {
        if self.sizes.is_some() { Limits::new(64, 4) } else { Limits::new(1, 1) }
    }
    async fn renew(&self) -> LeaseResult<()> {
        if self.renewals_left.lock().next().is_none() {
            return Err(Error::unavailable("no route").into());
        }
        sleep(Duration::from_secs(4)).await;
        Ok(())
    }
    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let Some(terms) = self.terms.lock().clone() else { return Ok(unscripted()?) };
        let replies = ops.iter().map(|op| (self.script)(op, &terms)).collect();
        match &self.sizes {
            Some(sizes) => drop(sizes.send(ops.len())),
            None => sleep(Duration::from_secs(1)).await,
        }
        Ok(replies)
    }
    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>> {
        Ok(Vec::new())
    }
    async fn close(&self) -> LeaseResult<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_pushed_grant_outlasts_a_slower_reply_to_the_join() -> Result<()> {
    for slower in [Reply::Waiting { recheck: TTL }, Reply::Failed(Error::unavailable("lost"))] {
        let locks = scripted(move |op, terms| match op.action {
            Action::Join => {
                terms.notifier.granted(op.grant, 7);
                slower.clone()
            }
            Action::Check => Reply::Granted(7),
            _ => Reply::Absent,
        });
        let guard = locks.await?.lock("a").await?;
        assert!(timeout(TTL, guard.lost()).await.is_err(), "a lock that is held was given up");
    }
    Ok(())
}

/// The server may have counted the TTL from the moment at which the renewal was sent.
#[tokio::test(start_paused = true)]
async fn a_slow_reply_does_not_lengthen_the_lease() -> Result<()> {
    let renewal_sent = tokio::time::Instant::now() + TTL / 3;
    let guard = scripted_for(1, |_, _| Reply::Granted(7)).await?.lock("a").await?;
    guard.lost().await;
    let lasted = renewal_sent.elapsed();
    assert!(TTL * 9 / 10 < lasted && lasted < TTL, "{lasted:?}");
    Ok(())
}

/// As after a failover to a replica on which the former holder has not released.
#[tokio::test(start_paused = true)]
async fn a_holder_that_the_server_puts_back_in_the_queue_has_lost() -> Result<()> {
    let locks = scripted(|op, _| match op.action {
        Action::Join => Reply::Granted(7),
        Action::Check => Reply::Waiting { recheck: TTL },
        _ => Reply::Absent,
    });
    let guard = locks.await?.lock("a").await?;
    assert!(timeout(TTL, guard.lost()).await.is_ok(), "the loss was not signalled");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_polls_faster_than_the_server_answers_lets_others_ask() -> Result<()> {
    let locks = scripted(|op, _| match op.action {
        Action::Join | Action::Check => Reply::Waiting { recheck: Duration::from_millis(2) },
        _ => Reply::Absent,
    });
    let (waiter, other) = locks.await.map(|locks| (locks.clone(), locks))?;
    tokio::spawn(async move { waiter.lock("a").await });
    sleep(Duration::from_millis(2500)).await;
    assert_eq!(other.try_lock("a").await.unwrap_err().kind(), ErrorKind::Busy);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_release_waits_its_turn_for_as_long_as_the_server_answers() -> Result<()> {
    let locks = scripted(|op, _| match op.action {
        Action::Release => Reply::Absent,
        _ => Reply::Granted(7),
    });
    locks.await?.lock_all((0..20).map(|name| name.to_string())).await?.release().await
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_reported_although_a_clean_up_is_still_being_retried() -> Result<()> {
    let locks = scripted(|_, _| Reply::Failed(Error::unavailable("no route"))).await?;
    let error = timeout(TTL, locks.lock("a")).await.expect("it gives up").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("no route"), "{error}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_longest_timeout_waits_out_any_outage() -> Result<()> {
    let back = tokio::time::Instant::now() + Duration::from_secs(3600);
    let locks = scripted(move |op, _| match op.action {
        _ if tokio::time::Instant::now() < back => Reply::Failed(Error::unavailable("no route")),
        Action::Release => Reply::Absent,
        _ => Reply::Granted(7),
    });
    locks.await?.lock_timeout("a", Duration::MAX).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn only_the_oldest_waiter_polls_and_the_next_takes_over_when_it_leaves() -> Result<()> {
    let ops = Arc::new(Mutex::new(Vec::<Op>::new()));
    let seen = ops.clone();
    let locks = scripted(move |op, _| {
        seen.lock().push(op.clone());
        match op.action {
            Action::Join | Action::Check => Reply::Waiting { recheck: Duration::from_millis(300) },
            _ => Reply::Absent,
        }
    });
    let locks = locks.await?;
    // All of it ends before the first listing, which would check every entry.
    let wait = |seconds| locks.lock_timeout("a", Duration::from_secs(seconds));
    drop(tokio::join!(biased; wait(6), wait(9)));

    let ops = ops.lock();
    let release = ops.iter().position(|op| op.action == Action::Release).expect("one has left");
    let checked = |ops: &[Op]| -> BTreeSet<_> {
        ops.iter().filter(|op| op.action == Action::Check).map(|op| op.grant).collect()
    };
    let joins: Vec<_> = ops.iter().filter(|op| op.action == Action::Join).collect();
    assert_eq!(checked(&ops[..release]), [joins[0].grant].into());
    assert_eq!(checked(&ops[release..]), [joins[1].grant].into());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_number_that_is_not_positive_is_never_handed_out() -> Result<()> {
    assert!(scripted(|_, _| Reply::Granted(0)).await?.lock("a").await.is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_back_end_strands_no_waiter() -> Result<()> {
    let locks = scripted(|_, _| std::panic::resume_unwind(Box::new("a bug"))).await?;
    assert_eq!(locks.lock("a").await.unwrap_err().kind(), ErrorKind::Unavailable);
    Ok(())
}

/// It compiles only if every future here is `Send`, whatever the names are borrowed from.
#[tokio::test]
async fn every_call_works_inside_a_spawned_task() -> Result<()> {
    let task = tokio::spawn(async {
        let names = [String::from("a"), String::from("b")];
        let locks = Locks::connect("memory://").await?;
        let owner = locks.owner();
        locks.lock(&names[0]).await?.release().await?;
        locks.try_lock(names[0].as_str()).await?.release().await?;
        locks.lock_timeout("a", TTL).await?.release().await?;
        locks.lock_all(&names).await?.release().await?;
        locks.try_lock_all(names.iter().map(String::as_str)).await?.release().await?;
        locks.lock_all_timeout(["a", "b"], TTL).await?.release().await?;
        let set = owner.lock_all(&names).await?;
        let guard = owner.lock("a").await?;
        let admin = locks.admin();
        admin.raise_above(admin.horizon().await?).await?;
        assert!(locks.confirm(guard.token()).await?);
        assert_eq!(admin.list("").await?.len(), 2);
        admin.break_lock(&admin.status("a").await?.name).await?;
        tokio::join!(guard.lost(), set.lost());
        admin.erase_namespace().await
    });
    task.await.expect("the task ends without a panic")
}

#[tokio::test(start_paused = true)]
async fn the_kind_of_a_failed_op_does_not_end_the_lease() -> Result<()> {
    let locks = scripted(|op, _| match (op.action, op.name.as_str()) {
        (Action::Try, "refused") => Reply::Failed(Error::new(ErrorKind::Stale, "only a kind")),
        (Action::Release, _) => Reply::Absent,
        _ => Reply::Granted(7),
    });
    let locks = locks.await?;
    let guard = locks.lock("held").await?;
    assert!(locks.try_lock("refused").await.is_err());
    assert!(guard.is_held());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_back_ends_task_runs_until_its_lease_ends() -> Result<()> {
    let (running, mut stopped) = tokio::sync::oneshot::channel::<()>();
    let running = Mutex::new(Some(running));
    let locks = scripted(move |_, terms| {
        let running = running.lock().take();
        terms.tasks.spawn(async move {
            let _running = running;
            std::future::pending().await
        });
        Reply::Granted(7)
    });
    let locks = locks.await?;
    let _guard = locks.lock("a").await?;
    assert!(timeout(TTL / 10, &mut stopped).await.is_err(), "it stopped under a live lease");
    locks.close().await;
    assert!(timeout(TTL, stopped).await.is_ok(), "it outlived the lease");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_ended_by_silence_and_not_by_its_length() -> Result<()> {
    let locks = scripted(|_, _| Reply::Absent).await?;
    assert!(locks.admin().list(&"7".repeat(100)).await?.is_empty());
    assert_eq!(locks.admin().list("7797").await.unwrap_err().kind(), ErrorKind::Unavailable);
    Ok(())
}

/// An observer would otherwise see a writer's seats without the part that shows whose they are.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_set_comes_and_goes_in_one_exchange_while_another_thread_sends() -> Result<()> {
    let waits = Arc::new(Notify::new());
    let queued = waits.clone();
    let script = Arc::new(move |op: &Op, _: &Terms| match op.action {
        Action::Release => Reply::Absent,
        _ if op.name.as_str() == "taken" => {
            queued.notify_one();
            Reply::Waiting { recheck: TTL }
        }
        _ => Reply::Granted(7),
    });
    let (sizes, mut sent) = unbounded_channel();
    let renewals_left = Arc::new(Mutex::new(0..u32::MAX));
    let backend = Scripted { script, terms: Arc::default(), renewals_left, sizes: Some(sizes) };
    let locks = Locks::builder().ttl(TTL).connect(backend).await?;
    let names = || (0..64).map(|index| index.to_string());
    let mut came_and_went = async || {
        assert_eq!((sent.recv().await, sent.recv().await), (Some(64), Some(64)));
        // Behind the releases, so that the next set finds none in flight.
        locks.lock("1").await?.release().await?;
        assert_eq!((sent.recv().await, sent.recv().await), (Some(1), Some(1)));
        Ok::<_, Error>(())
    };
    for _ in 0..50 {
        locks.lock_all(names()).await?.release().await?;
        came_and_went().await?;
        drop(locks.try_lock_all(names()).await?);
        came_and_went().await?;
        let blocked = names().skip(1).chain(["taken".into()]);
        tokio::select! {
            _ = locks.lock_all(blocked) => panic!("it did not wait"),
            () = waits.notified() => {}
        }
        came_and_went().await?;
    }
    Ok(())
}
