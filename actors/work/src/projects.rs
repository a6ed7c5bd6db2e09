//! The registry of projects, and finding the one that a directory belongs to.

use std::path::{Path, PathBuf};

use maestro_config::{Gates, Repository};
use maestro_protocols::caller::{Place, Who};
use maestro_protocols::operations::Shown;
use maestro_protocols::tables::{PROJECTS, RUNNING_TEAMS};
use maestro_protocols::work::operations::{AddProject, ListProjects, RemoveProject};
use maestro_protocols::work::{Project, ProjectId};
use maestro_protocols::{Code, Problem};
use maestro_runtime::Router;

use crate::draft::invalid_state;
use crate::{Draft, Ledger, Outcome, render};

pub fn route(router: &mut Router, ledger: &Ledger) {
    ledger.serve(router, add);
    ledger.serve(router, list);
    ledger.serve(router, remove);
    router.offer::<ListProjects>("project_list", Who::is_hub);
}

pub fn new(name: ProjectId, root: Option<PathBuf>) -> Project {
    Project { name, root, last: Default::default(), tally: Default::default(), lessons: None }
}

pub fn unknown(name: &ProjectId) -> Problem {
    Problem::new(Code::NotFound, format!("There is no project `{name}`"), "See `maestro project list`")
}

impl Draft<'_> {
    pub fn place(&self) -> Result<&Place, Problem> {
        self.caller
            .place
            .as_ref()
            .ok_or_else(|| Problem::new(Code::NoProject, "No directory was given", "Run this as a command"))
    }

    pub fn registered(&self) -> Result<Vec<Project>, Problem> {
        let all = self.store.first(PROJECTS, usize::MAX)?.into_iter().map(|(_, project)| project);
        Ok(all.filter(|project| project.root.is_some()).collect())
    }

    pub fn enter_here(&mut self) -> Result<(), Problem> {
        if self.try_enter_here()? {
            return Ok(());
        }
        let message = format!(
            "{} is in no git repository and no registered project",
            self.place()?.directory.display()
        );
        Err(Problem::new(Code::NoProject, message, "Change into one, or run `maestro project add` here"))
    }

    pub fn try_enter_here(&mut self) -> Result<bool, Problem> {
        let Some(place) = self.caller.place.clone() else { return Ok(false) };
        let is_entered = self.try_enter(&place.directory)?;
        if let Some(root) = self.project.root.as_ref().filter(|_| is_entered) {
            self.gates = Gates::of(&self.config.home, root)?;
            if place.is_named {
                self.be_present()?;
            }
        }
        Ok(is_entered)
    }

    /// Enters the repository around `directory`, registering it if need be, or else the nearest registered directory.
    pub fn try_enter(&mut self, directory: &Path) -> Result<bool, Problem> {
        let (repository, registered) = (Repository::around(directory), self.registered()?);
        let at =
            |root: &Path| registered.iter().find(|project| project.root.as_deref() == Some(root)).cloned();
        let below_checkout =
            |path: &&Path| repository.as_ref().is_none_or(|repository| *path != repository.checkout);
        self.project = match (directory.ancestors().take_while(below_checkout).find_map(at), repository) {
            (Some(project), _) => project,
            (None, Some(repository)) => {
                at(&repository.root).map_or_else(|| self.name(repository.root), Ok)?
            }
            (None, None) => return Ok(false),
        };
        Ok(true)
    }

    fn name(&self, root: PathBuf) -> Result<Project, Problem> {
        let stem = ProjectId::named(&root.file_name().unwrap_or_default().to_string_lossy());
        let stem = if stem.as_str().is_empty() {
            "project".into()
        } else {
            maestro_protocols::slug(stem.as_str(), 32)
        };
        let (mut name, mut number) = (ProjectId::named(&stem), 1);
        while name == ProjectId::hub() || self.store.get(PROJECTS, &name)?.is_some() {
            number += 1;
            name = ProjectId::named(&format!("{stem}-{number}"));
        }
        Ok(new(name, Some(root)))
    }
}

fn add(draft: &mut Draft, AddProject { directory, name }: AddProject) -> Outcome<Project> {
    let given = draft.place()?.directory.join(directory);
    let directory = given
        .canonicalize()
        .ok()
        .filter(|path| path.is_dir() && path.to_str().is_some())
        .ok_or_else(|| {
            Problem::new(Code::NotFound, format!("{} is not a directory", given.display()), "Check the path")
        })?;
    let root = Repository::around(&directory).map_or(directory, |repository| repository.root);
    let known = draft.registered()?.into_iter().find(|project| project.root.as_ref() == Some(&root));
    draft.project = match (known, name.as_deref().map(ProjectId::named)) {
        (Some(known), name) if name.as_ref().is_none_or(|name| *name == known.name) => known,
        (Some(Project { name, .. }), _) => {
            let message = format!("{} is registered as `{name}`", root.display());
            return Err(Problem::new(
                Code::Duplicate,
                message,
                format!("Keep that, or run `maestro project remove {name}`"),
            ));
        }
        (None, None) => draft.name(root)?,
        (None, Some(name)) => {
            let project = draft.store.get(PROJECTS, &name)?.unwrap_or_else(|| new(name.clone(), None));
            if name == ProjectId::hub()
                || name.as_str().is_empty()
                || project.root.as_deref().is_some_and(Path::exists)
            {
                return Err(Problem::new(
                    Code::Duplicate,
                    format!("The name `{name}` is not free"),
                    "Choose another",
                ));
            }
            Project { root: Some(root), ..project }
        }
    };
    Ok(render::shown(draft.project.clone(), describe))
}

fn list(draft: &mut Draft, _: ListProjects) -> Outcome<Vec<Project>> {
    Ok(Shown::list(
        draft.registered()?,
        describe,
        "No project is registered. Run `maestro project add` in one.",
    ))
}

fn remove(draft: &mut Draft, RemoveProject { name }: RemoveProject) -> Outcome<Project> {
    let name = ProjectId::named(&name);
    draft.enter(&name)?;
    if draft.store.get(RUNNING_TEAMS, &name)?.is_some() {
        return Err(invalid_state(
            format!("A team is working on {name}"),
            format!("Wait, or run `maestro team stop {name} --emergency`"),
        ));
    }
    draft.project.root.take().ok_or_else(|| unknown(&name))?;
    Ok(render::shown(draft.project.clone(), |_| {
        format!("Removed {name}. `maestro project add DIR --name {name}` brings it back with its records.")
    }))
}

fn describe(Project { name, root, tally, .. }: &Project) -> String {
    let root = root.clone().unwrap_or_default();
    let missing = if root.exists() { "" } else { " (missing)" };
    format!("{name}  {}{missing}  {} open, {} active", root.display(), tally.open, tally.active)
}
