//! From the first command, with no options: the task's path, the project's own commands, and a broken set-up.

use serde_json::json;
use tieline_testkit::{Repo, Site, assert_has};

use crate::{Rig, text};

#[tokio::test]
async fn in_a_default_home_a_task_runs_at_a_plain_path_that_the_owner_can_change() {
    let mut site = Site::default();
    site.env.retain(|(name, _)| *name != "TIELINE_HOME");
    site.home = site.path(".local/share/tieline");
    // Another home's task of the same number.
    Repo::new(&site.path("tieline-tasks/T-001"));
    let mut rig = Rig::on(site, &["--check", "echo \"${PWD#$HOME/}\"; ls ../.."]).await;
    rig.site.ok(&["agent", "limits", "--ready-folders", "0"]).await;
    let work = "@sh echo \"${PWD#$HOME/}\" > where";
    assert_eq!(
        rig.app.work(work, "completed").await["evidence"]["check"]["output"],
        "tieline-tasks/checks/T-001\nchecks\n"
    );
    assert_eq!(rig.site.read(".local/share/tieline/worktrees/T-001/where"), "tieline-tasks/2/T-001\n");

    assert_has!(rig.site.refused(&["agent", "folder", "."]).await, "only for tasks");
    assert_has!(rig.site.refused(&["agent", "folder", "app/tasks"]).await, "in an allowed repository");
    assert_eq!(
        rig.site.ok(&["agent", "folder", "elsewhere"]).await.trim(),
        rig.site.path("elsewhere").to_str().unwrap()
    );
    rig.app.work(&format!("Second\n{work}"), "completed").await;
    assert_eq!(rig.site.read(".local/share/tieline/worktrees/T-002/where"), "elsewhere/T-002\n");
    rig.follow("T-001", "@sh touch more", "completed").await;

    rig.site.ok(&["agent", "prune", "--force"]).await;
    let is_there = |path| rig.site.path(path).symlink_metadata().is_ok();
    let gone = [
        "tieline-tasks/2/T-001",
        "tieline-tasks/checks/T-001",
        "elsewhere/T-002",
        ".local/share/tieline/worktrees/T-001",
    ];
    assert_eq!((gone.map(is_there), is_there("tieline-tasks/T-001/README.md")), ([false; 4], true));
}

/// An npm project whose test runner is a package that has to be installed.
fn npm_project(site: &Site) -> Repo {
    let repo = Repo::new(&site.path("app"));
    repo.commit("runner/package.json", r#"{"name": "runner", "version": "1.0.0", "bin": {"runner": "run.js"}}"#);
    repo.commit("runner/run.js", "#!/usr/bin/env node\nconsole.log('1 passing');\n");
    repo.git(&["update-index", "--chmod=+x", "runner/run.js"]);
    repo.git(&["checkout", "runner/run.js"]);
    let manifest = json!({ "scripts": { "test": "runner" }, "devDependencies": { "runner": "file:runner" } });
    repo.commit("package.json", &format!("\u{feff}{manifest:#}").replace('\n', "\r\n"));
    repo.commit(".npmrc", "offline=true\naudit=false\nupdate-notifier=false\n");
    repo
}

#[tokio::test]
async fn a_toml_manifest_from_windows_is_read_like_any_other() {
    let site = Site::default();
    Repo::new(&site.path("app")).commit("Cargo.toml", "\u{feff}[workspace]\r\nmembers = []\r\n");
    assert_has!(site.ok(&["agent", "allow", "app"]).await, "check `cargo test --workspace`");
}

#[tokio::test]
async fn up_finds_the_setup_and_the_check_and_keeps_the_owners_choice() {
    let site = Site::default();
    npm_project(&site);
    site.add_worker(&[]).await;
    let server = site.start(&["up", "--port", "0", "--repo", "app"]).await;
    let done = site.app(&server).work("@sh touch work", "completed").await;
    assert_has!(done["evidence"]["check"]["output"], "1 passing");
    assert_eq!(done["evidence"]["files"], json!(["work"]));
    assert_has!(site.ok(&["agent", "list"]).await, "setup `npm install --no-package-lock`, check `npm test`");

    site.ok(&["agent", "allow", "app", "--check", ""]).await;
    assert_has!(site.ok(&["agent", "allow", "app"]).await, "no check");
    site.ok(&["agent", "disallow", "app"]).await;
    let again = site.run(&["agent", "allow", "app", "--check", "make test"]).await;
    assert_has!(again.stderr, "Found the setup `npm install --no-package-lock`");
    assert_has!(again.stdout, "check `make test`");
}

#[tokio::test]
async fn a_broken_set_up_goes_to_the_owner_once_and_the_mended_one_reaches_the_task() {
    let site = Site::default();
    let repo = npm_project(&site);
    let mut rig = Rig::with_repo(site, repo, &["--setup", ""]).await;
    let failed = rig.app.work("@sh touch work", "failed").await;
    assert_has!(failed["text"], "runner: not found");
    assert_eq!(rig.prompts("T-001").len(), 1);

    let remedy = text(&failed["text"]).split('`').find(|part| part.starts_with("tieline agent allow")).unwrap();
    rig.site.ok(&shlex::split(remedy).unwrap().iter().skip(1).map(String::as_str).collect::<Vec<_>>()).await;
    let done = rig.follow("T-001", "@sh node_modules/.bin/runner > work", "completed").await;
    assert_eq!(
        (&done["evidence"]["files"], rig.repo.git(&["show", "tieline/T-001:work"])),
        (&json!(["work"]), "1 passing".into())
    );
}

#[tokio::test]
async fn tasks_carry_on_after_their_repository_has_moved() {
    let mut rig = Rig::new(&["--check", "test -f one"]).await;
    rig.app.work("@sh touch one", "completed").await;
    let asked = rig.app.work("@sh touch one two\n@ask Go on?", "question").await;
    std::fs::rename(&rig.repo.path, rig.site.path("moved")).unwrap();
    rig.repo.path = rig.site.path("moved");
    assert_has!(rig.follow("T-001", "More", "failed").await["text"], "If it has moved");

    Repo::new(&rig.site.path("other"));
    assert!(!rig.site.run(&["agent", "allow", "other"]).await.stderr.contains("followed"));
    assert_has!(rig.site.run(&["agent", "allow", "moved"]).await.stderr, "Its rules and tasks have followed it.");
    rig.app
        .call("host_answer", json!({ "question": asked["question"], "text": "@sh git log -1 --format=%s > two" }))
        .await;
    assert_eq!(rig.app.next("T-002", "completed").await["evidence"]["check"]["passed"], true);
    rig.follow("T-001", "Again", "completed").await;
    rig.site.ok(&["land", "T-002"]).await;
    assert_eq!(rig.repo.read("two"), "Write README.md\n");
}
