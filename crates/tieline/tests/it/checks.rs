//! The check judges a commit and nothing else, and no tree twice.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tieline_testkit::assert_has;

use crate::Rig;

/// The start of a command that notes each of its runs in the site's file `runs`.
const NOTE_RUN: &str = "echo \"$(git log -1 --format=%s)\" >> \"$SITE/runs\"";

#[tokio::test]
async fn a_check_does_not_pass_on_files_that_are_not_in_the_commit() {
    let check = "! test -f work || { test -f local/data && grep -q patched vendor/lib; }";
    let mut rig =
        Rig::new(&["--setup", "mkdir vendor; echo lib > vendor/lib", "--check", check, "--check-retries", "1"]).await;
    rig.repo.commit(".gitignore", "local/\nvendor/\n");
    let failed = rig
        .app
        .work("@sh touch work; mkdir local uploads; touch local/data; sleep 0.05; echo patched > vendor/lib", "failed")
        .await;
    let missing =
        "the ignored files local/; the empty folders uploads/; the edits to the installed or copied files vendor/lib";
    assert_has!(failed["text"], missing, "It passes on the commit that the task started from.");
    assert_has!(rig.prompts("T-001")[1], missing);
    assert_eq!(failed["evidence"]["check"]["base_passed"], true);
}

#[tokio::test]
async fn each_tree_is_checked_once_and_a_failing_base_is_told_to_worker_and_owner() {
    let mut rig = Rig::new(&["--check", &format!("{NOTE_RUN}; ls; test -f \"$SITE/mended\"")]).await;
    let failed = rig.app.work("Work\n@sh touch work", "failed").await;
    assert_has!(failed["text"], "in 4 tries", "also fails on the commit that the task started from");
    assert_eq!(failed["evidence"]["check"]["base_passed"], false);
    let prompts = rig.prompts("T-001");
    assert_has!(prompts[1], "also fails on the commit", "<output>\nREADME.md\n</output>");
    assert_has!(prompts[2], "not run again");
    assert_eq!(rig.site.read("runs"), "Update work\nWrite README.md\n");

    // What was mended is in no commit, so asking again runs it again. A pass then stands, for any task.
    std::fs::write(rig.site.path("mended"), "").unwrap();
    rig.follow("T-001", "Try again", "completed").await;
    rig.follow("T-001", "Explain it", "completed").await;
    assert_eq!(rig.app.work("The same\n@sh touch work", "completed").await["evidence"]["check"]["passed"], true);
    assert_eq!(rig.site.read("runs"), "Update work\nWrite README.md\nUpdate work\n");
}

#[tokio::test]
async fn the_folder_stays_warm_and_the_setup_runs_again_only_when_what_it_read_has_changed() {
    let setup = "mkdir packages && cp deps/list packages/ && echo ran >> \"$SITE/setups\"";
    let check = "mkdir -p build; echo . >> build/count; echo . >> stray; echo $(cat packages/list build/count stray)";
    let mut rig = Rig::new(&["--setup", setup, "--check", check]).await;
    rig.site.ok(&["agent", "limits", "--ready-folders", "0"]).await;
    for (file, content) in [(".gitignore", "build/\n"), ("deps/list", "one\n"), ("src/main", "")] {
        rig.repo.commit(file, content);
    }
    rig.app.work("@sh echo 1 > src/main", "completed").await;
    for (work, output, setups) in [
        ("echo 2 > src/main; touch src/more", "one . . .\n", 2),
        ("echo two > deps/list", "two . .\n", 3),
        ("echo 3 > src/main", "two . . .\n", 3),
        ("rm src/more", "two . .\n", 3),
        ("echo 4 > src/main", "two . . .\n", 3),
        ("touch src/main.h", "two . .\n", 3),
    ] {
        let done = rig.follow("T-001", &format!("@sh {work}"), "completed").await;
        assert_eq!(done["evidence"]["check"]["output"], output, "{work}");
        // Where reading a file leaves no trace, the setup has to run each time.
        if keeps_access_times(&rig) {
            assert_eq!(rig.site.read("setups").lines().count(), setups, "{work}");
        }
    }
}

#[tokio::test]
async fn an_edit_to_a_package_that_was_installed_as_a_hard_link_reaches_nobody_else() {
    // From inside the sandbox no link can be made, and the package managers then copy.
    let setup = "mkdir packages && cp -l \"$SITE/cached\" packages/lib || cp \"$SITE/cached\" packages/lib";
    let check = "packages/lib && echo : >> packages/lib && { ! grep needs README.md || grep patched packages/lib; }";
    let mut rig = Rig::new(&["--setup", setup, "--check", check, "--check-retries", "0"]).await;
    rig.repo.commit(".gitignore", "packages/\n");
    std::fs::write(rig.site.path("cached"), "true\n").unwrap();
    std::fs::set_permissions(rig.site.path("cached"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let failed = rig.app.work("@sh echo needs > README.md; echo '# patched' >> packages/lib", "failed").await;
    assert_has!(failed["text"], "the edits to the installed or copied files packages/lib");
    assert_eq!(rig.site.read("cached"), "true\n");
}

pub fn keeps_access_times(rig: &Rig) -> bool {
    !rustix::fs::statvfs(&rig.site.home).unwrap().f_flag.contains(rustix::fs::StatVfsMountFlags::NOATIME)
}

#[tokio::test]
async fn a_commit_that_breaks_the_setup_goes_back_to_the_worker() {
    let mut rig = Rig::new(&["--setup", "cat README.md", "--check", "true"]).await;
    rig.repo.commit("fix.sh", "echo back > README.md");
    assert_has!(rig.app.work("@sh rm README.md", "check").await["text"], "because the setup `cat README.md` exited");
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["README.md"]));
}

#[tokio::test]
async fn a_hang_that_the_work_causes_goes_back_once_and_holds_up_no_other_task() {
    let check = "! test -f hang || { echo > \"$SITE/hanging\"; sleep 600; }";
    let mut rig = Rig::new(&["--check", check]).await;
    rig.site.pipe("hanging").await;
    rig.app.request("@sh touch hang").await;
    rig.site.hear("hanging").await;
    rig.app.work("@sh touch fine", "completed").await;
    assert_eq!(rig.app.state("T-001").await, "checking");

    rig.allow(&["--check", "! test -f hang || sleep 600", "--timeout", "2s"]).await;
    assert_has!(rig.app.work("Again\n@sh touch hang", "failed").await["text"], "in 2 tries", "stopped after 2s");
}
