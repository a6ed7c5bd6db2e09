//! Knows a message that a channel has delivered before.

use std::collections::{HashSet, VecDeque};

use maestro_protocols::message::Inbound;
use maestro_protocols::record::Position;
use maestro_protocols::tables::SEEN;
use maestro_protocols::{Address, MessageKey};
use maestro_runtime::store::{Batch, Result, Store};

/// Channels repeat only their latest messages, at most a batch of a hundred.
const REMEMBERED: usize = 2048;

pub struct Seen {
    oldest_first: VecDeque<(Position, (Address, MessageKey))>,
    keys: HashSet<(Address, MessageKey)>,
}

impl Seen {
    pub fn load(store: &Store) -> Result<Self> {
        let rows = store.first(SEEN, usize::MAX)?;
        Ok(Self { keys: rows.iter().map(|(_, key)| key.clone()).collect(), oldest_first: rows.into() })
    }

    /// Also remembers the message, if it is new.
    pub fn is_new(&mut self, position: Position, message: &Inbound, batch: &mut Batch) -> bool {
        let key = (message.conversation.clone(), message.receipt.key.clone());
        if !self.keys.insert(key.clone()) {
            return false;
        }
        batch.put(SEEN, &position, &key);
        self.oldest_first.push_back((position, key));
        for (position, key) in self.oldest_first.drain(..self.oldest_first.len().saturating_sub(REMEMBERED)) {
            batch.delete(SEEN, &position);
            self.keys.remove(&key);
        }
        true
    }
}
