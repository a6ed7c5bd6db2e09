//! What the owner is told when the store is in trouble.

use std::io::{self, ErrorKind};
use std::path::Path;

use maestro_protocols::{Code, Problem};

use super::frames::FORMAT;

pub(super) fn is_disk_full(error: &anyhow::Error) -> bool {
    let mut kinds = error.chain().filter_map(|cause| match cause.downcast_ref() {
        Some(sled::Error::Io(error)) => Some(error.kind()),
        _ => cause.downcast_ref().map(io::Error::kind),
    });
    kinds.any(|kind| {
        matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
    })
}

/// Why the store in `directory` cannot be opened.
pub(super) fn cannot_open(directory: &Path, error: anyhow::Error) -> Problem {
    if is_disk_full(&error) {
        return disk_is_full(directory);
    }
    let directory = directory.display();
    error.downcast().unwrap_or_else(|error| {
        let message = format!("The store in {directory} cannot be opened: {error:#}");
        Problem::new(Code::StoreUnavailable, message, "Check that directory's disk and permissions")
    })
}

pub(super) fn disk_is_full(directory: &Path) -> Problem {
    let message = format!("The disk that holds {} is full, so nothing new is accepted", directory.display());
    Problem::new(Code::StoreUnavailable, message, "Free some space there; nothing is lost meanwhile")
}

pub(super) fn disk_was_full(since: jiff::Timestamp) -> Problem {
    let message =
        format!("The disk was full from {since:.0}, and work paused until now. Nothing was lost to that");
    Problem::new(Code::StoreUnavailable, message, "Find what filled it, so that it does not happen again")
}

pub(super) fn too_new(what: &str, format: u32) -> Problem {
    let message = format!(
        "{what} has format {format}, from a newer maestro; this one reads format {FORMAT} and has changed nothing"
    );
    Problem::new(Code::StoreTooNew, message, "Run the newer maestro, or restore a backup that this one made")
}

pub(super) fn repaired(damage: &[String], losses: &[String], directory: &Path) -> Problem {
    let (damage, aside) = (damage.join("; "), directory.join("set-aside"));
    let kept = format!("Any damaged files are kept in {}", aside.display());
    let (message, remedy) = match losses.join(" and ").as_str() {
        "" => (
            format!("The store was damaged and has been rebuilt, with nothing lost: {damage}"),
            format!("{kept}; check the disk if this happens again"),
        ),
        losses => (
            format!(
                "The store was damaged: {damage}. It goes on with all that could be read, but has lost {losses}"
            ),
            format!(
                "Look for work from then that is missing or repeated, or use `maestro store restore`. {kept}"
            ),
        ),
    };
    Problem::new(Code::StoreDamaged, message, remedy)
}
