//! The cases, by subject.

/// Lists a file's cases. Each is an `async fn(Rig) -> Result<()>`, named for the behaviour.
macro_rules! cases {
    ($($needs:ident: [$($case:ident),+ $(,)?]),+ $(,)?) => {
        pub const CASES: &[$crate::locks::Case] = &[$($($crate::locks::Case {
            name: stringify!($case),
            needs: $crate::locks::Needs::$needs,
            body: |rig| Box::pin($case(rig)),
        }),+),+];
    };
}

mod admin;
mod election;
mod exclusion;
mod expiry;
mod holding;
mod issuer;
mod labels;
mod leftovers;
mod names;
mod outages;
mod owners;
mod per_call;
mod queueing;
mod rw_lock;
mod semaphore;
mod steps;
mod wanting;

/// The slow ones come first, so that a runner with few threads does not end on them.
pub const ALL: &[&[super::Case]] = &[
    outages::CASES,
    holding::CASES,
    expiry::CASES,
    election::CASES,
    rw_lock::CASES,
    semaphore::CASES,
    leftovers::CASES,
    exclusion::CASES,
    queueing::CASES,
    wanting::CASES,
    per_call::CASES,
    owners::CASES,
    names::CASES,
    labels::CASES,
    admin::CASES,
    issuer::CASES,
];
