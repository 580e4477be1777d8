//! Many values as one literal, which the server reads much faster than a list of them.

use crate::backend::Op;
use crate::backend::sql::driver::word;

/// Three arguments: the actions, the names and the grants.
pub(super) fn ops(ops: &[Op]) -> String {
    let actions: Vec<_> = ops.iter().map(|op| word(op.action)).collect();
    let names = bytes(ops.iter().map(|op| op.name.as_bytes()));
    let grants = bytes(ops.iter().map(|op| &op.grant.as_bytes()[..]));
    format!("'{{{}}}'::text[], {names}, {grants}", actions.join(","))
}

/// Between dollars a backslash means the same, whatever `standard_conforming_strings` is.
pub(super) fn bytes<'a>(elements: impl Iterator<Item = &'a [u8]>) -> String {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let mut literal = String::from("$${");
    for (n, element) in elements.enumerate() {
        literal.push_str(if n == 0 { r"\\x" } else { r",\\x" });
        for &byte in element {
            literal
                .extend([byte >> 4, byte & 15].map(|half| char::from(DIGITS[usize::from(half)])));
        }
    }
    literal + "}$$::bytea[]"
}
