//! What the owner has around chat apps: code mode, agent control, the audit log, masking and tunnels.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tieline_testkit::{App, CommandOutput, Site, assert_has, is_alive};

use crate::{Rig, list, text};

async fn in_code_mode(app: &App, method: &str, params: Value) -> Value {
    let request = app.post("/mcp/code").json(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
    request.send().await.unwrap().json::<Value>().await.unwrap()["result"].take()
}

#[tokio::test]
async fn code_mode_reaches_every_tool_and_its_read_call_never_writes() {
    let mut rig = Rig::new(&[]).await;
    let app = rig.app.clone();
    insta::assert_snapshot!("code_mode", format!("{:#}", in_code_mode(&app, "tools/list", json!({})).await["tools"]));
    let call = async |name: &str, arguments| {
        in_code_mode(&app, "tools/call", json!({ "name": format!("bridge__{name}"), "arguments": arguments })).await
    };
    let found = call("search", json!({ "query": "cancel a task" })).await["structuredContent"]["tools"].take();
    let all = app.rpc("tools/list", json!({})).await.unwrap()["result"]["tools"].take();
    assert_eq!((&found[0]["tool"], list(&found).len()), (&json!("bridge__host_cancel"), list(&all).len()));

    for tool in list(&all) {
        assert_eq!(
            call("describe", json!({ "tool": tool["name"] })).await["structuredContent"]["arguments"],
            tool["inputSchema"]
        );
        let read = call("execute", json!({ "tool": tool["name"], "arguments": { "text": "Sneak" } })).await;
        assert_eq!(
            text(&read["content"][0]["text"]).contains("bridge__execute_write"),
            tool["annotations"]["readOnlyHint"] == false,
            "{read}"
        );
    }
    let log = rig.site.ok(&["audit"]).await;
    assert!(log.contains("host.request") && log.lines().all(|line| line.ends_with("refused")), "{log}");
    for owners in ["decide", "control_set", "token_create"] {
        assert_has!(
            text(&call("execute_write", json!({ "tool": owners })).await["content"][0]["text"]),
            "no tool is named"
        );
    }
    let sent = call("execute_write", json!({ "tool": "host_request", "arguments": { "text": "@say Hello" } })).await;
    rig.app.next(text(&sent["structuredContent"]["task"]), "completed").await;
    let status = call("execute", json!({ "tool": "bridge__host_status", "arguments": { "task": "T-001" } })).await;
    assert_eq!(status["structuredContent"]["task"]["state"], "completed");
}

#[tokio::test]
async fn any_app_turns_agent_control_off_and_only_the_owner_on() {
    let mut rig = Rig::new(&[]).await;
    let (waiting, _) =
        tokio::join!(rig.app.refused("host_updates", json!({ "wait": 50 })), rig.app.call("settings_off", json!({})));
    assert_has!(waiting, "agent control is off");
    rig.crash().await;

    let [chat_with_the_owners_token, dot] =
        ["owner.token", "token"].map(|file| App::new(&rig.server.url, &rig.site.token(file)));
    for app in [&rig.app, &chat_with_the_owners_token] {
        assert_has!(app.refused("host_request", json!({ "text": "Work" })).await, "tieline control on");
    }
    for request in [
        rig.app.post("/v1/call/control_set").json(&json!({ "on": true })),
        dot.post("/v1/messages").json(&json!({ "text": "Hello" })),
    ] {
        assert_eq!(request.send().await.unwrap().status(), 403);
    }
    assert_has!(rig.site.ok(&["host", "request", "@say Mine"]).await, "T-001");
    assert_has!(rig.site.ok(&["control"]).await, "is off");
    rig.site.ok(&["control", "on"]).await;
    rig.app.next("T-001", "completed").await;
}

#[tokio::test]
async fn the_audit_log_says_who_did_what_to_which_task_and_never_the_text() {
    let mut rig = Rig::on(Site::on_postgres().await, &[]).await;
    let asked = rig.app.work("Private\n@ask Private?", "question").await;
    rig.app.call("host_answer", json!({ "question": asked["question"], "text": "@permit echo private" })).await;
    let prompt = rig.app.next("T-001", "question").await;
    rig.site.ok(&["approve", text(&prompt["question"])]).await;
    rig.app
        .refused("host_followup", json!({ "task": "private words", "text": "Private", "machine": "private words" }))
        .await;
    rig.app.followup("T-001", "Private").await;
    rig.site.ok(&["token", "create", "phone"]).await;

    let log = rig.site.ok(&["audit"]).await;
    let rows: Vec<_> = log
        .lines()
        .rev()
        .map(|line| line.split_once('\t').unwrap().1.replace(text(&asked["machine"]), "HERE").replace('\t', " "))
        .collect();
    let expected = [
        "local-app host.request T-001 HERE - ok",
        "local-app host.answer T-001 HERE - ok",
        "owner decide T-001 HERE allow=true ok",
        "local-app host.followup - - - refused",
        "local-app host.followup T-001 HERE - ok",
        "owner token.create - - phone ok",
    ];
    assert_eq!(rows, expected);
    assert!(!rig.site.ok(&["audit", "--json"]).await.to_lowercase().contains("private"));
    assert_eq!(rig.app.post("/v1/call/audit").json(&json!({})).send().await.unwrap().status(), 403);
}

#[tokio::test]
async fn a_stored_secret_is_masked_by_the_host_and_by_the_hub_each_alone() {
    const VALUE: &str = "plain old words 42";
    let hubs = Site::default();
    let hosts = Site::default();
    let hub = hubs.start(&["serve", "--port", "0"]).await;
    hosts.repo(&["--check", "cat notes"]).await;
    std::fs::write(hosts.home.join("machine.token"), hubs.ok(&["token", "create", "box", "--scope", "machine"]).await)
        .unwrap();
    let mut host = hosts.spawn(&["agent", "run", "--hub", &hub.url]);
    host.line().await;
    let mut app = hubs.app(&hub);

    for (site, name) in [(&hubs, "ON_HUB"), (&hosts, "ON_HOST")] {
        assert_eq!(CommandOutput::of(&mut site.command(&["secret", "set", name]), VALUE.as_bytes()).await.code, 0);
        let asked = app.work(&format!("{name}\n@ask Use {VALUE}?"), "question").await;
        let work =
            format!("@sh echo {VALUE} > notes; echo COLOUR=blue | tee .env.local .env.example\n@say I used {VALUE}.");
        app.call("host_answer", json!({ "question": asked["question"], "text": work })).await;
        let done = app.next(text(&asked["task"]), "completed").await;
        let diff = app.call("host_diff", json!({ "task": asked["task"] })).await["diff"].take();
        for shown in [&asked["text"], &done["text"], &done["evidence"]["check"]["output"], &diff] {
            assert!(text(shown).contains(&format!("[redacted {name}]")) && !text(shown).contains(VALUE), "{shown}");
        }
        assert_has!(text(&diff), ".env.example\n@@ -0,0 +1 @@\n+COLOUR=blue\n");
        assert_has!(text(&diff), ".env.local\n@@ -0,0 +1 @@\n+COLOUR=[masked]\n");
        assert_eq!(text(&done["evidence"]["commit"]).len(), 40);
        site.ok(&["secret", "rm", name]).await;
    }
}

/// A site with a stand-in for a tunnel program, which says what the real one does.
fn with_tunnel(program: &str, script: &str) -> Site {
    let mut site = Site::on_sqlite();
    std::fs::write(site.path(program), format!("#!/bin/sh\necho \"$@\" > \"$SITE/arguments\"\n{script}")).unwrap();
    std::fs::set_permissions(site.path(program), PermissionsExt::from_mode(0o755)).unwrap();
    site.env.push(("PATH", std::env::join_paths([site.path(""), "/usr/bin".into(), "/bin".into()]).unwrap()));
    site
}

#[tokio::test]
async fn a_tunnel_is_started_watched_and_ended_with_the_hub() {
    let script = r#"echo run >> "$SITE/runs"
        settings=~/.cloudflared/config.yml; [ "$2" != --config ] || settings=$3
        if grep -q ingress "$settings" || [ ! -s "$settings" ]; then echo "ERR Every request goes by $settings" >&2; exit 1; fi
        echo "INF See https://www.cloudflare.com/website-terms/ and https://api.trycloudflare.com" >&2
        echo "INF |  https://run-$(grep -c run "$SITE/runs").trycloudflare.com   |" >&2
        echo $$ > "$SITE/pid"; exec sleep 600"#;
    let site = with_tunnel("cloudflared", script);
    crate::write(&site, ".cloudflared/config.yml", "ingress:\n  - service: http_status:404\n");
    site.pipe("pid").await;
    let hub = site.start(&["serve", "--port", "0", "--tunnel", "cloudflared"]).await;
    assert_eq!(hub.announced["public_url"], "https://run-1.trycloudflare.com");
    assert_has!(site.read("arguments"), &format!(" --no-autoupdate --url {}\n", hub.url));
    let through = async |host: &str| {
        let request = App::new(&hub.url, "").http.post(format!("{}/mcp", hub.url)).header("host", host);
        request.send().await.unwrap().headers().get("www-authenticate").map(|value| value.to_str().unwrap().to_owned())
    };
    assert_has!(through("run-1.trycloudflare.com").await.unwrap(), "\"https://run-1.trycloudflare.com/.well-known/");

    CommandOutput::of(&mut site.command_of("kill", &[&site.hear("pid").await]), b"").await;
    let second = site.hear("pid").await;
    // Its line and its pid come by different ways.
    while through("run-2.trycloudflare.com").await.is_none() {}
    assert_eq!(through("run-1.trycloudflare.com").await, None);
    hub.kill().await;
    CommandOutput::of(&mut site.command_of("flock", &["home/run/tunnel.lock", "true"]), b"").await;
    assert!(!is_alive(&second));
}

#[tokio::test]
async fn there_is_no_public_address_unless_one_is_asked_for_and_works() {
    let site = with_tunnel(
        "tailscale",
        "test \"$TAILSCALE_BE_CLI\" = 1 || exec echo 'The Tailscale GUI failed to start'\n\
         test -e \"$SITE/on\" || { echo 'Funnel is not enabled on your tailnet.'; exit 1; }\necho https://box.tail1.ts.net/; exec sleep 600",
    );
    let hub = site.up().await;
    assert!(hub.announced.get("public_url").is_none() && !site.path("arguments").exists());
    hub.stop().await;
    let refusal = async |flag, value| site.refused(&["up", "--port", "0", flag, value]).await;
    assert_has!(
        refusal("--tunnel", "tailscale").await,
        "Funnel is not enabled on your tailnet.\ntieline: tailscale gave no address"
    );
    assert_has!(refusal("--public-url", "http://tieline.example.com").await, "is https");
    std::fs::write(site.path("on"), "").unwrap();
    // As on a Mac.
    std::fs::create_dir_all(site.path("Applications/Tailscale.app/Contents/MacOS")).unwrap();
    std::fs::rename(site.path("tailscale"), site.path("Applications/Tailscale.app/Contents/MacOS/Tailscale")).unwrap();
    let hub = site.start(&["up", "--port", "0", "--tunnel", "tailscale"]).await;
    assert_has!(site.ok(&["open"]).await, "https://box.tail1.ts.net/open#");
    assert_has!(site.ok(&["open", "--local"]).await, &format!("{}/open#", hub.url));
}
