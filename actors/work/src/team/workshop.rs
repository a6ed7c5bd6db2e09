//! A team's worktrees and branches. Each seat has a worktree and each item a branch, which starts from
//! the branch that it will land on. Every step here can be repeated.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use maestro_config::{Config, Home, files};
use maestro_protocols::work::team::{Role, Team, TeamId};
use maestro_protocols::work::{ProjectId, WorkId};
use maestro_protocols::{Code, Problem, abridge};

use super::rules::{Board, terms};
use crate::render;

const PATIENCE: Duration = Duration::from_secs(30);
/// A seat can edit a repository's hooks, and nothing may be left running in the background.
const SETTINGS: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"];

pub fn worktree(home: &Home, team: &TeamId, role: &Role) -> PathBuf {
    home.worktrees().join(team.to_string()).join(role.to_string())
}

fn branch(team: &TeamId, id: WorkId) -> String {
    format!("maestro/{team}/{id}")
}

pub fn target(board: &Board, id: WorkId) -> String {
    board.items[&id].parent.map_or(board.team.base.clone(), |parent| branch(&board.team.id, parent))
}

/// Commits say who made them, and git never waits for a person.
pub fn identity(name: &str) -> Vec<(String, String)> {
    let of = |part| {
        [
            (format!("GIT_{part}_NAME"), format!("{name} (maestro)")),
            (format!("GIT_{part}_EMAIL"), format!("{name}@maestro.invalid")),
        ]
    };
    let unattended = [
        ("GIT_EDITOR", "true"),
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "commit.gpgSign"),
        ("GIT_CONFIG_VALUE_0", "false"),
    ]
    .map(|(name, value)| (name.into(), value.into()));
    [&of("AUTHOR")[..], &of("COMMITTER"), &unattended].concat()
}

/// The right to run git for one project.
pub struct Workshop {
    config: Config,
    /// Each git process holds it too, so one that outlives a killed daemon is waited for.
    lock: File,
}

