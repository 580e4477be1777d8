//! Writing to the standard streams. Names come from other processes, so nothing is printed that a
//! terminal would act on.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use lock_core::Result;
use tabwriter::TabWriter;

use crate::exit;

static IS_UNREAD: AtomicBool = AtomicBool::new(false);

/// Writes to standard output. A reader that has gone, as `head` does, is no error.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_UNREAD.store(true, Relaxed);
            Ok(())
        }
        written => written.map_err(exit::system("cannot write the output")),
    }
}

/// Whether the reader of standard output has been found to have gone.
pub fn is_unread() -> bool {
    IS_UNREAD.load(Relaxed)
}

/// Prints one line of results.
pub fn say(line: impl Display) -> Result<()> {
    print(printable(&line.to_string()) + "\n")
}

/// Prints one line on standard error.
pub fn note(line: impl Display) {
    let line = format!("fencectl: {}\n", printable(&line.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Says what is not a fault only to a person: cron would mail it.
pub fn tell_terminal(line: impl Display) {
    if io::stderr().is_terminal() {
        note(line);
    }
}

/// Prints rows in aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let line = |row: [String; N]| row.map(|cell| printable(&cell)).join("\t") + "\n";
    let mut table = TabWriter::new(Vec::new());
    let text: String = rows.into_iter().map(line).collect();
    table.write_all(text.as_bytes()).map_err(exit::system("cannot lay out the table"))?;
    print(table.into_inner().unwrap_or_default())
}

/// Prints a JSON value on one line.
pub fn json(value: &serde_json::Value) -> Result<()> {
    // serde_json has escaped the ASCII controls below space. The rest can only be inside strings.
    print(escape(&value.to_string(), |c| format!("\\u{:04x}", u32::from(c))) + "\n")
}

/// A duration to the second, such as `2m 5s`.
pub fn age(age: Duration) -> String {
    humantime::format_duration(Duration::from_secs(age.as_secs())).to_string()
}

fn printable(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// Respells the control characters, those that break a line or reorder it included.
fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if acts(c) { spell(c) } else { c.to_string() }).collect()
}
