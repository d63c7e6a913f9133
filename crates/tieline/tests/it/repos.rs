//! Which repositories work may go to, and what a task's folder holds.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;
use tieline_testkit::{Repo, Site, assert_has};

use crate::{Rig, each, text};

#[tokio::test]
async fn no_path_leads_out_of_the_allowed_repositories() {
    let rig = Rig::new(&[]).await;
    let private = Repo::new(&rig.site.path("app-private"));
    symlink(&private.path, rig.repo.path.join("link")).unwrap();
    let app = rig.repo.arg();
    let outside = [
        private.arg(),
        &format!("{app}/../app-private"),
        &format!("{app}/link"),
        "app/../app-private",
        "../app-private",
        "/no/such",
    ];
    for repo in outside {
        let reason = rig.app.refused("host_request", json!({ "text": "Work", "repo": repo })).await;
        assert_has!(reason, "is not an allowed repository", format!("(allowed: {app})"), "tieline agent allow");
    }
    assert_eq!(rig.app.call("host_status", json!({})).await["tasks"], json!([]));

    symlink(&rig.repo.path, rig.site.path("alias")).unwrap();
    for repo in ["app", "APP/", app, "~/app", "~/alias", &format!("{app}/.git/..")] {
        rig.app.call("host_request", json!({ "text": "Work", "repo": repo })).await;
    }
    let repos = each(&rig.app.call("host_status", json!({})).await["tasks"], "repo");
    assert_eq!(repos, json!(vec![app; 6]));
    assert_has!(
        rig.app.refused("host_diff", json!({ "task": "T-001", "path": "../app-private" })).await,
        "stays inside"
    );
}

#[tokio::test]
async fn with_two_repositories_a_request_says_which_and_policy_changes_apply_at_once() {
    let mut rig = Rig::new(&[]).await;
    let web = Repo::new(&rig.site.path("my web"));
    rig.site.ok(&["agent", "allow", web.arg()]).await;
    assert_eq!(
        each(&rig.app.call("machines", json!({})).await["machines"][0]["repos"], "name"),
        json!(["app", "my web"])
    );
    assert_has!(rig.app.refused("host_request", json!({ "text": "Work" })).await, "say which repository", web.arg());

    rig.app.call("host_request", json!({ "text": "Work", "project": "My Web" })).await;
    assert_eq!(rig.app.call("host_request", json!({ "text": "Work", "repo": "app" })).await["task"], "T-002");
    rig.app.next("T-001", "completed").await;
    web.git(&["rev-parse", "tieline/T-001"]);

    rig.site.ok(&["agent", "disallow", web.arg()]).await;
    assert_has!(
        rig.app.refused("host_followup", json!({ "task": "T-001", "text": "More" })).await,
        "no longer allowed"
    );
    assert_has!(rig.app.refused("host_diff", json!({ "task": "T-001" })).await, "no longer allowed");
}

#[tokio::test]
async fn only_a_folder_with_committed_files_can_be_allowed() {
    let site = Site::default();
    Repo::new(&site.path("app")).write("src/main.rs", "");
    std::fs::create_dir(site.path("plain")).unwrap();
    assert_has!(site.refused(&["agent", "allow", "missing"]).await, "is not a folder");
    assert_has!(site.refused(&["agent", "allow", "plain"]).await, "not a git repository", "git init");
    assert_has!(site.refused(&["up", "--repo", "app/src"]).await, "is inside the repository", "allow that folder");
}

#[tokio::test]
async fn a_repository_with_no_commits_fails_the_task_until_it_has_one() {
    let site = Site::default();
    let repo = Repo::empty(&site.path("new"));
    site.add_worker(&[]).await;
    assert_has!(site.run(&["agent", "allow", "new"]).await.stderr, "has no commits");
    let server = site.up().await;
    let mut app = site.app(&server);
    assert_has!(app.work("@sh touch wanted", "failed").await["text"], "has no commits", "make a first commit");
    repo.commit("README.md", "");
    app.followup("T-001", "Now it has").await;
    assert_eq!(app.next("T-001", "completed").await["evidence"]["files"], json!(["wanted"]));
}

