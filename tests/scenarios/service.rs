//! `maestro service` against recording fakes of the managers' commands, and the beacon against sockets.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;

use maestro_fakes::PATIENCE;
use maestro_fakes::world::{API_KEY, Engine, World, stdout_of};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{MAESTRO, problems, world};

const MANAGERS: [&str; 2] = ["launchd", "systemd"];
const AWKWARD: &str = r#"Sam's "A&B" <100%h> $HOME ${x} \n; é"#;

/// All three commands. It records orders but not questions, runs a real daemon, and keeps its state
/// and its faults as files in its own directory.
const FAKE: &str = r#"#!/bin/bash
cd "$(dirname "$0")"
call="$(basename "$0") $*"
refuse() { echo "$2" >&2; exit "$1"; }
begin() {
    [ -e broken ] && { touch failed; return; }
    (env -i HOME="$HOME" ./real run --home "$MAESTRO_HOME" & echo $! >pid; wait; rm pid) &>/dev/null &
    until [ -s pid ]; do sleep 0.01; done
}
end() { rm -f failed; while [ -e pid ]; do ./real stop &>/dev/null || true; done; }
[[ $call =~ \ (print|show|show-user)\  ]] || echo "$call" >>calls
case $call in
    "launchctl print gui/"*/*)
        [ -e loaded ] || refuse 113 "Could not find service"
        if pid=$(cat pid); then echo "	pid = $pid"; elif [ -e failed ]; then echo "	last exit code = 1"; fi ;;
    "launchctl print "*) [ ! -e no-session ] || refuse 125 "Domain does not support specified action" ;;
    "launchctl bootstrap "*)
        if [ -e loaded ] || rm exiting 2>/dev/null; then refuse 5 "Bootstrap failed: 5: Input/output error"; fi
        touch loaded; begin ;;
    "launchctl bootout "*) end; rm loaded; touch exiting ;;
    "systemctl --user show "*)
        [ -e no-session ] && refuse 1 "Failed to connect to bus: No medium found"
        echo "MainPID=$(cat pid || echo 0)"
        if [ -e failed ]; then echo SubState=auto-restart; fi ;;
    "systemctl --user start "*) begin ;;
    "systemctl --user stop "*) end ;;
    "systemctl --user restart "* | "launchctl kickstart -k "*) end; begin ;;
    "loginctl show-user "*) if [ -e lingering ]; then echo Linger=yes; fi ;;
    "loginctl enable-linger "*) [ -e no-linger ] && refuse 1 "Access denied"; touch lingering ;;
esac
"#;

struct Machine {
    world: World,
    manager: &'static str,
    fakes: PathBuf,
}

impl Machine {
    fn new(manager: &'static str) -> Self {
        Self::with_home(manager, "agent")
    }

    fn with_home(manager: &'static str, directory: &str) -> Self {
        let mut world = World::in_directory(MAESTRO, Engine::Rehearsal, directory);
        let root = world.scratch.path().canonicalize().unwrap();
        let fakes = root.join("fakes");
        fs::create_dir(&fakes).unwrap();
        fs::write(fakes.join("script"), FAKE).unwrap();
        for name in ["launchctl", "systemctl", "loginctl"] {
            // Written by another process: a file that a thread of this one has open for writing cannot be run.
            stdout_of(Command::new("install").args(["script", name]).current_dir(&fakes).output().unwrap());
        }
        symlink(MAESTRO, fakes.join("real")).unwrap();
        world.environment.push(("PATH".into(), format!("{}:.:/usr/bin:/bin", fakes.display())));
        world.environment.push(("HOME".into(), root.display().to_string()));
        Self { world, manager, fakes }
    }

    fn service(&self, verb: &str) -> Value {
        self.world.data(&["service", verb, "--manager", self.manager])
    }

    /// The error of a command that must fail, as one line.
    fn refusal(&self, verb: &str) -> String {
        let output =
            self.world.command(&["--json", "service", verb, "--manager", self.manager]).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        line(&serde_json::from_slice::<Value>(&output.stderr).unwrap()["error"])
    }

    fn file(&self) -> PathBuf {
        self.service("print")["file"].as_str().unwrap().into()
    }

    fn fault(&self, name: &str) {
        fs::write(self.fakes.join(name), "").unwrap();
    }

    /// The verbs of the orders given since the last look.
    fn orders(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.fakes.join("calls")).unwrap_or_default();
        fs::write(self.fakes.join("calls"), "").unwrap();
        calls
            .lines()
            .map(|call| call.split(' ').skip(1).find(|word| *word != "--user").unwrap().into())
            .collect()
    }

    /// The pid of the service after `verb`, which must be that of the daemon that answers.
    fn running_after(&self, verb: &str) -> Value {
        let (report, status) = (self.service(verb), self.world.data(&["status"]));
        assert_eq!((&report["state"], &report["pid"]), (&json!("running"), &status["pid"]), "{verb}");
        status["pid"].clone()
    }

    /// Writes what `print` prints when the binary and PATH are as awkward as the home.
    fn print_awkwardly(&mut self) -> (PathBuf, String) {
        let directory = self.world.home.display().to_string();
        symlink(MAESTRO, self.world.home.join("maestro")).unwrap();
        self.world
            .set("jobs.drain", r#""40s""#)
            .environment
            .push(("PATH".into(), format!("{directory}:bin")));
        let file = self.fakes.join(self.file().file_name().unwrap());
        fs::write(&file, self.world.text(&["service", "print", "--manager", self.manager])).unwrap();
        (file, directory)
    }
}

fn line(problem: &Value) -> String {
    ["code", "message", "remedy"].map(|field| problem[field].as_str().unwrap()).join(": ")
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}

#[test]
fn a_service_is_installed_once_updated_stopped_started_and_removed() {
    let launchd: [&[&str]; 5] = [
        &["enable", "bootstrap"],
        &[],
        // The first bootstrap meets error 5.
        &["bootout", "enable", "bootstrap", "enable", "bootstrap"],
        &["kickstart"],
        &["bootout"],
    ];
    let systemd: [&[&str]; 5] = [
        &["daemon-reload", "enable", "enable-linger", "stop", "start"],
        &["daemon-reload", "enable"],
        &["daemon-reload", "enable", "stop", "start"],
        &["restart"],
        &["stop", "disable", "daemon-reload"],
    ];
    for (manager, [install, again, update, restart, uninstall]) in
        MANAGERS.into_iter().zip([launchd, systemd])
    {
        let mut machine = Machine::new(manager);
        assert_holds(&machine.refusal("start"), &["NOT_FOUND", "maestro service install"]);
        let first = machine.running_after("install");
        assert_eq!(machine.orders(), install);
        assert_eq!(fs::read_to_string(machine.file()).unwrap(), machine.service("print")["text"]);
        assert_eq!(
            [machine.running_after("install"), machine.running_after("start")],
            [first.clone(), first.clone()]
        );
        assert_eq!(machine.orders(), again);

        machine.world.set("jobs.drain", r#""7s""#);
        let second = machine.running_after("install");
        assert_eq!(machine.orders(), update);
        let third = machine.running_after("restart");
        assert_eq!(machine.orders(), restart);
        assert!(first != second && second != third);

        assert_eq!(machine.service("stop")["state"], "stopped");
        assert_eq!(machine.world.data(&["status"])["running"], false);
        machine.running_after("restart");
        machine.world.text(&["stop"]);
        machine.world.until("it has stopped", |_| machine.service("status")["state"] == "stopped");
        machine.running_after("start");

        machine.orders();
        assert_eq!([(); 2].map(|()| machine.service("uninstall")["installed"].clone()), [false, false]);
        assert_eq!(machine.orders(), uninstall);
        assert!(!machine.file().exists() && machine.world.data(&["status"])["running"] == false);
    }
}

#[test]
fn a_file_that_we_did_not_write_is_neither_replaced_nor_removed() {
    for machine in MANAGERS.map(Machine::new) {
        let (file, own) = (machine.file(), machine.service("print")["text"].as_str().unwrap().to_owned());
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        for text in ["", "someone else's\n", &own.replace("8192", "4096")] {
            fs::write(&file, text).unwrap();
            for verb in ["install", "uninstall"] {
                assert_holds(&machine.refusal(verb), &["was not written by maestro"]);
            }
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
        assert_eq!(machine.orders(), [""; 0]);
    }
}

#[test]
fn install_changes_nothing_beside_a_foreground_daemon_or_bad_settings_or_when_read_only() {
    for mut machine in MANAGERS.map(Machine::new) {
        let (file, pid) = (machine.file(), machine.world.start().daemon_pid());
        assert_holds(
            &machine.refusal("install"),
            &["ALREADY_RUNNING", &format!("process {pid}"), "maestro stop"],
        );
        machine.world.set("jobs.drian", r#""5s""#);
        assert_holds(&machine.refusal("install"), &["BAD_CONFIG", "drian"]);
        machine.world.environment.push(("MAESTRO_READ_ONLY".into(), "1".into()));
        for verb in ["install", "uninstall", "start", "stop", "restart"] {
            assert_holds(&machine.refusal(verb), &["READ_ONLY"]);
        }
        assert_eq!(machine.service("status")["installed"], false);
        assert!(!file.exists() && machine.orders().is_empty());
    }
}

#[test]
fn a_manager_that_is_out_of_reach_is_explained() {
    let [mac, linux] = MANAGERS.map(Machine::new);
    mac.fault("no-session");
    assert_holds(&mac.refusal("install"), &["Domain does not support", "next log in", "automatic login"]);
    assert!(mac.file().exists(), "so that it does start at the next login");
    assert_eq!(mac.service("uninstall")["installed"], false);
    linux.fault("no-session");
    assert_holds(&linux.refusal("install"), &["Failed to connect to bus", "loginctl enable-linger"]);
}

#[test]
fn a_daemon_that_cannot_start_is_not_called_a_success() {
    for (machine, log) in MANAGERS.map(Machine::new).into_iter().zip(["Library/Logs/maestro.", "journalctl"])
    {
        machine.fault("broken");
        assert_holds(&machine.refusal("install"), &["SERVICE_FAILED", log]);
        assert_eq!(machine.service("status")["state"], "failing");
        fs::remove_file(machine.fakes.join("broken")).unwrap();
        machine.running_after("start");
    }
}

#[test]
fn install_warns_of_what_the_service_will_lack_and_stores_no_secret() {
    let (mac, linux) = (Machine::with_home("launchd", "Documents/ava"), Machine::new("systemd"));
    for (mut machine, obstacle) in [(mac, "Full Disk Access"), (linux, "sudo loginctl enable-linger")] {
        machine.fault("no-linger");
        for name in ["CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_API_KEY", "UNRELATED_TOKEN"] {
            machine.world.environment.push((name.into(), "hushed".into()));
        }
        let report = machine.service("install");
        let warnings: Vec<_> = report["warnings"].as_array().unwrap().iter().map(line).collect();
        assert_holds(&warnings[0], &["CLAUDE_CODE_OAUTH_TOKEN is set in this shell", ".env"]);
        assert_holds(&warnings[1], &[obstacle]);
        assert!(
            !warnings.iter().any(|warning| warning.contains("_API_KEY") || warning.contains("UNRELATED"))
        );
        let written = fs::read_to_string(machine.file()).unwrap() + &report.to_string();
        assert!(!written.contains("hushed") && !written.contains(API_KEY), "{written}");
    }
}

#[test]
fn a_path_cannot_add_a_line_to_a_definition() {
    for manager in MANAGERS {
        let machine = Machine::with_home(manager, "a\nExecStartPre=false");
        assert_holds(&machine.refusal("install"), &["control characters"]);
    }
}

#[test]
#[ignore = "needs python3"]
fn plistlib_reads_the_launch_agent_as_it_was_meant() {
    let mut machine = Machine::with_home("launchd", AWKWARD);
    let (file, home) = machine.print_awkwardly();
    let script = "import json, plistlib, sys; print(json.dumps(plistlib.load(open(sys.argv[1], 'rb'))))";
    let read = stdout_of(Command::new("python3").args(["-c", script]).arg(&file).output().unwrap());
    let (label, user_directory) =
        (file.file_stem().unwrap().to_str().unwrap(), Path::new(&home).parent().unwrap());
    let expected = json!({
        "Label": label,
        "ProgramArguments": [format!("{home}/maestro"), "run", "--home", home],
        "EnvironmentVariables": {
            "HOME": user_directory,
            "MAESTRO_SERVICE": "1",
            "PATH": format!("{home}:/usr/bin:/bin:/usr/sbin:/sbin"),
            "USER": stdout_of(Command::new("id").arg("-un").output().unwrap()).trim(),
        },
        "RunAtLoad": true,
        "KeepAlive": { "SuccessfulExit": false },
        "ThrottleInterval": 10,
        "ExitTimeOut": 70,
        "ProcessType": "Interactive",
        "SoftResourceLimits": { "NumberOfFiles": 8192 },
        "StandardErrorPath": user_directory.join(format!("Library/Logs/{label}.log")),
    });
    assert_eq!(serde_json::from_str::<Value>(&read).unwrap(), expected);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs systemd-analyze"]
fn systemd_reads_the_unit_as_it_was_meant() {
    for directory in [AWKWARD, "A&B <100%h> $HOME ${x}"] {
        let mut machine = Machine::with_home("systemd", directory);
        let (file, home) = machine.print_awkwardly();
        let verify = |level| {
            let mut command = Command::new("systemd-analyze");
            command.args(["--user", "--generators=no", "verify"]).arg(&file).env_clear();
            command.env("HOME", &machine.fakes).env("XDG_RUNTIME_DIR", &machine.fakes);
            command.env("SYSTEMD_LOG_LEVEL", level).output().expect("this needs systemd-analyze")
        };
        assert_eq!(String::from_utf8_lossy(&verify("info").stderr), "");
        // At this level it dumps what it has understood, with the arguments quoted for a shell.
        let dump = stdout_of(verify("debug"));
        let settings = ["Type: notify", "Restart: on-failure", "KillMode: mixed", "OOMPolicy: continue"];
        assert_holds(&dump, &settings);
        assert_holds(&dump, &["TimeoutStopSec: 1min 10s", "WatchdogSec: 6min 10s", "LimitNOFILE: 8192"]);
        assert_holds(&dump, &[&format!("Environment: PATH={home}:/usr/bin:/bin:/usr/sbin:/sbin\n")]);
        let command = dump.lines().find_map(|line| line.split_once("Command Line: ")).unwrap().1;
        let words = Command::new("bash").args(["-c", &format!("printf '%s\\n' {command}")]).output().unwrap();
        assert_holds(&stdout_of(words), &[&format!("{home}/maestro\nrun\n--home\n{home}\n")]);
    }
}

/// Stands in for systemd's socket, with a watchdog of a fifth of a second.
struct Watchdog(UnixDatagram);

impl Watchdog {
    const SIGN_OF_LIFE: &str = "READY=1\nWATCHDOG=1\n";

    fn install(world: &mut World) -> Self {
        let path = world.scratch.path().join("notify");
        world.environment.push(("NOTIFY_SOCKET".into(), path.display().to_string()));
        world.environment.push(("WATCHDOG_USEC".into(), "200000".into()));
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn next(&self) -> Option<String> {
        let mut buffer = [0; 256];
        match self.0.recv(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => self.next(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            length => Some(String::from_utf8_lossy(&buffer[..length.unwrap()]).into()),
        }
    }

    fn await_pings(&self, count: usize) {
        (0..count).for_each(|_| assert_eq!(self.next().as_deref(), Some(Self::SIGN_OF_LIFE)));
    }
}

#[test]
fn systemd_hears_that_the_daemon_is_alive_and_never_that_it_is_stopping() {
    let mut world = world();
    let watchdog = Watchdog::install(&mut world);
    world.launch();
    watchdog.await_pings(3);
    assert!(world.end(Signal::SIGTERM).success());
    watchdog.0.set_nonblocking(true).unwrap();
    let last_words: Vec<_> = std::iter::from_fn(|| watchdog.next()).collect();
    assert!(!last_words.is_empty() && last_words.iter().all(|said| said == Watchdog::SIGN_OF_LIFE));
}

fn monitor(world: &mut World) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    world.set("service.heartbeat_url", format!(r#""http://{}/hushed""#, listener.local_addr().unwrap()));
    world.set("service.heartbeat_every", r#""1s""#);
    listener
}

#[test]
fn a_failing_heartbeat_is_a_problem_that_hides_the_address_and_clears_by_itself() {
    let mut world = world();
    let monitor = monitor(&mut world);
    world.start();
    let answer_until = |status: &str, expected: &[&str]| {
        world.until(&format!("the problems are {expected:?}"), |world| {
            if let Ok((mut stream, _)) = monitor.accept() {
                stream.set_nonblocking(false).unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                assert_eq!(head[0], "GET /hushed HTTP/1.1");
                write!(stream, "HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").unwrap();
            }
            problems(world) == expected
        });
    };
    answer_until("503 Down", &["The heartbeat failed: the monitor answered 503 Service Unavailable"]);
    answer_until("200 OK", &[]);
    answer_until("garbled", &["The heartbeat failed: the monitor cannot be reached"]);
    assert_eq!(world.actor("beacon")["restarts"], 0);
    assert!(world.log().contains("heartbeat failed") && !world.log().contains("hushed"));
}

#[test]
fn a_daemon_without_its_store_is_alive_to_systemd_and_silent_to_the_monitor() {
    let mut world = world();
    let (monitor, watchdog) = (monitor(&mut world), Watchdog::install(&mut world));
    fs::create_dir(world.home.join("state")).unwrap();
    fs::write(world.home.join("state/journal"), "in the way of a directory").unwrap();
    world.launch();
    // Long enough for two heartbeats to fall due.
    watchdog.await_pings(15);
    assert_eq!(world.data(&["status"])["work"], Value::Null);
    assert_eq!(monitor.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
