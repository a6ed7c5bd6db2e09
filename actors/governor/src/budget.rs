//! Whether there is money, or room in a subscription's window, for one more turn.

use jiff::Timestamp;
use maestro_protocols::admission::{Billing, Deferral, Meter, Verdict};
use maestro_protocols::operations::Cap;
use maestro_protocols::work::team::TeamId;
use maestro_protocols::{Code, Problem, Usd};

/// An allowance should last for this many calls, since a turn that spends it must be started again.
const FEWEST_CALLS: u32 = 4;
/// The part of a cap or a window at which the owner is warned.
const NEAR: f64 = 0.8;

const RAISE: &str =
    "To go on now, set a higher cap for today with `maestro budget raise USD` or `/budget USD`";

pub struct Budget {
    /// Each with what to call it and when it starts again, the longest first.
    pub caps: Vec<(&'static str, Cap, Timestamp)>,
    pub meter: Meter,
    pub principal_share: f64,
    pub job_cap: Usd,
}

impl Budget {
    /// A turn's allowance. With those of the running turns, which are `reserved`, it fits within every cap.
    pub fn allow(
        &self,
        is_principals: bool,
        reserved: Usd,
        free_slots: usize,
    ) -> Result<Option<Usd>, Verdict> {
        let share = if is_principals { 1.0 } else { 1.0 - self.principal_share };
        if let Some((why, until)) = self.reached(1.0).or_else(|| self.reached(share)) {
            return Err(Verdict::Defer(Deferral {
                why,
                until: Some(until),
                is_worth_telling: true,
                wants_room: false,
            }));
        }
        if self.meter.billing == Billing::Subscription {
            return Ok(None);
        }
        let left = self
            .caps
            .iter()
            .map(|(_, cap, _)| share * cap.cap_usd.0 - cap.spent_usd.0)
            .fold(f64::INFINITY, f64::min);
        self.slice(left, reserved, free_slots).map(Some)
    }

    /// A seat's allowance within its team's budget, half of which is left for the other seats.
    pub fn allow_seat(&self, team: &TeamId, cap: Cap, reserved: Usd) -> Result<Usd, Verdict> {
        if cap.spent_usd < cap.cap_usd {
            return self.slice(cap.cap_usd.0 - cap.spent_usd.0, reserved, 2);
        }
        let remedy = format!("Give it more with `maestro team budget {} USD`, or stop it", team.project);
        let why =
            Problem::new(Code::BudgetSpent, format!("Team {team} has spent its {}", cap.cap_usd), remedy);
        Err(Verdict::Defer(Deferral { why, until: None, is_worth_telling: true, wants_room: false }))
    }

    fn slice(&self, left: f64, reserved: Usd, parts: usize) -> Result<Usd, Verdict> {
        let (free, least) = (left - reserved.0, self.meter.estimate(FEWEST_CALLS).0.min(self.job_cap.0));
        if free < least && reserved.0 > 0.0 {
            return Err(Verdict::Queue("the rest of the budget is reserved for running turns"));
        }
        // It falls in steps, since each fall ends warm processes.
        let part = (free / parts.max(1) as f64).log2().floor().exp2();
        Ok(Usd(part.max(least).min(free).min(self.job_cap.0)))
    }

    /// What the owner should know, and when it will stop being so.
    pub fn warning(&self) -> Option<(Problem, Timestamp)> {
        self.reached(1.0).or_else(|| self.reached(NEAR.min(1.0 - self.principal_share).max(0.5)))
    }

    fn reached(&self, part: f64) -> Option<(Problem, Timestamp)> {
        let percent = (part * 100.0).round();
        if self.meter.billing == Billing::Subscription {
            let window = self.meter.window.filter(|window| window.used >= part)?;
            let remedy = format!("It starts again at {}", window.resets_at.strftime("%Y-%m-%d %H:%M UTC"));
            let problem = match window.used >= 1.0 {
                true => Problem::usage_limit(window.resets_at),
                false => Problem::new(
                    Code::BudgetLow,
                    format!("{percent}% of the subscription's usage window is gone"),
                    remedy,
                ),
            };
            return Some((problem, window.resets_at));
        }
        let (name, cap, resets_at) =
            self.caps.iter().find(|(_, cap, _)| cap.spent_usd.0 >= part * cap.cap_usd.0)?;
        let problem = match part >= 1.0 {
            true => {
                Problem::new(Code::BudgetSpent, format!("{name} budget of {} is spent", cap.cap_usd), RAISE)
            }
            false => Problem::new(
                Code::BudgetLow,
                format!("{name} budget of {} is {percent}% spent", cap.cap_usd),
                RAISE,
            ),
        };
        Some((problem, *resets_at))
    }
}
