//! The project's vocabulary.

use maestro_protocols::operations::Shown;
use maestro_protocols::tables::TERMS;
use maestro_protocols::work::operations::{AddTerm, ListTerms, ShowTerm};
use maestro_protocols::work::records::Term;
use maestro_protocols::work::{Subject, TermId};
use maestro_protocols::{Code, Problem};

use crate::{Draft, Outcome, render};

const NAME_BYTES: usize = 120;

pub fn add(draft: &mut Draft, AddTerm { name, definition, work }: AddTerm) -> Outcome<Term> {
    if name.contains(char::is_whitespace) || name.parse::<TermId>().is_ok() || name.len() > NAME_BYTES {
        let message = "A term's name is one short word that does not look like an id";
        return Err(Problem::new(Code::InvalidArgument, message, "Join its words with dashes"));
    }
    work.map(|work| draft.item(work)).transpose()?;
    let (key, last) = (name.to_lowercase(), draft.project.last.term);
    let (id, earlier_work) =
        draft.get(TERMS, key.clone())?.map_or((TermId(last + 1), None), |term| (term.id, term.work));
    let term = Term { id, name, definition: definition.trim().into(), work: work.or(earlier_work) };
    draft.project.last.term = last.max(id.0);
    draft.put(TERMS, key.clone(), &term);
    draft.index(Subject::Term(key));
    Ok(render::shown(term, line))
}

pub fn show(draft: &mut Draft, ShowTerm { name }: ShowTerm) -> Outcome<Term> {
    let numbered = match name.parse() {
        Ok(id) => draft.all(TERMS)?.into_iter().find(|(_, term)| term.id == id),
        Err(_) => None,
    };
    Ok(render::shown(
        draft.need(TERMS, numbered.map_or(name.to_lowercase(), |(key, _)| key), "term list")?,
        line,
    ))
}

pub fn list(draft: &mut Draft, _: ListTerms) -> Outcome<Vec<Term>> {
    let mut terms = draft.all(TERMS)?;
    terms.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Shown::list(terms.into_iter().map(|(_, term)| term).collect(), line, "No terms."))
}

fn line(Term { id, name, definition, work }: &Term) -> String {
    format!("{id} {name}: {definition}{}", work.map(|work| format!(" ({work})")).unwrap_or_default())
}
