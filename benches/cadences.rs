//! Ten thousand cadences, whose checks find no work.

use std::time::Duration;

use jiff::Timestamp;
use maestro_fakes::world::{Engine, World};

use crate::meter::{Samples, report, timed, usage};

const CADENCES: usize = 10_000;

fn with_schedules(schedule: impl Fn(usize) -> String) -> (World, Duration) {
    let mut world = crate::world(Engine::Rehearsal);
    let table = |number| {
        format!("c{number} = {{ schedule = '{}', check = 'backlog', prompt = 'x' }}", schedule(number))
    };
    world.set("cadences", format!("{{ {} }}", (0..CADENCES).map(table).collect::<Vec<_>>().join(", ")));
    let start = timed(|| world.start().text(&["cadence", "next"]).clear());
    (world, start)
}

pub fn punctuality() {
    const PERIOD: usize = 20;
    for (name, seconds, target) in [("500 each second", PERIOD, "50 ms"), ("all in one instant", 1, "50 ms")]
    {
        let (world, _) = with_schedules(|number| format!("{}-59/{PERIOD} * * * * *", number % seconds));
        std::thread::sleep(Duration::from_secs(2 * PERIOD as u64 + 2));
        let ticks = world.data(&["cadence", "history", "-n", &CADENCES.to_string()]);
        let time = |index: usize, field| ticks[index][field].as_str().unwrap().parse::<Timestamp>().unwrap();
        let late = Samples::of(CADENCES, |index| {
            time(index, "received_at").duration_since(time(index, "slot")).unsigned_abs()
        });
        report(
            &format!("slot to tick, 10,000 cadences, {name}"),
            format!("{late}, worst {:.0} ms", late.percentile(100)),
            target,
        );
    }

    const WATCH: Duration = Duration::from_secs(30);
    let (world, start) = with_schedules(|number| format!("{} {} 29 2 *", number % 60, number % 24));
    report("  start to the first answer about them", format!("{} ms", start.as_millis()), "");
    std::thread::sleep(Duration::from_secs(5));
    let before = usage(world.daemon_pid());
    std::thread::sleep(WATCH);
    let after = usage(world.daemon_pid());
    let share = 100.0 * (after.cpu - before.cpu).as_secs_f64() / WATCH.as_secs_f64();
    report(
        "  idle CPU and RSS while none is due",
        format!("{share:.3}% of a core, {:.0} MiB", after.resident_mib),
        "0.05%",
    );
}
