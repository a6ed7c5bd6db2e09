//! `job`.

use jiff::Timestamp;
use maestro_config::Home;
use maestro_protocols::Problem;
use maestro_protocols::job::Turn;
use maestro_protocols::operations::{CancelJob, JobDetail, JobSummary, ListJobs, RetryJob, ShowJob};

use super::ledger;
use crate::cli::JobCommand;
use crate::console::{Console, age, listing, table, time_until};
use crate::link::call;

pub fn perform(home: &Home, command: JobCommand, console: Console) -> Result<(), Problem> {
    let changed = |job: &JobSummary| format!("Job {} is {}.", job.id, job.state);
    match command {
        JobCommand::List { state, limit } => {
            console.show(&call(home, &ListJobs { state, limit })?, |jobs| list(jobs))
        }
        JobCommand::Run(spawn) => ledger::show(ledger::call(home, &spawn)?, console),
        JobCommand::Show { id } => console.show(&call(home, &ShowJob { id })?, describe),
        JobCommand::Cancel { id } => console.show(&call(home, &CancelJob { id })?, changed),
        JobCommand::Retry { id } => console.show(&call(home, &RetryJob { id })?, changed),
    }
}

pub fn list(jobs: &[JobSummary]) -> String {
    let row = |job: &JobSummary| {
        let JobSummary { id, state, conversation, attempts, cost_usd, .. } = job;
        let cells: [&dyn ToString; 7] =
            [id, state, &age(job.created_at), conversation, attempts, cost_usd, &job.title];
        cells.map(ToString::to_string)
    };
    listing(
        ["JOB", "STATE", "AGE", "CONVERSATION", "ATTEMPTS", "COST", "MESSAGE"],
        jobs.iter().map(row),
        "No jobs.",
    )
}

fn describe(job: &JobDetail) -> String {
    let JobSummary { id, state, conversation, requester, attempts, cost_usd, .. } = &job.summary;
    let facts = [
        (
            "from",
            format!("{requester} ({}) in {conversation}, {} ago", job.authority, age(job.summary.created_at)),
        ),
        ("attempts", format!("{attempts}, costing {cost_usd}")),
        ("trace", job.trace.clone()),
    ];
    let wait = job
        .not_before
        .filter(|&time| time > Timestamp::now())
        .map(|time| format!(", to be tried in {}", time_until(time)));
    let sections = [
        Some(format!(
            "Job {id} is {state}{}\n{}",
            wait.unwrap_or_default(),
            table(facts.map(|(label, fact)| [format!("  {label}"), fact]))
        )),
        Some(format!("Message:\n{}", job.prompt)),
        job.reply.as_ref().map(|reply| format!("Reply:\n{reply}")),
        job.problem.as_ref().map(|problem| format!("{}.", problem.message)),
        Some(listing(
            ["ENDED", "TOOK", "OUTCOME", "COST", ""],
            job.turns.iter().map(turn_row),
            "No turn has ended yet.",
        )),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn turn_row(turn: &Turn) -> [String; 5] {
    let denied = (!turn.denied_tools.is_empty()).then(|| format!("denied {}", turn.denied_tools.join(", ")));
    let notes = [
        turn.engine_version.as_ref().map(|version| format!("engine {version}")),
        denied,
        turn.detail.clone(),
    ];
    [
        format!("{} ago", age(turn.ended_at)),
        format!("{:.1}s", turn.ended_at.duration_since(turn.started_at).as_secs_f64()),
        turn.outcome.to_string(),
        turn.cost.to_string(),
        notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ]
}
