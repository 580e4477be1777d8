//! The server settings that the locks depend on.

use std::collections::HashMap;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, InfoDict};

use super::error::{Refusal, classify, code};
use super::primary::info;
use super::replicas::Listing;
use super::runner::Runner;
use super::scripts::{NO_LEASE, PRIVILEGES};
use crate::{Finding, Result};

pub(super) async fn findings(admin: &Runner) -> Result<Vec<Finding>> {
    let primary = &admin.primary;
    let mut wire = primary.connect(&AsyncConnectionConfig::new()).await?.wire;
    let info = info(&mut wire, &["memory", "persistence", "replication"]).await?;
    // Hosted servers often withhold CONFIG.
    let config = redis::cmd("CONFIG").arg("GET").arg("appendfsync").query_async(&mut wire).await;
    let config: HashMap<String, String> = config.unwrap_or_default();
    Ok(vec![
        privileges(admin).await?,
        writes(&mut wire).await?,
        durability(&info, config.get("appendfsync")),
        eviction(&info),
        replicas(Listing::read(&info)?.online.len(), primary.settings.replicas),
    ])
}

async fn privileges(admin: &Runner) -> Result<Finding> {
    let args = (NO_LEASE, admin.primary.settings.may_wait());
    match admin.run(&PRIVILEGES, args).await {
        Ok(()) => {
            Ok(Finding::ok("privileges", "the user may run every command that locking needs"))
        }
        Err(error) if code(&error) == Some("NOPERM") => Ok(Finding::problem(
            "privileges",
            error.to_string(),
            "to take locks, give the user the ACL rules in docs/backends/redis.md",
        )),
        Err(error) => Err(error),
    }
}

/// A script with a `#!` line counts as one that writes, so the server refuses this empty one
/// whenever it would refuse a lock.
pub(super) async fn writes(wire: &mut MultiplexedConnection) -> Result<Finding> {
    let Err(error) = redis::cmd("EVAL").arg(("#!lua\nreturn", 0)).exec_async(wire).await else {
        return Ok(Finding::ok("writes", "the server takes writes"));
    };
    match (Refusal::of(&error), error.code()) {
        (Some(refusal), _) => Ok(Finding::problem("writes", refusal.cause, refusal.remedy)),
        (None, Some("NOPERM")) => {
            let detail = "this user cannot find out whether the server takes writes";
            Ok(Finding::warning("writes", detail, "allow it EVAL"))
        }
        (None, _) => Err(classify(error)),
    }
}

fn durability(info: &InfoDict, fsync: Option<&String>) -> Finding {
    let detail = match (info.get("aof_enabled"), fsync.map(String::as_str)) {
        (Some(1), Some("always")) => {
            return Finding::ok("durability", "each grant is on disk before it is answered");
        }
        (Some(1), Some(fsync)) => format!("with appendfsync {fsync}, a power cut can lose locks"),
        (Some(1), None) => "appendonly is on, but this user cannot read appendfsync".to_owned(),
        _ => "appendonly is off, so a restart can lose locks".to_owned(),
    };
    Finding::warning("durability", detail, "set `appendonly yes` and `appendfsync always`")
}

fn eviction(info: &InfoDict) -> Finding {
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    // No key of ours has an expiry, so the volatile policies pass them by.
    if policy.starts_with("allkeys") && info.get("maxmemory") != Some(0_u64) {
        let detail = format!("maxmemory-policy {policy} can evict a held lock");
        Finding::problem("eviction", detail, "set `maxmemory-policy noeviction`")
    } else {
        Finding::ok("eviction", "the server does not evict locks")
    }
}

fn replicas(online: usize, wanted: Option<usize>) -> Finding {
    match wanted.unwrap_or(online.min(1)) {
        needed if needed > online => Finding::problem(
            "replicas",
            format!("a grant needs {needed}, and the primary has {online}"),
            "bring the replicas back, or lower `replicas` in the URL",
        ),
        0 if online > 0 => Finding::warning(
            "replicas",
            "grants do not wait for a replica, so a failover can lose them",
            "remove `replicas=0` from the URL",
        ),
        0 => Finding::warning(
            "replicas",
            "the primary has no replica online, so the locks go down with it",
            "add one, under Sentinel or in a Cluster",
        ),
        needed => Finding::ok("replicas", format!("a grant waits for {needed} of {online}")),
    }
}
