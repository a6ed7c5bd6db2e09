//! The control socket, from the outside.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use maestro_fakes::world::{Engine, World};
use maestro_protocols::frame::{Frame, Json, PROTOCOL_VERSION};
use maestro_protocols::record::{decode, encode};
use maestro_protocols::{Code, Problem};
use nix::sys::signal::Signal;

use crate::{MAESTRO, world};

fn connect(world: &World) -> UnixStream {
    UnixStream::connect(world.home.join("state/control.sock")).unwrap()
}

fn exchange(socket: &mut UnixStream, frame: &Frame) -> Frame {
    let (body, mut length) = (encode(frame), [0; 4]);
    socket.write_all(&[&(body.len() as u32).to_be_bytes(), &body[..]].concat()).unwrap();
    socket.read_exact(&mut length).unwrap();
    let mut answer = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut answer).unwrap();
    decode(&answer).unwrap()
}

fn request(socket: &mut UnixStream, operation: &str, body: &str) -> Result<(), Code> {
    match exchange(socket, &Frame::Request { operation: operation.into(), body: Json(body.into()) }) {
        Frame::Response(outcome) => {
            outcome.map(drop).map_err(|problem| problem.parse::<Problem>().unwrap().code)
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn another_version_can_ask_for_status_and_stop_and_nothing_else() {
    let mut world = world();
    let mut socket = connect(world.start());
    let welcome = exchange(&mut socket, &Frame::Hello { protocol: PROTOCOL_VERSION + 1 });
    assert!(
        matches!(welcome, Frame::Welcome(daemon) if daemon.protocol == PROTOCOL_VERSION && daemon.pid == world.daemon_pid())
    );
    assert_eq!(request(&mut socket, "tree", "null"), Err(Code::VersionMismatch));
    assert_eq!(request(&mut socket, "status", "null"), Ok(()));
    assert_eq!(request(&mut socket, "stop", "null"), Ok(()));
    assert!(world.wait().success());
}

#[test]
fn bad_frames_cost_only_their_own_connection() {
    let mut world = world();
    world.start();
    for bytes in [&[0xff; 4][..], b"\0\0\0\x03\x63xx", b"GET / HTTP/1.1\r\n\r\n"] {
        let mut socket = connect(&world);
        socket.write_all(bytes).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    }
    let mut socket = connect(&world);
    exchange(&mut socket, &Frame::Hello { protocol: PROTOCOL_VERSION });
    assert!(
        request(&mut socket, "no.such", "null").is_err() && request(&mut socket, "job.show", "{").is_err()
    );
    assert_eq!(request(&mut socket, "tree", "null"), Ok(()));
    assert_eq!(world.actor("control")["restarts"], 0);
}

#[test]
fn the_socket_the_store_and_the_log_are_the_owners_alone() {
    let mut world = world();
    std::fs::create_dir(world.home.join("state")).unwrap();
    world.start();
    let mode = |path| world.home.join(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["state", "state/control.sock", "logs"].map(mode), [0o700, 0o600, 0o700]);
}

#[test]
fn a_home_has_one_daemon_and_a_dead_ones_socket_is_no_obstacle() {
    let mut world = world();
    assert_eq!(world.start().refusal(&["run"]), (1, "ALREADY_RUNNING".into()));
    world.end(Signal::SIGKILL);
    for command in ["tree", "stop"] {
        assert_eq!(world.refusal(&[command]), (3, "NOT_RUNNING".into()));
    }
    assert_eq!(world.start().text(&["stop"]), "Stopped.\n");
    assert!(world.wait().success());
}

#[test]
fn a_home_may_lie_deeper_than_a_socket_path_can_reach() {
    let mut world = World::in_directory(MAESTRO, Engine::Rehearsal, &"a deep folder/".repeat(20)[..279]);
    assert_eq!(world.start().text(&["ask", "hello"]), "hello\n");
    assert!(world.home.join("state/control.sock").exists());
}

#[test]
fn restarting_the_store_restarts_what_depends_on_it_and_records_no_failure() {
    let mut world = world();
    assert_eq!(world.start().text(&["actor", "restart", "store"]), "Restarted maestro/core/store.\n");
    assert_eq!(["control", "store", "inbox"].map(|name| world.actor(name)["restarts"].clone()), [0, 1, 1]);
    assert!(world.actors().iter().all(|actor| actor["last_failure"].is_null()), "{}", world.text(&["tree"]));
    assert_eq!(world.reply_to(1, "hello"), "hello");
    assert_eq!(world.refusal(&["actor", "kill", "nobody"]), (1, "NOT_FOUND".into()));
}
