//! Supervision, the store, the clock and telemetry. Nothing here knows about agents.

pub mod clock;
pub mod effects;
pub mod process;
pub mod store;
pub mod supervision;
pub mod telemetry;

mod router;

pub use router::{Call, Outcome, Progress, Router, Tool};
