//! What maestro offers to people's own coding sessions. All of it is files, so none of it needs the daemon.

pub mod plugins;
pub mod recipes;
pub mod wiring;
