//! `install`, `uninstall`, `hook`, `recipe` and `plugin`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use clap::Subcommand;
use maestro_config::Home;
use maestro_kit::plugins::{Plugin, Plugins};
use maestro_kit::{recipes, wiring};
use maestro_protocols::operations::Access;
use maestro_protocols::work::operations::{AddProject, RecordSession};
use maestro_protocols::{Code, Problem};
use serde::Deserialize;

use super::ledger;
use crate::console::{self, Console, listing, table};
use crate::{link, place};

#[derive(Subcommand)]
pub enum RecipeCommand {
    /// List them
    List,
    /// Print one
    Show { name: String },
}

#[derive(Subcommand)]
pub enum PluginCommand {
    /// List the gates and the `maestro-VERB` commands
    List,
    /// Switch one on for this project, or outside a project, by default
    Enable { name: String },
    /// Switch one off
    Disable { name: String },
    /// Copy a program into .maestro/plugins/
    Add { file: PathBuf },
    /// Start a shell script there
    New { name: String },
    /// Delete one from there
    Remove { name: String },
    /// Let a command run for as long as it is unchanged
    Trust { name: String },
    /// Take that back
    Untrust { name: String },
}

#[derive(Subcommand)]
pub enum HookCommand {
    /// Note that a session is alive, and print what it should know
    Record {
        #[arg(long, value_parser = wiring::EVENTS)]
        event: String,
        #[arg(long)]
        harness: Option<String>,
    },
}

pub fn wire(home: &Home, is_on: bool, console: Console) -> Result<(), Problem> {
    link::check_access(Access::Write)?;
    let outside = || Problem::new(Code::NoProject, "This is not in a git repository", "Change into one");
    let wired = wiring::wire(&place::repository().ok_or_else(outside)?.checkout, is_on)?;
    if is_on {
        ledger::call(home, &AddProject { directory: ".".into(), name: None })?;
    }
    console.show(&wired, |wired| {
        let (skills, others): (Vec<_>, Vec<_>) =
            wired.changed.iter().partition(|path| path.ends_with("SKILL.md"));
        let mut changed: Vec<_> = others.iter().map(|path| path.display().to_string()).collect();
        changed.extend((!skills.is_empty()).then(|| format!("{} skills", skills.len())));
        let kept: String = wired
            .kept
            .iter()
            .map(|path| format!("\nLeft {} alone, since it has been edited.", path.display()))
            .collect();
        match (changed.join(", "), is_on) {
            (nothing, _) if nothing.is_empty() => format!("Nothing needed changing.{kept}"),
            (changed, true) => format!(
                "Installed in {changed}. `maestro recipe show method` explains the way of working.{kept}"
            ),
            (changed, false) => format!("Removed from {changed}. The project's records are kept.{kept}"),
        }
    })
}

/// Whatever goes wrong, the session that called goes on, and it never waits for a daemon to start.
pub fn hook(home: &Home, HookCommand::Record { event, .. }: HookCommand) -> Result<(), Problem> {
    #[derive(Deserialize)]
    struct Input {
        session_id: String,
    }
    let stdin = std::io::stdin();
    let input =
        (!stdin.is_terminal()).then(|| serde_json::from_reader::<_, Input>(stdin.lock()).ok()).flatten();
    let greet = || {
        link::check_access(Access::Write)?;
        match link::connect_if_running(home)? {
            Some(client) => client
                .at(&place::here(input.map(|input| input.session_id))?)
                .call(&RecordSession {})
                .map(|shown| shown.text),
            None if home.exists() => link::start_on_demand(home).map(|_| String::new()),
            None => Ok(String::new()),
        }
    };
    let opening = (event == wiring::EVENTS[0])
        .then(|| "maestro: `maestro status` and `maestro ready` show this project's work.".to_owned());
    let lines = opening.into_iter().chain(greet().ok().filter(|text| !text.is_empty()));
    console::print(&lines.map(|line| line + "\n").collect::<String>())
}

pub fn recipe(command: RecipeCommand, console: Console) -> Result<(), Problem> {
    match command {
        RecipeCommand::List => console
            .show(&recipes::all(), |all| table(all.iter().map(|it| [it.name.into(), it.description.into()]))),
        RecipeCommand::Show { name } => console.show(&recipes::find(&name)?, |recipe| recipe.body.into()),
    }
}

fn plugins(home: Home) -> Plugins {
    let marked = || {
        Some(
            place::directory()
                .ok()?
                .ancestors()
                .find(|it| it.join(".maestro/config").is_file() && it.join(".maestro") != home.path())?
                .into(),
        )
    };
    Plugins { project: place::repository().map(|repository| repository.root).or_else(marked), home }
}

pub fn plugin(home: Home, command: PluginCommand, console: Console) -> Result<(), Problem> {
    link::check_access(if matches!(command, PluginCommand::List) { Access::Read } else { Access::Write })?;
    let plugins = plugins(home);
    let changed = match command {
        PluginCommand::List => {
            return console
                .show(&plugins.list()?, |all| listing(["NAME", "STATE", ""], all.iter().map(row), ""));
        }
        PluginCommand::Remove { name } => {
            return console.show(&plugins.remove(&name)?, |_| format!("Removed {name}."));
        }
        PluginCommand::Enable { name } => plugins.switch(&name, true),
        PluginCommand::Disable { name } => plugins.switch(&name, false),
        PluginCommand::Add { file } => plugins.add(&file),
        PluginCommand::New { name } => plugins.create(&name),
        PluginCommand::Trust { name } => plugins.set_trust(&name, true),
        PluginCommand::Untrust { name } => plugins.set_trust(&name, false),
    };
    console.show(&changed?, |plugin| table([row(plugin)]))
}

fn row(Plugin { name, enabled, path, trusted }: &Plugin) -> [String; 3] {
    let state = format!(
        "{}{}",
        if *enabled { "on" } else { "off" },
        if *trusted == Some(false) { ", not trusted" } else { "" }
    );
    [name.clone(), state, path.as_ref().map_or("gate".into(), |path| path.display().to_string())]
}

/// Becomes the plugin of that name. Returns `None` if there is none, and otherwise why it cannot run.
pub fn run_plugin(home: Home, verb: &str, arguments: impl Iterator<Item = OsString>) -> Option<Problem> {
    let plugin = plugins(home.clone()).find(verb).ok()?;
    let path = plugin.path.clone()?;
    Some(match link::check_access(Access::Write).and_then(|()| plugin.runnable(path)) {
        Ok(program) => Problem::internal(
            std::process::Command::new(program).args(arguments).env("MAESTRO_HOME", home.path()).exec(),
        ),
        Err(problem) => problem,
    })
}
