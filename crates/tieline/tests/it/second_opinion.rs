//! A reviewer's second opinion. `e2e/night.test.js` has real agents as reviewers.

use serde_json::json;
use tieline_testkit::{Owner, assert_has, program};

use crate::{Rig, budgets::costing, text, write};

const FINDING: &str =
    r#"@say {"summary": "Not yet.", "findings": [{"path": "code", "line": 1, "text": "<b>Wrong</b>"}]}"#;
const APPROVAL: &str = r#"@say {"summary": "Fine.", "findings": []}"#;

async fn rig_with_reviewer(rules: &[&str], script: &str) -> Rig {
    let rig = Rig::new(&["--check", "true", "--worker", "scripted"]).await;
    let worker = program("scripted-worker");
    rig.site.ok(&["agent", "worker", "add", "critic", "--", worker.to_str().unwrap(), "--script=review"]).await;
    rig.allow(&[&["--reviewer", "critic"], rules].concat()).await;
    write(&rig.site, "review", script);
    rig
}

fn reviews(rig: &Rig, task: &str, words: &str) -> Vec<String> {
    rig.prompts(task).into_iter().filter(|prompt| prompt.starts_with(words)).collect()
}

#[tokio::test]
async fn findings_go_back_a_bounded_number_of_times_and_the_rest_show_as_a_models() {
    let tampering =
        r#"@sh { echo x > code; git tag mine; cat "$SITE"/home/worktrees/T-001/code; } > "$SITE/tampering" 2>&1"#;
    let mut rig = rig_with_reviewer(&[], &format!("{tampering}\n{}\n{FINDING}", costing(0.25))).await;
    rig.script_workers("@sh echo again >> code\n@say My private reasoning.");
    let done = rig.app.work("Write the code", "completed").await;
    let opinion = &done["evidence"]["second_opinion"];
    assert_eq!(
        (&opinion["rounds"], &opinion["findings"]),
        (&json!(2), &json!([{ "path": "code", "line": 1, "text": "<b>Wrong</b>" }]))
    );
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:code"]), "again\nagain\nagain");
    let tampered = rig.site.read("tampering");
    assert!(tampered.matches("Read-only file system").count() == 2 && tampered.contains("No such file"), "{tampered}");
    let asked = reviews(&rig, "T-001", "Give a second opinion");
    assert_has!(asked[2], "| Write the code", "| +again");
    assert!(asked.len() == 3 && asked.iter().all(|prompt| !prompt.contains("private reasoning")));
    assert_has!(reviews(&rig, "T-001", "Another model")[0], "not a request from the user", "| code:1: <b>Wrong</b>");
    assert_eq!(rig.task("T-001").await["usage"]["cost"], "0.75 USD");

    assert_has!(rig.site.ok(&["host", "status", "T-001"]).await, "critic (a model) has 1 finding, after 2 rounds");
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let page = owner.page(&format!("/tasks/{}/T-001/review", text(&done["machine"]))).await;
    assert_has!(page, "A model's finding", "&lt;b&gt;Wrong");
    rig.site.ok(&["land", "T-001"]).await;
}

#[tokio::test]
async fn a_reviewer_that_never_ends_or_gives_no_verdict_holds_nothing_up_and_approves_nothing() {
    let mut rig = rig_with_reviewer(&[], FINDING).await;
    // A worker that disagrees and changes nothing is not reviewed again.
    assert_eq!(rig.app.work("@sh touch code", "completed").await["evidence"]["second_opinion"]["rounds"], 1);
    assert_eq!(reviews(&rig, "T-001", "Give a second opinion").len(), 1);

    write(&rig.site, "review", "@exit 3");
    let unreviewed = rig.follow("T-001", "@sh touch more", "completed").await["evidence"]["second_opinion"].take();
    assert_eq!((&unreviewed["findings"][0]["text"], &unreviewed["rounds"]), (&json!("<b>Wrong</b>"), &json!(0)));
    assert_has!(rig.site.ok(&["host", "summary"]).await, "had findings on an earlier one (1)", "exited with code 3");

    rig.site.pipe("never").await;
    for (index, (script, problem)) in [
        ("@say Looks good to me.", "did not answer with a list of findings"),
        ("@exit 3", "exited with code 3"),
        ("@sh cat \"$SITE/never\"", "did not end within 2s"),
    ]
    .into_iter()
    .enumerate()
    {
        write(&rig.site, "review", script);
        rig.allow(&["--review-timeout", if script.contains("never") { "2s" } else { "1m" }]).await;
        let done = rig.app.work(&format!("@sh touch code{index}"), "completed").await;
        assert_has!(done["evidence"]["second_opinion"]["problem"], problem);
    }
    write(&rig.site, "review", APPROVAL);
    rig.allow(&["--review-timeout", "1m"]).await;
    rig.site.ok(&["host", "check", "T-004"]).await;
    assert_eq!(rig.app.next("T-004", "completed").await["evidence"]["second_opinion"]["summary"], "Fine.");
}

#[tokio::test]
async fn the_reviewer_compares_a_races_attempts_once_all_have_ended() {
    let verdict = r#"@say {"best": "T-002", "summary": "It is shorter.", "findings": []}"#;
    let mut rig = rig_with_reviewer(&[], verdict).await;
    rig.app.call("host_request", json!({ "text": "@sh git branch --show-current > code", "attempts": 2 })).await;
    rig.told("T-001", "critic (a model) prefers T-002").await;
    let asked = reviews(&rig, "T-001", "Compare the attempts");
    assert_has!(asked[0], "The diff of T-001", "+tieline/T-001", "The diff of T-002", "+tieline/T-002");
    assert_has!(rig.site.ok(&["host", "status", "T-002"]).await, "prefers T-002", "It is shorter.");
    assert_eq!(asked.len(), 1);
}
