//! What keeps watch over the rest: the home's files, stalls and memory, and what the owner must hear.

mod alerts;
mod reloader;
mod watchdog;

pub use alerts::Alerts;
pub use reloader::{Dependant, Reloader};
pub use watchdog::Watchdog;
