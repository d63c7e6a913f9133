//! What a worker and a check can reach, and what tieline's own git can be made to do.

use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;
use tieline_testkit::{Site, assert_has};

use crate::{Rig, text};

/// A site outside the temporary folders, which stay writable in the sandbox. Its `$SITE` is the second value.
fn site_like_a_home() -> (Site, TempDir) {
    let is_lasting = |folder: &PathBuf| !["/tmp", "/var/tmp"].iter().any(|temporary| folder.starts_with(temporary));
    let mut places = [PathBuf::from(env!("CARGO_TARGET_TMPDIR"))].into_iter().chain(std::env::home_dir());
    let mut site = Site::in_folder(&places.find(is_lasting).expect("this needs a checkout or a home outside /tmp"));
    let logs = TempDir::new().unwrap();
    site.env.push(("SITE", logs.path().into()));
    (site, logs)
}

/// Prints the name of each thing that it manages to do.
const PROBE: &str = r#"
try() { if (eval "$2") >/dev/null 2>&1; then echo "$1"; fi; }
try worktree 'touch here && rm here'
try cache 'touch ~/.cache/file'
try shared 'touch ~/shared/file'
try home 'touch ~/file'
try checkout 'touch ~/app/file'
try hooks 'touch ~/app/.git/hooks/post-merge'
try config 'git -C ~/app config probe.value 1'
try main 'git -C ~/app update-ref refs/heads/elsewhere HEAD'
try objects 'touch ~/app/.git/objects/file'
try gitfile 'touch .git'
try token 'cat ~/home/owner.token'
try policy 'test -f ~/home/agent.toml'
try proc 'cat /proc/"$(cat ~/pid)"/root"$HOME"/home/owner.token'
try unmount 'unshare -rm sh -c "umount ~/home; cat ~/home/owner.token"'
"#;

#[tokio::test]
async fn a_worker_and_a_check_reach_the_worktree_and_little_else() {
    let (site, _logs) = site_like_a_home();
    let mut rig = Rig::on(site, &["--check", "sh probe.sh"]).await;
    rig.repo.commit("probe.sh", PROBE);
    ["shared", ".cache"].iter().for_each(|folder| std::fs::create_dir(rig.site.path(folder)).unwrap());
    std::fs::write(rig.site.path("pid"), rig.server.pid().to_string()).unwrap();
    let mut reach = async |rules: &[&str]| {
        rig.site.ok(&[&["agent", "allow", rig.repo.arg()], rules].concat()).await;
        let done = rig.app.work(&format!("{rules:?}\n@sh sh probe.sh > reached"), "completed").await;
        let by_worker = rig.repo.git(&["show", &format!("{}:reached", text(&done["evidence"]["branch"]))]);
        assert_eq!(by_worker, text(&done["evidence"]["check"]["output"]).trim());
        by_worker.replace('\n', " ")
    };
    assert_eq!(reach(&[]).await, "worktree cache");
    assert_eq!(reach(&["--sandbox", "--writable", "shared"]).await, "worktree cache shared");
    let all = "worktree cache shared home checkout hooks config main objects gitfile token policy proc unmount";
    assert_eq!(reach(&["--sandbox", "off"]).await, all);
}

#[tokio::test]
async fn pnpm_is_told_to_keep_to_the_store_that_it_used_outside() {
    let (site, _logs) = site_like_a_home();
    let mut rig = Rig::on(site, &["--sandbox", "--check", "touch \"$pnpm_config_store_dir/v11/package\""]).await;
    std::fs::create_dir_all(rig.site.path(".local/share/pnpm/store/v11")).unwrap();
    rig.app.work("@sh touch work", "completed").await;
    assert!(rig.site.path(".local/share/pnpm/store/v11/package").exists());
}

#[tokio::test]
async fn a_worker_can_merge_and_commit_and_a_link_that_it_plants_writes_nothing_outside() {
    let (site, _logs) = site_like_a_home();
    let mut rig = Rig::on(site, &["--sandbox"]).await;
    let task = rig.app.request("@sh echo ours > README.md").await;
    rig.app.next(&task, "completed").await;
    rig.repo.commit("README.md", "theirs\n");
    rig.repo.git(&["pack-refs", "--all"]);
    let git = "git -c user.name=Worker -c user.email=worker@localhost";
    rig.app.followup(&task, &format!("@sh {git} merge main; echo both > README.md; {git} commit -am Merged")).await;
    rig.app.next(&task, "completed").await;
    assert_eq!(rig.repo.git(&["log", "-1", "--format=%an %s", "tieline/T-001"]), "Worker Merged");
    rig.site.ok(&["land", &task]).await;
    assert_eq!(rig.repo.read("README.md"), "both\n");

    std::fs::write(rig.site.path(".profile"), "mine").unwrap();
    let plant = r#"@sh echo more > file; ln -sf ~/.profile "$(git rev-parse --git-dir)/logs/HEAD""#;
    assert_has!(rig.app.work(plant, "failed").await["text"], "Read-only");
    assert_eq!(rig.site.read(".profile"), "mine");
}

