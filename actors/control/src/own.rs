//! The operations on the daemon itself.

use maestro_protocols::operations::{ActorPath, GetStatus, GetTree, KillActor, RestartActor, Stop};
use maestro_runtime::Router;
use maestro_runtime::supervision::Tree;

use crate::{Observer, Shutdown};

pub fn route(router: &mut Router, observer: &Observer, shutdown: &Shutdown) {
    router
        .on(observer, async |observer: Observer, GetStatus| Ok(observer.status()))
        .on(shutdown, async |shutdown: Shutdown, Stop| {
            shutdown.notify_one();
            Ok(())
        })
        .on(&observer.tree, async |tree: Tree, GetTree| Ok(tree.view()))
        .on(&observer.tree, async |tree: Tree, KillActor { actor, panic }| {
            Ok(ActorPath { path: if panic { tree.panic(&actor) } else { tree.kill(&actor) }? })
        })
        .on(&observer.tree, async |tree: Tree, RestartActor { actor }| {
            let (path, restarted) = tree.restart(&actor)?;
            restarted.await?;
            Ok(ActorPath { path })
        });
}
