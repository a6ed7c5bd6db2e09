//! `service`: gives launchd or systemd its orders, and waits to see them carried out.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use maestro_config::Home;
use maestro_launchd::{Account, Definition, Launchd, Manager, State, Systemd};
use maestro_protocols::frame::Mode;
use maestro_protocols::operations::Access;
use maestro_protocols::{Code, Problem};
use serde::Serialize;

use crate::console::{Console, table};
use crate::link;

/// Long enough for one daemon to drain and the next to answer.
const TIME_TO_OBEY: Duration = Duration::from_secs(120);
/// launchd holds on to a job for a moment after its process has gone.
const TIME_TO_UNLOAD: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct ServiceArguments {
    /// Which service manager [default: launchd on macOS, systemd elsewhere]
    #[arg(long, global = true)]
    manager: Option<ManagerKind>,
    #[command(subcommand)]
    command: ServiceCommand,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum ManagerKind {
    Launchd,
    Systemd,
}

#[derive(Subcommand)]
enum ServiceCommand {
    /// Start the agent now, at every login and after every crash; run it again to update the service
    Install,
    /// Stop the agent and remove its service; the home is untouched
    Uninstall,
    /// Start the installed service
    Start,
    /// Stop the service until `maestro service start` or the next login
    Stop,
    /// Stop the service in good order and start it again
    Restart,
    /// Show whether the service is installed and running
    Status,
    /// Print the file that `install` would write
    Print,
}

#[derive(Serialize)]
struct Report<'a> {
    manager: ManagerKind,
    label: &'a str,
    file: PathBuf,
    installed: bool,
    #[serde(flatten)]
    state: State,
    warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct Printed {
    file: PathBuf,
    text: String,
}

pub fn perform(home: &Home, arguments: ServiceArguments, console: Console) -> Result<(), Problem> {
    let only_looks = matches!(arguments.command, ServiceCommand::Status | ServiceCommand::Print);
    link::check_access(if only_looks { Access::Read } else { Access::Write })?;
    let native = if cfg!(target_os = "macos") { ManagerKind::Launchd } else { ManagerKind::Systemd };
    let (kind, account) = (arguments.manager.unwrap_or(native), Account::current()?);
    let manager: &dyn Manager = match kind {
        ManagerKind::Launchd => &Launchd::new(home, &account),
        ManagerKind::Systemd => &Systemd::new(home, &account),
    };
    let (service, file, mut warnings) = (Service { home, manager }, manager.file(), Vec::new());
    match arguments.command {
        ServiceCommand::Print => {
            let text = file.seal(&manager.render(&Definition::new(home, &account)?)?);
            return console
                .show(&Printed { file: file.path, text }, |printed| printed.text.trim_end().into());
        }
        ServiceCommand::Install => warnings = service.install(Definition::new(home, &account)?)?,
        ServiceCommand::Uninstall => service.uninstall()?,
        ServiceCommand::Status => {}
        _ if !file.exists() => {
            let message = format!("No service is installed for {}", home.path().display());
            return Err(Problem::new(Code::NotFound, message, "Run `maestro service install`"));
        }
        ServiceCommand::Start => service.start()?,
        ServiceCommand::Stop => service.stop()?,
        ServiceCommand::Restart => service.restart()?,
    }
    let installed = file.exists();
    let state = if installed { manager.state()? } else { State::Stopped };
    if installed && !state.is_running() {
        let failure = (state == State::Failing).then(|| service.failure());
        warnings.extend(service.check_home_is_free().err().or(failure));
    }
    let report =
        Report { manager: kind, label: manager.label(), file: file.path, installed, state, warnings };
    console.show(&report, describe)
}

fn describe(report: &Report) -> String {
    let headline = match report.state {
        _ if !report.installed => {
            return "The service is not installed. `maestro service install` adds it.".into();
        }
        State::Running { pid } => format!("The service is running, as process {pid}"),
        State::Failing => "The service is failing".into(),
        State::Stopped => "The service is stopped until `maestro service start` or the next login".into(),
    };
    let rows = [("label", report.label.into()), ("file", report.file.display().to_string())];
    let warnings: String = report
        .warnings
        .iter()
        .map(|warning| format!("\n\n! {}.\n  {}.", warning.message, warning.remedy))
        .collect();
    format!("{headline}\n{}{warnings}", table(rows.map(|(name, value)| [format!("  {name}"), value])))
}

struct Service<'a> {
    home: &'a Home,
    manager: &'a dyn Manager,
}

