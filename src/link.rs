//! How a command reaches the daemon, starting one if need be.

use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use maestro_config::{Config, Home};
use maestro_control::Client;
use maestro_protocols::frame::Mode;
use maestro_protocols::operations::{Access, Operation, Stop};
use maestro_protocols::{Code, Problem};

const READ_ONLY: &str = "MAESTRO_READ_ONLY";
const TIME_TO_START: Duration = Duration::from_secs(20);
/// Long enough for a daemon that is on its way out to drain.
const TIME_TO_LEAVE: Duration = Duration::from_secs(30);

pub fn check_access(access: Access) -> Result<(), Problem> {
    let is_read_only = std::env::var_os(READ_ONLY).is_some_and(|value| !value.is_empty() && value != "0");
    if access == Access::Write && is_read_only {
        return Err(Problem::new(
            Code::ReadOnly,
            format!("{READ_ONLY} is set, and this would change something"),
            "Unset it",
        ));
    }
    Ok(())
}

/// Performs an operation that makes sense only for a daemon that is already running.
pub fn call_running<O: Operation>(home: &Home, operation: &O) -> Result<O::Output, Problem> {
    check_access(O::ACCESS)?;
    Client::connect(home)?.call(operation)
}

pub fn call<O: Operation>(home: &Home, operation: &O) -> Result<O::Output, Problem> {
    check_access(O::ACCESS)?;
    connect_or_start(home)?.call(operation)
}

pub fn connect_or_start(home: &Home) -> Result<Client, Problem> {
    let mut started: Option<Child> = None;
    let client = wait_for(TIME_TO_START, || {
        if let Some(client) = connect_if_running(home)? {
            return Ok(Some(client));
        }
        match started.as_mut().map(Child::try_wait).transpose().map_err(Problem::internal)? {
            Some(None) => {}
            Some(Some(status)) if !status.success() => return Err(failed_to_start()),
            // One that leaves at once has found the home still held by a daemon on its way out.
            None | Some(Some(_)) => started = Some(start_on_demand(home)?),
        }
        Ok(None)
    });
    client?.ok_or_else(failed_to_start)
}

pub fn connect_if_running(home: &Home) -> Result<Option<Client>, Problem> {
    match Client::connect(home) {
        Err(problem) if problem.code == Code::NotRunning => Ok(None),
        other => other.map(Some),
    }
}

/// Takes the home's lock, from an on-demand daemon if need be, but never from the agent.
pub fn claim(home: &Home) -> Result<File, Problem> {
    let taken = |by: String| {
        let message = format!("maestro is already running in {}{by}", home.path().display());
        Problem::new(Code::AlreadyRunning, message, "End it with `maestro stop` first")
    };
    let lock = wait_for(TIME_TO_LEAVE, || {
        let lock = home.lock()?;
        if lock.is_none()
            && let Some(mut holder) = connect_if_running(home)?
        {
            match holder.daemon.mode {
                Mode::Agent => return Err(taken(format!(", as process {}", holder.daemon.pid))),
                Mode::OnDemand => drop(holder.call(&Stop)),
            }
        }
        Ok(lock)
    });
    lock?.ok_or_else(|| taken(String::new()))
}

pub fn start_on_demand(home: &Home) -> Result<Child, Problem> {
    // The daemon has no terminal on which to say what is wrong with these.
    Config::load_or_last_good(home.prepare()?, Mode::OnDemand)?;
    let mut command = Command::new(std::env::current_exe().map_err(Problem::internal)?);
    command.args(["run", "--on-demand", "--home"]).arg(home.path()).current_dir("/").env_remove(READ_ONLY);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(Problem::internal)
}

fn failed_to_start() -> Problem {
    Problem::new(Code::NotRunning, "The daemon did not start", "Run `maestro run` to see why")
}

/// Looks again and again, less often as time passes. `None` if nothing turns up within `limit`.
pub fn wait_for<T>(
    limit: Duration,
    mut look: impl FnMut() -> Result<Option<T>, Problem>,
) -> Result<Option<T>, Problem> {
    let start = Instant::now();
    loop {
        match look()? {
            None if start.elapsed() < limit => {
                std::thread::sleep(
                    (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
                );
            }
            found => return Ok(found),
        }
    }
}
