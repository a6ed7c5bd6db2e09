//! Starting a team and opening its Peers: the pack and profiles that are pinned, and the seats made from them.

use std::path::PathBuf;

use maestro_config::{Home, Pack, ProfileFile, Repository, digest, files};
use maestro_protocols::caller::{Caller, Who};
use maestro_protocols::message::Route;
use maestro_protocols::tables::{PROFILES, PROJECTS, RUNNING_TEAMS};
use maestro_protocols::work::operations::{AddWork, StartTeam, TeamView};
use maestro_protocols::work::team::{Phase, Role, Team, TeamId};
use maestro_protocols::work::{Item, ProjectId};
use maestro_protocols::{Code, Problem, Trace, Usd, slug};
use maestro_runtime::effects;

use super::rules::{Action, Board};
use super::workshop::Workshop;
use super::{prompts, view, with_git};
use crate::draft::invalid_state;
use crate::{Draft, Ledger, Outcome, projects};

pub fn check_budget(budget: Usd) -> Result<Usd, Problem> {
    budget
        .0
        .to_string()
        .parse()
        .map_err(|error| Problem::new(Code::InvalidArgument, format!("{error}"), "Give a budget such as 15"))
}

pub async fn start(ledger: Ledger, caller: Caller, request: StartTeam) -> Outcome<TeamView> {
    let named = request.project.clone();
    let (project, checkout) = ledger.write(caller.clone(), move |draft| find(draft, &named)).await?;
    let workshop = Workshop::enter(&ledger.config, &project, Code::TeamStartPending).await?;
    if let Some(earlier) = effects::earlier(&ledger.store, caller.effect)? {
        return Ok(earlier);
    }
    let (name, asked) = (project.clone(), request.clone());
    let planned = ledger.read(caller.clone(), move |draft| plan(draft, &name, &asked)).await?;
    let (_workshop, mut team) = workshop.run(move |workshop| furnish(workshop, planned, checkout)).await?;

    ledger
        .perform(caller, request, move |draft, request| {
            if !team.items.is_empty() {
                let board = draft.board(&team.id)?;
                return view(draft, &board, &Role::Hub, false);
            }
            draft.enter(&project)?;
            draft.project.last.generation = team.id.generation;
            let pack = pinned_pack(&draft.config.home, &team)?;
            for role in [Role::Supervisor, Role::Lead] {
                seat(draft, &mut team, &pack, &role, pack.profile_of(&role))?;
            }
            pin(&draft.config.home, &mut team, None)?;
            let mut board = Board { team, items: Default::default(), now: draft.now, effects: Vec::new() };
            let id = draft.next_work_id();
            board.act(
                &Role::Hub,
                Action::Add { id, objective: request.objective, acceptance: None, peer: None, parent: None },
            )?;
            let mut shown = view(draft, &board, &Role::Hub, false)?;
            shown.text = prompts::started(&board.team);
            draft.keep_board(board).map(|()| shown)
        })
        .await
}

/// A path is taken from the caller's directory, and a name from the registry. A path may lead to a
/// linked worktree, whose branch is then the one that is meant.
fn find(draft: &mut Draft, named: &str) -> Result<(ProjectId, Option<PathBuf>), Problem> {
    let path = match (named.strip_prefix("~/"), std::env::home_dir(), draft.place()) {
        (Some(rest), Some(home), _) => home.join(rest),
        (_, _, Ok(place)) => place.directory.join(named),
        _ => named.into(),
    };
    let known = draft
        .store
        .get(PROJECTS, &ProjectId::named(named))?
        .filter(|it| it.root.is_some() && !named.contains('/'));
    let checkout = match (known, path.canonicalize().ok().filter(|_| path.is_absolute())) {
        (Some(project), _) => {
            draft.project = project;
            None
        }
        (None, Some(directory)) if draft.try_enter(&directory)? => Some(directory),
        (None, None) if !named.contains('/') => return Err(projects::unknown(&ProjectId::named(named))),
        _ => return Err(not_a_repository(named)),
    };
    Ok((draft.project.name.clone(), checkout))
}

