//! `fencectl`: run jobs under a fenced lock, see who holds what, and recover.
//!
//! Each command is a thin layer over the public calls of `lock-core` and `fenced-store`.

mod cli;
mod connect;
mod data;
mod doctor;
mod exit;
mod inspect;
mod output;
mod protect;
mod repair;
mod run;
mod schema;

use std::process::ExitCode;

use clap::CommandFactory;
use lock_core::Result;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let outcome = run::helpers::play_role().unwrap_or_else(|| cli::parse().map_or_else(Ok, start));
    outcome
        .unwrap_or_else(|error| {
            output::note(&error);
            exit::status_of(&error)
        })
        .into()
}

fn start(command: Command) -> Result<u8> {
    // One thread to begin with, so that every later one inherits the signal mask that `run` sets.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(exit::system("cannot start"))?;
    let outcome = runtime.block_on(execute(command));
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Run(args) => return run::run(args).await,
        Command::Doctor(args) => return doctor::doctor(args).await,
        Command::Put(args) => return data::put(args).await,
        Command::Get(args) => data::get(args).await?,
        Command::List(args) => inspect::list(args).await?,
        Command::Status(args) => inspect::status(args).await?,
        Command::Break(args) => repair::break_lock(args).await?,
        Command::Recover(args) => repair::recover(args).await?,
        Command::Prune(args) => repair::prune(args).await?,
        Command::Protect(args) => protect::protect(args).await?,
        Command::Unprotect(args) => protect::unprotect(args).await?,
        Command::Schema(args) => schema::schema(args)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "fencectl", &mut script);
            output::print(script)?;
        }
    }
    Ok(0)
}
