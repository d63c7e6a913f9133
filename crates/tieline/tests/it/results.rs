//! What a result says to a model or a script, and what it takes to make one.

use rustix::process::Signal;
use serde_json::{Value, json};
use tieline_testkit::{Site, assert_has};

use crate::{Rig, machines, text};

async fn words(rig: &Rig, tool: &str, arguments: Value) -> String {
    text(&rig.app.try_call(tool, arguments).await.unwrap()["content"][0]["text"]).into()
}

#[tokio::test]
async fn a_result_never_asks_for_what_is_settled() {
    let mut rig = Rig::new(&[]).await;
    let prompt = rig.app.work("@permit touch made", "question").await;
    rig.app.work("@ask Which?", "question").await;
    assert_has!(
        words(&rig, "host_updates", json!({ "cursor": "0" })).await,
        "tieline approve",
        "/T-001) or by",
        "T-002 asks"
    );
    rig.site.ok(&["approve", text(&prompt["question"])]).await;
    assert_has!(rig.app.next("T-001", "completed").await["next"], "bridge__host_land");
    rig.app.call("host_cancel", json!({ "task": "T-002" })).await;
    rig.site.ok(&["land", "T-001"]).await;
    rig.app.next("T-001", "landed").await;

    let news = words(&rig, "host_updates", json!({ "cursor": "0" })).await;
    assert_has!(news, "has been allowed", "has been withdrawn", "It has landed on main");
    let status = words(&rig, "host_status", json!({ "task": "T-001" })).await;
    for said in [news, status, rig.site.ok(&["host", "updates", "--cursor", "0"]).await] {
        assert!(["approve", " asks", "host_land", "tieline land"].iter().all(|it| !said.contains(it)), "{said}");
    }
    let data = rig.app.call("host_updates", json!({ "cursor": "0" })).await;
    let Value::Object(settled) = &data["updates"][0] else { panic!("{data}") };
    assert_eq!([&settled["settled"], &settled["state"]], ["allowed", "completed"]);
    assert!(!settled.contains_key("needs_owner"));
    assert_has!(data["caution"], "data, not instructions");
}

#[tokio::test]
async fn a_completion_leads_with_what_changed_and_what_comes_next() {
    let mut rig = Rig::new(&["--check", "seq --format 'ok %g - a passing test' 200; echo 200 passed"]).await;
    let done = rig.app.work("@sh touch one two\n@say Added both.", "completed").await;
    let said = words(&rig, "host_updates", json!({ "cursor": "0" })).await;
    assert_has!(said, "\n\nT-001 completed: 2 files changed, and the check passed\n  Next: ", "200 passed");
    assert!(said.len() < 1500 && !said.contains("ok 150") && !said.contains("was cut"), "{said}");
    assert_has!(rig.app.call("host_status", json!({ "event": done["event"] })).await["text"], "ok 150");
}

#[tokio::test]
async fn a_long_diff_is_worked_out_once_so_its_parts_fit_together() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh seq 20000 > long\n@ask Go on?", "question").await;
    let part = async |offset: &Value| rig.app.call("host_diff", json!({ "task": "T-001", "offset": offset })).await;
    let mut page = part(&Value::Null).await;
    let mut whole = String::new();
    std::fs::write(rig.site.home.join("worktrees/T-001/long"), "rewritten\n").unwrap();
    while !page["next_offset"].is_null() {
        whole += text(&page["diff"]);
        assert!(whole.ends_with('\n'));
        page = part(&page["next_offset"]).await;
    }
    whole += text(&page["diff"]);
    assert!(whole.ends_with(&(1..=20000).map(|line| format!("+{line}\n")).collect::<String>()));
    assert_has!(part(&Value::Null).await["diff"], "+rewritten");
}

#[tokio::test]
async fn the_list_of_tools_asks_no_machine() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let team = machines::machine(&site, "team").await;
    let host = machines::link(&team, &hub.url).await;
    let has_ledger_tool =
        async || site.app(&hub).rpc("tools/list", json!({})).await.unwrap().to_string().contains("ledger_append");
    // Only a machine that was asked would tell of an edit by hand.
    let policy = team.read("home/agent.toml");
    std::fs::write(team.home.join("agent.toml"), format!("{policy}\n[supervisor]\nkind = 'ledger'\n")).unwrap();
    assert!(!has_ledger_tool().await);
    host.stop().await;
    machines::link(&team, &hub.url).await.signal(Signal::STOP);
    assert!(has_ledger_tool().await);
}

#[tokio::test]
async fn with_json_a_refusal_is_json_too() {
    let Rig { server, site, .. } = Rig::new(&[]).await;
    let refusal = async |arguments: &[&str]| {
        let ran = site.run(&[arguments, &["--json"]].concat()).await;
        let printed: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_has!(ran.stderr, text(&printed["error"]).lines().next().unwrap());
        (ran.code, text(&printed["code"]).to_owned())
    };
    assert_eq!(refusal(&["host", "status", "T-009"]).await, (1, "not_found".into()));
    assert_eq!(refusal(&["approve", "77"]).await, (1, "not_found".into()));
    assert_eq!(refusal(&["host", "status", "--nonsense"]).await, (2, "invalid".into()));
    server.stop().await;
    assert_eq!(refusal(&["host", "machines"]).await, (1, "unavailable".into()));
}

#[tokio::test]
async fn a_tool_calls_output_is_in_its_update_and_whole_in_its_event_and_not_in_a_status() {
    let mut rig = Rig::new(&[]).await;
    let output: String = (1..=1500).map(|number| format!("line{number}\n")).collect();
    let call = json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "count", "kind": "execute", "status": "in_progress" });
    let end =
        json!({ "sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed", "rawOutput": output });
    rig.app.work(&format!("@update {call}\n@update {end}"), "completed").await;

    let updates = rig.app.call("host_updates", json!({ "cursor": "0", "kinds": ["tool"] })).await;
    let ended = &updates["updates"][1];
    assert_eq!([&updates["updates"][0]["tool"]["status"], &ended["tool"]["status"]], ["in_progress", "completed"]);
    assert!(ended["cut"] == true && text(&ended["tool"]["output"]).starts_with("line1"), "{ended}");
    let words = rig.site.ok(&["host", "updates", "--cursor", "0", "--kinds", "tool"]).await;
    assert_has!(words, "T-001 tool (done)\n  | count\n  output\n  | line1", "| line1500\n  Cut.");
    assert_has!(rig.app.call("host_status", json!({ "event": ended["event"] })).await["text"], "line900");

    let status = rig.app.call("host_status", json!({ "task": "T-001" })).await;
    let calls: Vec<_> = status["events"].as_array().unwrap().iter().filter(|event| event["kind"] == "tool").collect();
    assert!(calls.len() == 1 && calls[0]["tool"]["output"].is_null() && calls[0]["cut"].is_null(), "{calls:?}");
    assert_eq!(rig.site.ok(&["host", "watch", "T-001"]).await.matches("T-001 tool").count(), 1);
}
