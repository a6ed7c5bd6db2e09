//! The inbox: drops repeats, works out who is speaking, and sends each message on its way.

mod commands;
mod pairing;
mod seen;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use maestro_config::{Config, Settings};
use maestro_protocols::admission::GovernorCommand;
use maestro_protocols::job::{Assignment, JobCommand};
use maestro_protocols::message::{Alert, Audience, Inbound, Route};
use maestro_protocols::operations::{ListPairings, Pair, Status};
use maestro_protocols::tables::{ALERTS, GOVERNOR_COMMANDS, INBOUND, JOB_COMMANDS, OUTBOUND};
use maestro_protocols::{Identity, Level, Problem};
use maestro_runtime::store::{Batch, Store};
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Handle};
use maestro_runtime::{Outcome, Router};

use crate::commands::Command;
use crate::pairing::Pairings;
use crate::seen::Seen;

type StatusSource = Arc<dyn Fn() -> Status + Send + Sync>;

pub struct Inbox {
    seen: Seen,
    config: Config,
    store: Store,
    status: StatusSource,
}

impl Inbox {
    pub fn spec(
        config: Config,
        store: Store,
        router: &mut Router,
        status: impl Fn() -> Status + Send + Sync + 'static,
    ) -> ChildSpec {
        let handle = Handle::default();
        router
            .on(&store, async |store, ListPairings| Ok(Pairings::load(&store)?.views()))
            .forward(&handle, |pair, reply| (pair, reply));
        let start = |(config, store, status)| Ok(Self { seen: Seen::load(&store)?, config, store, status });
        ChildSpec::from_parts("inbox", &handle, (config, store, Arc::new(status) as StatusSource), start)
    }

    fn route(&self, message: Inbound, requester: &str, level: Level, settings: &Settings, batch: &mut Batch) {
        let route = message.route();
        match message.text.parse() {
            Ok(command) if message.enclosures.forwarded_from.is_none() => {
                self.obey(command, route, level, batch)
            }
            _ if message.text.trim().is_empty() => {
                batch.append(OUTBOUND, &route.say("I can read only text, so please write it out."))
            }
            _ => {
                let assignment = Assignment {
                    prompt: message.text,
                    enclosures: message.enclosures,
                    requester: requester.into(),
                    authority: level,
                    priority: level.into(),
                    time_budget: settings.jobs.time_budget,
                    route,
                    asked_at: message.sent_at,
                    errand: None,
                    reviews: 0,
                };
                batch.append(JOB_COMMANDS, &JobCommand::Submit(assignment));
            }
        }
    }

    fn obey(&self, command: Command, route: Route, level: Level, batch: &mut Batch) {
        let route = Route { is_urgent: level == Level::Principal, ..route };
        let switched = |halted, done: &str| {
            self.config.set_halted(halted).map_or_else(|problem| route.explain(problem), |()| route.say(done))
        };
        let answer = match command {
            _ if !command.is_open_to(level, route.audience) => {
                route.say("That command is not open to you here.")
            }
            Command::New => return batch.append(JOB_COMMANDS, &JobCommand::StartAfresh(route)),
            Command::Stop => return batch.append(JOB_COMMANDS, &JobCommand::Stop(route, level)),
            Command::Jobs => return batch.append(JOB_COMMANDS, &JobCommand::List(route)),
            Command::Retry(job) => return batch.append(JOB_COMMANDS, &JobCommand::Retry(route, job)),
            Command::Budget(cap) => {
                return batch.append(GOVERNOR_COMMANDS, &GovernorCommand::Budget(route, cap));
            }
            Command::Misused(usage) => route.say(usage),
            Command::Help => route.say(commands::help(&self.config.settings().agent.name, level)),
            Command::Status => route.say(commands::status(&(self.status)(), level, route.audience)),
            Command::Resume => switched(false, "Resumed."),
            Command::Halt => {
                batch.append(ALERTS, &Alert::Told(Problem::halted()));
                switched(true, &Problem::halted().to_string())
            }
        };
        batch.append(OUTBOUND, &answer);
    }
}

impl Actor for Inbox {
    type Request = (Pair, Outcome<Pair>);
    type Event = Infallible;

    fn begin(&mut self, cx: &mut Context<Self>) -> Result<()> {
        self.store.watch(INBOUND, cx.alarm());
        Ok(())
    }

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        let arrivals = self.store.head(INBOUND)?;
        if arrivals.is_empty() || cx.is_stopping() {
            return Ok(());
        }
        let (settings, mut batch, mut pairings) = (self.config.settings(), Batch::default(), None);
        for (position, message) in arrivals {
            let _span = tracing::info_span!("inbox", trace = %message.trace.hex()).entered();
            batch.delete(INBOUND, &position);
            if !self.seen.is_new(position, &message, &mut batch) {
                tracing::debug!("dropped a repeat");
            } else if let Some(contact) = settings.contacts.find(&message.from) {
                self.route(message, &contact.name, contact.level, &settings, &mut batch);
            } else if message.from == Identity::owner() {
                self.route(message, "the owner", Level::Principal, &settings, &mut batch);
            } else if message.audience == Audience::Direct {
                let mut known = pairings.take().map_or_else(|| Pairings::load(&self.store), Ok)?;
                known.greet(&message, &mut batch);
                pairings = Some(known);
            }
        }
        self.store.write(batch)?;
        cx.alarm().ring();
        Ok(())
    }

    fn request(&mut self, (pair, reply): Self::Request, cx: &mut Context<Self>) -> Result<()> {
        let mut batch = Batch::default();
        let paired = Pairings::load(&self.store)?.accept(pair, &self.config, &mut batch);
        cx.answer(reply, self.store.commit_then(batch, paired));
        Ok(())
    }
}
