//! Who goes next.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use maestro_protocols::admission::{Candidate, Deferral, Load, Verdict};
use maestro_protocols::frame::Mode;
use maestro_protocols::job::Priority;
use maestro_protocols::operations::Cap;
use maestro_protocols::work::team::TeamId;
use maestro_protocols::{Code, JobId, Problem};
use maestro_runtime::clock::elapsed;

use crate::breaker::Breaker;
use crate::budget::Budget;
use crate::pressure::Shortage;

/// A waiting job rises one priority in this time, as far as the principal's.
const AGEING: Duration = Duration::from_mins(1);
/// On a machine that stays short, a job that has waited this long runs anyway, alone.
const STARVATION: Duration = Duration::from_mins(5);
const PRESSURE_RECHECK: Duration = Duration::from_secs(2);
/// A shortage is mentioned to people once they have waited this long.
const QUIET_SHORTAGE: Duration = Duration::from_secs(30);

pub struct Conditions {
    pub now: Timestamp,
    pub mode: Mode,
    pub is_halted: bool,
    pub max_sessions: usize,
    pub budget: Budget,
    pub teams: BTreeMap<TeamId, Purse>,
}

pub struct Purse {
    pub cap: Cap,
    /// Whether the team was started by a command, and not from a chat.
    pub is_commanded: bool,
}

impl Conditions {
    pub fn judge(
        &self,
        mut load: Load,
        mut candidates: Vec<Candidate>,
        breaker: &mut Breaker,
        mut pressure: impl FnMut(&Candidate) -> Option<Shortage>,
    ) -> Vec<(JobId, Verdict)> {
        // A probe goes to the job that is least likely to be the cause of the failures.
        let suspicion = |candidate: &Candidate| if breaker.is_closed() { 0 } else { candidate.outages };
        candidates.sort_by_key(|candidate| {
            (suspicion(candidate), Reverse(self.rank(candidate)), candidate.ready_since, candidate.job)
        });
        let verdict = |candidate: Candidate| {
            let verdict =
                self.consider(&candidate, &load, breaker, &mut pressure).unwrap_or_else(|refusal| refusal);
            if let Verdict::Admit(allowance) = verdict {
                breaker.admitted(candidate.job, self.now);
                load.add(candidate.is_principals, candidate.team, allowance);
            }
            (candidate.job, verdict)
        };
        candidates.into_iter().map(verdict).collect()
    }

    fn rank(&self, candidate: &Candidate) -> u64 {
        let earned = elapsed(candidate.ready_since, self.now).as_secs() / AGEING.as_secs();
        (candidate.priority as u64 + earned).min(Priority::Urgent as u64)
    }

    fn consider(
        &self,
        candidate: &Candidate,
        load: &Load,
        breaker: &mut Breaker,
        pressure: &mut impl FnMut(&Candidate) -> Option<Shortage>,
    ) -> Result<Verdict, Verdict> {
        let team = candidate.team.as_ref().and_then(|team| self.teams.get_key_value(team));
        let is_commanded = candidate.is_commanded || team.is_some_and(|(_, purse)| purse.is_commanded);
        if self.is_halted {
            return Err(Verdict::Defer(Deferral {
                why: Problem::halted(),
                until: None,
                is_worth_telling: false,
                wants_room: false,
            }));
        } else if self.mode == Mode::OnDemand && !is_commanded {
            return Err(Verdict::Queue("its channel waits for `maestro run`"));
        }
        let free_slots = self.max_sessions.saturating_sub(load.all);
        let mut allowance = self.budget.allow(candidate.is_principals, load.reserved, free_slots)?;
        if let Some((team, purse)) = team {
            let reserved = load.reserved_by_team.get(team).copied().unwrap_or_default();
            let within_team = self.budget.allow_seat(team, purse.cap, reserved)?;
            allowance = allowance.filter(|overall| *overall < within_team).or(Some(within_team));
        }
        breaker.check(candidate, self.now).map_err(Verdict::Defer)?;
        if free_slots == 0 {
            return Err(Verdict::Queue("every slot is busy"));
        } else if !candidate.is_principals && load.others >= (self.max_sessions - 1).max(1) {
            return Err(Verdict::Queue("the last slot is kept for the principal"));
        }
        let waited = elapsed(candidate.ready_since, self.now);
        let is_owed =
            candidate.is_principals && load.all == load.others || load.all == 0 && waited >= STARVATION;
        match pressure(candidate) {
            Some(shortage) if !is_owed => Err(Verdict::Defer(Deferral {
                why: describe(shortage),
                until: Some(self.now + PRESSURE_RECHECK),
                is_worth_telling: waited >= QUIET_SHORTAGE,
                wants_room: shortage != Shortage::Processor,
            })),
            _ => Ok(Verdict::Admit(allowance)),
        }
    }
}

fn describe(shortage: Shortage) -> Problem {
    let (message, remedy) = match shortage {
        Shortage::Memory => {
            ("The machine is short of memory", "Close something, or lower `governor.min_free_memory_mb`")
        }
        Shortage::Processes => ("The machine is near its limit on processes", "End some, or raise the limit"),
        Shortage::Processor => ("The machine is overloaded", "Wait, or raise `governor.max_load_per_core`"),
    };
    Problem::new(Code::MachineBusy, message, remedy)
}

#[cfg(test)]
mod tests;
