//! Everyday git in a task's repository, whatever the layout of the owner's.

use serde_json::json;
use tieline_testkit::{Repo, Site, assert_has};

use crate::Rig;

/// An `origin` with two commits to `README.md` and two folders, and the owner's clone of it.
fn cloned(options: &[&str]) -> (Site, Repo, Repo) {
    let site = Site::default();
    let origin = Repo::new(&site.path("origin"));
    for (file, content) in [("README.md", "An app.\nMore.\n"), ("api/main", "api\n"), ("web/main", "web\n")] {
        origin.commit(file, content);
    }
    origin.git(&["config", "uploadpack.allowFilter", "true"]);
    let url = format!("file://{}", origin.arg());
    let path = site.path("app");
    origin.git(&[&["clone", &url, path.to_str().unwrap()], options].concat());
    (site, origin, Repo { path })
}

/// A line for the worker that makes the file `worked` only if each of its commands succeeds.
fn all_of(commands: &str) -> String {
    format!("@sh set -e; {commands}; touch worked")
}

#[tokio::test]
async fn stash_fetch_rebase_merge_and_blame_work_in_each_kind_of_clone() {
    for options in [&[][..], &["--depth=1"], &["--filter=blob:none"], &["--ref-format=reftable"]] {
        let (site, origin, repo) = cloned(options);
        let mut rig = Rig::with_repo(site, repo, &["--check", "test -f one"]).await;
        rig.app.work("@sh touch one", "completed").await;
        origin.commit("upstream", "");
        rig.repo.commit("local", "");
        rig.repo.git(&["gc", "--prune=now"]);
        let everyday = "git blame README.md; echo edit >> api/main; git stash; git fetch; git rebase origin/main; git stash pop; \
                        git commit -am Edit; git merge --no-edit main; test -f upstream -a -f local; git reset --hard HEAD~";
        let done = rig.follow("T-001", &all_of(everyday), "completed").await;
        assert_eq!(done["evidence"]["files"], json!(["api/main", "one", "worked"]), "{options:?}");
        rig.site.ok(&["land", "T-001"]).await;
        rig.repo.git(&["fsck"]);
        assert_eq!(rig.repo.read("api/main"), "api\nedit\n");
    }
}

#[tokio::test]
async fn a_task_starts_from_the_upstream_if_the_checkout_is_only_behind_and_starts_offline_too() {
    let (site, origin, repo) = cloned(&[]);
    let mut rig = Rig::with_repo(site, repo, &[]).await;
    let refs_before = rig.repo.git(&["rev-parse", "main", "origin/main"]);
    origin.commit("merged", "");
    let notice = rig.app.work(&all_of("test -f merged; git diff --quiet main"), "notice").await;
    assert_has!(notice["text"], "starts from origin/main, which is 1 commit ahead of your main");
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["worked"]));
    assert_eq!(rig.repo.git(&["rev-parse", "main", "origin/main"]), refs_before);

    rig.repo.commit("local", "");
    assert_has!(
        rig.app.work(&all_of("test -f local -a ! -f merged"), "notice").await["text"],
        "has diverged from origin/main"
    );
    assert_eq!(rig.app.next("T-002", "completed").await["evidence"]["files"], json!(["worked"]));

    std::fs::remove_dir_all(origin.path).unwrap();
    assert_has!(rig.app.work("@sh touch offline", "notice").await["text"], "could not fetch origin/main");
    assert_eq!(rig.app.next("T-003", "completed").await["evidence"]["files"], json!(["offline"]));
}

#[tokio::test]
async fn a_sparse_checkout_stays_sparse_and_loses_no_file() {
    let (site, _origin, repo) = cloned(&["--sparse"]);
    repo.git(&["sparse-checkout", "set", "api"]);
    let mut rig = Rig::with_repo(site, repo, &["--check", "echo */main"]).await;
    let done = rig.app.work(&all_of("test ! -e web; echo more >> api/main"), "completed").await["evidence"].take();
    assert_eq!((&done["files"], &done["check"]["output"]), (&json!(["api/main", "worked"]), &json!("api/main\n")));
    let done = rig.follow("T-001", "@sh git sparse-checkout add web; echo more >> web/main", "completed").await;
    assert_eq!(done["evidence"]["check"]["output"], "api/main web/main\n");
}

