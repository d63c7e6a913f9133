//! A landing leaves the owner's checkout, and whatever they are in the middle of, as it is.

use rustix::process::Signal;
use tieline_testkit::{CommandOutput, Site, assert_has};

use crate::Rig;

#[tokio::test]
async fn unrelated_edits_stay_and_nothing_of_the_owners_is_overwritten() {
    let mut rig = Rig::new(&[]).await;
    for file in ["edited", "staged", "swap/inner"] {
        rig.repo.commit(file, "old\n");
    }
    let work = "@sh echo theirs > README.md; mkdir new; echo theirs > new/file; rm -r swap; echo theirs > swap";
    rig.app.work(work, "completed").await;

    rig.repo.write(".git/info/exclude", "new\n");
    for (in_the_way, named) in [("new/file", "new/file"), ("new", "new/file"), ("swap/mine", "swap")] {
        rig.repo.write(in_the_way, "mine");
        assert_has!(rig.cannot_land(&["T-001"]).await, "nothing was changed", format!("would overwrite: {named};"));
        assert_eq!(rig.repo.read(in_the_way), "mine");
        rig.repo.git(&["clean", "-dfx"]);
    }
    rig.repo.write("README.md", "mine\n");
    assert_has!(rig.cannot_land(&["T-001"]).await, "would overwrite: README.md", "commit or stash");
    rig.repo.git(&["restore", "README.md"]);

    for file in ["edited", "staged", "untracked"] {
        rig.repo.write(file, "mine\n");
    }
    rig.repo.git(&["add", "staged"]);
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.git(&["status", "--porcelain"]), " M edited\nM  staged\n?? untracked");
    assert_eq!([rig.repo.read("swap"), rig.repo.read("edited")], ["theirs\n", "mine\n"]);
}

#[tokio::test]
async fn an_operation_in_progress_refuses_the_landing_and_its_abort_loses_nothing() {
    let mut rig = Rig::new(&[]).await;
    rig.repo.git(&["switch", "--create", "other"]);
    rig.repo.commit("README.md", "other\n");
    rig.repo.git(&["switch", "main"]);
    for number in 0..3 {
        rig.repo.commit("README.md", &format!("mine {number}\n"));
    }
    rig.app.work("@sh touch one", "completed").await;

    let in_a_worktree = "git switch -q --detach; git worktree add -q ../second main; git -C ../second rebase other";
    for (begin, operation, abort) in [
        ("git rebase other", "rebase", "git rebase --abort"),
        ("git rebase --apply other", "rebase", "git rebase --abort"),
        ("git merge other", "merge", "git merge --abort"),
        ("git cherry-pick other", "cherry-pick", "git cherry-pick --abort"),
        ("git bisect start main main~3", "bisect", "git bisect reset"),
        (in_a_worktree, "rebase", "git -C ../second rebase --abort"),
    ] {
        let run = async |line: &str| {
            let line = format!("cd app; git config user.name T; git config user.email t@localhost; {line}");
            CommandOutput::of(&mut rig.site.command_of("bash", &["-c", &line]), b"").await
        };
        run(begin).await;
        assert_has!(rig.cannot_land(&["T-001"]).await, format!("a `git {operation}` is in progress"));
        assert_has!(rig.site.ok(&["agent", "prune"]).await, "T-001 kept");
        assert_eq!(run(abort).await.code, 0, "{abort}");
    }
    rig.site.ok(&["land", "T-001"]).await;
    assert!(rig.site.path("second/one").exists() && !rig.repo.path.join("one").exists());
}

