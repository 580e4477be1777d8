//! Statements with their values written in.
//!
//! Bound values take several messages, and their statement belongs to one server connection. Text
//! is one message, which the server has either whole or not at all, and it passes through any pooler.
//! Nothing here needs escaping: a namespace is letters, digits, `-` and `_`, and the rest is hex.

use super::driver::Arg;
use crate::backend::Op;

/// How a database writes what `$now`, a byte string and a batch of ops stand for.
pub(super) struct Syntax {
    pub now: &'static str,
    /// What goes before and after the hex digits.
    pub bytes: (&'static str, &'static str),
    pub ops: fn(&[Op]) -> String,
}

impl Syntax {
    pub fn render(&self, sql: &str, args: &[Arg<'_>]) -> String {
        let numbered = args.iter().zip(1..);
        numbered.fold(sql.replace("$now", self.now), |sql, (arg, n)| {
            sql.replace(&format!("${n}"), &self.literal(*arg))
        })
    }

    /// `args` between commas.
    #[cfg(feature = "postgres")]
    pub fn list(&self, args: &[Arg<'_>]) -> String {
        args.iter().map(|arg| self.literal(*arg)).collect::<Vec<_>>().join(", ")
    }

    fn literal(&self, arg: Arg<'_>) -> String {
        match arg {
            Arg::Integer(integer) => integer.to_string(),
            Arg::Bytes(bytes) => [self.bytes.0, &hex::encode(bytes), self.bytes.1].concat(),
            Arg::Namespace(namespace) => format!("'{}'", namespace.as_str()),
            Arg::Ops(ops) => (self.ops)(ops),
        }
    }
}
