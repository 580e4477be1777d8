//! What a client can find out about the ensemble's set-up.

use zookeeper_client::{self as zk, AuthId, CreateMode, Permission};

use super::session::Session;
use super::{classify, found};
use crate::{Finding, Result};

pub(super) async fn findings(session: &Session) -> Result<Vec<Finding>> {
    let durability = Finding::ok(
        "durability",
        "ZooKeeper logs a write to disk before it answers, unless forceSync is off, which a \
         client cannot see",
    );
    Ok(vec![
        durability,
        replicas(session).await?,
        privileges(session).await?,
        access(session).await?,
    ])
}

async fn replicas(session: &Session) -> Result<Finding> {
    let config = match session.client.get_config().await {
        Err(zk::Error::NoAuth) => {
            let remedy = "allow this user to read /zookeeper/config";
            return Ok(Finding::warning("replicas", "the ensemble's size is hidden", remedy));
        }
        config => found(config)?.map(|(data, _)| data).unwrap_or_default(),
    };
    let config = String::from_utf8_lossy(&config);
    let votes = |line: &&str| line.starts_with("server.") && !line.contains(":observer");
    let voters = config.lines().filter(votes).count().max(1);
    Ok(if voters >= 3 {
        Finding::ok("replicas", format!("{voters} servers vote"))
    } else {
        let detail = format!("with {voters} voting server(s), losing one stops all locking");
        Finding::warning("replicas", detail, "run an ensemble of three or five servers")
    })
}

/// Tries each kind of write that locking needs, in one transaction that leaves nothing.
async fn privileges(session: &Session) -> Result<Finding> {
    // No encoded name has a dot.
    let probe = format!("{}/.probe", session.layout.locks);
    let mut write = session.client.new_multi_writer();
    write.add_create(&probe, &[], &session.options(CreateMode::Container)).map_err(classify)?;
    write.add_set_data(&probe, &[], None).map_err(classify)?;
    write.add_delete(&probe, None).map_err(classify)?;
    match write.commit().await.map_err(zk::Error::from) {
        Ok(_) => Ok(Finding::ok("privileges", "this user may create, write and delete locks")),
        Err(zk::Error::NoAuth) => Ok(Finding::problem(
            "privileges",
            "this user may not create, write and delete locks",
            format!("grant it cdrwa on {:?} and below, with `setAcl -R`", session.layout.root),
        )),
        Err(error) => Err(classify(error)),
    }
}

async fn access(session: &Session) -> Result<Finding> {
    let root = &session.layout.root;
    let (acl, _) = session.client.get_acl(root).await.map_err(classify)?;
    let mut public = acl.iter().filter(|entry| *entry.auth_id() == AuthId::anyone());
    Ok(if public.any(|entry| entry.permission() != Permission::READ) {
        Finding::warning(
            "access",
            "anyone who can reach ZooKeeper may change these locks",
            format!(
                "put user:password in every client's URL, then close {root:?} with `setAcl -R`"
            ),
        )
    } else {
        Finding::ok("access", "only the users in the namespace's ACL may change these locks")
    })
}
