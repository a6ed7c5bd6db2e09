//! One transaction on one project's records. A look-up sees what it has written, and a listing does not.

use jiff::Timestamp;
use maestro_config::{Config, Gates};
use maestro_protocols::caller::Caller;
use maestro_protocols::record::{Key, Record, Table};
use maestro_protocols::tables::{ACTIONS, DOCUMENTS, ENTRIES, ITEMS, PROJECTS, STANDINGS};
use maestro_protocols::work::{Document, Entry, EntryKind, Item, Project, ProjectId, Subject, WorkId};
use maestro_protocols::{Code, Problem};
use maestro_runtime::store::{Batch, Store};

use crate::solo::gates;
use crate::{Ledger, projects};

/// A table of each project's own rows.
pub type Rows<K, V> = Table<(ProjectId, K), V>;

pub struct Draft<'a> {
    pub config: &'a Config,
    pub store: &'a Store,
    pub caller: Caller,
    pub now: Timestamp,
    pub batch: Batch,
    /// The Hub's, until another is entered.
    pub project: Project,
    pub gates: Gates,
    pub has_changed_a_team: bool,
    pub has_changed_the_backlog: bool,
}

impl<'a> Draft<'a> {
    pub fn new(Ledger { config, store, .. }: &'a Ledger, caller: Caller) -> Result<Self, Problem> {
        Ok(Self {
            project: Self::hub_project(store)?,
            config,
            store,
            caller,
            now: Timestamp::now(),
            batch: Batch::default(),
            gates: Gates::default(),
            has_changed_a_team: false,
            has_changed_the_backlog: false,
        })
    }

    pub fn hub_project(store: &Store) -> Result<Project, Problem> {
        Ok(store.get(PROJECTS, &ProjectId::hub())?.unwrap_or_else(|| projects::new(ProjectId::hub(), None)))
    }

    /// The project that is left keeps its changes only if `keep` has been called.
    pub fn enter(&mut self, name: &ProjectId) -> Result<(), Problem> {
        self.project =
            self.store.get_after(&self.batch, PROJECTS, name)?.ok_or_else(|| projects::unknown(name))?;
        Ok(())
    }

    pub fn keep(&mut self) {
        self.batch.put(PROJECTS, &self.project.name, &self.project);
    }

    pub fn finish(mut self) -> Result<Batch, Problem> {
        if self.store.get_after(&self.batch, PROJECTS, &self.project.name)?.as_ref() != Some(&self.project) {
            self.keep();
        }
        Ok(self.batch)
    }

    fn key<K>(&self, key: K) -> (ProjectId, K) {
        (self.project.name.clone(), key)
    }

    pub fn get<K: Key, V: Record>(&self, table: Rows<K, V>, key: K) -> Result<Option<V>, Problem> {
        Ok(self.store.get_after(&self.batch, table, &self.key(key))?)
    }

    /// `listing` is the command that shows what there is.
    pub fn need<K: Key + ToString, V: Record>(
        &self,
        table: Rows<K, V>,
        key: K,
        listing: &str,
    ) -> Result<V, Problem> {
        let name = key.to_string();
        self.get(table, key)?.ok_or_else(|| {
            let message = format!("There is no {name} in the project {}", self.project.name);
            Problem::new(Code::NotFound, message, format!("See `maestro {listing}`"))
        })
    }

    pub fn put<K: Key, V: Record>(&mut self, table: Rows<K, V>, key: K, value: &V) {
        self.batch.put(table, &self.key(key), value);
    }

    pub fn delete<K: Key, V>(&mut self, table: Rows<K, V>, key: K) {
        self.batch.delete(table, &self.key(key));
    }

    pub fn all<K: Key, V: Record>(&self, table: Rows<K, V>) -> Result<Vec<(K, V)>, Problem> {
        Ok(self.store.first_in(table, &self.project.name, usize::MAX)?)
    }

    pub fn next_work_id(&self) -> WorkId {
        WorkId(self.project.last.work + 1)
    }

    pub fn item(&self, id: WorkId) -> Result<Item, Problem> {
        self.need(ITEMS, id, "work list --all")
    }

    /// Stores an item, and keeps the tally and the lists in step with it.
    pub fn save(&mut self, item: &Item) -> Result<(), Problem> {
        let before = self.get(ITEMS, item.id)?;
        if before.is_none() {
            self.project.last.work = item.id.0;
            self.index(Subject::Work(item.id));
        }
        self.put(ITEMS, item.id, item);
        if let Some(action) = &item.action {
            before
                .and_then(|before| before.action)
                .inspect(|before| self.batch.delete(ACTIONS, &before.rank(item.id)));
            self.batch.put(ACTIONS, &action.rank(item.id), &());
            self.has_changed_the_backlog = true;
        } else if item.team.is_none() {
            if let Some(before) = &before {
                *self.project.tally.of(before.state) -= 1;
                for is_blocked in [false, true] {
                    self.batch.delete(STANDINGS, &(self.key(gates::standing(before, is_blocked)), item.id));
                }
            }
            *self.project.tally.of(item.state) += 1;
            let standing = gates::standing(item, !self.blockers(item)?.is_empty());
            self.batch.put(STANDINGS, &(self.key(standing), item.id), &());
        }
        Ok(())
    }

    /// Those that are unfinished. A cancelled blocker blocks nothing.
    pub fn blockers(&self, item: &Item) -> Result<Vec<WorkId>, Problem> {
        let blockers = item.blocked_by.iter().map(|&id| self.item(id)).collect::<Result<Vec<_>, _>>()?;
        Ok(blockers.iter().filter(|blocker| !blocker.is_finished()).map(|blocker| blocker.id).collect())
    }

    /// Saves an item with an entry by the caller's session.
    pub fn log(&mut self, item: &mut Item, kind: EntryKind, body: &str) -> Result<(), Problem> {
        self.log_as(self.session()?, item, kind, body)
    }

    pub fn log_as(
        &mut self,
        actor: String,
        item: &mut Item,
        kind: EntryKind,
        body: &str,
    ) -> Result<(), Problem> {
        let entry = Entry { at: self.now, actor, kind, flag: None, body: body.trim().into() };
        (item.entries, item.updated_at) = (item.entries + 1, self.now);
        self.add_entry(item.id, item.entries, &entry);
        self.save(item)
    }

    pub fn add_entry(&mut self, id: WorkId, number: u32, entry: &Entry) {
        self.batch.put(ENTRIES, &(self.key(id), number), entry);
        if !entry.body.is_empty() {
            self.index(Subject::Entry(id, number));
        }
    }

    /// The latest, oldest first.
    pub fn entries(&self, id: WorkId, limit: usize) -> Result<Vec<Entry>, Problem> {
        Ok(self
            .store
            .last_in(ENTRIES, &self.key(id), limit)?
            .into_iter()
            .rev()
            .map(|(_, entry)| entry)
            .collect())
    }

    pub fn index(&mut self, subject: Subject) {
        self.batch.append(DOCUMENTS, &Document { project: self.project.name.clone(), subject });
    }
}

pub fn invalid_state(message: String, remedy: impl Into<String>) -> Problem {
    Problem::new(Code::InvalidState, message, remedy)
}
