//! The daemon's signs of life: to systemd, to a Mac's power manager, and to a monitor elsewhere.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use maestro_config::Config;
use maestro_protocols::operations::Status;
use maestro_protocols::{Code, Problem};
use maestro_runtime::clock;
use maestro_runtime::supervision::{Actor, Alarm, ChildSpec, Context, Events, Handle};
use reqwest::Url;
use sd_notify::NotifyState;

const HEARTBEAT_LIMIT: Duration = Duration::from_secs(20);
const FASTEST_HEARTBEAT: Duration = Duration::from_secs(1);

type ReadStatus = Arc<dyn Fn() -> Status + Send + Sync>;

pub fn beacon(config: Config, status: impl Fn() -> Status + Send + Sync + 'static) -> Option<ChildSpec> {
    let parts: (Config, ReadStatus) = (config, Arc::new(status));
    Some(ChildSpec::from_parts("beacon", &Handle::default(), parts, |parts| {
        Ok(Beacon { unstarted: Some(parts), problems: BTreeMap::new() })
    }))
}

/// In the order in which their problems matter.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Duty {
    Notify,
    Heartbeat,
    KeepAwake,
}

type Outcome = (Duty, Result<(), Problem>);

struct Beacon {
    unstarted: Option<(Config, ReadStatus)>,
    problems: BTreeMap<Duty, Option<Problem>>,
}

impl Actor for Beacon {
    type Request = ();
    type Event = Outcome;

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        if let Some((config, status)) = self.unstarted.take() {
            let service = &config.settings().service;
            if let Some(limit) = sd_notify::watchdog_enabled() {
                cx.run(ring_every(limit / 2, cx.alarm()));
            }
            if let Some(url) = service.heartbeat_url.clone() {
                cx.run(beat_every(service.heartbeat_every.max(FASTEST_HEARTBEAT), url, status, cx.events()));
            }
            if cfg!(target_os = "macos") && service.keep_awake {
                cx.expect(async { Ok((Duty::KeepAwake, Err(keep_awake().await))) });
            }
        }
        self.event((Duty::Notify, notify()), cx)
    }

    fn event(&mut self, (duty, outcome): Outcome, cx: &mut Context<Self>) -> Result<()> {
        self.problems.insert(duty, outcome.err());
        cx.report().problem(self.problems.values().flatten().next().cloned());
        Ok(())
    }
}

/// Does nothing outside systemd. Even the last word is a ping and not `STOPPING=1`: the daemon may be
/// about to re-execute itself, and needs the watchdog's whole period for that.
fn notify() -> Result<(), Problem> {
    sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog]).map_err(|error| {
        let remedy = "Run `maestro service restart`, or unset NOTIFY_SOCKET if systemd did not start maestro";
        Problem::new(
            Code::ServiceFailed,
            format!("Cannot tell systemd that maestro is alive: {error}"),
            remedy,
        )
    })
}

/// On the monotonic clock, like systemd's watchdog, so that setting the time cannot delay a ping.
async fn ring_every(period: Duration, alarm: Alarm) -> Result<()> {
    loop {
        tokio::time::sleep(period).await;
        alarm.ring();
    }
}

async fn beat_every(period: Duration, url: Url, status: ReadStatus, events: Events<Outcome>) -> Result<()> {
    loop {
        let next = Timestamp::now() + period;
        // Without its store the agent can do nothing, and silence is how the monitor learns of that.
        if status().work.is_some() {
            let url = url.clone();
            // Loading the root certificates blocks, and they are not worth their memory between beats.
            let client = tokio::task::spawn_blocking(|| {
                reqwest::Client::builder().timeout(HEARTBEAT_LIMIT).referer(false).build()
            });
            let client = client.await?;
            let answer = async { client?.get(url).send().await?.error_for_status().map(drop) }.await;
            events.send((Duty::Heartbeat, answer.map_err(missed_beat))).await;
        }
        clock::sleep_until(next).await;
    }
}

/// In our own words, because reqwest's hold the URL, which is a secret.
fn missed_beat(error: reqwest::Error) -> Problem {
    let cause = match error.status() {
        Some(status) => format!("the monitor answered {status}"),
        None if error.is_timeout() => "the monitor did not answer in time".into(),
        None if error.is_builder() => "this machine's TLS certificates cannot be loaded".into(),
        None => "the monitor cannot be reached".into(),
    };
    let remedy = "Check the network and `service.heartbeat_url`; it is tried again by itself";
    Problem::new(Code::ServiceFailed, format!("The heartbeat failed: {cause}"), remedy)
}

/// Returns only if it fails. `-w` ends caffeinate even when the daemon is killed.
async fn keep_awake() -> Problem {
    let mut command = tokio::process::Command::new("/usr/bin/caffeinate");
    command.args(["-i", "-w", &std::process::id().to_string()]).env_clear().kill_on_drop(true);
    let ended = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().await;
    let cause = ended.map_or_else(|error| error.to_string(), |status| status.to_string());
    let message = format!("This Mac may fall asleep, because caffeinate is not running ({cause})");
    Problem::new(Code::ServiceFailed, message, "Run `maestro actor restart beacon`")
}
