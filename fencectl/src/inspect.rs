//! `list` and `status`.

use std::time::SystemTime;

use lock_core::{Holder, Holding, Kind, Locks, Name, Result, Role, Status};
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
    /// The lock, semaphore or read-write lock
    name: String,
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    store: OptionalStoreArg,
    /// Print a line now, and one at each change of holder
    #[arg(long)]
    watch: bool,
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
    output::table([header].into_iter().chain(found.iter().flat_map(rows)))
}

pub async fn status(args: StatusArgs) -> Result<()> {
    let name = Name::new(&args.name)?;
    let service = args.locks.service(args.store.url()?.as_slice())?;
    if args.watch {
        return service.with(async |locks| watch(locks, &name, args.json).await).await;
    }
    let status = service.with(async |locks| locks.admin().status(name).await).await?;
    if args.json {
        return output::json(&to_json(&status));
    }
    let mut rows = vec![("name", status.name.to_string())];
    if status.kind != Kind::Lock {
        rows.push(("kind", status.kind.to_string()));
    }
    rows.push(("state", if status.holdings.is_empty() { "free" } else { "held" }.into()));
    for holding in &status.holdings {
        let Holding { holder, number, age, .. } = holding;
        let role = role(holding).map(|role| format!(", as {role}")).unwrap_or_default();
        let holder = describe(holder) + &role;
        rows.extend([
            ("holder", holder),
            ("token", number.to_string()),
            ("age", output::age(*age)),
        ]);
    }
    rows.push(("waiters", status.waiters.len().to_string()));
    rows.extend(status.waiters.iter().map(|waiter| ("", describe(waiter))));
    output::table(rows.into_iter().map(|(field, value)| [field.into(), value]))
}

/// Once it has printed a line, it outlasts an outage.
async fn watch(locks: &Locks, name: &Name, as_json: bool) -> Result<()> {
    let (mut changes, mut has_begun) = (locks.admin().watch(name), false);
    while !output::is_unread()
        && let Some(change) = changes.next().await
    {
        let mut uses = match change {
            Ok(uses) => uses,
            Err(error) if has_begun && error.kind().is_transient() => {
                output::note(format_args!("cannot see {name:?} for now: {error}"));
                continue;
            }
            Err(error) => return Err(error),
        };
        has_begun = true;
        if uses.is_empty() {
            uses.push(Status::free(name.clone()));
        }
        for status in &uses {
            if as_json { output::json(&to_json(status)) } else { output::say(line(status)) }?;
        }
    }
    Ok(())
}

/// A process in a few words.
pub fn describe(Holder { host, process, label }: &Holder) -> String {
    let label = if label.is_empty() { String::new() } else { format!(" ({label})") };
    format!("process {process} on {host}{label}")
}

fn role(holding: &Holding) -> Option<String> {
    match holding.role {
        Role::Permit(index) => Some(format!("permit {index}")),
        Role::Reader => Some("reader".into()),
        Role::Writer => Some("writer".into()),
        _ => None,
    }
}

fn line(status: &Status) -> String {
    let held = |holding: &Holding| {
        let role = role(holding).map(|role| role + ", ").unwrap_or_default();
        format!("{role}token {}, {}", holding.number, describe(&holding.holder))
    };
    let holders: Vec<_> = status.holdings.iter().map(held).collect();
    let state =
        if holders.is_empty() { "free".into() } else { format!("held: {}", holders.join("; ")) };
    format!("{}  {}  {state}", humantime::format_rfc3339_millis(SystemTime::now()), status.name)
}

/// A lock is one row. A recipe has a further one for each holder.
fn rows(status: &Status) -> Vec<[String; 7]> {
    let row = |name: String, holding: Option<&Holding>, waiters: String| match holding {
        Some(Holding { holder: Holder { host, process, label }, number, age, .. }) => {
            let (number, age, process) =
                (number.to_string(), output::age(*age), process.to_string());
            [name, number, age, waiters, host.clone(), process, label.clone()]
        }
        None => [&*name, "-", "-", &waiters, "-", "-", "-"].map(String::from),
    };
    let (Status { name, kind, holdings, .. }, waiters) = (status, status.waiters.len().to_string());
    if *kind == Kind::Lock {
        return vec![row(name.to_string(), holdings.first(), waiters)];
    }
    let holder = |it| row(format!("  {}", role(it).unwrap_or_default()), Some(it), "-".into());
    let whole = row(format!("{name} ({kind})"), None, waiters);
    [whole].into_iter().chain(holdings.iter().map(holder)).collect()
}

fn to_json(status: &Status) -> Value {
    // A number is a string, because it can pass 2^53.
    let grant = |holding: Option<&Holding>| {
        json!({
            "holder": holding.map(|holding| &holding.holder),
            "number": holding.map(|holding| holding.number.to_string()),
            "age_seconds": holding.map(|holding| holding.age.as_secs_f64()),
        })
    };
    let with_role = |holding| {
        let mut grant = grant(Some(holding));
        grant["role"] = json!(role(holding));
        grant
    };
    let mut whole = grant(status.holding.as_ref());
    whole["name"] = json!(status.name);
    whole["kind"] = json!(status.kind.to_string());
    whole["holders"] = status.holdings.iter().map(with_role).collect();
    whole["waiters"] = json!(status.waiters);
    whole
}
