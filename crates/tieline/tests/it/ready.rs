//! A repository in use has a folder set up and a worker started before the request, and neither changes what a task
//! gets.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};
use tieline_testkit::{Repo, Site, assert_has, eventually};

use crate::{Rig, list, text, write};

/// Installs `deps/list`, as a package manager would, and notes the folder that it runs in.
const SETUP: &str = "mkdir packages && cp deps/list packages/ && echo made > stamp && pwd >> \"$SITE/setups\"";
const TAKES_READY_FOLDER: &str = "takes a folder that was set up in advance";

/// Returns a rig that has done one task, and has a worker waiting for the next.
async fn in_use_on(site: Site, rules: &[&str]) -> Rig {
    let repo = Repo::new(&site.path("app"));
    for (file, content) in [(".gitignore", "packages/\n.env\n"), ("deps/list", "one\n"), ("src/main", "1\n")] {
        repo.commit(file, content);
    }
    let setup = if rules.contains(&"--setup") { &[][..] } else { &["--setup", SETUP] };
    let mut rig = Rig::with_repo(site, repo, &[setup, rules].concat()).await;
    rig.site.ok(&["agent", "limits", "--ready-folders", "4"]).await;
    rig.app.work("@sh touch first; echo poison > packages/list", "completed").await;
    rig.until_workers_have_waited(1).await;
    rig
}

async fn in_use(rules: &[&str]) -> Rig {
    in_use_on(Site::default(), rules).await
}

impl Rig {
    async fn until_workers_have_waited(&self, count: usize) {
        let has_waited =
            || self.site.worker_log("ready").iter().filter(|line| line.starts_with("mode ")).count() >= count;
        eventually("a ready worker", has_waited).await;
    }

    fn folder_of(&self, task: &str) -> PathBuf {
        self.site.home.join("worktrees").join(task).canonicalize().unwrap()
    }

    fn setups_in(&self, task: &str) -> usize {
        self.site.read("setups").lines().filter(|line| self.folder_of(task) == PathBuf::from(line)).count()
    }

    fn unclaimed_folders(&self) -> Vec<PathBuf> {
        let links = std::fs::read_dir(self.site.home.join("data/ready")).unwrap().flatten();
        links.filter_map(|link| Some(self.site.home.join("data").join(link.path().read_link().ok()?))).collect()
    }

    async fn history_of(&self, task: &str) -> String {
        let page = self.app.call("host_updates", json!({ "task": task, "cursor": "0", "kinds": ["all"] })).await;
        list(&page["updates"]).iter().map(|update| format!("{}\n", text(&update["text"]))).collect()
    }

    /// Whether the task's worker had opened its session before the folder was the task's.
    fn had_ready_worker(&self, task: &str) -> bool {
        self.site.worker_log("taken-while-ready").iter().any(|taken| taken == task)
    }

    /// Has a new task run a command, and returns the task and what the command printed.
    async fn look(&mut self, command: &str) -> (String, String) {
        let done = self.app.work(&format!("@sh ({command}) > \"$SITE/seen\" 2>&1"), "completed").await;
        (text(&done["task"]).into(), self.site.read("seen"))
    }
}

#[tokio::test]
async fn the_next_task_gets_a_folder_and_a_worker_that_no_task_has_had() {
    let mut rig = in_use(&["--check", "cat packages/list; ls; echo poison > packages/list"]).await;
    let work = "(git branch --show-current; git status --short; ls; cat packages/list) > \"$SITE/seen\"; touch second";
    let done = rig.app.work(&format!("@sh {work}\n@tool commit_message {{\"message\":\"Add it\"}}"), "completed").await;
    assert_eq!(rig.site.read("seen"), "tieline/T-002\nREADME.md\ndeps\npackages\nsrc\nstamp\none\n");
    assert_has!(rig.history_of("T-002").await, TAKES_READY_FOLDER);
    assert!(rig.had_ready_worker("T-002"));
    assert_eq!(rig.setups_in("T-002"), 1);
    // What the setup made is not the work, and the first task's check has left nothing for this one's.
    assert_eq!(done["evidence"]["files"], json!(["second"]));
    assert_eq!(done["evidence"]["message"], "Add it");
    assert_eq!(done["evidence"]["check"]["output"], "one\nREADME.md\ndeps\npackages\nsecond\nsrc\nstamp\n");
}

