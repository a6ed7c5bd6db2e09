//! Chooses where one message ends and the next begins.

use std::ops::Range;

use super::document::{Document, Tag, escaped_len};
use super::unicode::{is_blank, splits_a_character};

/// Telegram takes 4,096 UTF-16 units and 32,768 raw bytes; the rest is room for the sender's label.
const MAX_UNITS: usize = 4_000;
const MAX_BYTES: usize = 32_000;
/// Telegram silently drops any formatting past this.
const MAX_ENTITIES: usize = 100;

/// The stretches of `document` to send, in order. Only blank space falls between them.
pub fn ranges(document: &Document) -> Vec<Range<usize>> {
    let text = document.text();
    let mut ranges = Vec::new();
    let mut rest = text.trim_end();
    let text_end = rest.len();
    loop {
        // Leading spaces stay: they may be the indentation of code.
        rest = rest.trim_start_matches('\n');
        if rest.is_empty() {
            return ranges;
        }
        let start = text_end - rest.len();
        let reach = reach(document, start..text_end);
        let end = if reach == text_end { reach } else { best_cut(document, start..reach) };
        let words = text[start..end].trim_end();
        if !is_blank(words) {
            ranges.push(start..start + words.len());
        }
        rest = &text[end..text_end];
    }
}

/// The furthest offset in `rest` that one message can get to. Units are counted in the plain form
/// and bytes in the HTML, as those are the ones that reach each limit first.
fn reach(document: &Document, rest: Range<usize>) -> usize {
    let (mut units, mut bytes, mut entities) = (0, 0, 0);
    let mut offset = rest.start;
    let mut previous: &[Tag] = &[];
    for (text, style) in document.runs(rest) {
        // Telegram breaks emphasis up where another entity begins, so it counts anew in every run.
        let continued = (previous.iter().zip(&style.tags))
            .take_while(|(old, new)| old == new && matches!(new, Tag::Quote | Tag::Link(_)))
            .count();
        for tag in &style.tags[continued..] {
            entities += 1;
            bytes += tag.opening().len() + tag.closing().len();
        }
        previous = &style.tags;
        for character in text.chars() {
            units += character.len_utf16();
            bytes += escaped_len(character);
            if units > MAX_UNITS || bytes > MAX_BYTES || entities > MAX_ENTITIES {
                return offset;
            }
            offset += character.len_utf8();
        }
    }
    offset
}

/// Looks only in the later half of what fits, so that no stub is sent and the work stays linear.
fn best_cut(document: &Document, fits: Range<usize>) -> usize {
    let text = document.text();
    let middle = text.ceil_char_boundary(fits.start + fits.len().div_ceil(2));
    let later_half = &text[middle..fits.end];
    let after_last = |separator: &str| {
        let mut found = later_half.rmatch_indices(separator).map(|(index, _)| middle + index);
        // A link stays with its spelled-out target.
        found.find(|&offset| !document.style_at(offset).plain_only).map(|offset| offset + separator.len())
    };
    let between_characters = || {
        let mut offsets = (middle..=fits.end).rev().filter(|&offset| text.is_char_boundary(offset));
        offsets.find(|&offset| !splits_a_character(&text[fits.start..offset], &text[offset..]))
    };
    ["\n\n", "\n", " "].into_iter().find_map(after_last).or_else(between_characters).unwrap_or(fits.end)
}
