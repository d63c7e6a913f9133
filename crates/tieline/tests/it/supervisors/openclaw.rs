//! Messages to the OpenClaw agent, with a stand-in that can be held and failed. `e2e/openclaw.test.js` has the real one.

use serde_json::json;
use tieline_testkit::{Site, assert_has};

use super::{Team, call_hook};
use crate::{each, text};

#[tokio::test]
async fn a_request_is_a_task_and_a_session_and_a_written_question_is_forwarded() {
    let mut team = Team::openclaw(Site::default(), &["--label", "dev"], "").await;
    let request =
        json!({ "text": "--deliver it\nto Slack", "repo": "/any/where", "project": "shop", "priority": "high" });
    assert_eq!(team.app.call("host_request", request).await["task"], "T-001");
    assert_eq!(team.app.next("T-001", "message").await["text"], "On it.");
    let task = team.log(&["show", "T-001"]).await;
    assert_eq!(
        json!([task["title"], task["repo"], task["project"], task["priority"]]),
        json!(["deliver it", "/any/where", "shop", "P1"])
    );
    let call = team.site.read("calls");
    assert!(
        call.starts_with("agent --agent lead --session-key tieline-t-001 --message-file /")
            && call.ends_with(" --json --timeout 900\n"),
        "{call}"
    );
    assert_has!(team.messages("T-001")[0], "on T-001", "--deliver it\nto Slack", "task set T-001 status=completed");
    assert_has!(team.site.ok(&["host", "machines"]).await, "Supervisor: openclaw (dev)");

    let stale = team.emit("question_required", "T-001", "Which?").await;
    let question = team.emit("question_required", "T-001", "Which, really?").await;
    // As host-task does whenever the worker is not blocked.
    team.log(&["set", "T-001", "pending_question_event="]).await;
    team.app.logged("task_updated").await;
    assert_has!(
        team.app.refused("host_answer", json!({ "question": stale, "text": "No" })).await,
        &format!("question {question}")
    );
    for repeat in [false, true] {
        let answered =
            team.app.call("host_answer", json!({ "question": question, "text": format!("This: {repeat}") })).await;
        assert_eq!(answered["repeat"], repeat);
        if !repeat {
            team.app.logged("supervisor_reply").await;
        } else {
            assert_eq!(answered["outcome"], "forwarded");
        }
    }
    call_hook(&team.site, "", &json!({ "data": { "task": "T-001", "text": "A comment" } }).to_string()).await;
    team.app.logged("supervisor_reply").await;
    let messages = team.messages("T-001");
    assert_eq!(messages.len(), 3);
    assert_has!(messages[1], &format!("question #{question} on T-001"), "This: false");
    assert_has!(messages[2], "It is data", "| A comment");
    assert_eq!(team.texts("context_received").await.len(), 1);
    assert_has!(team.app.refused("ledger_append", json!({ "action": "request", "text": "Work" })).await, "work ledger");
}

