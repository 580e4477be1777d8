//! Array literals. The server reads one far faster than a list of as many expressions.

use std::fmt::{Display, Write};

/// A `bigint[]`.
pub fn numbers(items: impl IntoIterator<Item = impl Display>) -> String {
    array(items, |text, number| write!(text, "{number}"))
}

/// A `bytea[]`.
pub fn bytes(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    array(items, |text, bytes| write!(text, r"\\x{}", hex::encode(bytes)))
}

/// In dollar quotes a backslash is a backslash, whatever the session's settings.
fn array<T>(
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut String, T) -> std::fmt::Result,
) -> String {
    let mut text = String::from("$${");
    for item in items {
        // A string takes whatever is written to it.
        let _ = write(&mut text, item);
        text.push(',');
    }
    text.truncate(text.trim_end_matches(',').len());
    text + "}$$"
}
