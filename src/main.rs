//! The `maestro` command: its arguments, and the assembly of the daemon's tree.

mod cli;
mod commands;
mod console;
mod daemon;
mod link;
mod place;

use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use maestro_protocols::{Code, Problem};

use crate::cli::Cli;
use crate::console::Console;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1).peekable();
    if arguments.next_if(|first| first == maestro_jobs::REHEARSE).is_some() {
        return maestro_rehearsal::run(arguments);
    }
    maestro_launchd::trim_captured_stderr();
    match Cli::try_parse() {
        Ok(cli) => {
            let console = Console { json: cli.json };
            commands::perform(cli, console)
                .map_or_else(|problem| console.fail(&problem), |()| ExitCode::SUCCESS)
        }
        Err(error) if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => {
            error.exit()
        }
        Err(error)
            if error.kind() == ErrorKind::InvalidSubcommand
                && let Some(problem) = commands::try_plugin() =>
        {
            Console { json: arguments.any(|argument| argument == "--json") }.fail(&problem)
        }
        Err(error) if arguments.any(|argument| argument == "--json") => {
            let text = error.to_string();
            let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            Console { json: true }.fail(&Problem::new(Code::Usage, message, "See `maestro --help`"))
        }
        Err(error) => {
            let _ = error.print();
            Code::Usage.exit_status().into()
        }
    }
}
