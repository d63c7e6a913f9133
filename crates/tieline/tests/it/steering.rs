//! Redirecting and stopping a worker that is in the middle of its turn. `e2e/steering.test.js` has the real agents.

use serde_json::json;
use tieline_testkit::assert_has;

use crate::{Rig, each, text};

const BUSY: &str = "@run true\n@sh echo $$ > \"$SITE/started\"; sleep 600";

#[tokio::test]
async fn a_stop_ends_the_turn_and_keeps_the_task_and_its_messages_across_a_crash() {
    let mut rig = Rig::new(&[]).await;
    rig.site.pipe("started").await;
    let task = rig.app.request(&format!("@sh echo 1 > first.txt\n{BUSY}")).await;
    let process = rig.site.hear("started").await;
    rig.app.next(&task, "tool").await;
    // This worker cannot be steered, and pays no heed to a cancellation.
    rig.app.followup(&task, "@sh echo 2 > second.txt").await;

    let stopped = rig.app.call("host_stop", json!({ "task": task })).await;
    assert_eq!(stopped["state"], "waiting");
    assert_has!(stopped["note"], "is stopped", "One message has yet to be acted on");
    assert!(!rig.site.is_alive_inside(&process));
    rig.crash().await;
    assert_has!(rig.site.ok(&["host", "status", &task]).await, "It is stopped");
    assert_eq!(rig.prompts(&task).len(), 1);

    let completed = rig.follow(&task, "@sh echo 3 > third.txt", "completed").await;
    assert_eq!(completed["evidence"]["files"], json!(["first.txt", "second.txt", "third.txt"]));
    assert_eq!(rig.prompts(&task).len(), 2);
    assert_has!(rig.site.ok(&["host", "stop", &task]).await, "nothing to stop");
}

#[tokio::test]
async fn a_stop_closes_the_prompt_that_the_worker_is_blocked_on_and_its_work_can_be_checked_as_it_is() {
    let mut rig = Rig::new(&["--check", "test -f first.txt"]).await;
    let asked = rig.app.work("@run touch first.txt\n@permit touch second.txt", "question").await;
    assert_has!(rig.app.followup("T-001", "Hurry").await["note"], "blocked on question", text(&asked["question"]));
    rig.app.call("host_stop", json!({ "task": "T-001" })).await;
    assert_eq!(rig.app.call("host_questions", json!({})).await["questions"], json!([]));
    assert_has!(rig.app.refused("host_check", json!({ "task": "T-001" })).await, "yet to get all its messages");

    rig.app.work("@run touch first.txt\n@permit touch other.txt", "question").await;
    rig.app.call("host_stop", json!({ "task": "T-002" })).await;
    rig.app.call("host_check", json!({ "task": "T-002" })).await;
    assert_eq!(rig.app.next("T-002", "completed").await["evidence"]["files"], json!(["first.txt"]));
}

#[tokio::test]
async fn a_cancellation_names_the_messages_that_it_drops() {
    let mut rig = Rig::new(&[]).await;
    rig.site.pipe("started").await;
    let task = rig.app.request(BUSY).await;
    rig.site.hear("started").await;
    rig.app.followup(&task, "Use UTC too").await;
    rig.app.call("host_cancel", json!({ "task": task })).await;
    assert_has!(rig.app.next(&task, "notice").await["text"], "drops", "Use UTC too");
    let receipts = rig.app.call("host_receipts", json!({})).await;
    assert_has!(each(&receipts["receipts"], "state").to_string(), "dropped");
}
