use maestro_protocols::Usd;
use maestro_protocols::admission::{Billing, Health, Meter, Outage, UsageWindow};
use maestro_protocols::job::Priority::*;

use super::*;

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
const IDLE: Load = Load { all: 0, others: 0, reserved: Usd(0.0), reserved_by_team: BTreeMap::new() };

fn conditions(spent: f64) -> Conditions {
    let caps =
        vec![("Today's", Cap { spent_usd: Usd(spent), cap_usd: Usd(10.0) }, NOW + Duration::from_hours(1))];
    let budget = Budget { caps, meter: Meter::default(), principal_share: 0.2, job_cap: Usd(3.0) };
    Conditions {
        now: NOW,
        mode: Mode::Agent,
        is_halted: false,
        max_sessions: 3,
        budget,
        teams: BTreeMap::new(),
    }
}

/// Jobs numbered from one, each with a priority and the seconds that it has waited.
fn waiting(jobs: &[(Priority, u64)]) -> Vec<Candidate> {
    let candidate = |(id, &(priority, waited)): (u64, &(Priority, u64))| Candidate {
        job: JobId(id),
        priority,
        is_principals: priority == Urgent,
        is_commanded: false,
        team: None,
        ready_since: NOW - Duration::from_secs(waited),
        last_asked_at: NOW - Duration::from_secs(waited),
        is_warm: false,
        outages: 0,
    };
    (1..).zip(jobs).map(candidate).collect()
}

/// The verdicts in order: a job's number if it is admitted, `Q`, or the code of its deferral.
fn spell(verdicts: Vec<(JobId, Verdict)>) -> String {
    let spell = |(job, verdict): (JobId, Verdict)| match verdict {
        Verdict::Admit(_) => job.to_string(),
        Verdict::Queue(_) => "Q".into(),
        Verdict::Defer(deferral) => format!("{:?}", deferral.why.code),
    };
    verdicts.into_iter().map(spell).collect::<Vec<_>>().join(" ")
}

fn judge(conditions: &Conditions, load: Load, jobs: &[(Priority, u64)]) -> String {
    spell(conditions.judge(load, waiting(jobs), &mut Breaker::default(), |_| None))
}

#[test]
fn slots_go_by_priority_then_by_wait_and_the_last_is_the_principals() {
    assert_eq!(judge(&conditions(0.0), IDLE, &[(Low, 0), (Normal, 0), (Urgent, 0), (Normal, 5)]), "3 4 2 Q");
    assert_eq!(judge(&conditions(0.0), Load { all: 2, others: 2, ..IDLE }, &[(High, 999)]), "Q");
    assert_eq!(
        judge(&conditions(0.0), Load { all: 2, others: 2, ..IDLE }, &[(High, 999), (Urgent, 0)]),
        "Q 2"
    );
    assert_eq!(judge(&Conditions { max_sessions: 1, ..conditions(0.0) }, IDLE, &[(Low, 0)]), "1");
}

#[test]
fn a_job_that_waits_rises_so_that_nothing_starves() {
    let one_free = Load { all: 2, others: 0, ..IDLE };
    assert_eq!(judge(&conditions(0.0), one_free.clone(), &[(Low, 179), (Urgent, 1)]), "2 Q");
    assert_eq!(judge(&conditions(0.0), one_free, &[(Low, 180), (Urgent, 1)]), "1 Q");
}

#[test]
fn the_end_of_a_budget_is_the_principals_and_running_turns_have_their_part_reserved() {
    assert_eq!(judge(&conditions(8.0), IDLE, &[(High, 0), (Urgent, 0)]), "2 BudgetLow");
    assert_eq!(judge(&conditions(9.5), IDLE, &[(Urgent, 0); 3]), "1 2 Q");
    assert_eq!(judge(&conditions(10.0), IDLE, &[(Urgent, 0)]), "BudgetSpent");
    for (spent, reserved, allowance) in
        [(0.0, 0.0, 3.0), (0.0, 3.0, 2.0), (9.0, 0.5, 0.25), (9.875, 0.0, 0.125)]
    {
        assert_eq!(conditions(spent).budget.allow(true, Usd(reserved), 2), Ok(Some(Usd(allowance))));
    }
}

#[test]
fn a_subscription_is_governed_by_its_window_and_not_by_dollars() {
    for (used, expected) in [(0.5, "2 1"), (0.9, "2 BudgetLow"), (1.0, "EngineLimited EngineLimited")] {
        let mut conditions = conditions(99.0);
        let window = Some(UsageWindow { used, resets_at: NOW + Duration::from_hours(1) });
        conditions.budget.meter = Meter { billing: Billing::Subscription, window, ..Meter::default() };
        assert_eq!(judge(&conditions, IDLE, &[(High, 0), (Urgent, 0)]), expected);
    }
}

#[test]
fn a_short_machine_still_runs_one_turn_for_the_principal_and_in_the_end_one_for_anyone() {
    let judge = |load, jobs| {
        spell(conditions(0.0).judge(load, waiting(jobs), &mut Breaker::default(), |_| Some(Shortage::Memory)))
    };
    assert_eq!(
        judge(Load { all: 1, others: 1, ..IDLE }, &[(Urgent, 0), (Urgent, 0), (Low, 0)]),
        "1 MachineBusy MachineBusy"
    );
    assert_eq!(judge(IDLE, &[(Low, 299)]), "MachineBusy");
    assert_eq!(judge(IDLE, &[(Low, 300), (Low, 300)]), "1 MachineBusy");
}

#[test]
fn a_halt_and_an_on_demand_daemon_admit_nothing_from_a_channel() {
    assert_eq!(judge(&Conditions { is_halted: true, ..conditions(0.0) }, IDLE, &[(Urgent, 0)]), "Halted");
    assert_eq!(judge(&Conditions { mode: Mode::OnDemand, ..conditions(0.0) }, IDLE, &[(Urgent, 0)]), "Q");
}

#[test]
fn an_open_breaker_lets_the_least_suspect_job_probe_alone_and_an_answer_closes_it() {
    let (mut breaker, mut jobs) = (Breaker::default(), waiting(&[(Urgent, 9), (Low, 9)]));
    jobs[0].outages = 1;
    let judge = |breaker: &mut Breaker, seconds| {
        let conditions = Conditions { now: NOW + Duration::from_secs(seconds), ..conditions(0.0) };
        spell(conditions.judge(IDLE, jobs.clone(), breaker, |_| None))
    };
    let down = Health::Down(Outage { problem: Problem::new(Code::EngineUnavailable, "", ""), until: None });
    breaker.hear(JobId(1), &down, NOW);
    assert_eq!(judge(&mut breaker, 0), "EngineUnavailable EngineUnavailable");
    assert_eq!(judge(&mut breaker, 1), "2 EngineUnavailable");
    breaker.hear(JobId(2), &down, NOW + Duration::from_secs(2));
    assert_eq!(judge(&mut breaker, 2), "EngineUnavailable EngineUnavailable");
    assert_eq!(judge(&mut breaker, 4), "2 EngineUnavailable");
    breaker.hear(JobId(2), &Health::Answering, NOW + Duration::from_secs(5));
    assert_eq!(judge(&mut breaker, 5), "1 2");
}
