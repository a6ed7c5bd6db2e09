//! The gate out: everything said to anyone passes through this actor, in order for each chat.

mod letters;
mod pacing;
mod retry;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use maestro_protocols::message::{
    Activity, ChannelRequest, ChannelRules, Delivery, Outbound, OutboxRequest, Part, Route, SendError,
};
use maestro_protocols::tables::{DEAD_LETTERS, DELIVERIES, OUTBOUND};
use maestro_protocols::{Address, Channel, Code, Problem, Reply};
use maestro_runtime::Router;
use maestro_runtime::store::{Batch, Store};
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Handle, Shutdown};
use tracing::Span;

use crate::pacing::Pacer;
use crate::retry::Next;

/// How many sends may be under way on one channel. Far fewer than its adapter's mailbox holds.
const CONCURRENT_SENDS: usize = 128;
/// How long the outbox waits for sends under way when it is asked to stop.
const DRAIN: Duration = Duration::from_secs(5);

/// A channel's adapter, and how to treat it.
#[derive(Clone)]
pub struct Transport {
    /// `None` while the channel is off. What it is owed is kept until it is on again.
    pub adapter: Option<Handle<ChannelRequest>>,
    pub rules: ChannelRules,
}

struct Link {
    transport: Transport,
    pacer: Pacer,
    sending: usize,
}

/// A chat that is owed something. Its topics share the lane, as they share the service's rate limit.
struct Lane {
    number: u64,
    head: Delivery,
    sending: bool,
}

pub struct Outbox {
    store: Store,
    links: HashMap<Channel, Link>,
    lanes: BTreeMap<Address, Lane>,
    last_number: u64,
}

pub enum Event {
    Sent(Address, Result<(), SendError>),
    Shown(Address, Result<(), SendError>),
}

impl Outbox {
    pub fn spec(
        handle: &Handle<OutboxRequest>,
        store: Store,
        transports: HashMap<Channel, Transport>,
        router: &mut Router,
    ) -> ChildSpec {
        letters::route(router, handle, &store);
        ChildSpec::from_parts("outbox", handle, (store, transports), Self::start)
            .shutdown(Shutdown::Within(DRAIN))
    }

    fn start((store, transports): (Store, HashMap<Channel, Transport>)) -> Result<Self> {
        let link = |transport: Transport| Link { pacer: Pacer::new(transport.rules), transport, sending: 0 };
        let links = transports.into_iter().map(|(channel, transport)| (channel, link(transport))).collect();
        let mut outbox = Self { store, links, lanes: BTreeMap::new(), last_number: 0 };
        for chat in outbox.store.groups(DELIVERIES)? {
            let last = outbox.store.last_in(DELIVERIES, &chat, 1)?.pop().map_or(0, |(number, _)| number);
            outbox.last_number = outbox.last_number.max(last);
            outbox.load_lane(chat)?;
        }
        Ok(outbox)
    }

    fn load_lane(&mut self, chat: Address) -> Result<()> {
        match self.store.first_in(DELIVERIES, &chat, 1)?.pop() {
            Some((number, head)) => self.lanes.insert(chat, Lane { number, head, sending: false }),
            None => self.lanes.remove(&chat),
        };
        Ok(())
    }

    fn accept(&mut self, message: Outbound, batch: &mut Batch) {
        let parts = match self.links.get(&message.route.to.channel) {
            Some(link) => (link.transport.rules.split)(&message.text),
            None => vec![Part { markup: None, plain: message.text }],
        };
        for part in parts {
            self.enqueue(
                retry::fresh(message.route.clone(), part, message.problem.clone(), Timestamp::now()),
                batch,
            );
        }
    }

    fn enqueue(&mut self, delivery: Delivery, batch: &mut Batch) {
        self.last_number += 1;
        let (chat, number) = (delivery.route.to.without_topic(), self.last_number);
        batch.put(DELIVERIES, &(chat.clone(), number), &delivery);
        self.lanes.entry(chat).or_insert(Lane { number, head: delivery, sending: false });
    }

    /// Writes `batch` together with a record of each send that can begin now, and begins them.
    fn dispatch(&mut self, mut batch: Batch, cx: &mut Context<Self>) -> Result<()> {
        let (now, mut sends) = (Timestamp::now(), Vec::new());
        for (chat, lane) in self.lanes.iter_mut().filter(|(_, lane)| !lane.sending) {
            let Some(link) = self.links.get_mut(&chat.channel).filter(|link| link.sending < CONCURRENT_SENDS)
            else {
                continue;
            };
            let Some(adapter) = &link.transport.adapter else { continue };
            if lane.head.not_before > now {
                cx.wake_by(lane.head.not_before);
            } else if let Err(turn) = link.pacer.take(&lane.head.route, now) {
                cx.wake_by(turn);
            } else {
                sends.push((adapter.clone(), retry::begin(&mut lane.head)));
                batch.put(DELIVERIES, &(chat.clone(), lane.number), &lane.head);
                (lane.sending, link.sending) = (true, link.sending + 1);
            }
        }
        self.store.write(batch)?;
        for (adapter, attempt) in sends {
            let (chat, recorded) = (attempt.route.to.without_topic(), self.store.sync());
            let _span = span_of(&attempt.route).entered();
            cx.expect(async move {
                recorded.await?;
                let outcome = adapter.call(|reply| ChannelRequest::Send(Box::new(attempt), reply)).await;
                Ok(Event::Sent(chat, outcome.unwrap_or_else(|error| Err(retry::adapter_failed(error)))))
            });
        }
        let stuck = self.lanes.iter().find_map(|(chat, lane)| Some((chat, lane.head.last_error.as_ref()?)));
        cx.report().problem(stuck.map(|(chat, error)| {
            let remedy = "They are kept and tried again; `maestro outbox list` shows them";
            Problem::new(
                Code::ChannelUnavailable,
                format!("Replies to {chat} are not getting through: {error}"),
                remedy,
            )
        }));
        Ok(())
    }

