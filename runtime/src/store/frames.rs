//! The shape that the journal and snapshots share: a header, then checksummed frames.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::Result;

pub(super) const FORMAT: u32 = 1;
const MAGIC: &[u8; 8] = b"maestro\n";
/// The magic, the format and their checksum. Every later format keeps this, so that it is recognised.
pub(super) const FILE_HEADER: usize = 16;
/// The payload's length and checksum, then a checksum of those two and of the frame's offset.
const FRAME_HEADER: usize = 12;
/// What a bad sector answers.
const EIO: i32 = 5;

pub(super) fn file_header() -> Vec<u8> {
    header_of(FORMAT)
}

fn header_of(format: u32) -> Vec<u8> {
    let header = [&MAGIC[..], &format.to_be_bytes()].concat();
    [&header[..], &crc32fast::hash(&header).to_be_bytes()].concat()
}

/// The bytes of a frame that is to stand at `offset`.
pub(super) fn frame(offset: u64, payload: &[u8]) -> Result<Vec<u8>> {
    Ok([&frame_header(offset, u32::try_from(payload.len())?, crc32fast::hash(payload))[..], payload].concat())
}

/// Including the offset keeps a frame that is quoted inside a value from passing as a real one.
fn frame_header(offset: u64, length: u32, checksum: u32) -> [u8; FRAME_HEADER] {
    let fields = u128::from(offset) << 64 | u128::from(length) << 32 | u128::from(checksum);
    let header = fields << 32 | u128::from(crc32fast::hash(&fields.to_be_bytes()));
    *header.to_be_bytes().last_chunk().expect("a header is shorter than a u128")
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(*bytes[at..].first_chunk().expect("the word is within the header"))
}

/// Reads the sound frames of a file, stepping over whatever lies between them.
pub(super) struct Frames {
    reader: BufReader<File>,
    offset: u64,
    length: u64,
    payload: Vec<u8>,
    /// `None` if the file's header is damaged.
    pub format: Option<u32>,
    /// Where the latest sound frame ends.
    pub sound_to: u64,
}

impl Frames {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::of(File::open(path)?)
    }

    pub fn of(file: File) -> io::Result<Self> {
        let (length, mut reader, mut header) =
            (file.metadata()?.len(), BufReader::new(file), [0; FILE_HEADER]);
        let is_read = fill(&mut reader, &mut header)?;
        let format =
            Some(word(&header, MAGIC.len())).filter(|&format| is_read && header_of(format) == header);
        let offset = FILE_HEADER as u64;
        Ok(Self { reader, offset, length, payload: Vec::new(), format, sound_to: offset })
    }

    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        while let Some((length, checksum)) = self.next_header()? {
            self.offset += FRAME_HEADER as u64 + u64::from(length);
            if self.offset > self.length {
                break;
            }
            self.payload.resize(length as usize, 0);
            if !fill(&mut self.reader, &mut self.payload)? {
                break;
            } else if crc32fast::hash(&self.payload) == checksum {
                self.sound_to = self.offset;
                return Ok(Some(&self.payload));
            }
        }
        Ok(None)
    }

    /// Slides along a byte at a time until it is on a sound header.
    fn next_header(&mut self) -> io::Result<Option<(u32, u32)>> {
        let mut header = [0; FRAME_HEADER];
        let mut is_read = fill(&mut self.reader, &mut header)?;
        while is_read {
            let (length, checksum) = (word(&header, 0), word(&header, 4));
            if length > 0 && frame_header(self.offset, length, checksum) == header {
                return Ok(Some((length, checksum)));
            }
            header.rotate_left(1);
            self.offset += 1;
            is_read = fill(&mut self.reader, &mut header[FRAME_HEADER - 1..])?;
        }
        Ok(None)
    }
}

/// False where the file ends, or the disk can read no more of it.
fn fill(reader: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match reader.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof || error.raw_os_error() == Some(EIO) => {
            Ok(false)
        }
        read => read.map(|()| true),
    }
}
