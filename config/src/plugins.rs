//! `.maestro/config`: which gates and plugins a project has switched on. The home's `config` gives the defaults.

use std::path::{Path, PathBuf};

use maestro_protocols::{Code, Problem};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::{Home, files};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumIter, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Gate {
    Proof,
    Breakdown,
    Tdd,
    Qa,
    Witness,
    Research,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProjectFile {
    #[serde(skip)]
    path: PathBuf,
    plugins: Vec<Switch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// Kept as they are.
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Switch {
    name: String,
    #[serde(default)]
    disabled: bool,
}

impl ProjectFile {
    pub fn of_project(root: &Path) -> Result<Self, Problem> {
        Self::read(root.join(".maestro/config"))
    }

    pub fn of_home(home: &Home) -> Result<Self, Problem> {
        Self::read(home.path().join("config"))
    }

    fn read(path: PathBuf) -> Result<Self, Problem> {
        let text = if path.is_file() { files::read(&path)? } else { String::new() };
        let file =
            serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text }).map_err(|error| {
                Problem::new(
                    Code::BadConfig,
                    format!("{}: {error}", path.display()),
                    r#"Write it as {"plugins": [{"name": "tdd", "disabled": false}]}"#,
                )
            })?;
        Ok(Self { path, ..file })
    }

    pub fn says(&self, name: &str) -> Option<bool> {
        self.plugins
            .iter()
            .rfind(|switch| switch.name.eq_ignore_ascii_case(name))
            .map(|switch| !switch.disabled)
    }

    /// With `None`, the file says nothing more about it.
    pub fn switch(mut self, name: &str, is_on: Option<bool>) -> Result<(), Problem> {
        self.plugins.retain(|switch| !switch.name.eq_ignore_ascii_case(name));
        self.plugins.extend(is_on.map(|is_on| Switch { name: name.into(), disabled: !is_on }));
        files::replace(&self.path, &(serde_json::to_string_pretty(&self).map_err(Problem::internal)? + "\n"))
    }
}

/// The gates that are on.
#[derive(Default)]
pub struct Gates(Vec<Gate>);

impl Gates {
    pub fn of(home: &Home, root: &Path) -> Result<Self, Problem> {
        let files = [ProjectFile::of_project(root)?, ProjectFile::of_home(home)?];
        let said = |gate: &Gate| files.iter().find_map(|file| file.says(&gate.to_string()));
        Ok(Self(
            Gate::iter()
                .filter(|gate| said(gate).unwrap_or(matches!(gate, Gate::Proof | Gate::Breakdown)))
                .collect(),
        ))
    }

    pub fn is_on(&self, gate: Gate) -> bool {
        self.0.contains(&gate)
    }
}
