//! Which tool calls go ahead. Nobody can be asked, so a call that would need permission is refused.

use std::path::{Component, Path, PathBuf};

use maestro_config::{Config, Tool};
use maestro_protocols::Level;
use maestro_protocols::claude::{
    ControlResponse, Decision, HookOutput, HookVerdict, Permission, Question, ToolCall, ToolInput,
};
use maestro_protocols::job::Assignment;
use uuid::Uuid;

const READING: [Tool; 3] = [Tool::Read, Tool::Glob, Tool::Grep];

/// What a job's requester may have done on their behalf.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Authority {
    None,
    ReadWorkspace,
    /// Also the tools in `engine.allowed_tools`.
    Granted,
}

impl Authority {
    /// The grants do not hold once others' words are in the session, as in a group or after a forward.
    pub fn of(assignment: &Assignment, is_tainted: bool) -> Self {
        match assignment.authority {
            _ if assignment.is_from_principal_in_private() && !is_tainted => Self::Granted,
            Level::External => Self::None,
            _ => Self::ReadWorkspace,
        }
    }
}

pub struct Tools {
    authority: Authority,
    granted: Vec<Tool>,
    workspace: PathBuf,
    session: Uuid,
}

impl Tools {
    pub fn new(config: &Config, authority: Authority, session: Uuid) -> Self {
        Self {
            authority,
            granted: config.settings().engine.allowed_tools.clone(),
            workspace: config.home.workspace(),
            session,
        }
    }

    /// Also returns the tool's name if it was refused.
    pub fn answer(
        &self,
        request_id: String,
        question: Question,
    ) -> (ControlResponse<Decision>, Option<String>) {
        let (decision, denied) = match question {
            Question::HookCallback { input: ToolCall { tool_name, tool_input, .. } } => {
                let refusal = self.check(&tool_name, &tool_input).err();
                let denied = refusal.is_some().then_some(tool_name);
                let deny = |reason| HookOutput {
                    permission_decision: HookVerdict::Deny,
                    permission_decision_reason: reason,
                };
                (Decision::Hook { hook_specific_output: refusal.map(deny) }, denied)
            }
            Question::CanUseTool { tool_name, input } => match self.check(&tool_name, &input) {
                Ok(tool) if !READING.contains(&tool) => {
                    (Decision::Permission(Permission::Allow { updated_input: input }), None)
                }
                // The CLI asks about reading only when it sees a way out of the workspace.
                checked => {
                    let message = checked.err().unwrap_or_else(|| OUTSIDE.into());
                    (Decision::Permission(Permission::Deny { message }), Some(tool_name))
                }
            },
            Question::Other => {
                return (
                    ControlResponse::Error { request_id, error: "maestro does not support this".into() },
                    None,
                );
            }
        };
        (ControlResponse::Success { request_id, response: Some(decision) }, denied)
    }

    fn check(&self, name: &str, input: &ToolInput) -> Result<Tool, String> {
        let tool: Tool =
            name.parse().map_err(|_| format!("maestro denied {name}: it does not know this tool."))?;
        let needs = if READING.contains(&tool) { Authority::ReadWorkspace } else { Authority::Granted };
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
        let names_a_path =
            |field: &str| matches!(field, "file_path" | "path") || (tool, field) == (Tool::Glob, "pattern");
        let mut paths =
            input.iter().filter(|(field, _)| names_a_path(field)).filter_map(|(_, value)| value.as_str());
        if paths.all(|path| self.is_within_reach(path)) { Ok(tool) } else { Err(OUTSIDE.into()) }
    }

    fn is_within_reach(&self, path: &str) -> bool {
        // The CLI trims paths and expands `~`, and either could take it somewhere else than we looked.
        let is_literal = path == path.trim() && !path.starts_with('~');
        let Some(real) = resolve(&self.workspace.join(path)).filter(|_| is_literal) else { return false };
        // The CLI keeps a session's oversized tool results in a folder named after it, and reads them back.
        let own_results = [self.session.to_string(), "tool-results".into()].iter().collect::<PathBuf>();
        resolve(&self.workspace).is_some_and(|workspace| real.starts_with(workspace))
            || real.is_file() && real.parent().is_some_and(|folder| folder.ends_with(own_results))
    }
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
            workspace: workspace.clone(),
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
                workspace: std::env::temp_dir(),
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
