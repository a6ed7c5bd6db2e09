//! The demo's team. Its seats follow scripts in their profiles; the ledger, the worktrees and the merge are real.

use std::path::Path;
use std::process::Command;

use maestro_config::files;
use maestro_protocols::Problem;
use maestro_protocols::caller::Place;
use maestro_protocols::work::WorkId;
use maestro_protocols::work::operations::{StartTeam, TraceWork, WatchTeam};

use super::Tour;
use crate::place;

const PROFILES: [(&str, &str); 3] = [
    (
        "lead",
        r#"[[on assigned]] [[tool mcp__maestro__work_take {"id":"w1"}]] [[tool mcp__maestro__work_add {"objective":"Write the greeting","to":"writer"}]]
[[on Helo]] [[tool mcp__maestro__work_note {"id":"w2","body":"Check the spelling","rework":true}]]
[[on Hello]] [[tool mcp__maestro__work_accept {"id":"w2"}]] [[tool mcp__maestro__work_return {"id":"w1","body":"The greeting is in"}]]"#,
    ),
    (
        "peer",
        r#"[[on assigned]] [[tool mcp__maestro__work_take {"id":"w2"}]] [[tool Write {"file_path":"greeting","content":"Helo"}]] [[tool Bash {"command":"git add . && git commit -m 'Add a greeting'"}]] [[tool mcp__maestro__work_return {"id":"w2","body":"It says Helo"}]]
[[on rework]] [[tool mcp__maestro__work_take {"id":"w2"}]] [[tool Write {"file_path":"greeting","content":"Hello"}]] [[tool Bash {"command":"git commit -am 'Spell it right'"}]] [[tool mcp__maestro__work_return {"id":"w2","body":"It says Hello"}]]"#,
    ),
    (
        "team-supervisor",
        r#"[[on returned]] [[sleep 0.3]] [[tool mcp__maestro__work_accept {"id":"w1"}]] [[tool mcp__maestro__team_stop {"reason":"The shop greets its visitors."}]]"#,
    ),
];

fn git(repository: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(repository);
    let output = git
        .args(["-c", "user.name=you", "-c", "user.email=you@example.com"])
        .args(arguments)
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

impl Tour {
    pub(super) fn team(&mut self) -> Result<(), Problem> {
        self.heading(
            "5. A team takes an objective through one round of review, in a scratch git repository",
        )?;
        let shop = self.home.path().join("shop");
        files::create(&shop.join("README"), "A shop.\n")?;
        let steps = [&["init"][..], &["add", "."], &["commit", "-m", "Open the shop"]];
        if steps.into_iter().any(|arguments| git(&shop, arguments).is_none()) {
            return self.tell("   Left out, because git does not run here.");
        }
        for (name, script) in PROFILES {
            files::create(&self.home.path().join(format!("profiles/{name}.md")), script)?;
        }
        let here = Place { directory: shop.clone(), ..place::here(None)? };
        let mut client = self.client()?.at(&here);
        let (project, objective) = (".".into(), "Greet visitors".into());
        let team = client
            .call(&StartTeam { project, objective, peer_profile: None, test: None, budget: None })?
            .data
            .id
            .project;
        let stopped = client.call(&WatchTeam { team: Some(team.to_string()) })?;
        let history = client.call(&TraceWork { id: WorkId(2) })?;
        self.commits =
            git(&shop, &["log", "--format=%an: %s"]).unwrap_or_default().lines().map(String::from).collect();
        for (command, text) in [
            ("maestro work trace w2", history.text),
            ("maestro status", stopped.text),
            ("git log", self.commits.join("\n")),
        ] {
            self.tell(&format!("   $ {command}\n   {}\n", text.replace('\n', "\n   ")))?;
        }
        Ok(())
    }
}
