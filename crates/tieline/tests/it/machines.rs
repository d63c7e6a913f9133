//! The link: a hub and hosts that run apart, and come and go.

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tieline_testkit::{CommandOutput, Proxy, Server, Site, assert_has, within};
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};

use crate::{Rig, each, text};

/// A machine with a repository and its own token for `hub`.
pub async fn machine(hub: &Site, name: &str) -> Site {
    let site = Site::on_sqlite();
    site.repo(&[]).await;
    std::fs::write(site.home.join("machine.token"), hub.ok(&["token", "create", name, "--scope", "machine"]).await)
        .unwrap();
    site
}

pub async fn link(machine: &Site, hub: &str) -> Server {
    let mut host = machine.spawn(&["agent", "run", "--hub", hub]);
    assert_has!(host.line().await, "Linked to");
    host
}

#[tokio::test]
async fn sends_to_an_offline_machine_are_kept_and_delivered_in_order() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let mut app = site.app(&hub);
    assert_has!(app.refused("host_request", json!({ "text": "Work" })).await, "no machine has linked");
    let laptop = machine(&site, "laptop").await;
    let host = link(&laptop, &hub.url).await;
    let asked = app.work("@ask Which?", "question").await;
    let prompt = app.work("@permit true", "question").await;
    host.stop().await;

    let request = json!({ "text": "@sh echo 1 > order", "key": "k" });
    let queued = app.call("host_request", request.clone()).await;
    let id = text(&queued["request"]);
    assert!(id.starts_with("hr_") && queued["task"].is_null());
    assert_has!(queued["note"], "laptop is offline");
    assert_eq!(app.call("host_request", request.clone()).await["request"], id);
    assert_eq!(app.followup(id, "@sh echo 2 >> order").await["task"], json!(null));
    assert_eq!(
        app.call("host_answer", json!({ "question": asked["question"], "text": "This" })).await["outcome"],
        "queued"
    );
    assert_has!(
        app.refused("host_answer", json!({ "question": prompt["question"], "choice": "allow" })).await,
        "only the owner"
    );
    assert_eq!(app.call("host_status", json!({ "request": id })).await["request"]["state"], "queued");
    assert_has!(site.ok(&["host", "status", "T-001"]).await, "offline since");
    assert_has!(app.refused("host_diff", json!({ "task": "T-001" })).await, "offline");
    let another = json!({ "question": asked["question"], "text": "That" });
    assert_has!(app.refused("host_answer", another).await, "only the first counts", "cancel ha_");
    let doomed = app.call("host_request", json!({ "text": "Work", "repo": "nowhere" })).await;

    let _host = link(&laptop, &hub.url).await;
    let notice = app.hear("the refusal", |update| update["kind"] == "notice" && update["task"].is_null()).await;
    assert_has!(notice["text"], text(&doomed["request"]), "nowhere");
    app.next("T-001", "completed").await;
    app.next("T-003", "followup").await;
    while !text(&app.call("host_diff", json!({ "task": id })).await["diff"]).contains("+1\n+2") {
        app.next("T-003", "completed").await;
    }
    assert_eq!(app.call("host_request", request).await["task"], "T-003");
}

#[tokio::test]
async fn an_id_that_two_machines_share_needs_the_machines_name() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let desk = machine(&site, "desk").await;
    let laptop = machine(&site, "Laptop").await;
    let _desk_host = link(&desk, &hub.url).await;
    let mut laptop_host = link(&laptop, &hub.url).await;
    let mut app = site.app(&hub);
    assert_has!(app.refused("host_request", json!({ "text": "Work" })).await, "say which machine", "desk, laptop");
    for machine in ["desk", "LAPTOP"] {
        assert_eq!(app.call("host_request", json!({ "request": "Work", "machine": machine })).await["task"], "T-001");
        app.next("T-001", "completed").await;
    }
    let of_one = app.call("host_updates", json!({ "machine": "laptop" })).await;
    assert_eq!(each(&of_one["updates"], "machine"), json!(["laptop"]));
    assert_has!(
        app.refused("host_followup", json!({ "task": "T-001", "text": "More" })).await,
        "more than one machine"
    );
    app.call("host_followup", json!({ "task": "T-001", "text": "More", "machine": "desk" })).await;
    assert_eq!(app.next("T-001", "completed").await["machine"], "desk");

    site.ok(&["token", "revoke", "laptop"]).await;
    assert_eq!(laptop_host.exit_code().await, Some(1));
    assert_has!(laptop.refused(&["agent", "run", "--hub", &hub.url]).await, "turned this machine away", "revoked");
    assert_eq!(each(&app.call("machines", json!({})).await["machines"], "name"), json!(["desk"]));
    let as_app = CommandOutput::of(
        laptop.command(&["agent", "run", "--hub", &hub.url]).env("TIELINE_TOKEN_FILE", site.home.join("app.token")),
        b"",
    )
    .await;
    assert_has!(as_app.stderr, "scope machine");
}

