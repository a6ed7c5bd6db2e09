//! The chat commands that the daemon answers itself. Any other text, slash or not, is for the model.

use std::fmt::Write;
use std::str::FromStr;

use jiff::Timestamp;
use maestro_protocols::Level;
use maestro_protocols::message::Audience;
use maestro_protocols::operations::Status;
use maestro_runtime::clock;

#[derive(Debug, PartialEq)]
pub enum Command {
    New,
    Stop,
    Status,
    Help,
}

impl FromStr for Command {
    type Err = ();

    /// A command stands alone: with words after it, it would swallow them.
    fn from_str(text: &str) -> Result<Self, ()> {
        match text.trim().strip_prefix('/').ok_or(())?.to_lowercase().as_str() {
            "new" => Ok(Self::New),
            "stop" => Ok(Self::Stop),
            "status" => Ok(Self::Status),
            // Telegram sends `/start` when someone first opens the chat.
            "help" | "start" => Ok(Self::Help),
            _ => Err(()),
        }
    }
}

pub fn help(agent: &str) -> String {
    format!(
        "I am {agent}. Write to me and I will answer.\n\n\
        /new starts a fresh conversation\n\
        /stop cancels what I am doing here\n\
        /status says how I am\n\
        /help shows this list"
    )
}

/// Spend and faults are the principal's business, and not for a group to read.
pub fn status(status: &Status, level: Level, audience: Audience) -> String {
    let uptime = clock::spell(clock::elapsed(status.started_at, Timestamp::now()));
    let mut text = format!("{} has been up for {uptime}.", status.agent);
    let Some(work) = &status.work else { return text };
    let _ = write!(text, "\nJobs: {} running, {} waiting.", work.running, work.queued);
    if level == Level::Principal && audience == Audience::Direct {
        let _ = write!(text, "\nSpent today: {} of {}.", work.spent_today_usd, work.daily_budget_usd);
        if work.dead_jobs + work.dead_letters > 0 {
            let _ = write!(text, "\nGiven up on: {} jobs, {} replies.", work.dead_jobs, work.dead_letters);
        }
        text.extend(status.problems.iter().map(|problem| format!("\n\n{problem}")));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_known_command_is_one() {
        assert_eq!(" /Stop\n".parse(), Ok(Command::Stop));
        assert_eq!("/start".parse(), Ok(Command::Help));
        for text in ["/clear", "/new york trip", "stop", "/", "//stop", "/stopped"] {
            assert_eq!(text.parse::<Command>(), Err(()), "{text}");
        }
    }
}