    fn settle(
        &mut self,
        chat: Address,
        outcome: Result<(), SendError>,
        cx: &mut Context<Self>,
    ) -> Result<()> {
        let Lane { number, mut head, .. } =
            self.lanes.remove(&chat).context("a send ended that never began")?;
        self.links.entry(chat.channel).and_modify(|link| link.sending -= 1);
        let _span = span_of(&head.route).entered();
        let (key, mut batch) = ((chat.clone(), number), Batch::default());
        batch.delete(DELIVERIES, &key);
        match outcome.map_err(|error| (retry::failed(&mut head, &error, Timestamp::now()), error)) {
            Ok(()) => tracing::info!(attempts = head.attempts, "sent"),
            Err((Next::Retry, error)) => {
                tracing::warn!(attempts = head.attempts, "not sent yet: {error}");
                batch.put(DELIVERIES, &key, &head);
            }
            Err((Next::GiveUp, error)) => {
                let letter = self.store.last(DEAD_LETTERS, 1)?.pop().map_or(1, |(last, _)| last + 1);
                tracing::error!(letter, "cannot be delivered, and is kept as a dead letter: {error}");
                batch.put(DEAD_LETTERS, &letter, &head);
            }
        }
        // Left unsynced: a power cut here costs a labelled copy, as it would a moment sooner.
        self.store.write(batch)?;
        self.load_lane(chat)?;
        self.dispatch(Batch::default(), cx)
    }

    /// Signs of life are dropped while the chat has asked for quiet.
    fn show(&mut self, route: Route, activity: Activity, cx: &mut Context<Self>) {
        let (chat, now) = (route.to.without_topic(), Timestamp::now());
        let Some(link) = self.links.get(&chat.channel).filter(|link| !link.pacer.is_hushed(&chat, now))
        else {
            return;
        };
        if let Some(adapter) = &link.transport.adapter
            && self.lanes.get(&chat).is_none_or(|lane| lane.head.not_before <= now)
        {
            let shown = adapter.call(|reply| ChannelRequest::Show(route, activity, reply));
            cx.expect(async move { Ok(Event::Shown(chat, shown.await.unwrap_or(Ok(())))) });
        }
    }

    fn dispose(
        &mut self,
        letter: u64,
        again: bool,
        reply: Reply<Result<(), Problem>>,
        cx: &mut Context<Self>,
    ) -> Result<()> {
        let Some(dead) = self.store.get(DEAD_LETTERS, &letter)? else {
            let _ = reply.send(Err(letters::not_found(letter)));
            return Ok(());
        };
        let mut batch = Batch::of(|batch| batch.delete(DEAD_LETTERS, &letter));
        if again {
            self.enqueue(retry::revive(dead, Timestamp::now()), &mut batch);
        }
        cx.answer(reply, self.store.commit_then(batch, Ok(())));
        self.dispatch(Batch::default(), cx)
    }
}

impl Actor for Outbox {
    type Request = OutboxRequest;
    type Event = Event;

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        self.store.watch(OUTBOUND, cx.alarm());
        let mut batch = Batch::default();
        for (position, message) in self.store.head(OUTBOUND)? {
            batch.delete(OUTBOUND, &position);
            self.accept(message, &mut batch);
        }
        self.dispatch(batch, cx)?;
        if self.store.len(OUTBOUND)? > 0 {
            cx.alarm().ring();
        }
        Ok(())
    }

    fn request(&mut self, request: OutboxRequest, cx: &mut Context<Self>) -> Result<()> {
        match request {
            OutboxRequest::Show(route, activity) => self.show(route, activity, cx),
            OutboxRequest::Retry(letter, reply) => self.dispose(letter, true, reply, cx)?,
            OutboxRequest::Discard(letter, reply) => self.dispose(letter, false, reply, cx)?,
        }
        Ok(())
    }

    fn event(&mut self, event: Event, cx: &mut Context<Self>) -> Result<()> {
        match event {
            Event::Sent(chat, outcome) => self.settle(chat, outcome, cx)?,
            Event::Shown(chat, Err(SendError::Throttled(pause))) => {
                self.links
                    .entry(chat.channel)
                    .and_modify(|link| link.pacer.hush(chat, Timestamp::now() + pause));
            }
            Event::Shown(..) => {}
        }
        Ok(())
    }

    /// What must wait for its turn anyway waits for the next start.
    fn is_drained(&self) -> bool {
        self.links.values().all(|link| link.sending == 0)
    }
}

fn span_of(route: &Route) -> Span {
    tracing::info_span!("deliver", trace = %route.trace.hex(), to = %route.to)
}
