//! A systemd user unit.

use std::path::PathBuf;
use std::time::Duration;

use maestro_config::Home;
use maestro_protocols::Problem;

use crate::definition::{OPEN_FILES, RESTART_PAUSE, label};
use crate::manager::{Call, field};
use crate::{Account, Definition, Manager, State};
use maestro_config::ManagedFile;

/// A daemon that re-executes itself sends no ping while it stops, nor until its store is open again.
const TIME_TO_RECOVER: Duration = Duration::from_mins(5);

pub struct Systemd {
    unit: String,
    user: String,
    /// Not under `XDG_CONFIG_HOME`: a shell's value of that seldom reaches the manager.
    directory: PathBuf,
}

impl Systemd {
    pub fn new(home: &Home, account: &Account) -> Self {
        Self {
            unit: label(home) + ".service",
            user: account.name.clone(),
            directory: account.directory.join(".config/systemd/user"),
        }
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<String, Problem> {
        let remedy = match arguments {
            ["show", ..] => format!(
                "Your systemd user manager must be running: log in as {0} directly, not by su or sudo, \
                or run `sudo loginctl enable-linger {0}` and set XDG_RUNTIME_DIR",
                self.user
            ),
            _ => format!("See `systemctl --user status {}`", self.unit),
        };
        Call::run("systemctl", &[&["--user"], arguments].concat())?.or_advise(&remedy)
    }

    fn linger(&self) -> Result<(), Problem> {
        let remedy = format!(
            "Run `sudo loginctl enable-linger {}`, or the agent runs only while you are logged in",
            self.user
        );
        let loginctl = |arguments: &[&str]| Call::run("loginctl", arguments)?.or_advise(&remedy);
        // A user may be lingering already without the right to ask for it.
        let shown = loginctl(&["show-user", "--property=Linger", &self.user]).unwrap_or_default();
        if field(&shown, "Linger") != Some("yes") {
            loginctl(&["enable-linger", "--no-ask-password", &self.user])?;
        }
        Ok(())
    }
}

impl Manager for Systemd {
    fn label(&self) -> &str {
        &self.unit
    }

    fn file(&self) -> ManagedFile {
        ManagedFile { path: self.directory.join(&self.unit), comment: ("# ", "") }
    }

    fn error_log(&self) -> String {
        format!("`journalctl --user-unit {}`", self.unit)
    }

    fn render(&self, definition: &Definition) -> Result<String, Problem> {
        // systemd refuses these characters in a program's path, but not in an argument.
        let needs_shell = definition.program.contains(['"', '\'', '\\']);
        let shell = needs_shell.then_some(["/bin/sh", "-c", r#"exec "$0" "$@""#]);
        let words: Vec<_> = shell.into_iter().flatten().chain(definition.command()).map(quote).collect();
        let variables = definition.environment.iter().map(|(name, value)| quote(&format!("{name}={value}")));
        Ok(format!(
            include_str!("unit.template"),
            home = quote(&definition.home),
            command = words.join(" "),
            environment = variables.collect::<Vec<_>>().join(" "),
            restart_pause = RESTART_PAUSE.as_secs(),
            exit_timeout = definition.exit_timeout.as_secs(),
            watchdog = (definition.exit_timeout + TIME_TO_RECOVER).as_secs(),
            open_files = OPEN_FILES,
        ))
    }

    fn state(&self) -> Result<State, Problem> {
        let shown = self.systemctl(&["show", "--property=MainPID,SubState", &self.unit])?;
        Ok(match (field(&shown, "MainPID").and_then(|pid| pid.parse().ok()), field(&shown, "SubState")) {
            (Some(pid @ 1..), _) => State::Running { pid },
            (_, Some(phase)) if phase.starts_with("auto-restart") => State::Failing,
            _ => State::Stopped,
        })
    }

    fn register(&self, _: &Definition) -> Result<Vec<Problem>, Problem> {
        self.systemctl(&["daemon-reload"])?;
        self.systemctl(&["enable", &self.unit])?;
        Ok(self.linger().err().into_iter().collect())
    }

    /// Lingering stays on, since other services may rely on it.
    fn unregister(&self) -> Result<(), Problem> {
        self.systemctl(&["disable", &self.unit])?;
        self.file().remove()?;
        self.systemctl(&["daemon-reload"]).map(drop)
    }

    fn start(&self) -> Result<(), Problem> {
        self.systemctl(&["start", "--no-block", &self.unit]).map(drop)
    }

    fn stop(&self) -> Result<(), Problem> {
        self.systemctl(&["stop", &self.unit]).map(drop)
    }

    fn restart(&self) -> Result<(), Problem> {
        self.systemctl(&["restart", "--no-block", &self.unit]).map(drop)
    }
}

/// One word, in which nothing is special.
fn quote(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