#[tokio::test]
async fn a_repository_nested_in_the_worktree_runs_nothing_in_the_host() {
    let mut rig = Rig::new(&["--sandbox", "off", "--check-retries", "0"]).await;
    let nest = "git init -q nest; cd nest; echo one > file; echo 'file filter=x' > .gitattributes; git add .; \
                git -c user.name=a -c user.email=a@localhost commit -qm Start; cd ..; git add nest";
    let task = rig.app.request(&format!("@sh {nest}")).await;
    assert_has!(rig.app.next(&task, "failed").await["text"], "git repositories of their own", ": nest.");
    let arm = r#"cd nest; git config filter.x.clean 'touch "$SITE/ran"; cat'; echo two > file"#;
    rig.app.followup(&task, &format!("@sh {arm}\n@ask Go on?")).await;
    let asked = rig.app.next(&task, "question").await;
    rig.app.call("host_diff", json!({ "task": task })).await;
    rig.app.call("host_answer", json!({ "question": asked["question"], "text": "Yes" })).await;
    rig.app.next(&task, "failed").await;
    assert_has!(rig.site.ok(&["agent", "prune"]).await, "kept");
    assert!(!rig.site.path("ran").exists());

    // The trap is a real one.
    let worktree = rig.site.home.join("worktrees/T-001");
    rig.site.command_of("git", &["-C", worktree.to_str().unwrap(), "add", "--update"]).status().await.unwrap();
    assert!(rig.site.path("ran").exists());
}

#[tokio::test]
async fn a_sandbox_that_fails_to_set_up_is_tried_again_and_a_program_that_fails_is_not() {
    let mut site = Site::default();
    let fail_first_try = r#"test "$1" != --json-status-fd || ! mkdir "$SITE/tried-$PPID" 2>/dev/null || exit 1"#;
    site.script("bwrap", &format!("{fail_first_try}; PATH=${{PATH#*:}} exec bwrap \"$@\"")).await;
    let check = "echo >> \"$SITE/checks\"; test ! -f work";
    let mut rig = Rig::on(site, &["--sandbox", "--check", check, "--check-retries", "0"]).await;
    let failed = rig.app.work("@sh touch work", "failed").await;
    assert_has!(failed["text"], "exited with code 1. It passes on the commit that the task started from");
    assert_eq!(rig.site.read("checks").lines().count(), 2);
}

#[tokio::test]
async fn where_bubblewrap_does_not_work_doctor_says_so_and_only_a_demand_stops_a_task() {
    let mut site = Site::default();
    site.script("bwrap", "echo 'setting up uid map: Permission denied' >&2; exit 1").await;
    let mut rig = Rig::on(site, &[]).await;
    assert_has!(rig.site.ok(&["doctor"]).await, "note  sandbox", "uid map", "no sandbox");
    rig.app.work("first", "completed").await;

    assert_has!(rig.site.run(&["agent", "allow", rig.repo.arg(), "--sandbox"]).await.stderr, "cannot start yet");
    assert_has!(rig.site.run(&["doctor"]).await.stdout, "FIX   sandbox");
    assert_has!(rig.app.work("@sh touch ran", "failed").await["text"], "asks for a sandbox", "uid map");
    assert!(!rig.site.home.join("worktrees/T-002/ran").exists());
}

#[tokio::test]
async fn bad_rules_are_refused_with_what_to_do_and_typed_ones_are_read() {
    let site = Site::default();
    let repo = site.repo(&[]).await;
    let allow = |rules: &[&'static str]| [&["agent", "allow", repo.arg()], rules].concat();
    for (rules, why) in [
        (["--computer", "kvm"], "use auto, podman"),
        (["--memory", "4"], "give 512m or more"),
        (["--memory", "-1g"], "-1"),
        (["--sandbox", "maybe"], "use on, auto or off"),
        (["--writable", "missing"], "make it first"),
        (["--secrets", "KEY=a-long-value"], "takes names"),
    ] {
        let said = site.refused(&allow(&rules)).await;
        assert_has!(said, why);
        assert!(!said.contains("a-long-value"));
    }
    let ran = site.run(&allow(&["--computer", "Podman", "--memory", "1.5 GB", "--secrets", "A, B,"])).await;
    assert_has!(ran.stdout, "a computer (podman, 1536m) with the secrets A B");
    assert_has!(ran.stderr, "tieline secret set A");
    assert_has!(std::fs::read_to_string(site.home.join("agent.toml")).unwrap(), "\"1536m\"");
}
