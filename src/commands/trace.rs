//! `trace`. It reads the trace file, so it needs neither the daemon nor a collector.

use jiff::{SignedDuration, Timestamp};
use maestro_config::Home;
use maestro_protocols::observation::Step;
use maestro_protocols::{JobId, Problem, Usd};
use maestro_runtime::clock;
use maestro_telemetry::Span;
use maestro_telemetry::history::{self, Timeline};
use serde::Serialize;

use crate::console::{Console, age, listing};

const BAR_WIDTH: usize = 30;
const SHORT_ID: usize = 12;

#[derive(clap::Args)]
pub struct TraceArguments {
    /// The trace to draw: its id, or the start of it
    id: Option<String>,
    /// Draw the trace of this job
    #[arg(long, conflicts_with = "id")]
    job: Option<JobId>,
    /// How many traces to list
    #[arg(short = 'n', long, default_value_t = 20, conflicts_with_all = ["id", "job"])]
    limit: usize,
}

pub fn perform(home: &Home, arguments: TraceArguments, console: Console) -> Result<(), Problem> {
    match (arguments.id, arguments.job) {
        (Some(id), _) => console.show(&history::by_prefix(home, &id)?, waterfall),
        (None, Some(job)) => console.show(&history::of_job(home, job)?, waterfall),
        (None, None) => {
            let summaries: Vec<_> = history::recent(home, arguments.limit)?.iter().map(Summary::of).collect();
            console.show(&summaries, |summaries| list(summaries))
        }
    }
}

#[derive(Serialize)]
struct Summary {
    id: String,
    start: Timestamp,
    end: Timestamp,
    job: Option<JobId>,
    spans: usize,
    failures: usize,
    cost_usd: Usd,
    title: String,
}

impl Summary {
    fn of(Timeline { id, start, end, spans }: &Timeline) -> Self {
        let mut cost_usd = Usd::default();
        for span in spans {
            if let Step::Turn(turn) = &span.step {
                cost_usd += turn.cost;
            }
        }
        Self {
            id: id.clone(),
            start: *start,
            end: *end,
            job: spans.iter().find_map(Span::job),
            spans: spans.len(),
            failures: spans.iter().filter_map(Span::failure).count(),
            cost_usd,
            title: format!("{} {}", spans[0].name, notes(&spans[0])).trim_end().into(),
        }
    }
}

fn list(summaries: &[Summary]) -> String {
    let row = |trace: &Summary| {
        [
            trace.id[..SHORT_ID].into(),
            age(trace.start),
            spell(trace.end.duration_since(trace.start)),
            trace.job.map_or("-".into(), |job| job.to_string()),
            trace.spans.to_string(),
            trace.failures.to_string(),
            trace.cost_usd.to_string(),
            trace.title.clone(),
        ]
    };
    let headings = ["TRACE", "AGE", "TOOK", "JOB", "STEPS", "FAILED", "COST", ""];
    listing(headings, summaries.iter().map(row), "No traces.")
}

fn waterfall(trace: &Timeline) -> String {
    let is_kept = |id| trace.spans.iter().any(|span| span.id == id);
    let mut rows = Vec::new();
    // Besides the root, a span stands alone if its parent has not ended yet or has been rotated away.
    for span in trace.spans.iter().filter(|span| !span.parent.is_some_and(is_kept)) {
        add_rows(trace, span, "", "", &mut rows);
    }
    format!(
        "Trace {} began {} ago and took {}.\n\n{}",
        trace.id,
        age(trace.start),
        spell(trace.end.duration_since(trace.start)),
        listing(["STEP", "AT", "TOOK", "", ""], rows.into_iter(), "")
    )
}

fn add_rows(trace: &Timeline, span: &Span, branch: &str, indent: &str, rows: &mut Vec<[String; 5]>) {
    rows.push([
        format!("{branch}{}", span.name),
        spell(span.start.duration_since(trace.start)),
        spell(span.end.duration_since(span.start)),
        bar(trace, span),
        notes(span),
    ]);
    let mut children = trace.spans.iter().filter(|child| child.parent == Some(span.id)).peekable();
    while let Some(child) = children.next() {
        let (branch, trunk) =
            if children.peek().is_none() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        add_rows(trace, child, &format!("{indent}{branch}"), &format!("{indent}{trunk}"), rows);
    }
}

fn bar(trace: &Timeline, span: &Span) -> String {
    let elapsed = |time: Timestamp| time.duration_since(trace.start).as_nanos().max(0);
    let column = |time| (elapsed(time) * BAR_WIDTH as i128 / elapsed(trace.end).max(1)) as usize;
    let first = column(span.start).min(BAR_WIDTH - 1);
    let filled = first..column(span.end).max(first + 1);
    let mark = if span.failure().is_some() { '▒' } else { '█' };
    (0..BAR_WIDTH).map(|column| if filled.contains(&column) { mark } else { '·' }).collect()
}

fn notes(span: &Span) -> String {
    let notes = match &span.step {
        Step::Receive { conversation, from } => vec![Some(format!("from {from} in {conversation}"))],
        Step::Admission { job, reason, .. } => vec![Some(format!("job {job}")), reason.clone()],
        Step::Turn(turn) => vec![
            Some(format!("attempt {}", turn.attempt)),
            turn.model.clone(),
            (turn.cost.0 > 0.0).then(|| turn.cost.to_string()),
        ],
        Step::Delivery { to, attempt, .. } => {
            vec![Some(format!("to {to}")), Some(format!("attempt {attempt}"))]
        }
        Step::Restart { actor, .. } => vec![Some(actor.clone())],
        Step::Wake { conversation } => vec![Some(conversation.to_string())],
        Step::Tool(_) | Step::Alert => vec![],
    };
    notes.into_iter().flatten().chain(span.failure()).collect::<Vec<_>>().join(", ")
}

fn spell(duration: SignedDuration) -> String {
    match duration.as_secs_f64().max(0.0) {
        seconds @ ..0.01 => format!("{:.1}ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0}ms", seconds * 1e3),
        seconds @ ..60.0 => format!("{seconds:.1}s"),
        _ => clock::spell(duration.unsigned_abs()),
    }
}
