//! Keeps one channel's sends under its service's rate limits.

use std::collections::HashMap;

use jiff::Timestamp;
use maestro_protocols::Address;
use maestro_protocols::message::{Audience, ChannelRules, Pace, Route};

/// A leaky bucket, held as the time at which it will be empty.
#[derive(Clone, Copy, Default)]
struct Bucket(Timestamp);

impl Bucket {
    fn has_room_at(self, pace: Pace) -> Timestamp {
        self.0 - pace.interval * (pace.burst - 1)
    }

    fn fill(&mut self, pace: Pace, now: Timestamp) {
        self.0 = self.0.max(now) + pace.interval;
    }
}

pub struct Pacer {
    rules: ChannelRules,
    overall: Bucket,
    chats: HashMap<Address, Bucket>,
    hushed: HashMap<Address, Timestamp>,
    last_send: Timestamp,
}

impl Pacer {
    pub fn new(rules: ChannelRules) -> Self {
        Self {
            rules,
            overall: Bucket::default(),
            chats: HashMap::new(),
            hushed: HashMap::new(),
            last_send: Timestamp::MIN,
        }
    }

    /// Takes a turn to send, or says when to ask again.
    pub fn take(&mut self, route: &Route, now: Timestamp) -> Result<(), Timestamp> {
        let chat = route.to.without_topic();
        if self.is_hushed(&chat, now) {
            return Err(self.hushed[&chat]);
        }
        if !self.is_taking_turns(route) {
            let pace = match route.audience {
                Audience::Direct => self.rules.per_direct_chat,
                Audience::Group => self.rules.per_group,
            };
            let mut bucket = self.chats.get(&chat).copied().unwrap_or_default();
            let turn = bucket.has_room_at(pace).max(self.overall.has_room_at(self.rules.overall));
            if turn > now {
                return Err(turn);
            }
            bucket.fill(pace, now);
            self.overall.fill(self.rules.overall, now);
            self.chats.retain(|_, bucket| bucket.0 > now);
            self.chats.insert(chat, bucket);
        }
        self.last_send = now;
        Ok(())
    }

    /// One person who writes, waits for the answer and writes again sets the pace themselves.
    fn is_taking_turns(&self, route: &Route) -> bool {
        route.audience == Audience::Direct
            && route.answers.as_ref().is_some_and(|asked| asked.at > self.last_send)
    }

    pub fn hush(&mut self, chat: Address, until: Timestamp) {
        self.hushed.retain(|_, until| *until > self.last_send);
        self.hushed.insert(chat, until);
    }

    pub fn is_hushed(&self, chat: &Address, now: Timestamp) -> bool {
        self.hushed.get(chat).is_some_and(|&until| until > now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use maestro_protocols::message::Receipt;
    use maestro_protocols::{MessageKey, Trace};

    use super::*;

    fn at(millisecond: i64) -> Timestamp {
        Timestamp::from_millisecond(1_000_000 + millisecond).unwrap()
    }

    /// When each of `(address, audience, asked at)` goes out, if each is sent as early as it may be.
    fn send_times(sends: &[(&str, Audience, i64)]) -> Vec<i64> {
        let pace = |milliseconds, burst| Pace { interval: Duration::from_millis(milliseconds), burst };
        let rules = ChannelRules {
            split: |_| Vec::new(),
            per_direct_chat: pace(1000, 2),
            per_group: pace(3000, 1),
            overall: pace(100, 3),
        };
        let (mut pacer, mut now) = (Pacer::new(rules), at(0));
        let send = |&(to, audience, asked): &(&str, Audience, i64)| {
            let answers = Some(Receipt { key: MessageKey::random(), at: at(asked) });
            let route = Route { answers, ..Route::new(to.parse().unwrap(), audience, Trace::begin()) };
            now = now.max(at(asked));
            while let Err(turn) = pacer.take(&route, now) {
                now = turn;
            }
            now.as_millisecond() - at(0).as_millisecond()
        };
        sends.iter().map(send).collect()
    }

    #[test]
    fn a_backlog_is_paced_after_its_burst() {
        assert_eq!(send_times(&[("telegram:1", Audience::Direct, 0); 5]), [0, 0, 0, 1000, 2000]);
    }

    #[test]
    fn a_groups_topics_share_its_pace() {
        assert_eq!(
            send_times(&[("telegram:-1#7", Audience::Group, 0), ("telegram:-1#8", Audience::Group, 1)]),
            [0, 3000]
        );
    }

    #[test]
    fn many_chats_share_the_overall_pace() {
        let chats = ["telegram:1", "telegram:2", "telegram:3", "telegram:4", "telegram:5", "telegram:6"];
        assert_eq!(send_times(&chats.map(|chat| (chat, Audience::Direct, 0))), [0, 0, 0, 0, 100, 200]);
    }

    #[test]
    fn a_person_taking_turns_is_not_held_back() {
        assert_eq!(
            send_times(&[0, 1, 2, 3, 4].map(|asked| ("telegram:1", Audience::Direct, asked))),
            [0, 1, 2, 3, 4]
        );
    }
}
