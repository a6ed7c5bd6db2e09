//! Where the store's files are, and how they come and go without a crash leaving half of one.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tempfile::NamedTempFile;

const DRAFT: &str = ".maestro-draft";
/// Enough for a start and a spill, so that the store does not reopen only to fail again.
const ROOM_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct Layout(pub PathBuf);

impl Layout {
    pub fn db(&self) -> PathBuf {
        self.0.join("db")
    }

    pub fn witness(&self) -> PathBuf {
        self.0.join("witness")
    }

    /// Each is numbered by its first commit.
    pub fn segments(&self) -> Series {
        Series { directory: self.0.join("journal"), extension: ".log" }
    }

    /// Each is numbered by its last commit.
    pub fn snapshots(&self) -> Series {
        Series { directory: self.0.join("snapshots"), extension: ".snapshot" }
    }

    /// Held by whoever reads or removes old files, so that recoveries, snapshots and backups never
    /// overlap, not even one whose actor has been killed. Commits do not need it.
    pub fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.0)?;
        let directory = File::open(&self.0)?;
        directory.lock()?;
        Ok(directory)
    }

    /// Makes the directories, and clears away the drafts that a crash has left.
    pub fn prepare(&self) -> Result<()> {
        for directory in [self.segments().directory, self.snapshots().directory, self.0.clone()] {
            fs::create_dir_all(&directory).with_context(|| format!("cannot make {}", directory.display()))?;
            for name in names(&directory)?.iter().filter(|name| name.starts_with(DRAFT)) {
                fs::remove_file(directory.join(name))?;
            }
        }
        Ok(())
    }

    /// Fails unless the disk has room. Only writing shows that, what with quotas and reserved blocks.
    pub fn check_room(&self) -> Result<()> {
        let (mut probe, mut block) = (draft_in(&self.0)?, vec![0; 1 << 16]);
        // Zeros would take no room on a disk that compresses.
        fastrand::fill(&mut block);
        (0..ROOM_BYTES / block.len()).try_for_each(|_| probe.as_file_mut().write_all(&block))?;
        Ok(probe.as_file().sync_data()?)
    }

    /// Moves those of `paths` that exist into a new directory, named after the time and `kind`.
    pub fn set_aside(&self, kind: &str, paths: &[PathBuf]) -> Result<PathBuf> {
        let aside = self.aside().join(format!("{}-{kind}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ")));
        fs::create_dir_all(&aside)?;
        for path in paths.iter().filter(|path| path.symlink_metadata().is_ok()) {
            let name = path.file_name().context("a path has no name")?;
            fs::rename(path, aside.join(name)).with_context(|| format!("cannot move {}", path.display()))?;
        }
        sync_directories(&aside)?;
        Ok(aside)
    }

    /// Deletes all but the latest `keep` of what was set aside as `kind`.
    pub fn prune_aside(&self, kind: &str, keep: usize) -> Result<()> {
        let names = names(&self.aside())?;
        let mut old = names.iter().rev().filter(|name| name.ends_with(&format!("Z-{kind}"))).skip(keep);
        Ok(old.try_for_each(|name| fs::remove_dir_all(self.aside().join(name)))?)
    }

    fn aside(&self) -> PathBuf {
        self.0.join("set-aside")
    }
}

/// Numbered files in one directory.
pub(super) struct Series {
    pub directory: PathBuf,
    extension: &'static str,
}

impl Series {
    pub fn path(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{number:020}{}", self.extension))
    }

    /// In rising order.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        let number = |name: &String| {
            name.strip_suffix(self.extension).filter(|digits| digits.len() == 20)?.parse::<u64>().ok()
        };
        Ok(names(&self.directory)?.iter().filter_map(number).collect())
    }

    pub fn paths_below(&self, limit: u64) -> Result<Vec<PathBuf>> {
        Ok(self
            .numbers()?
            .into_iter()
            .filter(|&number| number < limit)
            .map(|number| self.path(number))
            .collect())
    }

    /// The file appears under its name only when all of it is on the disk.
    pub fn publish(&self, draft: NamedTempFile, number: u64) -> Result<File> {
        draft.as_file().sync_all()?;
        let file = draft.persist(self.path(number)).map_err(|failure| failure.error)?;
        sync_directories(&self.directory)?;
        Ok(file)
    }
}

/// A file for its owner alone, which is deleted unless it is published.
pub(super) fn draft_in(directory: &Path) -> Result<NamedTempFile> {
    Ok(tempfile::Builder::new().prefix(DRAFT).tempfile_in(directory)?)
}

/// The directory may be new too, so its parent is synced as well.
fn sync_directories(directory: &Path) -> Result<()> {
    Ok(directory.ancestors().take(2).try_for_each(|directory| File::open(directory)?.sync_all())?)
}

/// In rising order. A missing directory has none.
fn names(directory: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", directory.display()))?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}
