//! Where a command is run, and in whose coding session.

use std::io::IsTerminal;
use std::path::PathBuf;

use maestro_config::Repository;
use maestro_protocols::caller::Place;
use maestro_protocols::{Code, MessageKey, Problem, abridge};
use maestro_runtime::process;

const SESSION_VARIABLES: [&str; 6] = [
    "MAESTRO_SESSION_ID",
    "CODEX_SESSION_ID",
    "CODEX_THREAD_ID",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_SESSION_ID",
    "CURSOR_SESSION_ID",
];
const HOSTS: [&str; 3] = ["claude", "codex", "cursor"];
const ANCESTORS_SEARCHED: usize = 6;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn directory() -> Result<PathBuf, Problem> {
    let unusable = || {
        Problem::new(
            Code::NoProject,
            "The current directory has gone, or its name is not UTF-8",
            "Change into another",
        )
    };
    std::env::current_dir().ok().filter(|directory| directory.to_str().is_some()).ok_or_else(unusable)
}

pub fn repository() -> Option<Repository> {
    Repository::around(&directory().ok()?)
}

/// `hinted` is the session that a hook has been told of.
pub fn here(hinted: Option<String>) -> Result<Place, Problem> {
    let named = variable(SESSION_VARIABLES[0])
        .or(hinted)
        .or_else(|| SESSION_VARIABLES.into_iter().find_map(variable));
    // A person's session is their terminal. A script has one only if it names it.
    let terminal = || {
        std::io::stdin()
            .is_terminal()
            .then(|| process::stamp(nix::unistd::getsid(None).ok()?.as_raw().cast_unsigned()))?
    };
    let (session, host) = match named {
        Some(session) => (Some(abridge(&session, 120)), host()),
        None => terminal().map(|leader| (format!("tty-{}-{}", leader.pid, leader.started), leader)).unzip(),
    };
    Ok(Place {
        directory: directory()?,
        is_named: session.is_some() && variable("MAESTRO_SESSION_NONE").is_none_or(|value| value == "0"),
        session: session.unwrap_or_else(|| format!("anon-{}", &MessageKey::random().0[..12])),
        host,
    })
}

fn host() -> Option<maestro_protocols::job::ProcessStamp> {
    if let Some(pid) = variable("MAESTRO_SESSION_PID") {
        return process::stamp(pid.parse().ok()?);
    }
    let mut ancestors = process::lineage(std::os::unix::process::parent_id()).take(ANCESTORS_SEARCHED);
    let is_host = |name: &str| HOSTS.iter().any(|host| name.to_lowercase().starts_with(host));
    ancestors.find(|process| is_host(&process.name.to_string_lossy())).map(|process| process.stamp)
}