fn remove_database(site: &Site, name: &str) {
    for ending in ["", "-wal", "-shm"] {
        let _ = std::fs::remove_file(site.home.join(format!("data/{name}.db{ending}")));
    }
}

#[tokio::test]
async fn a_lost_hub_database_is_rebuilt_and_a_lost_ledger_reuses_no_id() {
    let mut rig = Rig::new(&[]).await;
    let done = rig.app.work("@sh touch one", "completed").await;
    rig.server.stop().await;
    remove_database(&rig.site, "hub");
    let server = rig.site.up().await;
    let mut app = rig.site.app(&server);
    assert_eq!(app.next("T-001", "completed").await, done);
    server.stop().await;

    remove_database(&rig.site, "ledger");
    let server = rig.site.up().await;
    app.url.clone_from(&server.url);
    assert_eq!(app.work("Two", "completed").await["task"], "T-002");
    assert_has!(
        app.refused("host_followup", json!({ "task": "T-001", "text": "More" })).await,
        "has no task for T-001"
    );
}

#[tokio::test]
async fn a_send_that_waits_for_an_offline_machine_can_be_taken_back() {
    let site = Site::on_postgres().await;
    let hub = site.start(&["serve", "--port", "0"]).await;
    let laptop = machine(&site, "laptop").await;
    let mut app = site.app(&hub);
    let host = link(&laptop, &hub.url).await;
    app.work("First", "completed").await;
    let delivered = app.followup("T-001", "More").await;
    app.next("T-001", "completed").await;
    host.stop().await;
    // This is refused only once the hub has seen the link end.
    app.refused("host_diff", json!({ "task": "T-001" })).await;

    let request = app.call("host_request", json!({ "text": "Unwanted" })).await;
    assert_has!(request["note"], "laptop is offline, and was last seen at 20");
    let id = text(&request["request"]);
    let follows = app.followup(text(&request["request"]), "Also").await;
    let mistake = app.followup("T-001", "Unwanted too").await;
    assert_has!(site.ok(&["host", "status", id]).await, "queued", "last seen at");
    assert_has!(site.ok(&["host", "status"]).await, "offline since");
    let cancelled = app.call("host_cancel", json!({ "task": id })).await;
    assert_eq!((&cancelled["state"], &cancelled["dropped"]), (&json!("cancelled"), &json!([id, follows["followup"]])));
    assert_has!(site.ok(&["host", "cancel", text(&mistake["followup"])]).await, "before it left the hub");
    assert_has!(app.refused("host_cancel", json!({ "send": delivered["followup"] })).await, "has left the hub");
    assert_has!(app.refused("host_followup", json!({ "task": id, "text": "More" })).await, "was cancelled");

    // The same words are a new request now, and the only one that arrives.
    assert_eq!(app.call("host_request", json!({ "text": "Unwanted" })).await["repeat"], false);
    let _host = link(&laptop, &hub.url).await;
    app.next("T-002", "completed").await;
    assert_eq!(each(&app.call("host_status", json!({})).await["tasks"], "id"), json!(["T-002", "T-001"]));
    assert!(!laptop.worker_log("T-001").concat().contains("Unwanted"));
}

#[tokio::test]
async fn a_dead_connection_is_given_up_and_what_it_swallowed_comes_again() {
    let site = Site::default();
    let laptop = machine(&site, "laptop").await;
    std::fs::write(site.home.join("config.toml"), "heartbeat = '1s'").unwrap();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let mut proxy = Proxy::to(&hub.url).await;
    let mut app = site.app(&hub);
    let host = link(&laptop, &proxy.url).await;
    proxy.stall(true);
    app.call("host_request", json!({ "text": "Work" })).await;
    app.next("T-001", "completed").await;
    proxy.dialled(2).await;
    // What the dead connection held now arrives, late.
    proxy.stall(false);

    // A machine that sleeps is seen to go, and carries on when it wakes.
    host.signal(rustix::process::Signal::STOP);
    assert_has!(app.call("host_request", json!({ "text": "While asleep" })).await["note"], "is offline");
    host.signal(rustix::process::Signal::CONT);
    app.next("T-002", "completed").await;
    assert_eq!(each(&app.call("host_status", json!({})).await["tasks"], "id"), json!(["T-002", "T-001"]));
}

