//! TOML errors that say where the mistake is and what was probably meant.

use std::path::Path;

use maestro_protocols::{Code, Problem};
use serde::de::DeserializeOwned;

pub fn toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Problem> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        // The line itself is not quoted: people paste tokens into this file.
        let message = error.message().trim_end_matches('.').replace("unknown field", "unknown key");
        let remedy =
            nearest(&message).map_or("Correct that line".into(), |name| format!("Change it to `{name}`"));
        mistake(path, text, start, &message, remedy)
    })
}

pub fn mistake(path: &Path, text: &str, offset: usize, message: &str, remedy: String) -> Problem {
    let line = 1 + text.as_bytes()[..offset].iter().filter(|&&byte| byte == b'\n').count();
    Problem::new(Code::BadConfig, format!("{}, line {line}: {message}", path.display()), remedy)
}

/// serde reports a wrong name as "unknown … `given`, expected one of `this`, `that`".
fn nearest(message: &str) -> Option<&str> {
    let mut names = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    let given = names.next()?.to_lowercase();
    let scored = names.map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name));
    scored.filter(|(likeness, _)| *likeness > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
