pub fn beacon(
    _: maestro_config::Config,
    _: impl Fn() -> maestro_protocols::operations::Status + Send + Sync + 'static,
) -> Option<maestro_runtime::supervision::ChildSpec> {
    None
}
