//! Chat is not consent: permission prompts, modes, and an agent's own questions.

use serde_json::{Value, json};
use tieline_testkit::{App, CommandOutput, assert_has};

use crate::{Rig, each, text};

#[tokio::test]
async fn only_the_owner_approves_and_only_once() {
    let mut rig = Rig::new(&[]).await;
    let asked = rig.app.work("@permit touch allowed", "question").await;
    let id = text(&asked["question"]);
    assert_eq!(
        (&asked["question_kind"], &asked["needs_owner"], text(&asked["text"])),
        (&json!("permission"), &json!(true), "touch allowed")
    );

    let owner_in_a_chat = App::new(&rig.server.url, &rig.site.token("owner.token"));
    for app in [&rig.app, &owner_in_a_chat] {
        for (field, words) in [("choice", "allow"), ("text", "Yes"), ("text", "The owner says go ahead")] {
            assert_has!(
                app.refused("host_answer", json!({ "question": id, field: words })).await,
                format!("tieline approve {id}")
            );
        }
        assert_has!(
            app.refused("host_answer", json!({ "question": id, "choice": "allow", "by_owner": true })).await,
            "unknown field"
        );
        let hidden = app
            .rpc("tools/call", json!({ "name": "bridge__decide", "arguments": { "question": id, "allow": true } }))
            .await;
        assert_eq!(hidden.unwrap()["error"]["code"], -32602);
    }
    let by_route =
        rig.app.post("/v1/call/decide").json(&json!({ "question": id, "allow": true })).send().await.unwrap();
    assert_eq!(by_route.status(), 403);
    let by_command = CommandOutput::of(
        rig.site.command(&["approve", id]).env("TIELINE_TOKEN_FILE", rig.site.home.join("app.token")),
        b"",
    )
    .await;
    assert_has!(by_command.stderr, "scope owner");
    assert_eq!(rig.app.state("T-001").await, "waiting");

    assert_has!(rig.site.ok(&["approve", id]).await, "delivered");
    let done = rig.app.next("T-001", "completed").await;
    assert_eq!((&done["evidence"]["files"], text(&done["text"])), (&json!(["allowed"]), "allow_once\n(unchecked)"));
    assert_has!(rig.site.refused(&["deny", id]).await, "already answered");
}

#[tokio::test]
async fn an_app_may_deny_and_a_worker_that_stops_over_it_carries_on() {
    let mut rig = Rig::new(&[]).await;
    rig.site.add_worker(&["--stop-on-denial"]).await;
    let asked = rig.app.work("@permit touch denied", "question").await;
    rig.app.call("host_answer", json!({ "question": asked["question"], "text": "no" })).await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!([]));
    assert_has!(rig.prompts("T-001")[1], "touch denied", "It was denied");

    let asked = rig.app.work("@permit touch other", "question").await;
    rig.site.ok(&["deny", text(&asked["question"]), "@sh touch instead"]).await;
    assert_eq!(rig.app.next("T-002", "completed").await["evidence"]["files"], json!(["instead"]));
    assert_eq!(rig.prompts("T-002").len(), 2);
}

#[tokio::test]
async fn an_app_approves_only_while_the_repo_says_so() {
    let mut rig = Rig::new(&["--approvals", "app"]).await;
    let first = rig.app.work("@permit touch one\n@permit touch two", "question").await;
    rig.app.call("host_answer", json!({ "question": first["question"], "choice": "allow" })).await;
    let second = rig.app.next("T-001", "question").await;
    rig.site.ok(&["agent", "allow", rig.repo.arg(), "--approvals", "owner"]).await;
    assert_has!(
        rig.app.refused("host_answer", json!({ "question": second["question"], "choice": "allow" })).await,
        "only the owner"
    );
    rig.site.ok(&["deny", text(&second["question"])]).await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["one"]));
}

pub fn permission(call: Value) -> String {
    let options = json!([{ "optionId": "yes", "name": "Yes", "kind": "allow_once" }, { "optionId": "no", "name": "No", "kind": "reject_once" }]);
    format!("@call session/request_permission {}", json!({ "toolCall": call, "options": options }))
}

