//! The Telegram channel. It translates and transports; retries and pacing are the outbox's.

mod inbound;
mod markup;
mod poll;
mod send;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use maestro_config::{Config, Snapshot};
use maestro_protocols::message::{Activity, ChannelRequest, ChannelRules, Pace, SendError};
use maestro_protocols::{Channel, Code, Problem};
use maestro_runtime::store::Store;
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Handle};
use secrecy::ExposeSecret;
use teloxide_core::Bot;

use crate::poll::Poller;

/// Telegram asks for about one message a second in a chat, 20 a minute in a group and 30 a second in all.
pub const RULES: ChannelRules = ChannelRules {
    split: markup::split,
    per_direct_chat: Pace { interval: Duration::from_secs(1), burst: 3 },
    per_group: Pace { interval: Duration::from_millis(3750), burst: 4 },
    overall: Pace { interval: Duration::from_millis(50), burst: 10 },
};

const TOKEN: &str = "TELEGRAM_BOT_TOKEN";
/// Outlasts a long poll, and the ten seconds that teloxide sleeps after a 5xx.
const REQUEST_LIMIT: Duration = Duration::from_secs(poll::WAIT_SECONDS as u64 + 15);

pub struct Telegram {
    /// Never log this with `{:?}`: that prints the token.
    bot: Result<Bot, Problem>,
    poller: Option<Poller>,
}

impl Telegram {
    pub fn spec(handle: &Handle<ChannelRequest>, config: Config, store: Store) -> ChildSpec {
        ChildSpec::from_parts("telegram", handle, (config.clone(), store), Self::start)
            .when(move || config.is_on(Channel::Telegram))
    }

    pub fn is_affected(before: &Snapshot, after: &Snapshot) -> bool {
        before.settings.channels.telegram != after.settings.channels.telegram
            || !before.secrets.agree_on(&after.secrets, TOKEN)
    }

    fn start((config, store): (Config, Store)) -> Result<Self> {
        let (settings, secrets) =
            (config.settings().channels.telegram.clone().unwrap_or_default(), config.secrets());
        let token = secrets.get(TOKEN).map(|token| token.expose_secret().trim());
        let Some((token, bot_id)) =
            token.and_then(|token| Some((token, token.split_once(':')?.0.parse().ok()?)))
        else {
            return Ok(Self { bot: Err(bad_token("is missing or is not a bot token")), poller: None });
        };
        let client = teloxide_core::net::default_reqwest_settings().timeout(REQUEST_LIMIT).build()?;
        let bot = Bot::with_client(token, client).set_api_url(settings.api_url);
        Ok(Self {
            poller: Some(Poller { bot: bot.clone(), bot_id, groups: settings.groups, store, config }),
            bot: Ok(bot),
        })
    }
}

impl Actor for Telegram {
    type Request = ChannelRequest;
    type Event = Infallible;

    fn begin(&mut self, cx: &mut Context<Self>) -> Result<()> {
        if let Some(poller) = self.poller.take() {
            cx.run(poller.run(cx.report()));
        }
        if let Err(problem) = &self.bot {
            cx.report().problem(Some(problem.clone()));
        }
        Ok(())
    }

    fn request(&mut self, request: ChannelRequest, cx: &mut Context<Self>) -> Result<()> {
        match (request, self.bot.clone()) {
            (ChannelRequest::Send(delivery, reply), Ok(bot)) => {
                cx.answer(reply, async move { Ok(send::message(&bot, &delivery).await) });
            }
            (ChannelRequest::Show(route, Activity::Working, reply), Ok(bot)) => {
                cx.answer(reply, async move { Ok(send::typing(&bot, &route).await) });
            }
            (ChannelRequest::Send(_, reply), Err(problem)) => {
                drop(reply.send(Err(SendError::NotSent(problem.message))))
            }
            (ChannelRequest::Show(..), _) => {}
        }
        Ok(())
    }
}

fn bad_token(how: &str) -> Problem {
    let remedy = format!("Put the token from @BotFather in .env as {TOKEN}");
    Problem::new(Code::ChannelUnavailable, format!("Telegram is off: {TOKEN} {how}"), remedy)
}
