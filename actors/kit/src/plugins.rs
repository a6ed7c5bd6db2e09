//! Gates, and external `maestro-VERB` commands. A command runs only while its bytes are those that were trusted.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use maestro_config::{Gate, Gates, Home, ProjectFile, digest, files};
use maestro_protocols::{Code, Problem, slug};
use serde::Serialize;
use strum::IntoEnumIterator;

const PREFIX: &str = "maestro-";
const TEMPLATE: &str = "#!/bin/sh\n# Runs as `maestro NAME ARGUMENTS`, with MAESTRO_HOME set. After each edit, run `maestro plugin trust NAME`.\nmaestro --json ready \"$@\"\n";

#[derive(Serialize)]
pub struct Plugin {
    pub name: String,
    pub enabled: bool,
    /// These two are `None` for a gate.
    pub path: Option<PathBuf>,
    pub trusted: Option<bool>,
}

pub struct Plugins {
    pub home: Home,
    /// Outside a project, changes are made in the home, and are every project's defaults.
    pub project: Option<PathBuf>,
}

impl Plugins {
    pub fn list(&self) -> Result<Vec<Plugin>, Problem> {
        let (gates, trust) =
            (Gates::of(&self.home, self.project.as_deref().unwrap_or(self.home.path()))?, self.trust()?);
        let gate = |gate: Gate| Plugin {
            name: gate.to_string(),
            enabled: gates.is_on(gate),
            path: None,
            trusted: None,
        };
        let mut plugins: Vec<_> = Gate::iter().map(gate).collect();
        let (switches, path) = (
            [self.switches()?, ProjectFile::of_home(&self.home)?],
            std::env::var_os("PATH").unwrap_or_default(),
        );
        let directories = [self.directory(), self.home.path().join("plugins")]
            .into_iter()
            .chain(std::env::split_paths(&path));
        for entry in
            directories.filter(|directory| directory.is_absolute()).flat_map(fs::read_dir).flatten().flatten()
        {
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if let Some(name) = name
                .strip_prefix(PREFIX)
                .filter(|name| path.is_file() && plugins.iter().all(|it| it.name != *name))
            {
                let enabled = switches.iter().find_map(|file| file.says(name)).unwrap_or(true);
                let trusted = trust
                    .get(&path)
                    .is_some_and(|known| fs::read(&path).is_ok_and(|bytes| digest(bytes) == *known));
                plugins.push(Plugin { name: name.into(), enabled, path: Some(path), trusted: Some(trusted) });
            }
        }
        Ok(plugins)
    }

    pub fn find(&self, name: &str) -> Result<Plugin, Problem> {
        let unknown = || {
            Problem::new(
                Code::NotFound,
                format!("There is no gate or plugin `{name}`"),
                "See `maestro plugin list`",
            )
        };
        self.list()?.into_iter().find(|plugin| plugin.name.eq_ignore_ascii_case(name)).ok_or_else(unknown)
    }

    fn command(&self, name: &str) -> Result<PathBuf, Problem> {
        let is_gate = || {
            Problem::new(
                Code::InvalidArgument,
                format!("`{name}` is a built-in gate"),
                "Use `maestro plugin enable` or `disable`",
            )
        };
        self.find(name)?.path.ok_or_else(is_gate)
    }

    pub fn switch(&self, name: &str, is_on: bool) -> Result<Plugin, Problem> {
        self.switches()?.switch(&self.find(name)?.name, Some(is_on))?;
        self.find(name)
    }

    /// Trust is kept in the home, so that no repository can bring its own.
    pub fn set_trust(&self, name: &str, is_trusted: bool) -> Result<Plugin, Problem> {
        let (path, mut trust) = (self.command(name)?, self.trust()?);
        match is_trusted {
            true => trust.insert(path.clone(), digest(fs::read(&path).map_err(Problem::internal)?)),
            false => trust.remove(&path),
        };
        files::replace(
            &self.trust_file(),
            &(serde_json::to_string_pretty(&trust).map_err(Problem::internal)? + "\n"),
        )?;
        self.find(name)
    }

    pub fn add(&self, file: &Path) -> Result<Plugin, Problem> {
        let bytes = fs::read(file).map_err(|error| {
            Problem::new(Code::NotFound, format!("Cannot read {}: {error}", file.display()), "Check the path")
        })?;
        self.place(file.file_stem().unwrap_or_default().to_string_lossy().trim_start_matches(PREFIX), &bytes)
    }

    pub fn create(&self, name: &str) -> Result<Plugin, Problem> {
        self.place(name, TEMPLATE.replace("NAME", &slug(name, 64)).as_bytes())
    }

    fn place(&self, name: &str, bytes: &[u8]) -> Result<Plugin, Problem> {
        let name = slug(name, 64);
        let path = self.directory().join(format!("{PREFIX}{name}"));
        if name.is_empty() || name.parse::<Gate>().is_ok() || path.symlink_metadata().is_ok() {
            return Err(Problem::new(
                Code::Duplicate,
                format!("The name `{name}` is not free"),
                "Choose another",
            ));
        }
        let write = || {
            fs::create_dir_all(self.directory())?;
            fs::write(&path, bytes)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))
        };
        write().map_err(files::cannot_write(&path))?;
        self.find(&name)
    }

    pub fn remove(&self, name: &str) -> Result<Plugin, Problem> {
        let path = self.command(name)?;
        if !path.starts_with(self.directory()) {
            return Err(Problem::new(
                Code::InvalidState,
                format!("{} was not added here", path.display()),
                format!("Run `maestro plugin disable {name}`"),
            ));
        }
        let plugin = self.set_trust(name, false)?;
        self.switches()?.switch(name, None)?;
        fs::remove_file(&path).map(|()| plugin).map_err(files::cannot_write(&path))
    }

    fn directory(&self) -> PathBuf {
        self.project.as_ref().map_or(self.home.path().into(), |root| root.join(".maestro")).join("plugins")
    }

    fn switches(&self) -> Result<ProjectFile, Problem> {
        self.project.as_deref().map_or_else(|| ProjectFile::of_home(&self.home), ProjectFile::of_project)
    }

    fn trust_file(&self) -> PathBuf {
        self.home.path().join("trust.json")
    }

    fn trust(&self) -> Result<BTreeMap<PathBuf, String>, Problem> {
        let (path, text) = (self.trust_file(), files::read(&self.trust_file())?);
        let broken = |error| {
            Problem::new(
                Code::BadConfig,
                format!("{}: {error}", path.display()),
                "Delete it, and trust each plugin again",
            )
        };
        serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text }).map_err(broken)
    }
}

impl Plugin {
    /// The program, if it may be run.
    pub fn runnable(self, path: PathBuf) -> Result<PathBuf, Problem> {
        let name = self.name;
        if !self.enabled {
            Err(Problem::new(
                Code::InvalidState,
                format!("The plugin `{name}` is disabled"),
                format!("Run `maestro plugin enable {name}`"),
            ))
        } else if self.trusted != Some(true) {
            let message = format!("{} is not trusted, or has changed since it was", path.display());
            Err(Problem::new(
                Code::PluginUntrusted,
                message,
                format!("Read it, then run `maestro plugin trust {name}`"),
            ))
        } else {
            Ok(path)
        }
    }
}
