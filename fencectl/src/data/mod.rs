//! `put` and `get`.

mod stores;

use std::ffi::OsString;
use std::io::ErrorKind::BrokenPipe;
use std::process::Stdio;

use fenced_store::{AnyDb, Claim, ObjectStream, Store};
use futures_util::TryStreamExt;
use lock_core::{Error, ErrorKind, Name, Result, Token, Url};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::connect::{self, StoreArg};
use crate::{exit, output};

#[derive(clap::Args)]
pub struct PutArgs {
    /// The object or the key
    key: String,
    /// Store this command's output in place of standard input, and only if it succeeds
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    store: StoreArg,
}

#[derive(clap::Args)]
pub struct GetArgs {
    /// The object or the key
    key: String,
    /// Read what is committed under this lock, with no token
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    store: StoreArg,
    /// Not connected to: only its namespace parameter is read
    #[arg(long, env = "FENCED_LOCKS", hide_env_values = true, value_name = "URL")]
    locks: Option<String>,
}

pub async fn put(PutArgs { key, command, store }: PutArgs) -> Result<u8> {
    let mut claim = resume(&data_url(&store)?, "run this inside `fencectl run --store`").await?;
    let mut tx = claim.begin().await?;
    let gathered = match command.split_first() {
        None => stores::put(&mut tx, &key, tokio::io::stdin()).await.map(|()| 0),
        Some((program, arguments)) => {
            produce(Command::new(program).args(arguments), async |it| {
                stores::put(&mut tx, &key, it).await
            })
            .await
        }
    };
    match gathered {
        Ok(0) => tx.commit().await?,
        // Dropping it would leave its uploads behind, as this process is about to end.
        _ => tx.rollback().await?,
    }
    gathered
}

/// Hands a command's output to `consume`, and returns the command's exit status.
async fn produce(
    command: &mut Command,
    consume: impl AsyncFnOnce(tokio::process::ChildStdout) -> Result<()>,
) -> Result<u8> {
    let program = command.as_std().get_program().to_owned();
    let mut child = match command.stdout(Stdio::piped()).kill_on_drop(true).spawn() {
        Ok(child) => child,
        Err(error) => {
            output::note(format_args!("cannot run {program:?}: {error}"));
            return Ok(exit::not_started(&error));
        }
    };
    let Some(stdout) = child.stdout.take() else { return Ok(exit::FAILURE) };
    consume(stdout).await?;
    let status = child.wait().await.map_err(exit::system("cannot wait for the command"))?;
    if !status.success() {
        output::note(format_args!("nothing is stored, as {program:?} ended with {status}"));
    }
    Ok(exit::of_process(status))
}

pub async fn get(GetArgs { key, name, store, locks }: GetArgs) -> Result<()> {
    let url = data_url(&store)?;
    let (found, whose) = match name {
        Some(name) => {
            let locks = locks.as_deref().map(connect::locks_url).transpose()?;
            let urls = || [&url].into_iter().chain(&locks);
            let namespace = match tokens("FENCED_TOKEN")?.first() {
                // A job's locks may have been given on its command line, out of our sight.
                Some(token) if urls().all(|it| it.namespace().is_none()) => {
                    token.namespace().clone()
                }
                _ => connect::namespace(urls())?,
            };
            let found = stores::committed(&url, &namespace, &Name::new(&name)?, &key).await;
            let found = found.map_err(|error| error.context(&url))?;
            (found, format!(" for the name {name:?} and the namespace {namespace:?}"))
        }
        None => {
            let remedy = "run this inside `fencectl run --store`, or give --name";
            (
                stores::get(&mut *resume(&url, remedy).await?.read().await?, &key).await?,
                String::new(),
            )
        }
    };
    let Some(found) = found else {
        return Err(Error::new(ErrorKind::Other, format!("there is no {key:?} in {url}{whose}")));
    };
    print(found).await
}

async fn print(mut pieces: ObjectStream) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    while let Some(piece) = pieces.try_next().await? {
        match async { stdout.write_all(&piece).await.and(stdout.flush().await) }.await {
            // A reader that has gone, as `head` does, is no error.
            Err(error) if error.kind() == BrokenPipe => break,
            written => written.map_err(exit::system("cannot write the output"))?,
        }
    }
    Ok(())
}

fn data_url(store: &StoreArg) -> Result<Url> {
    match store.url()? {
        url if connect::is_sql(&url) => Err(Error::invalid(format!(
            "put and get are for object stores, Redis and etcd: at {url}, write SQL after fenced_enter"
        ))),
        url => Ok(url),
    }
}

/// The job's claim. Claiming here would be too late: the job may have read before.
async fn resume(url: &Url, remedy: &str) -> Result<Claim<AnyDb>> {
    let (own, all) = (tokens("FENCED_TOKEN")?, tokens("FENCED_TOKENS")?);
    let Some(first) = own.first() else {
        return Err(Error::invalid(format!("FENCED_TOKEN is not set: {remedy}")));
    };
    if let Some(named) = url.namespace().filter(|it| *it != first.namespace()) {
        let of = first.namespace();
        return Err(Error::invalid(format!(
            "the token's namespace is {of:?}, and the URL's {named:?}"
        )));
    }
    // A write may depend on any of the job's locks. An object belongs to one, though.
    let needs_all = !url.scheme().is_object_store() && own.iter().all(|it| all.contains(it));
    Store::open(url).await?.resume(if needs_all { all } else { own }).await
}

fn tokens(variable: &str) -> Result<Vec<Token>> {
    let line = std::env::var_os(variable).unwrap_or_default();
    let tokens = line.to_string_lossy().split_whitespace().map(str::parse).collect::<Result<_>>();
    tokens.map_err(|error| error.context(variable))
}
