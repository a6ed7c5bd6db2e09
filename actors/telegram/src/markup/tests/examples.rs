use super::accepted_parts;

/// Each expected part is its HTML, if any, and its plain form.
#[track_caller]
fn check(markdown: &str, expected: &[(Option<&str>, &str)]) {
    let parts = accepted_parts(markdown);
    let actual: Vec<_> = parts.iter().map(|part| (part.markup.as_deref(), part.plain.as_str())).collect();
    assert_eq!(actual, expected, "{markdown:?}");
}

#[test]
fn blank_input_gives_no_parts() {
    for blank in ["", " \r\n\t", "\u{200B}\u{A0}"] {
        check(blank, &[]);
    }
}

#[test]
fn text_that_only_looks_like_markup_is_sent_as_written() {
    for text in [
        "Ann <a@b.test>",
        "Vec<String> or Vec<std::fs::File>",
        "snake_case_name",
        "a < b && c",
        "an unclosed ** here",
        "PATH=~/a:~/b",
        "<b>not bold</b>",
        "<div>\nblock\n</div>\n\nafter",
        "<!-- a comment -->",
        "[lone]: https://a.test",
        "```\n```",
        "one\ntwo\n\nthree",
    ] {
        check(text, &[(None, text)]);
    }
}

#[test]
fn structure_that_needs_no_tags_is_plain_text() {
    for (markdown, plain) in [
        ("a\r\nb\r\n\r\nc\r\n", "a\nb\n\nc"),
        ("a\n\n---\nb", "a\n\n──────────\n\nb"),
        ("- a\n  more\n  - b\n-\n- c\n\nafter", "• a\n   more\n   • b\n• \n• c\n\nafter"),
        ("9. a\n\n   b\n9. c", "9. a\n\n   b\n\n10. c"),
        ("- [ ] a\n- [x] b", "☐ a\n☑ b"),
        ("- [ ] a\n\n- [x] b", "☐ a\n\n☑ b"),
        ("1. [x] a", "1. ☑ a"),
        ("[a](src/a.rs) [b](javascript:b)", "a (src/a.rs) b (javascript:b)"),
        ("[app](http://localhost:3000)", "app (http://localhost:3000)"),
    ] {
        check(markdown, &[(None, plain)]);
    }
}

#[test]
fn formatting_becomes_html() {
    for (markdown, html, plain) in [
        ("**a** *b* ~~c~~ `d`", "<b>a</b> <i>b</i> <s>c</s> <code>d</code>", "a b c d"),
        ("# A **b**\nc", "<b>A b</b>\n\nc", "A b\n\nc"),
        ("**a `b` c**", "<b>a </b><code>b</code><b> c</b>", "a b c"),
        ("*a </i> && &lt;u>*", "<i>a &lt;/i&gt; &amp;&amp; &lt;u&gt;</i>", "a </i> && <u>"),
        ("```c++\r\na<b\r\n```", "<pre><code class=\"language-c++\">a&lt;b</code></pre>", "a<b"),
        ("```c\"> a.c\na\n```", "c\"&gt; a.c\n<pre><code class=\"language-c\">a</code></pre>", "c\"> a.c\na"),
        ("    a\n```\nb\n```", "<pre>a</pre>\n\n<pre>b</pre>", "a\n\nb"),
        ("- a\n  ```\n  b\n  c\n  ```", "• a\n<pre>b\nc</pre>", "• a\nb\nc"),
        ("> a\n>> b\n\n> c", "<blockquote>a\n\nb</blockquote>\n\n<blockquote>c</blockquote>", "a\n\nb\n\nc"),
        ("> ```\n> a\n> ```", "<blockquote><pre>a</pre></blockquote>", "a"),
        ("[`a`](tg://x?b&c) d", "<a href=\"tg://x?b&amp;c\">a</a> d", "a (tg://x?b&c) d"),
        ("[a](mailto:\"@b)", "<a href=\"mailto:&quot;@b\">a</a>", "a (mailto:\"@b)"),
        ("<https://a.test>", "<a href=\"https://a.test/\">https://a.test</a>", "https://a.test"),
        ("![](http://a.test/i)", "<a href=\"http://a.test/i\">http://a.test/i</a>", "http://a.test/i"),
        ("[![a](tg://i)](tg://x)", "<a href=\"tg://x\">a (tg://i)</a>", "a (tg://i) (tg://x)"),
    ] {
        check(markdown, &[(Some(html), plain)]);
    }
}

#[test]
fn tables_are_aligned_and_keep_every_word() {
    for (markdown, plain) in [
        (
            "a|b|c\n-|:-:|-:\n日本|**xyz**|10\ne\u{301}",
            "a    |  b  |  c\n-----+-----+---\n日本 | xyz | 10\ne\u{301}",
        ),
        ("|a|\n|-|\n|[b](tg://x)|", "a\n----------\nb (tg://x)"),
        ("|a|\n|-|\n| `ls | wc` |", "a\n---------\n`ls | wc`"),
    ] {
        check(markdown, &[(Some(&format!("<pre>{plain}</pre>")), plain)]);
    }
}

#[test]
fn cuts_prefer_a_paragraph_then_a_line_then_a_space() {
    let (long, short) = ("a".repeat(3_000), "b".repeat(1_500));
    for (first, separator, second) in [
        (long.clone(), "\n\n", format!("c\nd {short}")),
        (long.clone(), "\n", format!("c d {short}")),
        (format!("title\n\n{long}"), " ", short),
        ("a".repeat(4_000), "", "b".to_owned()),
    ] {
        check(&format!("{first}{separator}{second}"), &[(None, &first), (None, &second)]);
    }
}

#[test]
fn cuts_keep_characters_whole() {
    for character in ["😀", "e\u{301}", "कु", "👍🏽", "👩‍👩‍👧", "🇯🇵", "❤️"] {
        let filler = "a".repeat(4_001 - character.encode_utf16().count());
        check(&format!("{filler}{character}"), &[(None, &filler), (None, character)]);
    }
}

#[test]
fn a_long_code_block_continues_with_its_language() {
    let (first, second) = ("a".repeat(3_000), format!("    {}", "b".repeat(3_000)));
    let html = |code| format!("<pre><code class=\"language-rust\">{code}</code></pre>");
    check(
        &format!("```rust\n{first}\n{second}\n```"),
        &[(Some(&html(&first)), &first), (Some(&html(&second)), &second)],
    );
}

#[test]
fn formatting_past_the_entity_limit_moves_to_the_next_part() {
    let (html, plain) = (["<b>a</b>"; 100].join(" "), ["a"; 100].join(" "));
    check(&"**a** ".repeat(101), &[(Some(&html), &plain), (Some("<b>a</b>"), "a")]);
}
