//! `emergency-stop` and `resume`. They touch one file, so they work whatever state the daemon is in.

use maestro_config::Home;
use maestro_protocols::Problem;
use maestro_protocols::operations::Access;
use serde::Serialize;

use crate::console::Console;
use crate::link;

#[derive(Serialize)]
struct Switch {
    halted: bool,
    changed: bool,
}

pub fn set(home: &Home, halted: bool, console: Console) -> Result<(), Problem> {
    link::check_access(Access::Write)?;
    let changed = home.is_halted() != halted;
    home.set_halted(halted)?;
    console.show(&Switch { halted, changed }, |_| match (halted, changed) {
        (true, _) => Problem::halted().to_string(),
        (false, true) => "Resumed.".into(),
        (false, false) => "The emergency stop was not on.".into(),
    })
}
