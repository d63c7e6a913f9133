//! Backups, the move to PostgreSQL, and removing what is old.

use std::{os::unix::fs::PermissionsExt, process::Stdio};

use serde_json::json;
use tieline_testkit::{App, Owner, Server, Site, assert_has, postgres, within};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{Rig, accounts::member, each, machines, text};

async fn a_running_hub_is_restored(site: Site) {
    let mut rig = Rig::on(site, &[]).await;
    rig.app.work("First 한글", "completed").await;
    let leaked = App::new(&rig.server.url, &rig.site.ok(&["token", "create", "leaked"]).await);
    assert_has!(rig.site.ok(&["backup", "hub.backup"]).await, "accounts 1, tasks 1");
    assert_eq!(rig.site.path("hub.backup").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_has!(rig.site.refused(&["backup", "hub.backup"]).await, "name a new file");
    assert_has!(rig.site.refused(&["backup", "missing/hub.backup"]).await, "there is no folder", "make it first");

    rig.app.work("Second", "completed").await;
    rig.site.ok(&["token", "revoke", "leaked"]).await;
    let later = App::new(&rig.server.url, &rig.site.ok(&["token", "create", "later"]).await);
    let whole = std::fs::read(rig.site.path("hub.backup")).unwrap();
    for damaged in [&b""[..], b"words", &whole[..whole.len() / 2]] {
        std::fs::write(rig.site.path("damaged"), damaged).unwrap();
        assert_has!(rig.site.refused(&["restore", "damaged", "--force"]).await, "nothing was changed");
    }
    assert_has!(rig.site.refused(&["restore", "hub.backup"]).await, "--force");
    assert_eq!(later.operate("host_status", json!({})).await.0, 200);

    rig.site.ok(&["restore", "hub.backup", "--force"]).await;
    assert_eq!(
        [leaked.operate("host_status", json!({})).await.0, later.operate("host_status", json!({})).await.0],
        [401; 2]
    );
    // The app's cursor still holds, and the machine tells again of what the backup lacks.
    rig.app.next("T-002", "completed").await;
    rig.app.call("host_request", json!({ "text": "Third" })).await;
    rig.app.next("T-003", "completed").await;
    assert_eq!(
        each(&rig.app.call("host_status", json!({})).await["tasks"], "title"),
        json!(["Third", "Second", "First 한글"])
    );
}

#[tokio::test]
async fn a_running_hub_is_restored_on_sqlite() {
    a_running_hub_is_restored(Site::on_sqlite()).await;
}

#[tokio::test]
async fn a_running_hub_is_restored_on_postgres() {
    a_running_hub_is_restored(Site::on_postgres().await).await;
}

#[tokio::test]
async fn a_restore_runs_nothing_that_was_cancelled() {
    for site in [Site::on_sqlite(), Site::on_postgres().await] {
        let hub = site.start(&["serve", "--port", "0"]).await;
        let laptop = machines::machine(&site, "laptop").await;
        let mut app = site.app(&hub);
        let host = machines::link(&laptop, &hub.url).await;
        app.work("@ask Which?", "question").await;
        host.stop().await;
        hub.stop().await;
        let hub = site.start(&["serve", "--port", "0"]).await;
        app.url.clone_from(&hub.url);
        let request = async |words: &str| app.call("host_request", json!({ "text": words })).await["request"].take();
        let unwanted = request("Unwanted").await;
        let wanted = request("Wanted").await;
        site.ok(&["backup", "hub.backup"]).await;
        site.ok(&["host", "cancel", text(&unwanted)]).await;
        site.ok(&["host", "cancel", "T-001"]).await;

        let restored = site.run(&["restore", "hub.backup", "--force"]).await;
        assert!(restored.stderr.contains(text(&wanted)) && !restored.stderr.contains(text(&unwanted)), "{restored:?}");
        let _host = machines::link(&laptop, &hub.url).await;
        app.next("T-001", "cancelled").await;
        assert_eq!(each(&app.call("host_status", json!({})).await["tasks"], "title"), json!(["Wanted", "@ask Which?"]));
    }
}

#[tokio::test]
async fn a_move_to_postgres_keeps_every_id_cursor_and_token() {
    let Rig { server, mut app, repo: _repo, mut site } = Rig::on(Site::on_sqlite(), &[]).await;
    let url = postgres().await;
    let request = json!({ "text": "@ask Which?", "key": "once" });
    let first = app.call("host_request", request.clone()).await;
    let asked = app.next("T-001", "question").await;
    let message = app.call("mailbox_send", json!({ "text": "a\0b", "client_id": "\0" })).await;
    let mut browser = Owner::sign_in(&site, &server).await;
    let dev = member(&site, &server, "dev").await;
    let everything = json!({ "cursor": "0", "kinds": ["question", "requested"] });
    let before = app.call("host_updates", everything.clone()).await["updates"].take();
    assert_has!(site.refused(&["migrate", "--to", &url]).await, "stop it first");
    server.stop().await;

    assert_has!(site.refused(&["migrate", "--to", "mysql://db"]).await, "postgres://");
    assert_has!(site.ok(&["migrate", "--to", &url]).await, "accounts 2, tasks 1");
    assert_has!(site.refused(&["migrate", "--to", &url]).await, "name an empty one");
    assert_has!(site.run(&["account", "list"]).await.stderr, "the old SQLite file");
    std::fs::remove_file(site.home.join("data/hub.db")).unwrap();
    assert_has!(site.refused(&["account", "add", "lost"]).await, "TIELINE_DATABASE_URL is not set");
    site.env.push(("TIELINE_DATABASE_URL", url.as_str().into()));
    assert_has!(site.refused(&["migrate", "--to", &url]).await, "already names that database");
    let server = site.up().await;
    app.url = server.url.clone();
    browser.url = server.url.clone();

    assert_eq!(app.call("host_updates", everything).await["updates"], before);
    assert_eq!(app.call("host_request", request).await["request"], first["request"]);
    assert_eq!(app.call("mailbox_send", json!({ "text": "a\0b", "client_id": "\0" })).await["id"], message["id"]);
    assert_has!(browser.page("/").await, "Which?");
    assert_eq!(dev.at(&server.url).operate("host_status", json!({})).await.0, 200);
    app.call("host_answer", json!({ "question": asked["question"], "text": "This" })).await;
    app.next("T-001", "completed").await;
}

#[tokio::test]
async fn what_is_old_is_removed_unless_its_task_is_open() {
    for site in [Site::on_sqlite(), Site::on_postgres().await] {
        let Rig { server, mut app, repo: _repo, site } = Rig::on(site, &[]).await;
        let done = app.work(r#"@tool attach {"path": "README.md"}"#, "completed").await;
        app.work("@ask Which?", "question").await;
        server.stop().await;
        site.sql("UPDATE events SET received_at = received_at - 31622400000").await;
        site.sql("UPDATE attachments SET received_at = received_at - 7862400000").await;

        let attachment = json!({ "id": text(&done["evidence"]["attachments"][0]["id"]) });
        for (settings, swept, kinds) in [
            ("keep_events_days = 0", "removed 0 old events and receipts, and 1 old", json!(["completed", "question"])),
            ("", "and 0 old attachments", json!(["question"])),
        ] {
            std::fs::write(site.home.join("config.toml"), settings).unwrap();
            let mut hub =
                Server::spawn(site.command(&["serve", "--port", "0", "--json"]).stderr(Stdio::piped())).ready().await;
            let mut log = BufReader::new(hub.child.stderr.take().unwrap()).lines();
            assert_has!(within("the sweep", log.next_line()).await.unwrap().unwrap(), swept);
            let app = app.at(&hub.url);
            assert_eq!(
                each(
                    &app.call("host_updates", json!({ "cursor": "0", "kinds": ["completed", "question"] })).await["updates"],
                    "kind"
                ),
                kinds
            );
            assert_has!(app.refused("host_attachment", attachment.clone()).await, "removed for its age");
            assert_eq!(app.state("T-001").await, "completed");
            hub.stop().await;
        }
    }
}
