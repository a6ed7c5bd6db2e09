//! What launchd and systemd have in common.

use std::process::{Command, Output};

use maestro_protocols::{Code, Problem};
use serde::Serialize;

use crate::Definition;
use maestro_config::ManagedFile;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum State {
    Stopped,
    /// It ended badly, and the manager is about to try again.
    Failing,
    Running {
        pid: u32,
    },
}

impl State {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running { .. })
    }
}

/// One home's service under one manager. An order may take effect after it returns: watch `state`.
pub trait Manager {
    fn label(&self) -> &str;
    fn file(&self) -> ManagedFile;
    /// Where to read what a daemon said when it could not start.
    fn error_log(&self) -> String;
    fn render(&self, definition: &Definition) -> Result<String, Problem>;
    fn state(&self) -> Result<State, Problem>;

    /// Has the written file take effect at every login, and returns what may still stand in the way.
    fn register(&self, definition: &Definition) -> Result<Vec<Problem>, Problem>;
    /// Removes a stopped service, and its file.
    fn unregister(&self) -> Result<(), Problem>;

    /// Starts a stopped service from its file. Fails with [`Code::Busy`] if trying again may help.
    fn start(&self) -> Result<(), Problem>;
    /// Stops it until the next start or login. Does no harm to one that is stopped.
    fn stop(&self) -> Result<(), Problem>;
    /// Restarts a running service by one order, since the caller may be a session that ends with it.
    fn restart(&self) -> Result<(), Problem>;
}

/// A finished run of a manager's command.
pub struct Call {
    line: String,
    output: Output,
}

impl Call {
    pub fn run(program: &str, arguments: &[&str]) -> Result<Self, Problem> {
        let output = Command::new(program).args(arguments).output().map_err(|error| {
            let remedy =
                "Check PATH. Without launchd or systemd, have your own supervisor start `maestro run`";
            Problem::new(Code::ServiceFailed, format!("Cannot run `{program}`: {error}"), remedy)
        })?;
        Ok(Self { line: format!("{program} {}", arguments.join(" ")), output })
    }

    pub fn status(&self) -> Option<i32> {
        self.output.status.code()
    }

    /// What it printed, or else its own account of the failure.
    pub fn or_advise(&self, remedy: &str) -> Result<String, Problem> {
        if self.output.status.success() {
            return Ok(String::from_utf8_lossy(&self.output.stdout).into());
        }
        let said = String::from_utf8_lossy(&self.output.stderr);
        let cause = said.lines().next().map_or_else(|| self.output.status.to_string(), String::from);
        let message = format!("`{}` failed: {}", self.line, cause.trim_end_matches('.'));
        Err(Problem::new(Code::ServiceFailed, message, remedy))
    }
}

/// The first value of `name` among lines of `name=value`, with or without spaces.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once('='));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}
