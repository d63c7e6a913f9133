//! Nothing that machines tell of grows without bound, on the machine or on the hub.

use std::time::{Duration, SystemTime};

use serde_json::json;
use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use tieline_testkit::{Site, assert_has, within};

use crate::{accounts, each, list, machines, text};

#[tokio::test]
async fn a_machine_removes_what_is_old_and_the_hub_has() {
    let site = Site::on_sqlite();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let laptop = machines::machine(&site, "laptop").await;
    let mut app = site.app(&hub);
    let host = machines::link(&laptop, &hub.url).await;
    let done = app.work(r#"@tool attach {"path": "README.md"}"#, "completed").await;
    app.work("@sh touch unlanded", "completed").await;
    app.work("@ask Which?", "question").await;
    host.stop().await;

    let attached = laptop.home.join("data/attachments").join(text(&done["evidence"]["attachments"][0]["id"]));
    std::fs::File::open(&attached).unwrap().set_modified(SystemTime::now() - Duration::from_secs(91 * 86400)).unwrap();
    let file = SqliteConnectOptions::new().filename(laptop.home.join("data/ledger.db"));
    let mut ledger = SqliteConnection::connect_with(&file).await.unwrap();
    let age =
        "UPDATE events SET doc = json_set(doc, '$.at', '2020-01-01T00:00:00.5Z') WHERE doc ->> 'kind' <> 'question'";
    sqlx::query(age).execute(&mut ledger).await.unwrap();
    site.sql("UPDATE machines SET last_event_at = NULL").await;

    let mut host = tieline_testkit::Server::spawn(&mut laptop.command_of(
        "bash",
        &[
            "-c",
            r#"exec "$0" agent run --hub "$1" 2>&1"#,
            tieline_testkit::program("tieline").to_str().unwrap(),
            &hub.url,
        ],
    ));
    assert_has!(host.until("old events").await, " and 1 old attachments");
    let left = sqlx::query_scalar::<_, String>(
        "SELECT DISTINCT doc ->> '$.task.id' FROM events WHERE doc ->> 'task' IS NOT NULL",
    );
    assert_eq!(left.fetch_all(&mut ledger).await.unwrap(), ["T-002", "T-003"]);
    assert!(!attached.exists());
    host.stop().await;

    // A hub that has lost its data still learns of every task.
    hub.stop().await;
    site.sql("DELETE FROM tasks").await;
    site.sql("DELETE FROM events").await;
    site.sql("UPDATE machines SET last_event = 0").await;
    let hub = site.start(&["serve", "--port", "0"]).await;
    let _host = machines::link(&laptop, &hub.url).await;
    let mut app = site.app(&hub);
    app.work("New", "completed").await;
    assert_eq!(app.state("T-001").await, "completed");
}

async fn events_are_held_to_their_quota(site: Site) {
    let hub = site.start(&["serve", "--port", "0"]).await;
    let mut owner = accounts::member(&site, &hub, "dev").await;
    site.ok(&["account", "set", "dev", "--event-megabytes=1"]).await;
    let mut machine = accounts::wire(&owner, "box").await;
    for task in 1..=30 {
        machine.tell(task, &["completed"], &"words ".repeat(15_000)).await;
    }
    machine.tell(31, &["failed"], "The last").await;
    owner.next("T-031", "failed").await;
    let events = async |task: &str| owner.call("host_status", json!({ "task": task })).await["events"].take();
    assert_eq!((events("T-019").await, each(&events("T-025").await, "kind")), (json!([]), json!(["completed"])));
    assert_eq!(list(&owner.call("host_status", json!({})).await["tasks"]).len(), 31);

    site.ok(&["account", "set", "dev", "--event-megabytes=0"]).await;
    machine.tell(32, &["completed"], "More").await;
    assert_has!(within("the link's end", machine.next()).await.unwrap(), "quota for events");
}

#[tokio::test]
async fn events_are_held_to_their_quota_on_sqlite() {
    events_are_held_to_their_quota(Site::on_sqlite()).await;
}

#[tokio::test]
async fn events_are_held_to_their_quota_on_postgres() {
    events_are_held_to_their_quota(Site::on_postgres().await).await;
}
