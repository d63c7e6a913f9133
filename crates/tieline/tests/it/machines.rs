//! The link: a hub and hosts that run apart, and come and go.

use serde_json::json;
use tieline_testkit::{Ran, Server, Site, assert_has};

use crate::{Rig, each, text};

/// A machine with a repository and its own token for `hub`.
async fn machine(hub: &Site, name: &str) -> Site {
    let site = Site::default();
    site.repo(&[]).await;
    std::fs::write(site.home.join("machine.token"), hub.ok(&["token", "create", name, "--scope", "machine"]).await)
        .unwrap();
    site
}

async fn link(machine: &Site, hub: &Server) -> Server {
    let mut host = machine.spawn(&["agent", "run", "--hub", &hub.url]);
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
    let host = link(&laptop, &hub).await;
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

    let _host = link(&laptop, &hub).await;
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
    let (desk, laptop) = (machine(&site, "desk").await, machine(&site, "Laptop").await);
    let (_desk_host, mut laptop_host) = (link(&desk, &hub).await, link(&laptop, &hub).await);
    let mut app = site.app(&hub);
    assert_has!(app.refused("host_request", json!({ "text": "Work" })).await, "say which machine", "desk, laptop");
    for machine in ["desk", "LAPTOP"] {
        assert_eq!(app.call("host_request", json!({ "text": "Work", "machine": machine })).await["task"], "T-001");
        app.next("T-001", "completed").await;
    }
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
    let as_app = Ran::of(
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
