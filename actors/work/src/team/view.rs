//! A team as one of its members may see it.

use maestro_protocols::Problem;
use maestro_protocols::tables::{JOBS, RUNNING_JOBS, TEAM_SPEND};
use maestro_protocols::work::Tally;
use maestro_protocols::work::operations::{SeatState, SeatView, TeamView};
use maestro_protocols::work::team::{Phase, Role, Seat, SeatId, TeamId};
use maestro_runtime::store::Store;

use super::rules::{Board, can_see};
use super::{prompts, workshop};
use crate::{Draft, Outcome, render};

/// The seats whose jobs are running.
pub fn working(store: &Store, team: &TeamId) -> Result<Vec<Role>, Problem> {
    let mut roles = Vec::new();
    for (id, ()) in store.first(RUNNING_JOBS, usize::MAX)? {
        let seat = store.get(JOBS, &id)?.and_then(|job| SeatId::at(job.conversation()));
        roles.extend(seat.filter(|seat| seat.team == *team).map(|seat| seat.role));
    }
    Ok(roles)
}

pub fn view(draft: &Draft, board: &Board, viewer: &Role, all: bool) -> Outcome<TeamView> {
    let (team, working, mut tally) = (&board.team, working(draft.store, &board.team.id)?, Tally::default());
    let seat = |(role, seat): (&Role, &Seat)| SeatView {
        role: role.clone(),
        profile: seat.profile.clone(),
        state: match () {
            () if working.contains(role) => SeatState::Working,
            () if team.phase != Phase::Running => SeatState::Closed,
            () if !workshop::worktree(&draft.config.home, &team.id, role).exists() => SeatState::Missing,
            () if seat.is_busy => SeatState::Waiting,
            () if board.is_blocked(role) => SeatState::Blocked,
            () => SeatState::Idle,
        },
        turns: seat.turns,
        holds: board
            .items
            .values()
            .filter(|item| item.holder == Some(role.to_string()))
            .map(|item| item.id)
            .collect(),
        last_words: seat.last_words.clone(),
    };
    let seats = team.seats.iter().filter(|(role, _)| !matches!(viewer, Role::Peer(_)) || *role == viewer);
    let mut work: Vec<_> = board.items.values().filter(|item| can_see(viewer, item)).cloned().collect();
    work.iter().for_each(|item| *tally.of(item.state) += 1);
    work.retain(|item| all || !item.is_finished() || board.waits_on(item, viewer));
    work.sort_by_key(|item| item.state);
    let view = TeamView {
        id: team.id.clone(),
        phase: team.phase.clone(),
        base: team.base.clone(),
        spent_usd: draft.store.get(TEAM_SPEND, &team.id)?.unwrap_or_default(),
        budget_usd: team.budget,
        tally,
        seats: seats.map(seat).collect(),
        work,
    };
    Ok(render::shown(view, |view| describe(view, board, viewer)))
}

fn describe(view: &TeamView, board: &Board, viewer: &Role) -> String {
    let TeamView {
        id, base, spent_usd, budget_usd, tally: Tally { open, active, returned, done, .. }, ..
    } = view;
    let is_running = view.phase == Phase::Running;
    let phase = match view.phase {
        Phase::Running => "running",
        Phase::Stopping(_) => "stopping",
        Phase::Stopped(..) => "stopped",
    };
    let mut lines = vec![format!(
        "Team {id}, {phase} on {base}: {open} OPEN, {active} ACTIVE, {returned} RETURNED, {done} DONE; {spent_usd} of {budget_usd} spent"
    )];
    let width = view.seats.iter().map(|seat| seat.role.to_string().chars().count()).max().unwrap_or(0);
    for seat in view.seats.iter().filter(|seat| seat.state != SeatState::Closed) {
        let notes = [
            render::any_of(&seat.holds).map(|ids| format!("holds {ids}")),
            Some(seat.last_words.clone()).filter(|words| !words.is_empty()),
        ];
        let line = format!(
            "  {:width$}  {:7}  {}",
            seat.role.to_string(),
            seat.state.to_string(),
            render::join(notes.into_iter().flatten(), "; ")
        );
        lines.push(line.trim_end().into());
    }
    for item in &view.work {
        let waits = is_running && board.waits_on(item, viewer);
        lines.push(format!("{} {}", if waits { '*' } else { ' ' }, render::line(item)));
        lines.extend(waits.then(|| format!("    next: {}", board.next_step(item))));
    }
    lines.extend(
        prompts::closing_report(board)
            .map(|report| format!("  {}", report.replace("\n\n", "\n").replace('\n', "\n  "))),
    );
    lines.join("\n")
}
