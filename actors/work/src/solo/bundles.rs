//! Bundles: three files in the checkout while work goes on, and their texts in the store afterwards.

use std::path::Path;

use maestro_config::{Repository, files};
use maestro_protocols::operations::Shown;
use maestro_protocols::tables::BUNDLES;
use maestro_protocols::work::operations::{
    BundleStep, ListBundles, MoveBundle, OpenBundle, SaveBundle, ShowBundle,
};
use maestro_protocols::work::records::{Bundle, BundleState};
use maestro_protocols::work::{EntryKind, Subject};
use maestro_protocols::{Code, Problem, slug};

use crate::draft::invalid_state;
use crate::{Draft, Outcome, overview, render};

const NOTES: &str = "NOTES.md";
const TEMPLATES: [(&str, &str); 3] = [
    ("SPEC.md", "# Spec\n\n## Problem\n\n## What will be true when it is done\n\n## Out of scope\n"),
    (
        NOTES,
        "# Notes\n\n## Current state\n\n{state}\n\n## Decisions\n\n{decisions}\n\n## Checkout\n\n{checkout}\n\n## Next step\n\n{next}\n",
    ),
    (
        "VERIFY.md",
        "# Verification\n\n| Claim | How it is checked | Layer | Result |\n| --- | --- | --- | --- |\n",
    ),
];
const SECTIONS: [&str; 4] = ["state", "decisions", "checkout", "next"];
const FILE_BYTES: u64 = 1 << 20;

fn placeholder(section: &str) -> String {
    format!("<!-- maestro:handoff {section} -->")
}

fn read(directory: &Path, name: &str) -> Result<String, Problem> {
    let path = directory.join(name);
    match path.metadata() {
        Ok(file) if file.is_file() && file.len() <= FILE_BYTES => files::read(&path),
        Ok(_) => Err(Problem::new(
            Code::TooLarge,
            format!("{} is not a file of at most 1 MiB", path.display()),
            "Shorten it",
        )),
        Err(_) => Err(Problem::new(
            Code::NotFound,
            format!("{} is missing", path.display()),
            "A bundle has SPEC.md, NOTES.md and VERIFY.md",
        )),
    }
}

fn new(draft: &Draft, id: &str, directory: &Path) -> Result<Bundle, Problem> {
    let name = slug(id, 64);
    if name.is_empty() || name != id.to_lowercase() {
        let message = format!("`{id}` cannot name a bundle");
        return Err(Problem::new(Code::InvalidArgument, message, "Use up to 64 letters, digits and dashes"));
    } else if draft.get(BUNDLES, name.clone())?.is_some() {
        return Err(Problem::new(
            Code::Duplicate,
            format!("There is a bundle `{name}` already"),
            "Choose another name",
        ));
    }
    let (state, directory) = (BundleState::Active, directory.into());
    Ok(Bundle { id: name, state, directory, work: Vec::new(), texts: Vec::new(), updated_at: draft.now })
}

fn keep(draft: &mut Draft, mut bundle: Bundle) -> Outcome<Bundle> {
    bundle.updated_at = draft.now;
    if bundle.state == BundleState::Archived {
        let text = |(name, _): (&str, _)| Ok((name.to_owned(), read(&bundle.directory, name)?));
        bundle.texts = TEMPLATES.into_iter().map(text).collect::<Result<_, Problem>>()?;
        draft.index(Subject::Bundle(bundle.id.clone()));
    }
    draft.put(BUNDLES, bundle.id.clone(), &bundle);
    Ok(render::shown(bundle, line))
}

pub fn open(draft: &mut Draft, OpenBundle { id, work }: OpenBundle) -> Outcome<Bundle> {
    let checkout = Repository::around(&draft.place()?.directory).map(|repository| repository.checkout);
    let directory = checkout
        .or(draft.project.root.clone())
        .unwrap_or_default()
        .join(".maestro/bundle")
        .join(id.to_lowercase());
    work.iter().try_for_each(|&id| draft.item(id).map(drop))?;
    let bundle = Bundle { work, ..new(draft, &id, &directory)? };
    for (name, template) in TEMPLATES {
        let text = SECTIONS.iter().fold(template.to_owned(), |text, section| {
            text.replace(&format!("{{{section}}}"), &placeholder(section))
        });
        files::create(&directory.join(name), &text)?;
    }
    keep(draft, bundle)
}

