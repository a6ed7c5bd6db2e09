//! Which tool calls go ahead. Nobody can be asked, so a call that would need permission is refused.

use std::path::{Component, Path, PathBuf};

use maestro_config::{Config, Tool};
use maestro_protocols::Level;
use maestro_protocols::caller::{Reach, Who};
use maestro_protocols::claude::{
    Decision, HookOutput, HookVerdict, MCP_PREFIX, Permission, ToolCall, ToolInput,
};
use maestro_protocols::work::team::Profile;
use uuid::Uuid;

use super::shell;
use crate::turn::Order;

/// What a job's requester may have done on their behalf.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Authority {
    None,
    ReadWorkspace,
    /// Also the tools in `engine.allowed_tools`, or in a seat's profile.
    Granted,
}

pub struct Tools {
    authority: Authority,
    granted: Vec<Tool>,
    /// How each shell command that is allowed starts. `None` allows all.
    commands: Option<Vec<String>>,
    workspace: PathBuf,
    readable: Vec<PathBuf>,
    session: Uuid,
}

impl Tools {
    /// With no order, nothing is allowed.
    pub fn new(config: &Config, order: Option<&Order>, session: Uuid) -> Self {
        let authority = match order {
            None | Some(Order { level: Level::External, .. }) => Authority::None,
            Some(Order { who: Who::Guest | Who::Errand { reach: Reach::Tainted, .. }, .. }) => {
                Authority::ReadWorkspace
            }
            Some(_) => Authority::Granted,
        };
        let readable = order.map(|order| order.readable.clone()).unwrap_or_default();
        match order.and_then(|order| order.profile.clone()) {
            Some(Profile { tools, commands, directory, .. }) => {
                let granted = tools.iter().filter_map(|tool| tool.parse().ok()).collect();
                Self { authority, granted, commands, workspace: directory, readable, session }
            }
            None => {
                let granted = config.settings().engine.allowed_tools.clone();
                Self {
                    authority,
                    granted,
                    commands: None,
                    workspace: config.home.workspace(),
                    readable,
                    session,
                }
            }
        }
    }

    /// The answer to the hook that sees every call.
    pub fn screen(&self, call: &ToolCall) -> (Decision, Option<String>) {
        let refusal = (!call.tool_name.starts_with(MCP_PREFIX))
            .then(|| self.check(&call.tool_name, &call.tool_input).err())
            .flatten();
        let deny = |reason| HookOutput {
            permission_decision: HookVerdict::Deny,
            permission_decision_reason: reason,
        };
        (Decision::Hook { hook_specific_output: refusal.clone().map(deny) }, refusal)
    }

    /// The answer when the CLI's own rules want a person's permission. Our own tools check each caller themselves.
    pub fn permit(&self, name: &str, input: ToolInput) -> (Decision, Option<String>) {
        let refusal = match self.check(name, &input) {
            _ if name.starts_with(MCP_PREFIX) => None,
            // The CLI asks about reading only when it sees a way out of the workspace.
            Ok(tool) => (Tool::READING.contains(&tool)
                && !paths(tool, &input).any(|path| self.is_readable(path)))
            .then(|| OUTSIDE.into()),
            Err(refusal) => Some(refusal),
        };
        let permission = refusal
            .clone()
            .map_or(Permission::Allow { updated_input: input }, |message| Permission::Deny { message });
        (Decision::Permission(permission), refusal)
    }

    fn check(&self, name: &str, input: &ToolInput) -> Result<Tool, String> {
        let tool: Tool =
            name.parse().map_err(|_| format!("maestro denied {name}: it does not know this tool."))?;
        let needs = if Tool::READING.contains(&tool) { Authority::ReadWorkspace } else { Authority::Granted };
        if self.authority < needs {
            return Err(format!(
                "maestro denied {tool}: it is only for the principal, in private, and not once others' words are in the conversation (/new starts a clean one)."
            ));
        }
        if needs == Authority::Granted && !self.granted.contains(&tool) {
            return Err(format!(
                "maestro denied {tool}: it needs permission. The owner can add it to engine.allowed_tools."
            ));
        }
        if let (Tool::Bash, Some(approved)) = (tool, &self.commands) {
            let command = input.get("command").and_then(|command| command.as_str()).unwrap_or_default();
            shell::check(command, approved, |path| self.is_within_reach(path)).map_err(|why| {
                format!("maestro denied this command: {why}. Find a way with the approved commands, or write a blocked note.")
            })?;
        }
        let is_allowed =
            |path| self.is_within_reach(path) || Tool::READING.contains(&tool) && self.is_readable(path);
        if paths(tool, input).all(is_allowed) { Ok(tool) } else { Err(OUTSIDE.into()) }
    }

