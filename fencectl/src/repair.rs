//! `break`, `recover` and `prune`.

use fenced_store::Recovery;
use lock_core::{Locks, Name, Result, Url};

use crate::connect::{LocksArg, OptionalStoreArg, StoreArg, fenced, store_url};
use crate::output;

#[derive(clap::Args)]
pub struct BreakArgs {
    /// The lock
    name: String,
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    store: OptionalStoreArg,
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
    let (name, store) = (Name::new(&args.name)?, args.store.url()?);
    let break_it = async |locks: &Locks| match &store {
        Some(url) => fenced(locks, url).await?.admin().break_lock(&name).await,
        None => locks.admin().break_lock(&name).await,
    };
    let Some(token) = args.locks.service(store.as_slice())?.with(break_it).await? else {
        let effect = if store.is_some() { "; no earlier holder can write" } else { "" };
        return output::say(format_args!("{name:?} is not held{effect}"));
    };
    let effect = match store {
        Some(_) => "is revoked",
        None => "can still write until a successor claims; --store would have revoked it",
    };
    output::say(format_args!("broke {name:?}: token {} {effect}", token.number()))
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
