//! Reading items. A listing costs what it returns, however many items there are.

use std::cmp::Reverse;

use maestro_config::Gate;
use maestro_protocols::Problem;
use maestro_protocols::operations::Shown;
use maestro_protocols::tables::STANDINGS;
use maestro_protocols::work::operations::{Detail, Gated, ListReady, ListWork, Ready, ShowWork, TraceWork};
use maestro_protocols::work::{Entry, Item, Standing, State, WorkId};

use super::gates;
use crate::{Draft, Outcome, overview, render};

const TRACE_LIMIT: usize = 10_000;

fn open_standings() -> impl Iterator<Item = Standing> {
    (0..8).map(|bits| Standing::Open {
        is_blocked: bits & 1 > 0,
        is_loose: bits & 2 > 0,
        lacks_research: bits & 4 > 0,
    })
}

pub fn show(draft: &mut Draft, ShowWork { id }: ShowWork) -> Outcome<Detail> {
    let item = draft.lapse(draft.item(id)?)?;
    Ok(render::shown(overview::detail(draft, item)?, render::detail))
}

pub fn trace(draft: &mut Draft, TraceWork { id }: TraceWork) -> Outcome<Vec<Entry>> {
    let (item, entries) = (draft.item(id)?, draft.entries(id, TRACE_LIMIT)?);
    let added = format!(
        "{}, {}: add: {}",
        render::ago(item.created_at),
        item.created_by,
        render::first_line(&item.title)
    );
    Ok(render::shown(entries, |entries| {
        render::join([added].into_iter().chain(entries.iter().map(render::entry)), "\n")
    }))
}

pub fn next_step(draft: &Draft, item: &Item) -> Result<String, Problem> {
    let id = item.id;
    Ok(match (item.state, gates::on_start(draft, item).unwrap_or_default()) {
        (State::Done | State::Cancelled, _) => "nothing; it is finished.".into(),
        (State::Open, Some(refusal)) => Problem::from(refusal).to_string(),
        (State::Open, None) => format!("`maestro work start {id}`"),
        _ => format!("its holder runs `maestro work done {id} --evidence TEXT`"),
    })
}

pub fn list(draft: &mut Draft, ListWork { state, all, page }: ListWork) -> Outcome<Vec<Item>> {
    let wants =
        |it: State| all || state.map_or(matches!(it, State::Open | State::Active), |wanted| wanted == it);
    let lists = open_standings().map(|open| (open, State::Open));
    let lists = lists.chain([(Standing::Done, State::Done), (Standing::Cancelled, State::Cancelled)]);
    let (limit, mut ids) = (page.limit.into(), Vec::new());
    ids.extend(draft.started()?.iter().filter(|item| wants(item.state)).map(|item| item.id));
    for (standing, _) in lists.filter(|(_, state)| wants(*state)) {
        ids.extend(
            draft
                .store
                .last_in(STANDINGS, &(draft.project.name.clone(), standing), limit)?
                .into_iter()
                .map(|(id, ())| id),
        );
    }
    ids.sort_unstable_by_key(|&id| Reverse(id));
    let items =
        ids.into_iter().take(limit).map(|id| draft.lapse(draft.item(id)?)).collect::<Result<_, _>>()?;
    Ok(Shown::list(items, render::line, "There is no such work. `maestro work add TITLE` adds some."))
}

pub fn ready(draft: &mut Draft, ListReady { page }: ListReady) -> Outcome<Ready> {
    let (limit, mut free, mut stuck) = (usize::from(page.limit), Vec::<WorkId>::new(), Vec::new());
    for standing in open_standings() {
        let ids = draft.store.first_in(STANDINGS, &(draft.project.name.clone(), standing), limit)?;
        let is_stuck = matches!(standing, Standing::Open { is_blocked, is_loose, lacks_research }
            if is_blocked || is_loose && draft.gates.is_on(Gate::Breakdown) || lacks_research && draft.gates.is_on(Gate::Research));
        if is_stuck { &mut stuck } else { &mut free }.extend(ids.into_iter().map(|(id, ())| id));
    }
    let mut items = draft.started()?;
    items.retain(|item| item.holder.is_none());
    for mut ids in [free, stuck] {
        ids.sort_unstable();
        items.extend(ids.into_iter().take(limit).map(|id| draft.item(id)).collect::<Result<Vec<_>, _>>()?);
    }
    items.sort_by_key(|item| item.id);
    let mut ready = Ready { works: Vec::new(), gated: Vec::new() };
    for item in items {
        match gates::on_start(draft, &item)? {
            None => ready.works.push(item),
            Some(refusal) => ready.gated.push(Gated {
                id: item.id,
                title: item.title,
                origin: refusal.origin,
                reason: refusal.reason,
            }),
        }
    }
    ready.works.truncate(limit);
    ready.gated.truncate(limit);
    Ok(render::shown(ready, |Ready { works, gated }| {
        let gated = gated.iter().map(|it| {
            format!("{} gated ({}: {}) {}", it.id, it.origin, it.reason, render::first_line(&it.title))
        });
        let none = works.is_empty().then(|| "Nothing is ready.".to_owned());
        render::join(none.into_iter().chain(works.iter().map(render::line)).chain(gated), "\n")
    }))
}
