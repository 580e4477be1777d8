//! The program behind `tests/chaos`.
//!
//! It handles no signal: each server and service has a janitor that outlives this process.

use std::{env, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use fenced_tests::chaos::{self, Plan, Verdict};

fn main() -> ExitCode {
    match run(&Plan::parse()) {
        Ok(Verdict::Correct) => ExitCode::SUCCESS,
        Ok(Verdict::Violated) => ExitCode::from(1),
        Ok(Verdict::Inconclusive) => ExitCode::from(2),
        Err(error) => {
            eprintln!("The run failed: {error:#}");
            ExitCode::from(2)
        }
    }
}

#[tokio::main(worker_threads = 2)]
async fn run(plan: &Plan) -> Result<Verdict> {
    let binary = env::current_exe()?.with_file_name("demo-inventory");
    let report = chaos::run(&binary, plan, |line| eprintln!("{line}")).await?;
    print!("{report}");
    Ok(report.verdict())
}
