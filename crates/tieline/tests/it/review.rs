//! What the inbox and a review store, refuse and keep back. `e2e/review.test.js` and `e2e/inbox.test.js` have their use.

use serde_json::{Value, json};
use tieline_testkit::{App, FakeHost, Owner, Site, assert_has, field};

use crate::{Rig, list, text};

fn review_path(ending: &Value) -> String {
    format!("/tasks/{}/{}/review", text(&ending["machine"]), text(&ending["task"]))
}

/// Returns the version that the links in a review's page are for.
fn version_of(page: &str) -> &str {
    page.split("data-version=\"").nth(1).unwrap().split('"').next().unwrap()
}

#[tokio::test]
async fn a_review_is_sent_once_and_the_inbox_empties_on_both_databases() {
    for site in [Site::default(), Site::on_postgres().await] {
        let mut rig = Rig::on(site, &[]).await;
        let done = rig.app.work("@sh echo one > file", "completed").await;
        rig.app.work("@exit 1", "failed").await;
        let owner = Owner::sign_in(&rig.site, &rig.server).await;
        let machine = text(&done["machine"]);
        assert_has!(owner.page("/").await, "<title>(2)", "Retry T-002", "Land T-001");

        let about = [("task", "T-001"), ("machine", machine)];
        let comment = async |id, rows: Value, words| {
            let anchor = json!({ "path": "file", "last_line": 1, "rows": rows }).to_string();
            owner
                .act("review_comment", &[&about[..], &[("id", id), ("anchor", &anchor), ("text", words)]].concat())
                .await
        };
        assert_has!(comment("a", json!(["한"]), "Why?").await["error"], "covers from 1 to 200 lines");
        let long = "x".repeat(95_000);
        assert_has!(comment("a", json!(["+one"]), &long).await["error"], "send it as it is");
        comment("a", json!(["+one"]), "Why? API_KEY=0123456789abcdef").await;
        for _ in 0..2 {
            let sent = owner.act("review_send", &[&about[..], &[("key", "once")]].concat()).await;
            assert_has!(sent["message"], "has been sent");
        }
        rig.app.next("T-001", "completed").await;
        let followups = rig.app.call("host_updates", json!({ "cursor": "0", "kinds": ["followup"] })).await;
        assert_eq!(list(&followups["updates"]).len(), 1);
        let page = owner.page(&review_path(&done)).await;
        assert_has!(page, "1 comment sent", "API_KEY=[masked]");

        let rows = format!("{machine}/T-001/{},{machine}/T-002/", field(&page, "commit"));
        assert_has!(
            owner.act("inbox", &[("tasks", &rows), ("do", "land")]).await["offer"],
            "T-002 has nothing to land",
            "T-001 landed"
        );
        assert_has!(
            owner.act("inbox", &[("tasks", &rows), ("do", "discard")]).await["offer"],
            "T-001 has landed",
            "T-002 is discarded"
        );
        assert_has!(owner.page("/").await, "Nothing is waiting on you");
    }
}

#[tokio::test]
async fn context_and_pictures_show_no_more_than_a_diff_would() {
    let mut rig = Rig::new(&[]).await;
    let lines: String = (0..30).map(|number| format!("NAME_{number}=plain-value-{number}\n")).collect();
    rig.repo.commit("app.env", &lines);
    let done = rig.app.work("@sh echo LAST=1 >> app.env; printf 'GIF89a is no picture' > words.png", "completed").await;
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let review = review_path(&done);
    let page = owner.page(&review).await;
    let version = version_of(&page);

    let context = owner.page(&format!("{review}/lines?version={version}&path=app.env&first=1&last=27")).await;
    assert!(context.contains("NAME_0") && !context.contains("plain-value"), "{context}");
    for (query, status) in [
        (format!("picture?version={version}&before=false&path=words.png"), 404),
        (format!("picture?version={version}&before=true&path=app.env"), 404),
        (format!("picture?version={version}&before=true&path=../other"), 400),
        ("lines?version=older&path=app.env&first=1".into(), 409),
    ] {
        assert_eq!(owner.get(&format!("{review}/{query}")).send().await.unwrap().status(), status, "{query}");
    }
}

#[tokio::test]
async fn a_round_after_a_conflict_or_a_landing_shows_only_the_tasks_own_news() {
    let mut rig = Rig::new(&[]).await;
    let done = rig.app.work("@sh echo first > first", "completed").await;
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let review = review_path(&done);
    let files = async || {
        let page = owner.page(&review).await;
        page.split("data-path=\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(files().await, ["first"]);

    // A round that nobody opened is part of the next.
    rig.repo.commit("owners", "mine\n");
    for work in ["@sh echo second > second", "@sh git fetch --quiet; echo third > third"] {
        rig.app.followup("T-001", work).await;
        rig.app.next("T-001", "completed").await;
    }
    assert_eq!(files().await, ["second", "third"]);

    rig.repo.git(&["merge", "--no-edit", "tieline/T-001"]);
    rig.app.next("T-001", "landed").await;
    rig.app.followup("T-001", "Thanks").await;
    rig.app.next("T-001", "completed").await;
    assert_eq!(files().await, ["first", "second", "third"]);
    rig.app.followup("T-001", "@sh echo fourth > fourth").await;
    rig.app.next("T-001", "completed").await;
    assert_eq!(files().await, ["fourth"]);
}

#[tokio::test]
async fn a_landing_that_is_undone_after_an_idle_follow_up_is_no_longer_claimed() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh echo one > one", "completed").await;
    assert_has!(rig.cannot_land(&["T-001", "--into", "main~0"]).await, "is not the name of a branch");
    rig.site.ok(&["land", "T-001"]).await;
    rig.app.followup("T-001", "Thanks").await;
    rig.app.next("T-001", "completed").await;
    let landed =
        async |app: &App| app.call("host_status", json!({ "task": "T-001" })).await["task"]["work"]["landed"].take();
    assert_eq!(landed(&rig.app).await, "main");
    rig.site.ok(&["land", "T-001", "--undo"]).await;
    rig.told("T-001", "was reverted").await;
    assert_eq!(landed(&rig.app).await, Value::Null);
}

#[tokio::test]
async fn a_supervisors_failure_is_dismissed_until_it_fails_anew() {
    let site = Site::default();
    let server = site.start(&["serve", "--port", "0"]).await;
    let token = site.ok(&["token", "create", "team", "--scope", "machine"]).await;
    let mut machine = FakeHost::dial(&server.url, token.trim()).await.unwrap();
    let app = App::new(&server.url, &site.token("owner.token"));
    let owner = Owner::sign_in(&site, &server).await;
    let mut id = 0;
    let mut tell = async |state: &str| {
        id += 1;
        let at = "2026-01-01T00:00:00Z";
        let task = json!({ "id": "T-001", "state": state, "status": state, "title": "Theirs", "repo": "", "project": "", "priority": "normal", "created": at, "updated": at });
        machine.send(json!({ "type": "events", "events": [{ "id": id, "at": at, "kind": "progress", "text": "News", "task": task }] })).await.unwrap();
        app.call("host_updates", json!({ "cursor": (id - 1).to_string(), "wait": 20, "kinds": ["all"] })).await;
        owner.page("/").await.contains("Dismiss T-001")
    };
    assert!(tell("failed").await);
    assert_has!(
        owner.act("inbox", &[("tasks", "team/T-001/"), ("do", "discard")]).await["message"],
        "out of the inbox"
    );
    assert_eq!([tell("failed").await, tell("running").await, tell("failed").await], [false, false, true]);
}
