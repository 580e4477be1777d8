//! Finding installed programs.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};

/// Looks for a program in `FENCED_TEST_PATH`, on `PATH`, and then where Debian keeps servers.
pub fn find_program(name: &str) -> Result<PathBuf> {
    find_any(&[name])
}

/// The order of directories outranks the order of names, so that a directory put first wins
/// whichever fork of a server it holds.
pub(super) fn find_any(names: &[&str]) -> Result<PathBuf> {
    let chosen = ["FENCED_TEST_PATH", "PATH"].into_iter().filter_map(env::var_os);
    chosen
        .flat_map(|list| env::split_paths(&list).collect::<Vec<_>>())
        .chain(["/usr/sbin".into(), "/usr/share/zookeeper/bin".into()])
        .chain(newest_debian_postgres())
        .filter_map(|directory| std::path::absolute(directory).ok())
        .flat_map(|directory| names.iter().map(move |name| directory.join(name)))
        .find(|path| path.is_file())
        .with_context(|| format!("{} is not installed", names.join(" or ")))
}

fn newest_debian_postgres() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
    versions
        .filter(|version| version.path().join("bin/postgres").is_file())
        .max_by_key(|version| version.file_name().to_string_lossy().parse::<u32>().ok())
        .map(|version| version.path().join("bin"))
}
