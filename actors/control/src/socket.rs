//! Where the socket is.

use std::io;
use std::path::{Path, PathBuf};

use maestro_config::Home;

const NAME: &str = "control.sock";
/// `sun_path` holds 104 bytes on macOS, the final NUL included.
const LONGEST_PATH: usize = 103;

pub fn path(home: &Home) -> PathBuf {
    home.state().join(NAME)
}

/// Binds or connects by a path that is short enough. The socket always lives in the home, and a
/// deep home is reached through a link that exists only during the call.
pub fn reach<T>(home: &Home, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let direct = path(home);
    if direct.as_os_str().len() <= LONGEST_PATH {
        return open(&direct);
    }
    // Not TMPDIR, which can be long itself.
    let shortcut = tempfile::Builder::new().prefix("maestro-").tempdir_in("/tmp")?;
    let link = shortcut.path().join("state");
    std::os::unix::fs::symlink(home.state(), &link)?;
    open(&link.join(NAME))
}
