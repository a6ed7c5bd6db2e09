//! A profile: YAML front matter that says how a seat runs, and then its mandate.

use std::path::{Path, PathBuf};

use maestro_protocols::{Code, Problem, slug};
use serde::Deserialize;

use crate::{Home, digest, files};

const SHIPPED: [(&str, &str); 4] = [
    ("team-supervisor", include_str!("../kit/profiles/team-supervisor.md")),
    ("lead", include_str!("../kit/profiles/lead.md")),
    ("peer", include_str!("../kit/profiles/peer.md")),
    ("reviewer", include_str!("../kit/profiles/reviewer.md")),
];

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileFile {
    name: Option<String>,
    description: Option<String>,
    harness: Harness,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub permission: Permission,
    /// The size of context past which the seat gets a new session and a briefing.
    pub autocompact: Option<u64>,
    pub disallowed_tools: Vec<String>,
    pub allowed_commands: Vec<String>,
    #[serde(skip)]
    pub mandate: String,
    #[serde(skip)]
    pub digest: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Harness {
    #[default]
    Claude,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
}

/// Named as Claude Code names its modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Permission {
    /// Reading, and the test command.
    Plan,
    /// Also edits in the worktree, and local git.
    #[default]
    AcceptEdits,
    /// Any shell command.
    BypassPermissions,
}

impl ProfileFile {
    /// The project's, or else the Hub's, or else the shipped one.
    pub fn find(home: &Home, root: &Path, name: &str) -> Result<Self, Problem> {
        let [in_project, in_hub] = places(home, root, name);
        let (path, text) = match (
            [&in_project, &in_hub].into_iter().find(|path| path.is_file()),
            SHIPPED.iter().find(|it| it.0 == name),
        ) {
            (Some(path), _) => (path, files::read(path)?),
            (None, Some((_, text))) => (&in_hub, (*text).into()),
            (None, None) => {
                let remedy = format!(
                    "Write {}, or use one of {}",
                    in_hub.display(),
                    SHIPPED.map(|(name, _)| name).join(", ")
                );
                return Err(Problem::new(
                    Code::ProfileNotFound,
                    format!("There is no profile `{name}`"),
                    remedy,
                ));
            }
        };
        let invalid =
            |why, remedy| Problem::new(Code::InvalidProfile, format!("{}: {why}", path.display()), remedy);
        let profile = Self::parse(&text).map_err(|why| invalid(why, "Correct it".into()))?;
        if *path == in_project
            && (profile.permission == Permission::BypassPermissions || !profile.allowed_commands.is_empty())
        {
            return Err(invalid(
                "a repository cannot approve commands for itself".into(),
                format!("If you trust it, move it to {}", in_hub.display()),
            ));
        }
        Ok(profile)
    }

    pub fn exists(home: &Home, root: &Path, name: &str) -> bool {
        places(home, root, name).iter().any(|path| path.is_file())
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.replace("\r\n", "\n");
        let (front, mandate) = match text.trim_start().strip_prefix("---") {
            Some(opened) => opened.split_once("\n---").ok_or("its front matter has no closing `---`")?,
            None => ("", text.as_str()),
        };
        let front: Option<Self> =
            serde_saphyr::from_str(front).map_err(|error| error.without_snippet().to_string())?;
        match mandate.trim() {
            "" => Err("it has no mandate".into()),
            mandate => {
                Ok(Self { mandate: mandate.into(), digest: digest(&text), ..front.unwrap_or_default() })
            }
        }
    }
}

fn places(home: &Home, root: &Path, name: &str) -> [PathBuf; 2] {
    [root.join(".maestro"), home.path().into()]
        .map(|base| base.join(format!("profiles/{}.md", slug(name, 100))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shipped_profiles_parse_also_as_windows_saves_them() {
        for (_, text) in SHIPPED {
            assert_eq!(
                ProfileFile::parse(&text.replace('\n', "\r\n")).unwrap(),
                ProfileFile::parse(text).unwrap()
            );
        }
        assert_eq!(ProfileFile::parse("Just a mandate.").unwrap().permission, Permission::AcceptEdits);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, words) in [
            ("---\nmodel: a\nefort: low\n---\nx", ["efort", "line 3"]),
            ("---\nharness: codex\n---\nx", ["codex", "claude"]),
        ] {
            let error = ProfileFile::parse(text).unwrap_err();
            assert!(words.iter().all(|word| error.contains(word)), "{error}");
        }
    }
}
