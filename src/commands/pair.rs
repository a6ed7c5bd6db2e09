//! `pair`.

use maestro_config::Home;
use maestro_protocols::operations::{ListPairings, Pair, PairingView};
use maestro_protocols::{Level, PairingCode, Problem};

use crate::console::{Console, listing, time_until};
use crate::link::call;

pub fn perform(
    home: &Home,
    accept: Option<(String, Level)>,
    name: Option<String>,
    console: Console,
) -> Result<(), Problem> {
    let Some((code, level)) = accept else {
        return console.show(&call(home, &ListPairings)?, |waiting| {
            let row = |it: &PairingView| {
                [it.code.to_string(), it.handle.to_string(), time_until(it.expires_at), it.name.clone()]
            };
            listing(
                ["CODE", "HANDLE", "EXPIRES IN", "SAYS THEY ARE"],
                waiting.iter().map(row),
                "Nobody is waiting to be let in.",
            )
        });
    };
    console.show(&call(home, &Pair { code: PairingCode::typed(&code), level, name })?, |paired| {
        format!(
            "{} ({}) is now a contact at level {}, in {}.",
            paired.name,
            paired.handle,
            paired.level,
            home.settings_file().display()
        )
    })
}
