//! What an operator should know about the cluster.

use etcd_client::{Compare, CompareOp, GetOptions, Txn, TxnOp};

use super::connection::Connection;
use super::error::{MAKE_ROOM, is_full};
use crate::{ErrorKind, Finding, Result};

/// etcd's default storage quota. Before 3.6 it does not report the real one.
const DEFAULT_QUOTA: i64 = 2 << 30;

/// More than a few minutes of heavy use, and at some hundred bytes each well within that quota.
const LONG_HISTORY: i64 = 1_000_000;

pub(super) async fn check(
    connection: &Connection,
    root: &str,
    revision: i64,
) -> Result<Vec<Finding>> {
    let full = refuses_writes(connection, root).await?;
    let mut findings = Vec::from_iter(privileges(connection, root).await?);
    findings.push(compaction(connection, root, revision).await?);
    if full {
        let detail = "etcd is at its storage quota, and takes no lease, lock or commit";
        let remedy = MAKE_ROOM.replace("REVISION", &revision.to_string());
        findings.push(Finding::problem("storage", detail, remedy));
    }
    match cluster(connection, full).await {
        Ok(more) => findings.extend(more),
        Err(error) if error.kind() == ErrorKind::Invalid => findings.push(Finding::warning(
            "replicas",
            "this user may not see the members or their status",
            "run the check as a user with the root role",
        )),
        Err(error) => return Err(error),
    }
    Ok(findings)
}

/// Has etcd judge `write` without carrying it out: privileges and the quota apply to a branch that
/// is not taken, too.
async fn rehearse(connection: &Connection, root: &str, write: TxnOp) -> Result<()> {
    let never = Compare::version(root, CompareOp::Less, 0);
    connection.repeatable(Txn::new().when([never]).and_then([write])).await.map(drop)
}

/// The status would tell as well, but a user who is not root may be refused that.
async fn refuses_writes(connection: &Connection, root: &str) -> Result<bool> {
    match rehearse(connection, root, TxnOp::put(root, "", None)).await {
        Err(error) if is_full(&error) => Ok(true),
        Err(error) if error.kind() != ErrorKind::Invalid => Err(error),
        _ => Ok(false),
    }
}

/// `None` if etcd is too full to tell.
async fn privileges(connection: &Connection, root: &str) -> Result<Option<Finding>> {
    let all = etcd_client::DeleteOptions::new().with_prefix().with_prev_key();
    match rehearse(connection, root, TxnOp::delete(root, Some(all))).await {
        Ok(()) => Ok(Some(Finding::ok("privileges", format!("may read and write {root}")))),
        Err(error) if is_full(&error) => Ok(None),
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(Some(Finding::problem(
            "privileges",
            format!("may not read and write all of {root}"),
            format!("etcdctl role grant-permission ROLE --prefix readwrite {root}"),
        ))),
        Err(error) => Err(error),
    }
}

async fn compaction(connection: &Connection, root: &str, revision: i64) -> Result<Finding> {
    let is_long = connection.call(|client| {
        let (mut kv, old) = (client.kv_client(), revision - LONG_HISTORY);
        let then = GetOptions::new().with_revision(old);
        // Reading a compacted revision is an error.
        async move { Ok(old > 0 && kv.get(root, Some(then)).await.is_ok()) }
    });
    Ok(match is_long.await? {
        false => Finding::ok("compaction", format!("under {LONG_HISTORY} revisions are kept")),
        true => Finding::warning(
            "compaction",
            format!("over {LONG_HISTORY} revisions are kept, and every write adds to them"),
            "start etcd with --auto-compaction-mode=periodic --auto-compaction-retention=5m",
        ),
    })
}

/// Leaves the storage out if it has been reported as `full`.
async fn cluster(connection: &Connection, full: bool) -> Result<Vec<Finding>> {
    let asked = connection.call(|client| {
        let mut client = client.clone();
        async move { Ok((client.status().await?, client.member_list().await?)) }
    });
    let (status, members) = asked.await?;

    let version = status.version();
    let mut alarms = status.errors().to_vec();
    alarms.retain(|alarm| !(full && alarm.contains("NOSPACE")));
    let durability = match &alarms[..] {
        [] => Finding::ok("durability", format!("etcd {version} commits to a majority's disks")),
        alarms => Finding::problem(
            "durability",
            format!("etcd {version} reports {}", alarms.join("; ").escape_debug()),
            "mend the cause, then run `etcdctl alarm disarm`",
        ),
    };

    let voters = members.members().iter().filter(|member| !member.is_learner()).count();
    let detail = format!("voting members: {voters}");
    let replicas = match voters {
        3.. => Finding::ok("replicas", detail),
        _ => Finding::warning("replicas", detail, "run three, so that one may fail"),
    };

    if full {
        return Ok(vec![durability, replicas]);
    }
    let quota = Some(status.db_size_quota()).filter(|&quota| quota > 0).unwrap_or(DEFAULT_QUOTA);
    let detail = format!("the database takes {} MiB", status.db_size() >> 20);
    let storage = match status.db_size() < quota / 5 * 4 {
        true => Finding::ok("storage", detail),
        false => Finding::warning(
            "storage",
            detail,
            "compact and defragment it, or check that --quota-backend-bytes leaves room",
        ),
    };
    Ok(vec![durability, replicas, storage])
}
