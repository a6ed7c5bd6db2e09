//! The homes that this user has made, and which one a command means.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use maestro_protocols::{Code, Problem};
use serde::{Deserialize, Serialize};

use crate::files::{self, cannot_write};
use crate::{Home, parse};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Homes {
    pub default: Option<PathBuf>,
    pub known: Vec<PathBuf>,
}

impl Homes {
    pub fn load() -> Result<Self, Problem> {
        let path = registry()?;
        parse::toml(&path, &files::read(&path)?)
    }

    /// The home for a command that was given none: the nearest known one around the current
    /// directory, or else the default. A `maestro.toml` that merely lies about is never picked up.
    pub fn implied() -> Result<Home, Problem> {
        let homes = Self::load()?;
        let here = env::current_dir().unwrap_or_default();
        let enclosing = here.ancestors().find(|directory| homes.known.iter().any(|home| home == directory));
        match enclosing.or(homes.default.as_deref()) {
            Some(path) => Home::at(path),
            None => Home::at(&user_directory()?.join(".maestro")),
        }
    }

    /// Furnishes a home and remembers it. The first becomes the default.
    pub fn create(home: &Home) -> Result<Home, Problem> {
        let home = home.furnish()?;
        Self::change(|homes| {
            homes.remember(&home);
            if homes.default.as_deref().is_none_or(|default| !default.is_dir()) {
                homes.default = Some(home.path().into());
            }
        })?;
        Ok(home)
    }

    /// Makes a home the default, given its path or the name of a known home's directory.
    pub fn select(path_or_name: &Path) -> Result<Home, Problem> {
        let mut home = Home::at(path_or_name)?;
        if !home.exists() {
            let known = Self::load()?.known;
            let named: Vec<_> =
                known.iter().filter(|path| path.ends_with(path_or_name) && path.is_dir()).collect();
            let [path] = named[..] else {
                let message = format!("`{}` does not name exactly one home", path_or_name.display());
                let remedy = "Give a path from `maestro home list`, or make a home with `maestro create DIR`";
                return Err(Problem::new(Code::NotFound, message, remedy));
            };
            home = Home::at(path)?;
        }
        Self::change(|homes| {
            homes.remember(&home);
            homes.default = Some(home.path().into());
        })?;
        Ok(home)
    }

    fn remember(&mut self, home: &Home) {
        if !self.known.iter().any(|known| known == home.path()) {
            self.known.push(home.path().into());
        }
    }

    fn change(edit: impl FnOnce(&mut Self)) -> Result<(), Problem> {
        let path = registry()?;
        let directory = path.parent().expect("the registry is in a directory");
        let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory));
        let _lock = lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(cannot_write(directory))?;
        let mut homes = Self::load()?;
        edit(&mut homes);
        let unnameable = |error| {
            Problem::new(Code::BadHome, format!("Cannot record the home: {error}"), "Use a UTF-8 path")
        };
        files::replace(&path, &toml::to_string(&homes).map_err(unnameable)?)
    }
}

fn registry() -> Result<PathBuf, Problem> {
    let configured = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Ok(configured
        .map_or_else(|| Ok(user_directory()?.join(".config")), Ok::<_, Problem>)?
        .join("maestro/homes.toml"))
}

fn user_directory() -> Result<PathBuf, Problem> {
    env::home_dir().ok_or_else(|| Problem::new(Code::BadHome, "This user has no home directory", "Set HOME"))
}
