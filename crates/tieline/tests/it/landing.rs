//! `tieline land`, `bridge__host_land` and `tieline agent prune`.

use serde_json::json;
use tieline_testkit::{Site, assert_has};

use crate::Rig;

#[tokio::test]
async fn landing_merges_the_checked_commit_and_tells_the_app() {
    let mut rig = Rig::new(&[]).await;
    let first = rig.app.work("@sh echo one > one", "completed").await;
    rig.app.work("Add two\n@sh echo two > two", "completed").await;
    assert_has!(rig.site.ok(&["land", "T-001"]).await, "Landed T-001 on main");
    assert_eq!(rig.repo.git(&["rev-parse", "main"]), first["evidence"]["commit"]);
    assert_has!(rig.app.next("T-001", "landed").await["text"], "landed on main");
    assert_has!(rig.site.ok(&["land", "T-001"]).await, "already has");

    // What is on the branch but was never checked stays there.
    let worktree = rig.site.home.join("worktrees/T-002");
    rig.repo.git(&["-C", worktree.to_str().unwrap(), "commit", "--allow-empty", "--message", "Unchecked"]);
    rig.site.ok(&["land", "t-2"]).await;
    assert_eq!((rig.repo.read("one"), rig.repo.read("two")), ("one\n".into(), "two\n".into()));
    assert_eq!(rig.repo.git(&["log", "-1", "--format=%s"]), "Merge T-002: Add two");
    assert!(!rig.repo.git(&["log", "--format=%s"]).contains("Unchecked"));

    rig.app.followup("T-001", "@sh touch three").await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["three"]));
    rig.server.stop().await;
    rig.repo.git(&["switch", "--create", "other"]);
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!((rig.repo.git(&["show", "main:three"]), rig.repo.path.join("three").exists()), (String::new(), false));
}

#[tokio::test]
async fn whatever_stops_a_landing_changes_nothing() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh echo theirs > README.md; echo theirs > new", "completed").await;
    rig.app.work("@ask Still open?", "question").await;
    assert_has!(rig.site.refused(&["land", "T-002"]).await, "is waiting");
    assert_has!(rig.site.refused(&["land", "T-099"]).await, "no task T-099");

    rig.repo.write("new", "mine");
    assert_has!(rig.site.refused(&["land", "T-001"]).await, "nothing was changed", "new");
    assert_eq!(rig.repo.read("new"), "mine");
    std::fs::remove_file(rig.repo.path.join("new")).unwrap();
    rig.repo.write("README.md", "mine\n");
    assert_has!(rig.site.refused(&["land", "T-001"]).await, "uncommitted changes", "commit or stash");

    rig.repo.commit("README.md", "mine\n");
    rig.repo.commit("unrelated", "");
    let before = rig.repo.git(&["rev-parse", "main"]);
    assert_has!(
        rig.site.refused(&["land", "T-001"]).await,
        "conflicts with main in README.md",
        "tieline host followup T-001"
    );
    assert_eq!(
        (rig.repo.git(&["rev-parse", "main"]), rig.repo.git(&["status", "--porcelain"])),
        (before, String::new())
    );

    rig.app
        .followup("T-001", "@sh git -c user.name=W -c user.email=w@localhost merge main; echo both > README.md")
        .await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["README.md", "new"]));
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.read("README.md"), "both\n");
}

#[tokio::test]
async fn an_app_can_only_ask_for_a_landing() {
    let mut rig = Rig::new(&["--approvals", "app"]).await;
    rig.app.work("@sh echo one > file", "completed").await;
    let ask = async |rig: &Rig| {
        crate::text(&rig.app.call("host_land", json!({ "task": "T-001" })).await["question"]).to_owned()
    };
    let first = ask(&rig).await;
    assert_eq!((ask(&rig).await, rig.app.state("T-001").await), (first.clone(), json!("completed")));
    assert_has!(
        rig.app.refused("host_answer", json!({ "question": first, "choice": "allow" })).await,
        "only the owner"
    );

    // More work withdraws the prompt, which named the commit before it.
    rig.app.next("T-001", "question").await;
    rig.app.followup("T-001", "@sh echo two > file").await;
    rig.app.next("T-001", "completed").await;
    rig.site.refused(&["approve", &first]).await;
    rig.site.ok(&["deny", &ask(&rig).await]).await;
    assert!(!rig.repo.path.join("file").exists());

    let last = ask(&rig).await;
    rig.repo.commit("file", "mine\n");
    assert_has!(rig.site.refused(&["approve", &last]).await, "conflicts with main in file");
    rig.repo.git(&["reset", "--hard", "HEAD~"]);
    rig.crash().await;
    assert_has!(rig.site.ok(&["approve", &last]).await, "landed on main");
    assert_eq!(
        (rig.repo.read("file"), rig.app.call("host_questions", json!({})).await["questions"].take()),
        ("two\n".into(), json!([]))
    );
    assert_has!(rig.app.refused("host_land", json!({ "task": "T-001" })).await, "already landed");
    rig.app.work("@say Nothing to do", "completed").await;
    assert_has!(rig.app.refused("host_land", json!({ "task": "T-002" })).await, "nothing to land");
}

