//! What the buyers ask for. The same seed gives each connection the same requests.

mod file;
mod popularity;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use demo_inventory::model::MAX_LINES;
use fastrand::Rng;

use self::popularity::{Popularity, Skew};

/// It sorts after every other name, so a peer that locks in name order holds it the least time.
const MERCHANT: &str = "merchant";

/// A grocery basket's mean and greatest number of items. Each length is rarer than the one before.
const GROCERY_LENGTH: (f64, usize) = (4.41, 32);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mix {
    Hot,
    Baskets,
    LongBaskets,
    Merchant,
    Payments,
    Catalogue,
    LargeCatalogue,
}

/// What the command line says about the traffic.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Traffic over HTTP")]
#[group(id = "traffic")]
pub struct Choices {
    /// Decides the requests
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Draw `baskets` from a file: one a line, with commas between its items
    #[arg(long, value_name = "FILE", conflicts_with_all = ["names", "skew", "basket_length"])]
    baskets: Option<PathBuf>,
    /// Another number of items or accounts
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    names: Option<u32>,
    /// Another skew: the exponent of a Zipf distribution, from 0 (uniform) to 5
    #[arg(long, value_name = "S", value_parser = skew)]
    skew: Option<f64>,
    /// Another number of items in an order, such as 8 or 20-30
    #[arg(long, value_name = "N[-M]", value_parser = lengths)]
    basket_length: Option<RangeInclusive<usize>>,
    /// Another number of connections to each instance
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    pub connections: Option<u16>,
}

impl Choices {
    /// Whether the rows are no longer those that the targets were set for.
    pub fn reshape(&self) -> bool {
        let Self { names, skew, basket_length, connections, .. } = self;
        names.is_some() || skew.is_some() || basket_length.is_some() || connections.is_some()
    }

    /// Fails if the file of baskets cannot be used.
    pub fn check(&self) -> Result<()> {
        self.baskets.iter().try_for_each(|path| file::read(path).map(drop))
    }
}

fn skew(text: &str) -> Result<f64> {
    Some(text.parse()?).filter(|it| (0.0..=5.0).contains(it)).context("it must be from 0 to 5")
}

fn lengths(text: &str) -> Result<RangeInclusive<usize>> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let (least, most) = (least.parse()?, most.parse()?);
    ensure!(least <= most, "the lower number comes first");
    ensure!(1 <= least && most <= MAX_LINES, "an order has 1 to {MAX_LINES} items");
    Ok(least..=most)
}

/// One request, with places in [`Traffic::names`] for its names.
#[derive(Debug, PartialEq)]
pub enum Ask {
    /// One of each item.
    Order(Vec<usize>),
    Transfer {
        from: usize,
        to: usize,
        amount: i64,
    },
}

/// An endless source of requests.
pub struct Traffic {
    /// The items or accounts that must exist. None needs quoting in JSON or SQL.
    pub names: Vec<String>,
    pub seed: u64,
    source: Source,
}

enum Source {
    Listed(Vec<Vec<usize>>),
    Groceries(Popularity),
    Orders(Popularity, RangeInclusive<usize>),
    Payments(Popularity),
    /// The payers. The merchant is the last name.
    Merchant(Popularity),
}

impl Traffic {
    pub fn new(mix: Mix, choices: &Choices) -> Result<Self> {
        let seed = choices.seed;
        if let (Mix::Baskets, Some(path)) = (mix, &choices.baskets) {
            let (count, baskets) = file::read(path)?;
            return Ok(Self { names: numbered(count), seed, source: Source::Listed(baskets) });
        }
        let (count, skew, length) = match mix {
            Mix::Hot => (1, Skew::Zipf(0.0), Some(1..=1)),
            Mix::Baskets => (169, Skew::Groceries, None),
            Mix::LongBaskets => (20_000, Skew::Zipf(0.99), Some(20..=30)),
            Mix::Merchant => (2_000, Skew::Zipf(0.0), None),
            Mix::Payments => (2_000, Skew::Zipf(0.99), None),
            Mix::Catalogue => (2_000, Skew::Zipf(0.0), Some(1..=1)),
            Mix::LargeCatalogue => (100_000, Skew::Zipf(0.0), Some(1..=1)),
        };
        let count = choices.names.unwrap_or(count) as usize;
        let popularity = Popularity::new(count, choices.skew.map_or(skew, Skew::Zipf), seed);
        let mut names = numbered(count);
        let source = match (mix, choices.basket_length.clone().or(length)) {
            (Mix::Merchant, _) => {
                names.push(MERCHANT.into());
                Source::Merchant(popularity)
            }
            (Mix::Payments, _) => {
                ensure!(count >= 2, "a transfer needs two accounts: raise --names");
                Source::Payments(popularity)
            }
            (_, Some(length)) => {
                let most = *length.end();
                ensure!(most <= count, "{count} names cannot fill a basket of {most}");
                Source::Orders(popularity, length)
            }
            (_, None) => Source::Groceries(popularity),
        };
        Ok(Self { names, seed, source })
    }

    /// Whether the names are accounts, and not items.
    pub fn moves_money(&self) -> bool {
        matches!(self.source, Source::Payments(_) | Source::Merchant(_))
    }

    pub fn next(&self, rng: &mut Rng) -> Ask {
        let transfer =
            |from, to, rng: &mut Rng| Ask::Transfer { from, to, amount: rng.i64(1..100) };
        match &self.source {
            Source::Listed(baskets) => Ask::Order(baskets[rng.usize(..baskets.len())].clone()),
            Source::Groceries(items) => {
                let (mean, most) = GROCERY_LENGTH;
                let most = most.min(self.names.len());
                let length = (1..most).find(|_| rng.f64() * mean < 1.0).unwrap_or(most);
                Ask::Order(items.distinct(length, rng))
            }
            Source::Orders(items, length) => {
                Ask::Order(items.distinct(rng.usize(length.clone()), rng))
            }
            Source::Payments(accounts) => {
                let pair = accounts.distinct(2, rng);
                transfer(pair[0], pair[1], rng)
            }
            Source::Merchant(payers) => transfer(payers.one(rng), self.names.len() - 1, rng),
        }
    }
}

/// Names that sort as their numbers do.
fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:06}")).collect()
}
