//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand, value_parser};
use fenced_tests::servers::Kind;

use crate::rounds::Pace;
use crate::traffic::Choices;
use crate::{plan, shop};

/// Measures Fenced beside its peers, on throw-away servers on this machine
#[derive(Parser)]
#[command(bin_name = "bench/run", disable_help_subcommand = true)]
pub struct Options {
    /// Fewer and shorter rounds, and no rows with a million names
    #[arg(long)]
    pub quick: bool,
    /// Write the rows as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Draw each ratio against its target
    #[arg(long, value_name = "FILE.svg")]
    pub chart: Option<PathBuf>,
    /// Measure nothing, and take the rows from an earlier run's JSON
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["quick", "only", "backend", "duration", "rounds", "jvm_warm_up"])]
    #[arg(conflicts_with_all = ["instances", "alone", "peer_pool", "traffic"])]
    pub from: Option<PathBuf>,
    /// Only these workloads, separated by commas
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(plan::names()))]
    pub only: Vec<String>,
    /// Only these lock back ends, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true)]
    pub backend: Vec<Kind>,
    /// Only the rows with this many instances of the service: 1 or 3
    #[arg(long, value_name = "N")]
    pub instances: Option<usize>,
    /// Only the HTTP rows that have a peer, and only Fenced's side of them
    #[arg(long, conflicts_with_all = ["json", "chart", "peer_pool"])]
    pub alone: bool,
    /// The connections that each instance of the HTTP peer has to its store [default: the fastest]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    pub peer_pool: Option<u8>,
    /// How long each side runs in a round [default: 1500ms, or 600ms with --quick]
    #[arg(long, value_name = "DUR", value_parser = length)]
    duration: Option<Duration>,
    /// Rounds per row [default: 5, or 3 with --quick, and half that for rows without a goal]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100))]
    rounds: Option<u32>,
    /// How long to load ZooKeeper before measuring it [default: 30s, or 20s with --quick]
    #[arg(long, value_name = "DUR", value_parser = length)]
    jvm_warm_up: Option<Duration>,
    #[command(flatten)]
    pub traffic: Choices,
    #[command(subcommand)]
    pub child: Option<Child>,
}

/// The parts that the benchmark runs as processes of their own.
#[derive(Subcommand)]
pub enum Child {
    #[command(hide = true)]
    Serve(shop::Settings),
    #[command(hide = true)]
    Hold { url: String },
}

impl Options {
    pub fn pace(&self) -> Pace {
        let (rounds, millis, warm_up) = if self.quick { (3, 600, 20) } else { (5, 1500, 30) };
        Pace {
            length: self.duration.unwrap_or(Duration::from_millis(millis)),
            rounds: self.rounds.unwrap_or(rounds),
            rounds_without_goal: self.rounds.unwrap_or(rounds / 2),
            jvm_warm_up: self.jvm_warm_up.unwrap_or(Duration::from_secs(warm_up)),
        }
    }
}

fn length(text: &str) -> Result<Duration> {
    let length = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(300);
    ensure!(allowed.contains(&length), "it must be from 100ms to 5m");
    Ok(length)
}
