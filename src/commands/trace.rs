use crate::console::Console;
use maestro_config::Home;
use maestro_protocols::Problem;
#[derive(clap::Args)]
pub struct TraceArguments {}
pub fn perform(_: &Home, _: TraceArguments, _: Console) -> Result<(), Problem> {
    Ok(())
}
