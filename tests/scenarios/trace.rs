//! One trace explains a message from arrival to reply, across crashes, with or without a collector.

mod collector;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use maestro_fakes::world::{API_KEY, World};
use nix::sys::signal::Signal;

use self::collector::{ACCEPT, Answer, Collector, Span};
use crate::{Gate, bash, problems, sent_to, world};

const FILE_LIMIT: usize = 8 << 20;
const CAPTURE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true";

fn append(path: PathBuf, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

fn configure(world: &World, line: &str) {
    append(world.home.join(".env"), &format!("{line}\n"));
}

fn exporting_to(url: &str) -> World {
    let mut world = world();
    Gate::install(&mut world).set("agent.name", r#""Ava""#);
    configure(&world, &format!("OTEL_EXPORTER_OTLP_ENDPOINT={url}"));
    configure(&world, "OTEL_BSP_SCHEDULE_DELAY=20\nOTEL_METRIC_EXPORT_INTERVAL=20");
    world
}

fn named<'a>(spans: &'a [Span], name: &str) -> Vec<&'a Span> {
    spans.iter().filter(|span| span.name == name).collect()
}

fn await_deliveries(world: &World, collector: &Collector, count: usize) -> Vec<Span> {
    world.until("the deliveries are exported", |_| {
        named(&collector.spans(), "deliver telegram").len() >= count
    });
    collector.spans()
}

fn trace_file(world: &World) -> String {
    fs::read_to_string(world.home.join("logs/traces.jsonl")).unwrap_or_default()
}

/// Leaves one of the rotating files so nearly full that its next line is its last.
fn fill(world: &World, name: &str) {
    let path = world.home.join("logs").join(name);
    let room = FILE_LIMIT - fs::metadata(&path).map_or(0, |file| file.len() as usize);
    append(path, &format!("{}\n", "x".repeat(room - 2)));
}

