//! Requests outlive instances, within a bound.

use anyhow::bail;
use maestro_protocols::Reply;
use maestro_runtime::supervision::Strategy::OneForOne;
use maestro_runtime::supervision::{CallError, MAILBOX_LIMIT};

use crate::probe::Deed;
use crate::world::{World, budget, in_time};

fn note(what: impl ToString) -> Deed {
    let what = what.to_string();
    Box::new(move |instance, _| {
        instance.probe.note(&what);
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn requests_waiting_at_a_crash_or_sent_while_down_reach_the_next_instance_in_order() {
    let world = World::with(OneForOne, budget(0), "a").await;
    let a = world.probe("a");
    a.crash();
    a.handle.send(note("waited")).unwrap();
    world.expect("a down").await;
    a.handle.send(note("came late")).unwrap();

    world.expect("a up, a waited, a came late").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn only_the_call_in_hand_is_lost_to_a_crash() {
    let world = World::with(OneForOne, budget(5), "a").await;
    let a = world.probe("a");
    let lost = a.handle.call(|reply: Reply<()>| {
        Box::new(move |_, _| {
            let _unanswered = reply;
            bail!("told to crash")
        })
    });
    assert_eq!(a.ask(|_, _| "answered").await, "answered");
    assert_eq!(in_time(lost).await, Err(CallError::NoAnswer));
}

#[tokio::test(start_paused = true)]
async fn a_full_mailbox_refuses_requests_and_loses_none_that_it_took() {
    let mut world = World::default();
    let a = world.probe("a");
    for number in 0..MAILBOX_LIMIT {
        a.handle.send(note(number)).unwrap();
    }
    assert_eq!(a.handle.send(note("too many")), Err(CallError::Full));
    assert_eq!(a.handle.call(|_: Reply<()>| note("too many")).await, Err(CallError::Full));

    world.run(world.supervisor("root", OneForOne, "a")).await;
    world.expect("a up").await;
    for number in 0..MAILBOX_LIMIT {
        world.expect(&format!("a {number}")).await;
    }
    a.handle.send(note("has room")).unwrap();
    world.expect("a has room").await;
}

#[tokio::test(start_paused = true)]
async fn orders_to_a_supervisor_that_is_down_reach_its_next_instance() {
    let mut world = World::default();
    let branch = world.supervisor("branch", OneForOne, "a");
    let children = branch.children();
    world.boot(world.supervisor("root", OneForOne, "").budget(budget(0)).child(branch)).await;
    world.tree().kill("branch").unwrap();
    world.expect("a down").await;

    assert_eq!(in_time(children.add(world.spec("b"))).await, Ok(()));
    world.expect("a up, b up").await;
}
