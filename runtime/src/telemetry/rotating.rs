//! A file of lines that keeps to a size: when `name` is full it becomes `name.1`, which becomes
//! `name.2`, and the oldest is dropped. Readers need no lock, and may be in another process.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const FILE_LIMIT: u64 = 8 << 20;
const OLD_FILES: usize = 3;

pub struct Writer {
    path: PathBuf,
    limit: u64,
    /// The file and its length. Let go after any failure, so that the next line starts afresh.
    open: Mutex<Option<(File, u64)>>,
}

impl Writer {
    pub fn new(path: PathBuf) -> Self {
        Self { path, limit: FILE_LIMIT, open: Mutex::new(None) }
    }

    /// Appends a line, given with its line break, in one write. It outlives the process but is not synced.
    pub fn append(&self, line: &[u8]) -> io::Result<()> {
        let mut open = self.open.lock();
        let (mut file, mut length) = open.take().map_or_else(|| self.reopen(), Ok)?;
        if length >= self.limit {
            self.rotate()?;
            (file, length) = self.reopen()?;
        }
        file.write_all(line)?;
        *open = Some((file, length + line.len() as u64));
        Ok(())
    }

    fn reopen(&self) -> io::Result<(File, u64)> {
        let mut file = File::options().create(true).read(true).append(true).open(&self.path)?;
        let (length, mut last) = (file.metadata()?.len(), [b'\n']);
        file.read_at(&mut last, length.saturating_sub(1))?;
        // A line torn by a full disk must not spoil the next.
        let mended = if last == [b'\n'] { 0 } else { file.write(b"\n")? };
        Ok((file, length + mended as u64))
    }

    fn rotate(&self) -> io::Result<()> {
        (0..OLD_FILES).rev().try_for_each(|age| {
            unless_missing(fs::rename(aged(&self.path, age), aged(&self.path, age + 1))).map(drop)
        })
    }
}

/// A place between two lines, which stays true as the files are renamed. The default is the very start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    fingerprint: u32,
    offset: u64,
    /// If its file is gone, reading goes on with those that were written to since.
    modified: Timestamp,
}

pub struct Batch {
    pub lines: Vec<String>,
    pub next: Position,
    /// Whether it stopped at its limit, and so may have left some lines unread.
    pub is_full: bool,
}

/// The files as they were when it was opened, newest first.
pub struct Reader(Vec<Part>);

struct Part {
    file: File,
    end: Position,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut parts: Vec<Part> = Vec::new();
        // In this order a rotation under our feet can show a file twice, but cannot hide one.
        for age in 0..=OLD_FILES {
            let Some(file) = unless_missing(File::open(aged(path, age)))? else { continue };
            let mut first_line = Vec::new();
            BufReader::new(&file).read_until(b'\n', &mut first_line)?;
            // A file is known by its first line, which has a time in it. Inode numbers are reused.
            let (fingerprint, metadata) = (crc32fast::hash(&first_line), file.metadata()?);
            let modified = metadata.modified()?.try_into().unwrap_or_default();
            if first_line.ends_with(b"\n") && parts.iter().all(|part| part.end.fingerprint != fingerprint) {
                parts.push(Part { file, end: Position { fingerprint, offset: metadata.len(), modified } });
            }
        }
        Ok(Self(parts))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn end(&self) -> Position {
        self.0.first().map(|part| part.end).unwrap_or_default()
    }

