//! Changing items: trees, dependencies and leases.

use std::collections::HashSet;

use maestro_protocols::tables::{LINKS, LIVE_DISPATCHES};
use maestro_protocols::work::operations::*;
use maestro_protocols::work::{Claim, EntryKind, Evidence, Item, Kind, Layer, Link, State, WorkId};
use maestro_protocols::{Code, Problem};

use super::{gates, sessions};
use crate::draft::invalid_state;
use crate::{Draft, Outcome, render};

const BLOCKER_LIMIT: usize = 1000;

impl Draft<'_> {
    /// An item that no team's rules govern.
    pub fn own_item(&self, id: WorkId) -> Result<Item, Problem> {
        let item = self.item(id)?;
        if item.team.is_some() {
            let remedy = format!("The Hub has its say with `maestro decide CHOICE --why REASON --work {id}`");
            return Err(Problem::new(
                Code::RoleForbidden,
                format!("{id} is a team's, and only its seats can change it"),
                remedy,
            ));
        }
        self.lapse(item)
    }

    pub fn unfinished(&self, id: WorkId) -> Result<Item, Problem> {
        match self.own_item(id)? {
            item if item.is_finished() => Err(invalid_state(
                format!("{id} is {}", item.state),
                "See `maestro ready`, or add a new item",
            )),
            item => Ok(item),
        }
    }

    fn link(&mut self, from: WorkId, link: Link, to: WorkId, is_linked: bool) {
        let key = ((self.project.name.clone(), from, link), to);
        if is_linked { self.batch.put(LINKS, &key, &()) } else { self.batch.delete(LINKS, &key) }
    }

    /// Fails if any of `blockers` waits for `id`. A parent waits for its children.
    fn refuse_cycle(&self, blockers: &[WorkId], id: WorkId) -> Result<(), Problem> {
        let mut seen = HashSet::new();
        for &blocker in blockers {
            let mut next = vec![blocker];
            while let Some(current) = next.pop() {
                if current == id {
                    let message = format!("That would be a cycle, since {blocker} cannot finish before {id}");
                    return Err(Problem::new(
                        Code::DependencyCycle,
                        message,
                        format!("See `maestro work show {blocker}`"),
                    ));
                }
                let item = self.item(current)?;
                if seen.insert(current) && !item.is_finished() {
                    next.extend(item.blocked_by);
                    next.extend(if item.unfinished_children > 0 {
                        self.linked(current, Link::Child)?
                    } else {
                        Vec::new()
                    });
                }
            }
        }
        Ok(())
    }

    fn add_blockers(&mut self, item: &mut Item, blockers: &[WorkId]) -> Result<(), Problem> {
        for &blocker in blockers {
            self.own_item(blocker)?;
            if item.blocked_by.contains(&blocker) {
                let message = format!("{} waits for {blocker} already", item.id);
                return Err(Problem::new(Code::Duplicate, message, "Name each blocker once"));
            } else if item.blocked_by.len() >= BLOCKER_LIMIT {
                return Err(Problem::new(
                    Code::TooLarge,
                    "An item can wait for 1,000 others at most",
                    "Group them under a parent",
                ));
            }
            item.blocked_by.push(blocker);
            self.link(blocker, Link::Dependant, item.id, true);
        }
        Ok(())
    }

    fn refuse_if_held(&self, item: &Item) -> Result<(), Problem> {
        match &item.holder {
            Some(holder) if *holder != self.session()? => {
                let remedy =
                    format!("See `maestro ready`, or run `maestro work reclaim {} --reason WHY`", item.id);
                Err(Problem::new(Code::LeaseHeld, format!("{} is held by {holder}", item.id), remedy))
            }
            _ => Ok(()),
        }
    }

    fn lease(&mut self, item: &mut Item, kind: EntryKind, body: &str) -> Result<(), Problem> {
        (item.state, item.holder, item.marks.failures) = (State::Active, Some(self.session()?), 0);
        self.be_present()?;
        self.log(item, kind, body)
    }

    fn claim(&mut self, id: WorkId, atomic_reason: Option<String>) -> Result<Item, Problem> {
        let mut item = self.unfinished(id)?;
        self.refuse_if_held(&item)?;
        if item.holder.is_none() {
            item.atomic_reason = atomic_reason.or(item.atomic_reason);
            gates::on_start(self, &item)?.map_or(Ok(()), Err)?;
            self.lease(&mut item, EntryKind::Start, "")?;
        }
        Ok(item)
    }

    /// Finishes an item, and tells those that were waiting for it.
    fn close(&mut self, item: &mut Item, state: State, body: &str) -> Result<(), Problem> {
        (item.state, item.holder) = (state, None);
        self.log(item, if state == State::Done { EntryKind::Done } else { EntryKind::Cancel }, body)?;
        item.dispatches.iter().for_each(|&dispatch| self.delete(LIVE_DISPATCHES, dispatch));
        if let Some(mut parent) = item.parent.map(|parent| self.item(parent)).transpose()? {
            parent.unfinished_children -= 1;
            parent.marks.is_researched |= (item.kind, state) == (Kind::Research, State::Done);
            self.save(&parent)?;
        }
        for dependant in self.linked(item.id, Link::Dependant)? {
            self.save(&self.item(dependant)?)?;
        }
        Ok(())
    }
}

