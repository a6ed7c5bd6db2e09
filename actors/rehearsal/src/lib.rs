//! A scripted stand-in for the Claude Code CLI.
//!
//! It runs as a real child process and speaks the CLI's stream-json protocol, so that demos, tests and
//! benchmarks exercise the daemon unchanged, with no model and no cost. The person's message is its [`script`].

mod attempts;
mod failure;
mod flags;
mod pipe;
pub mod script;
mod session;
mod tools;
mod transcript;

use std::{env, ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::Parser;
use maestro_protocols::claude::{Output, StartupFailure, TurnResult};

use crate::{attempts::Attempts, flags::Flags, pipe::Pipe, session::Session, transcript::Transcript};

/// Plays one CLI process on stdin and stdout. `args` are the CLI's flags, without a program name.
///
/// Call it before starting any thread: it takes over SIGTERM by masking it, and older threads lack the mask.
pub fn run(args: impl Iterator<Item = OsString>) -> ExitCode {
    serve(args).unwrap_or_else(|error| {
        eprintln!("Error: {error:#}");
        ExitCode::FAILURE
    })
}

fn serve(args: impl Iterator<Item = OsString>) -> anyhow::Result<ExitCode> {
    let flags = Flags::try_parse_from(args)?;
    let config = env::var_os("CLAUDE_CONFIG_DIR")
        .map(PathBuf::from)
        .context("the rehearsal engine keeps its transcripts in CLAUDE_CONFIG_DIR, which is not set")?;
    let id = flags.session();
    let path = config.join(format!("projects/rehearsal/{id}.jsonl"));
    let mut pipe = Pipe::open().context("cannot take over SIGTERM")?;

    anyhow::ensure!(flags.resumes() || !path.exists(), "Session ID {id} is already in use.");
    let transcript = Transcript::load(path)?;
    if flags.resumes() && transcript.is_empty() {
        let error = format!("No conversation found with session ID: {id}");
        eprintln!("{error}");
        pipe.send(Output::Result(TurnResult {
            is_error: true,
            errors: vec![error],
            startup_failure_reason: Some(StartupFailure::ResumeTargetNotFound),
            ..TurnResult::default()
        }));
        return Ok(ExitCode::FAILURE);
    }
    Session::new(flags, pipe, transcript, Attempts::new(config.join("rehearsal-attempts"))).serve()
}
