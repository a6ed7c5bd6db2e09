//! Finding a git repository from its files, since starting git would take longer than a whole command.

use std::path::{Path, PathBuf};

use maestro_protocols::Problem;

use crate::{ProjectFile, files};

/// The first of these files that a project has says how it is tested, in a checkout with nothing installed.
const TEST_COMMANDS: [(&str, &str); 11] = [
    ("Cargo.toml", "cargo test"),
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile && pnpm test"),
    ("yarn.lock", "yarn install --frozen-lockfile && yarn test"),
    ("package-lock.json", "npm ci && npm test"),
    ("package.json", "npm install --no-package-lock && npm test"),
    ("go.mod", "go test ./..."),
    ("uv.lock", "uv run pytest"),
    ("pyproject.toml", "python3 -m pytest"),
    ("pom.xml", "mvn test"),
    ("gradlew", "./gradlew test"),
    ("Makefile", "make test"),
];

pub struct Repository {
    /// The top of the worktree that was asked about.
    pub checkout: PathBuf,
    /// That of the main worktree, which all linked ones share.
    pub root: PathBuf,
    pub git_directory: PathBuf,
}

impl Repository {
    pub fn around(directory: &Path) -> Option<Self> {
        directory.ancestors().filter(|checkout| checkout.to_str().is_some()).find_map(Self::at)
    }

    fn at(checkout: &Path) -> Option<Self> {
        let line = |file: PathBuf| {
            file.is_file().then(|| files::read(&file).ok()).flatten().map(|text| text.trim_end().to_owned())
        };
        let pointer = line(checkout.join(".git"));
        let git_directory =
            checkout.join(pointer.as_deref().map_or(Some(".git"), |text| text.strip_prefix("gitdir: "))?);
        // A submodule has a pointer too, but no common directory.
        let common = line(git_directory.join("commondir"))
            .and_then(|common| git_directory.join(common).canonicalize().ok());
        let root = match common.as_deref().filter(|common| common.to_str().is_some()) {
            Some(common) if common.ends_with(".git") => common.parent()?,
            Some(bare) => bare,
            None => checkout,
        };
        git_directory.join("HEAD").is_file().then(|| Self {
            checkout: checkout.into(),
            root: root.into(),
            git_directory,
        })
    }

    pub fn test_command(&self) -> Result<Option<String>, Problem> {
        let guessed = TEST_COMMANDS.iter().find(|(file, _)| self.root.join(file).exists());
        Ok(ProjectFile::of_project(&self.root)?.test.or(guessed.map(|(_, command)| (*command).into())))
    }
}