pub fn add(draft: &mut Draft, add: AddWork) -> Outcome<Item> {
    if add.to.is_some() || add.profile.is_some() {
        let message = "Only a team's Lead assigns work to a Peer";
        return Err(Problem::new(
            Code::RoleForbidden,
            message,
            "Leave out --to and --profile, or run `maestro team start . OBJECTIVE`",
        ));
    }
    draft.enter_here()?;
    let mut item = Item {
        kind: add.kind.unwrap_or_default(),
        acceptance: add.acceptance,
        parent: add.parent,
        atomic_reason: add.atomic_reason,
        ..Item::new(draft.next_work_id(), &add.title, &draft.session()?, draft.now)
    };
    draft.add_blockers(&mut item, &add.blocked_by)?;
    if let Some(mut parent) = add.parent.map(|parent| draft.unfinished(parent)).transpose()? {
        draft.refuse_cycle(&add.blocked_by, parent.id)?;
        (parent.children, parent.unfinished_children) = (parent.children + 1, parent.unfinished_children + 1);
        draft.link(parent.id, Link::Child, item.id, true);
        draft.save(&parent)?;
    }
    draft.save(&item)?;
    Ok(render::shown(item, render::line))
}

pub fn note(draft: &mut Draft, NoteWork { id, body, rework, blocked }: NoteWork) -> Outcome<Item> {
    draft.enter_here()?;
    let (mut item, session) = (draft.own_item(id)?, draft.session()?);
    if rework || blocked {
        return Err(Problem::new(
            Code::RoleForbidden,
            "--rework and --blocked are for a team's seats",
            "Leave them out",
        ));
    }
    let marks = &mut item.marks;
    match body.split_once(':').map(|(label, _)| label.trim().to_lowercase()).as_deref() {
        Some("research") => marks.is_researched = true,
        Some("failed") => marks.failures += 1,
        Some("witness") if marks.witnesses.len() < 2 && !marks.witnesses.contains(&session) => {
            marks.witnesses.push(session)
        }
        Some("lesson") => draft.project.lessons.get_or_insert((0, draft.now)).0 += 1,
        Some("improved") => draft.project.lessons = None,
        _ => {}
    }
    draft.log(&mut item, EntryKind::Note, &body)?;
    Ok(render::shown(item, |_| format!("Noted on {id}.")))
}

pub fn start(draft: &mut Draft, StartWork { id, atomic_reason }: StartWork) -> Outcome<Item> {
    Ok(render::shown(draft.claim(id, atomic_reason)?, leased))
}

fn leased(item: &Item) -> String {
    let unnamed = item.holder.iter().filter(|holder| holder.starts_with(sessions::UNNAMED));
    let hint = unnamed.map(|holder| format!("\nTo go on as its holder, set MAESTRO_SESSION_ID={holder}"));
    render::line(item) + &hint.collect::<String>()
}

fn held(draft: &Draft, id: WorkId) -> Result<Item, Problem> {
    let unheld = || {
        Problem::new(
            Code::LeaseRequired,
            format!("Nobody holds {id}"),
            format!("`maestro work start {id}` takes it"),
        )
    };
    Some(draft.unfinished(id)?).filter(|item| item.holder.is_some()).ok_or_else(unheld)
}

