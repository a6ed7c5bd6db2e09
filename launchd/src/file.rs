//! A definition on disk. Its last line holds a checksum of the rest, by which we know our own.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use maestro_protocols::{Code, Problem};

pub struct ServiceFile {
    pub path: PathBuf,
    /// What opens and closes a comment in the file's format.
    pub(crate) comment: (&'static str, &'static str),
}

impl ServiceFile {
    pub fn exists(&self) -> bool {
        self.path.symlink_metadata().is_ok()
    }

    /// The file's whole text for a `body`.
    pub fn seal(&self, body: &str) -> String {
        let ((open, close), body) = (self.comment, body.trim_end());
        let checksum = crc32fast::hash(body.as_bytes());
        format!("{body}\n{open}Written by `maestro service install`, checksum {checksum:08x}{close}\n")
    }

    /// `None` if there is no file. Fails for one that someone else wrote or edited.
    pub fn read_own(&self) -> Result<Option<String>, Problem> {
        let bytes = match self.path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Ok(entry) if !entry.is_file() => Vec::new(),
            _ => fs::read(&self.path).map_err(cannot("read", &self.path))?,
        };
        let is_own = |text: &String| {
            text.trim_end().rsplit_once('\n').is_some_and(|(body, _)| self.seal(body) == *text)
        };
        String::from_utf8(bytes).ok().filter(is_own).map(Some).ok_or_else(|| {
            Problem::new(
                Code::ServiceFailed,
                format!("{} was not written by maestro, or has been edited since", self.path.display()),
                "Run `maestro service stop`, move the file away, and try again",
            )
        })
    }

    /// Says whether anything changed. A power cut leaves the old file or the new.
    pub fn write(&self, body: &str) -> Result<bool, Problem> {
        let text = self.seal(body);
        if self.read_own()?.as_ref() == Some(&text) {
            return Ok(false);
        }
        let directory = self.path.parent().expect("it is in a manager's directory");
        let write = || {
            fs::create_dir_all(directory)?;
            let mut draft = tempfile::NamedTempFile::new_in(directory)?;
            draft.write_all(text.as_bytes())?;
            // launchd refuses a file that others can write, and systemd warns of one they cannot read.
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            draft.as_file().sync_all()?;
            draft.persist(&self.path)?;
            Ok(true)
        };
        write().map_err(cannot("write", &self.path))
    }

    pub(crate) fn remove(&self) -> Result<(), Problem> {
        self.read_own()?.map_or(Ok(()), |_| fs::remove_file(&self.path).map_err(cannot("remove", &self.path)))
    }
}

pub fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> Problem {
    move |error| {
        let remedy = "Check its owner, its permissions and the free space on its disk";
        Problem::new(Code::ServiceFailed, format!("Cannot {verb} {}: {error}", path.display()), remedy)
    }
}
