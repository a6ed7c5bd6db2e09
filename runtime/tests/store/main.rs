//! The store, through its real files and its supervised actor.

mod damage;
mod harness;
mod model;
mod reopening;
mod snapshots;
