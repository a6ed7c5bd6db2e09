//! Looks after the store as a whole: verifies it and backs it up in the daemon, and exports and
//! restores backups outside it.

mod schema;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use maestro_config::Home;
use maestro_protocols::maintenance::{BackUpStore, Backup, Restored, Verdict, VerifyStore};
use maestro_protocols::tables::{PROCESSES, RESTORED_AT};
use maestro_protocols::{Code, Problem};
use maestro_runtime::Router;
use maestro_runtime::store::{self, Batch, Extent, Store};

use self::schema::Schema;

/// What the owner must do after a restore.
pub const REVIEW: &str = "Jobs and replies that were pending in it may have been dealt with since, so they are held \
                          for review: see `maestro job list --state dead` and `maestro outbox list`";

pub fn route(router: &mut Router, store: &Store) {
    router
        .on(store, |store: Store, VerifyStore| blocking(move || verify(&store)))
        .on(store, |store: Store, BackUpStore { file }| blocking(move || back_up(&store, file)));
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(Problem::internal)?
}

fn verify(store: &Store) -> Result<Verdict, Problem> {
    let (schema, mut unreadable) = (Schema::current(), BTreeMap::new());
    let verified = store.verify(|row| {
        if let Err(error) = schema.decode(&row) {
            unreadable.entry(row.table.to_owned()).or_insert((0, error)).0 += 1;
        }
    });
    let (Extent { commit, rows, .. }, mut flaws) = verified.map_err(Problem::internal)?;
    let remedy = match flaws.is_empty() {
        true => "Run the maestro that wrote them, or use `maestro store restore`",
        false => "Run `maestro actor restart store`, which mends it and keeps the damaged files",
    };
    let describe =
        |(table, (count, error))| format!("`{table}` has records that cannot be read ({count}): {error:#}");
    flaws.extend(unreadable.into_iter().map(describe));
    let damage = (!flaws.is_empty()).then(|| {
        Problem::new(Code::StoreDamaged, format!("The store is damaged: {}", flaws.join("; ")), remedy)
    });
    Ok(Verdict { commit, rows, damage, repair: store.last_repair() })
}

fn back_up(store: &Store, file: PathBuf) -> Result<Backup, Problem> {
    if file.symlink_metadata().is_ok() {
        let message = format!("{} already exists", file.display());
        return Err(Problem::new(Code::WrongState, message, "Name a new file, or remove that one first"));
    }
    let extent = store.back_up(&file).map_err(|error| {
        let message = format!("Cannot copy the store to {}: {error:#}", file.display());
        let remedy = "Check that the directory exists and has room, and run `maestro store verify`";
        Problem::new(Code::StoreUnavailable, message, remedy)
    })?;
    Ok(backup(file, extent))
}

fn backup(file: PathBuf, Extent { commit, rows, at }: Extent) -> Backup {
    Backup { file, commit, rows, as_of: at }
}

pub fn open_backup(file: &Path) -> Result<File, Problem> {
    File::open(file).map_err(|error| {
        let message = format!("Cannot read {}: {error}", file.display());
        Problem::new(Code::NotFound, message, "Name a file that `maestro store backup` wrote")
    })
}

/// Reads all of a backup, to see that it is whole.
pub fn check_backup(file: &Path) -> Result<Backup, Problem> {
    Ok(backup(file.into(), store::read_backup(open_backup(file)?, |_| Ok(())).map_err(unusable)?))
}

/// Gives each row of a backup to `emit`, as one line of JSON.
pub fn export(file: File, mut emit: impl FnMut(&str) -> Result<(), Problem>) -> Result<(), Problem> {
    let schema = Schema::current();
    store::read_backup(file, |row| Ok(emit(&schema.export(&row))?)).map(drop).map_err(unusable)
}

/// Replaces the store with a [checked](check_backup) backup. The home's lock shows that no daemon runs.
pub fn restore(home: &Home, _lock: &File, backup: Backup) -> Result<Restored, Problem> {
    let added = Batch::of(|batch| batch.put(RESTORED_AT, &(), &Timestamp::now()));
    let news = Problem::new(
        Code::Restored,
        format!("The store was restored to how it was at {}", backup.as_of),
        REVIEW,
    );
    // Those processes are long gone, and their ids may be someone else's by now.
    let set_aside =
        store::restore(&home.state(), &backup.file, &[PROCESSES.name], added, news).map_err(|error| {
            let remedy = "Check the free space and permissions of the home's state/, and restore again";
            Problem::new(Code::StoreUnavailable, format!("The restore failed: {error:#}"), remedy)
        })?;
    Ok(Restored { backup, set_aside })
}

fn unusable(error: anyhow::Error) -> Problem {
    error.downcast().unwrap_or_else(|error| {
        Problem::new(Code::StoreDamaged, format!("Cannot use the backup: {error:#}"), "Try another one")
    })
}
