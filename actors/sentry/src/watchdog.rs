//! Replaces what has frozen or swollen. It runs on a thread of its own, outside the tree, since it
//! must go on when the async runtime does not. It never writes the emergency stop.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use maestro_config::Config;
use maestro_protocols::message::Alert;
use maestro_protocols::tables::ALERTS;
use maestro_protocols::{Code, Problem};
use maestro_runtime::clock::{elapsed, spell};
use maestro_runtime::store::{Batch, Store};
use maestro_runtime::supervision::{Pulse, Tree};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::sync::Notify;

/// Tells a daemon why its predecessor became it.
const RESTARTED: &str = "MAESTRO_RESTARTED";
const LONGEST_TICK: Duration = Duration::from_secs(5);
/// Keeps a limit that is set too low from restarting the daemon without end.
const BETWEEN_RESTARTS: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Watchdog {
    config: Config,
    tree: Tree,
    shutdown: Arc<Notify>,
    program: PathBuf,
    /// Why the daemon is stopping, if that is in order to start again.
    restart_for: Arc<OnceLock<String>>,
}

impl Watchdog {
    pub fn start(config: Config, store: Store, tree: Tree, shutdown: Arc<Notify>) -> Result<Self> {
        let watchdog =
            Self { config, tree, shutdown, program: std::env::current_exe()?, restart_for: Arc::default() };
        if let Ok(reason) = std::env::var(RESTARTED) {
            tokio::spawn(async move {
                let remedy = "Nothing was lost. If it happens again, `maestro logs` shows what came before";
                let alert = Alert::Tell(Problem::new(
                    Code::Stalled,
                    format!("maestro restarted itself because {reason}"),
                    remedy,
                ));
                store
                    .opened(BETWEEN_RESTARTS)
                    .await
                    .and_then(|()| store.write(Batch::of(|batch| batch.append(ALERTS, &alert))))
            });
        }
        let patrol = watchdog.clone();
        std::thread::Builder::new().name("watchdog".into()).spawn(move || patrol.patrol())?;
        Ok(watchdog)
    }

    /// To be called when the tree has stopped. Does not return if that was for a restart.
    pub fn finish(&self) {
        self.restart_for.get().into_iter().for_each(|reason| self.become_successor(reason));
    }

    fn patrol(&self) {
        let earliest_restart =
            Instant::now() + std::env::var_os(RESTARTED).map_or(Duration::ZERO, |_| BETWEEN_RESTARTS);
        let mut trusted_from = Instant::now();
        loop {
            let stall_after = self.config.settings().watchdog.stall_after.max(Duration::from_secs(1));
            let (tick, fell_asleep) = ((stall_after / 4).min(LONGEST_TICK), Timestamp::now());
            std::thread::sleep(tick);
            let gap = elapsed(fell_asleep, Timestamp::now());
            if gap > tick + stall_after / 2 {
                self.wake_up(gap);
                // Whoever was in a handler has been held up as long as we were.
                trusted_from = Instant::now() + stall_after;
            }
            let pulses = self.tree.pulses();
            if Instant::now() >= trusted_from {
                self.replace_the_frozen(&pulses, stall_after);
            }
            if let Err(error) = self.weigh(&pulses, Instant::now() >= earliest_restart) {
                tracing::warn!("cannot measure memory: {error}");
            }
        }
    }

    /// Connections from before a sleep are dead without saying so.
    fn wake_up(&self, gap: Duration) {
        tracing::info!("the machine was asleep for {}; reconnecting", spell(gap));
        drop(self.tree.restart("channels"));
        self.config.announce();
    }

    fn replace_the_frozen(&self, pulses: &[Pulse], stall_after: Duration) {
        // A thread that is stuck inside a handler cannot be taken back.
        if let Some(stuck) = pulses.iter().find(|pulse| pulse.busy_for > stall_after) {
            self.become_successor(&format!("{} was stuck for {}", stuck.path, spell(stuck.busy_for)));
        }
        for frozen in pulses.iter().filter(|pulse| pulse.is_overdue == Some(true)) {
            let _ = self.tree.kill_for(&frozen.path, "it stopped making progress");
        }
    }

    fn weigh(&self, pulses: &[Pulse], may_restart: bool) -> Result<()> {
        let (limits, us) = (&self.config.settings().watchdog, Pid::from_u32(std::process::id()));
        // Only a session with a turn has promised progress, and only then can it grow.
        let sessions: Vec<_> = pulses
            .iter()
            .filter_map(|pulse| Some((pulse, Pid::from_u32(pulse.is_overdue.and(pulse.process)?))))
            .collect();
        let which = if sessions.is_empty() { ProcessesToUpdate::Some(&[us]) } else { ProcessesToUpdate::All };
        let mut system = System::new()?;
        system.refresh_processes_specifics(
            which,
            true,
            ProcessRefreshKind::nothing().without_tasks().with_memory(),
        );

        for (pulse, root) in sessions {
            let is_under_root = |pid: &Pid| {
                let lineage = std::iter::successors(Some(*pid), |pid| system.process(*pid)?.parent());
                lineage.take(system.processes().len()).any(|pid| pid == root)
            };
            let mib = system
                .processes()
                .iter()
                .filter(|(pid, _)| is_under_root(pid))
                .map(|(_, process)| process.memory())
                .sum::<u64>()
                >> 20;
            if mib > limits.session_memory_mb.get().into() {
                let reason = format!("its processes held {mib} MiB, over `watchdog.session_memory_mb`");
                tracing::warn!(actor = %pulse.path, "stopping a session: {reason}");
                self.tree.blame(&pulse.path, &reason);
                // Its actor takes that for a crash: it ends the rest, and the job resumes.
                system.process(root).map(sysinfo::Process::kill);
            }
        }
        let mib = system.process(us).map_or(0, |us| us.memory() >> 20);
        if may_restart
            && mib > limits.daemon_memory_mb.get().into()
            && self.restart_for.set(format!("it had grown to {mib} MiB")).is_ok()
        {
            self.shutdown.notify_one();
        }
        Ok(())
    }

    /// Keeps the pid, so it works the same under a service manager and without one.
    fn become_successor(&self, reason: &str) {
        tracing::error!("restarting, because {reason}");
        let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
        let error = Command::new(&self.program)
            .args(arguments)
            .env("MAESTRO_HOME", self.config.home.path())
            .env(RESTARTED, reason)
            .exec();
        tracing::error!("cannot restart: {error}");
        std::process::exit(1);
    }
}
