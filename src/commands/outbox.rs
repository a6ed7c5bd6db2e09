//! `outbox`.

use maestro_config::Home;
use maestro_protocols::operations::{DeliveryView, DiscardLetter, ListOutbox, RetryLetter};
use maestro_protocols::{Problem, abridge};

use crate::cli::OutboxCommand;
use crate::console::{Console, age, listing};
use crate::link::call;

pub fn perform(home: &Home, command: OutboxCommand, console: Console) -> Result<(), Problem> {
    match command {
        OutboxCommand::List { limit } => console.show(&call(home, &ListOutbox { limit })?, |deliveries| {
            let headings = ["DEAD LETTER", "TO", "AGE", "ATTEMPTS", "TEXT", "LAST ERROR"];
            listing(headings, deliveries.iter().map(row), "Everything has been delivered.")
        }),
        OutboxCommand::Retry { id } => {
            console.show(&call(home, &RetryLetter { id })?, |()| format!("Letter {id} is queued again."))
        }
        OutboxCommand::Discard { id } => {
            console.show(&call(home, &DiscardLetter { id })?, |()| format!("Letter {id} is forgotten."))
        }
    }
}

fn row(delivery: &DeliveryView) -> [String; 6] {
    [
        delivery.id.map_or("-".into(), |id| id.to_string()),
        delivery.to.to_string(),
        age(delivery.queued_at),
        delivery.attempts.to_string(),
        abridge(&delivery.text, 40),
        delivery.last_error.clone().unwrap_or_default(),
    ]
}
