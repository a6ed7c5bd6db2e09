//! Taking and printing measurements.

use std::fmt::Display;
use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

pub fn report(measure: &str, value: impl Display, target: impl Display) {
    println!("  {measure:<52} {:<34} {target}", value.to_string());
}

#[derive(Default)]
pub struct Samples(Vec<Duration>);

impl Samples {
    pub fn of(count: usize, measure: impl FnMut(usize) -> Duration) -> Self {
        Self((0..count).map(measure).collect())
    }

    pub fn push(&mut self, sample: Duration) {
        self.0.push(sample);
    }

    /// In milliseconds.
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
    }
}

impl Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0.len() {
            100.. => write!(f, "p50 {:.2} ms, p99 {:.2} ms", self.percentile(50), self.percentile(99)),
            _ => write!(f, "p50 {:.1} ms, worst {:.1} ms", self.percentile(50), self.percentile(100)),
        }
    }
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub struct Usage {
    pub resident_mib: f64,
    pub cpu: Duration,
}

/// Of one process, without its children.
pub fn usage(pid: u32) -> Usage {
    let (mut system, pid) = (System::new().unwrap(), Pid::from_u32(pid));
    let details = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, details);
    let process = system.process(pid).unwrap();
    Usage {
        resident_mib: process.memory() as f64 / f64::from(1 << 20),
        cpu: Duration::from_millis(process.accumulated_cpu_time()),
    }
}