#[tokio::test]
async fn a_bare_repository_with_worktrees_beside_it_can_be_allowed() {
    let site = Site::default();
    let origin = Repo::new(&site.path("origin"));
    let top = Repo { path: site.path("p") };
    origin.git(&["clone", "--bare", ".", "../p/.bare"]);
    origin.git(&["-C", "../p/.bare", "worktree", "add", "../main", "main"]);
    assert_has!(site.refused(&["agent", "allow", "p"]).await, "p/main");
    top.write(".git", "gitdir: ./.bare\n");
    let mut rig = Rig::with_repo(site, top, &["--check", "test -f work"]).await;
    rig.app.work("@sh touch work", "completed").await;
    rig.site.ok(&["land", "T-001"]).await;
    assert!(rig.site.path("p/main/work").exists());
}

#[tokio::test]
async fn in_one_folder_of_a_monorepo_everything_runs_there_and_nothing_else_changes() {
    let (site, _origin, top) = cloned(&[]);
    top.commit("api/Makefile", "test:\n\t@cat main\n");
    let mut rig = Rig::with_repo(site, Repo { path: top.path.join("api") }, &["--check-retries", "0"]).await;
    let failed = rig.app.work("@sh cat ../web/main > main; echo more >> ../web/main", "failed").await;
    assert_has!(failed["text"], "Only api/ may be changed", "web/main");
    let done = rig.follow("T-001", "@sh git restore ../web; touch ../Cargo.lock", "completed").await["evidence"].take();
    assert_eq!((&done["files"], &done["check"]["output"]), (&json!(["Cargo.lock", "api/main"]), &json!("web\n")));
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(top.read("api/main"), "web\n");
}

#[tokio::test]
async fn files_under_git_lfs_are_whole_for_worker_check_and_owner() {
    let mut rig = Rig::new(&["--check", "cat old.bin new.bin"]).await;
    rig.repo.git(&["lfs", "install", "--local"]);
    rig.repo.commit(".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
    rig.repo.commit("old.bin", "old\n");
    let done = rig.app.work("@sh cat old.bin old.bin > new.bin", "completed").await["evidence"].take();
    assert_eq!((&done["files"], &done["check"]["output"]), (&json!(["new.bin"]), &json!("old\nold\nold\n")));
    assert_has!(rig.repo.git(&["show", "tieline/T-001:new.bin"]), "oid sha256:");
    rig.site.ok(&["agent", "prune", "--force"]).await;
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.read("new.bin"), "old\nold\n");
}

#[tokio::test]
async fn under_git_crypt_no_plain_text_is_committed() {
    let mut rig = Rig::new(&["--check", "cat old.secret new.secret", "--check-retries", "0"]).await;
    rig.repo.git(&["crypt", "init"]);
    rig.repo.commit(".gitattributes", "*.secret filter=git-crypt diff=git-crypt\n");
    rig.repo.commit("old.secret", "plain\n");
    let done = rig.app.work("@sh cat old.secret old.secret > new.secret", "completed").await["evidence"].take();
    assert_eq!((&done["files"], &done["check"]["output"]), (&json!(["new.secret"]), &json!("plain\nplain\nplain\n")));
    assert!(rig.repo.git(&["cat-file", "blob", "tieline/T-001:new.secret"]).starts_with("\0GITCRYPT\0"));

    rig.repo.git(&["crypt", "lock"]);
    assert_has!(rig.app.work("@sh echo plain > locked.secret", "failed").await["text"], "as plain text: locked.secret");
    assert_eq!(rig.repo.git(&["rev-parse", "tieline/T-002"]), rig.repo.git(&["rev-parse", "main"]));
}
