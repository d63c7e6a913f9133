//! Requests with `after`.

use serde_json::{Value, json};
use tieline_testkit::{Owner, Repo, assert_has};

use crate::{Rig, text};

impl Rig {
    pub(crate) async fn request_after(&self, after: &[&str], words: &str) -> Value {
        self.app.call("host_request", json!({ "text": words, "after": after })).await
    }

    fn file_of(&self, task: &str, file: &str) -> String {
        self.repo.git(&["show", &format!("tieline/{task}:{file}")])
    }
}

#[tokio::test]
async fn a_chain_waits_builds_on_the_earlier_work_and_lands_in_order_with_one_decision() {
    let mut rig = Rig::new(&["--check", "true", "--setup", "true"]).await;
    let asked = rig.app.work("@ask Which?", "question").await;
    rig.site.ok(&["host", "request", "--after", "t-1", "@sh cp one two"]).await;
    rig.request_after(&["T-002"], "@sh cat one two > three").await;
    let waiting = rig.task("T-003").await;
    assert_eq!((text(&waiting["state"]), text(&waiting["waiting"])), ("queued", "waits for T-002 to complete"));
    assert_has!(rig.site.ok(&["host", "status"]).await, "It waits for T-001 to complete.");

    rig.crash().await;
    rig.app.call("host_answer", json!({ "question": asked["question"], "text": "@sh echo 1 > one" })).await;
    let done = rig.app.next("T-003", "completed").await;
    assert_eq!((&done["evidence"]["files"], rig.file_of("T-003", "three")), (&json!(["three"]), "1\n1".into()));
    assert!(!text(&rig.app.call("host_diff", json!({ "task": "T-003" })).await["diff"]).contains("b/two"));
    assert_has!(rig.prompts("T-002")[0], "starts with the finished work of T-001");
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    assert_has!(owner.page("/").await, "Land T-001, T-002 and then T-003 on main?");

    rig.app.call("host_land", json!({ "task": "T-003" })).await;
    let prompt = rig.app.next("T-003", "question").await;
    assert_has!(prompt["text"], "Land T-001, T-002 and then T-003");
    assert_has!(rig.site.ok(&["approve", text(&prompt["question"])]).await, "landed on main");
    assert_eq!(rig.repo.git(&["log", "-3", "--format=", "--name-only"]), "three\ntwo\none");
    assert_eq!([rig.prompts("T-002").len(), rig.prompts("T-003").len()], [1, 1]);
}

