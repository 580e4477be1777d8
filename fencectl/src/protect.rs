//! `protect` and `unprotect`.

use fenced_store::{Enforcement, Store};
use lock_core::url::Scheme;
use lock_core::{Error, Namespace, Result, Url};

use crate::connect::{self, StoreArg};
use crate::output;

#[derive(clap::Args)]
pub struct Target {
    /// The table: its exact name, or as SQL writes it, such as sales."Order Lines"
    table: String,
    #[command(flatten)]
    store: StoreArg,
    /// Not connected to: only its namespace parameter is read
    #[arg(long, env = "FENCED_LOCKS", hide_env_values = true, value_name = "URL")]
    locks: Option<String>,
}

#[derive(clap::Args)]
pub struct ProtectArgs {
    /// The lock that covers a row. {column} stands for that column's value
    #[arg(long, value_name = "TEMPLATE")]
    lock_name: String,
    /// Only log the writes that would be rejected
    #[arg(long)]
    warn: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn protect(ProtectArgs { lock_name, warn, target }: ProtectArgs) -> Result<()> {
    let store = target.store.url()?;
    let locks = target.locks.as_deref().map(connect::locks_url).transpose()?;
    let namespace = connect::namespace([&store].into_iter().chain(&locks))?;
    let source = match (store.namespace(), locks.as_ref().and_then(Url::namespace)) {
        (Some(_), _) => "from the store's URL",
        (None, Some(_)) => "from the locks' URL",
        (None, None) => "as no URL names one",
    };
    let (enforcement, does) =
        if warn { (Enforcement::Warn, "logs") } else { (Enforcement::Reject, "rejects") };

    if store.scheme() == Scheme::MySql {
        output::note(
            "no trigger sees TRUNCATE on MySQL: withhold the DROP privilege, which it takes",
        );
    }
    let store = Store::new(protectable(&store)?).await?;
    let table = store.admin().protect(&target.table, &lock_name, &namespace, enforcement).await?;
    output::say(format_args!(
        "{table} now {does} writes from outside the fence of {lock_name}, \
         in the namespace {namespace:?} ({source})"
    ))
}

pub async fn unprotect(Target { table, store, .. }: Target) -> Result<()> {
    let store = connect::existing_store(protectable(&store.url()?)?, &Namespace::default()).await?;
    let was_protected = store.admin().unprotect(&table).await?;
    let state = if was_protected { "is no longer" } else { "was not" };
    output::say(format_args!("{table} {state} protected"))
}

fn protectable(url: &Url) -> Result<&Url> {
    if !matches!(url.scheme(), Scheme::Postgres | Scheme::MySql) {
        return Err(Error::invalid(format!(
            "tables can be protected on Postgres and MySQL, not at {url}"
        )));
    }
    Ok(url)
}