fn copy(from: &std::path::Path, to: &std::path::Path) {
    let _ = std::fs::remove_dir_all(to);
    assert!(std::process::Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

#[tokio::test]
async fn a_restored_ledger_does_nothing_again_and_reports_what_it_lost() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let laptop = machine(&site, "laptop").await;
    let mut app = site.app(&hub);
    let data = laptop.home.join("data");
    let backup = laptop.path("backup");
    laptop.pipe("busy").await;
    let host = link(&laptop, &hub.url).await;
    let waits = app.work("@ask Kept?", "question").await;
    app.request("@sh echo ran >> \"$SITE/runs\"; test -f once || { touch once; echo > \"$SITE/busy\"; sleep 600; }")
        .await;
    laptop.hear("busy").await;
    host.stop().await;
    copy(&data, &backup);

    let host = link(&laptop, &hub.url).await;
    app.next("T-002", "completed").await;
    app.work("@ask Lost?", "question").await;
    host.stop().await;
    copy(&backup, &data);

    let _host = link(&laptop, &hub.url).await;
    assert_has!(app.next("T-003", "failed").await["text"], "restored from a backup");
    assert_has!(
        app.hear("the notice", |update| update["kind"] == "notice" && update["task"].is_null()).await["text"],
        "restored backup"
    );
    assert_eq!(each(&app.call("host_questions", json!({})).await["questions"], "text"), json!(["Kept?"]));
    app.call("host_answer", json!({ "question": waits["question"], "text": "Yes" })).await;
    app.next("T-001", "completed").await;
    assert_eq!(app.work("New", "completed").await["task"], "T-004");
    assert_eq!((app.state("T-002").await, laptop.read("runs")), (json!("completed"), "ran\nran\n".into()));
}

#[tokio::test]
async fn a_restored_work_log_names_the_requests_that_it_lost() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let team = machine(&site, "team").await;
    let mut app = site.app(&hub);
    let data = team.home.join("data");
    let backup = team.path("backup");
    team.ok(&["agent", "supervisor", "ledger"]).await;
    let request =
        async |app: &tieline_testkit::App, words: &str| app.call("host_request", json!({ "text": words })).await;
    let host = link(&team, &hub.url).await;
    let kept = request(&app, "Kept").await;
    host.stop().await;
    copy(&data, &backup);

    let host = link(&team, &hub.url).await;
    let untaken = request(&app, "Untaken").await;
    let taken = request(&app, "Taken").await;
    team.ok(&["task", "create", text(&taken["request"])]).await;
    app.logged("request_linked").await;
    assert_has!(site.ok(&["doctor"]).await, "no work is done on this computer");
    host.stop().await;
    copy(&backup, &data);
    assert_eq!(team.json(&["task", "create", "Other work"]).await["task_id"], "T-002");

    let _host = link(&team, &hub.url).await;
    let notice = app.logged("log_restored").await;
    let named = [&kept, &untaken, &taken].map(|sent| text(&notice["text"]).contains(text(&sent["request"])));
    assert_eq!(named, [false, true, true]);
    assert_eq!(app.call("host_status", json!({ "request": taken["request"] })).await["request"]["state"], "dropped");
    assert_eq!(request(&app, "Untaken").await["repeat"], false);

    team.ok(&["agent", "supervisor", "builtin"]).await;
    assert_has!(app.logged("log_left").await["text"], text(&kept["request"]));
}

#[tokio::test]
async fn a_restored_hub_catches_up_and_its_old_outbox_doubles_nothing() {
    let site = Site::default();
    let backup = tempfile::tempdir().unwrap();
    let laptop = machine(&site, "laptop").await;
    let data = site.home.join("data");
    let backup = backup.path().join("data");
    let hub = site.start(&["serve", "--port", "0"]).await;
    link(&laptop, &hub.url).await.stop().await;
    let request = site.app(&hub).call("host_request", json!({ "text": "Once" })).await;
    hub.stop().await;
    copy(&data, &backup);
    for _ in 0..2 {
        copy(&backup, &data);
        let hub = site.start(&["serve", "--port", "0"]).await;
        let host = link(&laptop, &hub.url).await;
        let mut app = site.app(&hub);
        app.next("T-001", "completed").await;
        assert_eq!(app.call("host_status", json!({ "request": request["request"] })).await["task"]["id"], "T-001");
        host.stop().await;
        hub.stop().await;
    }
    assert_eq!(laptop.worker_log("T-001").iter().filter(|line| line.contains("Once")).count(), 1);
    assert!(laptop.worker_log("T-002").is_empty());
}

