//! `run` at a keyboard: an interactive bash on a pseudo-terminal that `script` provides.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use fenced_tests::eventually;
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::Kind;
use tokio::io::AsyncWriteExt;

use crate::rig::{HOLD, Process, Rig, cases, mentions, until_state};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Answers each line that is typed, and notes an interrupt.
const ECHO: &str = "trap 'echo >interrupted' INT; echo $$ >started
    while [ \"$line\" != quit ]; do read line </dev/tty && echo \"heard $line\"; done";

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        &[Need::Program("script")],
        the_command_has_the_keyboard_through_ctrl_c_and_ctrl_z,
        a_command_in_a_pipeline_gets_the_keyboard_when_it_asks,
        a_job_suspended_past_its_ttl_is_ended_on_return,
        ctrl_c_ends_the_loop_around_the_wrapper,
        a_waiter_names_the_holder,
    );
}

struct Keyboard {
    rig: Rig,
    shell: Process,
    /// How much of the screen has been looked at.
    seen: usize,
}

impl Keyboard {
    async fn open() -> Result<Self> {
        let rig = Rig::with_locks(Kind::Sqlite).await?;
        std::fs::write(rig.path("echo"), ECHO)?;
        std::fs::write(rig.path("hold"), HOLD)?;
        let mut script = rig.command("script");
        script.args(["-qfc", "PS1='ready> ' exec bash --norc --noediting -i", "/dev/null"]);
        script.env("HISTFILE", "/dev/null").env("SHELL", "/bin/sh").stdin(Stdio::piped());
        let mut keyboard = Self { shell: Process::start(&mut script)?, rig, seen: 0 };
        keyboard.see("ready> ").await?;
        Ok(keyboard)
    }

    async fn press(&mut self, keys: &str) -> Result<()> {
        let input = self.shell.child.stdin.as_mut().context("no input")?;
        Ok(input.write_all(keys.as_bytes()).await?)
    }

    async fn see(&mut self, text: &str) -> Result<()> {
        let found = eventually(text, || async { self.shell.output()[self.seen..].find(text) });
        self.seen += found.await.with_context(|| self.shell.output())? + text.len();
        Ok(())
    }

    async fn exchange(&mut self, keys: &str, answer: &str) -> Result<()> {
        self.press(keys).await?;
        self.see(answer).await
    }

    async fn expect_status(&mut self, status: i32) -> Result<()> {
        self.see("ready> ").await?;
        self.exchange("echo status=$?.\n", &format!("status={status}.")).await
    }

    /// Talks to [`ECHO`], suspends it, and talks to it again.
    async fn converse(&mut self, command_line: &str) -> Result<()> {
        self.press(command_line).await?;
        let command = self.rig.pid("started").await?;
        self.exchange("one\n", "heard one").await?;
        self.exchange(CTRL_Z, "Stopped").await?;
        until_state(command, Some('T')).await?;
        self.exchange("echo $((6 * 7))\n", "42").await?;
        self.exchange("fg\ntwo\n", "heard two").await
    }
}

async fn the_command_has_the_keyboard_through_ctrl_c_and_ctrl_z() -> Result<()> {
    let mut keyboard = Keyboard::open().await?;
    keyboard.converse("fencectl run job -- sh echo\n").await?;
    keyboard.press(CTRL_C).await?;
    keyboard.rig.read("interrupted").await?;
    keyboard.exchange("quit\n", "heard quit").await?;
    keyboard.expect_status(0).await
}

async fn a_command_in_a_pipeline_gets_the_keyboard_when_it_asks() -> Result<()> {
    let mut keyboard = Keyboard::open().await?;
    keyboard.converse("fencectl run job -- sh echo | cat\n").await?;
    keyboard.exchange("quit\n", "heard quit").await?;
    keyboard.expect_status(0).await
}

async fn a_job_suspended_past_its_ttl_is_ended_on_return() -> Result<()> {
    let mut keyboard = Keyboard::open().await?;
    keyboard.press("fencectl run --ttl 5s job -- sh echo\n").await?;
    keyboard.rig.read("started").await?;
    keyboard.exchange(CTRL_Z, "Stopped").await?;
    keyboard.exchange("fencectl run job -- expr 6 \\* 7\n", "42").await?;
    keyboard.exchange("fg\n", "was lost").await?;
    keyboard.expect_status(76).await
}

async fn ctrl_c_ends_the_loop_around_the_wrapper() -> Result<()> {
    let mut keyboard = Keyboard::open().await?;
    keyboard.press("bash -c 'while :; do fencectl run job -- sh hold; done'\n").await?;
    keyboard.rig.read("started").await?;
    keyboard.press(CTRL_C).await?;
    keyboard.expect_status(130).await?;
    ensure!(keyboard.rig.status("job").await?["holder"].is_null());
    Ok(())
}

async fn a_waiter_names_the_holder() -> Result<()> {
    let mut keyboard = Keyboard::open().await?;
    let holder = keyboard.rig.run("--label nightly job", HOLD)?;
    keyboard.rig.read("started").await?;
    keyboard.exchange("fencectl run job -- true\n", "(nightly)").await?;
    mentions(&keyboard.shell.output(), &format!("process {}", holder.pid()?))?;
    keyboard.press(CTRL_C).await?;
    keyboard.expect_status(130).await
}
