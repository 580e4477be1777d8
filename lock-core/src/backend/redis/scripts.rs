//! The Lua scripts, and the keys that they work on.

use std::sync::LazyLock;

use redis::Cmd;

use crate::Namespace;

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

macro_rules! scripts {
    ($($name:ident = $file:literal;)*) => {$(
        pub(super) static $name: Script = {
            const SOURCE: &str = concat!(include_str!("lua/prelude.lua"), include_str!($file));
            let hash = || redis::Script::new(SOURCE).get_hash().to_owned();
            Script { source: SOURCE, hash: LazyLock::new(hash) }
        };
    )*};
}

scripts! {
    ENTRIES = "lua/entries.lua";
    EXCHANGE = "lua/exchange.lua";
    INSPECT = "lua/inspect.lua";
    OPEN = "lua/open.lua";
    RAISE = "lua/raise.lua";
    REMOVE = "lua/remove.lua";
    RENEW = "lua/renew.lua";
    SWEEP = "lua/sweep.lua";
    WANTED = "lua/wanted.lua";
}

/// What a script takes in place of a lease id when it is about none.
pub(super) const NO_LEASE: &str = "";

impl Script {
    /// The command up to the script's own arguments. `cached` sends its hash instead of its text.
    pub fn command(&self, keys: &Keys, cached: bool) -> Cmd {
        let mut command = Cmd::with_capacity(16, 512);
        match cached {
            true => command.arg("EVALSHA").arg(&*self.hash),
            false => command.arg("EVAL").arg(self.source),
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
