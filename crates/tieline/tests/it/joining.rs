//! Joining a hub by a link and a code: a machine with its service, and an agent's own computer.

use serde_json::{Value, json};
use tieline_testkit::{App, CommandOutput, Server, Site, assert_has};

use crate::{each, machines, send_for_json, text};

/// Starts a command that joins, and returns it with the code that it shows.
async fn ask(site: &Site, command: &[&str]) -> (Server, String) {
    let mut asking = site.spawn(command);
    let link = asking.line().await;
    (asking, link.split_once("/device?user_code=").unwrap().1.into())
}

async fn form(hub: &Server, path: &str, body: String) -> Value {
    let request = App::new(&hub.url, "").http.post(format!("{}{path}", hub.url));
    send_for_json(request.header("content-type", "application/x-www-form-urlencoded").body(body)).await
}

#[tokio::test]
async fn a_machine_joins_once_and_keeps_its_name() {
    let site = Site::on_postgres().await;
    let laptop = Site::default();
    let twin = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    laptop.repo(&[]).await;
    assert_has!(laptop.refused(&["agent", "on", "--foreground"]).await, "--hub");
    assert_has!(laptop.refused(&["agent", "on", "--foreground", "--hub", "http://hub.invalid"]).await, "use https");
    let on = ["agent", "on", "--foreground", "--hub", &hub.url, "--name", "Laptop"];
    let (mut denied, code) = ask(&laptop, &on).await;
    site.ok(&["deny", &code]).await;
    assert_eq!(denied.exit_code().await, Some(1));
    assert_has!(site.refused(&["approve", &code]).await, "no computer is waiting");

    let (mut host, code) = ask(&laptop, &on).await;
    assert_has!(site.ok(&["approve", &code.to_lowercase().replace('-', " ")]).await, "laptop joins as a machine");
    assert_has!(host.line().await, "Linked to", "as laptop");
    site.app(&hub).work("Work", "completed").await;
    assert_has!(laptop.ok(&["agent", "status"]).await, "machine: laptop", "link: up", "service: not installed");
    assert_has!(laptop.refused(&["agent", "off"]).await, "already running");
    assert_has!(laptop.refused(&["host", "status"]).await, "only takes work from");

    let (mut second, code) = ask(&twin, &on).await;
    assert_has!(site.refused(&["approve", &code]).await, "the name laptop is in use");
    assert_eq!(second.exit_code().await, Some(1));

    host.stop().await;
    let mut host = laptop.spawn(&["agent", "on", "--foreground"]);
    assert_has!(host.line().await, "Linked to");
    site.ok(&["token", "revoke", "laptop"]).await;
    assert_eq!(host.exit_code().await, Some(1));
    let status = laptop.run(&["agent", "status"]).await;
    assert!(status.code == 1 && status.stdout.contains("revoked"), "{status:?}");
    ask(&laptop, &["agent", "on", "--foreground"]).await;
}

#[tokio::test]
async fn the_device_flow_gives_one_token_and_only_for_a_computer() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    for bad_form in ["scope=owner&name=x", "scope=app&name=x", "scope=machine", "scope=machine&name=<b>"] {
        assert_eq!(
            form(&hub, "/device_authorization", bad_form.into()).await["error"],
            "invalid_request",
            "{bad_form}"
        );
    }
    let start = async |name: &str| form(&hub, "/device_authorization", format!("scope=machine&name={name}")).await;
    let grant = "grant_type=urn:ietf:params:oauth:grant-type:device_code";
    let collect = async |offer: &Value| {
        form(&hub, "/token", format!("{grant}&device_code={}", text(&offer["device_code"]))).await
    };
    let offer = start("box").await;
    assert_eq!(collect(&offer).await["error"], "authorization_pending");
    assert_eq!(collect(&json!({ "device_code": offer["user_code"] })).await["error"], "invalid_grant");
    let as_app =
        site.app(&hub).post("/v1/call/join_decide").json(&json!({ "code": offer["user_code"], "allow": true }));
    assert_eq!(as_app.send().await.unwrap().status(), 403);
    site.ok(&["approve", text(&offer["user_code"])]).await;
    assert_eq!(collect(&offer).await["scope"], "machine");
    assert_eq!(collect(&offer).await["error"], "invalid_grant");

    assert_has!(site.refused(&["approve", text(&start("owner").await["user_code"])]).await, "in use");
    let late = start("late").await;
    site.sql("UPDATE joins SET expires_at = 1").await;
    assert_eq!(collect(&late).await["error"], "expired_token");
    assert_has!(site.refused(&["approve", text(&late["user_code"])]).await, "no computer is waiting");
}