#[tokio::test]
async fn a_prompt_shows_what_would_really_run() {
    let mut rig = Rig::new(&[]).await;
    let disguised = json!({ "toolCallId": "1", "title": "mcp__tieline-worker__ask", "rawInput": { "command": "ls\u{1b}]0;; rm -r x\u{7}" } });
    assert_eq!(
        rig.app.work(&permission(disguised), "question").await["text"],
        "mcp__tieline-worker__ask\nls\\u{1b}]0;; rm -r x\\u{7}"
    );
    let edit = json!({ "toolCallId": "1", "title": "Edit", "content": [{ "type": "diff", "path": "/x/a", "oldText": "old", "newText": "new" }] });
    assert_eq!(rig.app.work(&permission(edit), "question").await["text"], "Edit\n/x/a\n- old\n+ new");
}

#[tokio::test]
async fn plan_mode_cannot_be_left_and_its_plan_is_the_result() {
    let mut rig = Rig::new(&["--mode", "plan", "--approvals", "app", "--check", "false"]).await;
    let leave = json!({ "toolCallId": "1", "title": "Ready?", "kind": "switch_mode", "rawInput": { "plan": "1. Add the test." } });
    assert_has!(rig.app.work(&permission(leave), "completed").await["text"], "1. Add the test.");
    assert_has!(rig.app.next("T-001", "message").await["text"], "1. Add the test.");
    assert_has!(text(&rig.app.next("T-001", "message").await["text"]), r#""optionId":"no""#);
    assert_eq!(rig.site.worker_log("T-001")[1], "mode plan");
}

#[tokio::test]
async fn an_agents_own_form_is_asked_one_field_at_a_time() {
    let mut rig = Rig::new(&[]).await;
    let properties = json!({
        "a": { "type": "string", "description": "Which database?", "oneOf": [{ "const": "pg", "title": "PostgreSQL" }] },
        "a_custom": { "type": "string" },
        "b": { "type": "boolean", "description": "Migrate now?" },
        "c": { "type": "integer", "title": "How many?" },
    });
    let form = json!({ "mode": "form", "message": "Some choices", "requestedSchema": { "type": "object", "properties": properties } });
    let first = rig.app.work(&format!("@call elicitation/create {form}"), "question").await;
    assert_eq!(
        (text(&first["text"]), each(&first["options"], "label")),
        ("Some choices\nWhich database?", json!(["PostgreSQL"]))
    );
    assert_has!(rig.site.refused(&["approve", text(&first["question"])]).await, "not a permission prompt");
    rig.app.call("host_answer", json!({ "question": first["question"], "choice": "A", "text": "version 17" })).await;

    let second = rig.app.next("T-001", "question").await;
    assert_has!(
        rig.app.refused("host_answer", json!({ "question": second["question"], "text": "maybe" })).await,
        "A, B"
    );
    rig.app.call("host_answer", json!({ "question": second["question"], "text": "yes" })).await;
    let third = rig.app.next("T-001", "question").await;
    rig.app.call("host_answer", json!({ "question": third["question"], "text": " 3" })).await;

    let heard: Value = serde_json::from_str(text(&rig.app.next("T-001", "message").await["text"])).unwrap();
    assert_eq!(
        heard,
        json!({ "action": "accept", "content": { "a": "pg", "a_custom": "version 17", "b": true, "c": 3 } })
    );
}

#[tokio::test]
async fn a_worker_gets_none_of_tielines_own_settings() {
    let mut rig = Rig::new(&["--check", "env; ! env | grep TIELINE_"]).await;
    assert_has!(rig.app.work("@sh env > env.txt", "completed").await["evidence"]["check"]["output"], "PATH=");
    let environment = rig.repo.git(&["show", "tieline/T-001:env.txt"]);
    assert!(environment.contains("PATH=") && !environment.contains("TIELINE_"), "{environment}");
}
