use fastrand::Rng;
use maestro_protocols::message::{Audience, Route};
use maestro_protocols::work::ProjectId;
use maestro_protocols::work::team::{SeatNews, TeamId};
use maestro_protocols::{Trace, Usd};

use super::*;

const LEADS: WorkId = WorkId(1);
const PEERS: WorkId = WorkId(2);

fn peer(name: &str) -> Role {
    Role::Peer(format!("peer-{name}"))
}

fn roles() -> [Role; 5] {
    [Role::Hub, Role::Supervisor, Role::Lead, peer("a"), peer("b")]
}

fn add(board: &Board, peer: Option<Role>) -> Action {
    Action::Add {
        id: WorkId(board.items.len() as u64 + 1),
        objective: "do".into(),
        acceptance: None,
        peer,
        parent: None,
    }
}

fn note(id: WorkId, flag: Option<Flag>) -> Action {
    Action::Note(id, "words".into(), flag)
}

/// The Lead holds w1, and has given w2 to one Peer and w3 to another.
fn started() -> Board {
    let team = Team {
        id: TeamId { project: ProjectId::named("shop"), generation: 1 },
        phase: Phase::Running,
        hub: Route::new("terminal:main".parse().unwrap(), Audience::Direct, Trace::begin()),
        root: "/shop".into(),
        base: "main".into(),
        test_command: None,
        budget: Usd(1.0),
        pack: String::new(),
        peer_profile: String::new(),
        pins: BTreeMap::new(),
        seats: [Role::Supervisor, Role::Lead].map(|role| (role, Default::default())).into(),
        items: Vec::new(),
        started_at: Timestamp::UNIX_EPOCH,
    };
    let mut board = Board { team, items: BTreeMap::new(), now: Timestamp::UNIX_EPOCH, effects: Vec::new() };
    board.act(&Role::Hub, add(&board, None)).unwrap();
    board.act(&Role::Lead, Action::Take(LEADS)).unwrap();
    ["a", "b"].iter().for_each(|name| board.act(&Role::Lead, add(&board, Some(peer(name)))).unwrap());
    board
}

fn end_turn(board: &mut Board, role: &Role) {
    if let Some(turn) = board.team.seats.get(role).map(|seat| seat.turn_key()) {
        board.hear(role, SeatNews::Said { turn, text: "done".into(), problem: None });
    }
}

/// Who is woken and why, and what the runtime notes, since the last call.
fn news(board: &mut Board) -> Vec<String> {
    let spell = |effect| match effect {
        Effect::Turn(role, mail) => {
            Some(format!("{role} {}", render::join(mail.iter().map(|wake| wake.cause), "+")))
        }
        Effect::TellHub(cause, ..) => Some(format!("hub {cause}")),
        Effect::Record(id, _, entry) => {
            entry.flag.filter(|_| entry.actor == RUNTIME).map(|flag| format!("{id} {flag}"))
        }
    };
    board.effects.drain(..).filter_map(spell).collect()
}

#[test]
fn each_operation_is_open_to_exactly_its_roles() {
    let open = started();
    let mut active = open.clone();
    active.act(&peer("a"), Action::Take(PEERS)).unwrap();
    let mut returned = active.clone();
    returned.act(&peer("a"), Action::Return(PEERS, "done".into())).unwrap();
    let stop = |is_emergency| Action::Stop { reason: None, is_emergency };
    let cases = [
        (&open, add(&open, None), "supervisor lead"),
        (&open, add(&open, Some(peer("c"))), "lead"),
        (&open, Action::Take(PEERS), "peer-a"),
        (&open, note(PEERS, None), "supervisor lead peer-a"),
        (&open, note(LEADS, Some(Flag::Blocked)), "supervisor lead"),
        (&active, Action::Return(PEERS, "done".into()), "peer-a"),
        (&active, Action::Return(LEADS, "done".into()), "lead"),
        (&returned, note(PEERS, Some(Flag::Rework)), "lead"),
        (&returned, Action::Accept(PEERS, Outcome::Accepted), "lead"),
        (&returned, Action::Accept(LEADS, Outcome::Cancelled), "supervisor"),
        (&open, Action::Decide(None, "so".into()), "hub supervisor lead"),
        (&open, stop(false), "supervisor"),
        (&open, stop(true), "hub"),
    ];
    for (board, action, expected) in cases {
        let is_open = |role: &Role| {
            board.clone().act(role, action.clone()).err().is_none_or(|it| it.code != Code::RoleForbidden)
        };
        assert_eq!(render::join(roles().into_iter().filter(is_open), " "), expected, "{action:?}");
    }
}

#[test]
fn a_grant_is_for_one_retake_of_one_return() {
    let (mut board, a) = (started(), peer("a"));
    let (take, hand_in) = (Action::Take(PEERS), Action::Return(PEERS, "done".into()));
    let rework = note(PEERS, Some(Flag::Rework));
    let steps = [
        (&Role::Lead, &rework, Some(Code::InvalidState)),
        (&a, &take, None),
        (&Role::Lead, &Action::Accept(PEERS, Outcome::Cancelled), Some(Code::InvalidState)),
        (&a, &hand_in, None),
        (&a, &take, Some(Code::ReworkRequired)),
        (&Role::Lead, &rework, None),
        (&Role::Lead, &rework, Some(Code::ReworkAlreadyGranted)),
        (&a, &take, None),
        (&a, &hand_in, None),
        (&a, &take, Some(Code::ReworkRequired)),
        (&Role::Lead, &rework, None),
        (&Role::Lead, &Action::Accept(PEERS, Outcome::Accepted), None),
        (&a, &take, Some(Code::InvalidState)),
        (&a, &Action::Take(WorkId(9)), Some(Code::NotFound)),
        (&Role::Supervisor, &Action::Stop { reason: None, is_emergency: false }, Some(Code::TeamUnfinished)),
        (&Role::Hub, &Action::Stop { reason: None, is_emergency: true }, None),
        (&Role::Lead, &note(LEADS, None), Some(Code::TeamStopInProgress)),
    ];
    for (number, (role, action, expected)) in steps.into_iter().enumerate() {
        assert_eq!(
            board.act(role, action.clone()).err().map(|problem| problem.code),
            expected,
            "step {number}"
        );
    }
    let abandoned = board.items.values().map(|item| (item.state, terms(item).abandoned.is_some()));
    assert_eq!(
        abandoned.collect::<Vec<_>>(),
        [(State::Active, true), (State::Done, false), (State::Open, true)]
    );
}

