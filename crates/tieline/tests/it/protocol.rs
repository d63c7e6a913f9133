//! The MCP endpoint and what guards it.

use serde_json::{Value, json};
use tieline_testkit::{App, Site, assert_has};

use crate::{each, list};

fn ping() -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" })
}

#[tokio::test]
async fn the_tools_are_what_was_promised() {
    let site = Site::default();
    let server = site.up().await;
    let tools = site.app(&server).rpc("tools/list", json!({})).await.unwrap()["result"]["tools"].take();
    for tool in list(&tools) {
        assert_eq!(tool["inputSchema"]["type"], "object");
    }
    insta::assert_snapshot!("tools", format!("{tools:#}"));
}

#[tokio::test]
async fn each_protocol_version_gets_plain_json_and_no_session() {
    let site = Site::default();
    let server = site.up().await;
    let app = site.app(&server);
    for version in ["2025-03-26", "2025-06-18", "2025-11-25"] {
        let params =
            json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
        let hello = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params });
        let response = app.post("/mcp").json(&hello).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "application/json");
        assert!(!response.headers().contains_key("mcp-session-id"));
        assert_eq!(response.json::<Value>().await.unwrap()["result"]["protocolVersion"], version);
    }
    assert_eq!(app.get("/mcp").send().await.unwrap().status(), 405);

    let status =
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": { "name": "bridge__host_status" } });
    let batch = json!([ping(), { "jsonrpc": "2.0", "method": "notifications/initialized" }, status, 5]);
    let answers: Value = app.post("/mcp").json(&batch).send().await.unwrap().json().await.unwrap();
    assert_eq!(
        (each(&answers, "id"), &answers[1]["result"]["structuredContent"]),
        (json!([1, 2, null]), &json!({ "tasks": [] }))
    );
    let too_late = app.post("/mcp").header("mcp-protocol-version", "2025-06-18").json(&batch).send().await.unwrap();
    assert!(too_late.status().is_client_error());
}

#[tokio::test]
async fn a_call_needs_a_live_token_of_the_right_scope() {
    let site = Site::on_sqlite();
    let early = site.ok(&["token", "create", "early"]).await;
    let server = site.up().await;
    let app = App::new(&server.url, &early);
    let mcp = format!("{}/mcp", server.url);
    app.call("machines", json!({})).await;

    let in_the_query = app.http.post(format!("{mcp}?access_token={}", early.trim()));
    for request in
        [in_the_query, app.http.post(&mcp).bearer_auth("tl_wrong"), app.post("/mcp").bearer_auth(early.trim())]
    {
        let response = request.json(&ping()).send().await.unwrap();
        assert_eq!(response.status(), 401);
        let challenge = response.headers()["www-authenticate"].to_str().unwrap();
        let metadata = challenge.strip_prefix("Bearer resource_metadata=").unwrap().trim_matches('"');
        assert_eq!(app.http.get(metadata).send().await.unwrap().json::<Value>().await.unwrap()["resource"], mcp);
    }
    let machine = App::new(&server.url, &site.token("machine.token"));
    for request in [machine.post("/mcp"), machine.post("/v1/call/host_status"), app.post("/v1/call/token_list")] {
        assert_eq!(request.json(&json!({})).send().await.unwrap().status(), 403);
    }

    assert_has!(site.refused(&["token", "create", "EARLY"]).await, "exists");
    assert_has!(site.refused(&["token", "revoke", "owner"]).await, "lock you out");
    assert_has!(site.ok(&["token", "list"]).await, "early\tapp\t");
    site.ok(&["token", "revoke", "early"]).await;
    assert_eq!(app.rpc("ping", json!({})).await.unwrap_err().status().unwrap(), 401);

    server.stop().await;
    let stored = std::fs::read(site.home.join("data/hub.db")).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains(early.trim()));
}

#[tokio::test]
async fn a_home_token_that_was_deleted_or_revoked_is_replaced_at_the_next_start() {
    let site = Site::default();
    let server = site.up().await;
    let old = ["owner.token", "app.token"].map(|file| site.token(file));
    site.ok(&["token", "revoke", "local-app"]).await;
    server.stop().await;
    std::fs::remove_file(site.home.join("owner.token")).unwrap();

    let server = site.up().await;
    for token in old {
        assert!(App::new(&server.url, &token).rpc("ping", json!({})).await.is_err());
    }
    site.app(&server).call("machines", json!({})).await;
    site.ok(&["token", "list"]).await;
}

