//! Teams: the operations of their members, around the [rules](rules) and the [git work](workshop).

mod boards;
mod hub;
mod prompts;
mod rules;
mod seating;
mod view;
mod workshop;

use std::time::Duration;

use maestro_protocols::caller::{Caller, Who};
use maestro_protocols::frame::Json;
use maestro_protocols::job::JobCommand;
use maestro_protocols::operations::{Operation, Shown};
use maestro_protocols::tables::{JOB_COMMANDS, RUNNING_TEAMS};
use maestro_protocols::work::operations::*;
use maestro_protocols::work::records::{Decision, Scope};
use maestro_protocols::work::team::{Outcome as Verdict, Phase, Role, SeatId, SeatNews, TeamId};
use maestro_protocols::work::{Flag, Item, ProjectId, WorkId, WorkRef};
use maestro_protocols::{Code, Problem};
use maestro_runtime::{Progress, Router, effects};

pub use self::hub::Hub;
pub use self::prompts::brief;
use self::rules::{Action, forbidden};
pub use self::rules::{Board, waits_for_hub};
pub use self::seating::add;
pub use self::view::view;
use self::workshop::Workshop;
use crate::{Draft, Ledger, Outcome, render};

/// How long the Hub waits to see a team closed. Closing goes on regardless.
const TIME_TO_CLOSE: Duration = Duration::from_secs(30);

pub fn route(router: &mut Router, ledger: &Ledger) {
    ledger.serve_async(router, seating::start);
    ledger.serve_async(router, stop);
    ledger.serve_async(router, take);
    ledger.serve_async(router, hand_in);
    ledger.serve_async(router, accept);
    ledger.serve(router, decide);
    ledger.serve(router, fund);
    let watched = ledger.clone();
    router
        .on_call(move |WatchTeam { team }, call| {
            follow(watched.clone(), call.caller, team, Some(call.progress))
        })
        .offer::<StartTeam>("team_start", Who::is_hub)
        .offer::<FundTeam>("team_budget", Who::is_hub)
        .offer::<StopTeam>("team_stop", |who| {
            who.is_hub() || matches!(who, Who::Seat(SeatId { role: Role::Supervisor, .. }))
        })
        .offer::<GetOverview>("status", |who| who.is_agent() || who.is_seat())
        .offer::<TakeWork>("work_take", Who::is_seat)
        .offer::<ReturnWork>("work_return", Who::is_seat)
        .offer::<AcceptWork>("work_accept", Who::is_seat)
        .offer::<Decide>("decide", |who| who.is_hub() || who.is_seat());
}

/// A team is named with or without its generation.
fn project_of(team: &str) -> ProjectId {
    ProjectId::named(team.split('.').next().unwrap_or_default())
}

fn no_active_team(project: &ProjectId) -> Problem {
    Problem::new(
        Code::NoActiveTeam,
        format!("No team is running on {project}"),
        format!("See `maestro status`, or run `maestro team start {project} OBJECTIVE`"),
    )
}

impl Draft<'_> {
    /// The caller's role, and the running team that they sit in or name.
    fn my_board(&mut self, named: Option<&str>) -> Result<(Role, Board), Problem> {
        if let Who::Seat(SeatId { team, role }) = self.caller.who.clone() {
            if named.is_some_and(|name| project_of(name) != team.project) {
                return Err(forbidden(&role, "act on another team", "Leave out the team's name"));
            }
            return Ok((role, self.board(&team)?));
        }
        self.enter_team_of(named)?;
        let team = self
            .store
            .get(RUNNING_TEAMS, &self.project.name)?
            .ok_or_else(|| no_active_team(&self.project.name))?;
        Ok((Role::Hub, self.board(&team)?))
    }

    /// Enters the project that the Hub names, or is in, or else the only one with a running team.
    fn enter_team_of(&mut self, named: Option<&str>) -> Result<(), Problem> {
        match (named, &self.store.first(RUNNING_TEAMS, 2)?[..]) {
            (Some(name), _) => self.enter(&project_of(name)),
            (None, _) if self.try_enter_here()? => Ok(()),
            (None, [(only, _)]) => self.enter(only),
            (None, []) => {
                Err(Problem::new(Code::NoActiveTeam, "No team is running", "`maestro team start` starts one"))
            }
            (None, _) => Err(Problem::new(
                Code::MissingArgument,
                "Several teams are running",
                "Name one from `maestro status`",
            )),
        }
    }

    fn act(&mut self, action: Action) -> Result<Board, Problem> {
        let (role, mut board) = self.my_board(None)?;
        board.act(&role, action)?;
        Ok(board)
    }

    fn conclude(&mut self, board: Board, id: WorkId, remark: &str) -> Outcome<Item> {
        let (item, next_step) = (board.item(id)?.clone(), board.next_step(board.item(id)?));
        self.keep_board(board)?;
        Ok(render::shown(item, |item| format!("{}\n{remark}Next: {next_step}", render::line(item))))
    }
}