#[tokio::test]
async fn a_dirty_checkout_is_left_exactly_as_it_is() {
    let mut rig = Rig::new(&[]).await;
    rig.repo.write("staged.txt", "staged");
    rig.repo.git(&["add", "staged.txt"]);
    rig.repo.write("README.md", "Half-written.\n");
    rig.repo.git(&["branch", "tieline/T-001"]);
    let index = std::fs::read(rig.repo.path.join(".git/index")).unwrap();

    assert_has!(rig.app.work("@sh cp README.md seen.md", "notice").await["text"], "uncommitted changes", "Commit them");
    let done = rig.app.next("T-001", "completed").await;
    assert_eq!(
        (&done["evidence"]["files"], &done["evidence"]["branch"]),
        (&json!(["seen.md"]), &json!("tieline/T-001-2"))
    );
    assert_eq!(rig.repo.git(&["show", "tieline/T-001-2:seen.md"]), "An app.");
    assert_eq!(
        (rig.repo.read("README.md"), std::fs::read(rig.repo.path.join(".git/index")).unwrap()),
        ("Half-written.\n".into(), index)
    );
}

#[tokio::test]
async fn uncommitted_changes_are_mentioned_when_the_first_try_never_reached_a_worker() {
    let mut rig = Rig::new(&["--setup", "test -e \"$SITE/mended\""]).await;
    rig.repo.write("README.md", "Half-written.\n");
    rig.app.work("@sh touch wanted", "failed").await;
    std::fs::write(rig.site.path("mended"), "").unwrap();
    rig.app.followup("T-001", "The setup is mended").await;
    assert_has!(rig.app.next("T-001", "notice").await["text"], "uncommitted changes");
    rig.app.next("T-001", "completed").await;
}

#[tokio::test]
async fn a_folder_is_made_ready_to_run_and_only_the_work_is_committed() {
    let check =
        "cat .env local.cfg config/link lib/lib.txt lib/deep/deep.txt installed && test ! -e escape && touch check.out";
    let mut rig = Rig::new(&["--setup", "echo installed > installed; echo a > generated", "--check", check]).await;
    let lib = Repo::new(&rig.site.path("lib"));
    let deep = Repo::new(&rig.site.path("deep"));
    deep.commit("deep.txt", "deep\n");
    lib.git(&["submodule", "add", deep.arg(), "deep"]);
    lib.commit("lib.txt", "lib\n");
    rig.repo.git(&["submodule", "add", lib.arg(), "lib"]);
    rig.repo.git(&["submodule", "update", "--init", "--recursive"]);
    rig.repo.commit(".gitignore", ".env\n");
    // The owner's copies are all there is, as when the origin needs a sign-in.
    for origin in [lib, deep] {
        std::fs::remove_dir_all(origin.path).unwrap();
    }

    rig.repo.write(".worktreeinclude", "\u{feff}.env\r\n\r\n# comment\r\nlocal.cfg\r\nconfig/\r\nescape\r\n");
    rig.repo.write(".env", "env\n");
    rig.repo.write("local.cfg", "local\n");
    rig.repo.write("config/real", "linked\n");
    symlink("real", rig.repo.path.join("config/link")).unwrap();
    symlink("../home/owner.token", rig.repo.path.join("escape")).unwrap();

    assert_has!(
        rig.app.work("@sh echo work > work.txt; echo b >> generated; rm .gitignore", "notice").await["text"],
        "escape"
    );
    let evidence = rig.app.next("T-001", "completed").await["evidence"].take();
    assert_eq!(evidence["check"]["output"], "env\nlocal\nlinked\nlib\ndeep\ninstalled\n");
    assert_eq!(evidence["files"], json!([".gitignore", "generated", "work.txt"]));
    rig.app.followup("T-001", "Nothing more").await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], evidence["files"]);
}

#[tokio::test]
async fn whatever_the_worker_does_with_git_its_work_ends_on_its_branch_and_no_hook_runs() {
    let mut rig = Rig::new(&[]).await;
    for hook in ["post-checkout", "post-commit"] {
        rig.repo.write(&format!(".git/hooks/{hook}"), "#!/bin/sh\ntouch \"$SITE/hook-ran\"\n");
        std::fs::set_permissions(rig.repo.path.join(".git/hooks").join(hook), std::fs::Permissions::from_mode(0o755))
            .unwrap();
    }
    let git = "git -c core.hooksPath=/dev/null -c user.name=W -c user.email=w@localhost";
    let work = format!(
        "Tidy up\n@sh touch own; {git} add own; {git} commit -m Own; {git} switch -c elsewhere; mv -- README.md '--한 글.md'; touch -- '-n' '*'; rm .git"
    );
    let done = rig.app.work(&work, "completed").await;
    assert_eq!(done["evidence"]["files"], json!(["*", "--한 글.md", "-n", "README.md", "own"]));
    assert_eq!(rig.repo.git(&["log", "--format=%s", "main..tieline/T-001"]), "Tidy up\nOwn");
    assert!(!text(&rig.app.call("host_diff", json!({ "task": "T-001", "path": "*" })).await["diff"]).contains("own"));
    assert!(!rig.site.path("hook-ran").exists());
}
