//! Every route, operation and tool, tried with each scope and with another account's ids.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tieline_hub::{Hub, Settings};
use tieline_store::{DatabaseLocation, HubStore};
use tieline_testkit::{App, Owner, Site};

use crate::{Rig, accounts::member, list, text};

/// In all that the victim has, and in nothing that is sent.
const SECRET: &str = "crownjewel";
const SCOPES: [&str; 7] = ["owner", "computer", "app", "agent-vm", "mailbox", "machine", "metrics"];

const OWNER: &[&str] = &["owner"];
const APP: &[&str] = &["owner", "computer", "app"];
const APP_OR_AGENT_VM: &[&str] = &["owner", "computer", "app", "agent-vm"];
/// No member, whatever their scope.
const OPERATOR: &[&str] = &[];
/// A browser's cookie, and no token.
const COOKIE: &[&str] = &["cookie"];
const ANYONE: &[&str] = &["anyone"];

/// Each operation, who may call it, and its arguments. `$name` is one of the victim's ids.
const OPERATIONS: &[(&str, &[&str], &str)] = &[
    ("host_request", APP_OR_AGENT_VM, r#"{"text": "Go", "machine": "$machine"}"#),
    ("host_status", APP_OR_AGENT_VM, r#"{"request": "$request"}"#),
    ("host_followup", APP_OR_AGENT_VM, r#"{"task": "$request", "text": "Go"}"#),
    ("host_questions", APP_OR_AGENT_VM, "{}"),
    ("host_answer", APP_OR_AGENT_VM, r#"{"question": "$question", "text": "Go"}"#),
    ("host_updates", APP_OR_AGENT_VM, r#"{"cursor": "0", "kinds": ["all"]}"#),
    ("host_receipts", APP_OR_AGENT_VM, "{}"),
    ("host_delivered", APP, r#"{"events": ["$question"], "machine": "$machine"}"#),
    ("ledger_append", APP, r#"{"action": "followup", "task": "T-001", "text": "Go"}"#),
    ("host_cancel", APP, r#"{"task": "T-002"}"#),
    ("host_land", APP, r#"{"task": "T-001"}"#),
    ("host_check", APP, r#"{"task": "T-001"}"#),
    ("host_stop", APP, r#"{"task": "T-001"}"#),
    ("file_upload", APP, r#"{"file_name": "a.txt", "data": "QQ=="}"#),
    ("host_watch", APP_OR_AGENT_VM, r#"{"task": "T-001"}"#),
    ("host_summary", APP, "{}"),
    ("host_discard", APP, r#"{"task": "T-001"}"#),
    ("host_diff", APP, r#"{"task": "T-001", "machine": "$machine"}"#),
    ("host_attachment", APP, r#"{"id": "$attachment"}"#),
    ("machines", APP, "{}"),
    ("mailbox_send", APP, r#"{"text": "Go"}"#),
    ("mailbox_replies", APP, "{}"),
    ("mailbox_status", APP, "{}"),
    ("computer_use", &["owner", "computer"], r#"{"tool": "capture", "task": "T-002"}"#),
    ("presence", &["machine"], "{}"),
    ("decide", OWNER, r#"{"question": "$question", "allow": true}"#),
    ("land", OWNER, r#"{"task": "T-001", "commit": "$commit"}"#),
    ("dismiss", OWNER, r#"{"task": "T-001", "machine": "$machine"}"#),
    (
        "review_comment",
        OWNER,
        r#"{"task": "T-001", "machine": "$machine", "id": "a", "anchor": {"rows": ["+"]}, "text": "Go"}"#,
    ),
    ("review_remove", OWNER, r#"{"task": "T-001", "machine": "$machine", "id": "a"}"#),
    ("review_send", OWNER, r#"{"task": "T-001", "machine": "$machine", "text": "Go"}"#),
    ("review_seen", OWNER, r#"{"task": "T-001", "machine": "$machine", "path": "notes.txt", "object": "a"}"#),
    ("join_decide", OWNER, r#"{"code": "BBBB-BBBB", "allow": true}"#),
    ("token_create", OWNER, r#"{"name": "made", "scope": "app"}"#),
    ("token_rotate", OWNER, r#"{"name": "local-app"}"#),
    ("token_list", OWNER, "{}"),
    ("token_revoke", OWNER, r#"{"name": "$machine"}"#),
    ("control_get", OWNER, "{}"),
    ("apps_list", OWNER, "{}"),
    ("apps_disconnect", OWNER, r#"{"name": "local-app"}"#),
    ("apps_computer", OWNER, r#"{"name": "local-app", "on": true}"#),
    ("webhook_add", OWNER, r#"{"name": "made"}"#),
    ("webhook_list", OWNER, "{}"),
    ("webhook_remove", OWNER, r#"{"name": "hook"}"#),
    ("notify_add", OWNER, r#"{"name": "ntfy", "channel": {"kind": "ntfy", "url": "no address"}}"#),
    ("notify_test", OWNER, r#"{"name": "ntfy"}"#),
    ("notify_list", OWNER, "{}"),
    ("notify_remove", OWNER, r#"{"name": "ntfy"}"#),
    ("link_create", OWNER, "{}"),
    ("sign_in_end", OWNER, r#"{"id": "$session"}"#),
    ("address", OWNER, "{}"),
    ("audit", OWNER, "{}"),
    ("account_add", OPERATOR, r#"{"name": "made"}"#),
    ("account_list", OPERATOR, "{}"),
    ("account_set", OPERATOR, r#"{"name": "intruder", "machines": 99}"#),
    ("account_switch", OPERATOR, r#"{"name": "intruder", "on": true}"#),
    ("account_invite", OPERATOR, r#"{"name": "operator"}"#),
    ("settings_off", APP, "{}"),
    ("control_set", OWNER, r#"{"on": true}"#),
];

/// Each route, its method, and who may call it.
const ROUTES: &[(&str, &str, &[&str])] = &[
    ("/mcp", "POST", APP_OR_AGENT_VM),
    ("/mcp/code", "POST", APP_OR_AGENT_VM),
    ("/v1/call/{name}", "POST", &SCOPES),
    ("/v1/link", "GET", &["machine"]),
    ("/v1/link/relay", "GET", &["machine"]),
    ("/v1/messages", "GET", &["owner", "mailbox"]),
    ("/v1/replies", "GET", &["owner", "mailbox"]),
    ("/metrics", "GET", OPERATOR),
    ("/start", "GET", COOKIE),
    ("/tasks", "GET", COOKIE),
    ("/new", "GET", COOKIE),
    ("/tasks/{machine}/{task}", "GET", COOKIE),
    ("/tasks/{machine}/{task}/review", "GET", COOKIE),
    ("/tasks/{machine}/{task}/review/lines", "GET", COOKIE),
    ("/tasks/{machine}/{task}/review/picture", "GET", COOKIE),
    ("/tasks/{machine}/{task}/events/{event}", "GET", COOKIE),
    ("/tasks/{machine}/{task}/attempts", "GET", COOKIE),
    ("/tasks/{machine}/{task}/desktop/", "GET", COOKIE),
    ("/tasks/{machine}/{task}/live", "GET", COOKIE),
    ("/tasks/{machine}/{task}/desktop/ws", "GET", COOKIE),
    ("/attachments/{id}/{name}", "GET", COOKIE),
    ("/mailbox", "GET", COOKIE),
    ("/machines", "GET", COOKIE),
    ("/settings", "GET", COOKIE),
    ("/audit", "GET", COOKIE),
    ("/live", "GET", COOKIE),
    ("/device", "GET", COOKIE),
    ("/do/{name}", "POST", COOKIE),
    ("/passkeys/add", "POST", COOKIE),
    ("/sign-out", "POST", COOKIE),
    ("/", "GET", ANYONE),
    ("/tasks/{machine}", "GET", ANYONE),
    ("/tasks/{machine}/{task}/", "GET", ANYONE),
    ("/tasks/{machine}/{task}/desktop/viewer/{name}", "GET", ANYONE),
    ("/assets/{name}", "GET", ANYONE),
    ("/service-worker.js", "GET", ANYONE),
    ("/open", "GET", ANYONE),
    ("/sso", "GET", ANYONE),
    ("/sso/callback", "GET", ANYONE),
    ("/passkeys/challenge", "POST", ANYONE),
    ("/passkeys/sign-in", "POST", ANYONE),
    ("/authorize", "GET", ANYONE),
    ("/register", "POST", ANYONE),
    ("/token", "POST", ANYONE),
    ("/revoke", "POST", ANYONE),
    ("/device_authorization", "POST", ANYONE),
    ("/hooks/{id}", "POST", ANYONE),
    ("/v1/health", "GET", ANYONE),
    ("/v1/ready", "GET", ANYONE),
    ("/.well-known/{*rest}", "GET", ANYONE),
    ("/.well-known/oauth-authorization-server", "GET", ANYONE),
    ("/.well-known/oauth-protected-resource", "GET", ANYONE),
    ("/.well-known/oauth-protected-resource/mcp", "GET", ANYONE),
    ("/.well-known/oauth-protected-resource/mcp/code", "GET", ANYONE),
];

#[tokio::test]
async fn the_tables_name_every_route_and_operation() {
    let site = Site::on_sqlite();
    let store = HubStore::open(&DatabaseLocation::Sqlite(site.path("hub.db"))).await.unwrap();
    let hub = Hub::open(
        store,
        Settings::new(site.path("channels"), tieline_host::secrets::masker(&tieline_host::Layout::new(&site.home))),
    )
    .await
    .unwrap();
    let listed: BTreeSet<_> = OPERATIONS.iter().map(|it| it.0).chain(ROUTES.iter().map(|it| it.0)).collect();
    let differences: Vec<_> =
        listed.symmetric_difference(&tieline_hub::routes_and_operations(&hub).into_iter().collect()).copied().collect();
    assert!(differences.is_empty(), "the hub and the tables differ in {differences:?}");
    crate::promises::routes(OPERATIONS.iter().map(|it| it.0), ROUTES.iter().map(|it| (it.0, it.1)));
}

/// Gives the operator's account one of everything, and returns the ids.
async fn fill_account(rig: &mut Rig, browser: &Owner) -> Vec<(&'static str, String)> {
    let attach = r#"@tool attach {"path": "notes.txt"}"#;
    let done = rig.app.work(&format!("{SECRET}\n@sh echo {SECRET} > notes.txt\n{attach}"), "completed").await;
    let request = rig.app.call("host_request", json!({ "text": format!("{SECRET}\n@permit echo {SECRET}") })).await;
    let asked = rig.app.next("T-002", "question").await;
    rig.app.call("mailbox_send", json!({ "text": SECRET })).await;
    let hook = rig.site.json(&["webhook", "add", "hook", "--json"]).await;
    rig.site.ok(&["token", "create", SECRET]).await;
    rig.site.ok(&["webhook", "add", SECRET]).await;
    rig.site.ok(&["notify", "add", "ntfy", &format!("{}/{SECRET}", rig.server.url)]).await;
    let status = rig.app.call("host_status", json!({ "task": "T-001" })).await;
    let ids = [
        ("machine", text(&done["machine"])),
        ("request", text(&request["request"])),
        ("question", text(&asked["question"])),
        ("attachment", text(&done["evidence"]["attachments"][0]["id"])),
        ("commit", text(&status["task"]["work"]["commit"])),
        ("event", &done["event"].to_string()),
        ("hook", text(&hook["url"]).rsplit('/').next().unwrap()),
        ("session", &tieline_hub::auth::hash(browser.cookie.split_once('=').unwrap().1)),
    ]
    .map(|(name, id)| (name, id.trim_matches('"').to_owned()));
    ids.into()
}

/// All that the operator can see of their own account.
async fn account_snapshot(owner: &App, browser: &Owner) -> String {
    let mut all = browser.get("/tasks").send().await.unwrap().status().to_string();
    for name in [
        "host_status",
        "host_questions",
        "token_list",
        "webhook_list",
        "notify_list",
        "control_get",
        "mailbox_status",
        "audit",
    ] {
        all += &owner.operate(name, json!({})).await.1.to_string();
    }
    all
}

#[tokio::test]
async fn no_scope_passes_its_limits_and_no_account_reaches_another() {
    let mut rig = Rig::new(&[]).await;
    let browser = Owner::sign_in(&rig.site, &rig.server).await;
    let ids = fill_account(&mut rig, &browser).await;
    let fill =
        |template: &str| ids.iter().fold(template.to_owned(), |text, (name, id)| text.replace(&format!("${name}"), id));
    let victim = App::new(&rig.server.url, &rig.site.token("owner.token"));
    let intruder = member(&rig.site, &rig.server, "intruder").await;
    let intruders_browser =
        Owner::by_link(&rig.server.url, &rig.site.ok(&["account", "invite", "intruder"]).await).await;
    let mut callers = Vec::new();
    for scope in SCOPES {
        callers.push((scope, intruder.grant(&format!("as-{scope}"), scope).await));
    }
    let before = account_snapshot(&victim, &browser).await;
    let keeps_the_secret =
        |what: &str, body: &str| assert!(!body.contains(SECRET), "{what} shows another account's data: {body}");

    let tools = callers[0].1.rpc("tools/list", json!({})).await.unwrap();
    let tools: BTreeSet<_> = list(&tools["result"]["tools"]).iter().map(|tool| text(&tool["name"])).collect();
    for (name, allowed, arguments) in OPERATIONS {
        let arguments: Value = serde_json::from_str(&fill(arguments)).unwrap();
        let is_its = |tool: &&&str| {
            tool.strip_prefix("bridge__") == Some(name) || (*name == "computer_use" && tool.starts_with("computer__"))
        };
        for (scope, app) in &callers {
            let what = format!("{name} as {scope}");
            let (status, body) = app.operate(name, arguments.clone()).await;
            intruder.operate("control_set", json!({ "on": true })).await;
            let is_turned_away = |words: &str| words.contains("scope") || words.contains("token is a member's");
            assert_eq!(
                status == 403 && is_turned_away(&body.to_string()),
                !allowed.contains(scope),
                "{what}: {status} {body}"
            );
            assert!(
                !body.to_string().contains("unknown field") && !body.to_string().contains("missing field"),
                "{what}: {body}"
            );
            keeps_the_secret(&what, &body.to_string());
            for tool in tools.iter().filter(is_its).filter(|_| APP_OR_AGENT_VM.contains(scope)) {
                let result =
                    app.rpc("tools/call", json!({ "name": tool, "arguments": arguments })).await.unwrap()["result"]
                        .take();
                intruder.operate("control_set", json!({ "on": true })).await;
                assert!(
                    allowed.contains(scope) || (result["isError"] == true && is_turned_away(&result.to_string())),
                    "{tool} as {scope}: {result}"
                );
                keeps_the_secret(tool, &result.to_string());
            }
        }
    }

    for (route, method, allowed) in ROUTES {
        let id = if route.starts_with("/hooks") { "$hook" } else { "$attachment" };
        let parts = [
            ("{machine}", "$machine"),
            ("{task}", "T-001"),
            ("{event}", "$event"),
            ("{id}", id),
            ("{name}", "unknown"),
            ("{*rest}", "it"),
        ];
        let url =
            fill(&parts.iter().fold(format!("{}{route}", rig.server.url), |url, (from, to)| url.replace(from, to)));
        let tokens = callers.iter().map(|(scope, app)| (*scope, "authorization", format!("Bearer {}", app.token)));
        let others = [("cookie", "cookie", intruders_browser.cookie.clone()), ("nobody", "x-none", String::new())];
        for (who, header, value) in tokens.chain(others) {
            let request = intruder.http.request(method.parse().unwrap(), &url).header(header, value);
            let response = request.header("content-type", "application/json").body("{}").send().await.unwrap();
            let what = format!("{route} as {who}");
            let status = response.status().as_u16();
            let body = response.text().await.unwrap();
            // A form that is let in is still refused, for its missing CSRF token.
            let is_turned_away = status == 401 || (status == 403 && !body.contains("not from this sign-in"));
            assert!(*allowed == ANYONE || is_turned_away != allowed.contains(&who), "{what}: {status} {body}");
            keeps_the_secret(&what, &body);
        }
    }
    assert_eq!(account_snapshot(&victim, &browser).await, before);

    // The ids are good, and the secret is there for whoever may see it.
    for name in
        ["host_status", "host_questions", "host_diff", "host_updates", "token_list", "webhook_list", "notify_list"]
    {
        let arguments = fill(OPERATIONS.iter().find(|it| it.0 == name).unwrap().2);
        assert!(
            victim.operate(name, serde_json::from_str(&arguments).unwrap()).await.1.to_string().contains(SECRET),
            "{name}"
        );
    }
    for path in [
        "/tasks/$machine/T-001/review",
        "/tasks/$machine/T-001/events/$event",
        "/attachments/$attachment/it",
        "/mailbox",
    ] {
        assert!(browser.page(&fill(path)).await.contains("jewel"), "{path}");
    }
}
