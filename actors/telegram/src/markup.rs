//! Turns a Markdown reply into messages that Telegram accepts.
//!
//! The reply is first flattened into a [`Document`], its words apart from their formatting. Tags are
//! written only once the cuts are known, so every part is balanced wherever a cut falls.

mod cut;
mod document;
mod render;
mod table;
#[cfg(test)]
mod tests;
mod unicode;

use maestro_protocols::message::Part;

use document::Document;

/// Renders `markdown` for Telegram's HTML parse mode, in as many parts as its limits call for.
///
/// A part with no formatting has no `markup`. Blank input gives no parts.
pub fn split(markdown: &str) -> Vec<Part> {
    let source = markdown.replace("\r\n", "\n").replace('\r', "\n");
    let mut document = render::render(&source);
    if unicode::is_blank(document.text()) {
        document = Document::unformatted(&source);
    }
    cut::ranges(&document)
        .into_iter()
        .map(|range| Part { markup: document.html(range.clone()), plain: document.text()[range].to_owned() })
        .collect()
}
