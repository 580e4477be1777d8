//! Where the store keeps what.

use etcd_client::GetResponse;
use lock_core::{Name, Namespace};

use crate::Job;

pub(super) const ROOT: &str = "/fenced-store/";

/// No transaction writes under these. The second is that of the locks.
pub(super) const RESERVED: [&str; 2] = [ROOT, "/fenced/"];

// No namespace has a dot in it.
pub(super) const INCARNATION: &str = "/fenced-store/.incarnation";
pub(super) const MARKS: &str = "/fenced-store/.marks";
pub(super) const DECOY: &str = "/fenced-store/.decoy";

/// How many hex digits of a hash lead a name in its key.
pub(super) const HASH_DIGITS: usize = 4;

pub(super) fn namespace(namespace: &Namespace) -> String {
    format!("{ROOT}{namespace}/")
}

pub(super) fn floor(namespace: &Namespace) -> String {
    format!("{ROOT}{namespace}/floor")
}

pub(super) fn fences(namespace: &Namespace) -> String {
    format!("{ROOT}{namespace}/fences/")
}

/// The hash, which is FNV-1a folded in half, lets a scan split any set of names evenly.
pub(super) fn fence(namespace: &Namespace, name: &Name) -> String {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = name.bytes().fold(0x811c_9dc5, mix);
    format!("{ROOT}{namespace}/fences/{:04x}/{name}", (hash >> 16) ^ (hash & 0xffff))
}

/// No name contains NUL.
pub(super) fn job(job: &Job) -> String {
    format!("{ROOT}{}/jobs/{}\0{}", job.namespace(), job.name(), job.key())
}

/// What a read of one key has found.
pub(super) fn value(reply: &GetResponse) -> Option<&[u8]> {
    reply.kvs().first().map(|found| found.value())
}
