//! `break`, `recover` and `prune`.

use fenced_store::Recovery;
use futures_util::future::try_join_all;
use lock_core::{Locks, Name, Result, Role, Token, Url};

use crate::connect::{LocksArg, StoreArg, StoresArg, existing_store, fenced, store_url};
use crate::output;

#[derive(clap::Args)]
pub struct BreakArgs {
    /// The lock, semaphore or read-write lock
    name: String,
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    stores: StoresArg,
}

#[derive(clap::Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    locks: LocksArg,
    /// Every database that these locks guard
    #[arg(long, env = "FENCED_STORE", hide_env_values = true, value_name = "URL")]
    #[arg(required = true, num_args = 1..)]
    store: Vec<String>,
}

#[derive(clap::Args)]
pub struct PruneArgs {
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    store: StoreArg,
}

pub async fn break_lock(args: BreakArgs) -> Result<()> {
    let (name, stores) = (Name::new(&args.name)?, args.stores.urls()?);
    let service = args.locks.service(&stores)?;
    let mut tokens = service.with(async |locks| end_grants(locks, &name, &stores).await).await?;
    if tokens.is_empty() {
        let effect = if stores.is_empty() { "" } else { "; no earlier holder can write" };
        return output::say(format_args!("{name:?} is not held{effect}"));
    }
    let effect = match stores.is_empty() {
        true => "can still write until a successor claims; --store would have revoked it",
        false => "is revoked",
    };
    if tokens.iter().any(|token| token.name().role() == Role::Writer) {
        tokens.retain(|token| token.name().role() != Role::Reader);
    }
    tokens.iter().try_for_each(|token| {
        output::say(format_args!("broke {:?}: token {} {effect}", token.name(), token.number()))
    })
}

async fn end_grants(locks: &Locks, name: &Name, stores: &[Url]) -> Result<Vec<Token>> {
    let Some((first, rest)) = stores.split_first() else {
        let tokens = locks.admin().grants(name).await?;
        for token in &tokens {
            locks.admin().break_grant(token).await?;
        }
        return Ok(tokens);
    };
    let others =
        try_join_all(rest.iter().map(|url| existing_store(url, locks.namespace()))).await?;
    fenced(locks, first).await?.admin().break_across(name, &others).await
}

pub async fn recover(args: RecoverArgs) -> Result<()> {
    let stores: Vec<_> = args.store.iter().map(|text| store_url(text)).collect::<Result<_>>()?;
    let recover_all = async |locks: &Locks| {
        // One store that is down must not keep the others shut.
        let mut last_failure = None;
        for url in &stores {
            if let Err(error) = recover_one(locks, url).await
                && let Some(earlier) = last_failure.replace(error)
            {
                output::note(earlier);
            }
        }
        last_failure.map_or(Ok(()), Err)
    };
    args.locks.service(&stores)?.with(recover_all).await
}

async fn recover_one(locks: &Locks, url: &Url) -> Result<()> {
    let recovered = fenced(locks, url).await?.admin().recover().await;
    let Recovery { issuer, fence, .. } = recovered.map_err(|error| error.context(url))?;
    output::say(match fence {
        0 => format!("{url}: no fences in the namespace {:?}", locks.namespace()),
        _ if issuer >= fence => {
            format!("{url}: tokens are already above its highest fence, {fence}")
        }
        _ => format!("{url}: raised tokens from {issuer} to above its highest fence, {fence}"),
    })
}

pub async fn prune(args: PruneArgs) -> Result<()> {
    let url = args.store.url()?;
    let service = args.locks.service(std::slice::from_ref(&url))?;
    let prune = async |locks: &Locks| fenced(locks, &url).await?.admin().prune().await;
    let pruned = service.with(prune).await?;
    let (plural, namespace) = (if pruned == 1 { "" } else { "s" }, &service.namespace);
    output::say(format_args!("pruned {pruned} fence{plural} in the namespace {namespace:?}"))
}
