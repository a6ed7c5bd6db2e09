//! The operations on what has not been delivered.

use maestro_protocols::message::{Delivery, OutboxRequest};
use maestro_protocols::operations::{DeliveryView, DiscardLetter, ListOutbox, RetryLetter};
use maestro_protocols::tables::{DEAD_LETTERS, DELIVERIES};
use maestro_protocols::{Address, Code, Problem};
use maestro_runtime::Router;
use maestro_runtime::store::Store;
use maestro_runtime::supervision::Handle;

/// The most that one listing holds, which keeps it within a frame.
const LISTING_LIMIT: usize = 1000;

pub fn route(router: &mut Router, outbox: &Handle<OutboxRequest>, store: &Store) {
    router
        .on(store, list)
        .forward(outbox, |RetryLetter { id }, reply| OutboxRequest::Retry(id, reply))
        .forward(outbox, |DiscardLetter { id }, reply| OutboxRequest::Discard(id, reply));
}

async fn list(store: Store, ListOutbox { limit }: ListOutbox) -> Result<Vec<DeliveryView>, Problem> {
    let limit = limit.min(LISTING_LIMIT);
    let dead = store.last(DEAD_LETTERS, limit)?.into_iter().map(|(id, delivery)| view(Some(id), delivery));
    let waiting = store.first(DELIVERIES, limit)?.into_iter().map(|(_, delivery)| view(None, delivery));
    Ok(dead.chain(waiting).take(limit).collect())
}

fn view(id: Option<u64>, delivery: Delivery) -> DeliveryView {
    DeliveryView {
        id,
        to: delivery.route.to,
        queued_at: delivery.queued_at,
        attempts: delivery.attempts,
        last_error: delivery.last_error,
        text: delivery.part.plain,
    }
}

pub fn stuck(chat: &Address, error: &str) -> Problem {
    let message = format!("Replies to {} are not getting through: {error}", chat.without_topic());
    Problem::new(
        Code::ChannelUnavailable,
        message,
        "They are kept and tried again; `maestro outbox list` shows them",
    )
}

pub fn undeliverable() -> Problem {
    let remedy = "`maestro outbox list` shows them; retry or discard each";
    Problem::new(
        Code::Undeliverable,
        "Some replies were not delivered, and are no longer being tried",
        remedy,
    )
}

pub fn not_found(letter: u64) -> Problem {
    Problem::new(
        Code::NotFound,
        format!("There is no dead letter {letter}"),
        "`maestro outbox list` shows them",
    )
}
