//! What a `Context` does for an actor: alarms, timers, tasks and draining.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use maestro_protocols::Reply;
use maestro_protocols::tree::ActorState;
use maestro_runtime::supervision::CallError;
use maestro_runtime::supervision::Strategy::OneForOne;
use tokio::sync::oneshot;

use crate::probe::{Deed, Probe};
use crate::world::{PATIENCE, SECOND, World, budget, in_time};

async fn lone_probe() -> (World, Probe) {
    let world = World::with(OneForOne, budget(5), "a").await;
    let probe = world.probe("a");
    (world, probe)
}

fn log_wakes(probe: &Probe) {
    let woken = probe.clone();
    probe.on_wake(move |_| {
        woken.note("woke");
        Ok(())
    });
}

#[tokio::test(start_paused = true)]
async fn rings_before_the_actor_looks_are_one_wake() {
    let (_world, a) = lone_probe().await;
    let alarm = a.ask(|_, cx| cx.alarm()).await;
    for wakes in [2, 3] {
        (0..100).for_each(|_| alarm.ring());
        assert_eq!(a.ask(|instance, _| instance.wakes).await, wakes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ring_during_a_wake_brings_another() {
    let (world, a) = lone_probe().await;
    let (woken, wakes) = (a.clone(), AtomicUsize::new(0));
    a.on_wake(move |cx| {
        woken.note("woke");
        if wakes.fetch_add(1, Ordering::SeqCst) == 0 {
            cx.alarm().ring();
        }
        Ok(())
    });
    a.ask(|_, cx| cx.alarm().ring()).await;
    world.expect("a woke, a woke").await;
    world.expect_nothing().await;
}

// Deadlines are wall-clock times, so this runs in real time.
#[tokio::test]
async fn wake_by_keeps_the_earliest_deadline_and_can_be_set_again() {
    let (world, a) = lone_probe().await;
    log_wakes(&a);
    for wakes in [2, 3] {
        let soon = Timestamp::now() + Duration::from_millis(20);
        let deadlines = [soon + 10 * PATIENCE, soon, soon + 20 * PATIENCE];
        a.ask(move |_, cx| deadlines.into_iter().for_each(|deadline| cx.wake_by(deadline))).await;

        world.expect("a woke").await;
        assert!(Timestamp::now() >= soon);
        assert_eq!(a.ask(|instance, _| instance.wakes).await, wakes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_in_the_past_wakes_the_actor_once() {
    let (world, a) = lone_probe().await;
    log_wakes(&a);
    a.ask(|_, cx| cx.wake_by(Timestamp::UNIX_EPOCH)).await;
    world.expect("a woke").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn a_tasks_error_or_panic_crashes_its_actor() {
    let (world, a) = lone_probe().await;
    a.ask(|_, cx| cx.expect(async { Err(anyhow!("the cause").context("the task")) })).await;
    world.expect("a down, a up").await;
    assert_eq!(world.failure("a"), "the task: the cause");

    a.ask(|_, cx| cx.run(async { panic!("told to panic") })).await;
    world.expect("a down, a up").await;
    assert_eq!(world.failure("a"), "one of its tasks panicked");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_finishes_or_is_aborted_leaves_its_actor_running() {
    let (world, a) = lone_probe().await;
    a.ask(|_, cx| cx.run(async { Ok(()) })).await;
    a.ask(|_, cx| cx.run(pending())).await.abort();
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn a_streaming_task_stays_a_bounded_way_ahead_of_its_actor() {
    let (world, a) = lone_probe().await;
    let sent = Arc::new(AtomicUsize::new(0));
    a.ask(|_, cx| {
        let events = cx.events();
        cx.run(async move {
            for number in 0..1000 {
                let so_far = sent.clone();
                let event: Deed = Box::new(move |instance, _| {
                    let lead = so_far.load(Ordering::SeqCst) - number;
                    instance.probe.note(&if lead <= 64 { number.to_string() } else { "fell behind".into() });
                    Ok(())
                });
                events.send(event).await;
                sent.fetch_add(1, Ordering::SeqCst);
            }
            Ok(())
        })
    })
    .await;
    for number in 0..1000 {
        world.expect(&format!("a {number}")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn answer_replies_with_its_tasks_result_or_crashes_with_its_error() {
    let (world, a) = lone_probe().await;
    let call = |succeeds: bool| {
        a.handle.call(move |reply| {
            Box::new(move |_, cx| {
                cx.answer(reply, async move { if succeeds { Ok(7) } else { bail!("no answer") } });
                Ok(())
            })
        })
    };
    assert_eq!(in_time(call(true)).await, Ok(7));
    assert_eq!(in_time(call(false)).await, Err(CallError::NoAnswer));
    world.expect("a down, a up").await;
}

#[tokio::test(start_paused = true)]
async fn answer_abandons_its_task_when_the_caller_leaves() {
    let (world, a) = lone_probe().await;
    let (held, mut task) = oneshot::channel::<()>();
    let call = a.handle.call(|reply: Reply<()>| {
        Box::new(move |_, cx| {
            cx.answer(reply, async move {
                let _held = held;
                pending().await
            });
            Ok(())
        })
    });
    world.expect_nothing().await;
    assert_eq!(task.try_recv(), Err(oneshot::error::TryRecvError::Empty));

    drop(call);
    assert!(in_time(task).await.is_err());
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn an_actor_asked_to_stop_serves_requests_until_it_is_drained() {
    let (world, a) = lone_probe().await;
    a.ask(|instance, _| instance.busy = true).await;
    let terminated = world.children().terminate("a");
    world.expect("a asked").await;
    world.expect_nothing_for(SECOND).await;
    assert_eq!(world.view("a").state, ActorState::Stopping);

    let drained = tokio::time::Instant::now();
    a.ask(|instance, _| instance.busy = false).await;
    terminated.await.unwrap();
    assert!(drained.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn an_actor_that_exits_drains_first() {
    let (world, a) = lone_probe().await;
    a.ask(|instance, _| instance.busy = true).await;
    a.exit();
    world.expect_nothing().await;
    a.ask(|instance, _| instance.busy = false).await;
    world.expect("a down, a up").await;
}