/// Performs an action that goes with work in git. That comes between a rehearsal and the real thing, under
/// the team's lock, and can be repeated; so a crash at any point leaves the action either done or to do.
async fn with_git<O, T, G>(
    ledger: Ledger,
    caller: Caller,
    request: O,
    action: fn(&mut Draft, &O) -> Result<Board, Problem>,
    git: fn(&Workshop, &Board, &O) -> Result<G, Problem>,
    conclude: fn(&mut Draft, Board, O, G) -> Outcome<T>,
) -> Outcome<T>
where
    O: Operation<Output = Shown<T>> + Clone,
    T: serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
    G: Send + 'static,
{
    let project = ledger.read(caller.clone(), |draft| Ok(draft.my_board(None)?.1.team.id.project)).await?;
    let workshop = Workshop::enter(&ledger.config, &project, Code::Busy).await?;
    if let Some(earlier) = effects::earlier(&ledger.store, caller.effect)? {
        return Ok(earlier);
    }
    let (board, request) =
        ledger.read(caller.clone(), move |draft| Ok((action(draft, &request)?, request))).await?;
    let asked = request.clone();
    let (_workshop, done) = workshop.run(move |workshop| git(workshop, &board, &asked)).await?;
    ledger
        .perform(caller, request, move |draft, request| {
            let board = action(draft, &request)?;
            conclude(draft, board, request, done)
        })
        .await
}

async fn take(ledger: Ledger, caller: Caller, request: TakeWork) -> Outcome<Item> {
    with_git(
        ledger,
        caller,
        request,
        |draft, take| draft.act(Action::Take(take.id)),
        |workshop, board, take| workshop.begin(board, take.id),
        |draft, board, take, branch| {
            draft.conclude(board, take.id, &format!("Your worktree is on the branch {branch}.\n"))
        },
    )
    .await
}

async fn hand_in(ledger: Ledger, caller: Caller, request: ReturnWork) -> Outcome<Item> {
    with_git(
        ledger,
        caller,
        request,
        |draft, it| draft.act(Action::Return(it.id, it.body.clone())),
        |workshop, board, it| workshop.check_returnable(board, it.id),
        |draft, board, it, ()| draft.conclude(board, it.id, ""),
    )
    .await
}

async fn accept(ledger: Ledger, caller: Caller, request: AcceptWork) -> Outcome<Item> {
    with_git(
        ledger,
        caller,
        request,
        |draft, it| draft.act(Action::Accept(it.id, it.outcome)),
        |workshop, board, it| {
            (it.outcome == Verdict::Accepted).then(|| workshop.integrate(board, it.id)).transpose()
        },
        |draft, mut board, it, commit| {
            let merged =
                commit.as_ref().map(|_| format!("It is merged into {}.\n", workshop::target(&board, it.id)));
            board.items.entry(it.id).and_modify(|item| item.evidence.candidate = commit);
            draft.conclude(board, it.id, &merged.unwrap_or_default())
        },
    )
    .await
}

pub fn note(draft: &mut Draft, NoteWork { id, body, rework, blocked }: NoteWork) -> Outcome<Item> {
    if rework && blocked {
        return Err(Problem::new(
            Code::InvalidArgument,
            "A note cannot be both --rework and --blocked",
            "Leave one out",
        ));
    }
    let board = draft.act(Action::Note(
        id,
        body,
        rework.then_some(Flag::Rework).or(blocked.then_some(Flag::Blocked)),
    ))?;
    draft.conclude(board, id, "")
}

