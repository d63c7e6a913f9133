//! Accounts: inviting, disabling, and quotas.

use serde_json::json;
use tieline_testkit::{App, FakeHost, Owner, Server, Site, assert_has, within};

use crate::{each, text};

/// A new account, as its owner.
pub async fn member(site: &Site, hub: &Server, name: &str) -> App {
    App::new(&hub.url, &site.ok(&["account", "add", name, "--token"]).await)
}

pub async fn wire(owner: &App, name: &str) -> FakeHost {
    FakeHost::dial(&owner.url, &owner.grant(name, "machine").await.token).await.unwrap()
}

#[tokio::test]
async fn a_member_is_invited_shut_out_and_let_in_again() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let link = site.ok(&["account", "add", "Dev", "--email", " Dev@Example.com"]).await;
    assert_has!(
        site.refused(&["account", "add", "other", "--email", "dev@example.com"]).await,
        "an account has that name or email"
    );
    assert_has!(site.refused(&["account", "add", "other", "--email", "dev"]).await, "is not an email address");
    assert_has!(site.refused(&["account", "disable", "operator"]).await, "always on");
    assert_has!(site.refused(&["account", "invite", "nobody"]).await, "tieline account list");

    let browser = Owner::by_link(&hub.url, &link).await;
    let reused = Owner::signed_out(&hub.url).post("/open", &[("link", &link)]).send().await;
    assert_eq!(reused.unwrap().status(), 401);
    assert_has!(browser.page("/audit").await, "operator", "invitation.create");
    assert!(!browser.page("/").await.contains("/mailbox"), "a member has no mailbox");
    let made = browser.act("token_create", &[("name", "laptop"), ("scope", "owner")]).await;
    let owner = App::new(&hub.url, text(&made["offer"]).split("pre>").nth(1).unwrap().trim_end_matches("</"));
    let mut machine = wire(&owner, "box").await;
    machine.tell(1, &["progress"], "Begun").await;
    let cursor = owner.call("host_updates", json!({ "wait": 30 })).await["cursor"].take();
    let hook = owner.operate("webhook_add", json!({ "name": "ci" })).await.1;

    let waiting = owner.operate("host_updates", json!({ "cursor": cursor, "wait": 50 }));
    let ((status, _), _) = tokio::join!(waiting, site.ok(&["account", "disable", "dev"]));
    assert!(matches!(status, 401 | 403), "a wait ends with its account, and this got {status}");
    assert_has!(within("the link's end", machine.next()).await.unwrap(), "account was disabled");
    assert_eq!(browser.get("/tasks").send().await.unwrap().status(), 401);
    assert_eq!(
        owner
            .post(&format!("/hooks/{}", text(&hook["url"]).rsplit('/').next().unwrap()))
            .send()
            .await
            .unwrap()
            .status(),
        404
    );
    let listed = site.json(&["account", "list", "--json"]).await;
    assert_eq!(
        (each(&listed["accounts"], "disabled"), &listed["accounts"][1]["email"]),
        (json!([false, true]), &json!("dev@example.com"))
    );

    site.ok(&["account", "enable", "dev"]).await;
    assert_has!(browser.page("/tasks").await, "Begun");
    assert_eq!(owner.state("T-001").await, "running");
}