fn not_a_repository(name: &str) -> Problem {
    Problem::new(
        Code::NoProject,
        format!("{name} is not a git repository"),
        "Check the path, or run `git init` and make a first commit there",
    )
}

/// The running team if this start repeats its own, or else a new one with no items yet.
fn plan(draft: &mut Draft, project: &ProjectId, request: &StartTeam) -> Result<Team, Problem> {
    let home = &draft.config.home;
    if let Some(id) = draft.store.get(RUNNING_TEAMS, project)? {
        let Board { team, items, .. } = draft.board(&id)?;
        let is_same = items[&team.items[0]].title == request.objective.trim()
            && request.peer_profile.as_ref().is_none_or(|profile| *profile == team.peer_profile)
            && (request.test.is_none() || request.test == team.test_command)
            && request.budget.is_none_or(|budget| budget == team.budget);
        return match team.phase {
            Phase::Running if is_same => check_pins(home, &team).map(|()| team),
            Phase::Running => Err(invalid_state(
                format!("Team {id} is running with another objective, Peer profile, test command or budget"),
                format!(
                    "`maestro team budget` changes its budget. For the rest, wait for it, or run `maestro team stop {project} --emergency`"
                ),
            )),
            _ => Err(Problem::new(
                Code::TeamStopInProgress,
                format!("Team {id} is stopping"),
                "Try again in a moment",
            )),
        };
    }
    draft.enter(project)?;
    let root = draft.project.root.clone().ok_or_else(|| projects::unknown(project))?;
    let repository = Repository::around(&root)
        .filter(|it| it.root == root)
        .ok_or_else(|| not_a_repository(project.as_str()))?;
    let pack = Pack::of(home)?;
    let team = Team {
        id: TeamId { project: project.clone(), generation: draft.project.last.generation + 1 },
        phase: Phase::Running,
        hub: match &draft.caller.who {
            Who::Principal(route) => route.clone(),
            _ => Route::to_first_of(draft.config.settings().owners_addresses(), Trace::begin()),
        },
        base: String::new(),
        test_command: request
            .test
            .clone()
            .map_or_else(|| repository.test_command(), |test| Ok(Some(test)))?,
        budget: check_budget(request.budget.unwrap_or(draft.config.settings().teams.budget_usd))?,
        pack: pack.archive(home)?,
        peer_profile: request
            .peer_profile
            .clone()
            .unwrap_or(pack.profile_of(&Role::Peer(String::new())).into()),
        pins: Default::default(),
        seats: [Role::Supervisor, Role::Lead].map(|role| (role, Default::default())).into(),
        items: Vec::new(),
        started_at: draft.now,
        root,
    };
    for name in [pack.profile_of(&Role::Supervisor), pack.profile_of(&Role::Lead), &team.peer_profile] {
        ProfileFile::find(home, &team.root, name)?;
    }
    Ok(team)
}

/// Makes whatever of a team's worktrees is missing.
fn furnish(workshop: &Workshop, mut team: Team, checkout: Option<PathBuf>) -> Result<Team, Problem> {
    if team.items.is_empty() {
        team.base = workshop.current_branch(checkout.as_ref().unwrap_or(&team.root))?;
        Pack::hand_out(workshop.home(), &team.pack, &team.root)?;
    }
    team.seats.keys().try_for_each(|role| workshop.open(&team, role))?;
    Ok(team)
}

/// The pack as the generation began with it. Edits in the Hub reach only the next.
fn pinned_pack(home: &Home, team: &Team) -> Result<Pack, Problem> {
    let copy = Pack::copy_in(&team.root)?;
    let remedy = format!("The Hub copies {} there", Pack::archived(home, &team.pack).display());
    match files::read(&copy)? {
        _ if !copy.exists() => {
            Err(Problem::new(Code::SlpSnapshotMissing, format!("{} is missing", copy.display()), remedy))
        }
        text if digest(&text) != team.pack => Err(Problem::new(
            Code::SlpSnapshotChanged,
            format!("{} has been changed", copy.display()),
            remedy,
        )),
        text => Pack::parse(&copy, text),
    }
}