pub fn save(draft: &mut Draft, SaveBundle { directory }: SaveBundle) -> Outcome<Bundle> {
    let directory = draft.place()?.directory.join(directory);
    let id = slug(&directory.file_name().unwrap_or_default().to_string_lossy(), 64);
    let bundle = Bundle { state: BundleState::Archived, ..new(draft, &id, &directory)? };
    keep(draft, bundle)
}

pub fn advance(draft: &mut Draft, MoveBundle { id, step }: MoveBundle) -> Outcome<Bundle> {
    let mut bundle = draft.need(BUNDLES, id.to_lowercase(), "bundle list")?;
    bundle.state = match (step, bundle.state) {
        (_, BundleState::Archived) => {
            return Err(invalid_state(format!("{id} is archived"), "Open a new bundle"));
        }
        (BundleStep::Pause, _) => BundleState::Paused,
        (BundleStep::Resume, _) => BundleState::Active,
        (BundleStep::Handoff { checkout }, state) => hand_off(draft, &bundle, checkout).map(|()| state)?,
        (BundleStep::Close, _) => {
            let notes = read(&bundle.directory, NOTES)?;
            if SECTIONS.iter().any(|section| notes.contains(&placeholder(section))) {
                let remedy = format!("Write those sections, or run `maestro bundle handoff {id}`");
                return Err(Problem::new(
                    Code::HandoffIncomplete,
                    format!("{NOTES} still has placeholders"),
                    remedy,
                ));
            }
            BundleState::Archived
        }
    };
    keep(draft, bundle)
}

/// Fills the sections of the notes that nobody has written.
fn hand_off(draft: &mut Draft, bundle: &Bundle, checkout: Vec<String>) -> Result<(), Problem> {
    let [state, decisions, next] = summarise(draft, bundle)?;

    let mut notes = read(&bundle.directory, NOTES)?;
    for (section, lines) in SECTIONS.into_iter().zip([state, decisions, checkout, next]) {
        let text = if lines.is_empty() {
            "None.".into()
        } else {
            render::join(lines.iter().map(|line| format!("- {line}")), "\n")
        };
        notes = notes.replace(&placeholder(section), &text);
    }
    files::replace(&bundle.directory.join(NOTES), &notes)
}

/// Its work, the decisions on that, and the next steps.
fn summarise(draft: &mut Draft, bundle: &Bundle) -> Result<[Vec<String>; 3], Problem> {
    let [mut state, mut decisions, mut next] = [const { Vec::new() }; 3];
    for &id in &bundle.work {
        let detail = overview::detail(draft, draft.lapse(draft.item(id)?)?)?;
        state.push(render::line(&detail.item));
        let decided =
            draft.entries(id, usize::MAX)?.into_iter().filter(|entry| entry.kind == EntryKind::Decision);
        decisions.extend(decided.map(|entry| render::first_line(&entry.body)));
        next.extend((!detail.item.is_finished()).then(|| format!("{id}: {}", detail.next_step)));
    }
    Ok([state, decisions, next])
}

pub fn show(draft: &mut Draft, ShowBundle { id }: ShowBundle) -> Outcome<Bundle> {
    let mut bundle = draft.need(BUNDLES, id.to_lowercase(), "bundle list")?;
    if bundle.texts.is_empty() {
        let text = |(name, _): (&str, _)| {
            (name.into(), read(&bundle.directory, name).unwrap_or_else(|problem| problem.message))
        };
        bundle.texts = TEMPLATES.map(text).into();
    }
    let [state, decisions, _] = summarise(draft, &bundle)?;
    Ok(render::shown(bundle, |bundle| {
        let texts = bundle.texts.iter().map(|(name, text)| format!("\n--- {name}\n{}", text.trim_end()));
        render::join([line(bundle)].into_iter().chain(state).chain(decisions).chain(texts), "\n")
    }))
}

pub fn list(draft: &mut Draft, _: ListBundles) -> Outcome<Vec<Bundle>> {
    let bundles = draft.all(BUNDLES)?.into_iter().map(|(_, bundle)| Bundle { texts: Vec::new(), ..bundle });
    Ok(Shown::list(bundles.collect(), line, "No bundles."))
}

fn line(bundle: &Bundle) -> String {
    format!("{} {} {}", bundle.id, bundle.state, bundle.directory.display())
}
