//! The cases, by subject.

/// Lists a file's cases. Each is an `async fn(Rig<F>) -> Result<()>`, named for the behaviour.
macro_rules! cases {
    ($($needs:ident: [$($case:ident),+ $(,)?]),+ $(,)?) => {
        pub fn cases<F: Fixture>() -> Vec<$crate::stores::Case<F>> {
            vec![$($($crate::stores::Case {
                name: stringify!($case),
                needs: $crate::stores::Needs::$needs,
                body: |rig| Box::pin($case(rig)),
            }),+),+]
        }
    };
}

mod claims;
mod eviction;
mod names;
mod pruning;
mod reads;
mod recovery;
mod sets;
mod transactions;

use super::{Case, Fixture};

pub fn all<F: Fixture>() -> [Vec<Case<F>>; 8] {
    [
        claims::cases(),
        reads::cases(),
        transactions::cases(),
        eviction::cases(),
        names::cases(),
        sets::cases(),
        recovery::cases(),
        pruning::cases(),
    ]
}
