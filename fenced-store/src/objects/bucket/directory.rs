//! Cells in a directory, with no lock for a frozen process to keep.
//!
//! A cell is a folder. `7-RANDOM.json` is a body, and the one empty file `7-RANDOM.head` says which
//! body counts. A swap writes its own body, and renames the head that it has read to its own. Of
//! several renames of one file, one succeeds. No head's name is ever used again, so a process that
//! wakes just before its rename finds nothing to rename.
//!
//! A new cell is made whole under `tmp`, and renamed into place. That fails if the cell is there, as
//! a cell is never empty.

use std::fs::{self, File};
use std::io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotFound, StaleNetworkFileHandle};
use std::io::{self, Write};
use std::path::{Path as FilePath, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, UpdateVersion};

use super::{Bucket, Cell, kind_of};
use crate::objects::random_id;
use crate::{Error, ErrorKind, Result};

const STAGING: &str = "tmp";

/// A new cell that is this old is swept. That is safe at any age, but makes its maker start again.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// A read is repeated when a swap gets between its steps. So many in a row mean damage.
const READS: usize = 1000;

pub(in crate::objects) struct Directory {
    root: PathBuf,
    objects: PrefixStore<LocalFileSystem>,
}

impl Directory {
    pub fn new(root: &str) -> Result<Self> {
        let prefix = Path::from_absolute_path(root);
        let prefix = prefix.map_err(|error| Error::wrap(ErrorKind::Invalid, error))?;
        let objects = PrefixStore::new(LocalFileSystem::new().with_fsync(true), prefix);
        Ok(Self { root: root.into(), objects })
    }

    /// Runs `step` on a thread that may block. It goes on if the future is dropped.
    async fn at<T: Send + 'static>(
        &self,
        path: &Path,
        step: impl FnOnce(&FilePath, &FilePath) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (root, path) = (self.root.clone(), self.root.join(path.as_ref()));
        let step = move || {
            step(&root, &path).map_err(|it| Error::wrap(kind_of(&it), it).context(path.display()))
        };
        let done = tokio::task::spawn_blocking(step).await;
        done.map_err(|error| Error::wrap(ErrorKind::Unavailable, error))?
    }
}

#[async_trait]
impl Bucket for Directory {
    fn objects(&self) -> &dyn ObjectStore {
        &self.objects
    }

    async fn load(&self, path: &Path) -> Result<Option<Cell>> {
        self.at(path, |_, cell| load(cell)).await
    }

    async fn swap(&self, path: &Path, from: Option<&UpdateVersion>, body: Bytes) -> Result<bool> {
        let (from, id) = (from.and_then(|it| it.e_tag.clone()), random_id());
        self.at(path, move |root, cell| match from {
            Some(from) => replace(cell, &from, &id, &body),
            None => create(root, cell, &id, &body),
        })
        .await
    }

    async fn list(&self, folder: &Path) -> Result<Vec<Path>> {
        let names = self.at(folder, |_, folder| names(folder)).await?.unwrap_or_default();
        // Not `join`, which would escape the `#` in the name of an unfinished file.
        Ok(names.iter().filter_map(|name| Path::parse(format!("{folder}/{name}")).ok()).collect())
    }

    async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let delete = move |root: &FilePath, _: &FilePath| {
            paths.iter().try_for_each(|path| remove(&root.join(path.as_ref())))
        };
        self.at(&Path::default(), delete).await
    }

    async fn prepare(&self) -> Result<()> {
        // One level alone: if the parent is missing, a volume may not be mounted.
        self.at(&Path::default(), |root, _| match make(root) {
            Err(error) if error.kind() == NotFound => {
                Err(io::Error::new(io::ErrorKind::NotADirectory, "its parent does not exist"))
            }
            made => made,
        })
        .await
    }

    async fn sweep(&self, cells: &Path) -> Result<()> {
        let id = random_id();
        self.at(cells, move |root, cells| {
            for cell in names(cells)?.into_iter().flatten().map(|name| cells.join(name)) {
                // A cell at rest has one body and its head.
                if names(&cell).is_ok_and(|names| names.is_some_and(|names| names.len() > 2)) {
                    let head = load(&cell)?.and_then(|cell| cell.version.e_tag);
                    head.map_or(Ok(()), |head| tidy(&cell, &head))?;
                }
            }
            let staging = &root.join(STAGING);
            for name in names(staging)?.unwrap_or_default() {
                let (staged, doomed) = (staging.join(name), staging.join(&id));
                let modified = present(fs::metadata(&staged).and_then(|it| it.modified()))?;
                let age = modified.and_then(|it| it.elapsed().ok());
                // Taken away first. Otherwise its maker could wake, and install half a cell.
                if age > Some(ABANDONED_AFTER) && present(fs::rename(staged, &doomed))?.is_some() {
                    remove(&doomed)?;
                }
            }
            Ok(())
        })
        .await
    }
}