fn decide(draft: &mut Draft, Decide { choice, why, work, replaces, scope }: Decide) -> Outcome<Decision> {
    let (role, team) = match (draft.caller.who.clone(), &work) {
        (Who::Seat(_), _) => {
            let named = work.as_ref().and_then(|work| work.project.as_ref().map(ToString::to_string));
            draft.my_board(named.as_deref()).map(|(role, board)| (role, Some(board.team.id)))?
        }
        (_, None) => (Role::Hub, None),
        (_, Some(work)) => {
            let generation = draft.locate(work)?.team.map(|terms| terms.generation).ok_or_else(|| {
                Problem::new(
                    Code::NotFound,
                    format!("{work} is no team's"),
                    format!("Use `maestro decision draft TEXT --work {}`", work.id),
                )
            })?;
            (Role::Hub, Some(TeamId { project: draft.project.name.clone(), generation }))
        }
    };
    let scopes: &[_] = match role {
        Role::Hub => &[Scope::Owner, Scope::CrossTeam],
        Role::Supervisor => &[Scope::Team],
        _ => &[Scope::Technical],
    };
    let is_hubs = role == Role::Hub;
    if is_hubs {
        draft.project = Draft::hub_project(draft.store)?;
    }
    let mut decision = Decision {
        rationale: Some(why.clone()),
        work: work.map(|work| WorkRef {
            project: team.clone().filter(|_| is_hubs).map(|team| team.project),
            ..work
        }),
        supersedes: replaces,
        scope: scope.or(Some(scopes[0])),
        generation: team.as_ref().filter(|_| !is_hubs).map(|team| team.generation),
        ..draft.new_decision(&choice, role.to_string())
    };
    let locked = draft.lock(&mut decision);
    draft.keep();
    let name = format!("{}{}", if is_hubs { "hub " } else { "" }, decision.id);
    let replacing = replaces.map(|old| format!(" (replaces {old})")).unwrap_or_default();
    if let Some(team) = team {
        let mut board = draft.board(&team)?;
        board.act(
            &role,
            Action::Decide(
                decision.work.as_ref().map(|work| work.id),
                format!("{name}{replacing}: {choice}\nWhy: {why}"),
            ),
        )?;
        draft.keep_board(board)?;
    }
    if scope.is_some_and(|scope| !scopes.contains(&scope)) {
        let message = format!("The {role} decides only in the scope {}", render::join(scopes, " or "));
        return Err(Problem::new(Code::InvalidScope, message, "Leave out --scope"));
    }
    // A role that may not decide at all is told that first.
    locked.map(|()| render::shown(decision, |_| format!("Recorded {name}{replacing}.")))
}

fn fund(draft: &mut Draft, FundTeam { team, usd }: FundTeam) -> Outcome<TeamView> {
    let (role, mut board) = draft.my_board(Some(&team))?;
    board.team.budget = seating::check_budget(usd)?;
    draft.batch.append(JOB_COMMANDS, &JobCommand::Reconsider);
    let shown = view(draft, &board, &role, false);
    draft.keep_board(board).and(shown)
}

async fn stop(ledger: Ledger, caller: Caller, request: StopTeam) -> Outcome<TeamView> {
    // An acceptance that is under way must not be cut in two.
    let named = request.team.clone();
    let project = ledger
        .read(caller.clone(), move |draft| Ok(draft.my_board(named.as_deref())?.1.team.id.project))
        .await?;
    let workshop = Workshop::enter(&ledger.config, &project, Code::Busy).await?;
    let stopping = ledger.perform(caller.clone(), request, |draft, StopTeam { team, reason, emergency }| {
        let (role, mut board) = draft.my_board(team.as_deref())?;
        board.act(&role, Action::Stop { reason, is_emergency: emergency })?;
        let shown = view(draft, &board, &role, true);
        draft.keep_board(board).and(shown)
    });
    let stopping = stopping.await?;
    drop(workshop);
    if caller.who.is_seat() {
        return Ok(stopping);
    }
    let closed = follow_team(ledger, caller, stopping.data.id.clone(), None);
    tokio::time::timeout(TIME_TO_CLOSE, closed).await.unwrap_or(Ok(stopping))
}

async fn follow(
    ledger: Ledger,
    caller: Caller,
    named: Option<String>,
    progress: Option<Progress>,
) -> Outcome<TeamView> {
    let latest = move |draft: &mut Draft| {
        draft.enter_team_of(named.as_deref())?;
        Ok(TeamId { project: draft.project.name.clone(), generation: draft.project.last.generation })
    };
    let team = ledger.read(caller.clone(), latest).await?;
    follow_team(ledger, caller, team, progress).await
}

/// Reports each change in a team, and ends when it has stopped.
async fn follow_team(
    ledger: Ledger,
    caller: Caller,
    team: TeamId,
    progress: Option<Progress>,
) -> Outcome<TeamView> {
    let (mut changes, mut last) = (ledger.team_changes.subscribe(), String::new());
    loop {
        let team = team.clone();
        let look = move |draft: &mut Draft| {
            draft.board(&team).and_then(|board| view(draft, &board, &Role::Hub, true))
        };
        let shown = ledger.read(caller.clone(), look).await?;
        if let Phase::Stopped(..) = shown.data.phase {
            return Ok(shown);
        } else if let Some(progress) = progress.as_ref().filter(|_| shown.text != last) {
            let _ = progress.send(Json::of(&shown)).await;
        }
        last = shown.text;
        changes.changed().await.map_err(Problem::internal)?;
    }
}

pub fn hear(draft: &mut Draft, seat: SeatId, news: SeatNews) -> Result<(), Problem> {
    let mut board = draft.board(&seat.team)?;
    board.hear(&seat.role, news);
    draft.keep_board(board)
}
