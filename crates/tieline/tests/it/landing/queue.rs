//! What lands was checked where it lands.

use serde_json::json;
use tieline_testkit::{Repo, Site, assert_has, landing_storm};

use crate::{Rig, text};

/// Every file in `calls` has to name the function that `function` does.
const CHECK: &str = "for call in calls/*; do cmp function $call || exit 1; done";

#[tokio::test]
async fn of_two_green_tasks_that_break_each_other_the_second_goes_back_and_returns_with_only_what_is_new() {
    let mut rig = Rig::new(&["--check", CHECK]).await;
    rig.repo.commit("function", "old\n");
    rig.repo.commit("calls/first", "old\n");
    rig.app.work("Rename the function\n@sh echo new | tee function calls/*", "completed").await;
    rig.app.work("Add a call\n@sh echo old > calls/second; echo reviewed > notes", "completed").await;
    rig.site.ok(&["land", "T-001"]).await;

    rig.script_workers("@sh cp function calls/second");
    assert_has!(rig.cannot_land(&["T-002"]).await, "does not pass on top of main", "gone back to its worker");
    let back = rig.app.next("T-002", "completed").await;
    assert_has!(rig.prompts("T-002")[1], "main has changed since", "function calls/second differ");
    assert_eq!(back["evidence"]["files"], json!(["calls/second", "notes"]));
    for new in
        [text(&back["evidence"]["since_review"]["diff"]), &rig.site.ok(&["host", "diff", "T-002", "--new"]).await]
    {
        assert!(new.contains("-old\n+new") && !new.contains("reviewed") && !new.contains("calls/first"), "{new}");
    }
    assert_has!(rig.site.ok(&["host", "diff", "T-002"]).await, "+reviewed");
    assert!(!rig.repo.path.join("notes").exists(), "it waits for the owner again");
    rig.site.ok(&["land", "T-002"]).await;
    assert_eq!(rig.subjects()[..2], ["Add a call", "Rename the function"]);
}

#[tokio::test]
async fn a_conflict_is_left_in_the_workers_folder_and_cannot_pass_unresolved() {
    let mut rig = Rig::new(&["--check-retries", "0"]).await;
    rig.app.work("@sh echo theirs > README.md; echo theirs > new", "completed").await;
    rig.repo.commit("README.md", "mine\n");
    rig.repo.commit("unrelated", "");
    assert_has!(rig.cannot_land(&["T-001"]).await, "conflicts with main in README.md");
    assert_has!(rig.app.next("T-001", "failed").await["text"], "conflict markers: README.md");
    assert_has!(rig.prompts("T-001")[1], "conflict in: README.md");

    let done = rig.follow("T-001", "@sh test -f unrelated && echo both > README.md", "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["README.md", "new"]));
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.read("README.md"), "both\n");
}

#[tokio::test]
async fn a_commit_that_the_owner_removed_does_not_come_back() {
    for (history, removal) in [("squash", "amend"), ("rebase", "reset"), ("merge", "amend")] {
        let mut rig = Rig::new(&["--history", history]).await;
        let remote = rig.site.path("remote.git").display().to_string();
        rig.repo.git(&["clone", "--bare", ".", &remote]);
        rig.repo.git(&["remote", "add", "origin", &remote]);
        rig.repo.commit("creds.txt", "secret\n");
        rig.app.work("@sh touch a; git add a; git commit -m 'Add a'; echo b > b", "completed").await;
        if removal == "amend" {
            rig.repo.git(&["rm", "creds.txt"]);
            rig.repo.git(&["commit", "--amend", "--allow-empty", "--no-edit"]);
        } else {
            rig.repo.git(&["reset", "--hard", "HEAD~"]);
        }

        assert_has!(
            rig.site.ok(&["land", "T-001", "--pr"]).await,
            "was pushed to origin as tieline/T-001-",
            "No pull request"
        );
        rig.site.ok(&["land", "T-001"]).await;
        for objects in [&["rev-list", "--objects", "main"][..], &["-C", &remote, "rev-list", "--objects", "--all"]] {
            let objects = rig.repo.git(objects);
            assert!(objects.contains(" b") && !objects.contains("creds.txt"), "{history}: {objects}");
        }
    }
}

#[tokio::test]
async fn a_branch_that_is_red_without_the_task_is_the_owners_to_mend() {
    let mut rig = Rig::new(&["--check", "test ! -f broken"]).await;
    rig.app.work("@sh touch one", "completed").await;
    rig.repo.commit("broken", "");
    assert_has!(rig.cannot_land(&["T-001"]).await, "fails on main without this task too");
    assert_eq!((rig.app.state("T-001").await, rig.prompts("T-001").len()), (json!("completed"), 1));
}

