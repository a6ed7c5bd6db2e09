//! A LaunchAgent, since only the user's login session has the user's keychain.

use std::path::{Path, PathBuf};

use maestro_config::Home;
use maestro_protocols::{Code, Problem};
use plist::Value;

use crate::definition::{OPEN_FILES, RESTART_PAUSE, label};
use crate::manager::{Call, field};
use crate::{Account, Definition, Manager, State};
use maestro_config::ManagedFile;
use maestro_config::files::cannot_write;

/// `bootstrap` says this while the old job is still exiting, and for much else.
const INPUT_OUTPUT_ERROR: i32 = 5;
/// `bootout` says this when the job outlasts its own wait.
const IN_PROGRESS: i32 = 36;
/// macOS asks on the screen before a background program may use these.
const PROTECTED: [&str; 6] =
    ["Desktop", "Documents", "Downloads", "Library/CloudStorage", "Library/Mobile Documents", "/Volumes"];

const ALLOW_IT: &str = "Try again, and check that maestro is allowed in the background under \
    System Settings > General > Login Items";
const LOG_IN: &str = "The service starts when you next log in to the Mac's desktop; SSH and sudo do not count. \
    Log in at its screen or by Screen Sharing, and turn on automatic login";

pub struct Launchd {
    label: String,
    domain: String,
    target: String,
    user_directory: PathBuf,
}

impl Launchd {
    pub fn new(home: &Home, account: &Account) -> Self {
        let (label, domain) = (label(home), format!("gui/{}", nix::unistd::getuid()));
        Self { target: format!("{domain}/{label}"), label, domain, user_directory: account.directory.clone() }
    }

    /// Not in the home: launchd does not start a job whose log it cannot open.
    fn logs(&self) -> PathBuf {
        self.user_directory.join("Library/Logs")
    }

    /// `None` unless the job is loaded.
    fn describe(&self) -> Result<Option<String>, Problem> {
        Ok(launchctl(&["print", &self.target])?.or_advise(ALLOW_IT).ok())
    }

    fn privacy_warning(&self, path: &str) -> Option<Problem> {
        let mut folders = PROTECTED.iter().map(|folder| self.user_directory.join(folder));
        let folder = folders.find(|folder| Path::new(path).starts_with(folder))?;
        Some(Problem::new(
            Code::BadHome,
            format!("macOS may keep a service out of {}, which holds {path}", folder.display()),
            "Uninstall the service, move that elsewhere and install again, or give maestro Full Disk Access",
        ))
    }
}

impl Manager for Launchd {
    fn label(&self) -> &str {
        &self.label
    }

    fn file(&self) -> ManagedFile {
        let path = self.user_directory.join(format!("Library/LaunchAgents/{}.plist", self.label));
        ManagedFile { path, comment: ("<!-- ", " -->") }
    }

    fn error_log(&self) -> String {
        format!("{}/{}.log", self.logs().display(), self.label)
    }

    fn render(&self, definition: &Definition) -> Result<String, Problem> {
        let environment = definition.environment.clone().map(|(name, value)| (name, value.into()));
        let job = dictionary([
            ("Label", self.label().into()),
            ("ProgramArguments", Value::Array(definition.command().map(Value::from).into())),
            ("EnvironmentVariables", dictionary(environment)),
            ("RunAtLoad", true.into()),
            // `maestro stop` exits 0, and must be obeyed.
            ("KeepAlive", dictionary([("SuccessfulExit", false.into())])),
            ("ThrottleInterval", RESTART_PAUSE.as_secs().into()),
            ("ExitTimeOut", definition.exit_timeout.as_secs().into()),
            // Every other type has its CPU and I/O throttled.
            ("ProcessType", "Interactive".into()),
            ("SoftResourceLimits", dictionary([("NumberOfFiles", OPEN_FILES.into())])),
            ("StandardErrorPath", self.error_log().into()),
        ]);
        let mut xml = Vec::new();
        job.to_writer_xml(&mut xml).map_err(Problem::internal)?;
        String::from_utf8(xml).map_err(Problem::internal)
    }

    fn state(&self) -> Result<State, Problem> {
        Ok(self.describe()?.map_or(State::Stopped, |description| state_in(&description)))
    }

    /// launchd reads the whole directory at login, so the file is the registration.
    fn register(&self, definition: &Definition) -> Result<Vec<Problem>, Problem> {
        std::fs::create_dir_all(self.logs()).map_err(cannot_write(&self.logs()))?;
        Ok([&definition.home, &definition.program]
            .iter()
            .filter_map(|path| self.privacy_warning(path))
            .collect())
    }

    fn unregister(&self) -> Result<(), Problem> {
        self.file().remove().map(drop)
    }

    fn start(&self) -> Result<(), Problem> {
        launchctl(&["print", &self.domain])?.or_advise(LOG_IN)?;
        // A job that was once disabled stays so across reboots, and cannot be loaded.
        launchctl(&["enable", &self.target])?.or_advise(ALLOW_IT)?;
        let call = launchctl(&["bootstrap", &self.domain, &self.file().path.to_string_lossy()])?;
        call.or_advise(ALLOW_IT).map(drop).map_err(|problem| match call.status() {
            Some(INPUT_OUTPUT_ERROR) => Problem { code: Code::Busy, ..problem },
            _ => problem,
        })
    }

    /// Unloads the job, which is also the only way to have a changed file read.
    fn stop(&self) -> Result<(), Problem> {
        if self.describe()?.is_none() {
            return Ok(());
        }
        match launchctl(&["bootout", &self.target])? {
            call if call.status() == Some(IN_PROGRESS) => Ok(()),
            call => call.or_advise("Try again, or use `maestro stop`").map(drop),
        }
    }

    fn restart(&self) -> Result<(), Problem> {
        launchctl(&["kickstart", "-k", &self.target])?.or_advise(ALLOW_IT).map(drop)
    }
}

fn launchctl(arguments: &[&str]) -> Result<Call, Problem> {
    Call::run("launchctl", arguments)
}

fn dictionary<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Dictionary(entries.into_iter().collect())
}

/// Apple promises no format for `launchctl print`, so this reads as little of it as it can.
fn state_in(description: &str) -> State {
    let has_failed = field(description, "last terminating signal").is_some()
        || field(description, "last exit code")
            .is_some_and(|code| code.starts_with(|c| matches!(c, '1'..='9')));
    match field(description, "pid").and_then(|pid| pid.parse().ok()) {
        Some(pid) => State::Running { pid },
        None if has_failed => State::Failing,
        None => State::Stopped,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_is_read_from_the_pid_and_the_last_exit() {
        for (lines, expected) in [
            ("\tstate = running\n\tpid = 812\n\tlast exit code = 1", State::Running { pid: 812 }),
            ("\tstate = not running\n\tlast exit code = 0", State::Stopped),
            ("\tlast exit code = (never exited)", State::Stopped),
            ("\tlast exit code = 78: EX_CONFIG", State::Failing),
            ("\tlast terminating signal = Killed: 9", State::Failing),
        ] {
            assert_eq!(state_in(&format!("gui/501/maestro.ava = {{\n{lines}\n}}")), expected, "{lines}");
        }
    }
}
