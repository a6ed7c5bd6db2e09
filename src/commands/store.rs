//! `store`.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use maestro_config::Home;

use maestro_protocols::Problem;
use maestro_protocols::maintenance::{BackUpStore, VerifyStore};
use maestro_protocols::operations::Access;
use maestro_steward::{REVIEW, check_backup, open_backup};

use crate::console::{Console, print};
use crate::link::{self, call};

const PRINT_BYTES: usize = 1 << 16;

#[derive(Args)]
pub struct StoreArguments {
    #[command(subcommand)]
    command: StoreCommand,
}

#[derive(Subcommand)]
enum StoreCommand {
    /// Check the journal, the snapshots, the index and every record; exit 1 on damage
    Verify,
    /// Copy the store to one new file, also while the agent runs
    Backup { file: PathBuf },
    /// Replace the store with a backup, setting the present one aside; the agent must be stopped
    Restore { file: PathBuf },
    /// Print every record as JSON Lines
    Export {
        /// A backup to print instead of the store
        file: Option<PathBuf>,
    },
}

pub fn perform(home: &Home, arguments: StoreArguments, console: Console) -> Result<(), Problem> {
    match arguments.command {
        StoreCommand::Verify => verify(home, console),
        StoreCommand::Backup { file } => {
            let file = std::path::absolute(file).map_err(Problem::internal)?;
            console.show(&call(home, &BackUpStore { file })?, |backup| {
                format!("Backed up {} records to {}.", backup.rows, backup.file.display())
            })
        }
        StoreCommand::Restore { file } => restore(home, &file, console),
        StoreCommand::Export { file: Some(file) } => {
            export(open_backup(&check_backup(&file)?.file)?, console)
        }
        StoreCommand::Export { file: None } => {
            // Printing from a copy keeps a slow reader from holding up the daemon.
            let scratch = tempfile::tempdir_in(home.prepare()?.state()).map_err(Problem::internal)?;
            let copy = call(home, &BackUpStore { file: scratch.path().join("export") })?.file;
            // Deleted while open, it is gone however this command ends.
            let open = open_backup(&copy)?;
            drop(scratch);
            export(open, console)
        }
    }
}

fn verify(home: &Home, console: Console) -> Result<(), Problem> {
    let was_running = link::connect_if_running(home)?.is_some();
    let verdict = call(home, &VerifyStore)?;
    // A daemon that was started for this has already mended what there was to find.
    match verdict.damage.as_ref().or(verdict.repair.as_ref().filter(|_| !was_running)) {
        Some(problem) => Err(problem.clone()),
        None => console.show(&verdict, |verdict| {
            format!("The store is sound: {} records at commit {}.", verdict.rows, verdict.commit)
        }),
    }
}

fn restore(home: &Home, file: &Path, console: Console) -> Result<(), Problem> {
    link::check_access(Access::Write)?;
    let (backup, home) = (check_backup(file)?, home.prepare()?);
    console.show(&maestro_steward::restore(&home, &link::claim(&home)?, backup)?, |restored| {
        let (rows, as_of, aside) =
            (restored.backup.rows, restored.backup.as_of, restored.set_aside.display());
        format!("Restored {rows} records as of {as_of}. The store they replace is in {aside}.\n{REVIEW}.")
    })
}

/// With `--json` the lines become the items of the usual envelope's `data`.
fn export(backup: File, console: Console) -> Result<(), Problem> {
    let (mut text, mut separator) =
        (String::from(if console.json { r#"{"ok":true,"data":["# } else { "" }), "");
    maestro_steward::export(backup, |line| {
        text.extend(if console.json { [std::mem::replace(&mut separator, ","), line] } else { [line, "\n"] });
        if text.len() < PRINT_BYTES { Ok(()) } else { print(&std::mem::take(&mut text)) }
    })?;
    print(&(text + if console.json { "]}\n" } else { "" }))
}