#[tokio::test]
async fn a_ready_check_folder_is_set_up_again_for_a_commit_that_changes_what_the_setup_read() {
    let mut rig = in_use(&["--check", "cat packages/list; ls src"]).await;
    for (work, output) in [("echo two > deps/list", "two\nmain\n"), ("git mv src/main src/other", "one\nother\n")] {
        let done = rig.app.work(&format!("@sh {work}"), "completed").await;
        assert_eq!(done["evidence"]["check"]["output"], output);
    }
}

#[tokio::test]
async fn a_ready_folder_follows_the_branch_and_is_set_up_again_only_when_the_setup_would_differ() {
    let mut rig = in_use(&[]).await;
    let ready_before = rig.unclaimed_folders();
    rig.repo.commit("src/main", "2\n");
    rig.until_workers_have_waited(2).await;
    if crate::checks::keeps_access_times(&rig) {
        assert_eq!(rig.unclaimed_folders(), ready_before);
    }
    assert_eq!(rig.look("cat src/main; git diff main; git status --short").await.1, "2\n");
    assert!(rig.had_ready_worker("T-002"));

    rig.until_workers_have_waited(3).await;
    rig.repo.commit("deps/list", "two\n");
    assert_eq!(rig.look("cat packages/list").await.1, "two\n");
}

#[tokio::test]
async fn a_ready_folder_is_brought_up_to_what_the_fetch_finds() {
    let mut rig = in_use(&[]).await;
    let upstream = Repo::empty(&rig.site.path("upstream"));
    upstream.git(&["pull", rig.repo.arg(), "main"]);
    rig.repo.git(&["remote", "add", "origin", upstream.arg()]);
    rig.repo.git(&["fetch", "origin"]);
    rig.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    let look = "cat src/main packages/list; git diff main; git diff origin/main; git status --short";
    upstream.commit("src/main", "2\n");
    assert_eq!(rig.look(look).await.1, "2\none\n");

    // The worker that waits has read the instructions of its own commit, so a change to them needs another.
    for (waited, file, content, seen, keeps_worker) in [
        (2, "src/main", "3\n", "3\none\n", true),
        (3, "src/AGENTS.md", "Be brief.\n", "3\none\n", false),
        (4, "deps/list", "two\n", "3\ntwo\n", false),
    ] {
        rig.until_workers_have_waited(waited).await;
        upstream.commit(file, content);
        let (task, output) = rig.look(&format!("{look}; : {file}")).await;
        assert_eq!(output, seen, "{file}");
        assert_eq!(rig.had_ready_worker(&task), keeps_worker && crate::checks::keeps_access_times(&rig), "{file}");
    }
}

#[tokio::test]
async fn what_the_owner_has_changed_meanwhile_reaches_the_next_task() {
    let mut rig = in_use(&[]).await;
    write(&rig.site, ".scripted/settings.json", "newer\n");
    assert_eq!(rig.look("cat ~/.scripted/settings.json").await.1, "newer\n");

    rig.until_workers_have_waited(2).await;
    rig.repo.write(".worktreeinclude", ".env\n");
    rig.repo.write(".env", "KEY=1\n");
    assert_eq!(rig.look("cat .env").await.1, "KEY=1\n");

    rig.until_workers_have_waited(3).await;
    rig.repo.git(&["config", "user.name", "Another Name"]);
    rig.repo.git(&["tag", "v2"]);
    assert_eq!(rig.look("git config user.name; git tag").await.1, "Another Name\nv2\n");

    rig.allow(&["--setup", "echo other > stamp"]).await;
    assert_eq!(rig.look("cat stamp").await.1, "other\n");
}

#[tokio::test]
async fn the_setup_never_runs_unasked_on_a_branch_that_the_owner_has_only_checked_out() {
    let mut rig = in_use(&[]).await;
    rig.allow(&["--setup", "cat deps/list >> \"$SITE/installed\""]).await;
    rig.until_workers_have_waited(2).await;
    rig.repo.git(&["switch", "--create", "stranger"]);
    rig.repo.commit("deps/list", "a stranger's\n");
    rig.allow(&["--setup", "cat deps/list >> \"$SITE/installed\"; true"]).await;
    rig.until_workers_have_waited(3).await;
    assert_eq!(rig.site.read("installed"), "one\none\n");
    assert_eq!(rig.look("cat deps/list").await.1, "a stranger's\n");
}

