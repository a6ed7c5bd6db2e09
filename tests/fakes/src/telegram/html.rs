//! Telegram's HTML parse mode, as strict as its documentation: every literal `<`, `>` and `&` is escaped.

const TAGS: [&str; 16] = [
    "a",
    "b",
    "blockquote",
    "code",
    "del",
    "em",
    "i",
    "ins",
    "pre",
    "s",
    "span",
    "strike",
    "strong",
    "tg-emoji",
    "tg-spoiler",
    "u",
];

/// The text that a person would read, or what is wrong with the markup.
pub fn visible_text(html: &str) -> Result<String, String> {
    let mut visible = String::with_capacity(html.len());
    let mut open = Vec::new();
    let mut rest = html;
    while let Some(special) = rest.find(['<', '>', '&']) {
        visible.push_str(&rest[..special]);
        let offset = html.len() - rest.len() + special;
        let located = |problem: &str| format!("{problem} at byte offset {offset}");
        let (mark, after) = rest[special..].split_at(1);
        rest = match mark {
            "<" => {
                let (tag, after) = split_tag(after).ok_or_else(|| located("Unclosed start tag"))?;
                apply_tag(tag, &mut open).map_err(|problem| located(&problem))?;
                after
            }
            "&" => {
                let (character, after) = split_entity(after).ok_or_else(|| located("Unescaped \"&\""))?;
                visible.push(character);
                after
            }
            _ => return Err(located("Unescaped \">\"")),
        };
    }
    match open.pop() {
        Some(name) => Err(format!("Can't find end tag corresponding to start tag \"{name}\"")),
        None => Ok(visible + rest),
    }
}

/// Splits at the first `>` outside quotes.
fn split_tag(text: &str) -> Option<(&str, &str)> {
    let mut quote = None;
    for (index, character) in text.char_indices() {
        match (quote, character) {
            (None, '>') => return Some((&text[..index], &text[index + 1..])),
            (None, '"' | '\'') => quote = Some(character),
            (Some(opening), _) if opening == character => quote = None,
            _ => {}
        }
    }
    None
}

fn apply_tag(tag: &str, open: &mut Vec<String>) -> Result<(), String> {
    let (name, attributes) = tag.split_once(char::is_whitespace).unwrap_or((tag, ""));
    let name = name.to_ascii_lowercase();
    if let Some(closed) = name.strip_prefix('/') {
        return match open.pop() {
            Some(expected) if expected == closed => Ok(()),
            Some(expected) => Err(format!("Unmatched end tag \"</{closed}>\", expected \"</{expected}>\"")),
            None => Err("Unexpected end tag".to_owned()),
        };
    }
    if !TAGS.contains(&name.as_str()) {
        return Err(format!("Unsupported start tag \"{name}\""));
    }
    if name == "span" && !attributes.contains("tg-spoiler") {
        return Err("Tag \"span\" must have class \"tg-spoiler\"".to_owned());
    }
    open.push(name);
    Ok(())
}

fn split_entity(text: &str) -> Option<(char, &str)> {
    let (name, after) = text.split_once(';')?;
    let character = match name {
        "lt" => '<',
        "gt" => '>',
        "amp" => '&',
        "quot" => '"',
        _ => {
            let number = name.strip_prefix('#')?;
            let (digits, radix) = number.strip_prefix('x').map_or((number, 10), |digits| (digits, 16));
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)?
        }
    };
    Some((character, after))
}

#[cfg(test)]
mod tests {
    use super::visible_text;

    #[test]
    fn valid_markup_leaves_its_text() {
        for (html, text) in [
            ("<b>bold <I>é</i></b> plain", "bold é plain"),
            ("&lt;a&gt; &amp;amp; &quot;&#39;&#x1F680;", "<a> &amp; \"'🚀"),
            (r#"<a href="https://example.com/?a=1&amp;b=>">link</a>"#, "link"),
            ("<pre><code class=\"language-rust\">let x;\n</code></pre>", "let x;\n"),
            (r#"<blockquote expandable><span class="tg-spoiler">it's</span></blockquote>"#, "it's"),
        ] {
            assert_eq!(visible_text(html).as_deref(), Ok(text));
        }
    }

    #[test]
    fn invalid_markup_says_what_and_where() {
        for (html, problem) in [
            ("é<br>", r#"Unsupported start tag "br" at byte offset 2"#),
            ("1 < 2", "Unclosed start tag at byte offset 2"),
            ("2 > 1", r#"Unescaped ">" at byte offset 2"#),
            ("a & b", r#"Unescaped "&" at byte offset 2"#),
            ("&nbsp;", r#"Unescaped "&" at byte offset 0"#),
            ("<b>open", r#"Can't find end tag corresponding to start tag "b""#),
            ("x</b>", "Unexpected end tag at byte offset 1"),
            ("<b><i>x</b></i>", r#"Unmatched end tag "</b>", expected "</i>" at byte offset 7"#),
            ("<span>x</span>", r#"Tag "span" must have class "tg-spoiler" at byte offset 0"#),
        ] {
            assert_eq!(visible_text(html), Err(problem.to_owned()));
        }
    }
}
