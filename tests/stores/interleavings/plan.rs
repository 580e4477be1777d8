//! What is generated.

use fenced_store::Isolation;
use proptest::{bool::weighted, collection::vec, option, prelude::*, sample::select};

pub const ITEMS: usize = 2;
const MOST_BUYERS: usize = 5;

#[derive(Clone, Debug)]
pub struct Plan {
    /// Of each item.
    pub stock: i64,
    pub orders: Vec<Order>,
    /// Which buyer goes next, and for how many steps.
    pub turns: Vec<(usize, usize)>,
    /// Afterwards they go round until all have finished, this many steps at a time.
    pub pace: usize,
}

/// What one buyer wants, and how the lock service treats it.
#[derive(Clone, Debug)]
pub struct Order {
    pub items: &'static [usize],
    /// What it adds to the stock of each.
    pub amount: i64,
    /// Its token's number less the last one issued: 0 is a repeat, and below that a rewind.
    pub stride: i64,
    pub isolation: Option<Isolation>,
    pub rolls_back: bool,
}

pub fn plans(strides: &'static [i64]) -> impl Strategy<Value = Plan> {
    let items = select(vec![&[0_usize][..], &[0], &[1], &[0, 1]]);
    let levels = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
    let stride = select(strides);
    let order = (items, stride, option::of(select(levels.to_vec())), weighted(0.15)).prop_map(
        |(items, stride, isolation, rolls_back)| Order {
            items,
            amount: -1,
            stride,
            isolation,
            rolls_back,
        },
    );
    let turns = vec((0..MOST_BUYERS, 1..=5_usize), 0..10);
    (1..=3_i64, vec(order, 2..=MOST_BUYERS), turns, 1..=5_usize)
        .prop_map(|(stock, orders, turns, pace)| Plan { stock, orders, turns, pace })
}