#[tokio::test]
async fn a_task_keeps_the_path_of_its_ready_folder_and_leaves_nothing_when_it_is_pruned() {
    let site = Site::default();
    let place = site.path("tasks");
    site.ok(&["agent", "folder", place.to_str().unwrap()]).await;
    let mut rig = in_use_on(site, &[]).await;
    rig.app.work("@sh touch second", "completed").await;
    let folder = rig.folder_of("T-002");
    assert_eq!(folder.parent().unwrap(), place.join("ready"));
    assert_eq!(place.join("T-002").canonicalize().unwrap(), folder);

    rig.site.ok(&["land", "T-002"]).await;
    let is_given_up =
        |update: &Value| update["text"].as_str().is_some_and(|words| words.contains("given up its folder"));
    rig.app.hear("the folder to go", is_given_up).await;
    assert!(!folder.exists() && !place.join("T-002").is_symlink());
    // An agent finds its conversation by the folder's path.
    rig.follow("T-002", "@sh touch third", "completed").await;
    assert_eq!(rig.folder_of("T-002"), folder);

    rig.site.ok(&["agent", "prune", "--force"]).await;
    rig.server.signal(Signal::TERM);
    rig.server.exit_code().await;
    for emptied in [place.join("ready"), rig.site.home.join("data/ready"), rig.site.home.join("data/tasks")] {
        let left: Vec<_> = std::fs::read_dir(emptied).unwrap().flatten().map(|entry| entry.file_name()).collect();
        assert_eq!(left, Vec::<std::ffi::OsString>::new());
    }
}

#[tokio::test]
async fn a_crash_leaves_a_taken_folder_to_its_task_and_the_next_host_removes_the_others() {
    let mut rig = in_use(&[]).await;
    rig.app.work("@sh echo kept > packages/note\n@ask Go on?", "question").await;
    rig.until_workers_have_waited(2).await;
    assert_eq!(rig.unclaimed_folders().len(), 1);
    let unclaimed = rig.unclaimed_folders()[0].canonicalize().unwrap();
    rig.crash().await;
    eventually("the leftover to go", || !unclaimed.exists()).await;
    rig.follow("T-002", "@sh cp packages/note note\n@withdraw", "completed").await;
    assert_eq!(rig.repo.git(&["show", "tieline/T-002:note"]), "kept");
    assert!(rig.site.worker_log("T-002").contains(&"load".into()));
}

#[tokio::test]
async fn a_waiting_worker_is_let_go_and_with_no_ready_folders_nothing_is_prepared() {
    let mut rig = in_use(&[]).await;
    let has_process_in = |folder: &PathBuf| {
        let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
        processes.any(|process| process.path().join("cwd").read_link().is_ok_and(|cwd| cwd == *folder))
    };
    let ready = rig.unclaimed_folders()[0].canonicalize().unwrap();
    assert!(has_process_in(&ready));
    rig.site.ok(&["agent", "limits", "--ready-timeout", "100ms"]).await;
    eventually("the worker to go", || !has_process_in(&ready)).await;
    assert!(ready.exists());

    rig.site.ok(&["agent", "limits", "--ready-timeout", "1h", "--ready-folders", "0"]).await;
    eventually("the folder to go", || !ready.exists()).await;
    let setups = rig.site.read("setups").lines().count();
    rig.app.work("@sh touch second", "completed").await;
    rig.server.signal(Signal::TERM);
    rig.server.exit_code().await;
    assert_eq!(rig.site.read("setups").lines().count(), setups + 1);
}

#[tokio::test]
async fn a_setup_that_fails_in_advance_is_not_tried_again_and_the_next_task_says_why() {
    let mut rig = in_use(&[]).await;
    rig.allow(&["--setup", "echo . >> \"$SITE/tries\"; echo No such package; exit 3"]).await;
    eventually("a try", || !rig.site.read("tries").is_empty() && rig.unclaimed_folders().is_empty()).await;
    assert_has!(rig.app.work("@sh true", "failed").await["text"], "exited with code 3", "No such package");
    rig.server.signal(Signal::TERM);
    rig.server.exit_code().await;
    assert_eq!(rig.site.read("tries"), ".\n.\n");
}

#[tokio::test]
async fn a_file_that_comes_later_reaches_a_worker_that_was_ready_and_it_sees_no_other_ready_folder() {
    let mut rig = in_use(&["--check", "true"]).await;
    rig.app.work("@ask Go on?", "question").await;
    assert!(rig.had_ready_worker("T-002"));
    rig.until_workers_have_waited(2).await;
    write(&rig.site, "notes.txt", "From the user\n");
    let look = "@sh (ls .. | wc -l; cat \"$SITE\"/home/data/tasks/*.files/*/notes.txt) > \"$SITE/seen\"\n@withdraw";
    rig.site.ok(&["host", "followup", "T-002", look, "--files", "notes.txt"]).await;
    rig.app.next("T-002", "completed").await;
    assert_eq!(rig.site.read("seen"), "1\nFrom the user\n");
}

