//! An engine process: its pipes, and its end.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use futures::future::{maybe_done, try_join};
use futures::{StreamExt, TryFutureExt};
use maestro_protocols::claude::Input;
use maestro_protocols::job::ProcessStamp;
use maestro_runtime::supervision::Events;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::Event;
use super::sweep::Family;

/// A line can hold a whole file or image that a tool has read.
const LINE_LIMIT: usize = 32 << 20;
const INPUT_LIMIT: usize = 256;
/// How much of the end of stderr is kept, to explain an exit.
const STDERR_KEPT: usize = 8192;
const SIGTERM_GRACE: Duration = Duration::from_secs(2);

pub struct Process {
    pub pid: u32,
    pub stamp: Option<ProcessStamp>,
    input: mpsc::Sender<Input>,
    keep_alive: Option<oneshot::Sender<()>>,
}

pub struct Exit {
    pub was_killed: bool,
    pub description: String,
}

impl Process {
    /// The future relays the process's output, and completes when its whole family is gone.
    /// Dropping the future kills them all at once.
    pub fn spawn(
        mut command: Command,
        mut family: Family,
        events: Events<Event>,
    ) -> io::Result<(Self, impl Future<Output = Result<Exit>> + use<>)> {
        // In a group of its own, so that Ctrl-C reaches the daemon alone and it can drain.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        command.envs(family.markers());
        die_with_us(&mut command);
        let child = command.spawn()?;
        let pid = child.id().expect("it has not been waited for");
        let stamp = maestro_runtime::process::stamp(pid);
        family.adopt(stamp);
        let ((input, inputs), (keep_alive, stopped)) = (mpsc::channel(INPUT_LIMIT), oneshot::channel());
        let watch = watch(Guard(Some(family)), child, inputs, stopped, events);
        Ok((Self { pid, stamp, input, keep_alive: Some(keep_alive) }, watch))
    }

    /// A process that has stopped reading loses the line, and is caught by the next ping.
    pub fn send(&self, input: Input) {
        let _ = self.input.try_send(input);
    }

    pub fn stop(&mut self) {
        self.keep_alive = None;
    }

    pub fn is_stopping(&self) -> bool {
        self.keep_alive.is_none() || self.input.is_closed()
    }
}

/// Left alone, an orphaned CLI works on to the end of its turn, spending and running tools.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn die_with_us(command: &mut Command) {
    // SAFETY: between fork and exec this makes one system call and allocates nothing.
    // The signal is tied to this thread, a runtime worker, which lives as long as the daemon.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
}

/// Elsewhere its closed pipe refuses every tool, and the next daemon ends it before resuming.
#[cfg(not(target_os = "linux"))]
fn die_with_us(_: &mut Command) {}

struct Guard(Option<Family>);

impl Guard {
    /// Looking through the process table takes milliseconds, too long for a runtime worker.
    async fn with(&mut self, act: fn(&mut Family) -> Result<usize>) -> Result<()> {
        let mut family = self.0.clone().expect("it is disarmed last");
        self.0 = Some(spawn_blocking(move || act(&mut family).map(|_| family)).await??);
        Ok(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_mut().map(Family::end) {
            tracing::error!("a session's processes may be left running: {error:#}");
        }
    }
}

async fn watch(
    mut guard: Guard,
    mut child: Child,
    inputs: mpsc::Receiver<Input>,
    stopped: oneshot::Receiver<()>,
    events: Events<Event>,
) -> Result<Exit> {
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
    let mut output = pin!(maybe_done(
        try_join(relay(stdout, &events), tail(stderr).err_into()).map_ok(|((), stderr)| stderr)
    ));
    tokio::select! {
        _ = child.wait() => {}
        _ = stopped => {}
        _ = feed(stdin, inputs) => {}
        () = &mut output => {}
    }
    let ending = async {
        if let Some(pid) = child.id() {
            // While it lives, even the descendants that dropped their markers can be found.
            guard.with(Family::count).await?;
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
            let _ = timeout(SIGTERM_GRACE, child.wait()).await;
        }
        guard.with(Family::end).await?;
        guard.0 = None;
        let _ = child.start_kill();
        anyhow::Ok(child.wait().await?)
    };
    // Its last lines may hold the answer. A stray that has kept the pipes open is not waited for long.
    let (status, _) = tokio::join!(ending, timeout(2 * SIGTERM_GRACE, &mut output));
    let (status, last_words) =
        (status?, output.take_output().map(|stderr| stderr.unwrap_or_else(|error| error.to_string())));
    Ok(Exit {
        // The CLI turns the signals that it can catch into 128 plus their number.
        was_killed: status.signal().is_some() || status.code().is_some_and(|code| code > 128),
        description: format!("{status} {}", last_words.unwrap_or_default()).trim().into(),
    })
}

async fn feed(mut stdin: ChildStdin, mut inputs: mpsc::Receiver<Input>) -> Result<()> {
    while let Some(input) = inputs.recv().await {
        stdin.write_all((serde_json::to_string(&input)? + "\n").as_bytes()).await?;
    }
    Ok(())
}

async fn relay(stdout: ChildStdout, events: &Events<Event>) -> Result<()> {
    let mut lines = FramedRead::new(stdout, LinesCodec::new_with_max_length(LINE_LIMIT));
    while let Some(line) = lines.next().await {
        match serde_json::from_str(&line?) {
            Ok(output) => events.send(Event::Heard(output)).await,
            Err(error) => tracing::warn!("the engine wrote a line that is not understood: {error}"),
        }
    }
    Ok(())
}

async fn tail(mut stderr: ChildStderr) -> io::Result<String> {
    let mut kept = Vec::new();
    while stderr.read_buf(&mut kept).await? > 0 {
        kept.drain(..kept.len().saturating_sub(STDERR_KEPT));
    }
    Ok(String::from_utf8_lossy(&kept).into())
}