/// Kills the daemon in mid-turn, after one tool call has ended, and has the next daemon finish the job.
fn crash_and_resume(world: &mut World) {
    Gate::install(world).start().telegram.say(1, &format!("{} {}", bash("true"), Gate::message("done")));
    Gate::await_arrival(world, "done");
    world.until("the first tool is noted", |world| trace_file(world).contains(r#""tool""#));
    world.end(Signal::SIGKILL);
    Gate::open(world);
    world.start().until_quiet();
    assert_eq!(sent_to(world, 1), ["done"]);
    assert!(world.end(Signal::SIGTERM).success());
}

fn assert_one_connected_trace_across_a_crash(read: fn(&Collector) -> Vec<Span>) {
    let collector = Collector::start(ACCEPT);
    let mut world = exporting_to(&collector.url);
    // The first daemon dies with everything unsent, and the second sends only as it stops.
    configure(&world, "OTEL_BSP_SCHEDULE_DELAY=3600000");
    crash_and_resume(&mut world);

    let spans = read(&collector);
    let trace = world.data(&["trace", "--job", "1"])["id"].as_str().unwrap().to_owned();
    assert!(spans.iter().all(|span| span.trace == trace && span.start <= span.end), "{spans:#?}");
    let ids: BTreeSet<_> = spans.iter().map(|span| &span.id).collect();
    assert_eq!(ids.len(), spans.len());
    let orphans: Vec<_> = spans.iter().filter(|span| !ids.contains(&span.parent)).collect();
    let [root] = orphans[..] else { panic!("{orphans:#?}") };
    assert_eq!((&*root.name, &*root.parent), ("receive telegram", ""));

    let [cut, resumed] = named(&spans, "invoke_agent Ava")[..] else { panic!("{spans:#?}") };
    assert_eq!(cut.attributes["error.type"], "interrupted");
    assert_eq!((resumed.attributes.get("error.type"), &*resumed.attributes["maestro.attempt"]), (None, "2"));
    assert!(root.start <= cut.start && cut.end <= resumed.start);
    let tools = named(&spans, "execute_tool Bash");
    assert_eq!((&tools[0].parent, &tools.last().unwrap().parent), (&cut.id, &resumed.id));
    let steps = [named(&spans, "admission ADMIT"), vec![cut, resumed], named(&spans, "deliver telegram")];
    assert_eq!(steps.each_ref().map(Vec::len), [2, 2, 1]);
    assert!(steps.iter().flatten().all(|span| span.parent == root.id));
}

#[test]
fn a_crash_and_resume_is_one_connected_trace() {
    assert_one_connected_trace_across_a_crash(Collector::spans);
}

#[test]
#[ignore = "needs Python's opentelemetry-proto package"]
fn an_independent_reader_finds_a_crash_and_resume_to_be_one_connected_trace() {
    assert_one_connected_trace_across_a_crash(Collector::spans_by_python);
}

#[test]
fn the_waterfall_needs_no_daemon_and_no_collector() {
    let mut world = world();
    assert_eq!(world.text(&["trace"]), "No traces.\n");
    crash_and_resume(world.set("agent.name", r#""Ava""#));

    let waterfall = world.text(&["trace", "--job", "1"]);
    let steps: Vec<_> = (waterfall.lines().skip(3))
        .map(|row| row.split(|c: char| c.is_ascii_digit()).next().unwrap().trim_end())
        .collect();
    let expected = [
        "receive telegram",
        "├─ admission ADMIT",
        "├─ invoke_agent Ava",
        "│  └─ execute_tool Bash",
        "├─ admission ADMIT",
        "├─ invoke_agent Ava",
        "│  ├─ execute_tool Bash",
        "│  └─ execute_tool Bash",
        "└─ deliver telegram",
    ];
    assert_eq!(steps, expected, "{waterfall}");
    assert!(waterfall.lines().any(|row| row.contains('▒') && row.ends_with("interrupted")), "{waterfall}");
    println!("{waterfall}\n{}", world.text(&["trace"]));

    assert_eq!(world.start().reply_to(2, "again"), "again");
    assert!(world.actor("telemetry").is_null());
    let [newer, older] = world.data(&["trace"]).as_array().unwrap().clone().try_into().unwrap();
    assert_eq!([&newer["job"], &older["job"], &older["spans"], &older["failures"]], [2, 1, 9, 1]);
    assert_eq!(world.data(&["trace", "-n", "1"])[0]["id"], newer["id"]);
    let prefix = older["id"].as_str().unwrap()[..8].to_uppercase();
    assert_eq!(world.data(&["trace", &prefix]), world.data(&["trace", "--job", "1"]));
    assert_eq!(world.refusal(&["trace", ""]), (64, "USAGE".into()));
    assert_eq!(world.refusal(&["trace", "nothing"]), (1, "NOT_FOUND".into()));
    assert_eq!(world.refusal(&["trace", "--job", "11"]), (1, "NOT_FOUND".into()));
}

#[test]
fn spans_and_metrics_follow_the_conventions_and_the_variables() {
    let collector = Collector::start(ACCEPT);
    let mut world = exporting_to(&collector.url);
    configure(&world, "OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20from-the-file");
    world.environment = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=stray"),
        ("OTEL_SERVICE_NAME", "assistant"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=overruled,site=the%20attic"),
    ]
    .map(|(name, value)| (name.into(), value.into()))
    .into();
    world.start().reply_to(1, "[[usage 700 30]] [[say hello]]");
    let spans = await_deliveries(&world, &collector, 1);

    let turn = named(&spans, "invoke_agent Ava")[0];
    assert_eq!([&turn.resource["service.name"], &turn.resource["site"]], ["assistant", "the attic"]);
    let keys = ["operation.name", "provider.name", "usage.input_tokens", "usage.output_tokens"];
    let values = keys.map(|key| &turn.attributes[&format!("gen_ai.{key}")]);
    assert_eq!(values, ["invoke_agent", "anthropic", "700", "30"]);
    assert!(collector.requests("traces")[0].head.contains("authorization: Bearer from-the-file\r\n"));

    world.text(&["actor", "kill", "inbox"]);
    world.until("the restart is exported", |_| !named(&collector.spans(), "restart").is_empty());
    assert!(world.end(Signal::SIGTERM).success());
    let actor = named(&collector.spans(), "restart")[0].attributes["maestro.actor"].clone();
    assert!(actor.ends_with("inbox"), "{actor}");
    for (metric, attribute, total) in [
        ("gen_ai.client.token.usage", ("gen_ai.token.type", "input"), 700.0),
        ("gen_ai.client.token.usage", ("gen_ai.token.type", "output"), 30.0),
        ("maestro.messages.received", ("maestro.channel", "telegram"), 1.0),
        ("maestro.governor.decisions", ("maestro.governor.decision", "ADMIT"), 1.0),
        ("maestro.deliveries", ("maestro.channel", "telegram"), 1.0),
        ("maestro.restarts", ("maestro.actor", &actor), 1.0),
    ] {
        assert_eq!(collector.total(metric, attribute), total, "{metric}");
    }
    let of_ava = |metric| collector.total(metric, ("gen_ai.agent.name", "Ava"));
    assert_eq!(format!("{:.6}", of_ava("maestro.cost")), turn.attributes["maestro.cost_usd"]);
    assert!((of_ava("gen_ai.client.operation.duration") - (turn.end - turn.start) as f64 / 1e9).abs() < 1e-6);
}

#[test]
fn content_is_left_out_unless_asked_for_and_then_bounded_and_redacted() {
    let collector = Collector::start(ACCEPT);
    let mut world = exporting_to(&collector.url);
    let message = format!("{} [[say hushed reply {API_KEY}]]", bash("echo hushed"));
    world.start().reply_to(1, &message);
    let spans = await_deliveries(&world, &collector, 1);
    assert_eq!(named(&spans, "execute_tool Bash").len(), 1);
    assert!(!format!("{spans:?}{}", trace_file(&world)).contains("hushed"));

    world.end(Signal::SIGTERM);
    configure(&world, CAPTURE);
    world.start().reply_to(2, &format!("{message} {}", "語".repeat(3500)));
    let spans = await_deliveries(&world, &collector, 2);
    let turn = &named(&spans, "invoke_agent Ava")[1].attributes;
    assert!(turn["gen_ai.output.messages"].contains("hushed reply [ANTHROPIC_API_KEY]"));
    assert!(turn["gen_ai.input.messages"].contains("語…") && turn["gen_ai.input.messages"].len() < 8400);
    assert!(
        named(&spans, "execute_tool Bash")[1].attributes["gen_ai.tool.call.arguments"].contains("hushed")
    );
    assert!(trace_file(&world).contains("hushed") && !trace_file(&world).contains(API_KEY));
}

#[test]
fn an_outage_is_one_problem_and_loses_no_span_even_across_a_rotation() {
    let collector = Collector::start(Answer::Status(503));
    let mut world = exporting_to(&collector.url);
    fill(&world, "traces.jsonl");
    assert_eq!(world.start().reply_to(1, "one"), "one");
    world.until("it has tried again", |_| collector.requests("traces").len() >= 2);
    let problem =
        format!("Cannot export telemetry to {}: it answered 503 Service Unavailable", collector.url);
    assert_eq!(problems(&world), [problem]);

    collector.answer(ACCEPT);
    world.until("the problem is gone", |world| problems(world).is_empty());
    let names: Vec<_> = await_deliveries(&world, &collector, 1).into_iter().map(|span| span.name).collect();
    assert_eq!(names, ["receive telegram", "admission ADMIT", "invoke_agent Ava", "deliver telegram"]);
    assert!(!trace_file(&world).contains("receive"), "the root is in the older file");
    assert_eq!(world.data(&["trace"])[0]["spans"], 4);

    // The next daemon goes on from the cursor.
    world.end(Signal::SIGTERM);
    world.start().reply_to(1, "two");
    assert_eq!(await_deliveries(&world, &collector, 2).len(), 8);
}

#[test]
fn a_batch_that_the_collector_rejects_does_not_block_the_next() {
    let collector = Collector::start(Answer::Status(400));
    let mut world = exporting_to(&collector.url);
    world.start().reply_to(1, "one");
    world.until("the root is rejected", |_| !collector.requests("traces").is_empty());
    collector.answer(ACCEPT);
    world.reply_to(2, "two");
    world.until("a root arrives", |_| !named(&collector.spans(), "receive telegram").is_empty());
    assert_eq!(named(&collector.spans(), "receive telegram")[0].attributes["maestro.sender"], "telegram:2");
}

#[test]
fn a_hanging_collector_holds_up_neither_replies_nor_a_shutdown() {
    let collector = Collector::start(Answer::Never);
    let mut world = exporting_to(&collector.url);
    configure(&world, "OTEL_EXPORTER_OTLP_TIMEOUT=3600000");
    world.start().reply_to(1, "one");
    world.until("both hang", |_| {
        ["traces", "metrics"].iter().all(|signal| collector.requests(signal).len() == 1)
    });
    assert_eq!(world.reply_to(1, "two"), "two");
    world.until_quiet();
    let asked = Instant::now();
    assert!(world.end(Signal::SIGTERM).success());
    assert!(asked.elapsed() < Duration::from_secs(5), "the supervisor had to kill it");
}

#[test]
fn a_collector_that_drops_every_connection_is_logged_once() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut world = exporting_to(&format!("http://{}/hushed", listener.local_addr().unwrap()));
    assert_eq!(world.start().reply_to(1, "one"), "one");
    listener.incoming().take(4).for_each(drop);
    assert_eq!((problems(&world).len(), world.log().matches("Cannot export").count()), (1, 1));
    assert!(!world.log().contains("hushed"));
}

#[test]
fn grpc_is_a_reported_problem_and_the_agent_works_on() {
    let collector = Collector::start(ACCEPT);
    let mut world = exporting_to(&collector.url);
    configure(&world, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc");
    assert_eq!(world.start().reply_to(1, "one"), "one");
    world.until("it is reported", |world| {
        problems(world).concat().contains("PROTOCOL must be `http/protobuf`")
    });
    assert!(world.end(Signal::SIGTERM).success());
    assert!(collector.requests("traces").is_empty());
}

#[test]
fn the_agent_works_although_it_can_write_neither_log_nor_traces() {
    let mut world = world();
    for name in ["maestro.log", "traces.jsonl"] {
        fs::create_dir_all(world.home.join("logs").join(name)).unwrap();
    }
    assert_eq!(world.start().reply_to(1, "one"), "one");
}

#[test]
fn logs_reads_and_follows_across_a_rotation() {
    let mut world = world();
    for name in ["maestro.log.3", "maestro.log.2", "maestro.log.1", "maestro.log"] {
        append(world.home.join("logs").join(name), &format!("once in {name}\n"));
    }
    fill(&world, "maestro.log");
    let followed = world.scratch.path().join("followed");
    let mut follower = world.command(&["logs", "-n", "0", "--follow"]);
    let mut follower = follower.stdout(File::create(&followed).unwrap()).spawn().unwrap();
    let seen = || fs::read_to_string(&followed).unwrap();
    world.until("it is following", |_| seen() == "\n");
    world.start().end(Signal::SIGTERM);
    world.until("it has caught up", |world| seen().ends_with(&world.log()));
    follower.kill().unwrap();
    follower.wait().unwrap();

    assert!(!world.log().contains("is starting") && seen().contains("is starting"));
    let count = world.log().lines().count() + 1;
    assert_eq!(world.text(&["logs", "-n", &count.to_string()]), seen()[1..]);
    let old = |age| fs::read_to_string(world.home.join(format!("logs/maestro.log.{age}"))).ok();
    assert_eq!((old(3), old(4)), (Some("once in maestro.log.2\n".into()), None));
}

#[test]
fn a_service_logs_to_the_file_alone() {
    let world = world();
    for (service, lines_on_stderr) in [("0", 1), ("1", 0)] {
        let daemon =
            world.command(&["run"]).env("MAESTRO_SERVICE", service).stdout(Stdio::null()).spawn().unwrap();
        world.until("it is up", |world| world.data(&["status"])["running"] == true);
        world.text(&["stop"]);
        let stderr = String::from_utf8(daemon.wait_with_output().unwrap().stderr).unwrap();
        assert_eq!(stderr.matches("is starting").count(), lines_on_stderr);
    }
    assert_eq!(world.log().matches("is starting").count(), 2);
}
