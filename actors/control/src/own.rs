//! The operations on the daemon itself.

use maestro_protocols::operations::{ActorPath, GetStatus, GetTree, KillActor, RestartActor, Stop};
use maestro_runtime::Router;
use maestro_runtime::supervision::Tree;

use crate::{Observer, Shutdown};

pub fn router(observer: &Observer, shutdown: &Shutdown) -> Router {
    let mut router = Router::default();
    router
        .on(observer, async |observer: Observer, GetStatus| Ok(observer.status()))
        .on(shutdown, async |shutdown: Shutdown, Stop| {
            shutdown.notify_one();
            Ok(())
        })
        .on(&observer.tree, async |tree: Tree, GetTree| Ok(tree.view()))
        .on(&observer.tree, async |tree: Tree, KillActor { actor }| {
            Ok(ActorPath { path: tree.kill(&actor)? })
        })
        .on(&observer.tree, async |tree: Tree, RestartActor { actor }| {
            let (path, restarted) = tree.restart(&actor)?;
            restarted.await?;
            Ok(ActorPath { path })
        });
    router
}
