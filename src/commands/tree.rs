//! `tree` and `actor`.

use maestro_config::Home;
use maestro_protocols::Problem;
use maestro_protocols::operations::{GetTree, KillActor, RestartActor};
use maestro_protocols::tree::ActorView;

use crate::cli::ActorCommand;
use crate::console::{Console, age, listing};
use crate::link;

pub fn show(home: &Home, console: Console) -> Result<(), Problem> {
    console.show(&link::call_running(home, &GetTree)?, draw)
}

pub fn act(home: &Home, command: ActorCommand, console: Console) -> Result<(), Problem> {
    let (verb, actor) = match command {
        ActorCommand::Kill { actor, panic } => {
            ("Killed", link::call_running(home, &KillActor { actor, panic })?)
        }
        ActorCommand::Restart { actor } => ("Restarted", link::call_running(home, &RestartActor { actor })?),
    };
    console.show(&actor, |actor| format!("{verb} {}.", actor.path))
}

pub fn draw(root: &ActorView) -> String {
    let mut rows = Vec::new();
    add_rows(root, "", "", &mut rows);
    listing(["ACTOR", "STATE", "UP", "RESTARTS", ""], rows.into_iter(), "")
}

fn add_rows(actor: &ActorView, branch: &str, indent: &str, rows: &mut Vec<[String; 5]>) {
    let notes = [
        actor.strategy.map(|strategy| strategy.to_string()),
        actor.activity.clone(),
        actor.process.map(|pid| format!("process {pid}")),
        actor.problems.first().map(|problem| problem.message.clone()),
        actor
            .last_failure
            .as_ref()
            .map(|failure| format!("last failure {} ago: {}", age(failure.at), failure.reason)),
    ];
    rows.push([
        format!("{branch}{}", actor.name),
        actor.state.to_string(),
        actor.started_at.map_or("-".into(), age),
        actor.restarts.to_string(),
        notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ]);
    for (number, child) in (1..).zip(&actor.children) {
        let (branch, trunk) =
            if number == actor.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        add_rows(child, &format!("{indent}{branch}"), &format!("{indent}{trunk}"), rows);
    }
}