#[tokio::test]
async fn a_cargo_check_is_built_in_advance_and_its_tests_run_only_for_a_task() {
    let mut site = Site::default();
    let cargo = "mkdir -p target; touch target/CACHEDIR.TAG; echo \"$*\" >> target/calls; cat target/calls; \
                 echo \"$*\" >> \"$SITE/builds\"";
    site.script("cargo", cargo).await;
    let mut rig = in_use_on(site, &["--check", "cargo test --workspace"]).await;
    eventually("a build after the first task's check", || rig.site.read("builds").ends_with("--no-run --workspace\n"))
        .await;
    let done = rig.app.work("@sh touch second", "completed").await;
    assert_eq!(done["evidence"]["check"]["output"], "test --no-run --workspace\ntest --workspace\n");
    assert_eq!(rig.site.read("builds").matches("test --workspace").count(), 2);
}

#[tokio::test]
async fn thousands_of_new_files_reach_the_branch_and_a_ready_check_folder_whole() {
    let mut rig = in_use(&["--check", "cat many/* | sort -n | cksum"]).await;
    let work = "@sh mkdir many; seq 3500 | split -l 1 -a 3 - many/; seq 3500 | cksum > \"$SITE/sum\"";
    let done = rig.app.work(work, "completed").await;
    assert_eq!(done["evidence"]["check"]["output"], rig.site.read("sum"));
    assert_eq!(rig.repo.git(&["ls-tree", "tieline/T-002:many"]).lines().count(), 3500);
}

#[tokio::test]
async fn a_setup_that_asks_git_or_names_a_file_elsewhere_is_never_out_of_date() {
    let site = Site::default();
    write(&site, "elsewhere", "old\n");
    let setup = "mkdir packages; (git tag; git log -1 --format=%s; cat \"$SITE/elsewhere\") > packages/about";
    let mut rig = in_use_on(site, &["--setup", setup, "--check", "cat packages/about"]).await;
    type Change = fn(&Rig);
    let changes: [(Change, &str); 3] = [
        (|rig| drop(rig.repo.git(&["tag", "v2"])), "v2\nWrite src/main\nold\n"),
        (|rig| write(&rig.site, "elsewhere", "newer\n"), "v2\nWrite src/main\nnewer\n"),
        (|rig| drop(rig.repo.git(&["commit", "--allow-empty", "-m", "Release"])), "v2\nRelease\nnewer\n"),
    ];
    for (round, (change, about)) in changes.into_iter().enumerate() {
        rig.until_workers_have_waited(1 + round).await;
        change(&rig);
        let work = format!("@sh cp packages/about \"$SITE/seen\"; echo {round} >> src/main");
        let done = rig.app.work(&work, "completed").await;
        assert_eq!(rig.site.read("seen"), about);
        // Without access times the check's setup runs again on the task's own commit. A file that changes while the
        // check's folder is being set up passes for one that the setup wrote.
        if crate::checks::keeps_access_times(&rig) && round != 1 {
            assert_eq!(done["evidence"]["check"]["output"], about);
        }
    }
}

#[tokio::test]
async fn a_ready_check_folder_in_which_the_base_fails_too_is_made_again_for_the_next_check() {
    let site = Site::default();
    write(&site, "elsewhere", "old\n");
    let setup = "mkdir packages; name=elsewhere; cp \"$SITE/$name\" packages/";
    let mut rig = in_use_on(site, &["--check", "cmp packages/elsewhere \"$SITE/elsewhere\"", "--setup", setup]).await;
    let has_copy =
        |folder: &&PathBuf| std::fs::read(folder.join("packages/elsewhere")).is_ok_and(|copy| copy == b"old\n");
    eventually("the check's ready folder", || rig.unclaimed_folders().iter().filter(has_copy).count() == 2).await;
    write(&rig.site, "elsewhere", "newer\n");
    // Without access times the setup runs again for the task's commit anyway.
    if crate::checks::keeps_access_times(&rig) {
        rig.app.work("@sh echo 2 > src/main", "failed").await;
        rig.site.ok(&["host", "check", "T-002"]).await;
    } else {
        rig.app.request("@sh echo 2 > src/main").await;
    }
    rig.app.next("T-002", "completed").await;
}
