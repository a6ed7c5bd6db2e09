//! The samples of the ledger's records.

use maestro_protocols::caller::Effect;
use maestro_protocols::frame::Json;
use maestro_protocols::job::ProcessStamp;
use maestro_protocols::message::Route;
use maestro_protocols::record::Key;
use maestro_protocols::work::records::*;
use maestro_protocols::work::team::*;
use maestro_protocols::work::*;
use maestro_protocols::{JobId, MessageKey, Usd};

use super::{Samples, at};

fn some(text: &str) -> Option<String> {
    Some(text.into())
}

pub fn add(samples: &mut Samples, route: &Route) {
    let (project, peer) = (ProjectId::named("shop"), Role::Peer("peer-a".into()));
    let (id, stop) = (
        TeamId { project: project.clone(), generation: 2 },
        Stop { by: Role::Hub, reason: some("reason"), at: at(1) },
    );
    let last = Counters { work: 1, decision: 2, dispatch: 3, term: 4, generation: 5 };
    let tally = Tally { open: 6, active: 7, returned: 8, done: 9, cancelled: 10 };
    samples.record(
        "project",
        Project {
            name: project.clone(),
            root: Some("/root".into()),
            last,
            tally,
            lessons: Some((11, at(1))),
        },
    );
    let terms = Terms {
        generation: 6,
        assigned_to: peer.clone(),
        current_return: some("return"),
        return_revision: 7,
        is_rework_granted: true,
        blocked: vec![Role::Lead],
        outcome: Some(Outcome::Cancelled),
        accepted_by: Some(Role::Supervisor),
        abandoned: Some(stop.clone()),
    };
    let claims = vec![Claim { claim: "claim".into(), proof: "proof".into(), layer: Some(Layer::Journey) }];
    let item = Item {
        kind: Kind::Research,
        state: State::Cancelled,
        acceptance: some("acceptance"),
        parent: Some(WorkId(2)),
        children: 1,
        unfinished_children: 2,
        blocked_by: vec![WorkId(3)],
        atomic_reason: some("atomic"),
        holder: some("holder"),
        evidence: Evidence { text: some("evidence"), claims, candidate: some("commit") },
        marks: Marks {
            is_researched: true,
            witnesses: vec!["witness".into()],
            failures: 3,
            unsealed_round: Some(4),
        },
        dispatches: vec![DispatchId(1)],
        entries: 5,
        updated_at: at(3),
        team: Some(terms),
        ..Item::new(WorkId(1), "title", "creator", at(2))
    };
    samples.record("item", item);
    samples.record(
        "entry",
        Entry {
            at: at(1),
            actor: "actor".into(),
            kind: EntryKind::Dispatch,
            flag: Some(Flag::Dialog),
            body: "body".into(),
        },
    );
    samples.record(
        "presence",
        Presence { host: Some(ProcessStamp { pid: 1, started: 2 }), is_shared: true, seen_at: at(1) },
    );
    samples
        .record("document", Document { project: project.clone(), subject: Subject::Bundle("name".into()) });
    samples.record(
        "effect",
        Effect { operation: "operation".into(), output: Json::of(&()), summary: "summary".into() },
    );
    samples.record(
        "term",
        Term { id: TermId(1), name: "name".into(), definition: "definition".into(), work: Some(WorkId(2)) },
    );
    let (state, texts) = (BundleState::Archived, vec![("file".into(), "text".into())]);
    samples.record(
        "bundle",
        Bundle {
            id: "id".into(),
            state,
            directory: "/here".into(),
            work: vec![WorkId(1)],
            texts,
            updated_at: at(1),
        },
    );
    let decision = Decision {
        id: DecisionId(1),
        text: "text".into(),
        rationale: some("rationale"),
        state: DecisionState::Superseded,
        parent: Some(DecisionId(2)),
        work: "shop:w1".parse().ok(),
        supersedes: Some(DecisionId(3)),
        superseded_by: Some(DecisionId(4)),
        needs_owner: true,
        scope: Some(Scope::CrossTeam),
        generation: Some(5),
        by: "by".into(),
        at: at(1),
    };
    samples.record("decision", decision);
    let dispatch = Dispatch {
        id: DispatchId(1),
        work: WorkId(2),
        round: 3,
        contract: Contract {
            objective: "objective".into(),
            owned_scope: "owned".into(),
            excluded_scope: "excluded".into(),
            mutation: "mutation".into(),
            stop_condition: "stop".into(),
            lane: Lane::Shadow,
            evidence_required: "evidence".into(),
            pane: "pane".into(),
            target_session: some("target"),
        },
        state: DispatchState::Cancelled,
        opened_by: "opener".into(),
        opened_at: at(1),
        claimed_by: some("claimant"),
        holder: some("holder"),
        handback: Some(Handback {
            status: HandbackStatus::CouncilRequest,
            claim: "claim".into(),
            proof: "proof".into(),
            assumptions: "assumptions".into(),
            residual_risks: "risks".into(),
            incidental_findings: "findings".into(),
            candidate: some("commit"),
            request: some("request"),
        }),
        returned_at: Some(at(2)),
    };
    samples.record("dispatch", dispatch);
    let seat = Seat {
        profile: "profile".into(),
        mail: vec![Wake {
            from: Some(Role::Lead),
            item: WorkId(2),
            state: State::Returned,
            cause: Cause::Stalled,
            line: "line".into(),
        }],
        turns: 3,
        is_busy: true,
        is_nudged: false,
        refused: some("refused"),
        failure: some("failure"),
        last_words: "words".into(),
    };
    let team = Team {
        id: id.clone(),
        phase: Phase::Stopped(stop, vec!["kept".into()]),
        hub: route.clone(),
        root: "/root".into(),
        base: "base".into(),
        test_command: some("test"),
        budget: Usd(1.5),
        pack: "pack".into(),
        peer_profile: "peer".into(),
        pins: [("name".into(), "digest".into())].into(),
        seats: [(peer.clone(), seat)].into(),
        items: vec![WorkId(1)],
        started_at: at(2),
    };
    samples.record("team", team);
    let profile = Profile {
        mandate: "mandate".into(),
        model: some("model"),
        effort: some("effort"),
        max_context_tokens: Some(1),
        directory: "/here".into(),
        tools: vec!["tool".into()],
        commands: Some(vec!["command".into()]),
        environment: vec![("name".into(), "value".into())],
        stale_locks: vec!["/lock".into()],
    };
    samples.record("profile", profile);
    let news = SeatNews::Said { turn: MessageKey("1".into()), text: "text".into(), problem: None };
    samples.record("seat news", (SeatId { team: id, role: peer }, news));

    let standing = Standing::Open { is_blocked: true, is_loose: false, lacks_research: false };
    let keys = [
        ("key of a standing", ((project.clone(), standing), WorkId(10)).to_key()),
        ("key of a link", ((project, WorkId(1), Link::Dependant), WorkId(2)).to_key()),
        ("key of an effect", (JobId(1), (2u128, 3u32)).to_key()),
    ];
    samples.0.extend(keys.map(|(name, bytes)| (name.into(), bytes)));
}
