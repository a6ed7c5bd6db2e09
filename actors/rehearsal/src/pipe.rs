//! The conversation with the daemon. Every wait happens here, so pings are answered whatever a turn is doing.

use std::{
    collections::VecDeque,
    io::{self, BufWriter, Stdout, Write},
    process,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use maestro_protocols::claude::{
    Acknowledgement, ControlResponse, Decision, Directive, Input, Login, Output, Question, UserMessage,
};
use nix::sys::signal::{self, SigSet, Signal};
use uuid::Uuid;

/// Why a wait was cut short.
pub enum Stop {
    Interrupted,
    Terminated,
    Broken(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Broken(error)
    }
}

enum Event {
    Line(anyhow::Result<Input>),
    StdinClosed,
    Sigterm,
    Finished { work: Uuid, output: String },
}

pub struct Pipe {
    /// Flushed only before a wait, so that an instant turn is a single write.
    stdout: BufWriter<Stdout>,
    events: Receiver<Event>,
    sender: Sender<Event>,
    queued: VecDeque<(Uuid, UserMessage)>,
    stdin_closed: bool,
    hooked: bool,
    system_prompt: String,
}

impl Pipe {
    pub fn open() -> nix::Result<Self> {
        let (sender, events) = mpsc::channel();
        // Masked first, so that both threads inherit the mask and only `wait` ever sees the signal.
        sigterm().thread_block()?;
        let signals = sender.clone();
        thread::spawn(move || sigterm().wait().is_ok() && signals.send(Event::Sigterm).is_ok());
        let lines = sender.clone();
        thread::spawn(move || {
            for line in io::stdin().lines().map_while(Result::ok) {
                lines.send(Event::Line(serde_json::from_str(&line).context("bad line on stdin")))?;
            }
            lines.send(Event::StdinClosed)
        });
        let stdout = BufWriter::new(io::stdout());
        Ok(Self {
            stdout,
            events,
            sender,
            queued: VecDeque::new(),
            stdin_closed: false,
            hooked: false,
            system_prompt: String::new(),
        })
    }

    pub fn system_prompt(&self) -> &str {
        &self.system_prompt
    }

    /// Whether `initialize` registered a PreToolUse hook.
    pub fn is_hooked(&self) -> bool {
        self.hooked
    }

    /// Write errors are ignored: the CLI, too, works on to the end of its turn when its parent is gone.
    pub fn send(&mut self, output: Output) {
        let mut line = serde_json::to_vec(&output).expect("wire types have only string keys");
        line.push(b'\n');
        let _ = self.stdout.write_all(&line);
    }

    /// The next user message, or `None` once stdin has closed.
    pub fn next_message(&mut self) -> Result<Option<(Uuid, UserMessage)>, Stop> {
        while self.queued.is_empty() && !self.stdin_closed {
            self.wait(Duration::MAX)?;
        }
        Ok(self.queued.pop_front())
    }

    pub fn pause(&mut self, duration: Duration) -> Result<(), Stop> {
        let start = Instant::now();
        while start.elapsed() < duration {
            self.wait(duration.saturating_sub(start.elapsed()))?;
        }
        Ok(())
    }

    /// `None` if the daemon answers with an error, or can no longer answer.
    pub fn ask(&mut self, question: Question) -> Result<Option<Decision>, Stop> {
        if self.stdin_closed {
            return Ok(None);
        }
        let asked = Uuid::new_v4().to_string();
        self.send(Output::ControlRequest { request_id: asked.clone(), request: question });
        while !self.stdin_closed {
            if let Some(Event::Line(Ok(Input::ControlResponse { response }))) = self.wait(Duration::MAX)? {
                match response {
                    ControlResponse::Success { request_id, response } if request_id == asked => {
                        return Ok(response);
                    }
                    ControlResponse::Error { request_id, .. } if request_id == asked => break,
                    _ => {} // A late answer to a question that an interrupt withdrew.
                }
            }
        }
        Ok(None)
    }

    /// Runs blocking `work` on a thread of its own, which a [`Stop`] abandons.
    pub fn wait_for(&mut self, work: impl FnOnce() -> String + Send + 'static) -> Result<String, Stop> {
        let (started, sender) = (Uuid::new_v4(), self.sender.clone());
        thread::spawn(move || sender.send(Event::Finished { work: started, output: work() }));
        loop {
            match self.wait(Duration::MAX)? {
                Some(Event::Finished { work, output }) if work == started => return Ok(output),
                _ => {}
            }
        }
    }

    /// Goes deaf to everything but signals.
    pub fn hang(&mut self) -> Stop {
        let _ = self.stdout.flush();
        self.events.iter().find(|event| matches!(event, Event::Sigterm));
        Stop::Terminated
    }

    pub fn crash(&mut self) -> ! {
        let _ = self.stdout.flush();
        let _ = signal::raise(Signal::SIGKILL);
        process::abort()
    }

    /// Waits for one event, and returns it unless it is dealt with here.
    fn wait(&mut self, timeout: Duration) -> Result<Option<Event>, Stop> {
        let _ = self.stdout.flush();
        match self.events.recv_timeout(timeout).ok() {
            Some(Event::Sigterm) => return Err(Stop::Terminated),
            Some(Event::StdinClosed) => self.stdin_closed = true,
            Some(Event::Line(Err(error))) => return Err(error.into()),
            Some(Event::Line(Ok(Input::User { uuid, message, .. }))) => {
                self.queued.push_back((uuid, message))
            }
            Some(Event::Line(Ok(Input::ControlRequest { request_id, request }))) => {
                let response = ControlResponse::Success {
                    request_id,
                    response: Some(Acknowledgement { account: Some(login()) }),
                };
                self.send(Output::ControlResponse { response });
                match request {
                    Directive::Initialize { hooks, append_system_prompt, .. } => {
                        (self.hooked, self.system_prompt) =
                            (!hooks.pre_tool_use.is_empty(), append_system_prompt)
                    }
                    Directive::Interrupt => return Err(Stop::Interrupted),
                    Directive::McpStatus => {}
                }
            }
            other => return Ok(other),
        }
        Ok(None)
    }
}

/// Children inherit the signal mask, and one started with ours could not be terminated.
pub fn spawn_unmasked(command: &mut process::Command) -> io::Result<process::Child> {
    sigterm().thread_unblock()?;
    let child = command.spawn();
    sigterm().thread_block()?;
    child
}

fn sigterm() -> SigSet {
    SigSet::from(Signal::SIGTERM)
}

/// Names the credentials that it was given, as the CLI does. It never uses them.
fn login() -> Login {
    let given = |name: &str| std::env::var_os(name).map(|_| name.to_owned());
    Login {
        api_key_source: given("ANTHROPIC_API_KEY"),
        token_source: given("CLAUDE_CODE_OAUTH_TOKEN"),
        subscription_type: None,
    }
}
