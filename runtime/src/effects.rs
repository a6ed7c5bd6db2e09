//! Makes a tool call that a resumed job repeats take effect once.

use maestro_protocols::Problem;
use maestro_protocols::caller::{Effect, EffectKey};
use maestro_protocols::frame::Json;
use maestro_protocols::operations::{Operation, Shown};
use maestro_protocols::tables::EFFECTS;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Batch, Store};

/// Far more than the running jobs can have between them.
const KEPT: usize = 8192;

/// What this very call came to in an earlier attempt at its job.
pub fn earlier<T: DeserializeOwned>(store: &Store, key: Option<EffectKey>) -> Result<Option<T>, Problem> {
    let effect = key.map(|key| store.get(EFFECTS, &key)).transpose()?.flatten();
    effect.map(|effect| effect.output.parse().map_err(Problem::internal)).transpose()
}

/// Stores a call's outcome in the commit that holds its effect.
pub fn record<O: Operation>(
    store: &Store,
    key: Option<EffectKey>,
    shown: &Shown<impl Serialize>,
    batch: &mut Batch,
) -> Result<(), Problem> {
    if let Some(key) = key {
        let summary = maestro_protocols::abridge(shown.text.lines().next().unwrap_or_default(), 200);
        batch.put(EFFECTS, &key, &Effect { operation: O::NAME.into(), output: Json::of(shown), summary });
        store.excess(EFFECTS, KEPT)?.iter().for_each(|(old, _)| batch.delete(EFFECTS, old));
    }
    Ok(())
}
