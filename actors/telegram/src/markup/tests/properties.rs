use fastrand::Rng;

use super::{accepted_parts, visible};

/// No markup below contains these, so they can be followed from input to output.
const WORDS: [&str; 7] = ["Ж", "Привет", "日本語", "مرحبا", "हिन्दी", "😀", "👩‍👩‍👧"];

fn words_in(text: &str) -> String {
    text.chars().filter(|&c| !c.is_ascii() && WORDS.iter().any(|word| word.contains(c))).collect()
}

fn random_markdown(rng: &mut Rng) -> String {
    let markup = "**,*,_,~~,~,`, , , ,\n,\r\n,\n\n,\n> ,\n- ,\n   - ,\n1. ,\n- [x] ,\n# ,\n---\n,\n    ,\
        \n```rust\n,\n```\n,\n\na|b\n-|-\n,|,[,![,](https://a.test/?a&b),](a.rs),<b>,</pre>,<a@b.test>,&,\\";
    let markup: Vec<_> = markup.split(',').filter(|_| rng.bool()).chain([" "]).collect();
    let mut markdown = String::new();
    for _ in 0..rng.choice([3, 30, 1_500]).unwrap() {
        let piece = if rng.bool() { rng.choice(WORDS) } else { rng.choice(&markup).copied() };
        markdown += &piece.unwrap().repeat(if rng.u16(..500) == 0 { rng.usize(..1_500) } else { 1 });
    }
    markdown
}

#[test]
fn random_replies_give_valid_parts_with_every_word_in_order() {
    for seed in 0..150 {
        let markdown = random_markdown(&mut Rng::with_seed(seed));
        let mut sent = String::new();
        for part in accepted_parts(&markdown) {
            let words = words_in(&part.plain);
            if let Some(html) = part.markup {
                assert_eq!(words_in(&visible(&html)), words, "seed {seed}");
            }
            sent += &words;
        }
        assert_eq!(sent, words_in(&markdown), "seed {seed}");
    }
}

#[test]
fn extreme_replies_stay_in_proportion() {
    let staircase: String = (0..300).map(|depth| format!("{}- Ж\n", "  ".repeat(depth))).collect();
    for markdown in [
        "Ж".repeat(500_000),
        format!("{}Ж", ">".repeat(10_000)),
        format!("{}Ж{}", "- ".repeat(10_000), "\nЖЖЖЖ".repeat(10_000)),
        format!("{}Ж{}", "**".repeat(10_000), "**".repeat(10_000)),
        format!("{}Ж{}", "![".repeat(10_000), "](tg://x)".repeat(10_000)),
        format!("a|b\n-|-\n{}|Ж\n{}", "Ж".repeat(50_000), "Ж|Ж\n".repeat(10_000)),
        format!("```\nЖ{}Ж\n```", " \n".repeat(50_000)),
        format!("[Ж](https://a.test/{})", "Ж".repeat(50_000)),
        format!("[Ж](https://a.test/?{}) ", "€".repeat(200)).repeat(100),
        staircase,
    ] {
        let sent: String = accepted_parts(&markdown).into_iter().map(|part| part.plain).collect();
        assert!(sent.len() < 5 * markdown.len());
        assert_eq!(sent.matches('Ж').count(), markdown.matches('Ж').count());
    }
}
