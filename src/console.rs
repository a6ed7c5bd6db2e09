//! What commands print: text for people, or JSON for programs.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use jiff::Timestamp;
use maestro_protocols::Problem;
use maestro_runtime::clock;
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Console {
    pub json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome<'a, T> {
    Data(&'a T),
    Error(&'a Problem),
}

#[derive(Serialize)]
struct Envelope<'a, T> {
    ok: bool,
    #[serde(flatten)]
    outcome: Outcome<'a, T>,
}

impl Console {
    pub fn show<T: Serialize>(self, data: &T, describe: impl FnOnce(&T) -> String) -> Result<(), Problem> {
        let text = match self.json {
            true => serde_json::to_string(&Envelope { ok: true, outcome: Outcome::Data(data) })
                .map_err(Problem::internal)?,
            false => describe(data),
        };
        print(&(text + "\n"))
    }

    pub fn fail(self, problem: &Problem) -> ExitCode {
        let text = match self.json {
            true => serde_json::to_string(&Envelope::<()> { ok: false, outcome: Outcome::Error(problem) })
                .unwrap_or_default(),
            false => harmless(&format!("error: {}.\n{}.", problem.message, problem.remedy)),
        };
        let _ = writeln!(io::stderr(), "{text}");
        problem.code.exit_status().into()
    }
}

/// Writes at once. A reader that has left, such as `head`, ends the command quietly.
pub fn print(text: &str) -> Result<(), Problem> {
    let mut out = io::stdout().lock();
    let written = if out.is_terminal() {
        out.write_all(harmless(text).as_bytes())
    } else {
        out.write_all(text.as_bytes())
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        other => other.map_err(|error| Problem::internal(format_args!("Cannot write the output: {error}"))),
    }
}

/// Starts a fresh screen on a terminal, and elsewhere a fresh paragraph.
pub fn clear() {
    let _ = io::stdout().write_all(if io::stdout().is_terminal() { b"\x1b[H\x1b[2J" } else { b"\n" });
}

/// Other people's text, and the model's, must not drive the terminal.
pub fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// Lines up cells in columns. Each cell is kept to one line.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| cell.replace(['\r', '\n', '\t'], " "))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: Vec<_> =
            row.iter().zip(widths).take(N - 1).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        (cells.concat() + &row[N - 1]).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A [`table`] under headings, or `if_empty`.
pub fn listing<const N: usize>(
    headings: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    if rows.len() == 0 {
        if_empty.into()
    } else {
        table([headings.map(String::from)].into_iter().chain(rows))
    }
}

pub fn age(then: Timestamp) -> String {
    clock::spell(clock::elapsed(then, Timestamp::now()))
}

pub fn time_until(then: Timestamp) -> String {
    clock::spell(clock::elapsed(Timestamp::now(), then))
}
