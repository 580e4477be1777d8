//! The Lua scripts.

use std::sync::LazyLock;

use redis::Cmd;

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
    /// Whether it writes, and so has to reach the replicas.
    pub writes: bool,
}

macro_rules! script {
    ($flags:literal, $file:literal) => {{
        const SOURCE: &str =
            concat!("#!lua", $flags, "\n", include_str!("lua/prelude.lua"), include_str!($file));
        Script {
            source: SOURCE,
            hash: LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned()),
            writes: !matches!($flags.as_bytes(), b" flags=no-writes"),
        }
    }};
}

// A full server still lets a holder claim and delete, and an operator revoke and prune.
pub(super) static ADVANCE: Script = script!(" flags=allow-oom", "lua/advance.lua");
pub(super) static COMMIT: Script = script!("", "lua/commit.lua");
pub(super) static COMMIT_REMOVALS: Script = script!(" flags=allow-oom", "lua/commit.lua");
pub(super) static HIGHEST: Script = script!(" flags=no-writes", "lua/highest.lua");
pub(super) static PRIVILEGES: Script = script!(" flags=no-writes", "lua/privileges.lua");
pub(super) static PRUNE: Script = script!(" flags=allow-oom", "lua/prune.lua");
pub(super) static READ: Script = script!(" flags=no-writes", "lua/read.lua");

impl Script {
    /// The command up to its number of keys. `cached` sends its hash instead of its text.
    pub fn command(&self, cached: bool) -> Cmd {
        let mut command = Cmd::with_capacity(32, 512);
        match cached {
            true => command.arg("EVALSHA").arg(&*self.hash),
            false => command.arg("EVAL").arg(self.source),
        };
        command
    }
}
