use crate::console::Console;
use maestro_config::Home;
use maestro_protocols::Problem;
#[derive(clap::Args)]
pub struct StoreArguments {}
pub fn perform(_: &Home, _: StoreArguments, _: Console) -> Result<(), Problem> {
    Ok(())
}
