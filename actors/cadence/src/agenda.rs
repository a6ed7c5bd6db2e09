//! The cadences that there are, and how far each has come. All that a step changes is one commit.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maestro_config::{Config, Snapshot, times};
use maestro_protocols::Trace;
use maestro_protocols::cadence::{Cadence, Pulse, Tick, TickId, TickState, When};
use maestro_protocols::tables::{ADDED_CADENCES, DEAD_TICKS, OPEN_TICKS, PULSES, TICKS};
use maestro_runtime::store::{Batch, Store};

use crate::slots::{self, Schedule};

/// How many cadences one step receives, which bounds how long an operation waits behind them.
const STEP: usize = 512;
const TICKS_KEPT: u32 = 200;
/// A cursor this far ahead was left by a clock that was wrong.
const IMPLAUSIBLE: Duration = Duration::from_hours(48);

pub struct Entry {
    pub cadence: Cadence,
    pub schedule: Schedule,
    pub zone: TimeZone,
    pub pulse: Pulse,
    pub next: Option<Timestamp>,
    pub is_in_file: bool,
}

pub struct Agenda {
    pub config: Config,
    pub store: Store,
    pub entries: BTreeMap<String, Entry>,
    /// The ticks that have no outcome yet.
    pub open: BTreeMap<TickId, Tick>,
    /// Those whose command is running in this instance.
    pub checking: BTreeSet<TickId>,
    pub batch: Batch,
    coming: BTreeSet<(Timestamp, String)>,
    configured: Option<Snapshot>,
}

impl Agenda {
    pub fn load(config: Config, store: Store, now: Timestamp) -> Result<Self> {
        let mut open = BTreeMap::new();
        for (id, ()) in store.first(OPEN_TICKS, usize::MAX)? {
            open.extend(store.get(TICKS, &id)?.map(|tick| (id, tick)));
        }
        let (entries, checking, batch, coming) = Default::default();
        let mut agenda = Self { config, store, entries, open, checking, batch, coming, configured: None };
        agenda.follow_configuration(now).map(|()| agenda)
    }

    pub fn commit(&mut self) -> Result<()> {
        Ok(self.store.write(std::mem::take(&mut self.batch))?)
    }

    /// A cadence in `maestro.toml` hides one of the same name that was added.
    pub fn follow_configuration(&mut self, now: Timestamp) -> Result<()> {
        let snapshot = self.config.snapshot();
        if self
            .configured
            .replace(snapshot.clone())
            .is_some_and(|before| Arc::ptr_eq(&before.cadences, &snapshot.cadences))
        {
            return Ok(());
        }
        self.commit()?;
        (self.entries, self.coming) = Default::default();
        for (name, cadence) in snapshot.cadences.iter() {
            self.enter(name, cadence.clone(), true, now)?;
        }
        for (name, cadence) in self.store.first(ADDED_CADENCES, usize::MAX)? {
            if !self.entries.contains_key(&name) {
                self.enter(&name, cadence, false, now)?;
            }
        }
        // One that comes back later must not take its absence for missed slots.
        for (name, _) in self
            .store
            .first(PULSES, usize::MAX)?
            .into_iter()
            .filter(|(name, _)| !self.entries.contains_key(name))
        {
            self.batch.delete(PULSES, &name);
        }
        self.commit()
    }

    pub fn enter(&mut self, name: &str, cadence: Cadence, is_in_file: bool, now: Timestamp) -> Result<()> {
        let zone = cadence
            .timezone
            .as_deref()
            .map_or(Ok(self.config.settings().agent.timezone.clone()), times::zone)
            .map_err(Error::msg)?;
        let zone_name =
            zone.iana_name().filter(|_| matches!(cadence.when, When::Cron(_))).unwrap_or_default();
        let (under, stored) =
            ((cadence.when.clone(), zone_name.to_owned()), self.store.get(PULSES, &name.to_owned())?);
        let fresh = Pulse { cursor: now, under, is_paused: false, failures: 0, ticks: 0, last_run: None };
        let pulse = match stored.clone() {
            Some(old) if old.under == fresh.under && old.cursor <= now + IMPLAUSIBLE => old,
            Some(old) => Pulse { cursor: now, under: fresh.under, ..old },
            None => fresh,
        };
        if stored.as_ref() != Some(&pulse) {
            self.batch.put(PULSES, &name.to_owned(), &pulse);
        }
        let schedule = Schedule::new(&cadence.when, &zone)?;
        self.entries.insert(name.into(), Entry { cadence, schedule, zone, pulse, next: None, is_in_file });
        self.plan(name);
        Ok(())
    }

