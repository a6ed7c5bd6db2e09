//! How long a person waits.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use maestro_fakes::world::{self, API_KEY, Engine, World};
use maestro_protocols::claude::{Block, Input, Output, UserMessage};

use crate::meter::{Samples, report, timed, usage};

/// From Telegram having the message to Telegram having the whole reply's first part.
fn round_trip(world: &World, index: usize, text: &str) -> Duration {
    let start = Instant::now();
    world.telegram.say(1, text);
    let reply = world.telegram.wait_sent_at(index);
    assert_eq!(reply.text, text);
    reply.at - start
}

/// Lets the last exchange's bookkeeping finish, as it would while a person reads.
fn pause() {
    std::thread::sleep(Duration::from_millis(10));
}

pub fn reply_on_rehearsal() {
    const MESSAGES: usize = 1000;
    for (size, filler) in [("short", String::new()), ("3,500 characters", " word".repeat(700))] {
        let mut world = crate::world(Engine::Rehearsal);
        world.start().reply_to(1, "warm up");
        let mut file = File::create(world.home.join("state/fsync-probe")).unwrap();
        let (mut replies, mut fsyncs, before) =
            (Samples::default(), Samples::default(), usage(world.daemon_pid()));
        for index in 1..=MESSAGES {
            replies.push(round_trip(&world, index, &format!("message {index}{filler}")));
            pause();
            fsyncs.push(timed(|| {
                (0..3).for_each(|_| file.write_all(&[0; 512]).and_then(|()| file.sync_data()).unwrap())
            }));
        }
        let after = usage(world.daemon_pid());
        report(&format!("message to reply, rehearsal engine, {size}"), &replies, "p99 20 ms");
        report("  three appends with fsync, alone", &fsyncs, "");
        report(
            "  beyond its fsyncs",
            format!("{:.2} ms", replies.percentile(50) - fsyncs.percentile(50)),
            "2 ms",
        );
        report(
            "  daemon CPU per message",
            format!("{:.2?}", (after.cpu - before.cpu) / MESSAGES as u32),
            "3 ms",
        );
        report("  daemon RSS after 1,000 messages", format!("{:.1} MiB", after.resident_mib), "");
    }
}

/// The two take turns, so that both meet the same noise and the same length of history.
pub fn reply_through_claude() {
    let mut world = crate::world(Engine::Claude);
    world.start().reply_to(1, "warm up");
    let mut direct = Direct::start(&world);
    direct.turn("warm up");
    let (mut through, mut alone) = (Samples::default(), Samples::default());
    for index in 1..=100 {
        let text = format!("message {index}");
        through.push(round_trip(&world, index, &text));
        std::thread::sleep(Duration::from_millis(100));
        alone.push(timed(|| direct.turn(&text)));
        std::thread::sleep(Duration::from_millis(100));
    }
    report("message to reply, real Claude CLI, instant model", &through, "");
    report("  the CLI driven directly", &alone, "");
    report("  maestro's share", format!("{:.2} ms", through.percentile(50) - alone.percentile(50)), "7 ms");
}

/// The CLI with the same tools and model, and nothing between us and its pipes.
struct Direct(Child, BufReader<ChildStdout>);

impl Direct {
    fn start(world: &World) -> Self {
        let mut command = Command::new(world::claude());
        command.args(
            "-p --verbose --input-format stream-json --output-format stream-json --strict-mcp-config"
                .split(' '),
        );
        command.args(["--setting-sources", "", "--tools", &maestro_config::Tool::NAMES.join(",")]);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", world.scratch.path())
            .current_dir(world.in_workspace(""));
        command.env("ANTHROPIC_API_KEY", API_KEY).env("ANTHROPIC_BASE_URL", world.model.url());
        command.envs(
            [
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
                "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
                "DISABLE_AUTOUPDATER",
            ]
            .map(|name| (name, "1")),
        );
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    fn turn(&mut self, text: &str) {
        let message = UserMessage { content: vec![Block::Text { text: text.into() }] };
        let line = serde_json::to_string(&Input::User {
            uuid: uuid::Uuid::new_v4(),
            client_composed: true,
            message,
        })
        .unwrap();
        self.0.stdin.as_mut().unwrap().write_all((line + "\n").as_bytes()).unwrap();
        let result =
            (&mut self.1).lines().find_map(|line| match serde_json::from_str(&line.unwrap()).unwrap() {
                Output::Result(result) => result.result,
                _ => None,
            });
        assert_eq!(result.as_deref(), Some(text));
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn commands() {
    let mut world = crate::world(Engine::Rehearsal);
    crate::footprint::build_history(world.start(), 2000);
    for arguments in [&["status"][..], &["tree"], &["job", "list"], &["ask", "hello"]] {
        let samples = Samples::of(200, |_| timed(|| drop(world.text(arguments))));
        report(&format!("`maestro {}`, whole process, 2,000 jobs", arguments.join(" ")), samples, "10 ms");
    }
}
