//! Messages, history, signatures and hooks are what the owner's own commits would have.

use serde_json::json;
use tieline_testkit::{CommandOutput, assert_has};

use crate::Rig;

impl Rig {
    /// Runs a line in the owner's checkout, with the site's home.
    async fn shell(&self, line: &str) -> String {
        let ran = CommandOutput::of(&mut self.site.command_of("bash", &["-ec", &format!("cd app; {line}")]), b"").await;
        assert_eq!(ran.code, 0, "{line}: {ran:#?}");
        ran.stdout
    }

    async fn hook(&self, path: &str, body: &str) {
        self.repo.write(&format!("{path}.text"), format!("#!/bin/sh\n{body}\n"));
        self.shell(&format!("install {path}.text {path}; rm {path}.text")).await;
    }
}

#[tokio::test]
async fn each_task_lands_as_one_commit_with_a_message_that_is_not_the_request() {
    let mut rig = Rig::new(&[]).await;
    let works = [
        r#"@sh touch a
@tool commit_message {"message": "feat(a): add a\r\n\r\nBecause of b."}"#,
        "@sh touch b; git add b; git commit -m 'b: start' -m 'Why.'; touch c; git add c; git commit -m 'c: finish'",
        "@sh touch d\n@say I added the file d. Tell me if you want more!",
        "@sh touch e f\n@say Done!",
        "@sh touch g",
    ];
    for (number, work) in works.iter().enumerate() {
        rig.app.work(&format!("Hey, could you look at thing {number}?\n{work}"), "completed").await;
    }
    assert_has!(rig.prompts("T-001")[0], "`commit_message` tool");
    assert_has!(rig.site.ok(&["host", "status", "T-001"]).await, "commit message", "feat(a): add a");
    for task in ["T-001", "T-002", "T-003", "T-004"] {
        rig.site.ok(&["land", task]).await;
    }
    assert_has!(rig.cannot_land(&["T-005", "--message", " "]).await, "is empty");
    let typed = "\u{feff}--my own $(words)\r\n\r\n#12 stays\r\n";
    assert_eq!(
        CommandOutput::of(&mut rig.site.command(&["land", "T-005", "--message", "-"]), typed.as_bytes()).await.code,
        0
    );

    let messages = rig.repo.git(&["log", "--format=%B", "--reverse", "-5"]).replace("\nAgent: scripted", "");
    let wanted = [
        "feat(a): add a\n\nBecause of b.\n\nTask: T-001",
        "b: start\n\n- c: finish\n\nWhy.\n\nTask: T-002",
        "Add the file d\n\nTask: T-003",
        "Update e and f\n\nTask: T-004",
        "--my own $(words)\n\n#12 stays\n\nTask: T-005",
    ];
    assert_eq!((messages, rig.subjects().len()), (wanted.join("\n\n"), 6));
    assert_eq!(rig.repo.git(&["log", "-1", "--format=%(trailers)"]), "Task: T-005\nAgent: scripted");
}

#[tokio::test]
async fn other_histories_keep_the_tasks_commits_and_every_commit_is_signed() {
    let mut rig = Rig::new(&["--history", "rebase"]).await;
    let keys = "ssh-keygen -q -t ed25519 -N '' -f ../open; ssh-keygen -q -t ed25519 -N passphrase -f ../locked
        git config user.name Owner; git config user.email owner@localhost; git config commit.gpgSign yes
        git config gpg.format ssh; git config user.signingKey ../locked; git config gpg.ssh.allowedSignersFile ../signers
        for key in open locked; do echo owner@localhost $(cat ../$key.pub); done > ../signers";
    for name in ["a", "b", "c"] {
        let steps = format!("@sh for n in 1 2; do touch {name}$n; git add .; git commit -m \"Add {name}$n\"; done");
        rig.app.work(&steps, "completed").await;
    }
    rig.shell(keys).await;
    assert_has!(rig.cannot_land(&["T-001"]).await, "set to sign commits", "passphrase", "ssh-add");

    // The agent is known to the command, and not to the host that signs.
    rig.hook("../answer", "echo passphrase").await;
    let land = format!(
        "SSH_ASKPASS=../answer SSH_ASKPASS_REQUIRE=force ssh-add ../locked; {} land T-001",
        tieline_testkit::program("tieline").display()
    );
    rig.shell(&format!("ssh-agent sh -ec '{land}'")).await;
    rig.shell("git config user.signingKey ../open").await;
    rig.allow(&["--history", "merge"]).await;
    rig.site.ok(&["land", "T-002", "--message", "Merge the two b's"]).await;
    assert_eq!(rig.subjects(), ["Merge the two b's", "Add b2", "Add b1", "Add a2", "Add a1", "Write README.md"]);
    assert_eq!(rig.repo.git(&["rev-list", "--first-parent", "--count", "main"]), "4");
    assert_eq!(rig.shell("git log -5 --format=%G? | xargs").await, "G G G G G\n");

    let gpg = "gpg --batch --passphrase '' --quick-generate-key 'Owner <owner@localhost>' ed25519
        git config --unset gpg.format; git config --unset user.signingKey";
    rig.shell(gpg).await;
    let landed = rig.site.run(&["land", "T-003"]).await;
    assert_eq!(
        rig.shell("git log main^..main --format=%GS | uniq; gpgconf --kill all").await,
        "Owner <owner@localhost>\n",
        "{landed:?}"
    );
}