/// The two commands of gh that tieline runs.
const GH: &str = r#"
[ -f "$SITE/signed-in" ] || { echo "run gh auth login" >&2; exit 4; }
[ "$2" = create ] && printf '%s\n' "$@" >> "$SITE/created"
[ ! -f "$SITE/created" ] || echo https://github.example/app/pull/7"#;

#[tokio::test]
async fn a_pull_request_is_opened_once_and_leaves_the_base_branch_alone() {
    let mut site = Site::default();
    site.script("gh", GH).await;
    let mut rig = Rig::on(site, &[]).await;
    let remote = rig.site.path("remote.git").display().to_string();
    rig.repo.git(&["clone", "--bare", ".", &remote]);
    rig.repo.git(&["remote", "add", "origin", &remote]);
    let done = rig.app.work("--web Add one\n@sh echo one > file", "completed").await;
    let pushed = |rig: &Rig| rig.repo.git(&["ls-remote", "origin", "tieline/T-001"]);

    assert_has!(rig.site.refused(&["land", "T-001", "--pr"]).await, "gh auth login");
    assert_eq!(pushed(&rig), "");
    std::fs::write(rig.site.path("signed-in"), "").unwrap();
    for _ in 0..2 {
        assert_has!(rig.site.ok(&["land", "T-001", "--pr"]).await, "https://github.example/app/pull/7");
    }
    assert_has!(pushed(&rig), crate::text(&done["evidence"]["commit"]));
    assert_eq!(
        rig.site.read("created").matches("--head=tieline/T-001\n--base=main\n--title=--web Add one\n").count(),
        1
    );
    assert!(!rig.repo.path.join("file").exists());
}

#[tokio::test]
async fn prune_clears_folders_that_a_worker_left_read_only() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh mkdir -p cache/in && touch cache/in/file && chmod 555 cache/in cache", "completed").await;
    // Root passes over a folder's mode, unless it gives that up.
    let obey: &[_] = if rustix::process::getuid().is_root() { &["--bounding-set=-dac_override"] } else { &[] };
    let tieline = tieline_testkit::program("tieline");
    let arguments = [obey, &[tieline.to_str().unwrap(), "agent", "prune", "--force"]].concat();
    let ran = tieline_testkit::Ran::of(&mut rig.site.command_of("setpriv", &arguments), b"").await;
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
    rig.site.ok(&["land", "T-001"]).await;
    rig.repo.git(&["merge", "--squash", "tieline/T-002"]);
    rig.repo.git(&["commit", "--message", "Squashed"]);

    let worktrees = || std::fs::read_dir(rig.site.home.join("worktrees")).unwrap().count();
    let report =
        "T-001 removed\nT-002 removed\nT-003 kept: its work is not merged\nT-004 kept: it has uncommitted changes\n";
    assert_eq!((rig.site.ok(&["agent", "prune"]).await.as_str(), worktrees()), (report, 3));
    assert_has!(rig.app.call("host_diff", json!({ "task": "T-001" })).await["diff"], "+landed");

    rig.site.ok(&["agent", "prune", "--force"]).await;
    assert_eq!((worktrees(), rig.repo.git(&["worktree", "list"]).lines().count()), (1, 1));
    assert_eq!(
        rig.repo.git(&["branch", "--format=%(refname:short)"]),
        "main\ntieline/T-003\ntieline/T-004\ntieline/T-005"
    );
    assert_eq!(rig.repo.git(&["show", "tieline/T-004:uncommitted"]), "half");

    rig.app.followup("T-001", "@sh cp squashed copy").await;
    rig.app.followup("T-003", "@sh cp unmerged copy").await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["copy"]));
    assert_eq!(rig.app.next("T-003", "completed").await["evidence"]["files"], json!(["copy", "unmerged"]));
}