#[tokio::test]
async fn later_tasks_follow_a_change_and_a_landing() {
    let mut rig = Rig::new(&["--check", "true"]).await;
    rig.app.work("@sh echo 1 > one; echo first > shared", "completed").await;
    rig.request_after(&["T-001"], "@sh echo second > shared").await;
    rig.request_after(&["T-002"], "@sh touch three").await;
    rig.app.next("T-003", "completed").await;

    rig.app.followup("T-001", "@sh echo changed > one").await;
    assert_eq!(rig.app.next("T-003", "completed").await["evidence"]["files"], json!(["three"]));
    assert_eq!((rig.file_of("T-003", "one"), rig.prompts("T-002").len()), ("changed".into(), 1));

    rig.script_workers("@sh ! grep -q '<<<' shared || { echo both > shared; git add shared; }");
    rig.app.followup("T-001", "@sh echo other > shared").await;
    rig.app.next("T-003", "completed").await;
    assert_has!(rig.prompts("T-002")[1], "conflicts with yours in: shared");
    assert_eq!(rig.file_of("T-003", "shared"), "both");

    // A later task can land right after an earlier one, and moves onto the branch before any more work.
    rig.repo.commit("mine", "");
    rig.site.ok(&["land", "T-001"]).await;
    rig.site.ok(&["land", "T-002"]).await;
    let done = rig.follow("T-003", "@sh cp mine four", "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["four", "three"]));
    assert_eq!(rig.repo.git(&["merge-base", "main", "tieline/T-003"]), rig.repo.git(&["rev-parse", "main"]));
    rig.request_after(&["T-002"], "@sh cp shared five").await;
    rig.app.next("T-004", "completed").await;
    assert_eq!((rig.file_of("T-004", "five"), &rig.task("T-004").await["builds_on"]), ("both".into(), &json!(null)));
}

#[tokio::test]
async fn later_tasks_wait_and_say_why_when_an_earlier_one_fails_is_discarded_or_does_not_land() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@exit 3", "failed").await;
    rig.request_after(&["T-001"], "@sh cp one two").await;
    rig.told("T-002", "waits for T-001, which has failed").await;
    assert_eq!(rig.app.state("T-002").await, "queued");
    rig.app.work("The rest goes on\n@sh touch other", "completed").await;
    rig.site.ok(&["host", "discard", "T-001"]).await;
    rig.told("T-002", "waits for T-001, which was discarded").await;

    rig.app.work("@sh echo 1 > one", "completed").await;
    rig.request_after(&["T-004"], "@sh cp one later").await;
    rig.app.next("T-005", "completed").await;
    rig.site.ok(&["host", "discard", "T-004"]).await;
    assert_has!(rig.cannot_land(&["T-005"]).await, "cannot land yet", "T-004, which was discarded");
    rig.site.ok(&["host", "discard", "T-004", "--undo"]).await;
    rig.repo.commit("one", "mine\n");
    rig.script_workers("@sh ! grep -q '<<<' one || { echo both > one; git add one; }");
    assert_has!(rig.cannot_land(&["T-005"]).await, "it builds on T-004, which did not land", "conflicted");
    rig.app.next("T-005", "completed").await;
    assert_has!(rig.site.ok(&["land", "T-005"]).await, "Landed T-004 on main", "Landed T-005 on main");
    assert_eq!((rig.repo.read("one"), rig.repo.read("later")), ("both\n".into(), "1\n".into()));
}

#[tokio::test]
async fn a_task_after_several_has_all_their_work_unless_they_conflict() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh echo 1 > one", "completed").await;
    rig.repo.commit("mine", "m\n");
    rig.app.work("@sh echo 2 > two", "completed").await;
    rig.app.work("@sh echo 3 > one", "completed").await;
    rig.app.work("@say Nothing to do.", "completed").await;
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    owner.act("host_request", &[("text", "@sh cat one two mine > all"), ("after", "T-002, t-1 T-004")]).await;
    assert_eq!(rig.app.next("T-005", "completed").await["evidence"]["files"], json!(["all"]));
    assert_eq!(rig.file_of("T-005", "all"), "1\n2\nm");
    rig.request_after(&["T-001", "T-003"], "@sh touch never").await;
    rig.told("T-006", "T-003 conflicts with the other tasks that it builds on, in one").await;
    assert_eq!(rig.app.state("T-006").await, "queued");
    rig.site.ok(&["land", "T-005"]).await;
    assert_eq!(rig.repo.git(&["log", "-3", "--format=", "--name-only"]), "all\ntwo\none");
}

#[tokio::test]
async fn a_cycle_or_a_task_of_another_repository_is_refused() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh touch one", "completed").await;
    let other = Repo::new(&rig.site.path("other"));
    rig.site.allow(&other, &[]).await;
    rig.repo.git(&["branch", "release"]);
    for (arguments, words) in [
        (json!({ "after": ["T-002"] }), "no cycle"),
        (json!({ "after": "T-001,soon" }), "soon"),
        (json!({ "after": ["T-001"], "repo": "other" }), "a chain stays in one repository"),
        (json!({ "after": ["T-001"], "base": "release" }), "a chain stays on one branch"),
        (json!({ "after": ["T-001"], "machine": "elsewhere" }), "on the same machine"),
        (json!({ "after": vec!["T-001"; 51] }), "at most 50"),
    ] {
        let mut arguments = arguments;
        arguments["text"] = "More".into();
        assert_has!(rig.app.refused("host_request", arguments).await, words);
    }
    // The repository follows from the earlier task, and the same words after another task are another request.
    assert_eq!(rig.request_after(&["T-001"], "More").await["task"], "T-002");
    assert_eq!(rig.request_after(&["T-002"], "More").await["task"], "T-003");
    assert_eq!(rig.request_after(&["T-002"], "More").await["repeat"], true);
}
