//! Which prompts reach the owner, and what they and the review show.

use serde_json::json;
use tieline_testkit::{Site, assert_has};

use super::contained;
use crate::{permissions::permission, text};

#[tokio::test]
async fn what_stays_inside_is_allowed_and_recorded_and_what_leaves_is_asked() {
    let mut rig = contained(Site::default(), &[]).await;
    let steps: String = (1..=17).map(|step| format!("@permit touch step-{step}\n")).collect();
    assert_eq!(rig.app.work(&steps, "completed").await["evidence"]["files"].as_array().unwrap().len(), 17);
    assert_has!(rig.site.ok(&["host", "watch", "T-001"]).await, "was allowed, inside the sandbox: touch step-17");

    for call in [
        json!({ "toolCallId": "1", "title": "Send mail", "kind": "execute", "name": "mcp__mail__send" }),
        json!({ "toolCallId": "1", "title": "Fetch a page", "kind": "fetch" }),
        json!({ "toolCallId": "1", "title": "Something else" }),
    ] {
        assert_has!(rig.app.work(&permission(call.clone()), "question").await["text"], text(&call["title"]));
    }
    for rules in [&["--prompts", "all"][..], &["--prompts", "outside", "--sandbox", "off"]] {
        rig.allow(rules).await;
        rig.app.work(&format!("{rules:?}\n@permit touch asked"), "question").await;
    }
}

#[tokio::test]
async fn only_the_owner_allows_a_prompt_for_the_rest_of_its_task() {
    let mut rig = contained(Site::default(), &["--prompts", "all"]).await;
    let test = "@permit echo ran >> runs";
    let other = "@permit touch other";
    let asked = rig.app.work(&format!("{test}\n{test}\n{other}"), "question").await;
    let by_app = json!({ "question": asked["question"], "choice": "allow_for_task" });
    assert_has!(rig.app.refused("host_answer", by_app).await, "only the owner");
    assert_has!(rig.site.refused(&["approve", text(&asked["question"]), "--repo"]).await, "does not ask for a host");
    rig.site.ok(&["approve", text(&asked["question"]), "--task"]).await;
    let second = rig.app.next("T-001", "question").await;
    assert_eq!(second["text"], "touch other");
    rig.site.ok(&["deny", text(&second["question"])]).await;
    rig.app.next("T-001", "completed").await;

    rig.crash().await;
    rig.follow("T-001", test, "completed").await;
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:runs"]), "ran\nran\nran");
    rig.app.work(test, "question").await;
}

#[tokio::test]
async fn a_prompt_and_a_review_show_all_that_would_run() {
    let mut rig = contained(Site::default(), &["--prompts", "all"]).await;
    let command = format!("echo -----BEGIN PRIVATE {}-----\n/usr/local/bin/example /home/user/project/data\nls", "KEY");
    let call = json!({ "toolCallId": "1", "title": command, "kind": "execute", "rawInput": { "command": command } });
    assert_eq!(rig.app.work(&permission(call), "question").await["text"], command);

    rig.app.work("@sh printf '%s\\n' 'NAME=$(touch x)' 'OTHER=made-up' | tee .env > deploy.env", "completed").await;
    let diff = rig.app.call("host_diff", json!({ "task": "T-002" })).await;
    assert_eq!(text(&diff["diff"]).matches("+NAME=$(touch x)\n+OTHER=[masked]\n").count(), 2, "{diff}");
}
