//! The grammar of the command line. Each command's arguments stand beside its code.

use std::io::Write;

use clap::{Parser, Subcommand};
use clap_complete::Shell;

use crate::{data, doctor, exit, inspect, protect, repair, run, schema};

/// Run jobs under a fenced lock, see who holds what, and recover.
#[derive(Parser)]
#[command(version, after_help = include_str!("help/fencectl.txt"))]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command while holding a lock
    #[command(after_help = include_str!("help/run.txt"))]
    Run(run::Args),

    /// Inside a job: store standard input, unless the job's token is stale
    #[command(after_help = include_str!("help/put.txt"))]
    Put(data::PutArgs),

    /// Print a stored value: guarded inside a job, or with --name as it is committed
    #[command(
        after_help = "Exits with 1 if there is no such key, and with 76 for a stale token.\n\n\
        Example:\n  fencectl get report.csv --name sales --store s3://reports/daily"
    )]
    Get(data::GetArgs),

    /// List the locks that are held or waited for
    #[command(after_help = "Example:\n  fencectl list item/ --json")]
    List(inspect::ListArgs),

    /// Show who holds one lock and who waits for it
    #[command(
        after_help = "Examples:\n  fencectl status item/42\n  fencectl status relay --watch --json"
    )]
    Status(inspect::StatusArgs),

    /// End the current grants of a name, and with --store shut their holders out
    #[command(after_help = "Example:\n  fencectl break billing --store postgres://app@db/shop")]
    Break(repair::BreakArgs),

    /// Raise tokens above every fence, after a restore, a wipe or a move of the locks
    #[command(after_help = "Example:\n  \
        fencectl recover --store postgres://app@db/shop --store mysql://app@db/ledger")]
    Recover(repair::RecoverArgs),

    /// Check the servers' settings and privileges, and say how to mend them
    #[command(
        after_help = "Exits with 1 if it finds a problem, and with 0 after mere warnings.\n\n\
        Example:\n  fencectl doctor --ttl 10s --store postgres://app@db/shop"
    )]
    Doctor(doctor::Args),

    /// Remove the fences of idle names from the store
    #[command(after_help = "Example:\n  fencectl prune --store postgres://app@db/shop")]
    Prune(repair::PruneArgs),

    /// Make the database reject writes to a table that come from outside the row's fence
    #[command(after_help = include_str!("help/protect.txt"))]
    Protect(protect::ProtectArgs),

    /// Remove a table's protection
    #[command(after_help = "Example:\n  fencectl unprotect items --store postgres://owner@db/shop")]
    Unprotect(protect::Target),

    /// Print the SQL that sets a database up for locks and fences, or upgrades it
    #[command(after_help = "Examples:\n  \
        fencectl schema postgres --grant app | psql -v ON_ERROR_STOP=1 shop\n  \
        fencectl schema postgres --only store --schema billing | psql -v ON_ERROR_STOP=1 shop\n  \
        fencectl schema mysql --grant 'app@10.%' | mysql shop\n  \
        fencectl schema sqlite | sqlite3 shop.db")]
    Schema(schema::Args),

    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(fencectl completions bash)")]
    Completions {
        /// The shell that will read it
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

/// Reads the command line. If it asks for help or is wrong, says so and returns the exit status.
pub fn parse() -> Result<Command, u8> {
    let error = match Cli::try_parse() {
        Ok(cli) => return Ok(cli.command),
        Err(error) => error,
    };
    if !error.use_stderr() {
        let _ = error.print();
        return Err(0);
    }
    // clap quotes the argument that it cannot place, which may be a URL with its password.
    let message = lock_core::url::conceal(&error.to_string(), std::env::args_os());
    let _ = std::io::stderr().write_all(message.as_bytes());
    Err(exit::USAGE)
}