fn check_pins(home: &Home, team: &Team) -> Result<(), Problem> {
    pinned_pack(home, team)?;
    for (name, pinned) in &team.pins {
        if ProfileFile::find(home, &team.root, name)?.digest != *pinned {
            let message = format!("The profile `{name}` has been edited since team {} began", team.id);
            return Err(Problem::new(
                Code::SlpSnapshotChanged,
                message,
                "The Hub undoes the edit, or stops the team and starts it again",
            ));
        }
    }
    Ok(())
}

/// With no name, the generation's profile for Peers.
fn pin(home: &Home, team: &mut Team, name: Option<&str>) -> Result<ProfileFile, Problem> {
    let name = name.unwrap_or(&team.peer_profile).to_owned();
    ProfileFile::find(home, &team.root, &name)
        .inspect(|file| drop(team.pins.insert(name, file.digest.clone())))
}

fn seat(draft: &mut Draft, team: &mut Team, pack: &Pack, role: &Role, profile: &str) -> Result<(), Problem> {
    let home = &draft.config.home;
    let file = pin(home, team, Some(profile))?;
    draft.batch.put(PROFILES, &team.id.address(role), &prompts::profile(home, team, pack, role, file));
    team.seats.entry(role.clone()).or_default().profile = profile.into();
    Ok(())
}

/// A Peer can be named in full, as `status` shows it, or by the short name that opened it.
fn peer(team: &Team, name: &str) -> (Role, String) {
    let short = slug(name.trim().trim_start_matches("peer-"), 20);
    let named = Role::Peer(name.trim().into());
    let hashed =
        || Role::Peer(format!("peer-{short}-{}", &digest(format!("{}\0{short}", team.id.project))[..6]));
    (if team.seats.contains_key(&named) { named } else { hashed() }, short)
}

pub async fn add(ledger: Ledger, caller: Caller, request: AddWork) -> Outcome<Item> {
    with_git(
        ledger,
        caller,
        request,
        assign,
        |workshop, board, _| board.team.seats.keys().try_for_each(|role| workshop.open(&board.team, role)),
        |draft, board, _, ()| {
            let id = draft.next_work_id();
            draft.conclude(board, id, "")
        },
    )
    .await
}

fn assign(draft: &mut Draft, add: &AddWork) -> Result<Board, Problem> {
    let (role, mut board) = draft.my_board(None)?;
    let (peer, short) = add.to.as_deref().map(|name| peer(&board.team, name)).unzip();
    let (id, objective, acceptance) = (draft.next_work_id(), add.title.clone(), add.acceptance.clone());
    board.act(&role, Action::Add { id, objective, acceptance, peer: peer.clone(), parent: add.parent })?;
    if add.kind.is_some()
        || add.atomic_reason.is_some()
        || !add.blocked_by.is_empty()
        || short.as_deref() == Some("")
    {
        let message = "A team's item takes no --kind, --blocked-by or --atomic-reason, and a Peer's name needs a letter or digit";
        return Err(Problem::new(
            Code::InvalidArgument,
            message,
            "Put what the assignee must know in the objective",
        ));
    }
    let (Some(peer), Some(short), home) = (peer, short, &draft.config.home) else { return Ok(board) };
    check_pins(home, &board.team)?;
    match (board.team.seats[&peer].profile.as_str(), &add.profile) {
        ("", named) => {
            let own =
                Some(format!("peer-{short}")).filter(|own| ProfileFile::exists(home, &board.team.root, own));
            let profile = named.clone().or(own).unwrap_or(board.team.peer_profile.clone());
            let pack = pinned_pack(home, &board.team)?;
            seat(draft, &mut board.team, &pack, &peer, &profile)?;
        }
        (has, Some(named)) if has != named => {
            let message = format!("{peer} has the profile `{has}`, and cannot change it");
            return Err(Problem::new(
                Code::PeerProfileMismatch,
                message,
                "Leave out --profile, or name a new Peer",
            ));
        }
        _ => {}
    }
    Ok(board)
}
