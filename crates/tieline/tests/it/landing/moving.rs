//! A kill while a task's folder is moved to another commit loses nothing, and leaves nothing behind.

use serde_json::json;
use tieline_testkit::assert_has;

use crate::Rig;

impl Rig {
    /// Once a task's folder has the ignored file `hang`, git stops there when it comes to write a file named `z`.
    async fn with_a_filter_that_hangs() -> Self {
        let rig = Self::new(&["--check-retries", "0"]).await;
        rig.site.pipe("reached").await;
        let reached = rig.site.path("reached");
        let filter = format!("if rm hang 2> /dev/null; then echo > '{}'; sleep 600; fi; cat", reached.display());
        rig.repo.git(&["config", "filter.hangs.smudge", &filter]);
        rig.repo.commit(".gitignore", "hang\n");
        rig.repo.commit(".gitattributes", "z filter=hangs\n");
        rig
    }
}

#[tokio::test]
async fn a_kill_while_a_conflict_is_written_is_mended_at_the_next_start() {
    let mut rig = Rig::with_a_filter_that_hangs().await;
    rig.repo.commit("before/first", "first\n");
    rig.app.work("@sh echo theirs | tee README.md new before/second z", "completed").await;
    rig.repo.git(&["mv", "before", "renamed"]);
    rig.repo.commit("README.md", "mine\n");
    let folder = rig.folder("T-001");
    folder.write("hang", "");
    rig.script_workers("@sh echo both > README.md; git add --all");
    rig.cannot_land(&["T-001"]).await;
    rig.site.hear("reached").await;
    assert_eq!(folder.read("new"), "theirs\n");
    folder.write("owners", "written by hand\n");
    let git_dir = folder.path.join(folder.git(&["rev-parse", "--git-dir"]));
    std::fs::write(git_dir.join("refs/heads/tieline/T-001.lock"), "").unwrap();
    rig.crash().await;

    let done = rig.app.next("T-001", "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["README.md", "new", "owners", "renamed/second", "z"]));
}

#[tokio::test]
async fn a_kill_while_the_branch_is_written_leaves_no_file_that_the_owner_then_removes() {
    let mut rig = Rig::with_a_filter_that_hangs().await;
    rig.app.work("@sh touch first", "completed").await;
    // A side branch keeps the folder after the landing.
    rig.folder("T-001").git(&["branch", "side", &rig.folder("T-001").git(&["commit-tree", "HEAD:", "-m", "Side"])]);
    rig.site.ok(&["land", "T-001"]).await;
    rig.repo.commit("secret", "secret\n");
    rig.repo.commit("z", "z\n");
    rig.folder("T-001").write("hang", "");
    rig.app.call("host_followup", json!({ "task": "T-001", "text": "@sh touch second" })).await;
    rig.site.hear("reached").await;
    assert_eq!(rig.folder("T-001").read("secret"), "secret\n");
    rig.repo.git(&["reset", "--hard", "main~2"]);
    rig.crash().await;

    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["second"]));
}

#[tokio::test]
async fn a_kill_while_the_owners_commit_is_written_does_not_revert_it() {
    let mut rig = Rig::with_a_filter_that_hangs().await;
    rig.app.work("@sh touch first", "completed").await;
    rig.repo.git(&["switch", "tieline/T-001"]);
    rig.repo.commit("a", "mine\n");
    rig.repo.commit("z", "mine\n");
    rig.repo.git(&["switch", "main"]);
    rig.folder("T-001").write("hang", "");
    rig.site.ok(&["host", "check", "T-001"]).await;
    rig.site.hear("reached").await;
    rig.crash().await;

    assert_has!(rig.app.next("T-001", "failed").await["text"], "The owner has changed this task's branch");
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:z"]), "mine");
}
