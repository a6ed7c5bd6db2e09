//! Who goes next.

use std::cmp::Reverse;

use jiff::Timestamp;
use maestro_protocols::admission::{Candidate, Verdict};
use maestro_protocols::frame::Mode;
use maestro_protocols::{Channel, Code, JobId, Problem, Usd};

pub struct Conditions {
    pub mode: Mode,
    pub max_sessions: usize,
    pub daily_budget: Usd,
    pub spent_today: Usd,
    /// The next midnight in the agent's time zone.
    pub tomorrow: Timestamp,
}

impl Conditions {
    pub fn budget_problem(&self) -> Option<Problem> {
        (self.spent_today >= self.daily_budget).then(|| {
            let message = format!(
                "Today's budget of {} is spent, so messages are kept until tomorrow",
                self.daily_budget
            );
            Problem::new(
                Code::BudgetSpent,
                message,
                "To go on now, raise `governor.daily_budget_usd` and restart maestro",
            )
        })
    }

    /// Fills the free slots by priority, and within a priority by arrival.
    pub fn judge(&self, running: usize, mut candidates: Vec<Candidate>) -> Vec<(JobId, Verdict)> {
        candidates.sort_by_key(|candidate| (Reverse(candidate.priority), candidate.job));
        let mut free = self.max_sessions.saturating_sub(running);
        let mut verdict = |candidate: &Candidate| match self.budget_problem() {
            // The owner started this daemon for a command, not to run the agent.
            _ if self.mode == Mode::OnDemand && candidate.channel != Channel::Terminal => Verdict::Queue,
            Some(why) => Verdict::Defer { why, until: self.tomorrow },
            None if free == 0 => Verdict::Queue,
            None => {
                free -= 1;
                Verdict::Admit(Usd(self.daily_budget.0 - self.spent_today.0))
            }
        };
        candidates.iter().map(|candidate| (candidate.job, verdict(candidate))).collect()
    }
}

#[cfg(test)]
mod tests {
    use maestro_protocols::job::Priority::{self, *};

    use super::*;

    const ROOMY: Conditions = Conditions {
        mode: Mode::Agent,
        max_sessions: 3,
        daily_budget: Usd(1.0),
        spent_today: Usd(0.5),
        tomorrow: Timestamp::UNIX_EPOCH,
    };

    fn admitted(conditions: Conditions, running: usize, candidates: &[(Priority, Channel)]) -> Vec<u64> {
        let candidates = (1..).zip(candidates).map(|(id, &(priority, channel))| Candidate {
            job: JobId(id),
            priority,
            channel,
        });
        let verdicts = conditions.judge(running, candidates.collect());
        verdicts
            .into_iter()
            .filter(|(_, verdict)| *verdict == Verdict::Admit(Usd(0.5)))
            .map(|(job, _)| job.0)
            .collect()
    }

    #[test]
    fn free_slots_go_by_priority_then_arrival() {
        let waiting = [Low, Normal, Urgent, Normal].map(|priority| (priority, Channel::Telegram));
        assert_eq!(admitted(ROOMY, 0, &waiting), [3, 2, 4]);
        assert_eq!(admitted(ROOMY, 2, &waiting), [3]);
        assert_eq!(admitted(ROOMY, 4, &waiting), [0u64; 0]);
    }

    #[test]
    fn a_spent_budget_admits_nothing() {
        assert_eq!(
            admitted(Conditions { spent_today: Usd(1.0), ..ROOMY }, 0, &[(Urgent, Channel::Terminal)]),
            [0u64; 0]
        );
    }

    #[test]
    fn an_on_demand_daemon_runs_only_the_terminals_work() {
        let waiting = [(Urgent, Channel::Telegram), (Urgent, Channel::Terminal)];
        assert_eq!(admitted(Conditions { mode: Mode::OnDemand, ..ROOMY }, 0, &waiting), [2]);
    }
}
