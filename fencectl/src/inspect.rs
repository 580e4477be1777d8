//! `list` and `status`.

use lock_core::{Holder, Name, Result, Status};
use serde_json::{Value, json};

use crate::connect::{LocksArg, OptionalStoreArg};
use crate::output;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only the names that start with this
    prefix: Option<String>,
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    store: OptionalStoreArg,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    /// The lock
    name: String,
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    store: OptionalStoreArg,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub async fn list(args: ListArgs) -> Result<()> {
    let prefix = args.prefix.unwrap_or_default();
    let found = args
        .locks
        .service(args.store.url()?.as_slice())?
        .with(async |locks| locks.admin().list(&prefix).await)
        .await?;
    if args.json {
        return output::json(&found.iter().map(to_json).collect());
    }
    let header = ["NAME", "TOKEN", "AGE", "WAITERS", "HOST", "PROCESS", "LABEL"].map(String::from);
    output::table([header].into_iter().chain(found.iter().map(row)))
}

pub async fn status(args: StatusArgs) -> Result<()> {
    let name = Name::new(&args.name)?;
    let status = args
        .locks
        .service(args.store.url()?.as_slice())?
        .with(async |locks| locks.admin().status(name).await)
        .await?;
    if args.json {
        return output::json(&to_json(&status));
    }
    let mut rows = vec![("name", status.name.to_string())];
    match &status.holding {
        Some(holding) => rows.extend([
            ("state", "held".into()),
            ("holder", describe(&holding.holder)),
            ("token", holding.number.to_string()),
            ("age", output::age(holding.age)),
        ]),
        None => rows.push(("state", "free".into())),
    }
    rows.push(("waiters", status.waiters.len().to_string()));
    rows.extend(status.waiters.iter().map(|waiter| ("", describe(waiter))));
    output::table(rows.into_iter().map(|(field, value)| [field.into(), value]))
}

/// A process in a few words.
pub fn describe(Holder { host, process, label }: &Holder) -> String {
    let label = if label.is_empty() { String::new() } else { format!(" ({label})") };
    format!("process {process} on {host}{label}")
}

fn row(status: &Status) -> [String; 7] {
    let [number, age, host, process, label] = match &status.holding {
        Some(holding) => {
            let Holder { host, process, label } = holding.holder.clone();
            [holding.number.to_string(), output::age(holding.age), host, process.to_string(), label]
        }
        None => ["-"; 5].map(String::from),
    };
    [status.name.to_string(), number, age, status.waiters.len().to_string(), host, process, label]
}

fn to_json(status: &Status) -> Value {
    let holding = status.holding.as_ref();
    json!({
        "name": status.name,
        "holder": holding.map(|holding| &holding.holder),
        // A string, because it can pass 2^53.
        "number": holding.map(|holding| holding.number.to_string()),
        "age_seconds": holding.map(|holding| holding.age.as_secs_f64()),
        "waiters": status.waiters,
    })
}