#[tokio::test]
async fn hooks_are_part_of_the_check_and_run_in_the_sandbox() {
    let mut rig = Rig::new(&["--check-retries", "1"]).await;
    rig.app.work("@sh echo FORBIDDEN > early", "completed").await;
    let is_outside = format!("test -e '{}'", std::env::current_dir().unwrap().join("Cargo.toml").display());
    rig.hook(".git/hooks/pre-commit", &format!("! {is_outside} && ! git diff --cached | grep FORBIDDEN")).await;
    rig.hook(
        ".git/hooks/commit-msg",
        r#"grep -q '^app: ' "$1" || { echo start with app; exit 1; }; echo 'Change-Id: I1' >> "$1""#,
    )
    .await;

    let refused = rig.app.work("@sh echo FORBIDDEN > file", "failed").await;
    assert_has!(refused["text"], "stopped by the pre-commit hook");
    assert_has!(rig.prompts("T-002")[1], "+FORBIDDEN");
    assert_has!(
        rig.follow("T-002", "@sh echo fine > file", "failed").await["evidence"]["check"]["output"],
        "start with app"
    );
    rig.follow("T-002", r#"@tool commit_message {"message": "app: add a file"}"#, "completed").await;
    assert_has!(
        rig.cannot_land(&["T-002", "--message", "Mine"]).await,
        "commit-msg hook",
        "start with app",
        "--message"
    );
    assert_eq!(rig.app.state("T-002").await, "completed");
    rig.site.ok(&["land", "T-002"]).await;
    assert_eq!(
        rig.repo.git(&["log", "-1", "--format=%B"]),
        "app: add a file\n\nTask: T-002\nAgent: scripted\nChange-Id: I1"
    );

    // A task that completed before there was a hook meets it when it lands.
    assert_has!(rig.cannot_land(&["T-001"]).await, "pre-commit hook", "gone back to its worker");
    rig.app.next("T-001", "failed").await;
}

#[tokio::test]
async fn hooks_in_the_working_tree_run_and_one_that_cannot_goes_to_the_owner() {
    let mut rig = Rig::new(&["--check-retries", "0"]).await;
    // As husky does it: a generated folder that git ignores calls a script that is committed.
    rig.repo.commit(".husky/pre-commit", "sed -i s/messy/tidy/ file; git add file\n");
    rig.repo.write(".husky/_/.gitignore", "*");
    rig.hook(".husky/_/pre-commit", r#"sh -e "$(dirname "$0")/../pre-commit""#).await;
    rig.repo.git(&["config", "core.hooksPath", ".husky/_"]);
    let rewritten = rig.app.work("@sh echo messy > file", "failed").await;
    assert_has!(rewritten["text"], "pre-commit hook, which rewrites file");
    assert_has!(rewritten["evidence"]["check"]["output"], "-messy", "+tidy");
    rig.follow("T-001", "@sh echo tidy > file", "completed").await;

    rig.allow(&["--check-retries", "3"]).await;
    rig.repo.write(".husky/pre-commit", "no-such-linter\n");
    rig.repo.git(&["commit", "--all", "--no-verify", "--message", "Lint"]);
    assert_has!(rig.app.work("@sh touch other", "failed").await["text"], "hook needs is missing", "--hooks off");
    assert_eq!(rig.prompts("T-002").len(), 1);

    // As the pre-commit tool writes its hook, when it is installed in an environment that the sandbox does not have.
    let environment = tempfile::tempdir().unwrap();
    std::fs::write(environment.path().join("pyvenv.cfg"), "").unwrap();
    let folder = environment.path().display();
    rig.hook(
        ".git/hooks/pre-commit",
        &format!("INSTALL_PYTHON={folder}/bin/python\necho '`pre-commit` not found.'; exit 1"),
    )
    .await;
    rig.repo.git(&["config", "--unset", "core.hooksPath"]);
    rig.app.call("host_check", json!({ "task": "T-002" })).await;
    assert_has!(rig.app.next("T-002", "failed").await["text"], format!("--add --readable {folder}`"));

    rig.allow(&["--hooks", "off"]).await;
    rig.app.call("host_check", json!({ "task": "T-002" })).await;
    rig.app.next("T-002", "completed").await;
}