impl Service<'_> {
    fn install(&self, definition: Definition) -> Result<Vec<Problem>, Problem> {
        let is_running = self.manager.state()?.is_running();
        if !is_running {
            self.check_home_is_free()?;
        }
        let has_changed = self.manager.file().write(&self.manager.render(&definition)?)?;
        let warnings = self.manager.register(&definition)?;
        if has_changed || !is_running {
            self.start_afresh()?;
        }
        Ok([definition.warnings, warnings].concat())
    }

    fn uninstall(&self) -> Result<(), Problem> {
        if self.manager.file().read_own()?.is_none() {
            return Ok(());
        }
        self.stop()?;
        self.manager.unregister()
    }

    fn start(&self) -> Result<(), Problem> {
        if self.manager.state()?.is_running() {
            return Ok(());
        }
        self.check_home_is_free()?;
        self.start_afresh()
    }

    fn restart(&self) -> Result<(), Problem> {
        let State::Running { pid } = self.manager.state()? else { return self.start() };
        self.manager.restart()?;
        self.await_successor(Some(pid))
    }

    fn stop(&self) -> Result<(), Problem> {
        self.manager.stop()?;
        let stopped =
            link::wait_for(TIME_TO_OBEY, || Ok((!self.manager.state()?.is_running()).then_some(())));
        stopped?.ok_or_else(|| Problem::new(Code::Busy, "The service has not finished stopping", "Try again"))
    }

    /// Stopping first has the file read again, and cuts short the pause after a failure.
    fn start_afresh(&self) -> Result<(), Problem> {
        self.stop()?;
        let accepted = link::wait_for(TIME_TO_UNLOAD, || match self.manager.start() {
            Err(problem) if problem.code == Code::Busy => Ok(None),
            outcome => outcome.map(Some),
        });
        // One more try, so that a lasting refusal is given in the manager's own words.
        accepted?.map_or_else(|| self.manager.start(), Ok)?;
        self.await_successor(None)
    }

    /// A manager calls it a success to have spawned a process; we want the daemon's own answer.
    fn await_successor(&self, predecessor: Option<u32>) -> Result<(), Problem> {
        let answered = link::wait_for(TIME_TO_OBEY, || match self.manager.state()? {
            State::Failing => Err(self.failure()),
            State::Running { pid } if Some(pid) != predecessor => {
                Ok((self.answering_agent()? == Some(pid)).then_some(()))
            }
            _ => Ok(None),
        });
        answered?.ok_or_else(|| self.failure())
    }

    /// A service that finds its home taken would fail and be restarted for ever.
    fn check_home_is_free(&self) -> Result<(), Problem> {
        self.answering_agent()?.map_or(Ok(()), |pid| {
            Err(Problem::new(
                Code::AlreadyRunning,
                format!("This agent is running outside the service, as process {pid}"),
                "End that with `maestro stop` before you start the service",
            ))
        })
    }

    /// An on-demand daemon does not count: it gives way by itself.
    fn answering_agent(&self) -> Result<Option<u32>, Problem> {
        let daemon = link::connect_if_running(self.home)?.map(|client| client.daemon);
        Ok(daemon.filter(|daemon| daemon.mode == Mode::Agent).map(|daemon| daemon.pid))
    }

    fn failure(&self) -> Problem {
        let remedy = format!("See {} and `maestro logs` for the cause", self.manager.error_log());
        Problem::new(Code::ServiceFailed, "The daemon is not answering, and its manager keeps trying", remedy)
    }
}
