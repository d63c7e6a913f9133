//! What the owner does to a task by hand is shown, checked, and never pruned.

use serde_json::json;
use tieline_testkit::{Repo, assert_has};

use crate::Rig;

#[tokio::test]
async fn the_owners_edits_and_commits_are_named_and_land_once_they_are_checked() {
    let mut rig = Rig::new(&["--check", "! grep -r wrong ."]).await;
    for how in ["edit", "commit", "amend", "branch", "amend branch"] {
        let done = rig.app.work(&format!("@sh echo worker > '{how}'"), "completed").await;
        let task = crate::text(&done["task"]);
        let is_on_branch = how.contains("branch");
        let file = format!("mine {how}");
        let place = if is_on_branch { Repo { path: rig.repo.path.clone() } } else { rig.folder(task) };
        if is_on_branch {
            place.git(&["switch", &format!("tieline/{task}")]);
        }
        place.write(&file, "owner\n");
        if how != "edit" {
            place.git(&["add", &file]);
            place.git(&["commit", "--message", "Polish it", if how.contains("amend") { "--amend" } else { "--quiet" }]);
        }
        rig.repo.git(&["switch", "main"]);

        let advice = format!("tieline host check {task}");
        assert_has!(rig.site.run(&["host", "diff", task]).await.stderr, file, advice);
        assert_has!(rig.cannot_land(&[task]).await, "changed by hand", file, advice);
        assert_has!(rig.site.ok(&["agent", "prune"]).await, format!("{task} kept"));
        rig.site.ok(&["host", "check", task]).await;
        let checked = rig.app.next(task, "completed").await;
        assert_eq!((&checked["evidence"]["files"], rig.prompts(task).len()), (&json!([how, file]), 1), "{how}");
        assert_eq!(checked["evidence"]["check"]["passed"], true);
        rig.site.ok(&["land", task]).await;
        assert_eq!(rig.repo.read(&file), "owner\n");
    }

    rig.allow(&["--check-retries", "0"]).await;
    rig.app.work("@sh touch last", "completed").await;
    rig.folder("T-006").write("last", "wrong");
    rig.app.call("host_check", json!({ "task": "T-006" })).await;
    assert_eq!(rig.app.next("T-006", "failed").await["evidence"]["check"]["passed"], false);
}

#[tokio::test]
async fn what_the_owner_changed_outlives_a_landing_and_a_prune() {
    let mut rig = Rig::new(&[]).await;
    rig.repo.commit(".worktreeinclude", ".env\n");
    rig.repo.write(".env", "A=1\n");
    rig.app.work("@sh echo one > one", "completed").await;
    rig.folder("T-001").write(".env", "A=2\n");
    rig.site.ok(&["host", "check", "T-001"]).await;
    rig.app.next("T-001", "completed").await;
    rig.site.ok(&["land", "T-001"]).await;
    assert_has!(rig.told("T-001", "keeps its folder").await["text"], ".env");

    rig.app.work("@sh touch two", "completed").await;
    rig.repo.git(&["switch", "tieline/T-002"]);
    rig.repo.write("two", "amended\n");
    rig.repo.git(&["commit", "--all", "--amend", "--no-edit"]);
    rig.repo.git(&["switch", "main"]);
    assert_has!(rig.site.ok(&["agent", "prune", "--force"]).await, "T-001 kept", ".env", "stays on tieline/T-002");
    assert_eq!(
        (rig.folder("T-001").read(".env"), rig.repo.git(&["show", "tieline/T-002:two"])),
        ("A=2\n".into(), "amended".into())
    );

    // In the folder that stayed, later work starts from what has landed and does not conflict with it.
    rig.repo.commit("newer", "");
    let again = rig.follow("T-001", "@sh test -f newer && echo changed > one", "completed").await;
    assert_eq!(again["evidence"]["files"], json!(["one"]));
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.read("one"), "changed\n");
}

#[tokio::test]
async fn a_task_that_is_merged_by_hand_becomes_landed() {
    let mut rig = Rig::new(&[]).await;
    for name in ["merged", "squashed", "picked", "waiting"] {
        rig.app.work(&format!("@sh echo {name} > {name}"), "completed").await;
    }
    rig.repo.commit("waiting", "something else\n");
    rig.repo.git(&["merge", "--no-edit", "tieline/T-001"]);
    rig.repo.git(&["merge", "--squash", "tieline/T-002"]);
    rig.repo.git(&["commit", "--message", "Squashed"]);
    rig.app.next("T-001", "landed").await;
    rig.app.next("T-002", "landed").await;
    rig.server.crash().await;
    rig.repo.git(&["cherry-pick", "tieline/T-003"]);
    rig.crash().await;
    rig.told("T-003", "has given up its folder").await;
    assert_eq!(
        (&rig.task("T-003").await["work"]["landed"], &rig.task("T-004").await["work"]["landed"]),
        (&json!("main"), &json!(null))
    );
    assert_has!(rig.cannot_land(&["T-003", "--undo"]).await, "git revert");
}

#[tokio::test]
async fn prune_clears_folders_that_a_worker_left_read_only() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh mkdir -p cache/in && touch cache/in/file && chmod 555 cache/in cache", "completed").await;
    // Root passes over a folder's mode, unless it gives that up.
    let obey: &[_] = if rustix::process::getuid().is_root() { &["--bounding-set=-dac_override"] } else { &[] };
    let tieline = tieline_testkit::program("tieline");
    let arguments = [obey, &[tieline.to_str().unwrap(), "agent", "prune", "--force"]].concat();
    let ran = tieline_testkit::CommandOutput::of(&mut rig.site.command_of("setpriv", &arguments), b"").await;
    assert!(ran.code == 0 && !rig.site.home.join("worktrees/T-001").exists(), "{ran:#?}");
}

#[tokio::test]
async fn prune_clears_merged_work_and_never_loses_any_other() {
    let mut rig = Rig::new(&["--check", "touch leftover"]).await;
    for name in ["landed", "squashed", "unmerged"] {
        rig.app.work(&format!("@sh echo {name} > {name}"), "completed").await;
    }
    rig.app.work("@sh echo half > uncommitted\n@exit 1", "failed").await;
    rig.app.work("@ask Still open?", "question").await;
    rig.server.crash().await;
    rig.site.ok(&["land", "T-001"]).await;
    rig.repo.git(&["merge", "--squash", "tieline/T-002"]);
    rig.repo.git(&["commit", "--message", "Squashed"]);

    let worktrees = || std::fs::read_dir(rig.site.home.join("worktrees")).unwrap().count();
    let report =
        "T-001 removed\nT-002 removed\nT-003 kept: its work is not merged\nT-004 kept: it has uncommitted changes\n";
    assert_eq!((rig.site.ok(&["agent", "prune"]).await.as_str(), worktrees()), (report, 3));
    rig.site.ok(&["agent", "prune", "--force"]).await;
    assert_eq!((worktrees(), rig.repo.git(&["worktree", "list"]).lines().count()), (1, 1));
    assert_eq!(
        rig.repo.git(&["branch", "--format=%(refname:short)"]),
        "main\ntieline/T-003\ntieline/T-004\ntieline/T-005"
    );
    assert_eq!(rig.repo.git(&["show", "tieline/T-004:uncommitted"]), "half");

    rig.crash().await;
    assert_eq!(rig.follow("T-001", "@sh cp squashed copy", "completed").await["evidence"]["files"], json!(["copy"]));
    let reopened = rig.follow("T-003", "@sh cp unmerged copy", "completed").await;
    assert_eq!(reopened["evidence"]["files"], json!(["copy", "unmerged"]));
}
