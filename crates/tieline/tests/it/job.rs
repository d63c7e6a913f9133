//! The main job, and the life of a task.

use serde_json::json;
use tieline_testkit::{Site, assert_has};

use crate::{Rig, each, text};

async fn the_main_job(site: Site) {
    let mut rig = Rig::on(site, &["--check", "echo checking; test -f fixed.txt"]).await;
    rig.repo.commit("fix.sh", "echo fixed > fixed.txt");
    let before = rig.repo.git(&["rev-parse", "HEAD"]);

    let requested = rig.app.call("host_request", json!({ "text": "Add a test\n@ask Which format?|ISO|US" })).await;
    assert_eq!(
        (&requested["task"], &requested["state"], &requested["repeat"]),
        (&json!("T-001"), &json!("queued"), &json!(false))
    );

    let asked = rig.app.next("T-001", "question").await;
    assert_eq!(asked["options"], json!([{ "key": "A", "label": "ISO" }, { "key": "B", "label": "US" }]));
    assert_eq!(rig.app.state("T-001").await, "waiting");
    let open = rig.app.call("host_questions", json!({})).await;
    assert_eq!(
        (each(&open["questions"], "id"), each(&open["questions"], "kind")),
        (json!([asked["question"]]), json!(["question"]))
    );

    let answer = json!({ "question": asked["question"], "choice": "b", "text": "@sh echo test > new.txt" });
    assert_eq!(rig.app.call("host_answer", answer).await["outcome"], "delivered");
    assert_eq!(rig.app.next("T-001", "check").await["evidence"]["check"]["passed"], false);
    let done = rig.app.next("T-001", "completed").await;
    assert_eq!(
        done["evidence"],
        json!({
            "branch": "tieline/T-001",
            "commit": rig.repo.git(&["rev-parse", "tieline/T-001"]),
            "files": ["fixed.txt", "new.txt"], "message": "Add a test",
            "check": { "command": "echo checking; test -f fixed.txt", "passed": true, "output": "checking\n" },
            "tests": {
                "changed": [], "old_tests_pass": null, "new_tests_fail_on_base": null,
                "summary": "tieline does not know whether tests changed, since it finds none by their names (--tests names them).",
            },
        })
    );

    let prompts = rig.prompts("T-001");
    assert_eq!(prompts.len(), 3);
    assert_has!(prompts[1], "Which format?", "US");
    assert_has!(prompts[2], "The check failed", "exited with code 1", "checking");
    assert_has!(rig.app.call("host_diff", json!({ "task": "t-1" })).await["diff"], "+++ b/new.txt", "+test");
    assert_eq!(
        rig.app.call("host_status", json!({ "request": requested["request"] })).await["task"]["evidence"],
        done["evidence"]
    );
    assert_eq!(rig.app.call("host_questions", json!({})).await["questions"], json!([]));
    assert_eq!(
        (rig.repo.git(&["rev-parse", "HEAD"]), rig.repo.git(&["status", "--porcelain", "--branch"])),
        (before, "## main".into())
    );
    rig.server.stop().await;
}

#[tokio::test]
async fn a_request_becomes_checked_work_on_sqlite() {
    the_main_job(Site::default()).await;
}

#[tokio::test]
async fn a_request_becomes_checked_work_on_postgres() {
    the_main_job(Site::on_postgres().await).await;
}

#[tokio::test]
async fn with_no_check_the_result_says_unchecked() {
    let mut rig = Rig::new(&[]).await;
    let done = rig.app.work("@sh touch work\n@say All tests pass.", "completed").await;
    assert_eq!((&done["evidence"]["check"], text(&done["text"])), (&json!(null), "All tests pass.\n(unchecked)"));
}

#[tokio::test]
async fn a_check_that_keeps_failing_fails_the_task_with_its_output() {
    let mut rig = Rig::new(&["--check", "echo broken >&2; exit 3", "--check-retries", "2"]).await;
    let failed = rig.app.work("@sh touch tried", "failed").await;
    assert_has!(failed["text"], "3 tries", "exited with code 3");
    assert_eq!(
        (&failed["evidence"]["check"]["output"], &failed["evidence"]["files"]),
        (&json!("broken\n"), &json!(["tried"]))
    );
    assert_eq!(rig.prompts("T-001").len(), 3);

    rig.site.ok(&["agent", "allow", rig.repo.arg(), "--check", "test -f tried"]).await;
    rig.app.followup("T-001", "again").await;
    rig.app.next("T-001", "completed").await;
}

#[tokio::test]
async fn follow_ups_reach_a_busy_worker_in_order_and_the_task_completes_once() {
    let mut rig = Rig::new(&[]).await;
    rig.site.pipe("gate").await;
    let task = rig.app.request("@sh echo 0 > order; cat \"$SITE/gate\"").await;
    for number in 1..=5 {
        rig.app.followup(&task, &format!("@sh echo {number} >> order")).await;
    }
    rig.site.release("gate").await;
    rig.app.next(&task, "completed").await;
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:order"]), "0\n1\n2\n3\n4\n5");
    let receipts = rig.app.call("host_receipts", json!({})).await;
    assert_eq!(
        each(&receipts["receipts"], "state"),
        json!(["delivered", "delivered", "delivered", "delivered", "delivered", "taken_up"])
    );
}

#[tokio::test]
async fn a_follow_up_during_the_check_keeps_the_task_open() {
    let mut rig = Rig::new(&["--check", "test -f second || cat \"$SITE/gate\""]).await;
    rig.site.pipe("gate").await;
    let task = rig.app.request("@sh touch first").await;
    while !text(&rig.app.next(&task, "step").await["text"]).contains("running the check") {}
    rig.app.followup(&task, "@sh touch second").await;
    rig.site.release("gate").await;
    assert_eq!(rig.app.next(&task, "completed").await["evidence"]["files"], json!(["first", "second"]));
}