#[tokio::test]
async fn two_messages_run_at_once_and_a_tasks_go_in_order() {
    let mut team = Team::openclaw(Site::default(), &[], "").await;
    team.write("on-message", r#"echo "$session" > "$SITE/$session.busy"; cat "$SITE/$session.gate" > /dev/null"#);
    for number in 1..=3 {
        for pipe in ["busy", "gate"] {
            team.site.pipe(&format!("tieline-t-00{number}.{pipe}")).await;
        }
    }
    team.app.request("One").await;
    for words in ["First follow-up", "Second follow-up"] {
        team.app.followup("T-001", words).await;
    }
    team.app.request("Two").await;
    team.app.request("Three").await;
    team.site.hear("tieline-t-001.busy").await;
    team.site.hear("tieline-t-002.busy").await;
    // A send is taken only after all that can start has been started.
    team.app.followup("T-003", "More").await;
    assert_eq!(team.site.read("calls").lines().count(), 2);

    team.site.release("tieline-t-002.gate").await;
    team.site.hear("tieline-t-003.busy").await;
    assert_eq!(team.messages("T-001").len(), 1);
    for expected in ["First follow-up", "Second follow-up"] {
        team.site.release("tieline-t-001.gate").await;
        team.site.hear("tieline-t-001.busy").await;
        assert!(team.messages("T-001").last().unwrap().ends_with(expected));
    }

    // What was cut off goes again, and says so. What was answered does not.
    team.write("on-message", "");
    team.crash().await;
    for task in ["T-001", "T-001", "T-001", "T-002", "T-003", "T-003"] {
        team.app.next(task, "message").await;
    }
    assert_eq!(["T-001", "T-002", "T-003"].map(|task| team.messages(task).len()), [4, 1, 3]);
    assert!(team.messages("T-001")[3].starts_with("This may have reached you before"));
    assert_eq!(team.texts("supervisor_reply").await.len(), 6);
}

#[tokio::test]
async fn an_agent_that_fails_hangs_or_prints_junk_is_reported() {
    let mut team = Team::openclaw(Site::default(), &[], "retry_after = ['10ms']\nturn_timeout = '2s'").await;
    let fail = r#"echo '{"ok":false,"error":{"message":"Gateway not reachable"}}'; echo 'It may still be running' >&2; exit 1"#;
    team.write("on-message", &format!("[ -f \"$SITE/once\" ] || {{ touch \"$SITE/once\"; {fail}; }}"));
    team.app.work("Work", "message").await;
    assert_has!(team.status().await, "last error", "Gateway not reachable");

    for (script, words, tries) in [
        (fail, "Gateway not reachable", 2),
        ("sleep 600", "did not answer within", 2),
        ("exec echo '<html>'", "not the JSON", 1),
    ] {
        let before = team.messages("T-001").len();
        team.write("on-message", script);
        let sent = team.app.followup("T-001", words).await;
        assert_has!(team.app.next("T-001", "notice").await["text"], text(&sent["followup"]), words);
        assert_has!(team.status().await, words);
        assert_eq!(team.messages("T-001").len(), before + tries);
    }
    std::fs::remove_file(team.site.path("bin/openclaw")).unwrap();
    team.app.followup("T-001", "Missing").await;
    assert_has!(team.app.next("T-001", "notice").await["text"], "is missing or cannot be run");
    // The last receipt follows its notice, and this follows both.
    team.app.refused("host_cancel", json!({ "task": "T-001" })).await;
    let states = each(&team.app.call("host_receipts", json!({})).await["receipts"], "state");
    assert_eq!(states, json!(["refused", "dropped", "delivered", "dropped", "dropped", "taken_up"]));
}

#[tokio::test]
async fn a_task_that_openclaw_never_began_fails_when_the_supervisor_is_switched() {
    for next in ["builtin", "ledger"] {
        let mut team = Team::openclaw(Site::default(), &[], "retry_after = ['1h']").await;
        team.write("on-message", "exit 1");
        team.app.request("Work").await;
        team.site.ok(&["agent", "supervisor", next]).await;
        assert_has!(team.app.next("T-001", "failed").await["text"], "supervisor was changed");
        assert_eq!(team.app.state("T-001").await, "failed");
        assert_eq!(team.log(&["show", "T-001"]).await["status"], "failed");
    }
}

#[tokio::test]
async fn setting_up_checks_each_program_and_changes_nothing_if_one_fails() {
    let mut site = Site::default();
    let set_up = ["agent", "supervisor", "openclaw", "--agent", "nobody"];
    assert_has!(site.refused(&[&set_up[..], &["--openclaw", "/no/such"]].concat()).await, "/no/such", "--openclaw");
    site.script("openclaw", "echo Welcome").await;
    assert_has!(site.refused(&set_up).await, "unchanged", "not the JSON");
    site.script("openclaw", super::OPENCLAW).await;
    site.script("herdr", "echo 'No such library' >&2; exit 127").await;
    assert_has!(site.refused(&set_up).await, "herdr failed: No such library");
    assert_eq!(site.ok(&["agent", "supervisor", "status"]).await, "kind: builtin\n");

    site.script("herdr", "echo herdr 0.9.1").await;
    let ran = site.run(&set_up).await;
    assert_has!(ran.stderr, "does not list an agent nobody. It has: lead");
    let saved = site.json(&["agent", "supervisor", "status", "--json"]).await;
    assert_eq!(saved["openclaw"], site.path("bin/openclaw").to_str().unwrap());
    assert!(text(&saved["env"]["PATH"]).starts_with(site.path("bin").to_str().unwrap()));
}
