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

mod exclusion;
mod expiry;
mod queueing;
mod steps;

pub const ALL: &[&[super::Case]] = &[exclusion::CASES, queueing::CASES, expiry::CASES];
