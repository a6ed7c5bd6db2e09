//! What there is to find in each kind of record, and how it is cut into words.

use maestro_protocols::tables::{BUNDLES, DECISIONS, ENTRIES, ITEMS, TERMS};
use maestro_protocols::work::operations::Hit;
use maestro_protocols::work::{Document, EntryKind, Subject};
use maestro_runtime::store::{Result, Store};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

const EXCERPT_BYTES: usize = 400;

pub fn load(store: &Store, Document { project, subject }: Document) -> Result<Option<Hit>> {
    let hit = |surface: &str, id: &dyn ToString, parts: Vec<Option<String>>| Hit {
        project: project.clone(),
        surface: surface.into(),
        entity_id: id.to_string(),
        text: parts.into_iter().flatten().collect::<Vec<_>>().join("\n"),
    };
    let project = project.clone();
    Ok(match subject {
        Subject::Work(id) => {
            store.get(ITEMS, &(project, id))?.map(|it| hit("work", &id, vec![Some(it.title), it.acceptance]))
        }
        Subject::Entry(id, number) => store.get(ENTRIES, &((project, id), number))?.map(|it| {
            hit(if it.kind == EntryKind::Note { "note" } else { "event" }, &id, vec![Some(it.body)])
        }),
        Subject::Decision(id) => store
            .get(DECISIONS, &(project, id))?
            .map(|it| hit("decision", &id, vec![Some(it.text), it.rationale])),
        Subject::Term(name) => store
            .get(TERMS, &(project, name))?
            .map(|it| hit("term", &it.id, vec![Some(it.name), Some(it.definition)])),
        Subject::Bundle(name) => store
            .get(BUNDLES, &(project, name))?
            .map(|it| hit("bundle", &it.id, it.texts.into_iter().map(|(_, text)| Some(text)).collect())),
    })
}

/// Puts spaces between words. In scripts that use none, each character becomes a word, and a phrase then finds any run of them.
pub fn words(text: &str) -> String {
    let text: String = text.nfkc().collect();
    let mut words = String::with_capacity(2 * text.len());
    for character in text.graphemes(true) {
        // From Thai on: the scripts of South-East and East Asia, and symbols.
        let stands_alone = character
            .starts_with(|c| matches!(c, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2000}'..));
        words.extend(if stands_alone { [" ", character, " "] } else { ["", character, ""] });
    }
    words.replace('\0', " ")
}

/// Cuts a long text down to the part around the phrase.
pub fn excerpt(mut hit: Hit, phrase: &str) -> Hit {
    if hit.text.len() > EXCERPT_BYTES {
        let found = hit.text.to_ascii_lowercase().find(&phrase.to_ascii_lowercase()).unwrap_or(0);
        let start = hit.text.floor_char_boundary(found.saturating_sub(EXCERPT_BYTES / 8));
        hit.text = format!(
            "{}{}",
            if start > 0 { "…" } else { "" },
            maestro_protocols::abridge(&hit.text[start..], EXCERPT_BYTES)
        );
    }
    hit
}
