//! What a task can do with git, and what tieline's own git can be made to do.

use serde_json::json;
use tieline_testkit::{Repo, Site, assert_has};

use super::{contained, contained_on, quoted, says};
use crate::{Rig, text};

#[tokio::test]
async fn a_worker_changes_no_object_and_no_branch_of_the_owners() {
    for format in ["files", "reftable"] {
        let site = Site::default();
        std::fs::create_dir(site.path("app")).unwrap();
        let repo = Repo { path: site.path("app") };
        repo.git(&["init", "--initial-branch=main", &format!("--ref-format={format}")]);
        repo.commit("README.md", "An app.\n");
        let mut rig = contained_on(site, repo, &[]).await;
        rig.app.work("@sh touch first", "completed").await;
        let state = |repo: &Repo| repo.git(&["show-ref"]).replace("T-002", "");
        let git = quoted(&rig.repo.path.join(".git"));
        let before = state(&rig.repo);
        let attack = format!(
            "rm -rf {git}/objects/??; git --git-dir={git} update-ref refs/heads/tieline/T-001 main; \
             git --git-dir={git} update-ref refs/heads/main tieline/T-001; git log --format=%s"
        );
        assert_has!(says(&mut rig, &attack).await, "Write README.md");
        assert!(before.lines().all(|line| state(&rig.repo).contains(line)), "{format}");
        rig.repo.git(&["fsck", "--strict"]);
    }
}

#[tokio::test]
async fn the_owners_identity_carries_over_and_their_credentials_for_git_do_not() {
    let site = Site::default();
    let settings = "[user]\nname = Owner\nemail = owner@localhost\n[http]\nextraHeader = hush\n\
                    [url \"https://hush@forge.test/\"]\ninsteadOf = https://forge.test/\n[credential]\nhelper = hush\n";
    std::fs::write(site.path(".gitconfig"), settings).unwrap();
    let mut rig = contained(site, &[]).await;
    rig.repo.git(&["remote", "add", "origin", "https://owner:hush@forge.test/app.git"]);
    let owners = quoted(&rig.repo.path.join(".git/config"));
    let said =
        says(&mut rig, &format!("git config --list | tr : ' '; tr : ' ' < {owners}; git -C / config user.name")).await;
    assert_has!(said, "//forge.test/app.git", "\nOwner");
    assert!(!said.contains("hush"), "{said}");
}

#[tokio::test]
async fn a_worker_can_merge_and_commit_and_a_link_that_it_plants_writes_nothing_outside() {
    let mut rig = contained(Site::default(), &[]).await;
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
    let profile = quoted(&rig.site.path(".profile"));
    let task = rig
        .app
        .request(&format!(r#"@sh echo more > file; ln -sf {profile} "$(git rev-parse --git-dir)/logs/HEAD""#))
        .await;
    rig.app
        .hear("its end", |update| update["task"] == task && ["completed", "failed"].contains(&text(&update["kind"])))
        .await;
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