    pub fn forget(&mut self, name: &String) {
        if let Some(next) = self.entries.remove(name).and_then(|entry| entry.next) {
            self.coming.remove(&(next, name.clone()));
        }
        self.batch.delete(ADDED_CADENCES, name);
        self.batch.delete(PULSES, name);
    }

    /// Changes a cadence's pulse, if it is still there.
    pub fn beat(&mut self, name: &String, change: impl FnOnce(&mut Pulse)) {
        if let Some(entry) = self.entries.get_mut(name) {
            change(&mut entry.pulse);
            self.batch.put(PULSES, name, &entry.pulse);
        }
    }

    pub fn plan(&mut self, name: &str) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let next = entry.schedule.next(entry.pulse.cursor).filter(|_| !entry.pulse.is_paused);
        if let Some(old) = std::mem::replace(&mut entry.next, next) {
            self.coming.remove(&(old, name.into()));
        }
        self.coming.extend(next.map(|next| (next, name.into())));
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.coming.first().map(|(at, _)| *at)
    }

    pub fn receive_due(&mut self, now: Timestamp) -> Result<()> {
        let due: Vec<_> = self
            .coming
            .iter()
            .take_while(|(at, _)| *at <= now)
            .take(STEP)
            .map(|(_, name)| name.clone())
            .collect();
        due.iter().try_for_each(|name| self.receive(name, now))
    }

    /// Gives a tick to each slot that has come, in the commit that moves the cursor past them.
    pub fn receive(&mut self, name: &String, now: Timestamp) -> Result<()> {
        let Entry { schedule, pulse, cadence, .. } = &self.entries[name];
        let Some(due) = schedule.due(pulse.cursor, now) else { return Ok(()) };
        let why_not = if pulse.is_paused { "paused" } else { "missed" };
        let runs = !pulse.is_paused && slots::may_run(cadence.missed, due.latest, now);
        for (slot, slots) in due.missed.into_iter().chain((!runs).then_some((due.latest, 1))) {
            let skipped = Tick {
                slots,
                state: TickState::Skipped,
                detail: Some(why_not.into()),
                ..self.new_tick(name, slot, now)?
            };
            self.save(skipped);
        }
        if runs {
            let tick = self.new_tick(name, due.latest, now)?;
            self.admit(tick);
        }
        self.beat(name, |pulse| pulse.cursor = due.latest);
        self.plan(name);
        Ok(())
    }

    /// Also makes room in the cadence's history, whose pulse the caller stores.
    pub fn new_tick(&mut self, name: &String, slot: Timestamp, now: Timestamp) -> Result<Tick> {
        let pulse = &mut self.entries.get_mut(name).expect("it has been looked up").pulse;
        pulse.ticks += 1;
        if pulse.ticks > TICKS_KEPT + TICKS_KEPT / 4 {
            let excess = std::mem::replace(&mut pulse.ticks, TICKS_KEPT) - TICKS_KEPT;
            let oldest = self.store.first_in(TICKS, name, excess as usize)?;
            for id in oldest.iter().map(|(_, tick)| tick.id()) {
                if self.open.contains_key(&id) {
                    pulse.ticks += 1;
                } else {
                    self.batch.delete(TICKS, &id);
                    self.batch.delete(DEAD_TICKS, &id);
                }
            }
        }
        let (state, trace) = (TickState::Received, Trace::begin());
        Ok(Tick {
            cadence: name.clone(),
            slot,
            slots: 1,
            state,
            detail: None,
            received_at: now,
            claims: 0,
            job: None,
            trace,
        })
    }

    pub fn save(&mut self, tick: Tick) {
        let id = tick.id();
        self.batch.put(TICKS, &id, &tick);
        if tick.state == TickState::DeadLettered {
            self.batch.put(DEAD_TICKS, &id, &());
        }
        if tick.state.is_open() {
            self.batch.put(OPEN_TICKS, &id, &());
            self.open.insert(id, tick);
        } else if self.open.remove(&id).is_some() {
            self.batch.delete(OPEN_TICKS, &id);
        }
    }

    pub fn open_of(&self, name: &str) -> impl Iterator<Item = &Tick> {
        self.open.range((name.to_owned(), 0)..=(name.to_owned(), u64::MAX)).map(|(_, tick)| tick)
    }
}