#[tokio::test]
async fn a_kill_while_thousands_of_files_are_written_is_mended_at_the_next_start() {
    let mut rig = Rig::new(&[]).await;
    // Git stops at the file in the middle for as long as the test says, in the owner's checkout only.
    let filter =
        r#"if [ -d .git ] && [ -p "$SITE/go" ]; then echo > "$SITE/reached"; cat "$SITE/go" > /dev/null; fi; cat"#;
    rig.repo.git(&["config", "filter.pause.smudge", filter]);
    rig.repo.commit(".gitattributes", "middle filter=pause\n");
    rig.repo.commit("notes", "old\n");
    rig.repo.write("notes", "mine\n");
    rig.site.pipe("reached").await;

    for (number, ending) in ["kill", "stop", "kill and edit"].into_iter().enumerate() {
        let count = if number == 0 { 3000 } else { 20 };
        let files = format!(
            "mkdir {number}; cd {number}; for n in $(seq {count}); do echo $n > a$n; echo $n > z$n; done; echo x > middle"
        );
        let done = rig.app.work(&format!("@sh echo {number} > README.md; {files}"), "completed").await;
        let task = crate::text(&done["task"]);
        let before = rig.main();
        rig.site.pipe("go").await;
        let landing = rig.site.spawn(&["land", task]);
        rig.site.hear("reached").await;
        landing.kill().await;
        assert!(rig.repo.path.join(format!("{number}/a1")).exists() && rig.main() == before);

        if ending == "stop" {
            rig.server.signal(Signal::TERM);
            rig.site.release("go").await;
            assert_eq!(rig.server.exit_code().await, Some(0));
            assert_ne!(rig.main(), before, "a stop lets the move finish");
        } else {
            rig.server.crash().await;
        }
        std::fs::remove_file(rig.site.path("go")).unwrap();
        if ending == "kill and edit" {
            rig.repo.write("2/a1", "the owner's\n");
            // As git leaves the file that it was writing.
            rig.repo.write("2/a11", "1");
        }
        rig.server = rig.site.up().await;
        rig.app.url.clone_from(&rig.server.url);

        if ending == "kill and edit" {
            rig.told(task, "would overwrite: 2/a1;").await;
            assert_eq!(rig.repo.git(&["status", "--porcelain", "--untracked-files=all"]), " M notes\n?? 2/a1");
            assert_eq!((rig.main(), rig.repo.read("2/a1")), (before, "the owner's\n".into()));
        } else {
            rig.app.next(task, "landed").await;
            assert_eq!(
                (rig.repo.git(&["status", "--porcelain"]), rig.repo.git(&["rev-parse", "main~"])),
                (" M notes".into(), before)
            );
            assert_eq!(rig.repo.read(&format!("{number}/z20")), "20\n");
        }
        assert!(!rig.repo.path.join(".git/index.lock").exists());
    }
}

#[tokio::test]
async fn a_kill_after_each_step_of_the_move_ends_in_one_landing_and_a_clean_sparse_checkout() {
    let mut site = Site::default();
    let real_git = CommandOutput::of(&mut site.command_of("which", &["git"]), b"").await.stdout;
    let stop_after_step = r#"code=$?
        if [ -e .git/index.lock ] && [[ " $* " == *" $(cat "$SITE/step" 2> /dev/null || echo none) "* ]]; then
            rm "$SITE/step"; echo > "$SITE/reached"; sleep 600
        fi
        exit $code"#;
    site.script("git", &format!("{} \"$@\"; {stop_after_step}", real_git.trim())).await;
    let mut rig = Rig::on(site, &[]).await;
    rig.site.pipe("reached").await;
    for file in ["in/swap", "out/file"] {
        rig.repo.commit(file, "old\n");
    }
    rig.repo.git(&["sparse-checkout", "set", "in"]);
    rig.repo.write("README.md", "staged\n");
    rig.repo.git(&["add", "README.md"]);

    for step in ["status", "update-index", "read-tree", "update-ref"] {
        let swap = "if [ -d in/swap ]; then rm -r in/swap; touch in/swap; else rm in/swap; mkdir in/swap; touch in/swap/file; fi";
        let work = format!("@sh git sparse-checkout disable; {swap}; echo {step} | tee in/{step} > out/file");
        let done = rig.app.work(&work, "completed").await;
        let before = rig.main();
        let task = crate::text(&done["task"]);
        crate::write(&rig.site, "step", step);
        let landing = rig.site.spawn(&["land", task]);
        rig.site.hear("reached").await;
        landing.kill().await;
        rig.crash().await;

        assert_has!(rig.app.next(task, "landed").await["text"], "landed on main at");
        assert_eq!(rig.repo.git(&["rev-parse", "main~"]), before, "{step}");
        assert_eq!(rig.repo.git(&["status", "--porcelain"]), "M  README.md", "{step}");
        assert_eq!(rig.repo.git(&["show", "main:out/file"]), step);
        assert!(rig.repo.path.join("in").join(step).exists() && !rig.repo.path.join("out").exists(), "{step}");
    }
}
