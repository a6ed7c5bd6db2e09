use crate::console::Console;
use maestro_config::Home;
use maestro_protocols::Problem;
#[derive(clap::Args)]
pub struct ServiceArguments {}
pub fn perform(_: &Home, _: ServiceArguments, _: Console) -> Result<(), Problem> {
    Ok(())
}