    fn is_readable(&self, path: &str) -> bool {
        let mut folders = self.readable.iter().filter_map(|folder| resolve(folder));
        self.locate(path).is_some_and(|real| folders.any(|folder| real.starts_with(folder)))
    }

    fn locate(&self, path: &str) -> Option<PathBuf> {
        // The CLI trims paths and expands `~`, and either could take it somewhere else than we looked.
        let is_literal = path == path.trim() && !path.starts_with('~');
        // A worktree's `.git` says which repository its commands change.
        let is_literal = is_literal
            && (self.commands.is_none() || !path.split('/').any(|part| part.eq_ignore_ascii_case(".git")));
        resolve(&self.workspace.join(path)).filter(|_| is_literal)
    }

    fn is_within_reach(&self, path: &str) -> bool {
        let Some(real) = self.locate(path) else { return false };
        // The CLI keeps a session's oversized tool results in a folder named after it, and reads them back.
        let own_results = [self.session.to_string(), "tool-results".into()].iter().collect::<PathBuf>();
        resolve(&self.workspace).is_some_and(|workspace| real.starts_with(workspace))
            || real.is_file() && real.parent().is_some_and(|folder| folder.ends_with(own_results))
    }
}

fn paths(tool: Tool, input: &ToolInput) -> impl Iterator<Item = &str> {
    let names_a_path =
        move |field: &str| matches!(field, "file_path" | "path") || (tool, field) == (Tool::Glob, "pattern");
    input.iter().filter(move |(field, _)| names_a_path(field)).filter_map(|(_, value)| value.as_str())
}

const OUTSIDE: &str = "maestro denied this: file tools work only inside the workspace.";

/// Where a path really leads, even if its last parts do not exist yet. `None` if that is unclear.
fn resolve(path: &Path) -> Option<PathBuf> {
    // Through a link, `..` means one place to the kernel and another to a program that tidies paths first.
    if path.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    Some(
        existing
            .canonicalize()
            .ok()?
            .components()
            .chain(path.strip_prefix(existing).ok()?.components())
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn allows(tools: &Tools, name: &str, field: &str, value: &str) -> bool {
        tools.check(name, &ToolInput::from_iter([(field.into(), value.into())])).is_ok()
    }

    #[test]
    fn file_tools_cannot_leave_the_workspace() {
        let home = tempfile::tempdir().unwrap();
        let workspace = home.path().join("workspace");
        std::fs::create_dir(&workspace).unwrap();
        symlink(home.path(), workspace.join("up")).unwrap();
        symlink(home.path().join("absent"), workspace.join("dangling")).unwrap();
        let tools = Tools {
            authority: Authority::Granted,
            granted: vec![Tool::Write],
            commands: None,
            workspace: workspace.clone(),
            readable: Vec::new(),
            session: Uuid::new_v4(),
        };

        let inside = ["notes.md", "new/folder/file", "**/*.md", &format!("{}/a", workspace.display())];
        let sibling = format!("{}2/a", workspace.display());
        let outside = [
            "../.env",
            "new/../../.env",
            "up/.env",
            "dangling",
            "/etc/passwd",
            " /etc/passwd",
            "~/.ssh/id",
            "/**",
            &sibling,
        ];
        for (tool, field) in
            [("Read", "file_path"), ("Write", "file_path"), ("Grep", "path"), ("Glob", "pattern")]
        {
            inside.iter().for_each(|path| assert!(allows(&tools, tool, field, path), "{tool} {path}"));
            outside.iter().for_each(|path| assert!(!allows(&tools, tool, field, path), "{tool} {path}"));
        }
    }

    #[test]
    fn a_tool_needs_both_a_grant_and_the_authority_to_use_it() {
        let allowed = |authority| {
            let tools = Tools {
                authority,
                granted: vec![Tool::Bash],
                commands: None,
                workspace: std::env::temp_dir(),
                readable: Vec::new(),
                session: Uuid::new_v4(),
            };
            ["Read", "Bash", "Write", "Task"]
                .into_iter()
                .filter(|tool| allows(&tools, tool, "command", ""))
                .collect::<Vec<_>>()
        };
        assert_eq!(allowed(Authority::Granted), ["Read", "Bash"]);
        assert_eq!(allowed(Authority::ReadWorkspace), ["Read"]);
        assert_eq!(allowed(Authority::None), [""; 0]);
    }
}
