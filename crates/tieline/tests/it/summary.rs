//! The summary of a night, as a call and on Home.

use serde_json::json;
use tieline_testkit::{Owner, assert_has};

use crate::{Rig, budgets::costing, each};

#[tokio::test]
async fn each_task_is_in_one_group_with_its_proof_or_its_reason_and_the_cost_is_that_of_the_span() {
    let mut rig = Rig::new(&["--check", "true"]).await;
    assert_has!(rig.site.ok(&["host", "summary"]).await, "no agent has worked");
    rig.app.work(&format!("{}\n@sh touch one", costing(1.0)), "completed").await;
    rig.app.work("@ask Which <one>?", "question").await;
    rig.app.work("@error The disk is on fire", "failed").await;
    rig.request_after(&["T-003"], "Then this").await;
    rig.app.work("@sh touch five", "completed").await;
    rig.site.ok(&["land", "T-005"]).await;
    rig.told("T-005", "has given up its folder").await;
    rig.request_after(&["T-002"], "And this").await;

    let summary = rig.app.call("host_summary", json!({})).await;
    let groups = ["ready", "needs_you", "failed", "under_way", "done"].map(|group| each(&summary[group], "task"));
    assert_eq!(json!(groups), json!([["T-001"], ["T-002", "T-004"], ["T-003"], ["T-006"], ["T-005"]]));
    assert_has!(summary["ready"][0]["proof"], "1 file changed, and the check passed.");
    assert_has!(summary["failed"][0]["text"], "The disk is on fire");
    assert_has!(summary["needs_you"][1]["standing"], "waits for T-003, which has failed");
    let cost = "for 1.00 USD. That lacks the cost of scripted, which reported none";
    assert_has!(rig.site.ok(&["host", "summary"]).await, cost, "Needs you (2)", "| Which <one>?");
    let home = Owner::sign_in(&rig.site, &rig.server).await.page("/").await;
    assert_has!(home, cost, "1 ready", "2 waiting on you", "1 failed", "1 under way", "1 done", "It waits for T-003");

    let since = jiff::Timestamp::now().to_string();
    rig.follow("T-001", &costing(1.25), "completed").await;
    let later = rig.app.call("host_summary", json!({ "since": since })).await;
    assert_eq!(later["spending"]["cost"], json!([{ "amount": 0.25, "currency": "USD" }]));
    assert_eq!((&later["done"], each(&later["failed"], "task")), (&json!([]), json!(["T-003"])));
    assert_has!(rig.app.refused("host_summary", json!({ "since": "12" })).await, "such as 12h");
}
