//! A repository's hooks, managed blocks and skills. Only our own are ever replaced or removed.

use std::path::{Path, PathBuf};

use maestro_config::{ManagedFile, files};
use maestro_protocols::{Code, Problem};
use serde::Serialize;
use serde_json::{Value, json};

use crate::recipes;

/// Each harness's name, the file for its hooks, that for its guidance, and the directory for its skills.
const HARNESSES: [[&str; 4]; 2] = [
    ["claude", ".claude/settings.json", "CLAUDE.md", ".claude/skills"],
    ["codex", ".codex/hooks.json", "AGENTS.md", ".agents/skills"],
];
pub const EVENTS: [&str; 2] = ["SessionStart", "UserPromptSubmit"];
const HOOK: &str = "maestro hook record";
const BEGIN: &str = "<!-- maestro:begin -->";
const END: &str = "<!-- maestro:end -->";
const GUIDANCE: &str = "This repository tracks work and decisions with maestro. Before you change anything, run `maestro ready` and\n\
    `maestro work start ID`; finish with `maestro work done ID --evidence TEXT`. `maestro recipe show method` has the rest.";

/// Gives a file's text with our part for a harness, or without it.
type Edit = fn(&str, Option<&str>) -> Result<String, String>;

#[derive(Default, Serialize)]
pub struct Wired {
    pub changed: Vec<PathBuf>,
    /// Skills that were left alone, because someone has edited them.
    pub kept: Vec<PathBuf>,
}

/// Installs or uninstalls. If any file cannot be understood, none is changed.
pub fn wire(checkout: &Path, is_on: bool) -> Result<Wired, Problem> {
    let (mut edits, mut skills, mut wired) = (Vec::new(), Vec::new(), Wired::default());
    for [harness, hooks, guidance, directory] in HARNESSES {
        for (name, edit) in [(hooks, with_hooks as Edit), (guidance, with_block)] {
            let path = files::inside(checkout, name)?;
            let before = files::read_exactly(&path)?;
            let after = edit(&before, is_on.then_some(harness));
            let after = after.map_err(|why| {
                Problem::new(
                    Code::BadConfig,
                    format!("{}: {why}", path.display()),
                    "Correct it, and run this again",
                )
            })?;
            edits.extend((after != before).then_some((name, path, after)));
        }
        for recipe in recipes::all() {
            let name = format!("{directory}/maestro-{}/SKILL.md", recipe.name);
            skills.push((
                ManagedFile { path: files::inside(checkout, &name)?, comment: ("<!-- ", " -->") },
                name,
                recipe.skill,
            ));
        }
    }
    for (name, path, text) in edits {
        match text.is_empty() && !path.is_symlink() {
            true => std::fs::remove_file(&path).map_err(files::cannot_write(&path))?,
            false => files::replace(&path, &text)?,
        }
        prune(checkout, &path);
        wired.changed.push(name.into());
    }
    for (file, name, text) in skills {
        if file.read_own().is_err() {
            wired.kept.push(name.into());
        } else if if is_on { file.write(text)? } else { file.remove()? } {
            prune(checkout, &file.path);
            wired.changed.push(name.into());
        }
    }
    Ok(wired)
}

/// Removes the directories above `path` that are now empty.
fn prune(checkout: &Path, path: &Path) {
    let _ = path
        .ancestors()
        .skip(1)
        .take_while(|directory| *directory != checkout)
        .try_for_each(std::fs::remove_dir);
}

