//! Every commit, in order, in checksummed append-only files.

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::batch::Change;

const MAGIC: &[u8; 12] = b"maestro-log\n";
const FORMAT: u32 = 1;
const FILE_HEADER: u64 = 16;
/// A frame opens with its payload's length and checksum.
const FRAME_HEADER: usize = 8;
const SEGMENT_BYTES: u64 = 16 << 20;

/// The place in the journal just after a commit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub commit: u64,
    /// A segment is named after its first commit.
    segment: u64,
    offset: u64,
}

impl Mark {
    pub const ORIGIN: Self = Self::before(1);

    const fn before(segment: u64) -> Self {
        Self { commit: segment - 1, segment, offset: FILE_HEADER }
    }
}

pub(super) struct Journal {
    directory: PathBuf,
    pub file: Arc<File>,
    pub end: Mark,
}

impl Journal {
    /// Opens the journal for appending, after passing each commit beyond `from` to `replay`.
    pub fn open(
        directory: &Path,
        from: Mark,
        mut replay: impl FnMut(Vec<Change>, Mark) -> Result<()>,
    ) -> Result<Self> {
        fs::create_dir_all(directory)?;
        let mut end = from;
        let mut tail = None;
        for segment in segments(directory)?.into_iter().filter(|&segment| segment >= from.segment) {
            let path = path_of(directory, segment);
            if segment != from.segment {
                ensure!(
                    segment == end.commit + 1,
                    "commits {} to {} are missing",
                    end.commit + 1,
                    segment - 1
                );
                end = Mark::before(segment);
            }
            let file = File::options().read(true).append(true).open(&path)?;
            // After kill -9 its end may be in the page cache alone.
            file.sync_data()?;
            let read = read_segment(&file, &mut end, &mut replay)
                .with_context(|| format!("in {}", path.display()))?;
            tail = (read == end.offset).then_some(file);
        }
        // Whatever follows the last whole commit was torn by a crash and never acknowledged. It is left
        // where it is, for a person to look at if that is wrong, and the journal goes on in a new file.
        let (file, end) = match tail {
            Some(file) => (file, end),
            None => create_segment(directory, end.commit + 1)?,
        };
        Ok(Self { directory: directory.into(), file: Arc::new(file), end })
    }

    /// Adds the next commit. It is on the disk only after a sync of [`Self::file`].
    pub fn append(&mut self, changes: &[Change]) -> Result<()> {
        if self.end.offset >= SEGMENT_BYTES {
            self.file.sync_data()?;
            let (file, start) = create_segment(&self.directory, self.end.commit + 1)?;
            (self.file, self.end) = (Arc::new(file), start);
        }
        let commit = self.end.commit + 1;
        let mut frame = vec![0; FRAME_HEADER];
        bincode::encode_into_std_write((commit, changes), &mut frame, bincode::config::standard())?;
        let (header, payload) = frame.split_at_mut(FRAME_HEADER);
        header[..4].copy_from_slice(&u32::try_from(payload.len())?.to_be_bytes());
        header[4..].copy_from_slice(&crc32fast::hash(payload).to_be_bytes());
        self.file.write_all(&frame).context("cannot write to the journal")?;
        self.end = Mark { commit, offset: self.end.offset + frame.len() as u64, ..self.end };
        Ok(())
    }
}

/// Replays from `at` to the last whole commit, moving `at` along. Returns the file's length.
fn read_segment(
    file: &File,
    at: &mut Mark,
    replay: &mut impl FnMut(Vec<Change>, Mark) -> Result<()>,
) -> Result<u64> {
    let length = file.metadata()?.len();
    let mut reader = BufReader::new(file);
    let (mut magic, mut format) = ([0; MAGIC.len()], [0; 4]);
    reader.read_exact(&mut magic).and_then(|()| reader.read_exact(&mut format))?;
    ensure!(magic == *MAGIC, "this is not a journal file");
    match u32::from_be_bytes(format) {
        FORMAT => {}
        other => bail!("the format is {other}, written by a newer maestro; this one reads format {FORMAT}"),
    }
    reader.seek(SeekFrom::Start(at.offset))?;
    while let Some(payload) = read_frame(&mut reader, length.saturating_sub(at.offset))? {
        let ((commit, changes), _): ((u64, Vec<Change>), _) =
            bincode::decode_from_slice(&payload, bincode::config::standard())?;
        ensure!(commit == at.commit + 1, "commit {commit} follows commit {}", at.commit);
        *at = Mark { commit, offset: at.offset + (FRAME_HEADER + payload.len()) as u64, ..*at };
        replay(changes, *at)?;
    }
    Ok(length)
}

/// The next frame's payload, if the `left` bytes hold a whole and sound one.
fn read_frame(reader: &mut impl Read, left: u64) -> Result<Option<Vec<u8>>> {
    let Some(room) = left.checked_sub(FRAME_HEADER as u64) else { return Ok(None) };
    let mut header = [0; FRAME_HEADER];
    reader.read_exact(&mut header)?;
    let header = u64::from_be_bytes(header);
    let (length, checksum) = (header >> 32, header as u32);
    // A power cut can leave zeros, and the checksum of nothing is zero too.
    if length == 0 || length > room {
        return Ok(None);
    }
    let mut payload = vec![0; length as usize];
    reader.read_exact(&mut payload)?;
    Ok((crc32fast::hash(&payload) == checksum).then_some(payload))
}

/// The file appears under its name only when its header is on the disk.
fn create_segment(directory: &Path, first_commit: u64) -> Result<(File, Mark)> {
    let (path, draft) = (path_of(directory, first_commit), directory.join("draft"));
    let mut file = File::create(&draft)?;
    file.write_all(&[&MAGIC[..], &FORMAT.to_be_bytes()].concat()).context("cannot write to the journal")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    directory.ancestors().take(2).try_for_each(|directory| File::open(directory)?.sync_all())?;
    Ok((file, Mark::before(first_commit)))
}

fn path_of(directory: &Path, segment: u64) -> PathBuf {
    directory.join(format!("{segment:020}.log"))
}

fn segments(directory: &Path) -> Result<Vec<u64>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        segments.extend(name.to_str().and_then(|name| name.strip_suffix(".log")?.parse::<u64>().ok()));
    }
    segments.sort_unstable();
    Ok(segments)
}
