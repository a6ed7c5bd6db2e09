//! When a cadence is due, and which of its slots run. The time is passed in.

use std::time::Duration;

use anyhow::{Error, Result};
use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maestro_config::cadences;
use maestro_protocols::cadence::{Missed, When};
use maestro_runtime::clock::elapsed;

/// A slot that is noticed within this time has not been missed.
const GRACE: Duration = Duration::from_mins(1);
/// Of the slots that were missed, this many get a record each, and the older ones share one.
const ITEMISED: usize = 32;
/// Counting a cron schedule's slots means finding each.
const COUNTED: usize = 100_000;

pub enum Schedule {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
    Once(Timestamp),
}

/// The slots that have come.
#[derive(Debug, PartialEq)]
pub struct Due {
    /// Oldest first, each with how many slots it stands for.
    pub missed: Vec<(Timestamp, u64)>,
    pub latest: Timestamp,
}

impl Schedule {
    pub fn new(when: &When, zone: &TimeZone) -> Result<Self> {
        Ok(match when {
            When::Cron(expression) => {
                Self::Cron(cadences::cron(expression).map_err(Error::msg)?.into(), zone.clone())
            }
            When::Every(interval) => Self::Every(*interval),
            When::Once(at) => Self::Once(*at),
        })
    }

    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron, zone) => Some(
                cron.find_next_occurrence(&after.to_zoned_datetime(zone.clone()), false).ok()?.timestamp(),
            ),
            Self::Every(interval) => after.checked_add(*interval).ok(),
            Self::Once(at) => Some(*at).filter(|&at| at > after),
        }
    }

    pub fn slots(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(after), |&slot| self.next(slot))
    }

    /// The slots after `cursor`, up to `now`.
    pub fn due(&self, cursor: Timestamp, now: Timestamp) -> Option<Due> {
        let mut slots: Vec<_> =
            self.slots(cursor).take_while(|&slot| slot <= now).take(COUNTED).map(|slot| (slot, 1)).collect();
        let (mut latest, _) = slots.pop()?;
        if slots.len() + 1 == COUNTED {
            slots.push((latest, 1));
            latest = self.latest(latest, now).unwrap_or(latest);
            slots.retain(|(slot, _)| *slot < latest);
        }
        let older = slots.drain(..slots.len().saturating_sub(ITEMISED + 1)).count() as u64;
        slots.first_mut().into_iter().for_each(|(_, count)| *count += older);
        Some(Due { missed: slots, latest })
    }

    /// The last slot up to `now`, found without passing through the others.
    fn latest(&self, slot: Timestamp, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron, zone) => Some(
                cron.find_previous_occurrence(&now.to_zoned_datetime(zone.clone()), true).ok()?.timestamp(),
            ),
            Self::Every(interval) => {
                Some(now - Duration::from_nanos_u128(elapsed(slot, now).as_nanos() % interval.as_nanos()))
            }
            Self::Once(at) => Some(*at),
        }
    }
}

pub fn may_run(missed: Missed, slot: Timestamp, now: Timestamp) -> bool {
    let window = match missed {
        Missed::Once => Duration::MAX,
        Missed::Skip => GRACE,
        Missed::Within(window) => window.max(GRACE),
    };
    elapsed(slot, now) <= window
}