fn with_hooks(text: &str, harness: Option<&str>) -> Result<String, String> {
    let json = text.trim_start_matches('\u{feff}').trim();
    let before: Value =
        serde_json::from_str(if json.is_empty() { "{}" } else { json }).map_err(|error| error.to_string())?;
    let mut settings = before.as_object().ok_or("it is not a JSON object")?.clone();
    let hooks =
        settings.entry("hooks").or_insert(json!({})).as_object_mut().ok_or("`hooks` is not an object")?;
    for event in EVENTS {
        let groups = hooks
            .entry(event)
            .or_insert(json!([]))
            .as_array_mut()
            .ok_or(format!("`{event}` is not a list"))?;
        // A colleague without maestro sees nothing of it.
        let command = harness.map(|harness| {
            format!("! command -v maestro >/dev/null || {HOOK} --event {event} --harness {harness}")
        });
        let ours = command.map(|command| json!({ "hooks": [{ "type": "command", "command": command }] }));
        if ours.as_ref().is_none_or(|ours| !groups.contains(ours)) {
            let is_ours =
                |hook: &Value| hook["command"].as_str().is_some_and(|command| command.contains(HOOK));
            groups.retain_mut(|group| {
                let list = group
                    .get_mut("hooks")
                    .and_then(Value::as_array_mut)
                    .filter(|list| list.iter().any(is_ours));
                list.is_none_or(|list| {
                    list.extract_if(.., |hook| is_ours(hook)).count() > 0 && !list.is_empty()
                })
            });
            groups.extend(ours);
        }
        if groups.is_empty() && before["hooks"][event] != json!([]) {
            hooks.shift_remove(event);
        }
    }
    if hooks.is_empty() && before["hooks"] != json!({}) {
        settings.shift_remove("hooks");
    }
    Ok(match Value::Object(settings) {
        after if after == before => text.into(),
        after if after == json!({}) => String::new(),
        after => like(text, &format!("{after:#}\n")),
    })
}

fn with_block(text: &str, harness: Option<&str>) -> Result<String, String> {
    let (block, newline) = (like(text, &format!("{BEGIN}\n{GUIDANCE}\n{END}")), like(text, "\n"));
    let Some((head, rest)) = text.split_once(BEGIN) else {
        let gap = if text.is_empty() { "" } else { &newline };
        return Ok(harness.map_or(text.into(), |_| format!("{text}{gap}{block}{newline}")));
    };
    let (_, tail) = rest
        .split_once(END)
        .filter(|(old, _)| !old.contains(BEGIN))
        .ok_or(format!("`{BEGIN}` has no `{END}`"))?;
    Ok(match (harness, tail.strip_prefix(&newline).unwrap_or(tail)) {
        (Some(_), _) => format!("{head}{block}{tail}"),
        (None, "") => head.strip_suffix(&newline).unwrap_or(head).into(),
        (None, tail) => format!("{head}{tail}"),
    })
}

/// `new`, with the line endings of `old`.
fn like(old: &str, new: &str) -> String {
    if old.contains("\r\n") { new.replace('\n', "\r\n") } else { new.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installing_twice_is_installing_once_and_uninstalling_gives_the_text_back() {
        let settings = "{\n  \"z\": 1,\n  \"hooks\": {\n    \"SessionStart\": [\n      {\n        \"hooks\": []\n      }\n    ]\n  }\n}\n";
        let hooks =
            ["", settings, &settings.replace('\n', "\r\n")].map(|text| (with_hooks as Edit, text.to_owned()));
        let blocks = ["", "# Mine", "# Mine\n", "\u{feff}# Mine\r\n\r\nMore\r\n"]
            .map(|text| (with_block as Edit, text.to_owned()));
        for (edit, text) in hooks.into_iter().chain(blocks) {
            let installed = edit(&text, Some("claude")).unwrap();
            assert!(installed.contains("maestro") && installed.contains("\r\n") == text.contains("\r\n"));
            assert_eq!(edit(&installed, Some("claude")).unwrap(), installed);
            assert_eq!((edit(&installed, None).unwrap(), edit(&text, None).unwrap()), (text.clone(), text));
        }
    }

    #[test]
    fn a_block_without_its_end_is_not_guessed_at() {
        assert!(with_block(&format!("{BEGIN}\nmine\n"), None).is_err());
    }
}
