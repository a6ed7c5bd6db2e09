//! Which of a project's sessions are live. A lease lasts as long as its session does.

use std::time::Duration;

use maestro_protocols::Problem;
use maestro_protocols::tables::{PRESENCES, STANDINGS};
use maestro_protocols::work::operations::ProjectView;
use maestro_protocols::work::{Item, Presence, Standing, State};
use maestro_runtime::{clock, process};

use crate::Draft;

/// How the name starts of a session that is one command.
pub const UNNAMED: &str = "anon-";
/// How long a session lasts when no process can vouch for it.
const TIME_TO_LIVE: Duration = Duration::from_hours(1);

impl Draft<'_> {
    pub fn session(&self) -> Result<String, Problem> {
        Ok(self.place()?.session.clone())
    }

    /// Notes that the caller's session is here, and if it is new, forgets those that have ended.
    pub fn be_present(&mut self) -> Result<(), Problem> {
        let place = self.place()?.clone();
        let before = self.get(PRESENCES, place.session.clone())?;
        let host = place.host.or(before.as_ref().and_then(|before| before.host));
        let mut presence = Presence { host, is_shared: false, seen_at: self.now };
        if let Some(before) = before.filter(|before| before.host == host) {
            presence.is_shared = before.is_shared;
        } else {
            for (other, theirs) in self.all(PRESENCES)? {
                if host.is_some() && theirs.host == host {
                    presence.is_shared = true;
                    self.put(PRESENCES, other, &Presence { is_shared: true, ..theirs });
                } else if clock::elapsed(theirs.seen_at, self.now) > TIME_TO_LIVE && !self.is_live(&theirs) {
                    self.delete(PRESENCES, other);
                }
            }
        }
        self.put(PRESENCES, place.session, &presence);
        Ok(())
    }

    fn is_live(&self, presence: &Presence) -> bool {
        let is_recent = clock::elapsed(presence.seen_at, self.now) < TIME_TO_LIVE;
        match presence.host.map(|host| (host, process::stamp(host.pid))) {
            Some((_, None)) => false,
            Some((host, Some(running))) => host == running && !presence.is_shared || is_recent,
            None => is_recent,
        }
    }

    pub fn live(&self, session: &str) -> Result<Option<Presence>, Problem> {
        Ok(self.get(PRESENCES, session.to_owned())?.filter(|presence| self.is_live(presence)))
    }

    /// The item as it stands now that a dead session's lease has lapsed.
    pub fn lapse(&self, mut item: Item) -> Result<Item, Problem> {
        if let Some(holder) = item.holder.as_ref().filter(|_| item.team.is_none())
            && self.live(holder)?.is_none()
        {
            (item.state, item.holder) = (State::Open, None);
        }
        Ok(item)
    }

    /// The items that were last started and not finished, whether or not their leases hold.
    pub fn started(&self) -> Result<Vec<Item>, Problem> {
        let ids =
            self.store.first_in(STANDINGS, &(self.project.name.clone(), Standing::Active), usize::MAX)?;
        ids.into_iter().map(|(id, ())| self.lapse(self.item(id)?)).collect()
    }
}

pub fn view(draft: &Draft) -> Result<ProjectView, Problem> {
    let (session, started, mut tally) = (draft.session()?, draft.started()?, draft.project.tally);
    let lapsed = started.iter().filter(|item| item.holder.is_none()).count() as u64;
    (tally.open, tally.active) = (tally.open + lapsed, tally.active - lapsed);
    let others = draft
        .all(PRESENCES)?
        .into_iter()
        .filter(|(other, presence)| *other != session && draft.is_live(presence));
    Ok(ProjectView {
        name: draft.project.name.clone(),
        tally,
        leases: started
            .iter()
            .filter(|item| item.holder.as_ref() == Some(&session))
            .map(|item| item.id)
            .collect(),
        peers: others.map(|(other, _)| other).collect(),
        session,
    })
}
