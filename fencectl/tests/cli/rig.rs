//! Starting `fencectl` and watching what it and its commands do.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_tests::servers::{self, Kind, Link};
use fenced_tests::{eventually, eventually_within};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use tokio::process::{Child, Command};

pub const FENCECTL: &str = env!("CARGO_BIN_EXE_fencectl");

/// A script that notes its process id in `started`, and ends once `finish` exists.
pub const HOLD: &str =
    "echo $$ >started; while [ -e started ] && [ ! -e finish ]; do sleep 0.05; done";

/// Registers cases under the names of their functions. With `for KINDS`, each takes a [`Kind`].
macro_rules! cases {
    ($suite:ident, for $kinds:expr, $($case:ident),+ $(,)?) => {
        for kind in $kinds {$(
            let name = $crate::rig::case_name(module_path!(), stringify!($case));
            $suite.case(format!("{name}::{kind}"), &[kind.into()], move || $case(kind));
        )+}
    };
    ($suite:ident, $needs:expr, $($case:ident),+ $(,)?) => {$(
        $suite.case($crate::rig::case_name(module_path!(), stringify!($case)), $needs, $case);
    )+};
}

pub(crate) use cases;

pub fn case_name(module: &str, case: &str) -> String {
    format!("{}::{case}", module.trim_start_matches("cli::"))
}

/// The `demo-inventory` that was last built.
pub fn demo_inventory() -> Result<PathBuf> {
    let binary = Path::new(FENCECTL).with_file_name("demo-inventory");
    ensure!(binary.exists(), "build demo-inventory first: cargo build --workspace --bins");
    Ok(binary)
}

/// The back ends that several processes can share.
pub fn shared_kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.into_iter().filter(|&kind| kind != Kind::Memory)
}

/// A place on a shared server that no other case uses.
pub async fn place(kind: Kind) -> Result<Link> {
    servers::shared(kind).await?.database_link().await
}

/// A working directory, and the URLs that commands started in it find in their environment.
pub struct Rig {
    directory: TempDir,
    pub locks: Option<String>,
    pub store: Option<String>,
}

impl Rig {
    pub fn bare() -> Result<Self> {
        Ok(Self { directory: TempDir::new()?, locks: None, store: None })
    }

    pub async fn with_locks(kind: Kind) -> Result<Self> {
        let rig = Self { locks: Some(place(kind).await?.to_string()), ..Self::bare()? };
        if kind == Kind::ZooKeeper {
            // Under load, a new JVM can take longer over its first session than a client waits.
            let answers = || async { rig.expect(0, &["list"]).await.map(Some) };
            eventually_within(Duration::from_secs(90), "ZooKeeper answers", answers).await?;
        }
        Ok(rig)
    }

    /// Locks of this kind, and a store in a SQLite file.
    pub async fn with_file_store(kind: Kind) -> Result<Self> {
        let store = Some(place(Kind::Sqlite).await?.to_string());
        Ok(Self { store, ..Self::with_locks(kind).await? })
    }

    /// A store of this kind, and locks in a SQLite file.
    pub async fn with_store(kind: Kind) -> Result<(Self, Link)> {
        let store = place(kind).await?;
        Ok((
            Self { store: Some(store.to_string()), ..Self::with_locks(Kind::Sqlite).await? },
            store,
        ))
    }

    /// Locks and store in one database.
    pub fn on(database: &Link) -> Result<Self> {
        let url = Some(database.to_string());
        Ok(Self { locks: url.clone(), store: url, ..Self::bare()? })
    }

    /// A program, with `fencectl` on its path.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let directory = Path::new(FENCECTL).parent().unwrap_or(Path::new("."));
        let path = format!("{}:{}", directory.display(), std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.directory).env("PATH", path).stdin(Stdio::null());
        for (variable, url) in [("FENCED_LOCKS", &self.locks), ("FENCED_STORE", &self.store)] {
            command.env_remove(variable).envs(url.iter().map(|url| (variable, url)));
        }
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Result<Process> {
        Process::start(self.command(FENCECTL).args(arguments))
    }

    /// Starts `fencectl run OPTIONS -- sh -c SCRIPT`. The options end with the lock's name.
    pub fn run(&self, options: &str, script: &str) -> Result<Process> {
        let options: Vec<_> = options.split(' ').collect();
        self.start(&[&["run"], &options[..], &["--", "sh", "-c", script]].concat())
    }

    pub fn shell(&self, script: &str) -> Result<Process> {
        Process::start(self.command("sh").args(["-c", script]))
    }

    /// Runs `fencectl`, demands this exit status, and returns all that it printed.
    pub async fn expect(&self, status: i32, arguments: &[&str]) -> Result<String> {
        self.start(arguments)?.expect(status).await.with_context(|| format!("{arguments:?}"))
    }

    pub async fn status(&self, name: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.expect(0, &["status", name, "--json"]).await?)?)
    }

    pub async fn until_waiters(&self, name: &str, count: usize) -> Result<()> {
        let waiters = || async {
            let status = self.status(name).await?;
            anyhow::Ok(status["waiters"].as_array().is_some_and(|all| all.len() == count))
        };
        eventually(&format!("{name} has {count} waiters"), waiters).await
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    pub fn touch(&self, file: &str) -> Result<()> {
        Ok(fs::write(self.path(file), "")?)
    }

    pub fn has(&self, file: &str) -> bool {
        self.path(file).exists()
    }

    /// Waits until a script has written whole lines to `file`, and returns them.
    pub async fn read(&self, file: &str) -> Result<String> {
        let text = || fs::read_to_string(self.path(file)).ok();
        let lines = || async { text()?.strip_suffix('\n').map(str::to_owned) };
        eventually(&format!("{file} is written"), lines).await
    }

    pub async fn pid(&self, file: &str) -> Result<Pid> {
        Ok(Pid::from_raw(self.read(file).await?.parse()?))
    }
}

/// A process, killed when dropped, with both of its output streams in one file.
pub struct Process {
    pub child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let file = File::options().append(true).open(log.path())?;
        command.stdout(file.try_clone()?).stderr(file).process_group(0).kill_on_drop(true);
        Ok(Self { child: command.spawn()?, log })
    }

    pub fn pid(&self) -> Result<Pid> {
        Ok(Pid::from_raw(self.child.id().context("the process has ended")?.try_into()?))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid()?, signal)?)
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// Waits for the end, demands this exit status (or minus a signal), and returns the output.
    pub async fn expect(mut self, expected: i32) -> Result<String> {
        let status = self.child.wait().await?;
        let code = status.code().or(status.signal().map(|signal| -signal));
        ensure!(code == Some(expected), "expected {expected}, got {status}:\n{}", self.output());
        Ok(self.output())
    }
}

/// The letter by which `ps` gives a process's state, or `None` if it has ended.
pub fn state(process: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

pub async fn until_state(process: Pid, expected: Option<char>) -> Result<()> {
    let what = format!("process {process} is in state {expected:?}");
    eventually(&what, || async { state(process) == expected }).await
}

pub fn mentions(output: &str, words: &str) -> Result<()> {
    ensure!(output.contains(words), "expected {words:?} in:\n{output}");
    Ok(())
}
