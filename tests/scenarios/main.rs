//! Scenarios that drive the real binary through its sockets, processes and store.
//!
//! Those named `claude` need the Claude Code CLI on PATH, and run with `cargo test -- --ignored`.

use maestro_fakes::world::{Engine, World};

/// Runs each scenario on the stand-in and on the real CLI, so that the two cannot drift apart.
macro_rules! on_both_engines {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use maestro_fakes::world::Engine;

            #[test]
            fn rehearsal() {
                super::$scenario(crate::world_with(Engine::Rehearsal));
            }

            #[test]
            #[ignore = "needs the Claude Code CLI"]
            fn claude() {
                super::$scenario(crate::world_with(Engine::Claude));
            }
        }
    )+};
}

mod commands;
mod control;
mod crashes;
mod delivery;
mod jobs;
mod service;
mod sessions;
mod store;
mod telegram;
mod terminal;
mod trace;

const MAESTRO: &str = env!("CARGO_BIN_EXE_maestro");

fn world_with(engine: Engine) -> World {
    World::new(MAESTRO, engine)
}

fn world() -> World {
    world_with(Engine::Rehearsal)
}

/// A directive that has the model run a shell command.
fn bash(command: &str) -> String {
    format!("[[tool Bash {}]]", serde_json::json!({ "command": command }))
}

/// Holds turns in flight, inside a shell command, until the test lets them go.
struct Gate;

impl Gate {
    fn install(world: &mut World) -> &mut World {
        world.set("engine.allowed_tools", r#"["Bash"]"#)
    }

    /// A message that waits at the gate and is then answered with its `name`.
    fn message(name: &str) -> String {
        format!("{} [[say {name}]]", bash(&format!("touch at-{name}; until [ -e open ]; do sleep 0.1; done")))
    }

    fn await_arrival(world: &World, name: &str) {
        world.until(&format!("{name} is at the gate"), |world| {
            world.in_workspace(format!("at-{name}")).exists()
        });
    }

    fn open(world: &World) {
        std::fs::write(world.in_workspace("open"), "").unwrap();
    }
}

/// The visible text of everything that the bot has sent to a chat.
fn sent_to(world: &World, chat: i64) -> Vec<String> {
    world.telegram.sent().into_iter().filter(|sent| sent.chat_id == chat).map(|sent| sent.text).collect()
}

const REPEAT_LABEL: &str = "(Sent again: you may have this already.)\n\n";

fn outcomes(world: &World, job: u64) -> Vec<String> {
    let job = world.data(&["job", "show", &job.to_string()]);
    job["turns"].as_array().unwrap().iter().map(|turn| turn["outcome"].as_str().unwrap().to_owned()).collect()
}

fn problems(world: &World) -> Vec<String> {
    let status = world.data(&["status"]);
    status["problems"]
        .as_array()
        .unwrap()
        .iter()
        .map(|problem| problem["message"].as_str().unwrap().to_owned())
        .collect()
}
