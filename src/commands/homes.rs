//! `create` and `home`, and finding the home that a command means.

use std::path::{Path, PathBuf};

use maestro_config::{Home, Homes};
use maestro_protocols::caller::SESSION_HOME_MARKER;
use maestro_protocols::frame::Mode;
use maestro_protocols::operations::Access;
use maestro_protocols::{Code, Problem};
use serde::Serialize;

use crate::console::{Console, listing};
use crate::link;

/// What to do when there is no agent where the command points.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Ignore,
    Create,
    /// Create it, unless it was named and does not exist: that is more likely a typing mistake.
    CreateDefault,
}

pub fn find(named: Option<&Path>, missing: Missing) -> Result<Home, Problem> {
    let inherited = std::env::var_os(SESSION_HOME_MARKER).map(PathBuf::from);
    let home = named.or(inherited.as_deref()).map_or_else(Homes::implied, Home::at)?;
    if home.exists() || missing == Missing::Ignore {
        return Ok(home);
    }
    let is_empty = home
        .path()
        .read_dir()
        .map(|mut entries| entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == ".env")));
    match (named, is_empty) {
        (None, _) | (_, Ok(true)) => {}
        (_, Err(_)) if missing == Missing::Create => {}
        _ => {
            let path = home.path().display();
            return Err(Problem::new(
                Code::BadHome,
                format!("{path} is not a maestro home"),
                format!("Check the path, or run `maestro create {path}`"),
            ));
        }
    }
    link::check_access(Access::Write)?;
    Homes::create(&home)
}

#[derive(Serialize)]
struct Created {
    home: PathBuf,
    default: bool,
    /// Whether it was a home already, whose files were left as they were.
    existed: bool,
}

pub fn create(directory: &Path, console: Console) -> Result<(), Problem> {
    link::check_access(Access::Write)?;
    let existed = Home::at(directory)?.exists();
    let home = Homes::create(&Home::at(directory)?)?.path().to_owned();
    console.show(
        &Created { default: Homes::load()?.default.as_ref() == Some(&home), home, existed },
        |created| {
            let path = created.home.display();
            format!(
                "{}\n\n  \
            CLAUDE.md     who the agent is\n  \
            maestro.toml  settings, channels and contacts\n  \
            .env          secrets\n\n\
            {}Try `maestro ask hello`, and keep it going with `maestro run`.",
                if created.existed {
                    format!("{path} is a home already, and its files are unchanged.")
                } else {
                    format!("Created {path}.")
                },
                if created.default {
                    "It is your default home. "
                } else {
                    "Change into it, or make it the default with `maestro home use`.\n"
                },
            )
        },
    )
}

#[derive(Serialize)]
struct Listed {
    home: PathBuf,
    default: bool,
    state: State,
}

#[derive(Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum State {
    Running,
    Stopped,
    Missing,
}

pub fn list(console: Console) -> Result<(), Problem> {
    let Homes { default, known } = Homes::load()?;
    let describe = |path: PathBuf| {
        let home = Home::at(&path)?;
        let state = match link::connect_if_running(&home) {
            Ok(Some(client)) if client.daemon.mode == Mode::Agent => State::Running,
            _ if home.exists() => State::Stopped,
            _ => State::Missing,
        };
        Ok(Listed { default: default.as_ref() == Some(&path), home: path, state })
    };
    console.show(&known.into_iter().map(describe).collect::<Result<Vec<_>, Problem>>()?, |homes| {
        let row = |home: &Listed| {
            [
                home.home.display().to_string(),
                home.state.to_string(),
                if home.default { "default" } else { "" }.into(),
            ]
        };
        listing(
            ["HOME", "STATE", ""],
            homes.iter().map(row),
            "You have no homes yet. Make one with `maestro create DIR`.",
        )
    })
}

pub fn select(directory: &Path, console: Console) -> Result<(), Problem> {
    link::check_access(Access::Write)?;
    let selected = Created { home: Homes::select(directory)?.path().into(), default: true, existed: true };
    console.show(&selected, |selected| format!("Your default home is now {}.", selected.home.display()))
}
