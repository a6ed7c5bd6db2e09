//! Looking at the machine's processes.

use std::ffi::OsString;

use anyhow::Result;
use maestro_protocols::job::ProcessStamp;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

/// Deeper than any real chain of parents. Pids that are reused meanwhile could form a loop.
const DEEPEST: usize = 256;

pub struct Ancestor {
    pub stamp: ProcessStamp,
    pub name: OsString,
    pub environment: Vec<OsString>,
}

/// A living process, then its parent, and so on. Each is read only when it is asked for.
pub fn lineage(pid: u32) -> impl Iterator<Item = Ancestor> {
    let mut next = Some(pid);
    let read = move || {
        let pid = Pid::from_u32(next?);
        let system = survey(ProcessesToUpdate::Some(&[pid])).ok()?;
        let process = system.process(pid).filter(|process| process.status() != ProcessStatus::Zombie)?;
        next = process.parent().map(Pid::as_u32);
        Some(Ancestor {
            stamp: stamp_of(process),
            name: process.name().into(),
            environment: process.environ().into(),
        })
    };
    std::iter::from_fn(read).take(DEEPEST)
}

pub fn stamp(pid: u32) -> Option<ProcessStamp> {
    lineage(pid).next().map(|process| process.stamp)
}

pub fn stamp_of(process: &Process) -> ProcessStamp {
    ProcessStamp { pid: process.pid().as_u32(), started: process.start_time() }
}

pub fn survey(which: ProcessesToUpdate) -> Result<System> {
    let mut system = System::new()?;
    let details = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(which, true, details);
    Ok(system)
}
