//! Finds and ends all that a session has started. Process groups will not do, since every shell
//! command gets its own, so processes are known by markers that they inherit and by their parents.

use std::collections::HashSet;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use maestro_config::Home;
use maestro_protocols::Address;
use maestro_protocols::caller::{SESSION_HOME_MARKER, SESSION_MARKER};
use maestro_protocols::job::ProcessStamp;
use maestro_runtime::process::{stamp_of, survey};
use sysinfo::{Process, ProcessStatus, ProcessesToUpdate, System};

/// A process that is still there after this many kills is stuck in the kernel, or is not ours to end.
const ROUNDS: u32 = 100;

/// The processes of one conversation's session, or of all the sessions of a home.
#[derive(Clone)]
pub struct Family {
    markers: Vec<(&'static str, OsString)>,
    known: HashSet<ProcessStamp>,
}

impl Family {
    pub fn of(home: &Home, conversation: Option<&Address>) -> Self {
        let mut markers = vec![(SESSION_HOME_MARKER, home.path().into())];
        markers.extend(conversation.map(|conversation| (SESSION_MARKER, conversation.to_string().into())));
        Self { markers, known: HashSet::new() }
    }

    /// The environment variables that make a process one of the family.
    pub fn markers(&self) -> impl Iterator<Item = (&str, &OsString)> {
        self.markers.iter().map(|(name, value)| (*name, value))
    }

    pub fn adopt(&mut self, processes: impl IntoIterator<Item = ProcessStamp>) {
        self.known.extend(processes);
    }

    /// Takes note of those who are alive now.
    pub fn count(&mut self) -> Result<usize> {
        Ok(self.living(&survey(ProcessesToUpdate::All)?).len())
    }

    /// Kills them all, and returns how many there were once they are gone.
    pub fn end(&mut self) -> Result<usize> {
        let mut ended = HashSet::new();
        for _ in 0..ROUNDS {
            let system = survey(ProcessesToUpdate::All)?;
            let living = self.living(&system);
            if living.is_empty() {
                return Ok(ended.len());
            }
            ended.extend(living.into_iter().filter(|process| process.kill()).map(Process::pid));
            std::thread::sleep(Duration::from_millis(2));
        }
        tracing::error!("some of a session's processes could not be ended");
        Ok(ended.len())
    }

    fn living<'a>(&mut self, system: &'a System) -> Vec<&'a Process> {
        let entry = |(name, value): &(&str, OsString)| {
            OsString::from_iter([name.as_ref(), "=".as_ref(), value.as_os_str()])
        };
        let entries: Vec<_> = self.markers.iter().map(entry).collect();
        let is_us = |process: &Process| process.pid().as_u32() == std::process::id();
        let belongs = |process: &Process| {
            self.known.contains(&stamp_of(process))
                || entries.iter().all(|entry| process.environ().contains(entry))
        };
        let is_member = |&process: &&'a Process| {
            let lineage = std::iter::successors(Some(process), |process| system.process(process.parent()?));
            // The length bounds the walk, in case pids that were reused mid-survey form a loop.
            process.status() != ProcessStatus::Zombie
                && lineage.take(system.processes().len()).take_while(|process| !is_us(process)).any(belongs)
        };
        let living: Vec<_> = system.processes().values().filter(is_member).collect();
        self.adopt(living.iter().map(|process| stamp_of(process)));
        living
    }
}
