pub fn start(_: &maestro_config::Config) -> anyhow::Result<Option<maestro_runtime::supervision::ChildSpec>> {
    Ok(None)
}
