//! What may be kept of a step's free text.

use maestro_config::Config;
use maestro_protocols::observation::Step;

/// In bytes, for each piece of text.
const TEXT_LIMIT: usize = 8 << 10;

#[derive(Clone)]
pub struct Privacy {
    pub config: Config,
    pub keeps_content: bool,
}

impl Privacy {
    pub fn apply(&self, step: &mut Step) {
        match step {
            Step::Turn(turn) => {
                self.screen_content(&mut turn.prompt);
                self.screen_content(&mut turn.reply);
            }
            Step::Tool(tool) => {
                // The model can make up any name.
                self.screen(&mut tool.name);
                self.screen_content(&mut tool.arguments);
            }
            Step::Admission { reason: text, .. } | Step::Delivery { error: text, .. } => {
                text.iter_mut().for_each(|text| self.screen(text));
            }
            Step::Restart { reason, .. } => self.screen(reason),
            Step::Receive { .. } | Step::Alert | Step::Wake { .. } => {}
        }
    }

    fn screen_content(&self, content: &mut Option<String>) {
        match content {
            Some(text) if self.keeps_content => self.screen(text),
            _ => *content = None,
        }
    }

    /// Redacts first, since a secret that is cut in two is no longer recognised.
    fn screen(&self, text: &mut String) {
        *text = self.config.secrets().redact(text);
        if text.len() > TEXT_LIMIT {
            text.truncate(text.floor_char_boundary(TEXT_LIMIT - '…'.len_utf8()));
            text.push('…');
        }
    }
}