#[tokio::test]
async fn a_branch_that_moves_during_the_check_is_checked_again_and_nothing_else_waits() {
    let check =
        r#"ls | xargs >> "$SITE/checked"; [ ! -e slow ] || [ -e later ] || { echo > "$SITE/began"; cat "$SITE/go"; }"#;
    let mut rig = Rig::new(&["--check", check]).await;
    rig.site.pipe("began").await;
    rig.site.pipe("go").await;
    rig.app.work("@sh touch one", "completed").await;
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.site.read("checked"), "README.md one\n", "files that have passed are not checked again");

    rig.app.work("@sh touch two", "completed").await;
    rig.app.work("@ask Still open?", "question").await;
    rig.repo.commit("slow", "");
    let mut stopped = rig.site.spawn(&["land", "T-002"]);
    rig.site.hear("began").await;
    assert_has!(rig.site.ok(&["host", "cancel", "T-002"]).await, "its landing was stopped");
    assert_eq!(stopped.exit_code().await, Some(1));

    let mut landing = rig.site.spawn(&["land", "T-002"]);
    rig.site.hear("began").await;
    assert_eq!(rig.task("T-002").await["work"]["is_landing"], true);
    assert_has!(rig.site.ok(&["host", "cancel", "T-003"]).await, "is cancelled");
    rig.repo.commit("later", "");
    rig.site.release("go").await;
    assert_has!(landing.line().await, "Landed T-002");
    assert!(rig.site.read("checked").ends_with("README.md later one slow two\n"));
}

#[tokio::test]
async fn queued_tasks_are_checked_side_by_side_and_a_failure_holds_up_only_itself() {
    // On the moved branch, no check ends before three have begun.
    let check = r#"[ ! -e moved ] || [ -e "$SITE/open" ] || { echo > "$SITE/began"; cat "$SITE/go-$(ls t* | wc -l)"; }
                   ! { [ -e t1 ] && [ -e t2 ]; }"#;
    let mut rig = Rig::new(&["--check", check]).await;
    for pipe in ["began", "go-1", "go-2", "go-3"] {
        rig.site.pipe(pipe).await;
    }
    for number in 1..=3 {
        rig.app.work(&format!("Add t{number}\n@sh touch t{number}"), "completed").await;
    }
    rig.repo.commit("moved", "");
    let mut landings = Vec::new();
    for task in ["T-001", "T-002", "T-003"] {
        landings.push(rig.site.spawn(&["land", task]));
        rig.site.hear("began").await;
    }
    crate::write(&rig.site, "open", "");
    for pipe in ["go-3", "go-2", "go-1"] {
        rig.site.release(pipe).await;
    }
    let codes = futures::future::join_all(landings.iter_mut().map(|landing| landing.exit_code())).await;
    assert_eq!(codes, [Some(0), Some(1), Some(0)]);
    assert_eq!(rig.subjects()[..3], ["Add t3", "Add t1", "Write moved"]);
}

#[tokio::test]
async fn a_task_from_the_upstream_brings_the_branch_up_to_it_unless_the_upstream_has_dropped_that() {
    let site = Site::default();
    let origin = Repo::new(&site.path("origin"));
    let path = site.path("app");
    origin.git(&["clone", ".", path.to_str().unwrap()]);
    let mut rig = Rig::with_repo(site, Repo { path }, &[]).await;
    origin.commit("upstream", "");
    rig.app.work("Add one\n@sh touch one", "completed").await;
    rig.told("T-001", "Landing it brings main up to that").await;
    origin.commit("dropped", "");
    rig.app.work("Add two\n@sh touch two", "completed").await;
    origin.git(&["reset", "--hard", "HEAD~"]);

    rig.app.call("host_land", json!({ "task": "T-001" })).await;
    assert_has!(rig.app.next("T-001", "question").await["text"], "Bring main up to its upstream");
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.git(&["rev-parse", "main~"]), origin.git(&["rev-parse", "main"]));
    rig.repo.git(&["reset", "--hard", "main~"]);
    rig.site.ok(&["land", "T-002"]).await;
    assert_eq!(rig.subjects(), ["Add two", "Write upstream", "Write README.md"]);

    rig.repo.git(&["reset", "--hard", "main~"]);
    origin.commit("new", "upstream's\n");
    rig.app.work("@sh echo changed > new", "completed").await;
    rig.repo.commit("diverged", "");
    assert_has!(rig.cannot_land(&["T-003"]).await, "that your main lacks", "pull first");
    rig.repo.git(&["pull", "--rebase"]);
    rig.site.ok(&["land", "T-003"]).await;
}

/// `scripts/bench landings` is the same with 200.
#[tokio::test]
async fn clashing_tasks_a_busy_owner_and_kills_lose_nothing_and_never_break_main() {
    let tally = landing_storm::run(Site::default(), 12, 19).await;
    assert!(tally.kills > 0 && tally.sent_back > 0 && tally.owners_commits > 0, "this shows too little: {tally:?}");
}
