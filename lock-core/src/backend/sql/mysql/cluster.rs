//! Clusters in which more than one node takes writes.
//!
//! Row locks do not span their nodes, and no client can tell which node the others use. So one node
//! can accept a renewal while another, which has not applied it yet, hands the name on. The two
//! write different rows, and both commit.

use std::collections::BTreeMap;

use crate::{Error, Result};

/// Fails if the server's `variables` make it a member of one.
pub(super) fn refuse_multi_primary(variables: &BTreeMap<String, String>) -> Result<()> {
    let value = |name| variables.get(name).map_or("", String::as_str);
    let cluster = if value("wsrep_on") == "ON" && !matches!(value("wsrep_provider"), "" | "none") {
        "a Galera cluster"
    } else if value("group_replication_single_primary_mode") == "OFF"
        && !value("group_replication_group_name").is_empty()
    {
        "a multi-primary replication group"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "the server is a node of {cluster}, where two nodes can grant one lock at once: \
         keep the locks on a server with a single primary, or on another back end"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_refused(variables: &[(&str, &str)]) -> bool {
        let owned = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        refuse_multi_primary(&owned.collect()).is_err()
    }

    #[test]
    fn only_a_member_with_several_primaries_is_refused() {
        let (group, single) =
            ("group_replication_group_name", "group_replication_single_primary_mode");
        assert!(is_refused(&[("wsrep_on", "ON"), ("wsrep_provider", "libgalera_smm.so")]));
        assert!(is_refused(&[(group, "a"), (single, "OFF")]));
        assert!(!is_refused(&[("wsrep_on", "ON"), ("wsrep_provider", "none")]));
        assert!(!is_refused(&[(group, "a"), (single, "ON")]));
        assert!(!is_refused(&[(group, ""), (single, "OFF")]));
    }
}