#[tokio::test]
async fn an_account_is_held_to_its_quotas_and_others_are_not() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let greedy = member(&site, &hub, "greedy").await;
    let other = member(&site, &hub, "other").await;
    let set = async |quota: &str| site.ok(&["account", "set", "greedy", quota]).await;
    for quota in ["--machines=1", "--tokens=3", "--queued=2", "--attachment-megabytes=1"] {
        assert_has!(set(quota).await, &quota[2..]);
    }
    let race = async |name: &str, arguments: &dyn Fn(usize) -> serde_json::Value| {
        let calls = futures::future::join_all((0..6).map(|number| greedy.operate(name, arguments(number)))).await;
        let (made, refused): (Vec<_>, Vec<_>) = calls.into_iter().partition(|(status, _)| *status == 200);
        for (_, refusal) in refused.iter() {
            assert_has!(refusal, "quota of", "operator");
        }
        made.len()
    };

    // Three of 400 kB, of which the oldest has to make room.
    let mut machine = wire(&greedy, "box").await;
    let blobs = ["AAAA", "BBBB", "CCCC"].map(|letters| letters.repeat(400_000 / 3));
    for (task, data) in (1..).zip(&blobs) {
        machine
            .send(json!({ "type": "attachment", "media_type": "application/octet-stream", "data": data }))
            .await
            .unwrap();
        machine.tell(task, &["completed"], "Done").await;
        greedy.clone().next(&format!("T-{task:03}"), "completed").await;
    }
    for (data, expected) in blobs.iter().zip([404, 200, 200]) {
        let id =
            tieline_core::Attachment::id_of(&base64::Engine::decode(&base64::prelude::BASE64_STANDARD, data).unwrap());
        assert_eq!(greedy.operate("host_attachment", json!({ "id": id })).await.0, expected);
    }
    drop(machine);
    assert_eq!(race("token_create", &|number| json!({ "name": format!("m{number}"), "scope": "machine" })).await, 0);
    assert_eq!(race("token_create", &|number| json!({ "name": format!("t{number}"), "scope": "app" })).await, 2);
    assert_eq!(race("webhook_add", &|number| json!({ "name": format!("h{number}") })).await, 3);
    assert_eq!(race("host_request", &|number| json!({ "text": format!("Job {number}") })).await, 2);

    for (quota, calls) in [("--calls-at-once=0", 1), ("--calls-per-second=1", 200)] {
        set("--calls-at-once=100").await;
        set(quota).await;
        let flood = futures::future::join_all((0..calls).map(|_| greedy.operate("host_status", json!({})))).await;
        assert!(flood.iter().filter(|(status, _)| *status == 429).count() > calls / 2, "{quota}");
        assert_eq!(other.operate("host_status", json!({})).await.0, 200);
    }
}

#[tokio::test]
async fn a_new_account_has_the_stated_quotas_and_its_floods_are_logged() {
    let site = Site::on_sqlite();
    std::fs::create_dir(&site.home).unwrap();
    std::fs::write(site.home.join("config.toml"), "rate_per_second = 100000").unwrap();
    let mut serve = site.command(&["serve", "--port", "0", "--json"]);
    let log = site.path("log");
    serve.env("TIELINE_LOG_FORMAT", "json").stderr(std::fs::File::create(log).unwrap());
    let hub = Server::spawn(&mut serve).ready().await;
    let owner = member(&site, &hub, "dev").await;
    drop(wire(&owner, "box").await);

    // It has one machine and one token already.
    for (operation, scope, used, quota) in
        [("token_create", "machine", 1, 50), ("token_create", "app", 1, 200), ("host_request", "", 0, 1000)]
    {
        for number in used..=quota {
            let name = format!("{scope}{number}");
            let arguments =
                if scope.is_empty() { json!({ "text": name }) } else { json!({ "name": name, "scope": scope }) };
            let (status, answer) = owner.operate(operation, arguments).await;
            assert_eq!(status == 200, number < quota, "{name}: {answer}");
        }
    }

    let waits = (0..101).map(|_| Box::pin(owner.operate("host_updates", json!({ "wait": 50 }))));
    assert_eq!(futures::future::select_all(waits).await.0.0, 429);
    let log = site.read("log");
    assert_has!(log.lines().find(|line| line.contains(r#""status":429"#)).unwrap(), r#""account":2"#);

    assert_has!(site.run(&["account", "invite", "dev"]).await.stderr, "opens only on this machine", "--public-url");
    hub.stop().await;
    let log = site.read("log");
    let message = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["message"].take();
    let messages: Vec<_> = log.lines().map(message).collect();
    assert_has!(messages[0], "listening on http");
    assert_eq!(messages.last().unwrap(), "stopped");
}

#[tokio::test]
async fn a_member_cannot_aim_the_hub_at_its_own_network() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let owner = member(&site, &hub, "dev").await;
    let email = json!({ "kind": "email", "to": "a@example.com", "from": "a@example.com", "smtp": hub.url.replace("http", "smtp") });
    for channel in [json!({ "kind": "ntfy", "url": format!("{}/topic", hub.url.replace("http", "https")) }), email] {
        assert_has!(owner.operate("notify_add", json!({ "name": "it", "channel": channel })).await.1, "trusted_hosts");
    }
    assert_has!(owner.refused("mailbox_send", json!({ "text": "Hello" })).await, "only its operator");
}
