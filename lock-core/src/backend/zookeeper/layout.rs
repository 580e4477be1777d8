//! The stored format.
//!
//! ```text
//! CHROOT/fenced-NAMESPACE      {"format":1,"offset":0}
//!   locks
//!     NAME                     a container; its data is the stem of its newest entry
//!       GRANT-LEASE-SEQUENCE   ephemeral; its data is "OFFSET HOLDER"
//! ```
//!
//! An entry's token number is its creation zxid plus the offset in its own data.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, GrantId, Holder, Name, Namespace, Result};

const FORMAT: u32 = 1;

/// ZooKeeper refuses `.`, `..` and much of Unicode in a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// The paths of one namespace.
pub(super) struct Layout {
    pub root: String,
    pub locks: String,
}

impl Layout {
    pub fn new(chroot: &str, namespace: &Namespace) -> Self {
        let chroot = chroot.trim_end_matches('/');
        let root = format!("{chroot}/fenced-{namespace}");
        Self { locks: format!("{root}/locks"), root }
    }

    pub fn queue(&self, name: &Name) -> String {
        format!("{}/{}", self.locks, utf8_percent_encode(name, ESCAPED))
    }

    pub fn entry(&self, name: &Name, node: Node) -> String {
        format!("{}/{}{:010}", self.queue(name), node.stem, node.sequence)
    }

    /// The converse of [`entry`](Self::entry).
    pub fn parse_entry(&self, path: &str) -> Option<(Name, Node)> {
        let (queue, node) = path.strip_prefix(&self.locks)?.strip_prefix('/')?.split_once('/')?;
        Some((parse_name(queue)?, Node::parse(node)?))
    }
}

pub(super) fn parse_name(queue: &str) -> Option<Name> {
    Name::new(&percent_decode_str(queue).decode_utf8().ok()?).ok()
}

/// The part of an entry's name that the client chooses.
///
/// The grant makes the path unique for all time, so a late delete cannot hit another entry, and
/// finds an entry whose creation was never answered. The lease tells apart clients on one session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stem {
    pub grant: GrantId,
    pub lease: u32,
}

impl Stem {
    /// Returns the stem at the start of `text`, and the rest.
    pub fn split(text: &str) -> Option<(Self, &str)> {
        let (grant, rest) = text.split_once('-')?;
        let (lease, rest) = rest.split_once('-')?;
        Some((
            Self { grant: grant.parse().ok()?, lease: u32::from_str_radix(lease, 16).ok()? },
            rest,
        ))
    }
}

impl std::fmt::Display for Stem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{:08x}-", self.grant, self.lease)
    }
}

/// An entry's name within its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub stem: Stem,
    pub sequence: i32,
}

impl Node {
    pub fn parse(text: &str) -> Option<Self> {
        let (stem, sequence) = Stem::split(text)?;
        Some(Self { stem, sequence: sequence.parse().ok()? })
    }

    /// At the end of its range the server's counter repeats itself or turns negative. An entry
    /// from there has no place in the queue, and is never granted.
    pub fn has_place(self) -> bool {
        (0..i32::MAX).contains(&self.sequence)
    }

    /// The entries among a queue's children, the holder first.
    pub fn in_order(children: &[String]) -> Vec<Self> {
        let nodes = children.iter().filter_map(|child| Self::parse(child));
        let mut nodes: Vec<_> = nodes.filter(|node| node.has_place()).collect();
        nodes.sort_unstable_by_key(|node| node.sequence);
        nodes
    }
}

#[derive(Serialize, Deserialize)]
struct Root {
    format: u32,
    #[serde(default)]
    offset: i64,
}

pub(super) fn encode_root(offset: i64) -> Vec<u8> {
    serde_json::json!(Root { format: FORMAT, offset }).to_string().into_bytes()
}

/// Returns the offset.
pub(super) fn decode_root(data: &[u8]) -> Result<i64> {
    match serde_json::from_slice(data) {
        Ok(Root { format: FORMAT, offset: offset @ 0.. }) => Ok(offset),
        Ok(Root { format, .. }) if format > FORMAT => Err(Error::invalid(format!(
            "the namespace is stored in format {format}, newer than this build's {FORMAT}: upgrade"
        ))),
        _ => Err(Error::invalid("the namespace's node holds data that Fenced did not write")),
    }
}

pub(super) fn encode_entry(offset: i64, holder: &Holder) -> Vec<u8> {
    format!("{offset} {}", holder.encode()).into_bytes()
}

/// Damage yields the offset 0, which can only understate a number.
pub(super) fn decode_entry(data: &[u8]) -> (i64, Holder) {
    let text = String::from_utf8_lossy(data);
    let (offset, holder) = text.split_once(' ').unwrap_or_default();
    (offset.parse().unwrap_or(0), Holder::decode(holder.as_bytes()))
}

pub(super) fn number(zxid: i64, offset: i64) -> Result<i64> {
    zxid.checked_add(offset).filter(|_| zxid > 0).ok_or_else(|| {
        Error::new(ErrorKind::Other, format!("zxid {zxid} and offset {offset} make no token"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(sequence: i32) -> Node {
        Node { stem: Stem { grant: GrantId::from(7), lease: 9 }, sequence }
    }

    #[test]
    fn paths_read_back_as_written() {
        let layout = Layout::new("/", &Namespace::default());
        for name in [".", "..", "a/b", "%2F", "\u{1}", "🔒"].map(|name| Name::new(name).unwrap())
        {
            for node in [0, i32::MAX, i32::MIN].map(node) {
                let path = layout.entry(&name, node);
                assert!(path.is_ascii() && !path.contains('.'), "{path}");
                assert_eq!(layout.parse_entry(&path), Some((name.clone(), node)));
            }
        }
    }

    #[test]
    fn an_overflowed_suffix_cannot_jump_the_queue() {
        let child = |sequence| format!("{}{sequence:010}", node(0).stem);
        let children = [i32::MIN, i32::MAX - 1, i32::MAX, i32::MAX, i32::MAX - 2].map(child);
        assert_eq!(Node::in_order(&children), [i32::MAX - 2, i32::MAX - 1].map(node));
    }

    #[test]
    fn a_number_never_wraps() {
        assert!(number(1 << 62, 1 << 62).is_err());
        assert!(number(-1, 100).is_err());
    }
}
