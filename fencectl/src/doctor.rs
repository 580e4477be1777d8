//! `doctor`.

use std::time::Duration;

use fenced_store::{AnyDb, Fenced, Store};
use lock_core::{Error, ErrorKind, Finding, Locks, Namespace, Result, Severity, Url};
use serde_json::json;

use crate::connect::{self, LocksArg, OptionalStoreArg, Service};
use crate::{exit, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    store: OptionalStoreArg,
    /// The TTL that your services ask for
    #[arg(long, value_name = "DUR", default_value = "30s", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

/// The findings so far, each with the half that it is about.
#[derive(Default)]
struct Report(Vec<(&'static str, Finding)>);

pub async fn doctor(args: Args) -> Result<u8> {
    let store = args.store.url()?;
    let service = args.locks.service(store.as_slice())?;
    let mut report = Report::default();

    // Whatever only reads comes first: it works on a server that is full.
    let locks = check_locks(&mut report, &service, args.ttl).await;
    let store = match &store {
        Some(url) => check_store(&mut report, url, &service.namespace).await,
        None => None,
    };
    if let Some(locks) = locks {
        if report.add("locks", "locking", probe(&locks).await.map(Some)) {
            let is_ttl = |finding: &Finding| finding.topic == "ttl";
            let findings = locks.admin().check().await;
            report.add("locks", "ttl", findings.map(|all| all.into_iter().find(is_ttl)));
        }
        if let Some(store) = store {
            let fenced = Fenced::new(locks.clone(), store);
            report.add("store", "tokens", fenced.admin().check_tokens().await.map(Some));
        }
        connect::close(&locks).await;
    }

    report.print(args.json)?;
    let failed = report.0.iter().any(|(_, finding)| finding.severity == Severity::Problem);
    Ok(if failed { exit::FAILURE } else { 0 })
}

async fn check_locks(report: &mut Report, service: &Service, ttl: Duration) -> Option<Locks> {
    let settings = Locks::builder().label("fencectl doctor").ttl(ttl).create(false).lazy(true);
    let reach = async {
        let locks = service.connect(settings).await?;
        locks.admin().status("fencectl/doctor").await.map(|_| locks)
    };
    let locks = report.reached("locks", &service.url, reach.await)?;
    report.add("locks", "settings", locks.admin().check().await);
    Some(locks)
}

/// Using a lock is the one sure test of the privileges for it.
async fn probe(locks: &Locks) -> Result<Finding> {
    let name = format!("fencectl/doctor/{:032x}", locks.runtime().random());
    locks.try_lock(name).await?.release().await?;
    let detail = format!("took and released a lock in the namespace {:?}", locks.namespace());
    Ok(Finding::ok("locking", detail))
}

async fn check_store(
    report: &mut Report,
    url: &Url,
    namespace: &Namespace,
) -> Option<Store<AnyDb>> {
    let Some(store) =
        report.reached("store", url, connect::unchanged_store(url, namespace).await)?
    else {
        let detail = "the store is that of an earlier release, so nothing more was checked";
        let remedy = "apply `fencectl schema`, or start an upgraded service, and check again";
        report.0.push(("store", Finding::warning("version", detail, remedy)));
        return None;
    };
    report.add("store", "settings", store.admin().check().await);
    Some(store)
}

impl Report {
    fn reached<T>(&mut self, part: &'static str, url: &Url, client: Result<T>) -> Option<T> {
        let reached = client.as_ref().map(|_| Some(Finding::ok("connection", url.to_string())));
        self.add(part, "connection", reached.map_err(Error::clone));
        client.ok()
    }

    /// Adds what a check found. One that could not be made is itself a problem, and gives `false`.
    fn add(
        &mut self,
        part: &'static str,
        topic: &'static str,
        found: Result<impl IntoIterator<Item = Finding>>,
    ) -> bool {
        let was_made = found.is_ok();
        match found {
            Ok(findings) => self.0.extend(findings.into_iter().map(|finding| (part, finding))),
            Err(error) => {
                let remedy = match (error.kind(), topic) {
                    (ErrorKind::Unavailable, _) if is_at_connection_limit(&error) => {
                        "close other clients, or raise the limit on connections that it names"
                    }
                    (ErrorKind::Unavailable, "connection") => {
                        "check the address, the network and the server"
                    }
                    (ErrorKind::Invalid, _) | (_, "connection") => {
                        "check the URL, the login and its privileges (for SQL, see `fencectl schema`)"
                    }
                    _ => "the server was reached: act on its message, and see whether it is full",
                };
                self.0.push((part, Finding::problem(topic, error.to_string(), remedy)));
            }
        }
        was_made
    }

    fn print(&self, as_json: bool) -> Result<()> {
        if as_json {
            let object = |(part, finding): &(&str, Finding)| {
                let Finding { topic, detail, remedy, .. } = finding;
                let severity = word(finding.severity);
                json!({
                    "severity": severity, "part": part, "topic": topic,
                    "detail": detail, "remedy": remedy,
                })
            };
            return output::json(&self.0.iter().map(object).collect());
        }
        output::table(self.0.iter().flat_map(|(part, finding)| {
            let found = [word(finding.severity), part, finding.topic, &finding.detail];
            let mend = |remedy| ["", "", "", &format!("to mend: {remedy}")].map(String::from);
            [found.map(String::from)].into_iter().chain(finding.remedy.as_ref().map(mend))
        }))
    }
}

/// In the words of Postgres and MySQL, of MySQL for an account, and of Redis.
fn is_at_connection_limit(error: &Error) -> bool {
    let text = error.to_string().to_lowercase();
    ["too many c", "connection slots", "_connections", "maxclients"]
        .iter()
        .any(|it| text.contains(it))
}

fn word(severity: Severity) -> &'static str {
    match severity {
        Severity::Ok => "ok",
        Severity::Warning => "warning",
        Severity::Problem => "problem",
    }
}
