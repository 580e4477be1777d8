//! Baskets from a file.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use demo_inventory::model::MAX_LINES;

/// The number of different items, and the baskets. An item becomes its place in name order, so any
/// text will do for a name.
pub fn read(path: &Path) -> Result<(usize, Vec<Vec<usize>>)> {
    let read = || parse(&fs::read_to_string(path)?);
    read().with_context(|| format!("cannot read baskets from {}", path.display()))
}

/// Blank lines and fields are skipped, and an item counts once in its basket.
pub fn parse(text: &str) -> Result<(usize, Vec<Vec<usize>>)> {
    let mut baskets = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let items = line.split(',').map(str::trim).filter(|item| !item.is_empty());
        let basket: BTreeSet<_> = items.collect();
        let length = basket.len();
        ensure!(length <= MAX_LINES, "line {number} has {length} items; the most is {MAX_LINES}");
        baskets.extend((length > 0).then_some(basket));
    }
    ensure!(!baskets.is_empty(), "it has none: write one a line, with commas between its items");

    let names = Vec::from_iter(baskets.iter().flatten().collect::<BTreeSet<_>>());
    let place = |item| names.partition_point(|name| *name < item);
    Ok((names.len(), baskets.iter().map(|basket| basket.iter().map(place).collect()).collect()))
}