pub fn release(draft: &mut Draft, ReleaseWork { id }: ReleaseWork) -> Outcome<Item> {
    let mut item = held(draft, id)?;
    draft.refuse_if_held(&item)?;
    (item.state, item.holder) = (State::Open, None);
    draft.log(&mut item, EntryKind::Release, "")?;
    Ok(render::shown(item, render::line))
}

pub fn reclaim(draft: &mut Draft, ReclaimWork { id, reason }: ReclaimWork) -> Outcome<Item> {
    let mut item = held(draft, id)?;
    let body = format!("from {}: {reason}", item.holder.take().unwrap_or_default());
    draft.lease(&mut item, EntryKind::Reclaim, &body)?;
    Ok(render::shown(item, leased))
}

pub fn finish(draft: &mut Draft, finish: FinishWork) -> Outcome<Item> {
    let mut item = draft.claim(finish.id, finish.atomic_reason)?;
    if item.unfinished_children > 0 {
        let message = format!("{} has {} unfinished children", item.id, item.unfinished_children);
        return Err(invalid_state(
            message,
            format!("Finish or cancel them first; `maestro work show {}` lists them", item.id),
        ));
    }
    let is_paired = finish.claim.len() == finish.proof.len();
    let pair = |(claim, proof): (String, String)| Claim {
        layer: Layer::named_in(&proof),
        claim: claim.trim().into(),
        proof,
    };
    let claims: Vec<_> = finish.claim.iter().cloned().zip(finish.proof.iter().cloned()).map(pair).collect();
    // With the proof gate off, what has no pair is still kept here.
    let words = finish
        .evidence
        .iter()
        .chain(finish.claim.iter().skip(claims.len()))
        .chain(finish.proof.iter().skip(claims.len()));
    let body = render::join(words, "\n");
    item.evidence = Evidence { text: finish.evidence, claims, candidate: finish.candidate };
    gates::on_finish(draft, &item, is_paired)?;
    draft.close(&mut item, State::Done, &body)?;
    Ok(render::shown(item, render::line))
}

pub fn cancel(draft: &mut Draft, CancelWork { id, reason }: CancelWork) -> Outcome<Item> {
    let (mut doomed, mut next) = (vec![draft.unfinished(id)?.id], 0);
    while let Some(&current) = doomed.get(next) {
        for child in draft.linked(current, Link::Child)? {
            doomed.extend((!draft.item(child)?.is_finished()).then_some(child));
        }
        next += 1;
    }
    for &id in doomed.iter().rev() {
        let mut item = draft.own_item(id)?;
        draft.refuse_if_held(&item)?;
        gates::on_cancel(draft, &item)?;
        draft.close(&mut item, State::Cancelled, &reason)?;
    }
    Ok(render::shown(draft.item(id)?, |_| format!("Cancelled {}.", render::join(&doomed, ", "))))
}

pub fn block(draft: &mut Draft, BlockWork { id, by }: BlockWork) -> Outcome<Item> {
    let mut item = draft.unfinished(id)?;
    by.iter().try_for_each(|&blocker| draft.unfinished(blocker).map(drop))?;
    draft.refuse_cycle(&by, id)?;
    draft.add_blockers(&mut item, &by)?;
    draft.log(&mut item, EntryKind::Block, &render::join(&by, ", "))?;
    Ok(render::shown(item, waits))
}

pub fn unblock(draft: &mut Draft, UnblockWork { id, by }: UnblockWork) -> Outcome<Item> {
    let mut item = draft.unfinished(id)?;
    for blocker in &by {
        let index = item.blocked_by.iter().position(|known| known == blocker).ok_or_else(|| {
            Problem::new(
                Code::NotFound,
                format!("{id} does not wait for {blocker}"),
                format!("See `maestro work show {id}`"),
            )
        })?;
        draft.link(item.blocked_by.remove(index), Link::Dependant, id, false);
    }
    draft.log(&mut item, EntryKind::Unblock, &render::join(&by, ", "))?;
    Ok(render::shown(item, waits))
}

fn waits(item: &Item) -> String {
    format!("{} waits for {}.", item.id, render::any_of(&item.blocked_by).unwrap_or("nothing".into()))
}