/// Runs the unit's command with the unit's variables and no others, as systemd would.
const SYSTEMCTL: &str = r#"
shift; echo "$1" >> "$SITE/systemctl.log"
unit="$HOME/.config/systemd/user/${*: -1}.service"
case $1 in
    restart) (eval "exec env -i SITE=\"\$SITE\" $(sed -n 's/^Environment=//p' "$unit" | tr '\n' ' ') $(sed -n 's/^ExecStart=//p' "$unit")") > /dev/null 2>&1 &
        echo $! > "$SITE/service.pid" ;;
    disable) kill "$(cat "$SITE/service.pid")"; tail --pid "$(cat "$SITE/service.pid")" --follow --sleep-interval 0.05 /dev/null ;;
    show) echo active ;;
esac"#;

#[tokio::test]
async fn the_service_runs_workers_with_the_path_that_they_need() {
    let site = Site::default();
    let mut laptop = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let repo = laptop.repo(&[]).await;
    laptop.script("systemctl", "echo 'Failed to connect to bus' >&2; exit 1").await;
    assert_has!(laptop.refused(&["agent", "on", "--hub", &hub.url]).await, "--foreground", "Failed to connect to bus");

    laptop.script("systemctl", SYSTEMCTL).await;
    assert_has!(laptop.refused(&["agent", "on", "--hub", &hub.url, "--env", "MODEL_KEY"]).await, "export it first");
    laptop.env.push(("MODEL_KEY", "a dummy key".into()));
    let (mut on, code) =
        ask(&laptop, &["agent", "on", "--hub", &hub.url, "--name", "laptop", "--env", "MODEL_KEY"]).await;
    site.ok(&["approve", &code]).await;
    assert_has!(on.line().await, "running as a service");
    laptop.ok(&["agent", "off"]).await;
    laptop.env.retain(|(name, _)| *name != "MODEL_KEY");
    laptop.env.push(("OPENAI_API_KEY", "another dummy".into()));
    assert_has!(laptop.run(&["agent", "on"]).await.stderr, "tieline agent on --env OPENAI_API_KEY");
    let variables = std::fs::read_to_string(format!("/proc/{}/environ", laptop.read("service.pid").trim())).unwrap();
    assert!(variables.contains("MODEL_KEY=a dummy key\0") && !variables.contains("OPENAI"));
    let unit = std::fs::read_dir(laptop.path(".config/systemd/user")).unwrap().next().unwrap().unwrap().path();
    let verified =
        CommandOutput::of(&mut laptop.command_of("systemd-analyze", &["verify", unit.to_str().unwrap()]), b"").await;
    assert!(verified.code == 0 && !verified.stderr.contains("tieline"), "{verified:?}");

    // A worker that is added later, whose interpreter is on that shell's PATH alone.
    std::fs::create_dir(laptop.path("later")).unwrap();
    std::os::unix::fs::symlink(tieline_testkit::program("scripted-worker"), laptop.path("later/runtime")).unwrap();
    laptop.script("agent", "exec runtime").await;
    let mut add = laptop.command(&["agent", "worker", "add", "late", "--", "bin/agent"]);
    assert_eq!(CommandOutput::of(add.env("PATH", laptop.path("later")), b"").await.code, 0);
    laptop.ok(&["agent", "allow", repo.arg(), "--worker", "late", "--writable", ""]).await;
    site.app(&hub).work("Work", "completed").await;
    assert_eq!(laptop.json(&["agent", "status", "--json"]).await["service"], "active");

    laptop.ok(&["agent", "off"]).await;
    assert!(!unit.exists() && !tieline_testkit::is_alive(&laptop.read("service.pid")));
    assert_has!(
        laptop.read("systemctl.log"),
        "daemon-reload\nenable\nreset-failed\nrestart\n",
        "disable\ndaemon-reload\n"
    );
    assert_has!(laptop.ok(&["agent", "off"]).await, "already off");
}

