//! `demo`: a real daemon in a scratch home is put through two crashes, and runs a team. Every outcome printed is read back from it.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use maestro_config::Home;
use maestro_control::Client;
use maestro_protocols::message::Activity;
use maestro_protocols::operations::{AwaitAnswer, GetTree, JobSummary, ListJobs, Say, Stage, Stop};
use maestro_protocols::{Channel, MessageKey, Problem};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Serialize;

use super::{jobs, tree};
use crate::console::{self, Console};
use crate::link;

mod team;

const PATIENCE: Duration = Duration::from_secs(30);
/// Gives the reader time. Nothing depends on it.
const PAUSE: Duration = Duration::from_millis(1500);

#[derive(Serialize)]
struct Observed {
    engine: &'static str,
    replies: Vec<String>,
    commits: Vec<String>,
    jobs: Vec<JobSummary>,
}

struct Tour {
    home: Home,
    daemon: Daemon,
    console: Console,
    replies: Vec<String>,
    commits: Vec<String>,
}

pub fn tour(console: Console) -> Result<(), Problem> {
    // Ctrl-C stops the daemon too. Outliving it lets us remove the scratch home.
    ctrlc::set_handler(|| ()).map_err(Problem::internal)?;
    let scratch = tempfile::Builder::new().prefix("maestro-demo-").tempdir().map_err(Problem::internal)?;
    let home = Home::at(scratch.path())?;
    std::fs::write(home.settings_file(), "[engine]\nkind = \"rehearsal\"\n").map_err(Problem::internal)?;
    let mut tour =
        Tour { daemon: Daemon::start(&home)?, home, console, replies: Vec::new(), commits: Vec::new() };
    tour.tell(&format!(
        "This is a real maestro daemon (process {}) in a scratch home. No model is involved: its engine is\n\
        `rehearsal`, a stand-in for Claude Code that echoes what it is told or follows a [[script]].",
        tour.daemon.0.id()
    ))?;
    tour.conversation()?;
    tour.session_crash()?;
    tour.daemon_crash()?;
    tour.team()?;
    tour.finish()
}

impl Tour {
    fn conversation(&mut self) -> Result<(), Problem> {
        self.heading("1. It answers")?;
        let key = self.say("ada", "The launch is on Friday.")?;
        self.hear("ada", key)
    }

    fn session_crash(&mut self) -> Result<(), Problem> {
        self.heading("2. Its session is killed in the middle of a reply")?;
        let key = self.say("ada", "[[drip 0.4]] [[say Here is the launch plan, all of it.]]")?;
        let before = self.mid_reply("ada", &key)?;
        kill(before, Signal::SIGKILL).map_err(Problem::internal)?;
        self.tell(&format!("   kill -9 {before}"))?;
        self.hear("ada", key)?;
        self.tell(&format!("   That came from process {}.", self.session_process("ada")?))
    }

    fn daemon_crash(&mut self) -> Result<(), Problem> {
        self.heading("3. The daemon itself is killed, with three conversations in flight")?;
        let mut waiting = Vec::new();
        for chat in ["ada", "bo", "cy"] {
            let key =
                self.say(chat, &format!("[[drip 0.5]] [[say Nothing that {chat} asked for was lost.]]"))?;
            self.mid_reply(chat, &key)?;
            waiting.push((chat, key));
        }
        self.tell(&format!("   kill -9 {}", self.daemon.0.id()))?;
        self.daemon.kill();
        let restarted = Instant::now();
        self.daemon = Daemon::start(&self.home)?;
        self.tell(&format!(
            "   A new daemon (process {}) was up after {} ms.",
            self.daemon.0.id(),
            restarted.elapsed().as_millis()
        ))?;
        waiting.into_iter().try_for_each(|(chat, key)| self.hear(chat, key))?;

        self.heading("4. After both crashes, the session still knows how the conversation began")?;
        let key = self.say("ada", "[[recall]]")?;
        let recalled = self.client()?.call(&AwaitAnswer { key })?.text;
        let first = recalled
            .lines()
            .find(|line| line.contains("Friday"))
            .ok_or_else(|| Problem::internal("The session has forgotten"))?;
        self.tell(&format!("   ada ← … {first} …"))
    }

