//! Bounds the file in which launchd collects stderr, since nothing rotates it.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;

use crate::definition::SERVICE_MARKER;

const LIMIT: u64 = 64 << 10;

/// Call this before anything can fail: the file grows when the daemon fails at every start.
pub fn trim_captured_stderr() {
    if std::env::var_os(SERVICE_MARKER).is_some_and(|value| value == "1") {
        let _ = trim(io::stderr());
    }
}

fn trim(stream: impl AsFd) -> io::Result<()> {
    let mut file = File::from(stream.as_fd().try_clone_to_owned()?);
    if file.metadata()?.len() > LIMIT {
        file.set_len(0)?;
        file.rewind()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_daemon_that_fails_at_every_start_fills_the_file_only_to_its_limit() {
        let mut file = tempfile::tempfile().unwrap();
        let mut fail = || {
            trim(&file).unwrap();
            file.write_all(&[b'x'; 30_000]).unwrap();
            file.metadata().unwrap().len()
        };
        assert_eq!([(); 5].map(|()| fail()), [30_000, 60_000, 90_000, 30_000, 60_000]);
    }
}
