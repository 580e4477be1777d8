//! The command line.

mod race;
mod serve;
mod signals;
mod stepped;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use lock_core::Url;

/// An inventory and debit service that cannot oversell
#[derive(Parser)]
#[command(name = "demo-inventory", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    serve: serve::Settings,
}

#[derive(Subcommand)]
enum Action {
    /// Serve the HTTP API (the default)
    Serve(Box<serve::Settings>),
    /// Make two processes race for one last item, under each guard, on throw-away data
    Race(Places),
}

/// These stay text here, because clap would quote a bad value, password and all.
#[derive(Args)]
struct Places {
    /// The database: sqlite://PATH, postgres://… or mysql://… [default: a SQLite file]
    #[arg(long, value_name = "URL", env = "FENCED_STORE", hide_env_values = true)]
    store: Option<String>,
    /// The lock service: those, or redis://…, etcd://…, zk://… [default: the store]
    #[arg(long, value_name = "URL", env = "FENCED_LOCKS", hide_env_values = true)]
    locks: Option<String>,
}

/// Runs the program on this process's arguments. If cancelled, locks are left to expire.
pub async fn run() -> ExitCode {
    let Cli { action, serve } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        // clap quotes the argument that it cannot place, which may be a URL with its password.
        Err(error) => {
            eprint!("{}", lock_core::url::conceal(&error.to_string(), std::env::args_os()));
            return ExitCode::from(2);
        }
    };
    let done = match action.unwrap_or_else(|| Action::Serve(serve.into())) {
        Action::Serve(settings) => serve::run(*settings).await,
        Action::Race(places) => race::run(places).await,
    };
    done.map_or_else(
        |error| {
            eprintln!("demo-inventory: {}", crate::describe::describe(&error));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn url(option: &str, text: &str) -> Result<Url> {
    text.parse().with_context(|| format!("bad {option}"))
}

/// Prints a line. A reader that has gone away is no reason to stop serving or to skip a clean-up.
fn say(line: impl std::fmt::Display) {
    drop(writeln!(std::io::stdout(), "{line}"));
}