    fn finish(mut self) -> Result<(), Problem> {
        let mut client = self.client()?;
        let mut jobs = client.call(&ListJobs { state: None, limit: 100 })?;
        jobs.retain(|job| job.conversation.channel == Channel::Terminal);
        self.heading("$ maestro job list")?;
        self.tell(&jobs::list(&jobs))?;
        self.heading("$ maestro tree")?;
        self.tell(&tree::draw(&client.call(&GetTree)?))?;
        client.call(&Stop)?;
        self.daemon.0.wait().map_err(Problem::internal)?;
        self.console.show(
            &Observed { engine: "rehearsal", replies: self.replies, commits: self.commits, jobs },
            |Observed { jobs, .. }| {
                let answered = jobs.iter().filter(|job| job.state == Stage::Done).count();
                let resumed = jobs.iter().filter(|job| job.attempts > 1).count();
                format!(
                    "\n{answered} of {} messages were answered, {resumed} of them after a crash.\n\
                For the real thing, install Claude Code, log in, and run `maestro chat`.",
                    jobs.len()
                )
            },
        )
    }

    fn say(&self, chat: &str, text: &str) -> Result<MessageKey, Problem> {
        let key = MessageKey::random();
        self.client()?.call(&Say { key: key.clone(), chat: chat.into(), text: text.into() })?;
        self.tell(&format!("   {chat:3} → {text}")).map(|()| key)
    }

    fn hear(&mut self, chat: &str, key: MessageKey) -> Result<(), Problem> {
        let answer = self.client()?.call(&AwaitAnswer { key })?;
        answer.problem.map_or(Ok(()), Err)?;
        self.tell(&format!("   {chat:3} ← {}", answer.text))?;
        self.replies.push(answer.text);
        Ok(())
    }

    /// Waits for some of the reply to be written, and returns the process that is writing it.
    fn mid_reply(&self, chat: &str, key: &MessageKey) -> Result<Pid, Problem> {
        let (mut client, key, (words, heard)) = (self.client()?, key.clone(), std::sync::mpsc::channel());
        std::thread::spawn(move || {
            client.call_with_progress(&AwaitAnswer { key }, |news| {
                if let Ok(Activity::Text(_)) = news.parse() {
                    let _ = words.send(());
                }
            })
        });
        heard.recv_timeout(PATIENCE).map_err(|_| Problem::internal("The reply never began"))?;
        self.session_process(chat)
    }

    fn session_process(&self, chat: &str) -> Result<Pid, Problem> {
        let tree = self.client()?.call(&GetTree)?;
        let session = tree.flatten().into_iter().find(|actor| actor.name == format!("terminal:{chat}"));
        let pid = session
            .and_then(|session| session.process)
            .ok_or_else(|| Problem::internal("The session has no process"))?;
        Ok(Pid::from_raw(pid.cast_signed()))
    }

    fn client(&self) -> Result<Client, Problem> {
        Client::connect(&self.home)
    }

    fn heading(&self, text: &str) -> Result<(), Problem> {
        if !self.console.json {
            std::thread::sleep(PAUSE);
        }
        self.tell(&format!("\n{text}"))
    }

    fn tell(&self, text: &str) -> Result<(), Problem> {
        if self.console.json { Ok(()) } else { console::print(&format!("{text}\n")) }
    }
}

struct Daemon(Child);

impl Daemon {
    fn start(home: &Home) -> Result<Self, Problem> {
        let mut command = Command::new(std::env::current_exe().map_err(Problem::internal)?);
        command.args(["run", "--home"]).arg(home.path()).env_clear().env("HOME", home.path());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let daemon =
            Self(command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().map_err(Problem::internal)?);
        link::wait_for(PATIENCE, || link::connect_if_running(home))?
            .ok_or_else(|| Problem::internal("The daemon did not start"))?;
        Ok(daemon)
    }

    fn kill(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}
