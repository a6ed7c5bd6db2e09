//! No child is significant: a supervisor outlives all of its children.

use maestro_runtime::supervision::Restart::{Temporary, Transient};
use maestro_runtime::supervision::Strategy::{OneForAll, OneForOne, Pool, RestForOne};
use maestro_runtime::supervision::{ChildSpec, Supervisor};

use crate::world::World;

#[tokio::test(start_paused = true)]
async fn a_supervisor_and_its_parent_run_on_however_their_children_finish() {
    for strategy in [OneForOne, OneForAll, RestForOne, Pool] {
        let mut world = World::default();
        let branch = Supervisor::new("branch", strategy)
            .child(world.spec("a").restart(Transient))
            .child(world.spec("b").restart(Temporary))
            .child(world.spec("c").restart(Temporary))
            .child(world.spec("d"));
        let children = branch.children();
        world.boot(Supervisor::new("root", strategy).child(ChildSpec::from(branch).restart(Temporary))).await;

        world.probe("a").exit();
        world.probe("b").exit();
        world.probe("c").crash();
        world.expect_unordered("a down, b down, c down").await;
        world.expect_nothing().await;
        children.terminate("d").await.unwrap();
        world.expect("d asked, d down").await;
        world.expect_nothing().await;

        assert_eq!(world.listing("root"), "branch running", "{strategy}");
        assert_eq!(world.view("root").restarts, 0);
        assert_eq!(children.add(world.spec("e")).await, Ok(()));
    }
}
