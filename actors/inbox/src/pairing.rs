//! Strangers get one code, which the owner may turn into a contact, and nothing else.

use std::time::Duration;

use jiff::Timestamp;
use maestro_config::Config;
use maestro_protocols::message::{Inbound, Pairing, Route};
use maestro_protocols::operations::{Pair, Paired, PairingView};
use maestro_protocols::tables::{OUTBOUND, PAIRINGS};
use maestro_protocols::{Code, Identity, PairingCode, Problem, abridge};
use maestro_runtime::store::{Batch, Result, Store};

const LIFETIME: Duration = Duration::from_hours(1);
/// With this many codes outstanding, further strangers get no answer.
const LIMIT: usize = 100;

pub struct Pairings {
    live: Vec<(Identity, Pairing)>,
    expired: Vec<(Identity, Pairing)>,
}

impl Pairings {
    pub fn load(store: &Store) -> Result<Self> {
        Ok(Self::at(Timestamp::now(), store.first(PAIRINGS, usize::MAX)?))
    }

    fn at(now: Timestamp, stored: Vec<(Identity, Pairing)>) -> Self {
        let (live, expired) = stored.into_iter().partition(|(_, pairing)| pairing.expires_at > now);
        Self { live, expired }
    }

    pub fn views(self) -> Vec<PairingView> {
        let view = |(handle, pairing): (_, Pairing)| PairingView {
            code: pairing.code,
            handle,
            name: pairing.display_name,
            expires_at: pairing.expires_at,
        };
        self.live.into_iter().map(view).collect()
    }

    pub fn greet(&mut self, message: &Inbound, batch: &mut Batch) {
        self.expired.drain(..).for_each(|(stranger, _)| batch.delete(PAIRINGS, &stranger));
        if self.live.len() >= LIMIT || self.live.iter().any(|(stranger, _)| *stranger == message.from) {
            return;
        }
        let pairing = Pairing {
            code: PairingCode::random(),
            // It will be shown on the owner's terminal.
            display_name: abridge(&message.display_name.replace(char::is_control, " "), 64),
            route: message.route(),
            expires_at: Timestamp::now() + LIFETIME,
        };
        tracing::info!(from = %message.from, "a stranger asks to be let in; see `maestro pair`");
        let text = format!(
            "I don't know you yet, so I have not read your message. Your pairing code is `{0}`, good for an hour. \
            Give it to my owner, who can let you in with:\n\n`maestro pair {0} --level LEVEL`",
            pairing.code
        );
        batch.append(OUTBOUND, &pairing.route.say(text));
        batch.put(PAIRINGS, &message.from, &pairing);
        self.live.push((message.from.clone(), pairing));
    }

    pub fn accept(self, pair: Pair, config: &Config, batch: &mut Batch) -> Result<Paired, Problem> {
        let Some((handle, pairing)) = self.live.into_iter().find(|(_, pairing)| pairing.code == pair.code)
        else {
            let remedy =
                "`maestro pair` lists the waiting codes; writing to the agent again replaces an expired one";
            return Err(Problem::new(
                Code::NotFound,
                format!("The code {} is unknown or has expired", pair.code),
                remedy,
            ));
        };
        let name = pair.name.unwrap_or(pairing.display_name);
        config.add_contact(&name, pair.level, &handle)?;
        batch.delete(PAIRINGS, &handle);
        let route = Route { answers: None, ..pairing.route };
        batch.append(OUTBOUND, &route.say("You are in. Please send your message again."));
        // If the owner wrote this handle into the file meanwhile, what they wrote stands.
        let settings = config.settings();
        let (name, level) = settings
            .contacts
            .find(&handle)
            .map_or((name, pair.level), |known| (known.name.clone(), known.level));
        Ok(Paired { name, level, handle })
    }
}

#[cfg(test)]
mod tests {
    use maestro_protocols::message::{Audience, Receipt};
    use maestro_protocols::{MessageKey, Trace};

    use super::*;

    fn hello_from(user: usize) -> Inbound {
        Inbound {
            conversation: format!("telegram:{user}").parse().unwrap(),
            audience: Audience::Direct,
            receipt: Receipt { key: MessageKey::random(), at: Timestamp::now() },
            from: format!("telegram:{user}").parse().unwrap(),
            display_name: "Red\u{1b}[31m".into(),
            text: "hello".into(),
            enclosures: Default::default(),
            sent_at: Timestamp::now(),
            trace: Trace::begin(),
        }
    }

    #[test]
    fn a_code_expires_and_only_then_is_replaced() {
        let mut pairings = Pairings::at(Timestamp::now(), Vec::new());
        pairings.greet(&hello_from(1), &mut Batch::default());
        let stored = pairings.live;
        assert_eq!(stored[0].1.display_name, "Red [31m");

        let mut batch = Batch::default();
        Pairings::at(Timestamp::now() + LIFETIME / 2, stored.clone()).greet(&hello_from(1), &mut batch);
        assert!(batch.is_empty());

        let mut later = Pairings::at(Timestamp::now() + LIFETIME, stored.clone());
        assert!(later.live.is_empty());
        later.greet(&hello_from(1), &mut batch);
        assert_ne!(later.live[0].1.code, stored[0].1.code);
    }

    #[test]
    fn a_crowd_of_strangers_gets_a_bounded_number_of_codes() {
        let mut pairings = Pairings::at(Timestamp::now(), Vec::new());
        (0..3 * LIMIT).for_each(|user| pairings.greet(&hello_from(user), &mut Batch::default()));
        assert_eq!(pairings.views().len(), LIMIT);
    }
}
