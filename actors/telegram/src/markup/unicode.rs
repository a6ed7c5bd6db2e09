//! How text looks to a reader, as near as it can be told without Unicode tables.

const JOINER: char = '\u{200D}';

/// Whether Telegram would refuse `text` as empty.
pub fn is_blank(text: &str) -> bool {
    text.chars().rev().all(|character| {
        character.is_whitespace()
            || character.is_control()
            || matches!(character, '\u{180E}' | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}')
            || matches!(character, '\u{2800}' | '\u{FEFF}' | '\u{FFFC}')
    })
}

/// Whether a cut between the two would take apart an accented letter, a compound emoji or a flag.
pub fn splits_a_character(before: &str, after: &str) -> bool {
    let is_flag_half = |character| matches!(character, '\u{1F1E6}'..='\u{1F1FF}');
    before.ends_with(JOINER)
        || after.starts_with(attaches)
        || after.starts_with(is_flag_half)
            && before.chars().rev().take_while(|&c| is_flag_half(c)).count() % 2 == 1
}

/// How many columns `text` takes in a monospace font.
pub fn width(text: &str) -> usize {
    let columns = |character| match character {
        _ if attaches(character) => 0,
        '\u{1100}'..='\u{115F}' | '\u{2E80}'..='\u{A4CF}' | '\u{AC00}'..='\u{D7A3}' => 2,
        '\u{F900}'..='\u{FAFF}' | '\u{FF01}'..='\u{FF60}' | '\u{20000}'..='\u{3FFFD}' => 2,
        '\u{1F300}'..='\u{1FAFF}' | '✅' | '❌' | '❓' | '❗' | '⏳' | '⚡' | '⛔' | '✨' | '⭐' => {
            2
        }
        _ => 1,
    };
    text.chars().map(columns).sum()
}

/// Whether `character` is drawn as part of the one before it.
fn attaches(character: char) -> bool {
    let is_skin_tone = matches!(character, '\u{1F3FB}'..='\u{1F3FF}');
    // The standard library reveals its table of combining marks only by writing them as `\u{…}`.
    let is_mark = !character.is_whitespace() && character.escape_debug().len() > 2;
    is_skin_tone || is_mark
}
