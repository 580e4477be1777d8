//! The Lua scripts, and the keys that they work on.

use std::sync::LazyLock;

use redis::Cmd;

use crate::Namespace;

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

/// Each script is the header and its files. In brackets is its number of ops, if it takes any.
macro_rules! scripts {
    ($($name:ident $([$ops:literal])? = $($file:literal),+;)*) => {$(
        pub(super) static $name: Script = {
            const SOURCE: &str = concat!(
                "local ops = ", $($ops, " + ",)? "0\n",
                include_str!("lua/header.lua"),
                $(include_str!(concat!("lua/", $file, ".lua"))),+
            );
            let hash = || redis::Script::new(SOURCE).get_hash().to_owned();
            Script { source: SOURCE, hash: LazyLock::new(hash) }
        };
    )*};
}

// `REMOVE` and `SWEEP` begin with a deletion, so they too work on a full server.
scripts! {
    ENTRIES = "prelude", "entries";
    EXCHANGE["#ARGV[2]"] = "uncontended", "prelude", "exchange";
    EXCHANGE_IF_FULL["#ARGV[2]"] = "prelude", "even_if_full", "exchange";
    INSPECT = "prelude", "read_only", "inspect";
    OPEN = "prelude", "privileges", "open";
    PRIVILEGES = "privileges";
    RAISE = "even_if_full", "raise";
    REMOVE = "prelude", "remove";
    RENEW = "prelude", "even_if_full", "renew";
    SWEEP = "prelude", "sweep";
    WANTED = "prelude", "wanted";
    POSITION = "prelude", "read_only", "position";
}

/// What a script takes in place of a lease id when it is about none.
pub(super) const NO_LEASE: &str = "";

/// A script, and the commands that run it.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Plain(&'static Script),
    /// For an account that may only read the keys.
    ReadOnly(&'static Script),
}

impl From<&'static Script> for Call {
    fn from(script: &'static Script) -> Self {
        Self::Plain(script)
    }
}

impl Call {
    /// The command up to the script's own arguments. `cached` sends its hash instead of its text.
    pub fn command(self, keys: &Keys, cached: bool) -> Cmd {
        let mut command = Cmd::with_capacity(16, 512);
        match (self, cached) {
            (Self::Plain(script), true) => command.arg("EVALSHA").arg(&*script.hash),
            (Self::Plain(script), false) => command.arg("EVAL").arg(script.source),
            (Self::ReadOnly(script), true) => command.arg("EVALSHA_RO").arg(&*script.hash),
            (Self::ReadOnly(script), false) => command.arg("EVAL_RO").arg(script.source),
        };
        command.arg(4).arg(&keys.locks).arg(&keys.leases).arg(&keys.lease).arg(&keys.queue);
        command
    }
}

/// A namespace's keys. They share the first hash tag, so braces in a lock's name have no effect.
///
/// `lease` and `queue` are prefixes, and never exist as keys. Declaring them makes a Cluster turn
/// a script away while the slot migrates, where it would otherwise fail halfway on a moved key.
pub(super) struct Keys {
    pub locks: String,
    pub leases: String,
    pub lease: String,
    pub queue: String,
}

impl Keys {
    pub fn new(namespace: &Namespace) -> Self {
        let key = |suffix| format!("fenced:{{{}}}:{suffix}", namespace.as_str());
        Self {
            locks: key("locks"),
            leases: key("leases"),
            lease: key("lease:"),
            queue: key("queue:"),
        }
    }
}
