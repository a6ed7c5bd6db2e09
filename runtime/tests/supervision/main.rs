//! Supervision through its public API. `docs/supervision.md` says which module covers which rule.

mod actors;
mod budget;
mod dynamic;
mod failed_restarts;
mod finishing;
mod handles;
mod lifetimes;
mod pools;
mod probe;
mod restart_types;
mod shutdown;
mod start;
mod strategies;
mod stress;
mod views;
mod world;
