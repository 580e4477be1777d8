//! Lock names that both suites try.

use std::collections::BTreeSet;

/// Each group holds names that some server, escape or collation would take for one another.
const AWKWARD: &[&[&str]] = &[
    &["{a}", "{}", "}x", "{", "{a}b", "a{b}"],
    &["a", "a/", "a/b", "a//b", "/a", "/", "ab", "a:", "a:b", "a-0000000001"],
    &["A", "a ", " a", " ", "á", "a\u{301}", "ß", "ss"],
    &["🔒", "🔑", "\u{10ffff}", "\u{feff}", "\u{e000}", "\u{fffd}", "锁"],
    &["\u{1}", "\n", "a\r\nb", "\t", "\u{7f}", "\u{85}"],
    &[".", "..", "a/../b", "b", "./a", "zookeeper"],
    &["%", "%25", "%2F", "a%", "a_", "a*", "a?", "[a]", "a+b", "a b"],
    &["'", "\"", "\\", "\\\\", "\\x41", "`", "'; --", "$1", "a,b", "NULL"],
    &["1", "01", "1.0", "1e0", "61"],
];

pub fn awkward_names() -> BTreeSet<String> {
    let longest =
        ["x".repeat(256), "x".repeat(255), "x".repeat(255) + "y", "🔒".repeat(64), "/".repeat(256)];
    AWKWARD.concat().into_iter().map(String::from).chain(longest).collect()
}
