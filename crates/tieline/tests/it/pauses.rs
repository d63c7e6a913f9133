//! A turn that went wrong makes the task wait or start a new conversation, and never completes it.

use serde_json::json;
use tieline_testkit::assert_has;

use crate::{Rig, text};

/// Makes each turn of the scripted worker end with this error, until it is called again with none.
fn fail_turns(rig: &Rig, error: Option<&str>) {
    std::fs::write(rig.site.path("script"), error.map(|words| format!("@error {words}")).unwrap_or_default()).unwrap();
}

#[tokio::test]
async fn a_task_at_a_usage_limit_says_until_when_and_goes_on_by_itself_across_a_restart() {
    let mut rig = Rig::new(&[]).await;
    fail_turns(&rig, Some("429 Rate limit reached. Please try again in 4s."));
    assert_has!(rig.app.work("@sh touch work", "progress").await["text"], "until", "usage limit", "goes on by itself");
    fail_turns(&rig, None);
    rig.crash().await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["work"]));
}

#[tokio::test]
async fn a_long_pause_holds_no_slot_and_can_be_cancelled_or_cut_short() {
    let mut rig = Rig::new(&[]).await;
    rig.site.ok(&["agent", "limits", "--max-workers", "1"]).await;
    fail_turns(&rig, Some("429 Rate limit reached. Please try again in 3600s."));
    rig.app.work("First", "progress").await;
    rig.app.work("Second", "progress").await;
    rig.crash().await;
    let task = rig.app.call("host_status", json!({ "task": "T-001" })).await["task"].take();
    let until: jiff::Timestamp = text(&task["pause"]["until"]).parse().unwrap();
    assert!(task["state"] == "queued" && until.duration_since(jiff::Timestamp::now()).as_mins() > 50, "{task}");

    fail_turns(&rig, None);
    rig.app.call("host_cancel", json!({ "task": "T-001" })).await;
    assert_eq!(rig.app.state("T-001").await, "cancelled");
    rig.follow("T-002", "I have raised the limit", "completed").await;
}

#[tokio::test]
async fn a_full_context_gets_a_new_conversation_with_the_recap() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("The first request", "completed").await;
    fail_turns(&rig, Some("Prompt is too long"));
    assert_has!(rig.follow("T-001", "More", "failed").await["text"], "3 conversations in a row");
    fail_turns(&rig, None);
    rig.follow("T-001", "Less", "completed").await;
    let log = rig.site.worker_log("T-001");
    assert_eq!(log.iter().filter(|line| *line == "load").count(), 1);
    assert!(log.iter().rfind(|line| line.contains("<earlier>")).unwrap().contains("The first request"));
}