    /// The whole lines after `position`, oldest first, until they amount to `limit` bytes.
    pub fn after(&self, position: Position, limit: usize) -> io::Result<Batch> {
        let unread = match self.0.iter().position(|part| part.end.fingerprint == position.fingerprint) {
            Some(index) => index + 1,
            None => self.0.iter().take_while(|part| part.end.modified > position.modified).count(),
        };
        let (mut batch, mut size) = (Batch { lines: Vec::new(), next: position, is_full: false }, 0);
        for Part { file, end } in self.0[..unread].iter().rev() {
            let mut offset = if end.fingerprint == position.fingerprint { position.offset } else { 0 };
            let (mut reader, mut line) = (BufReader::new(file), Vec::new());
            reader.seek(SeekFrom::Start(offset))?;
            while !batch.is_full && reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                (offset, size) = (offset + line.len() as u64, size + line.len());
                batch.lines.push(text_of(&line));
                (batch.next, batch.is_full) = (Position { offset, ..*end }, size >= limit);
                line.clear();
            }
        }
        Ok(batch)
    }

    /// Every line, newest first. An older file is read only when it is reached.
    pub fn backwards(&self) -> impl Iterator<Item = io::Result<String>> {
        let (mut parts, mut bytes) = (self.0.iter(), Vec::new());
        std::iter::from_fn(move || {
            while bytes.is_empty() {
                let Part { file, end } = parts.next()?;
                bytes = vec![0; end.offset as usize];
                if let Err(error) = file.read_exact_at(&mut bytes, 0) {
                    bytes.clear();
                    return Some(Err(error));
                }
            }
            let previous_break = bytes[..bytes.len() - 1].iter().rposition(|&byte| byte == b'\n');
            Some(Ok(text_of(bytes.drain(previous_break.map_or(0, |index| index + 1)..).as_slice())))
        })
    }
}

fn text_of(line: &[u8]) -> String {
    String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line)).into()
}

fn aged(path: &Path, age: usize) -> PathBuf {
    if age == 0 { path.into() } else { path.with_added_extension(age.to_string()) }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Each file holds ten lines.
    fn small_writer() -> (tempfile::TempDir, Writer) {
        let directory = tempfile::tempdir().unwrap();
        let writer = Writer { limit: 50, ..Writer::new(directory.path().join("a.log")) };
        (directory, writer)
    }

    fn lines(numbers: Range<u32>) -> Vec<String> {
        numbers.map(|number| format!("{number:04}")).collect()
    }

    fn write(writer: &Writer, numbers: Range<u32>) {
        lines(numbers).into_iter().for_each(|line| writer.append((line + "\n").as_bytes()).unwrap());
    }

    fn read(writer: &Writer, position: Position, limit: usize) -> Batch {
        Reader::open(&writer.path).unwrap().after(position, limit).unwrap()
    }

    #[test]
    fn only_the_newest_files_are_kept() {
        let (directory, writer) = small_writer();
        write(&writer, 0..95);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1 + OLD_FILES);
        let reader = Reader::open(&writer.path).unwrap();
        let mut kept: Vec<_> = reader.backwards().map(Result::unwrap).collect();
        kept.reverse();
        assert_eq!(kept, lines(60..95));
    }

    #[test]
    fn a_position_follows_its_file_and_outlives_it() {
        let (_directory, writer) = small_writer();
        write(&writer, 0..5);
        let first = read(&writer, Position::default(), 15);
        assert_eq!((first.lines, first.is_full), (lines(0..3), true));
        write(&writer, 5..25);
        let second = read(&writer, first.next, 1000);
        assert_eq!((second.lines, second.is_full), (lines(3..25), false));
        assert_eq!(read(&writer, second.next, 1000).lines, lines(0..0));

        write(&writer, 25..95);
        let overtaken = Position { modified: Timestamp::UNIX_EPOCH, ..second.next };
        assert_eq!(read(&writer, overtaken, 1000).lines, lines(60..95));
    }

    #[test]
    fn deleting_the_current_file_does_not_replay_the_old_ones() {
        let (_directory, writer) = small_writer();
        write(&writer, 0..25);
        let end = Reader::open(&writer.path).unwrap().end();
        fs::remove_file(&writer.path).unwrap();
        assert_eq!(read(&writer, end, 1000).lines, lines(0..0));
    }

    #[test]
    fn writing_recovers_from_a_failure_and_a_torn_line() {
        let (_directory, writer) = small_writer();
        fs::create_dir(&writer.path).unwrap();
        assert!(writer.append(b"lost\n").is_err());
        fs::remove_dir(&writer.path).unwrap();
        fs::write(&writer.path, "whole\nto").unwrap();
        assert_eq!(read(&writer, Position::default(), 1000).lines, ["whole"]);
        write(&writer, 0..1);
        assert_eq!(read(&writer, Position::default(), 1000).lines, ["whole", "to", "0000"]);
    }
}
