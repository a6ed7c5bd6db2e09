//! The directives in a message that tell a stand-in model what to do. No I/O.
//!
//! A message without directives is echoed. Each of these makes one reply:
//!
//! | Directive | Reply |
//! | --- | --- |
//! | `[[say TEXT]]` | Ends the turn with TEXT. |
//! | `[[recall]]` | Ends the turn with all earlier user text of the session, one block a line. |
//! | `[[tool NAME {json}]]` | Calls a tool and goes on. If the script ends here, says `tool result: …`. |
//!
//! These change the next reply only:
//!
//! | Directive | Effect |
//! | --- | --- |
//! | `[[sleep SECONDS]]` | Waits before anything else. |
//! | `[[drip SECONDS]]` | Waits after each streamed word. |
//! | `[[usage IN OUT]]` | Reports these token counts instead of 1000 and 100. |
//! | `[[header NAME VALUE]]` | Adds a response header, such as `retry-after 1`. |
//! | `[[status CODE xN TEXT]]` | Fails with this HTTP status. TEXT is optional. |
//! | `[[cut]]` | Breaks the stream after its first word, once. |
//! | `[[crash xN]]` | Dies by SIGKILL. |
//! | `[[hang xN]]` | Never answers anything again. |
//!
//! A system prompt can hold rules, one to a line: `[[on WORDS]]` and then directives. With any, each line of the
//! message is answered by the first rule whose WORDS it holds, and by nothing else.
//!
//! `xN` limits a fault to the first N attempts; without it the fault always strikes. Attempts are counted per
//! script text, so a unique word in the message starts a fresh count. Of several faults, the first still due
//! strikes. A malformed directive makes the whole script a status 400.

mod parse;
#[cfg(test)]
mod tests;

use std::time::Duration;

use maestro_protocols::claude::ToolInput;

/// Where a conversation stands when the model is called.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cue<'a> {
    pub system: &'a str,
    /// The last text that the user wrote.
    pub script: &'a str,
    /// The user's text blocks before that one, oldest first.
    pub earlier: &'a [String],
    /// How many replies the script has had. All were tool calls, since any other reply ends the turn.
    pub replies: usize,
    /// The result of the last of those calls.
    pub tool_result: &'a str,
}

impl Cue<'_> {
    fn directives(&self) -> String {
        let rules: Vec<_> =
            self.system.lines().filter_map(|line| line.strip_prefix("[[on ")?.split_once("]]")).collect();
        let rule = |line: &str| {
            rules.iter().find(|(words, _)| line.contains(words)).map(|(_, directives)| *directives)
        };
        if rules.is_empty() {
            self.script.into()
        } else {
            self.script.lines().filter_map(rule).collect::<String>() + "[[say Done.]]"
        }
    }

    /// What the script tells the model to do now.
    pub fn step(&self) -> Step {
        let (directed, delivery) = match parse::parse(&self.directives()) {
            Ok(mut steps) => steps.swap_remove(self.replies.min(steps.len() - 1)),
            Err(error) => {
                let refusal = Fault::Status { code: 400, message: error.to_string() };
                (None, Delivery { faults: vec![(refusal, None)], ..Delivery::default() })
            }
        };
        let reply = match directed {
            Some(parse::Directed::Reply(reply)) => reply,
            Some(parse::Directed::Recall) => Reply::Text(self.earlier.join("\n")),
            None if self.replies == 0 => Reply::Text(self.script.trim().to_owned()),
            None => Reply::Text(match self.tool_result.trim() {
                "" => "tool result: (none)".to_owned(),
                result => format!("tool result: {result}"),
            }),
        };
        Step { reply, delivery }
    }
}

/// One answer of the model, and how to deliver it.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub reply: Reply,
    pub delivery: Delivery,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Text(String),
    Tool { name: String, input: ToolInput },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Delivery {
    pub sleep: Duration,
    pub drip: Duration,
    pub tokens: Tokens,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// Each with the number of attempts that it is limited to.
    faults: Vec<(Fault, Option<u64>)>,
}

impl Delivery {
    /// Whether [`Self::fault`] depends on the attempt. If not, nobody needs to count.
    pub fn counts_attempts(&self) -> bool {
        self.faults.iter().any(|(_, limit)| limit.is_some())
    }

    /// What goes wrong with this attempt. The first attempt is 1.
    pub fn fault(&self, attempt: u64) -> Option<&Fault> {
        let due = self.faults.iter().find(|(_, limit)| limit.is_none_or(|limit| attempt <= limit));
        due.map(|(fault, _)| fault)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

impl Tokens {
    /// The counts as they stand when a stream opens.
    pub fn at_start(self) -> Self {
        Self { output: 1, ..self }
    }
}

impl Default for Tokens {
    fn default() -> Self {
        Self { input: 1000, output: 100 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Status { code: u16, message: String },
    Cut,
    Crash,
    Hang,
}

/// The pieces in which `text` is streamed: each word with the space before it.
pub fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let after_word = text.trim_start().trim_start_matches(|c: char| !c.is_whitespace());
        let word = &text[..text.len() - after_word.len()];
        text = after_word;
        (!word.is_empty()).then_some(word)
    })
}
