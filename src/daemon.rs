//! The daemon: claims the home, assembles the tree and runs it until it is told to stop.

use std::collections::HashMap;
use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use maestro_config::{Config, EngineKind, Home};
use maestro_control::{Control, Observer, Shutdown};
use maestro_governor::Governor;
use maestro_inbox::Inbox;
use maestro_jobs::Jobs;
use maestro_outbox::{Outbox, Transport};
use maestro_protocols::frame::Mode;
use maestro_protocols::operations::Stop;
use maestro_protocols::{Channel, Code, Problem};
use maestro_runtime::store::Store;
use maestro_runtime::supervision::{Handle, Strategy, Supervisor};
use maestro_runtime::{Router, telemetry};
use maestro_telegram::Telegram;
use maestro_terminal::Terminal;
use tokio::signal::unix::{SignalKind, signal};

use crate::link;

/// Long enough for a daemon that is on its way out to drain.
const TIME_TO_TAKE_OVER: Duration = Duration::from_secs(30);

pub fn run(home: &Home, mode: Mode) -> Result<(), Problem> {
    if mode == Mode::OnDemand {
        // Ctrl-C is meant for the command that started us.
        let _ = nix::unistd::setsid();
    }
    let config = Config::load(home.prepare()?)?;
    let Some(_lock) = claim(&config.home, mode)? else { return Ok(()) };
    // reqwest is built without a TLS provider of its own, so that only one is linked.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let secrets = config.secrets();
    let filter = std::env::var("MAESTRO_LOG").ok();
    telemetry::start(&home.log_file(), filter.as_deref(), move |line| secrets.redact(line))
        .map_err(Problem::internal)?;
    // Handlers read and write the store, so a second worker keeps the socket answering behind a slow disk.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .map_err(Problem::internal)?;
    runtime.block_on(serve(config, mode)).map_err(Problem::internal)
}

/// An on-demand daemon gives way to any other, and gets `None`. The agent gives way only to itself.
fn claim(home: &Home, mode: Mode) -> Result<Option<File>, Problem> {
    if mode == Mode::OnDemand {
        return home.lock();
    }
    let taken = |by: String| {
        let message = format!("maestro is already running in {}{by}", home.path().display());
        Problem::new(Code::AlreadyRunning, message, "Use that one, or end it with `maestro stop`")
    };
    let lock = link::wait_for(TIME_TO_TAKE_OVER, || {
        let lock = home.lock()?;
        if lock.is_none()
            && let Some(mut holder) = link::connect_if_running(home)?
        {
            match holder.daemon.mode {
                Mode::Agent => return Err(taken(format!(", as process {}", holder.daemon.pid))),
                Mode::OnDemand => drop(holder.call(&Stop)),
            }
        }
        Ok(lock)
    });
    lock?.map(Some).ok_or_else(|| taken(String::new()))
}

async fn serve(config: Config, mode: Mode) -> Result<()> {
    let shutdown = Shutdown::default();
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move { signals.recv().await.inspect(|()| shutdown.notify_one()) });
    }
    let settings = config.settings();
    let (home, version) = (config.home.path().display(), env!("CARGO_PKG_VERSION"));
    tracing::info!(%home, engine = %settings.engine.kind, ?mode, pid = std::process::id(), "maestro {version} is starting");
    if settings.engine.kind == EngineKind::Rehearsal {
        tracing::warn!("the rehearsal engine is a scripted stand-in: no model is answering");
    }
    let tree = assemble(config, mode, shutdown.clone())?;
    tree.run(async {
        tracing::info!("{} is listening; try `maestro ask hello` or `maestro status`", settings.agent.name);
        shutdown.notified().await;
        tracing::info!("stopping");
    })
    .await?;
    tracing::info!("stopped");
    Ok(())
}

/// Children stop in reverse, so a shutdown drains intake, then jobs, then the outbox, then the channels.
fn assemble(config: Config, mode: Mode, shutdown: Shutdown) -> Result<Supervisor> {
    let (settings, store, mut router) =
        (config.settings(), Store::new(config.home.state()), Router::default());
    let root = Supervisor::new("maestro", Strategy::OneForOne);
    let exporter = maestro_telemetry::start(&config)?;
    maestro_steward::route(&mut router, &config, &store);
    let (governor, outbox, terminal) = (Handle::default(), Handle::default(), Handle::default());

    let mut channels = Supervisor::new("channels", Strategy::OneForOne).child(Terminal::spec(
        &terminal,
        store.clone(),
        &mut router,
    ));
    let telegram = (mode == Mode::Agent && settings.channels.telegram.is_some()).then(Handle::default);
    if let Some(handle) = &telegram {
        channels = channels.child(Telegram::spec(handle, config.clone(), store.clone()));
    }
    let transports = [
        (Channel::Terminal, Transport { adapter: Some(terminal), rules: maestro_terminal::RULES }),
        (Channel::Telegram, Transport { adapter: telegram, rules: maestro_telegram::RULES }),
    ];

    let observer = Observer {
        config: config.clone(),
        store: store.clone(),
        tree: root.tree(),
        mode,
        channels: transports
            .iter()
            .filter(|(_, transport)| transport.adapter.is_some())
            .map(|(channel, _)| *channel)
            .collect(),
        started_at: Timestamp::now(),
    };
    let jobs = Jobs {
        config: config.clone(),
        store: store.clone(),
        governor: governor.clone(),
        outbox: outbox.clone(),
        own_program: std::env::current_exe()?,
        drain: if mode == Mode::Agent { settings.jobs.drain } else { Duration::ZERO },
    };
    let status = observer.clone();
    let status = move || status.status();
    let beacon = maestro_launchd::beacon(config.clone(), status.clone()).filter(|_| mode == Mode::Agent);
    let services = Supervisor::new("services", Strategy::OneForOne)
        .child(Governor::spec(&governor, config.clone(), store.clone(), mode))
        .child(channels)
        .child(Outbox::spec(&outbox, store.clone(), HashMap::from(transports), &mut router))
        .child(jobs.supervisor(&mut router))
        .child(Inbox::spec(config, store.clone(), &mut router, status));
    let core = Supervisor::new("core", Strategy::RestForOne).child(store.spec()).child(services);
    let children = [Some(Control::spec(observer, router, shutdown)), exporter, Some(core.into()), beacon];
    Ok(children.into_iter().flatten().fold(root, Supervisor::child))
}