#[tokio::test]
async fn an_agent_computer_reaches_only_work_ledgers_for_seven_days() {
    let site = Site::default();
    let dot = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let desk = machines::machine(&site, "desk").await;
    let team = machines::machine(&site, "team").await;
    let _desk_host = machines::link(&desk, &hub.url).await;
    let team_host = machines::link(&team, &hub.url).await;
    let mut app = site.app(&hub);
    app.call("host_request", json!({ "text": "Private", "machine": "team" })).await;
    app.next("T-001", "completed").await;
    app.call("host_request", json!({ "text": "@ask Private?", "machine": "desk" })).await;
    let private = app.next("T-001", "question").await;

    let setup = ["setup", "--agent-vm", "--name", "dot", "--no-vault", "--hub", &hub.url];
    let (mut asking, code) = ask(&dot, &setup).await;
    assert_has!(site.ok(&["approve", &code]).await, "an agent computer");
    assert_eq!(asking.exit_code().await, Some(0));
    assert_has!(dot.refused(&["host", "request", "Work"]).await, "work ledger");
    team.ok(&["agent", "supervisor", "ledger"]).await;
    let request = dot.json(&["host", "request", "Work", "--json"]).await;
    assert_eq!(request["machine"], "team");
    assert_has!(app.logged("dev_request").await["text"], "Source: dot via tieline");

    for command in [
        &["request", "Work", "--machine", "desk"][..],
        &["followup", "T-001", "More"],
        &["status", "T-001"],
        &["answer", text(&private["question"]), "Yes"],
    ] {
        let refusal = dot.refused(&[&["host"], command].concat()).await;
        assert!(refusal.contains("an agent computer reaches no other") && !refusal.contains("desk"), "{refusal}");
    }
    for command in [
        &["host", "machines"][..],
        &["host", "cancel", "T-001"],
        &["host", "diff", "T-001"],
        &["host", "delivered", "1"],
        &["approve", "1"],
    ] {
        assert_has!(dot.refused(command).await, "scope agent-vm");
    }
    for command in [&["status"][..], &["questions"], &["updates", "--cursor", "0", "--kinds", "all"]] {
        assert!(!dot.ok(&[&["host"], command].concat()).await.contains("Private"), "{command:?}");
    }
    let saved: Value = serde_json::from_str(&dot.read("home/agent-vm.json")).unwrap();
    let by_hand = App::new(&hub.url, text(&saved["token"]));
    assert_has!(by_hand.rpc("events/list", json!({})).await.unwrap()["error"]["message"], "agent-vm");
    assert_has!(by_hand.refused("mailbox_send", json!({ "text": "Hello" })).await, "agent-vm");
    assert_eq!(by_hand.get("/v1/messages").send().await.unwrap().status(), 403);

    // The hub last knew it as a ledger, so only the machine can turn this one away.
    team_host.stop().await;
    let queued = dot.json(&["host", "request", "Sneak in", "--json"]).await;
    team.ok(&["agent", "supervisor", "builtin"]).await;
    let _team_host = machines::link(&team, &hub.url).await;
    app.call("host_request", json!({ "text": "After it", "machine": "team" })).await;
    let receipts = dot.json(&["host", "receipts", "--json"]).await["receipts"].take();
    assert_eq!((each(&receipts, "state"), &receipts[0]["id"]), (json!(["refused", "recorded"]), &queued["request"]));
    assert_has!(receipts[0]["reason"], "not the work ledger");

    assert_has!(site.ok(&["token", "list"]).await, "dot\tagent-vm", "\tuntil ");
    site.sql("UPDATE credentials SET created_at = created_at - 7 * 86400000 + 600000").await;
    dot.ok(&["host", "receipts"]).await;
    site.sql("UPDATE credentials SET created_at = created_at - 600000").await;
    assert_has!(dot.refused(&["host", "receipts"]).await, "seven days are over");
    let (mut again, code) = ask(&dot, &["setup", "--agent-vm"]).await;
    assert_has!(site.ok(&["approve", &code]).await, "in place of the earlier one");
    assert_eq!(again.exit_code().await, Some(0));
    assert_has!(dot.ok(&["host", "receipts"]).await, text(&request["request"]));
}

#[tokio::test]
async fn a_machine_past_the_quota_is_turned_away_at_once() {
    let site = Site::default();
    let laptop = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let member = crate::accounts::member(&site, &hub, "dev").await;
    site.ok(&["account", "set", "dev", "--machines=0"]).await;
    let (mut asking, code) = ask(&laptop, &["agent", "on", "--foreground", "--hub", &hub.url]).await;
    assert_has!(
        member.operate("join_decide", json!({ "code": code, "allow": true })).await.1["error"],
        "quota of 0 machines"
    );
    assert_eq!(asking.exit_code().await, Some(1));
}
