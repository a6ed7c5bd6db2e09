//! The Hub's actor. It is the channel on which seats are heard, and it carries out the second phase of a stop.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use maestro_protocols::Code;
use maestro_protocols::message::ChannelRequest;
use maestro_protocols::tables::{
    JOB_COMMANDS, PROCESSES, PROFILES, QUEUED_JOBS, RUNNING_TEAMS, SEAT_NEWS, TEAMS,
};
use maestro_protocols::work::team::{Phase, SeatId, SeatNews, Stop, Team, TeamId};
use maestro_runtime::store::Batch;
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Handle};

use super::workshop::Workshop;
use super::{prompts, view};
use crate::{Ledger, ledger};

/// How often to look whether a stopping team's processes have gone.
const RECHECK: Duration = Duration::from_millis(50);

pub struct Hub {
    ledger: Ledger,
    closing: HashSet<TeamId>,
}

impl Hub {
    pub fn spec(handle: &Handle<ChannelRequest>, ledger: &Ledger) -> ChildSpec {
        ChildSpec::from_parts("hub", handle, ledger.clone(), |ledger| {
            Ok(Self { ledger, closing: HashSet::new() })
        })
    }

    fn is_quiet(&self, team: &Team) -> Result<bool> {
        let store = &self.ledger.store;
        for seat in team.seats.keys().map(|role| team.id.address(role)) {
            if store.get(PROCESSES, &seat)?.is_some() || !store.first_in(QUEUED_JOBS, &seat, 1)?.is_empty() {
                return Ok(false);
            }
        }
        Ok(store.len(JOB_COMMANDS)? == 0 && view::working(store, &team.id)?.is_empty())
    }
}

async fn close(ledger: Ledger, team: Team, stop: Stop) -> Result<TeamId> {
    let id = team.id.clone();
    let workshop = Workshop::enter(&ledger.config, &id.project, Code::Busy).await?;
    let (_workshop, kept) = workshop.run(move |workshop| Ok(workshop.close(&team))).await?;
    let closed = ledger.write(ledger::runtime(), move |draft| {
        let mut board = draft.board(&id)?;
        if let Phase::Stopping(_) = std::mem::replace(&mut board.team.phase, Phase::Stopped(stop, kept)) {
            board.team.seats.keys().for_each(|role| draft.batch.delete(PROFILES, &id.address(role)));
            prompts::closing_report(&board)
                .into_iter()
                .for_each(|report| draft.tell_hub(&board.team, report));
            draft.keep_board(board)?;
        }
        Ok(id)
    });
    Ok(closed.await?)
}

impl Actor for Hub {
    type Request = ChannelRequest;
    /// A team that has been closed.
    type Event = TeamId;

    fn begin(&mut self, cx: &mut Context<Self>) -> Result<()> {
        cx.wake_on(self.ledger.team_changes.subscribe());
        Ok(())
    }

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        let mut notes = Vec::new();
        for (_, id) in self.ledger.store.first(RUNNING_TEAMS, usize::MAX)? {
            notes.push(id.to_string());
            if let Some(team) = self.ledger.store.get(TEAMS, &id)?.filter(|_| !self.closing.contains(&id))
                && let Phase::Stopping(stop) = team.phase.clone()
            {
                if self.is_quiet(&team)? {
                    self.closing.insert(id);
                    cx.expect(close(self.ledger.clone(), team, stop));
                } else {
                    cx.wake_by(Timestamp::now() + RECHECK);
                }
            }
        }
        cx.report().activity(if notes.is_empty() { "no teams".into() } else { notes.join(", ") });
        Ok(())
    }

    fn request(&mut self, request: ChannelRequest, _: &mut Context<Self>) -> Result<()> {
        match request {
            ChannelRequest::Send(delivery, reply) => {
                // The turn's key makes a second delivery harmless.
                if let Some((seat, receipt)) = SeatId::at(&delivery.route.to).zip(delivery.route.answers) {
                    let news = SeatNews::Said {
                        turn: receipt.key,
                        text: delivery.part.plain,
                        problem: delivery.problem,
                    };
                    self.ledger.store.write(Batch::of(|batch| batch.append(SEAT_NEWS, &(seat, news))))?;
                }
                let _ = reply.send(Ok(()));
            }
            ChannelRequest::Show(..) => self.ledger.team_changes.send_replace(()),
        }
        Ok(())
    }

    fn event(&mut self, closed: TeamId, _: &mut Context<Self>) -> Result<()> {
        self.closing.remove(&closed);
        Ok(())
    }
}
