mod examples;
mod properties;

use maestro_protocols::message::Part;

/// Splits `markdown`, and holds every part to Telegram's rules.
fn accepted_parts(markdown: &str) -> Vec<Part> {
    let parts = super::split(markdown);
    for part in &parts {
        assert_fits(&part.plain);
        if let Some(html) = &part.markup {
            assert!(html.len() <= 32_000, "{} bytes", html.len());
            assert_fits(&visible(html));
        }
    }
    parts
}

fn assert_fits(text: &str) {
    assert!(!text.trim().is_empty());
    assert!(text.encode_utf16().count() <= 4_000);
}

/// Reads `html` as strictly as Telegram's rules allow, and returns what it would show.
fn visible(html: &str) -> String {
    let mut pieces = html.split('<');
    let mut text = unescape(pieces.next().unwrap());
    let mut open = Vec::new();
    let mut entities = 0;
    for piece in pieces {
        let (tag, after) = piece.split_once('>').expect(html);
        text += &unescape(after);
        if let Some(name) = tag.strip_prefix('/') {
            assert_eq!(open.pop(), Some(name), "{html}");
            continue;
        }
        let (name, attribute) = tag.split_once(' ').unwrap_or((tag, ""));
        let names_language = name == "code" && open.last() == Some(&"pre");
        let allowed = match name {
            "blockquote" => open.is_empty(),
            "a" | "code" | "pre" => names_language || open.iter().all(|outer| *outer == "blockquote"),
            "b" | "i" | "s" => open.iter().all(|outer| ![name, "code", "pre"].contains(outer)),
            _ => false,
        };
        assert!(allowed, "<{tag}> inside {open:?} in {html}");
        assert_eq!(attribute.matches('"').count(), if name == "a" || names_language { 2 } else { 0 });
        entities += usize::from(!names_language);
        open.push(name);
    }
    assert!(open.is_empty(), "{html}");
    assert!((1..=100).contains(&entities), "{entities} entities");
    text
}

fn unescape(text: &str) -> String {
    let escapes: usize = ["&amp;", "&lt;", "&gt;"].map(|escape| text.matches(escape).count()).iter().sum();
    assert!(!text.contains('>') && text.matches('&').count() == escapes, "{text}");
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}
