//! What is written above the stores, on a store that buffers.

use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::layer::{FENCING_TOKEN, FenceLayer, Key, LockLayer, take_claim};
use fenced_store::{
    AnyDb, Batcher, Claim, Error, ErrorKind, Fenced, Handler, Job, Locks, Memory, Name, Namespace,
    Retry, Severity, Store, Transaction,
};
use fenced_tests::runner::Suite;
use futures_util::future::{join_all, try_join_all};
use http::{Method, Request, Response, StatusCode};
use tower::{Layer, ServiceExt, service_fn};

use super::{BOTH, Keys, get, read, set, write};

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        BOTH,
        [
            batches_keep_within_the_store_and_lose_nothing,
            a_kept_grant_that_went_stale_fails_no_request,
            a_retry_sees_through_an_error_that_hides_its_cause,
            the_layers_guard_their_handlers,
            a_job_is_recorded_once_and_with_its_work,
            locks_and_fences_share_a_server,
            many_fences_are_scanned_and_pruned_in_pages,
        ]
    );
}

async fn fenced(keys: &Keys) -> Result<Fenced<AnyDb>> {
    Ok(Fenced::new(Locks::connect(Memory::new()).await?, keys.store().await?))
}

/// Adds one to each key of a request.
struct Count;

impl Handler<AnyDb> for Count {
    type Request = Vec<String>;
    type Reply = ();
    const MIXED: bool = true;

    async fn handle<'c>(
        &self,
        claim: &'c mut Claim<AnyDb>,
        requests: &[Vec<String>],
    ) -> Result<(Transaction<'c, AnyDb>, Vec<()>), Error> {
        let mut tx = claim.begin().await?;
        for key in requests.iter().flatten() {
            let seen = get(&mut tx, key).await?;
            set(&mut tx, key, seen + 1)?;
        }
        Ok((tx, vec![(); requests.len()]))
    }
}

async fn batches_keep_within_the_store_and_lose_nothing(keys: Keys) -> Result<()> {
    let batcher = Batcher::new(fenced(&keys).await?, Count);
    // Together they have more names and more keys than one txn of etcd's takes.
    let submit = |index| {
        let name = format!("item{index}");
        batcher
            .submit([name.clone(), "all".into()], vec![name, "all".into(), format!("log{index}")])
    };
    try_join_all((0..100).map(submit)).await?;
    keys.expect("item99", 1).await?;
    keys.expect("all", 100).await
}

async fn a_kept_grant_that_went_stale_fails_no_request(keys: Keys) -> Result<()> {
    let fenced = fenced(&keys).await?;
    let (batcher, admin) = (Batcher::new(fenced.clone(), Count), fenced.store().admin());
    let submit = || batcher.submit(["a"], vec!["a".into()]);
    for _ in 0..5 {
        for _ in 0..3 {
            submit().await?;
        }
        let fence = admin.fence(&Namespace::default(), "a").await?;
        admin.revoke(&token("a", fence.number)?).await?;
    }
    keys.expect("a", 15).await
}

