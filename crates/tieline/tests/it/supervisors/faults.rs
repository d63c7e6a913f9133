//! A `host-task` that misbehaves, and a log that is reset: no send is lost, doubled or misread.

use serde_json::json;
use tieline_testkit::{Site, assert_has};

use super::{HOST_TASK, Team, entries};
use crate::{each, machines, text};

async fn with_host_task() -> Site {
    let mut site = Site::default();
    site.script("host-task", HOST_TASK).await;
    site
}

#[tokio::test]
async fn a_program_that_is_missing_hangs_fails_or_prints_junk_only_delays_a_send() {
    let mut team = Team::on(with_host_task().await, &["ledger"], "timeout = '3s'").await;
    let faults = [
        ("sleep 600", "did not answer within 3s"),
        ("echo Traceback >&2; echo 'database is locked' >&2; exit 1", "host-task failed: database is locked"),
        ("exec echo '{\"events\": 7}'", "not the JSON"),
        // It is written, and then the program dies.
        ("[ \"$1\" != emit ] || { real \"$@\" > /dev/null; exit 9; }", "failed with code 9"),
        ("", "is missing or cannot be run"),
    ];
    let program = team.site.path("bin/host-task");
    let away = team.site.path("away");
    for (number, (script, words)) in faults.into_iter().enumerate() {
        team.write("on-call", script);
        if script.is_empty() {
            std::fs::rename(&program, &away).unwrap();
        }
        let sent = team.app.call("host_request", json!({ "text": format!("Job {number}") })).await;
        assert_has!(sent["note"], "cannot store it", "The hub keeps this");
        assert_has!(team.status().await, words);
        team.write("on-call", "");
        if script.is_empty() {
            std::fs::rename(&away, &program).unwrap();
        }
        team.app.logged("dev_request").await;
        team.emit("marker", "", "The send has been taken by the time that this is read.").await;
        team.app.logged("marker").await;
        assert_eq!(
            team.app.call("host_status", json!({ "request": sent["request"] })).await["request"]["state"],
            "recorded"
        );
    }
    assert_eq!(team.texts("dev_request").await.len(), faults.len());
    assert_has!(team.app.refused("host_request", json!({ "text": "한".repeat(50_000) })).await, "at most 120000 bytes");
    assert_eq!(
        team.site.json(&["agent", "supervisor", "status", "--json"]).await["waiting"].as_array().unwrap().len(),
        faults.len()
    );
}

#[tokio::test]
async fn a_crash_just_after_create_makes_no_second_task() {
    let mut team = Team::openclaw(with_host_task().await, &[], "").await;
    team.log(&["create", "Same title"]).await;
    team.site.pipe("created").await;
    team.write("on-call", r#"[ "$1" != create ] || { real "$@" > /dev/null; echo > "$SITE/created"; sleep 600; }"#);
    let app = team.app.clone();
    let sending =
        tokio::spawn(async move { app.try_call("host_request", json!({ "text": "Same title", "key": "k" })).await });
    team.site.hear("created").await;
    team.write("on-call", "");
    team.crash().await;
    assert!(sending.await.unwrap().is_err());
    team.app.next("T-002", "message").await;
    assert_eq!(team.app.call("host_request", json!({ "text": "Same title", "key": "k" })).await["task"], "T-002");
    assert_eq!(each(&team.log(&["list"]).await, "task_id"), json!(["T-001", "T-002"]));
}

#[tokio::test]
async fn after_a_reset_old_ids_reach_no_new_task_and_waiting_requests_are_written_again() {
    let hub_site = Site::default();
    let hub = hub_site.start(&["serve", "--port", "0"]).await;
    let mut site = machines::machine(&hub_site, "box").await;
    site.script("host-task", HOST_TASK).await;
    site.ok(&["agent", "supervisor", "ledger"]).await;
    let mut team = Team { server: machines::link(&site, &hub.url).await, app: hub_site.app(&hub), site };
    let waiting = team.app.call("host_request", json!({ "text": "Not taken up" })).await["request"].take();
    let linked = team.app.call("host_request", json!({ "text": "Taken up" })).await["request"].take();
    team.log(&["create", &format!("Old, for {}", text(&linked))]).await;
    let question = team.emit("primary_handoff", "T-001", "Old?\n[options]\nA) Yes\nB) No").await;
    team.app.next("T-001", "question").await;
    team.server.crash().await;
    team.app.followup("T-001", "For the old task").await;
    team.app.call("host_answer", json!({ "question": question, "choice": "A" })).await;

    // The new log has grown past the old cursor, and has a T-001 and a question of its own.
    for ending in ["", "-wal", "-shm"] {
        let _ = std::fs::remove_file(team.site.path(&format!("work.db{ending}")));
    }
    team.log(&["create", "New"]).await;
    for _ in 0..6 {
        team.emit("primary_handoff", "T-001", "New?\n[options]\nA) Delete it all\nB) No").await;
    }
    team.server = machines::link(&team.site, &hub.url).await;
    assert_has!(team.app.logged("log_reset").await["text"], "ids start over");
    team.app.call("host_request", json!({ "text": "After" })).await;

    let receipts = team.app.call("host_receipts", json!({})).await["receipts"].take();
    assert_eq!(each(&receipts, "state"), json!(["recorded", "refused", "refused", "recorded", "recorded"]));
    assert_has!(receipts[1]["reason"], "started over");
    assert!(
        entries(&team.site, "user_decision").await.is_empty() && entries(&team.site, "user_followup").await.is_empty()
    );
    let written = team.texts("dev_request").await;
    assert!(written.len() == 2 && written[0].ends_with(text(&waiting)), "{written:?}");
    assert_eq!(team.app.call("host_status", json!({ "request": linked })).await.get("task"), None);
    assert_eq!(team.app.call("host_status", json!({ "task": "T-001" })).await["task"]["title"], "New");
    assert_has!(team.status().await, "was reset or replaced");
}

#[tokio::test]
async fn an_entry_that_cannot_be_read_stops_none_after_it() {
    let mut team = Team::on(with_host_task().await, &["ledger"], "").await;
    team.write("on-call", r#"[ "$1" != events ] || { real "$@" | sed 's/"kind":"odd"/"kind":7/'; exit; }"#);
    team.emit("odd", "", "Strange").await;
    team.emit("fine", "", "sk-ant-api03-aaaaaaaaaaaaaaaaaaaaaaaa").await;
    assert_eq!(team.app.logged("fine").await["text"], "[masked]");
    assert_has!(team.app.logged("unreadable").await["text"], "Strange");
    assert_has!(team.status().await, "unreadable (1)");
}
