use super::*;

fn step(script: &str, replies: usize) -> Step {
    Cue { system: "", script, replies, tool_result: "hi\n", earlier: &["one".into(), "two".into()] }.step()
}

fn text(text: &str) -> Reply {
    Reply::Text(text.to_owned())
}

fn status(code: u16, message: &str) -> Fault {
    Fault::Status { code, message: message.to_owned() }
}

#[test]
fn text_without_directives_is_echoed() {
    for script in ["hello", "see [[wiki link]]", "[[sayings]]", "é[[é", "[["] {
        assert_eq!(step(script, 0), Step { reply: text(script), delivery: Delivery::default() });
    }
}

#[test]
fn say_and_recall_choose_the_reply() {
    assert_eq!(step("please [[say  all done ]] thanks", 0).reply, text("all done"));
    assert_eq!(step("[[[say nested]]]", 0).reply, text("nested"));
    assert_eq!(step("[[recall]]", 0).reply, text("one\ntwo"));
}

#[test]
fn a_tool_call_may_contain_brackets_and_its_result_is_reported() {
    let script = r#"[[tool Bash {"command": "echo [[say no]]"}]]"#;
    let input = ToolInput::from_iter([("command".to_owned(), "echo [[say no]]".into())]);
    assert_eq!(step(script, 0).reply, Reply::Tool { name: "Bash".into(), input });
    assert_eq!(step(script, 1).reply, text("tool result: hi"));
    assert_eq!(step(script, 7).reply, text("tool result: hi"));
}

#[test]
fn modifiers_change_the_next_reply_only() {
    let script =
        "[[sleep 1.5]] [[usage 7 8]] [[header Retry-After 2]] [[tool Read {}]] [[drip 0.25]] [[say ok]]";
    let first = step(script, 0).delivery;
    assert_eq!(first.sleep, Duration::from_millis(1500));
    assert_eq!(first.tokens, Tokens { input: 7, output: 8 });
    assert_eq!(first.header("retry-after"), Some("2"));
    let delivery = Delivery { drip: Duration::from_millis(250), ..Delivery::default() };
    assert_eq!(step(script, 1), Step { reply: text("ok"), delivery });
}

#[test]
fn limited_faults_pass_in_order() {
    let delivery = step("[[cut]] [[crash x2]] [[hang x3]] [[status 529 x4 too busy]]", 0).delivery;
    let faults: Vec<_> = (1..=5).map(|attempt| delivery.fault(attempt).cloned()).collect();
    assert_eq!(
        faults,
        [Some(Fault::Cut), Some(Fault::Crash), Some(Fault::Hang), Some(status(529, "too busy")), None]
    );
    assert!(delivery.counts_attempts());
}

#[test]
fn unlimited_faults_never_pass() {
    let delivery = step("[[status 401]]", 0).delivery;
    assert_eq!(delivery.fault(1000), Some(&status(401, "mock status 401")));
    assert!(!delivery.counts_attempts());
}

#[test]
fn a_malformed_directive_is_a_400_that_shows_the_usage() {
    for (script, usage) in [
        ("[[say unclosed", "[[say TEXT]]"),
        ("[[say fine]] [[sleep -1]]", "[[sleep SECONDS]]"),
        ("[[drip NaN]]", "[[drip SECONDS]]"),
        ("[[usage 1]]", "[[usage IN OUT]]"),
        ("[[header]]", "[[header NAME VALUE]]"),
        ("[[tool Bash]]", "[[tool NAME {json}]]"),
        ("[[tool {}]]", "[[tool NAME {json}]]"),
        ("[[tool Bash {oops}]]", "[[tool NAME {json}]]"),
        ("[[crash twice]]", "[[crash]] or [[crash xN]]"),
        ("[[status 99]]", "[[status CODE xN TEXT]], with a CODE from 400 to 599"),
    ] {
        let refusal = status(400, &format!("malformed directive; write {usage}"));
        assert_eq!(step(script, 0).delivery.fault(1), Some(&refusal), "{script}");
    }
}

#[test]
fn streamed_words_add_up_to_the_text() {
    assert_eq!(words("né  b\nc ").collect::<Vec<_>>(), ["né", "  b", "\nc", " "]);
    assert_eq!(words("").count(), 0);
}