fn load(cell: &FilePath) -> io::Result<Option<Cell>> {
    for _ in 0..READS {
        let Some(names) = names(cell)? else { return Ok(None) };
        // A listing that a rename has crossed may show both heads, or neither.
        let heads = names.iter().filter_map(|name| name.strip_suffix(".head"));
        let Some(head) = heads.max_by_key(|head| sequence(head)) else { continue };
        let Some(body) = present(fs::read(cell.join(format!("{head}.json"))))? else { continue };
        // Its writer may have yet to flush. If we deleted what this body has replaced, a power cut
        // would bring back a body that points at nothing.
        sync(cell)?;
        if sequence(head) == 0 {
            sync(cell.parent().unwrap_or(cell))?;
        }
        let version = UpdateVersion { e_tag: Some(head.into()), version: None };
        return Ok(Some(Cell { body: body.into(), version }));
    }
    let damage = "it lacks its .head file, or the .json file of that name: restore it";
    Err(io::Error::new(io::ErrorKind::InvalidData, damage))
}

fn replace(cell: &FilePath, from: &str, id: &str, body: &[u8]) -> io::Result<bool> {
    let to = format!("{}-{id}", sequence(from).saturating_add(1));
    write(&cell.join(format!("{to}.json")), body)?;
    sync(cell)?;
    let head = |version| cell.join(format!("{version}.head"));
    if present(fs::rename(head(from), head(&to)))?.is_none() {
        // NFS repeats a rename whose reply is lost, and it then fails although it has been made. So
        // this body may be the one that counts, and is left to be tidied.
        return Ok(false);
    }
    sync(cell)?;
    tidy(cell, &to).map(|()| true)
}

/// Removes the bodies that can never count, now that `head` has. A later one is spared, for we may
/// have been frozen since.
fn tidy(cell: &FilePath, head: &str) -> io::Result<()> {
    let own = format!("{head}.json");
    let is_dead = |name: &String| name.ends_with(".json") && sequence(name) <= sequence(head);
    for name in names(cell)?.into_iter().flatten().filter(|name| is_dead(name) && *name != own) {
        remove(&cell.join(name))?;
    }
    Ok(())
}

fn create(root: &FilePath, cell: &FilePath, id: &str, body: &[u8]) -> io::Result<bool> {
    let (staging, folder) = (root.join(STAGING), cell.parent().unwrap_or(root));
    // Never the root: a store that has been removed must not come back empty.
    let folders: Vec<_> = folder.ancestors().take_while(|it| *it != root).collect();
    folders.into_iter().rev().try_for_each(make)?;
    make(&staging)?;

    let staged = staging.join(id);
    fs::create_dir(&staged)?;
    write(&staged.join(format!("0-{id}.json")), body)?;
    write(&staged.join(format!("0-{id}.head")), b"")?;
    sync(&staged)?;
    match fs::rename(&staged, cell) {
        Ok(()) => sync(folder).map(|()| true),
        Err(error) if matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotFound) => {
            remove(&staged).map(|()| false)
        }
        Err(error) => Err(error),
    }
}

fn sequence(name: &str) -> u64 {
    name.split('-').next().and_then(|number| number.parse().ok()).unwrap_or_default()
}

fn names(folder: &FilePath) -> io::Result<Option<Vec<String>>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    present(fs::read_dir(folder).and_then(|entries| entries.map(name).collect()))
}

fn make(folder: &FilePath) -> io::Result<()> {
    match fs::create_dir(folder) {
        Err(error) if error.kind() != AlreadyExists => Err(error),
        _ => sync(folder.parent().unwrap_or(folder)),
    }
}

fn write(path: &FilePath, body: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(body)?;
    file.sync_all()
}

fn remove(path: &FilePath) -> io::Result<()> {
    present(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }).map(drop)
}

fn sync(folder: &FilePath) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(()),
        synced => synced,
    }
}

fn present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | StaleNetworkFileHandle) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cell: &FilePath) -> (String, Bytes) {
        let Cell { body, version } = load(cell).unwrap().unwrap();
        (version.e_tag.unwrap(), body)
    }

    /// What a process has done when it is frozen just before its rename, or just after.
    #[test]
    fn a_swap_that_is_frozen_at_its_rename_blocks_no_one_and_cannot_land_late() {
        let root = tempfile::tempdir().unwrap();
        let cell = root.path().join("names/a");
        assert!(create(root.path(), &cell, "first", b"1").unwrap());
        let (first, _) = read(&cell);

        write(&cell.join("1-before.json"), b"stale").unwrap();
        write(&cell.join("1-after.json"), b"2").unwrap();
        fs::rename(cell.join(format!("{first}.head")), cell.join("1-after.head")).unwrap();
        assert!(replace(&cell, &read(&cell).0, "third", b"3").unwrap());
        assert_eq!(names(&cell).unwrap().unwrap().len(), 2);

        assert!(!replace(&cell, &first, "late", b"stale").unwrap());
        assert!(!create(root.path(), &cell, "later", b"stale").unwrap());
        assert_eq!(read(&cell).1, "3");
    }

    #[test]
    fn a_cell_without_a_head_is_damaged_and_not_new() {
        let root = tempfile::tempdir().unwrap();
        let cell = root.path().join("a");
        create(root.path(), &cell, "first", b"1").unwrap();
        fs::remove_file(cell.join("0-first.head")).unwrap();
        assert!(load(&cell).is_err_and(|error| error.kind() == io::ErrorKind::InvalidData));
    }
}
