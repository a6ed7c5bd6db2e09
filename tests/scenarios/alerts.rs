//! Where the owner's alerts go.

use maestro_fakes::telegram::Fault;

use crate::{OWNER, await_alert, sent_to, world};

#[test]
fn an_alert_falls_back_until_something_takes_it() {
    let mut world = world();
    world.set("alerts.to", format!(r#"["slack:U1", "telegram:5", "telegram:{OWNER}"]"#)).start();
    world.telegram.intercept(|call| (call.chat_id == Some(5)).then(Fault::blocked));
    world.text(&["emergency-stop"]);
    await_alert(&world, "The emergency stop is on");
    assert_eq!(world.data(&["status"])["work"]["dead_letters"], 0);

    world.text(&["resume"]);
    world.telegram.intercept(|call| call.chat_id.map(|_| Fault::BadGateway));
    world.set("agent.name", "unquoted");
    world.until("the terminal has it", |world| world.text(&["chat"]).contains("maestro.toml, line 1"));
}

#[test]
fn by_default_alerts_go_to_the_first_principal() {
    let mut world = world();
    world.set("alerts.to", "[]").start().text(&["emergency-stop"]);
    world.telegram.wait_sent(1);
    assert!(sent_to(&world, 1)[0].starts_with("The emergency stop is on"));
}
