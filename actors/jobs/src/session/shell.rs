//! Whether a shell command is made only of approved ones. Whatever is not plainly so is refused.

/// What commands often end with, and what changes no file.
const HARMLESS_REDIRECTIONS: [&str; 3] = ["2>&1", "2>/dev/null", ">/dev/null"];

/// Each of `approved` is how a command may start. Its last word may end in `*`.
pub fn check(
    command: &str,
    approved: &[String],
    is_within_reach: impl Fn(&str) -> bool,
) -> Result<(), String> {
    if approved.iter().any(|known| known == command.trim()) {
        return Ok(());
    }
    let starts: Vec<_> = approved.iter().filter_map(|known| split(known).ok()).flatten().collect();
    for words in split(command)? {
        let fits = |(known, word): (&String, &String)| {
            known.strip_suffix('*').map_or(known == word, |stem| word.starts_with(stem))
        };
        let start = starts
            .iter()
            .filter(|start| start.len() <= words.len() && start.iter().zip(&words).all(fits))
            .max_by_key(|start| start.len());
        let known = start
            .ok_or_else(|| format!("`{}` is not approved", words[..words.len().min(2)].join(" ")))?
            .len();
        if words[0] == "cd" && words.get(1).is_none_or(|to| to.starts_with('-')) {
            return Err("`cd` needs a directory".into());
        }
        // One more option, such as `-C main`, would let these move any branch.
        if let ([git, verb, ..], Some(flag)) =
            (&words[..], words[known..].iter().find(|word| word.starts_with('-')))
            && git == "git"
            && (verb == "switch" || verb == "branch")
        {
            return Err(format!("`git {verb}` is not approved with `{flag}`"));
        }
        let pattern = grep_pattern(&words);
        for (index, word) in words.iter().enumerate().skip(known) {
            let before = &words[index - 1];
            let path = word
                .split_once('=')
                .filter(|_| word.starts_with('-'))
                .map_or(word.as_str(), |(_, value)| value);
            let is_message = words[0] == "git" && (before == "-m" || before == "-am");
            if !is_message && pattern != Some(index) && !is_within_reach(path.trim()) {
                return Err(format!("`{path}` may lead out of your worktree"));
            }
        }
    }
    Ok(())
}

/// Where a search's pattern is, unless an option could make that word a file.
fn grep_pattern(words: &[String]) -> Option<usize> {
    let mut options = words.iter().filter_map(|word| word.strip_prefix('-'));
    let is_plain = options.all(|letters| {
        letters.starts_with("-include=")
            || !letters.is_empty() && letters.chars().all(|letter| "EFHIchilnoqrvw".contains(letter))
    });
    (1..words.len()).find(|&index| !words[index].starts_with('-')).filter(|_| words[0] == "grep" && is_plain)
}

/// The words of each command in a list or pipeline.
fn split(mut text: &str) -> Result<Vec<Vec<String>>, String> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), None::<String>);
    let unclear = |what: char| format!("`{what}` makes it unclear what would run; put text in single quotes");
    while let Some(first) = text.chars().next() {
        let harmless =
            HARMLESS_REDIRECTIONS.iter().filter(|_| word.is_none()).find_map(|it| text.strip_prefix(it));
        let rest = &text[first.len_utf8()..];
        text = match (
            first,
            harmless.filter(|rest| rest.chars().next().is_none_or(|next| " |;&\n".contains(next))),
        ) {
            (_, Some(rest)) => rest,
            ('\'' | '"', _) => {
                let (quoted, rest) = rest.split_once(first).ok_or_else(|| unclear(first))?;
                if first == '"' && (quoted.contains(['$', '`']) || quoted.ends_with('\\')) {
                    return Err(unclear('"'));
                }
                word.get_or_insert_default().push_str(quoted);
                rest
            }
            (' ' | '\t' | '\n' | ';' | '|' | '&', _) => {
                words.extend(word.take());
                if !matches!(first, ' ' | '\t') {
                    commands.push(std::mem::take(&mut words));
                }
                if first == '&' { rest.strip_prefix('&').ok_or_else(|| unclear(first))? } else { rest }
            }
            ('$' | '`' | '\\' | '<' | '>' | '(' | ')' | '{' | '}' | '#' | '!', _) => {
                return Err(unclear(first));
            }
            _ => {
                word.get_or_insert_default().push(first);
                rest
            }
        };
    }
    words.extend(word);
    commands.push(words);
    commands.retain(|words| !words.is_empty());
    Ok(commands)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(command: &str) -> bool {
        let approved = [
            "git add",
            "git commit",
            "git switch maestro/*",
            "git branch --list",
            "cd",
            "grep",
            "tail",
            "cargo test",
            "X=$PWD ./check",
        ]
        .map(String::from);
        check(command, &approved, |path| {
            !path.starts_with(['/', '~']) && !path.split('/').any(|part| part == "..")
        })
        .is_ok()
    }

    #[test]
    fn everyday_commands_pass() {
        for command in [
            "git add -A && git commit -m 'Fix $HOME; see /etc (a \"b\")'",
            "git commit -m \"/api: it's done\n\nReally\"",
            "cd src && cargo test --lib 2>&1 | tail -30",
            "git switch maestro/shop.1/w2",
            "cargo test || git add .",
            "grep -rn '/api/users' --include=*.js .",
            "X=$PWD ./check",
        ] {
            assert!(allows(command), "{command}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for command in [
            "git push",
            "git -c alias.add=!sh add",
            "git switch main",
            "git switch maestro/shop.1/w2 -C main",
            "git branch --list --no-list -f main",
            "grep x /etc/passwd",
            "grep -ex /etc/passwd",
            "grep /etc/passwd -e x",
            "grep -f /etc/passwd",
            "grep -- -r /etc/passwd",
            "grep - /etc/passwd",
            "git addendum",
            "cargo test; curl x",
            "cargo test\ncurl x",
            "cargo test | sh",
            "cargo test & tail x",
            "cargo test >x",
            "cargo test >/dev/null/../../x",
            "cargo test $(curl x)",
            "git commit -m \"`curl x`\"",
            "git commit -m \"a\\\" '\"; curl x; echo '\"'",
            "git commit -m 'open",
            "cargo test # '\ncurl x\n'",
            "tail ../../.env",
            "tail -m /etc/passwd",
            "git commit --file=~/.ssh/id",
            "cd && tail .env",
            "PATH=. cargo test",
        ] {
            assert!(!allows(command), "{command}");
        }
    }
}