#[tokio::test]
async fn a_follow_up_reopens_a_finished_task_in_its_worktree_and_session() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh touch one", "completed").await;
    rig.site.ok(&["agent", "prune"]).await;
    rig.app.followup("T-001", "@sh cp one two").await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["one", "two"]));

    let log = rig.site.worker_log("T-001");
    assert_eq!([&log[0], &log[1], &log[3], &log[4]], ["new", "mode acceptEdits", "load", "mode acceptEdits"]);
    let history = rig.app.call("host_status", json!({ "task": "T-001" })).await;
    assert!(!history.to_string().contains("replay"), "{history:#}");
}

#[tokio::test]
async fn a_worker_that_cannot_load_is_given_the_story_so_far() {
    let mut rig = Rig::new(&[]).await;
    rig.site.add_worker(&["--fail=session/load:-32002"]).await;
    rig.app.work("Paint the shed", "completed").await;
    rig.site.ok(&["agent", "prune"]).await;
    rig.app.followup("T-001", "In green").await;
    rig.app.next("T-001", "completed").await;
    assert_has!(rig.prompts("T-001")[1], "handed to you through tieline", "<earlier>", "Paint the shed", "In green");
}

#[tokio::test]
async fn a_turn_that_ends_with_a_question_open_is_not_done_until_it_is_withdrawn() {
    let mut rig = Rig::new(&[]).await;
    let asked = rig.app.work("@ask Red or green?", "question").await;
    rig.app.followup("T-001", "@say Still waiting.").await;
    rig.app.next("T-001", "message").await;
    assert_has!(rig.prompts("T-001")[1], format!("Your question {} has no answer", text(&asked["question"])));
    rig.app.followup("T-001", "@withdraw\n@sh touch last").await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["last"]));
    assert_has!(
        rig.app.refused("host_answer", json!({ "question": asked["question"], "text": "Red" })).await,
        "no longer current"
    );
}

#[tokio::test]
async fn the_cap_queues_tasks_by_priority_and_a_waiting_worker_gives_up_its_slot() {
    let mut rig = Rig::new(&[]).await;
    rig.site.ok(&["agent", "limits", "--max-workers", "1"]).await;
    rig.site.pipe("gate").await;
    rig.site.pipe("busy").await;
    rig.app.work("@ask Waiting?", "question").await;
    rig.app.work("@permit true", "question").await;
    rig.app.request("@sh echo > \"$SITE/busy\"; cat \"$SITE/gate\"").await;
    rig.site.hear("busy").await;

    for (name, priority) in [("low", "low"), ("first", "normal"), ("second", "normal"), ("urgent", "P0")] {
        rig.app
            .call(
                "host_request",
                json!({ "text": format!("@sh echo {name} >> \"$SITE/order\""), "priority": priority }),
            )
            .await;
    }
    let states = each(&rig.app.call("host_status", json!({})).await["tasks"], "state");
    assert_eq!(states, json!(["queued", "queued", "queued", "queued", "running", "waiting", "waiting"]));
    rig.site.release("gate").await;
    rig.app.next("T-004", "completed").await;
    assert_eq!(std::fs::read_to_string(rig.site.path("order")).unwrap(), "urgent\nfirst\nsecond\nlow\n");
}

/// Starts a grandchild that leaves its session, outlives its parent and ignores SIGTERM, and then waits.
/// The shell that gives its id does not `exec`, because a process shows no environment while it does that.
pub const DETACH: &str = "@sh echo partial > work.txt; (setsid sh -c 'trap \"\" TERM; echo $$ > \"$SITE/pid\"; sleep 600; :' >/dev/null 2>&1 &); sleep 600";

#[tokio::test]
async fn cancel_ends_a_grandchild_that_detached_itself_and_keeps_the_work() {
    let mut rig = Rig::new(&[]).await;
    rig.site.pipe("pid").await;
    let task = rig.app.request(DETACH).await;
    let grandchild = rig.site.hear("pid").await;
    assert!(rig.site.is_alive_inside(&grandchild));
    rig.app.followup(&task, "@sh touch never").await;

    assert_eq!(rig.app.call("host_cancel", json!({ "task": task })).await["state"], "cancelled");
    assert!(!rig.site.is_alive_inside(&grandchild));
    assert_eq!(rig.app.call("host_cancel", json!({ "task": task })).await["state"], "cancelled");
    assert_eq!(
        each(&rig.app.call("host_receipts", json!({})).await["receipts"], "state"),
        json!(["recorded", "recorded", "dropped", "taken_up"])
    );
    assert_has!(rig.app.call("host_diff", json!({ "task": task })).await["diff"], "+partial");

    rig.app.followup(&task, "finish").await;
    assert_eq!(rig.app.next(&task, "completed").await["evidence"]["files"], json!(["work.txt"]));
    assert_eq!(rig.app.call("host_cancel", json!({ "task": task })).await["state"], "completed");
}

#[tokio::test]
async fn cancel_ends_a_running_check_and_closes_questions() {
    let mut rig = Rig::new(&["--check", "echo $$ > \"$SITE/pid\"; sleep 600"]).await;
    rig.site.pipe("pid").await;
    let task = rig.app.request("@sh touch work").await;
    let check = rig.site.hear("pid").await;
    rig.app.call("host_cancel", json!({ "task": task })).await;
    assert!(!rig.site.is_alive_inside(&check));

    rig.app.work("@permit true", "question").await;
    rig.app.call("host_cancel", json!({ "task": "T-002" })).await;
    assert_eq!(rig.app.call("host_questions", json!({})).await["questions"], json!([]));
}
