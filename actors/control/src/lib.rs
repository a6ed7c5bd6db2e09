//! The control socket: the actor that serves operations on it, and the client that commands use.

mod client;
mod identify;
mod own;
mod server;
mod socket;
mod status;

pub use client::Client;
pub use server::{Control, Shutdown};
pub use status::Observer;
