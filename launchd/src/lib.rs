//! Service definitions for launchd and systemd, their installation, and the daemon's signs of life.

mod beacon;
mod definition;

mod launchd;
mod manager;
mod stderr;
mod systemd;

pub use beacon::beacon;
pub use definition::{Account, Definition};

pub use launchd::Launchd;
pub use manager::{Manager, State};
pub use stderr::trim_captured_stderr;
pub use systemd::Systemd;