impl Workshop {
    pub async fn enter(config: &Config, project: &ProjectId, if_taken: Code) -> Result<Self, Problem> {
        let path = config.home.worktrees().join(format!(".{project}.lock"));
        files::create(&path, "")?;
        let (lock, start) = (File::open(&path).map_err(files::cannot_write(&path))?, Instant::now());
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { config: config.clone(), lock }),
                Err(TryLockError::WouldBlock) if start.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(5)).await
                }
                Err(_) => {
                    return Err(Problem::new(
                        if_taken,
                        format!("Another operation on {project} is still at work in git"),
                        "Run it again",
                    ));
                }
            }
        }
    }

    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T, Problem> + Send + 'static,
    ) -> Result<(Self, T), Problem> {
        tokio::task::spawn_blocking(|| work(&self).map(|done| (self, done)))
            .await
            .map_err(Problem::internal)?
    }

    pub fn home(&self) -> &Home {
        &self.config.home
    }

    fn output(&self, directory: &Path, arguments: &[&str]) -> Result<Output, Problem> {
        let cannot_run = |error| {
            Problem::new(Code::GitFailed, format!("Cannot run git: {error}"), "Install git 2.38 or later")
        };
        let mut git = Command::new("git");
        git.env_clear()
            .envs(self.config.secrets().for_machine())
            .envs(identity("maestro"))
            .env("LC_ALL", "C");
        git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .arg("-C")
            .arg(directory)
            .args(arguments);
        git.stdin(self.lock.try_clone().map_err(cannot_run)?).output().map_err(cannot_run)
    }

    fn git(&self, directory: &Path, arguments: &[&str]) -> Result<String, Problem> {
        let output = self.output(directory, arguments)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim_end().into());
        }
        let said = abridge(String::from_utf8_lossy(&output.stderr).trim().trim_end_matches('.'), 1000);
        let message = format!("`git {}` failed in {}: {said}", arguments[0], directory.display());
        Err(Problem::new(
            Code::GitFailed,
            message,
            "Mend that and run it again. A seat that cannot says so with `work note --blocked`",
        ))
    }

    fn holds(&self, directory: &Path, question: &[&str]) -> Result<bool, Problem> {
        Ok(self.output(directory, question)?.status.success())
    }

    fn tip(&self, root: &Path, branch: &str) -> Result<String, Problem> {
        self.git(root, &["rev-parse", "--verify", &format!("refs/heads/{branch}")])
    }

    fn contains(&self, directory: &Path, later: &str, earlier: &str) -> Result<bool, Problem> {
        self.holds(directory, &["merge-base", "--is-ancestor", earlier, later])
    }

    pub fn current_branch(&self, root: &Path) -> Result<String, Problem> {
        let branch = self.git(root, &["branch", "--show-current"])?;
        self.tip(root, &branch).map(|_| branch).map_err(|_| {
            let message = format!("{} is not on a branch that has a commit", root.display());
            Problem::new(
                Code::InvalidState,
                message,
                "Switch to the branch that the work should land on, or make a first commit",
            )
        })
    }

    pub fn open(&self, team: &Team, role: &Role) -> Result<(), Problem> {
        let directory = worktree(self.home(), &team.id, role);
        if !directory.join(".git").exists() {
            // With --force, one that git still lists after its directory was deleted is made again.
            self.git(
                &team.root,
                &[
                    "worktree",
                    "add",
                    "--force",
                    "--detach",
                    &directory.to_string_lossy(),
                    &self.tip(&team.root, &team.base)?,
                ],
            )?;
        }
        Ok(())
    }

    fn ensure_branch(&self, board: &Board, id: WorkId) -> Result<String, Problem> {
        let (root, name) = (&board.team.root, branch(&board.team.id, id));
        if self.tip(root, &name).is_err() {
            board.items[&id].parent.map(|parent| self.ensure_branch(board, parent)).transpose()?;
            self.git(root, &["branch", &name, &self.tip(root, &target(board, id))?])?;
        }
        Ok(name)
    }

    fn desk(&self, board: &Board, id: WorkId) -> PathBuf {
        worktree(self.home(), &board.team.id, &terms(&board.items[&id]).assigned_to)
    }

    /// Switches the assignee's worktree to the item's branch, and names that.
    pub fn begin(&self, board: &Board, id: WorkId) -> Result<String, Problem> {
        let (desk, name) = (self.desk(board, id), self.ensure_branch(board, id)?);
        if self.git(&desk, &["branch", "--show-current"])? != name {
            self.check_committed(board, id)?;
            self.git(&desk, &["switch", &name])?;
        }
        Ok(name)
    }

    /// A seat that holds two items may have committed this one's work on the other's branch.
    pub fn check_returnable(&self, board: &Board, id: WorkId) -> Result<(), Problem> {
        let (name, current) =
            (branch(&board.team.id, id), self.git(&self.desk(board, id), &["branch", "--show-current"])?);
        if !current.is_empty() && current != name {
            return Err(Problem::new(
                Code::InvalidState,
                format!("Your worktree is on {current}, and only what is on {name} would be reviewed"),
                format!(
                    "Run `git switch {name}`, and `git cherry-pick` any of its commits that went elsewhere"
                ),
            ));
        }
        self.check_committed(board, id)
    }

    /// Fails if the assignee's worktree has work that is on no branch.
    fn check_committed(&self, board: &Board, id: WorkId) -> Result<(), Problem> {
        let (desk, name) = (self.desk(board, id), branch(&board.team.id, id));
        let changes = self.git(&desk, &["status", "--porcelain"])?;
        if !changes.is_empty() {
            let message = format!(
                "Your worktree has uncommitted changes: {}",
                abridge(&render::join(changes.lines().map(str::trim), ", "), 1000)
            );
            return Err(Problem::new(
                Code::UncommittedChanges,
                message,
                "Commit them, or discard them with `git restore` and `git clean`",
            ));
        }
        let stray = self.git(&desk, &["rev-list", "--max-count=1", "HEAD", "--not", "--branches"])?;
        if !stray.is_empty() {
            let remedy = format!(
                "Run `git switch {name}` and `git merge {stray}`, or drop them with `git switch --detach {}`",
                board.team.base
            );
            return Err(Problem::new(
                Code::UncommittedChanges,
                "Your worktree has commits that are on no branch",
                remedy,
            ));
        }
        Ok(())
    }

    /// Merges an item's branch into its target, and returns the commit that was merged. The merge is made
    /// apart from any checkout, which is then only ever fast-forwarded.
    pub fn integrate(&self, board: &Board, id: WorkId) -> Result<String, Problem> {
        let (root, target) = (&board.team.root, target(board, id));
        let (work, onto) = (self.tip(root, &branch(&board.team.id, id))?, self.tip(root, &target)?);
        if self.contains(root, &onto, &work)? {
            return Ok(work);
        }
        let merged = if self.contains(root, &work, &onto)? {
            work.clone()
        } else {
            self.merge(board, id, &onto, &work)?
        };
        let listing = self.git(root, &["worktree", "list", "--porcelain", "-z"])?;
        let has_it = |entry: &&str| {
            entry.split('\0').any(|field| field.strip_prefix("branch refs/heads/") == Some(&target))
        };
        let landed = match listing
            .split("\0\0")
            .find(has_it)
            .and_then(|entry| entry.split('\0').next()?.strip_prefix("worktree "))
        {
            Some(checkout) => self.git(
                checkout.as_ref(),
                &["merge", "--ff-only", "--no-autostash", "--no-overwrite-ignore", &merged],
            ),
            // Unlike `update-ref`, this refuses a branch that is being rebased.
            None => self.git(
                root,
                &["fetch", "--no-write-fetch-head", ".", &format!("{merged}:refs/heads/{target}")],
            ),
        };
        landed.map(|_| work).map_err(|problem| {
            let remedy = format!("Whoever has changes on {target} commits or moves them; if that is the owner, ask with `work note {id} --blocked`");
            Problem::new(Code::IntegrationBlocked, format!("{id} cannot land on {target} now. {}", problem.message), remedy)
        })
    }

    fn merge(&self, board: &Board, id: WorkId, onto: &str, work: &str) -> Result<String, Problem> {
        let (root, target) = (&board.team.root, target(board, id));
        let arguments = ["merge-tree", "--write-tree", "--name-only", "--no-messages", onto, work];
        let output = self.output(root, &arguments)?;
        let text = String::from_utf8_lossy(&output.stdout);
        // The tree comes first, and then the files that conflict.
        let (tree, conflicts) = text.split_once('\n').unwrap_or_default();
        match output.status.code() {
            Some(0) => {
                let message = format!("Merge {id}: {}", render::first_line(&board.items[&id].title));
                self.git(root, &["commit-tree", tree, "-p", onto, "-p", work, "-m", &message])
            }
            Some(1) if !tree.is_empty() => Err(Problem::new(
                Code::IntegrationConflict,
                format!(
                    "{id} conflicts with {target} in {}",
                    abridge(&render::join(conflicts.lines(), ", "), 1000)
                ),
                format!(
                    "Run `work note {id} --rework`, asking its assignee to `git merge {target}` and resolve that"
                ),
            )),
            _ => self.git(root, &arguments),
        }
    }

    /// Removes the worktrees and branches whose work has all landed, and lists the rest.
    pub fn close(&self, team: &Team) -> Vec<String> {
        let (root, base, mut kept) = (&team.root, format!("refs/heads/{}", team.base), Vec::new());
        for directory in team.seats.keys().map(|role| worktree(self.home(), &team.id, role)) {
            // Without --force, git refuses a worktree that has uncommitted changes.
            let is_merged = !directory.exists() || self.contains(&directory, &base, "HEAD") == Ok(true);
            if !(is_merged && self.git(root, &["worktree", "remove", &directory.to_string_lossy()]).is_ok())
                && directory.exists()
            {
                kept.push(directory.display().to_string());
            }
        }
        let _ = std::fs::remove_dir(self.home().worktrees().join(team.id.to_string()));
        for name in team.items.iter().map(|&id| branch(&team.id, id)) {
            match self.tip(root, &name).and_then(|tip| self.contains(root, &base, &tip)) {
                Ok(true) => drop(self.git(root, &["branch", "-D", &name])),
                Ok(false) => kept.push(name),
                Err(_) => {}
            }
        }
        kept
    }
}
