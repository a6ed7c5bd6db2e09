//! A repository's hooks, guidance, skills and plugins.

use std::fs;
use std::path::Path;

use maestro_fakes::world::{self, API_KEY, Engine, stdout_of};
use serde_json::json;

use crate::{MAESTRO, world, world_with};

#[test]
fn uninstall_removes_what_install_added_and_nothing_else() {
    let mut world = world();
    let shop = world.enter_repository("shop");
    fs::create_dir(shop.join(".claude")).unwrap();
    fs::write(shop.join(".claude/settings.json"), "{ broken").unwrap();
    fs::write(shop.join("CLAUDE.md"), "\u{feff}# Ours\r\n").unwrap();
    assert_eq!(world.refusal(&["install"]).1, "BAD_CONFIG");
    assert!(!shop.join("AGENTS.md").exists());
    fs::write(shop.join(".claude/settings.json"), "{\n  \"model\": \"mine\"\n}\n").unwrap();
    world.git(&["add", "."]);
    world.git(&["commit", "-m", "Mine"]);

    assert_eq!(world.data(&["install"])["changed"].as_array().unwrap().len(), 4 + 2 * 11);
    assert_eq!(world.data(&["install"])["changed"], json!([]));
    world.text(&["work", "add", "kept"]);
    fs::write(shop.join(".agents/skills/maestro-work/SKILL.md"), "edited").unwrap();
    world.text(&["uninstall"]);
    assert_eq!(
        world.git(&["status", "--porcelain", "--untracked-files=all"]),
        "?? .agents/skills/maestro-work/SKILL.md"
    );
    assert_eq!(world.data(&["uninstall"])["changed"], json!([]));
    assert!(world.text(&["work", "list"]).contains("kept"));
}

#[test]
fn every_command_that_a_recipe_names_exists() {
    let world = world();
    let recipes = world.data(&["recipe", "list"]);
    let text: String =
        recipes.as_array().unwrap().iter().map(|recipe| recipe["body"].as_str().unwrap()).collect();
    let is_verb = |word: &&str| word.chars().all(|c| c.is_ascii_lowercase());
    let commands = text
        .split("`maestro ")
        .skip(1)
        .map(|rest| rest.split('`').next().unwrap().split(' ').take(2).take_while(is_verb).collect());
    let commands: std::collections::BTreeSet<Vec<_>> = commands.collect();
    assert!(commands.len() > 15);
    commands.into_iter().for_each(|command| _ = world.text(&[&command[..], &["--help"]].concat()));
}

#[test]
fn a_plugin_runs_only_while_it_is_enabled_and_its_bytes_are_trusted() {
    let mut world = world();
    let shop = world.enter_repository("shop");
    fs::write(shop.join("greet.sh"), "#!/bin/sh\necho hello \"$1\"; exit 7\n").unwrap();
    assert_eq!(world.refusal(&["greet"]), (64, "USAGE".into()));
    world.text(&["plugin", "add", "greet.sh"]);
    world.text(&["plugin", "enable", "greet"]);
    assert_eq!(world.refusal(&["greet"]).1, "PLUGIN_UNTRUSTED");
    world.text(&["plugin", "trust", "greet"]);
    let output = world.command(&["greet", "you"]).output().unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(7), b"hello you\n".into()));

    world.text(&["plugin", "disable", "greet"]);
    assert_eq!(world.refusal(&["greet"]).1, "INVALID_STATE");
    world.text(&["plugin", "enable", "greet"]);
    fs::write(shop.join(".maestro/plugins/maestro-greet"), "#!/bin/sh\necho changed\n").unwrap();
    assert_eq!(world.refusal(&["greet"]).1, "PLUGIN_UNTRUSTED");
    world.text(&["plugin", "remove", "greet"]);
    assert_eq!(world.refusal(&["greet"]).1, "USAGE");
}

#[test]
#[ignore = "needs the Claude Code CLI"]
fn a_persons_own_claude_runs_the_hooks_and_its_lease_ends_with_it() {
    let mut world = world_with(Engine::Claude);
    world.enter_repository("shop");
    world.text(&["install"]);
    world.text(&["work", "add", "x", "--kind", "idea"]);
    world.text(&["decision", "draft", "tabs", "--work", "w1", "--needs-owner"]);
    let mut claude = std::process::Command::new(world::claude());
    claude.env_clear().current_dir(&world.directory).stdin(std::process::Stdio::null());
    claude
        .env("HOME", world.scratch.path())
        .env("MAESTRO_HOME", &world.home)
        .env("ANTHROPIC_API_KEY", API_KEY);
    claude.env("PATH", format!("{}:/usr/bin:/bin", Path::new(MAESTRO).parent().unwrap().display()));
    claude.env("ANTHROPIC_BASE_URL", world.model.url()).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let script = crate::bash("maestro work start w1 && maestro status");
    let said = stdout_of(claude.args(["-p", &script, "--allowedTools", "Bash"]).output().unwrap());

    assert!(said.contains("holding  w1") && !said.contains("also here"), "{said}");
    let request = format!("{:?}", world.model.requests());
    assert!(
        request.contains("HUMAN_DECISION_REQUIRED")
            && request.contains("maestro-verify")
            && request.contains("maestro ready")
    );
    assert_eq!(world.data(&["work", "show", "w1"])["state"], "open");
}
