//! Limits on a task's time and cost, and on the day's cost.

use serde_json::json;
use tieline_testkit::assert_has;

use crate::{Rig, text};

/// The line by which the scripted worker reports its conversation's running total.
pub(crate) fn costing(total: f64) -> String {
    let cost = json!({ "amount": total, "currency": "USD" });
    format!("@update {}", json!({ "sessionUpdate": "usage_update", "used": 1, "size": 10, "cost": cost }))
}

#[tokio::test]
async fn a_turn_is_cut_off_at_the_time_limit_and_only_the_owner_allows_more() {
    let mut rig = Rig::new(&["--approvals", "app"]).await;
    rig.site.pipe("never").await;
    rig.site.ok(&["agent", "limits", "--task-time", "2s"]).await;
    let asked = rig.app.work("@say Begun.\n@run touch work\n@sh cat \"$SITE/never\"", "question").await;
    assert_has!(asked["text"], "T-001 has worked for", "limit is 2s");
    let question = text(&asked["question"]);
    assert_has!(
        rig.app.refused("host_answer", json!({ "question": question, "choice": "allow" })).await,
        "only the owner"
    );
    rig.app.followup("T-001", "Also this").await;
    rig.crash().await;
    rig.app.work("The rest goes on", "completed").await;
    assert_eq!((rig.app.state("T-001").await, rig.prompts("T-001").len()), (json!("waiting"), 1));

    assert_has!(rig.site.ok(&["approve", question]).await, "T-001 goes on.");
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["work"]));
    assert_has!(rig.prompts("T-001")[1], "Also this");
}

#[tokio::test]
async fn costs_add_up_over_turns_and_finished_work_is_not_held_back() {
    let mut rig = Rig::new(&[]).await;
    assert_has!(rig.site.ok(&["agent", "limits", "--task-cost", "$1"]).await, "task-cost 1 USD");
    rig.app.work(&costing(0.5), "completed").await;
    rig.follow("T-001", &costing(0.75), "completed").await;
    // This total has started over.
    rig.follow("T-001", &costing(0.25), "completed").await;
    assert_eq!(rig.task("T-001").await["usage"]["cost"], "1.00 USD");

    let asked = rig.follow("T-001", "@sh touch more", "question").await;
    assert_has!(asked["text"], "has cost 1.00 USD");
    rig.site.ok(&["deny", text(&asked["question"])]).await;
    rig.told("T-001", "is stopped at its budget").await;
    rig.follow("T-001", "Go on", "question").await;
    rig.site.ok(&["agent", "limits", "--task-cost", "5"]).await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["more"]));

    rig.site.pipe("never").await;
    let asked = rig.app.work(&format!("{}\n@sh cat \"$SITE/never\"", costing(6.0)), "question").await;
    assert_has!(asked["text"], "T-002 has cost 6.00 USD");
    rig.app.request("@say I am free of charge.").await;
    rig.told("T-003", "scripted reports no cost in USD").await;
    assert_has!(rig.site.refused(&["agent", "limits", "--task-cost", "2,50"]).await, "not an amount");
}

#[tokio::test]
async fn one_approval_lets_all_tasks_past_the_days_limit() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work(&costing(2.0), "completed").await;
    rig.app.work(&costing(1.5), "completed").await;
    rig.site.ok(&["agent", "limits", "--daily-cost", "3"]).await;
    let asked = rig.app.work("@sh touch three", "question").await;
    assert_has!(asked["text"], "have cost 3.50 USD today");
    rig.app.work("@sh touch four", "question").await;
    rig.site.ok(&["approve", text(&asked["question"])]).await;
    rig.app.next("T-004", "completed").await;
    rig.app.work(&costing(3.0), "completed").await;
    assert_has!(rig.app.work("Once more", "question").await["text"], "6.50 USD today");
}
