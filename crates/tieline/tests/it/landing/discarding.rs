//! `host discard`, races, and `land --undo`.

use serde_json::json;
use sqlx::Connection;
use tieline_testkit::assert_has;

use crate::Rig;

#[tokio::test]
async fn a_discarded_task_leaves_review_and_can_come_back_for_thirty_days() {
    let mut rig = Rig::new(&[]).await;
    for name in ["one", "two", "three", "four"] {
        let done = rig.app.work(&format!("@sh touch {name}"), "completed").await;
        let task = crate::text(&done["task"]);
        if name == "four" {
            std::fs::write(rig.site.home.join("worktrees/T-004/mine"), "").unwrap();
        }
        assert_has!(rig.site.ok(&["host", "discard", task]).await, "is discarded", "--undo");
        rig.told(task, "has given up its folder").await;
    }
    assert_eq!(std::fs::read_dir(rig.site.home.join("worktrees")).unwrap().count(), 0);
    assert_has!(rig.cannot_land(&["T-001"]).await, "is discarded");
    assert_has!(rig.app.refused("host_land", json!({ "task": "T-001" })).await, "is discarded");

    assert_eq!(rig.app.call("host_discard", json!({ "task": "T-001", "undo": true })).await["discarded"], false);
    rig.site.ok(&["land", "T-001"]).await;
    assert_has!(rig.app.refused("host_discard", json!({ "task": "T-001" })).await, "has landed", "--undo");
    assert_eq!(rig.follow("T-002", "@sh touch more", "completed").await["evidence"]["files"], json!(["more", "two"]));
    assert_eq!(rig.task("T-002").await["discarded"], json!(null));

    rig.server.crash().await;
    sqlx::any::install_default_drivers();
    let ledger = url::Url::from_file_path(rig.site.home.join("data/ledger.db")).unwrap();
    let mut ledger = sqlx::AnyConnection::connect(&format!("sqlite://{}", ledger.path())).await.unwrap();
    let long_ago = "UPDATE tasks SET doc = json_set(doc, '$.task.discarded', '2020-01-01T00:00:00Z') WHERE id > 2;
                    UPDATE kept SET doc = json_set(doc, '$.due', '2020-01-31T00:00:00Z') WHERE shelf = 'watched'";
    sqlx::raw_sql(long_ago).execute(&mut ledger).await.unwrap();
    rig.crash().await;
    rig.told("T-003", "has been removed").await;
    rig.told("T-004", "keeps its branch").await;
    assert_eq!(rig.repo.git(&["branch", "--list", "*T-00[34]", "--format=%(refname:short)"]), "tieline/T-004");
    assert_has!(rig.site.refused(&["host", "discard", "T-003", "--undo"]).await, "over 30 days ago");
}

#[tokio::test]
async fn landing_one_attempt_of_a_race_discards_and_stops_the_others() {
    let mut rig = Rig::new(&[]).await;
    rig.site.pipe("pid").await;
    let work = r#"@sh basename "$PWD" > file; [ "$(cat file)" != T-003 ] || { echo $$ > "$SITE/pid"; sleep 600; }"#;
    rig.app.call("host_request", json!({ "text": work, "attempts": 3 })).await;
    let pid = rig.site.hear("pid").await;
    rig.app.next("T-001", "completed").await;
    rig.app.next("T-002", "completed").await;

    rig.site.ok(&["land", "T-002"]).await;
    for (task, state) in [("T-001", "completed"), ("T-003", "cancelled")] {
        assert_has!(rig.app.next(task, "discarded").await["text"], "since T-002 was chosen");
        rig.told(task, "has given up its folder").await;
        assert_eq!(rig.app.state(task).await, state);
        assert_eq!(rig.repo.git(&["show", &format!("tieline/{task}:file")]), task);
    }
    assert!(!rig.site.is_alive_inside(&pid));
}

#[tokio::test]
async fn undo_adds_a_checked_revert_and_returns_the_task_to_review() {
    let mut rig = Rig::new(&["--check", "test ! -e needs-one || test -e one"]).await;
    rig.app.work("Add one\n@sh echo one > one", "completed").await;
    assert_has!(rig.cannot_land(&["T-001", "--undo"]).await, "no landing");
    rig.site.ok(&["land", "T-001"]).await;
    rig.told("T-001", "has given up its folder").await;
    let landed = rig.main();

    rig.repo.commit("one", "changed since\n");
    assert_has!(rig.cannot_land(&["T-001", "--undo"]).await, "conflict with the revert, in one");
    rig.repo.git(&["reset", "--hard", "HEAD~"]);
    rig.repo.commit("needs-one", "");
    assert_has!(rig.cannot_land(&["T-001", "--undo"]).await, "with the revert, the check exited");
    rig.repo.git(&["reset", "--hard", "HEAD~"]);
    rig.repo.commit("later", "");
    rig.repo.git(&["gc", "--prune=now"]);

    assert_has!(rig.site.ok(&["land", "T-001", "--undo"]).await, "was reverted on main");
    assert_has!(
        rig.repo.git(&["log", "-1", "--format=%B"]),
        format!("Revert \"Add one\"\n\nThis reverts commit {landed}.")
    );
    assert_eq!(rig.repo.git(&["ls-files"]), "README.md\nlater");
    assert_has!(rig.cannot_land(&["T-001", "--undo"]).await, "no landing");
    assert_has!(rig.site.ok(&["host", "diff", "T-001"]).await, "+one");

    assert_eq!(rig.follow("T-001", "@sh cp one two", "completed").await["evidence"]["files"], json!(["one", "two"]));
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!((rig.repo.read("two"), rig.subjects()[0].as_str()), ("one\n".into(), "Add one"));
}

#[tokio::test]
async fn a_task_that_is_brought_back_while_its_folder_is_being_cleared_keeps_the_folder() {
    let mut rig = Rig::new(&[]).await;
    rig.site.pipe("reached").await;
    rig.site.pipe("go").await;
    // Git runs this filter as tieline saves the folder's last changes, and the first run waits for the test.
    let hold =
        r#"[ ! -p "$SITE/reached" ] || { echo > "$SITE/reached"; rm "$SITE/reached"; cat "$SITE/go" >&2; }; cat"#;
    rig.repo.git(&["config", "filter.hold.clean", &hold.replace("$SITE", rig.site.path("").to_str().unwrap())]);
    rig.repo.commit(".gitattributes", "mine filter=hold\n");
    rig.app.work("@sh touch one", "completed").await;
    let folder = rig.site.home.join("worktrees/T-001");
    std::fs::write(folder.join("mine"), "before").unwrap();

    rig.site.ok(&["host", "discard", "T-001"]).await;
    rig.site.hear("reached").await;
    rig.site.ok(&["host", "discard", "T-001", "--undo"]).await;
    rig.site.release("go").await;
    // The check waits for the folder, and so for the clearing to end.
    rig.site.ok(&["host", "check", "T-001"]).await;
    rig.app.next("T-001", "completed").await;
    let history = rig.site.ok(&["host", "status", "T-001"]).await;
    assert!(!history.contains("its folder.") && !history.contains("keeps its folder"), "{history}");
}