#[tokio::test]
async fn foreign_hosts_and_origins_are_refused_even_with_a_token() {
    let site = Site::default();
    std::fs::create_dir(&site.home).unwrap();
    std::fs::write(site.home.join("config.toml"), "origins = [\"https://hub.example.com\"]").unwrap();
    let server = site.up().await;
    let app = site.app(&server);
    let port = server.port();
    let cases = [
        ("host", "evil.example.com".into(), 403),
        ("host", format!("localhost.example.com:{port}"), 403),
        ("host", format!("LOCALHOST:{port}"), 200),
        ("host", "hub.example.com".into(), 200),
        ("origin", "https://evil.example.com".into(), 403),
        ("origin", "http://127.0.0.1:1".into(), 403),
        ("origin", "null".into(), 403),
        ("origin", server.url.clone(), 200),
        ("origin", "https://hub.example.com".into(), 200),
    ];
    for (header, value, status) in cases {
        assert_eq!(
            app.post("/mcp").header(header, &value).json(&ping()).send().await.unwrap().status(),
            status,
            "{header}: {value}"
        );
    }
}

#[tokio::test]
async fn each_credential_has_its_own_rate_limit_and_strangers_have_theirs() {
    let site = Site::default();
    std::fs::create_dir(&site.home).unwrap();
    std::fs::write(site.home.join("config.toml"), "rate_burst = 5\nrate_per_second = 1").unwrap();
    let server = site.up().await;
    for (app, allowed) in [(App::new(&server.url, "tl_stranger"), 401), (site.app(&server), 200)] {
        let mut statuses = Vec::new();
        let limited = loop {
            let response = app.post("/mcp").json(&ping()).send().await.unwrap();
            if response.status() != allowed || statuses.len() > 1000 {
                break response;
            }
            statuses.push(response.status());
        };
        assert!(
            statuses.len() >= 5 && limited.status() == 429 && limited.headers().contains_key("retry-after"),
            "{statuses:?}"
        );
    }
    site.ok(&["host", "status"]).await;
}

#[tokio::test]
async fn the_default_limit_allows_a_burst_of_a_thousand() {
    let site = Site::default();
    let server = site.up().await;
    let app = site.app(&server);
    for _ in 0..1000 {
        app.rpc("ping", json!({})).await.unwrap();
    }
}

#[tokio::test]
async fn bad_arguments_are_tool_errors_that_name_the_field() {
    let site = Site::default();
    let server = site.up().await;
    let app = site.app(&server);
    let cases = [
        ("host_request", json!({}), "missing field `text`"),
        ("host_request", json!({ "text": 5 }), "`text`: invalid type"),
        ("host_request", json!({ "text": " \n" }), "`text` is empty"),
        ("host_request", json!({ "text": "Work", "repository": "app" }), "`text`, `repo`, `project`"),
        ("host_request", json!({ "text": "Work", "priority": "asap" }), "use low, normal, high or urgent"),
        ("host_request", json!({ "text": "Work", "machine": "nowhere" }), "no machine is named nowhere"),
        ("host_request", json!({ "text": "Work" }), "no repository is allowed"),
        ("host_status", json!({ "task": "twelve" }), "they look like T-012"),
        ("host_status", json!({ "task": "T-012" }), "there is no task T-012"),
        ("host_status", json!({ "request": "hr_unknown" }), "never reached this hub"),
        ("host_receipts", json!({ "since": "soon" }), "30m, 2h, 1d"),
    ];
    for (tool, arguments, reason) in cases {
        assert_has!(app.refused(tool, arguments).await, reason);
    }
    for body in ["{", "", "[]", &"[".repeat(100_000)] {
        let response =
            app.post("/mcp").header("content-type", "application/json").body(body.to_owned()).send().await.unwrap();
        assert!(response.status().is_client_error(), "{}", response.status());
    }
}
