pub fn route(_: &mut maestro_runtime::Router, _: &maestro_config::Config, _: &maestro_runtime::store::Store) {
}
