//! What becomes a task's commit, and what goes back to the worker instead.

use serde_json::json;
use tieline_testkit::{Repo, assert_has};

use crate::{Rig, text};

#[tokio::test]
async fn a_nested_repository_goes_back_by_name_and_its_files_are_then_committed() {
    let mut rig = Rig::new(&["--check", "test -f app/index.js"]).await;
    rig.repo.commit("fix.sh", "rm -rf app/.git");
    let back = rig.app.work("@sh mkdir app && cd app && git init -q && echo x > index.js", "check").await;
    assert_has!(back["text"], "git repositories of their own", ": app/.");
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["app/index.js"]));
    assert_has!(rig.prompts("T-001")[1], "cannot be committed", ": app/.");
}

#[tokio::test]
async fn conflicts_that_are_left_unresolved_never_reach_the_branch() {
    let mut rig = Rig::new(&["--check-retries", "1"]).await;
    let ours = rig.app.work("@sh echo ours > README.md", "completed").await["evidence"]["commit"].take();
    rig.repo.commit("README.md", "theirs\n");
    for (work, why) in [
        ("git merge main", "conflict markers: README.md."),
        ("git commit -am Markers", "conflict markers: README.md."),
        ("git reset --hard HEAD~; git rebase main", "`git rebase` has stopped halfway on README.md."),
    ] {
        assert_has!(rig.follow("T-001", &format!("@sh {work}"), "failed").await["text"], why);
        assert_has!(rig.prompts("T-001").pop().unwrap(), why);
        assert_eq!(rig.repo.git(&["rev-parse", "tieline/T-001"]), ours);
    }
    let resolve = "@sh echo both > README.md; git add README.md; GIT_EDITOR=true git rebase --continue";
    assert_eq!(rig.follow("T-001", resolve, "completed").await["evidence"]["files"], json!(["README.md"]));
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.read("README.md"), "both\n");
}

#[tokio::test]
async fn what_the_setup_or_the_check_changes_is_not_the_work() {
    let setup = "echo setup >> lock; touch made";
    let check = "grep -q setup lock && echo check >> README.md && touch report";
    let mut rig = Rig::new(&["--setup", setup, "--check", check]).await;
    rig.repo.commit("lock", "pinned\n");
    let done = rig.app.work("@sh touch first; git add --all; git commit -m Mine", "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["first"]));
    let done = rig.follow("T-001", "@sh echo worker >> lock", "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["first", "lock"]));
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:lock"]), "pinned\nworker");
}

#[tokio::test]
async fn work_inside_a_submodule_stops_the_task_with_the_reason() {
    let mut rig = Rig::new(&["--check-retries", "0"]).await;
    rig.repo.git(&["submodule", "add", Repo::new(&rig.site.path("lib")).arg(), "lib"]);
    rig.repo.git(&["commit", "--message", "Add lib"]);
    let edited = rig.app.work("@sh echo more >> lib/README.md", "failed").await;
    assert_has!(edited["text"], "inside a submodule", "lib/README.md");
    let committed = rig.follow("T-001", "@sh git -C lib commit -am More", "failed").await;
    assert_has!(committed["text"], "exist only in this task's folder", ": lib.");
    assert_has!(rig.site.ok(&["agent", "prune", "--force"]).await, "kept", "cannot be committed");
    let undone = rig.follow("T-001", "@sh git -C lib checkout HEAD~; touch work", "completed").await;
    assert_eq!(undone["evidence"]["files"], json!(["work"]));
}

#[tokio::test]
async fn a_flood_of_files_and_a_huge_file_are_refused_by_name_and_the_work_is_kept() {
    let mut rig = Rig::new(&["--check-retries", "0"]).await;
    let flood = "@sh touch work; mkdir -p web/out; cd web/out; seq 50001 | xargs touch";
    assert_has!(rig.app.work(flood, "failed").await["text"], "50002 files, most of them in web/out/");
    assert_has!(rig.app.refused("host_diff", json!({ "task": "T-001" })).await, "web/out/");
    let huge = rig.follow("T-001", "@sh rm -r web; truncate -s 3G dump.sql", "failed").await;
    assert_has!(huge["text"], "These files are over", "dump.sql");
    assert_eq!(rig.follow("T-001", "@sh rm dump.sql", "completed").await["evidence"]["files"], json!(["work"]));
}

#[tokio::test]
async fn ignored_files_and_a_stash_are_named_to_the_worker_once_and_then_to_the_owner() {
    let mut rig = Rig::new(&[]).await;
    rig.repo.commit(".gitignore", "lib/\n*.log\n");
    let work = "@sh mkdir lib; touch lib/new.js debug.log; echo half > README.md; git stash; touch work; \
                mkdir __pycache__; touch __pycache__/work.pyc";
    let left_out = "the ignored files lib/; the work in the stash";
    assert_has!(rig.app.work(work, "notice").await["text"], left_out);
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["work"]));
    assert_has!(rig.prompts("T-001")[1], left_out, "git add --force");
    rig.site.ok(&["land", "T-001"]).await;
    assert_has!(rig.site.ok(&["agent", "prune", "--force"]).await, "kept: it has work in the stash");
    let done = rig.follow("T-001", "@sh git add --force lib", "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["lib/new.js"]));
}

#[tokio::test]
async fn an_answer_runs_no_check_and_offers_nothing_to_land() {
    let mut rig = Rig::new(&["--check", "touch \"$SITE/checked\""]).await;
    let done = rig.app.work("@sh touch tried; rm tried\n@say It is in main.rs.", "completed").await;
    assert_eq!(
        (text(&done["text"]), &done["evidence"]["check"]),
        ("It is in main.rs.\n(no files changed)", &json!(null))
    );
    assert!(!rig.site.path("checked").exists());
    assert_has!(rig.site.refused(&["land", "T-001"]).await, "nothing to land");
}

#[tokio::test]
async fn nothing_comes_out_of_a_plan() {
    let mut rig = Rig::new(&["--mode", "plan"]).await;
    assert_eq!(rig.app.work("@sh touch one", "completed").await["evidence"]["files"], json!([]));
    assert!(!rig.site.home.join("worktrees/T-001/one").exists());
    rig.allow(&["--sandbox", "off"]).await;
    assert_has!(rig.app.work("@sh touch two", "notice").await["text"], "made in plan mode to two");
    assert_eq!(rig.app.next("T-002", "completed").await["evidence"]["files"], json!([]));
}

#[tokio::test]
async fn the_owners_commit_on_a_tasks_branch_is_never_overwritten() {
    let mut rig = Rig::new(&["--check-retries", "0"]).await;
    rig.app.work("@sh touch one", "completed").await;
    rig.repo.git(&["switch", "tieline/T-001"]);
    assert_has!(rig.follow("T-001", "@sh touch two", "failed").await["text"], "is checked out in", rig.repo.arg());
    rig.repo.commit("owners", "");
    let owners = rig.repo.git(&["rev-parse", "HEAD"]);
    rig.repo.git(&["switch", "main"]);
    assert_has!(rig.follow("T-001", "Go on", "failed").await["text"], format!("`git merge {owners}`"));
    let done = rig.follow("T-001", &format!("@sh git merge --no-edit {owners}"), "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["one", "owners", "two"]));
}

#[tokio::test]
async fn a_worker_that_destroys_its_repository_keeps_its_files() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh touch one", "completed").await;
    let done = rig.follow("T-001", "@sh touch two; rm -rf \"$(git rev-parse --git-dir)\"/*", "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["one", "two"]));
}
