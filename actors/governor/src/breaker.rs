//! Keeps every job from finding out for itself that the model is down.

use std::time::Duration;

use jiff::Timestamp;
use maestro_protocols::admission::{Candidate, Deferral, Health, Outage};
use maestro_protocols::{Code, JobId, Problem};
use maestro_runtime::clock::Backoff;

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
/// The engine gives up on a dead API within seconds, so a probe that lasts this long is being served.
const PROBE_TIME: Duration = Duration::from_secs(20);
/// An overloaded model is mentioned to people only after this many failures in a row.
const QUIET_FAILURES: u32 = 2;

/// Closed while it holds no [`Trip`]. Once the pause is over it is half open, and lets one job probe.
#[derive(Default)]
pub struct Breaker(Option<Trip>);

struct Trip {
    outage: Outage,
    failures: u32,
    failed_at: Timestamp,
    retry_at: Timestamp,
    probe: Option<(JobId, Timestamp)>,
}

impl Breaker {
    pub fn hear(&mut self, job: JobId, health: &Health, at: Timestamp) {
        let was_probe =
            self.0.as_mut().and_then(|trip| trip.probe.take_if(|(probe, _)| *probe == job)).is_some();
        match (health, &self.0) {
            (Health::Unknown, _) => {}
            // A turn that began before the limit was reached may still finish.
            (Health::Answering, Some(trip)) if trip.outage.until > Some(at) => {}
            (Health::Answering, _) => self.0 = None,
            // Turns that were running when it tripped are the same failure.
            (Health::Down(outage), Some(trip)) if !was_probe && *outage == trip.outage => {}
            (Health::Down(outage), trip) => {
                let failures = trip.as_ref().map_or(0, |trip| trip.failures) + 1;
                let retry_at = outage.until.unwrap_or(at).max(at + BACKOFF.after(failures));
                self.0 =
                    Some(Trip { outage: outage.clone(), failures, failed_at: at, retry_at, probe: None });
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_none()
    }

    /// What is wrong, and until when that is news: once nobody is trying, an overload may be long over.
    pub fn warning(&self, now: Timestamp) -> Option<(Problem, Timestamp)> {
        let Trip { outage, retry_at, .. } = self.0.as_ref()?;
        let until = match outage.problem.code {
            Code::EngineUnavailable | Code::EngineLimited => *retry_at + 2 * BACKOFF.longest,
            _ => Timestamp::MAX,
        };
        (until > now).then(|| (outage.problem.clone(), until))
    }

    pub fn check(&mut self, candidate: &Candidate, now: Timestamp) -> Result<(), Deferral> {
        self.0.take_if(|trip| trip.probe.is_some_and(|(_, since)| since + PROBE_TIME <= now));
        let Some(trip) = &self.0 else { return Ok(()) };
        let until = match trip.probe {
            Some((_, since)) => since + PROBE_TIME,
            // Someone who writes now should not wait out a pause that another's message has earned.
            None if candidate.last_asked_at > trip.failed_at && trip.outage.until.is_none() => {
                trip.retry_at.min(trip.failed_at + BACKOFF.first)
            }
            None => trip.retry_at,
        };
        if until <= now {
            return Ok(());
        }
        let may_pass = trip.outage.problem.code == Code::EngineUnavailable && trip.failures <= QUIET_FAILURES;
        // Someone who has written since the last failure hears only once it has been confirmed.
        let is_worth_telling =
            !may_pass && (candidate.last_asked_at <= trip.failed_at || trip.outage.until.is_some());
        Err(Deferral {
            why: trip.outage.problem.clone(),
            until: Some(until),
            is_worth_telling,
            wants_room: false,
        })
    }

    pub fn admitted(&mut self, job: JobId, now: Timestamp) {
        self.0.iter_mut().for_each(|trip| trip.probe = Some((job, now)));
    }
}
