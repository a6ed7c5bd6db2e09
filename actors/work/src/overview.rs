//! `status`: what the caller may see of teams and of the project that they are in.

use maestro_protocols::caller::Who;
use maestro_protocols::tables::{LINKS, RUNNING_TEAMS};
use maestro_protocols::work::operations::{Detail, GetOverview, Overview, ProjectView};
use maestro_protocols::work::team::{Role, TeamId};
use maestro_protocols::work::{Item, Link, WorkId, WorkRef};
use maestro_protocols::{Code, Problem};

use crate::team::{self, Board};
use crate::{Draft, Outcome, render, solo};

const HISTORY_SHOWN: usize = 40;

pub fn show(draft: &mut Draft, GetOverview { id, all }: GetOverview) -> Outcome<Overview> {
    let (mut overview, mut texts) = (Overview::default(), Vec::new());
    let (role, teams) = match draft.caller.who.clone() {
        Who::Seat(seat) => (seat.role, vec![seat.team]),
        _ => {
            (Role::Hub, draft.store.first(RUNNING_TEAMS, usize::MAX)?.into_iter().map(|(_, id)| id).collect())
        }
    };
    if let Some(work) = id {
        let item = match &teams[..] {
            [team] if role != Role::Hub => draft.board(team)?.item_for(&role, work.id)?.clone(),
            _ => draft.locate(&work)?,
        };
        let detail = render::shown(detail(draft, item)?, render::detail);
        return Ok(render::shown(Overview { item: Some(detail.data), ..overview }, |_| detail.text));
    }

    let mut teams = teams;
    if role == Role::Hub {
        if draft.try_enter_here()? {
            let view = render::shown(solo::sessions::view(draft)?, describe);
            overview.project = Some(view.data);
            texts.push(view.text);
        }
        // In a chat there is no directory to go by, so every project's latest team is shown.
        let projects =
            if draft.caller.place.is_some() { vec![draft.project.clone()] } else { draft.registered()? };
        let latest =
            projects.into_iter().map(|it| TeamId { project: it.name, generation: it.last.generation });
        teams.extend(latest.filter(|team| team.generation > 0 && !teams.contains(team)).collect::<Vec<_>>());
    }
    for team in teams {
        let board = draft.board(&team)?;
        let view = team::view(draft, &board, &role, all)?;
        overview.teams.push(view.data);
        texts.push(view.text);
    }
    if texts.is_empty() && draft.caller.place.is_none() {
        texts.push("No team has been started.".into());
    }
    Ok(render::shown(overview, |_| texts.join("\n\n")))
}

pub fn detail(draft: &mut Draft, item: Item) -> Result<Detail, Problem> {
    let (child_ids, next_step) = match &item.team {
        Some(terms) => {
            let board =
                draft.board(&TeamId { project: draft.project.name.clone(), generation: terms.generation })?;
            (board.children(item.id).map(|child| child.id).collect(), Board::next_step(&board, &item))
        }
        None => (draft.linked(item.id, Link::Child)?, solo::next_step(draft, &item)?),
    };
    Ok(Detail { history: draft.entries(item.id, HISTORY_SHOWN)?, item, child_ids, next_step })
}

fn describe(ProjectView { name, tally, session, leases, peers }: &ProjectView) -> String {
    let heading = format!(
        "Project {name}: {} open, {} active, {} done, {} cancelled",
        tally.open, tally.active, tally.done, tally.cancelled
    );
    let session = (!session.starts_with(solo::sessions::UNNAMED)).then(|| session.clone());
    render::facts(
        heading,
        [("session", session), ("holding", render::any_of(leases)), ("also here", render::any_of(peers))],
    )
}

impl Draft<'_> {
    pub fn linked(&self, id: WorkId, link: Link) -> Result<Vec<WorkId>, Problem> {
        let links = self.store.first_in(LINKS, &(self.project.name.clone(), id, link), usize::MAX)?;
        Ok(links.into_iter().map(|(other, ())| other).collect())
    }

    /// Enters the project of an item that the Hub names: the one given, the current one, or the one whose running team has it.
    pub fn locate(&mut self, work: &WorkRef) -> Result<Item, Problem> {
        if let Some(project) = &work.project {
            self.enter(project)?;
            return self.item(work.id);
        } else if self.try_enter_here()? && work.id.0 <= self.project.last.work {
            return self.item(work.id);
        }
        let mut teams = Vec::new();
        for (project, team) in self.store.first(RUNNING_TEAMS, usize::MAX)? {
            if self.team(&team)?.items.contains(&work.id) {
                teams.push(project);
            }
        }
        match &teams[..] {
            [] => {
                let message = format!("There is no {work} here, or in any running team");
                Err(Problem::new(
                    Code::NotFound,
                    message,
                    "See `maestro status`, and write TEAM:ID for a team that has stopped",
                ))
            }
            [project] => self.enter(project).and_then(|()| self.item(work.id)),
            several => {
                let names = render::join(several.iter().map(|project| format!("{project}:{work}")), " or ");
                Err(Problem::new(
                    Code::AmbiguousWork,
                    format!("Several teams have a {work}"),
                    format!("Write {names}"),
                ))
            }
        }
    }
}
