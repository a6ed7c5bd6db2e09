//! A file that maestro generates. Its last line holds a checksum of the rest, by which we know our own.

use std::fs;
use std::path::PathBuf;

use maestro_protocols::{Code, Problem};

use crate::files::{self, cannot_write};

pub struct ManagedFile {
    pub path: PathBuf,
    /// What opens and closes a comment in the file's format.
    pub comment: (&'static str, &'static str),
}

impl ManagedFile {
    pub fn exists(&self) -> bool {
        self.path.symlink_metadata().is_ok()
    }

    /// The file's whole text for a `body`.
    pub fn seal(&self, body: &str) -> String {
        let ((open, close), body) = (self.comment, body.trim_end());
        let checksum = crc32fast::hash(body.as_bytes());
        format!("{body}\n{open}Written by maestro, checksum {checksum:08x}{close}\n")
    }

    /// `None` if there is no file. Fails for one that someone else wrote or edited.
    pub fn read_own(&self) -> Result<Option<String>, Problem> {
        let Ok(entry) = self.path.symlink_metadata() else { return Ok(None) };
        // git may have changed its line endings.
        let text = entry
            .is_file()
            .then(|| files::read(&self.path).ok())
            .flatten()
            .map(|text| text.replace("\r\n", "\n"));
        let is_own = |text: &String| {
            text.trim_end().rsplit_once('\n').is_some_and(|(body, _)| self.seal(body) == *text)
        };
        text.filter(is_own).map(Some).ok_or_else(|| {
            let message =
                format!("{} was not written by maestro, or has been edited since", self.path.display());
            Problem::new(Code::WrongState, message, "Move it away, and try again")
        })
    }

    /// Says whether anything changed.
    pub fn write(&self, body: &str) -> Result<bool, Problem> {
        let text = self.seal(body);
        if self.read_own()?.as_ref() == Some(&text) {
            return Ok(false);
        }
        files::replace(&self.path, &text).map(|()| true)
    }

    /// Says whether it was there.
    pub fn remove(&self) -> Result<bool, Problem> {
        self.read_own()?.map_or(Ok(false), |_| {
            fs::remove_file(&self.path).map(|()| true).map_err(cannot_write(&self.path))
        })
    }
}