#[test]
fn a_silent_seat_is_nudged_once_and_then_raised_as_far_as_the_hub_whose_word_comes_back_down() {
    let mut board = started();
    end_turn(&mut board, &Role::Lead);
    news(&mut board);
    for (role, above) in [(peer("a"), "lead"), (Role::Lead, "supervisor"), (Role::Supervisor, "hub")] {
        end_turn(&mut board, &role);
        assert_eq!(news(&mut board), ["w2 stall:silence".into(), format!("{role} stalled")]);
        end_turn(&mut board, &role);
        assert_eq!(news(&mut board), ["w2 blocked".into(), format!("{above} blocked")]);
    }
    board.act(&Role::Hub, Action::Decide(Some(PEERS), "go".into())).unwrap();
    board.act(&Role::Supervisor, note(PEERS, None)).unwrap();
    board.act(&Role::Lead, note(PEERS, None)).unwrap();
    assert_eq!(news(&mut board), ["supervisor decided", "lead note", "peer-a note"]);
}

#[test]
fn a_refusal_is_noted_once_and_raised_unless_the_seat_finds_another_way() {
    let mut board = started();
    end_turn(&mut board, &Role::Lead);
    news(&mut board);
    for role in [peer("a"), peer("a"), peer("b")] {
        board.hear(&role, SeatNews::Refused("`curl`".into()));
    }
    board.act(&peer("b"), Action::Take(WorkId(3))).unwrap();
    board.act(&peer("b"), Action::Return(WorkId(3), "done".into())).unwrap();
    end_turn(&mut board, &peer("b"));
    end_turn(&mut board, &peer("a"));
    assert_eq!(news(&mut board), ["w2 stall:dialog", "w3 stall:dialog", "lead returned", "w2 blocked"]);
}

fn random_action(board: &Board, random: &mut Rng) -> Action {
    let id = WorkId(random.u64(1..=board.items.len() as u64 + 1));
    match random.u8(..40) {
        0 => add(board, random.choice([None, Some(peer("a")), Some(peer("b"))]).unwrap()),
        1..10 => Action::Take(id),
        10..18 => Action::Return(id, "done".into()),
        18..26 => Action::Accept(id, random.choice([Outcome::Accepted, Outcome::Cancelled]).unwrap()),
        26..34 => note(id, random.choice([None, Some(Flag::Rework), Some(Flag::Blocked)]).unwrap()),
        34..38 => Action::Decide(Some(id), "so".into()),
        _ => Action::Stop { reason: None, is_emergency: random.u8(..20) == 0 },
    }
}

#[test]
fn whatever_anyone_tries_the_ledger_stays_lawful_and_somebody_has_the_ball() {
    let mut finished = 0;
    for seed in 0..200 {
        let (mut board, mut random) = (started(), Rng::with_seed(seed));
        for _ in 0..1500 {
            board.effects.clear();
            let (before, role) = (board.clone(), random.choice(roles()).unwrap());
            match random.u8(..10) {
                0..3 => end_turn(&mut board, &role),
                3 => board.hear(&role, SeatNews::Refused("it".into())),
                _ if board.act(&role, random_action(&board, &mut random)).is_err() => {
                    assert_eq!(board, before, "seed {seed}")
                }
                _ => {}
            }
            for (old, new) in before.items.values().zip(board.items.values()) {
                let (was, is) = (terms(old), terms(new));
                let is_lawful = match (old.state, new.state) {
                    (from, to) if from == to => true,
                    (State::Open, State::Active) | (State::Active, State::Returned) => {
                        role == was.assigned_to
                    }
                    (State::Returned, State::Active) => role == was.assigned_to && was.is_rework_granted,
                    (State::Open, State::Done) => {
                        role == was.assigned_to.above() && is.outcome == Some(Outcome::Cancelled)
                    }
                    (State::Returned, State::Done) => role == was.assigned_to.above(),
                    _ => false,
                };
                assert!(
                    is_lawful && (&old.title, &was.assigned_to) == (&new.title, &is.assigned_to),
                    "seed {seed}: {old:?} to {new:?}"
                );
                assert_eq!(new.holder, (new.state == State::Active).then(|| is.assigned_to.to_string()));
                let unfinished = board.children(new.id).filter(|child| !child.is_finished()).count();
                assert!(
                    unfinished == new.unfinished_children as usize && (unfinished == 0 || !new.is_finished())
                );
            }
            if board.team.phase != Phase::Running {
                assert!(
                    board.items.values().all(|item| item.is_finished() != terms(item).abandoned.is_some())
                );
                finished += usize::from(board.items.values().all(Item::is_finished));
                break;
            }
            let is_anyone_busy = board.team.seats.values().any(|seat| seat.is_busy);
            assert!(is_anyone_busy || board.is_blocked(&Role::Supervisor), "seed {seed}: {board:#?}");
            assert!(board.team.seats.values().all(|seat| seat.is_busy || seat.mail.is_empty()));
        }
    }
    assert!(finished > 10, "only {finished} runs reached the end");
}
