//! How much more the machine can take.

use std::time::{Duration, Instant};

use anyhow::Result;
use maestro_config::Settings;
use maestro_protocols::admission::Candidate;
use rustix::process::{Resource, getrlimit};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// What a new process will soon hold, and a reading taken now does not show.
const SESSION_BYTES: u64 = 150 << 20;
/// How long a reading stands, less the sessions that have been started on the strength of it.
const SHELF_LIFE: Duration = Duration::from_secs(2);
/// A session's threads and commands count against the process limit.
const SESSION_TASKS: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    Memory,
    Processes,
    Processor,
}

struct Reading {
    at: Instant,
    free_bytes: u64,
    free_tasks: u64,
}

pub struct Gauge {
    cores: f64,
    reading: Option<Reading>,
}

impl Gauge {
    pub fn new() -> Result<Self> {
        Ok(Self { cores: std::thread::available_parallelism()?.get() as f64, reading: None })
    }

    /// What stands in the way of a turn. If nothing does, its new process is counted as started.
    pub fn check(&mut self, settings: &Settings, candidate: &Candidate) -> Option<Shortage> {
        let limits = &settings.governor;
        let is_overloaded = || {
            System::load_average()
                .is_ok_and(|load| load.one > self.cores * f64::from(limits.max_load_per_core.get()))
        };
        if !candidate.is_principals && is_overloaded() {
            return Some(Shortage::Processor);
        }
        if candidate.is_warm {
            return None;
        }
        self.reading = self.reading.take().filter(|reading| reading.at.elapsed() < SHELF_LIFE).or_else(read);
        // A machine that cannot be measured is no reason to stop answering.
        let reading = self.reading.as_mut()?;
        if reading.free_bytes < (u64::from(limits.min_free_memory_mb) << 20) + SESSION_BYTES {
            return Some(Shortage::Memory);
        } else if reading.free_tasks < 2 * SESSION_TASKS {
            return Some(Shortage::Processes);
        }
        reading.free_bytes -= SESSION_BYTES;
        reading.free_tasks -= SESSION_TASKS;
        None
    }
}

fn read() -> Option<Reading> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::All,
        true,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    // On macOS the "available" figure counts memory that is in use.
    let on_machine = system.total_memory().saturating_sub(system.used_memory());
    // A cgroup's own "free" figure counts page cache as used.
    let cgroup = system.process(Pid::from_u32(std::process::id())).and_then(|us| us.cgroup_limits());
    let in_cgroup = cgroup.map_or(u64::MAX, |cgroup| cgroup.total_memory.saturating_sub(cgroup.rss));
    let task_limit = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
    let free_tasks = task_limit
        .saturating_sub(system.processes().len() as u64)
        .min(free_tasks_in_cgroup().unwrap_or(u64::MAX));
    Some(Reading { at: Instant::now(), free_bytes: on_machine.min(in_cgroup), free_tasks })
}

/// systemd's `TasksMax`, which sysinfo does not read.
fn free_tasks_in_cgroup() -> Option<u64> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = membership.lines().find_map(|line| line.strip_prefix("0::"))?;
    let number = |file| {
        std::fs::read_to_string(format!("/sys/fs/cgroup{group}/{file}")).ok()?.trim().parse::<u64>().ok()
    };
    Some(number("pids.max")?.saturating_sub(number("pids.current")?))
}