async fn a_retry_sees_through_an_error_that_hides_its_cause(keys: Keys) -> Result<()> {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Hidden(#[from] Error);

    let (fenced, runs) = (fenced(&keys).await?, &std::cell::Cell::new(0));
    let admin = fenced.store().admin();
    let work = fenced.retrying(Retry::attempts(3)).run("a", async move |claim| {
        let (token, run) = (claim.tokens()[0].clone(), runs.replace(runs.get() + 1));
        let mut tx = claim.begin().await?;
        // The first run is refused at its read, and the second at its commit.
        if run == 0 {
            admin.revoke(&token).await?;
        }
        let seen = get(&mut tx, "a").await?;
        if run == 1 {
            admin.revoke(&token).await?;
        }
        set(&mut tx, "a", seen + 1)?;
        Ok::<_, Hidden>(tx.commit().await?)
    });
    work.await?;
    ensure!(runs.get() == 3);
    keys.expect("a", 1).await
}

async fn add_one(request: Request<()>) -> Result<Response<String>, Infallible> {
    let work = async {
        let mut claim = take_claim::<AnyDb>(request.extensions()).expect("the layer gives one");
        let mut tx = claim.begin().await?;
        let seen = get(&mut tx, "a").await?;
        if request.method() == Method::GET {
            return Ok(());
        }
        set(&mut tx, "a", seen + 1)?;
        tx.commit().await
    };
    let outcome = work.await.map_or_else(|error: Error| error.kind().as_str(), |()| "ok");
    Ok(Response::new(outcome.into()))
}

async fn the_layers_guard_their_handlers(keys: Keys) -> Result<()> {
    let locking = LockLayer::new(fenced(&keys).await?, |_| ["a"]).layer(service_fn(add_one));
    let post = || Request::post("/").body(()).expect("it is valid");
    try_join_all((0..5).map(|_| locking.clone().oneshot(post()))).await?;
    keys.expect("a", 5).await?;

    let key = Key::new([1; 32])?;
    let fencing = FenceLayer::new(keys.store().await?, key.clone(), |_| ["a"]);
    let fencing = fencing.layer(service_fn(add_one));
    let send = async |method, token| {
        let request = Request::builder().method(method).header(FENCING_TOKEN, key.sign(token));
        anyhow::Ok(fencing.clone().oneshot(request.body(())?).await?)
    };
    let (old, new) = (token("a", 1 << 60)?, token("a", 1 << 61)?);
    send(Method::GET, &old).await?;
    // Each is a claim of its own with the same token, and no row lock keeps them apart.
    let mut added = 0;
    for response in join_all((0..8).map(|_| send(Method::POST, &old))).await {
        let outcome = response?.into_body();
        ensure!(outcome == "ok" || outcome == "conflict", "{outcome}");
        added += i64::from(outcome == "ok");
    }
    ensure!(added > 0);
    send(Method::GET, &new).await?;
    ensure!(send(Method::POST, &old).await?.status() == StatusCode::PRECONDITION_FAILED);
    keys.expect("a", 5 + added).await
}

async fn a_job_is_recorded_once_and_with_its_work(keys: Keys) -> Result<()> {
    let job = Job::new(Namespace::default(), Name::new("a")?, "2026-01-01")?;
    let (store, mut old) = (keys.store().await?, keys.claim("a", 1).await?);
    let mut frozen = old.begin().await?;
    ensure!(job.record(&mut frozen).await? && !job.record(&mut frozen).await?);
    let mut new = keys.claim("a", 2).await?;
    fails(ErrorKind::Stale, frozen.commit().await)?;
    ensure!(!job.is_done_in(&store).await? && !job.is_done_under(&mut new).await?);

    let mut tx = new.begin().await?;
    ensure!(job.record(&mut tx).await?);
    set(&mut tx, "a", 1)?;
    tx.commit().await?;
    ensure!(job.is_done_in(&store).await? && job.is_done_under(&mut new).await?);
    ensure!(!job.record(&mut new.begin().await?).await?);
    keys.expect("a", 1).await
}

async fn locks_and_fences_share_a_server(keys: Keys) -> Result<()> {
    let url = keys.0.url();
    let fenced = Fenced::new(Locks::connect(&url).await?, Store::open(&url).await?);
    let findings = fenced.store().admin().check().await?;
    ensure!(findings.iter().all(|it| it.severity != Severity::Problem), "{findings:?}");

    let mut held = fenced.lock("a").await?;
    write(&mut held, "a", 1).await?;
    fenced.admin().break_lock("a").await?.context("it was held")?;
    fails(ErrorKind::Stale, write(&mut held, "a", 2).await)?;
    ensure!(fenced.admin().prune().await? == 1);
    ensure!(fenced.run("a", async |claim| read(claim, "a").await).await? == 1);

    // A writer has 33 names.
    write(&mut *fenced.rw_lock("b").write().await?, "b", 1).await?;
    keys.expect("b", 1).await
}

async fn many_fences_are_scanned_and_pruned_in_pages(keys: Keys) -> Result<()> {
    let names = std::env::var("FENCED_TEST_FENCES").map_or(Ok(5500), |it| it.parse())?;
    let fenced = fenced(&keys).await?;
    for first in (1..=names).step_by(500) {
        let tokens = (first..first + 500).map(|number| token(&format!("item/{number}"), number));
        drop(fenced.store().claim(tokens.collect::<Result<Vec<_>>>()?).await?);
    }
    ensure!(fenced.admin().recover().await?.fence == names);
    ensure!(fenced.admin().prune().await? == names.unsigned_abs());
    ensure!(fenced.admin().recover().await?.fence == names);
    Ok(())
}