#[tokio::test]
async fn a_hub_goes_on_when_its_own_machine_is_removed() {
    let site = Site::on_sqlite();
    site.repo(&[]).await;
    let start =
        ["-c", r#"exec "$0" up --port 0 --json 2>&1"#, &tieline_testkit::program("tieline").display().to_string()];
    let mut hub = Server::spawn(&mut site.command_of("bash", &start)).ready().await;
    let mut app = site.app(&hub);
    app.work("@permit true", "question").await;
    site.ok(&["token", "revoke", text(&app.call("machines", json!({})).await["machines"][0]["name"])]).await;
    hub.until("The hub goes on without it").await;
    assert_eq!(app.call("host_questions", json!({})).await["questions"], json!([]));
    assert_has!(app.refused("host_followup", json!({ "task": "T-001", "text": "More" })).await, "was removed");

    let laptop = machine(&site, "laptop").await;
    let _host = link(&laptop, &hub.url).await;
    app.work("Work", "completed").await;
    for command in [&["control", "off"][..], &["token", "create", "phone"], &["backup", "hub.backup"]] {
        assert_has!(laptop.refused(command).await, "only takes work from", &hub.url);
    }
    hub.stop().await;
}

/// A host of another version, by hand.
struct OtherVersionHost(tokio_tungstenite::WebSocketStream<tokio_tungstenite::MaybeTlsStream<tokio::net::TcpStream>>);

impl OtherVersionHost {
    async fn dial(hub: &Server, token: &str) -> Self {
        let request =
            ClientRequestBuilder::new(format!("{}/v1/link", hub.url.replacen("http", "ws", 1)).parse().unwrap());
        Self(
            tokio_tungstenite::connect_async(request.with_header("Authorization", format!("Bearer {}", token.trim())))
                .await
                .unwrap()
                .0,
        )
    }

    async fn say(&mut self, message: Value) {
        self.0.send(Message::text(message.to_string())).await.unwrap();
    }

    /// Null once the hub has hung up.
    async fn hear(&mut self) -> Value {
        loop {
            match within("the hub's word", self.0.next()).await {
                Some(Ok(Message::Text(text))) => return serde_json::from_str(&text).unwrap(),
                Some(Ok(_)) => {}
                _ => return Value::Null,
            }
        }
    }

    async fn greet(&mut self, version: u32) -> Value {
        let profile = json!({ "os": "linux", "version": "0.0.1", "repos": [], "workers": [] });
        self.say(json!({ "type": "hello", "version": version, "profile": profile })).await;
        self.hear().await
    }
}

#[tokio::test]
async fn an_older_host_gets_only_what_it_knows_and_a_late_greeting_displaces_nobody() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let token = site.ok(&["token", "create", "old", "--scope", "machine"]).await;
    let app = site.app(&hub);
    assert_has!(OtherVersionHost::dial(&hub, &token).await.greet(2).await["reason"], "upgrade tieline on the hub");
    let mut stalled = OtherVersionHost::dial(&hub, &token).await;
    let mut old = OtherVersionHost::dial(&hub, &token).await;
    assert_eq!(old.greet(1).await["type"], "welcome");
    assert_eq!(stalled.greet(1).await, Value::Null);

    let at = "2026-01-01T00:00:00Z";
    let id = "hr_0000";
    let mut task = json!({ "id": "T-001", "state": "running", "title": "Old", "request": id, "repo": "", "project": "", "priority": "normal", "created": at, "updated": at });
    old.say(json!({ "type": "events", "events": [{ "id": 1, "at": at, "kind": "progress", "text": "Hello", "task": task }] })).await;
    assert_eq!(app.clone().next("T-001", "progress").await["text"], "Hello");
    assert_has!(app.refused("host_diff", json!({ "task": "T-001", "only_new": true })).await, "too old to show only");
    assert_has!(app.refused("host_discard", json!({ "task": "T-001" })).await, "too old to discard a task; upgrade it");

    // What a newer host may say does not end the link either.
    task["state"] = "from_the_future".into();
    old.say(json!({ "type": "from_the_future" })).await;
    old.say(json!({ "type": "trouble", "message": { "from": "the future" } })).await;
    let event =
        json!({ "id": 2, "at": at, "kind": "notice", "type": "from_the_future", "text": "is away", "task": task });
    old.say(json!({ "type": "events", "events": [event] })).await;
    let notice = app.clone().next("T-001", "notice").await;
    assert_eq!([&notice["text"], &notice["state"]], ["is away", "running"]);
    let asking =
        tokio::spawn(async move { app.call("host_followup", json!({ "task": "T-001", "text": "More" })).await });
    assert_eq!(old.hear().await["order"]["kind"], "followup");
    asking.abort();
}

#[tokio::test]
async fn a_send_from_a_newer_hub_is_refused_and_holds_up_no_other() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let laptop = machine(&site, "laptop").await;
    let mut app = site.app(&hub);
    link(&laptop, &hub.url).await.stop().await;
    let odd = app.call("host_request", json!({ "text": "One" })).await;
    site.sql("UPDATE sends SET outgoing = '{\"kind\": \"teleport\"}'").await;
    let _host = link(&laptop, &hub.url).await;
    assert_eq!(app.work("Two", "completed").await["task"], "T-001");
    assert_has!(app.call("host_status", json!({ "request": odd["request"] })).await["request"]["reason"], "too old");
}
