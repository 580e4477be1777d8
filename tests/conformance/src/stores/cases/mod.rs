//! The cases, by subject.

/// Lists a file's cases. Each is an `async fn(Rig<F>) -> Result<()>`, named for the behaviour.
/// A group with a condition is for the fixtures that meet it.
macro_rules! cases {
    ($($needs:ident $(if ($suits:expr))?: [$($case:ident),+ $(,)?]),+ $(,)?) => {
        #[allow(clippy::vec_init_then_push, reason = "some files have conditions")]
        pub fn cases<F: Fixture>() -> Vec<$crate::stores::Case<F>> {
            let mut cases = Vec::new();
            $($(if $suits)? {
                $(cases.push($crate::stores::Case {
                    name: stringify!($case),
                    needs: $crate::stores::Needs::$needs,
                    body: |rig| Box::pin($case(rig)),
                });)+
            })+
            cases
        }
    };
}

mod claims;
mod eviction;
mod names;
mod overtaking;
mod pruning;
mod reads;
mod recipes;
mod recovery;
mod sets;
mod transactions;

use super::{Case, Fixture};

pub fn all<F: Fixture>() -> [Vec<Case<F>>; 10] {
    [
        claims::cases(),
        reads::cases(),
        transactions::cases(),
        eviction::cases(),
        overtaking::cases(),
        names::cases(),
        sets::cases(),
        recovery::cases(),
        pruning::cases(),
        recipes::cases(),
    ]
}
