//! The server settings that the guard depends on.

use std::collections::HashMap;

use lock_core::for_store::RedisState;
use redis::InfoDict;

use super::scripts::PRIVILEGES;
use super::shard::Shard;
use crate::{Error, Finding, Result};

/// Without its fences a store would let any old token claim again. They have no expiry, so the
/// volatile policies pass them by.
pub(super) fn refuse_eviction(memory: &InfoDict) -> Result<()> {
    let policy: Option<String> = memory.get("maxmemory_policy");
    let policy = policy.as_deref().unwrap_or("(not shown)");
    let spares = policy == "noeviction" || policy.starts_with("volatile-");
    if spares || memory.get("maxmemory") == Some(0_u64) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "with maxmemory-policy {policy}, Redis can evict the fences: set `maxmemory-policy noeviction`"
    )))
}

pub(super) async fn findings(shard: &Shard) -> Result<Vec<Finding>> {
    let RedisState { writes, replicas: online, wanted } = shard.primary.state().await?;
    let persistence = shard.query(redis::cmd("INFO").arg("persistence")).await?;
    // Hosted servers often withhold CONFIG.
    let config = shard.query(redis::cmd("CONFIG").arg("GET").arg("appendfsync")).await;
    let config: HashMap<String, String> = config.unwrap_or_default();
    Ok(vec![
        privileges(shard).await?,
        writes,
        durability(&persistence, config.get("appendfsync")),
        // Otherwise it would have been refused.
        Finding::ok("eviction", "the server does not evict fences"),
        replicas(online, wanted),
    ])
}

async fn privileges(shard: &Shard) -> Result<Finding> {
    let missing: Vec<String> = shard.run(&PRIVILEGES, shard.primary.may_wait()).await?;
    Ok(match missing.is_empty() {
        true => Finding::ok("privileges", "the user may run every command that the guard needs"),
        false => Finding::problem(
            "privileges",
            format!("the user cannot run {}", missing.join(", ")),
            "give it the ACL rules in docs/stores/redis.md",
        ),
    })
}

fn durability(info: &InfoDict, fsync: Option<&String>) -> Finding {
    let detail = match (info.get("aof_enabled"), fsync.map(String::as_str)) {
        (Some(1), Some("always")) => {
            return Finding::ok("durability", "claims and commits are flushed to disk");
        }
        (Some(1), Some(fsync)) => format!("with appendfsync {fsync}, a power cut can lose commits"),
        (Some(1), None) => "this user cannot read appendfsync, so commits may be unflushed".into(),
        _ => "appendonly is off, so a restart can lose commits, and their fences".into(),
    };
    Finding::warning("durability", detail, "set `appendonly yes` and `appendfsync always`")
}

fn replicas(online: usize, wanted: Option<usize>) -> Finding {
    let needed = wanted.unwrap_or(online.min(1));
    let detail = format!("a commit waits for {needed} of {online} replicas");
    if needed > online {
        Finding::problem("replicas", detail, "bring them back, or lower `replicas` in the URL")
    } else if needed < online {
        let detail = format!("{detail}, and promoting another can lose it");
        Finding::warning("replicas", detail, format!("put `replicas={online}` in the URL"))
    } else {
        Finding::ok("replicas", detail)
    }
}
