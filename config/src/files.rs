//! Reading and replacing the small text files that people edit.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::{fs, io};

use maestro_protocols::{Code, Problem};

/// A missing file reads as an empty one.
pub fn read(path: &Path) -> Result<String, Problem> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(Problem::new(
            Code::BadConfig,
            format!("Cannot read {}: {error}", path.display()),
            "Make it a UTF-8 text file that you can read",
        )),
    }
}

/// Leaves either the old content or the new, whenever the machine stops. Keeps links and permissions.
pub fn replace(path: &Path, text: &str) -> Result<(), Problem> {
    let write = || {
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let directory = target.parent().unwrap_or(Path::new("."));
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        if let Ok(old) = fs::metadata(&target) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&target)?;
        fs::File::open(directory)?.sync_all()
    };
    write().map_err(cannot_write(path))
}

pub fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Problem {
    move |error| {
        let remedy = "Check the path, its permissions and the free space on its disk";
        Problem::new(Code::BadHome, format!("Cannot write {}: {error}", path.display()), remedy)
    }
}
