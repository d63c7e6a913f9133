//! What OAuth refuses. `e2e/oauth.test.js` has the whole flow, with real clients and a real browser.

use std::collections::HashMap;

use reqwest::{Client, Response, redirect::Policy};
use serde_json::{Value, json};
use tieline_testkit::{App, Server, Site, assert_has};
use url::Url;

use crate::{send_for_json, text};

const BACK: &str = "https://app.example/back";
/// The pair in RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

struct Flow {
    server: Server,
    site: Site,
    http: Client,
    cookie: String,
    client: String,
}

type Pairs<'a> = &'a [(&'a str, &'a str)];

impl Flow {
    async fn new(site: Site) -> Self {
        let server = site.start(&["serve", "--port", "0"]).await;
        let http = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
        let mut flow = Self { server, site, http, cookie: String::new(), client: String::new() };
        let signed_in =
            flow.post("/open", &[("link", &flow.site.ok(&["open"]).await), ("next", "//elsewhere.example")]).await;
        assert_eq!(signed_in.headers()["location"], "/");
        flow.cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
        flow.client = text(&flow.register(json!([BACK, "http://127.0.0.1:1/back"])).await["client_id"]).into();
        flow
    }

    async fn register(&self, redirects: Value) -> Value {
        let request = self.http.post(format!("{}/register", self.server.url));
        send_for_json(request.json(&json!({ "client_name": "Owner", "redirect_uris": redirects }))).await
    }

    async fn post(&self, path: &str, form: Pairs<'_>) -> Response {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request = self.http.post(format!("{}{path}", self.server.url)).header("cookie", &self.cookie);
        request.header("content-type", "application/x-www-form-urlencoded").body(body).send().await.unwrap()
    }

    /// The path of a good request, with some parameters changed.
    fn authorize_path(&self, changes: Pairs) -> String {
        let good = [
            ("client_id", &*self.client),
            ("redirect_uri", BACK),
            ("response_type", "code"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ];
        let pairs: HashMap<_, _> = good.into_iter().chain(changes.iter().copied()).collect();
        format!("/authorize?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    async fn ask(&self, changes: Pairs<'_>, cookie: &str) -> Response {
        self.http
            .get(format!("{}{}", self.server.url, self.authorize_path(changes)))
            .header("cookie", cookie)
            .send()
            .await
            .unwrap()
    }

    async fn code(&self) -> String {
        let page = self.ask(&[], &self.cookie).await.text().await.unwrap();
        let csrf_token = page.split("name=\"proof\" value=\"").nth(1).unwrap().split('"').next().unwrap();
        answer(&self.post(&self.authorize_path(&[]), &[("proof", csrf_token), ("allow", "true")]).await, "code")
    }

    async fn token(&self, good: Pairs<'_>, changes: Pairs<'_>) -> Value {
        let pairs: HashMap<_, _> =
            [("client_id", &*self.client)].into_iter().chain(good.iter().chain(changes).copied()).collect();
        self.post("/token", &pairs.into_iter().collect::<Vec<_>>()).await.json().await.unwrap()
    }

    async fn exchange(&self, code: &str, changes: Pairs<'_>) -> Value {
        self.token(
            &[
                ("grant_type", "authorization_code"),
                ("code", code),
                ("code_verifier", VERIFIER),
                ("redirect_uri", BACK),
            ],
            changes,
        )
        .await
    }

    async fn refresh(&self, tokens: &Value) -> Value {
        self.token(&[("grant_type", "refresh_token"), ("refresh_token", text(&tokens["refresh_token"]))], &[]).await
    }

    async fn works(&self, token: &Value) -> bool {
        App::new(&self.server.url, text(token)).rpc("ping", json!({})).await.is_ok()
    }
}

fn answer(response: &Response, field: &str) -> String {
    let back = Url::parse(response.headers()["location"].to_str().unwrap()).unwrap();
    back.query_pairs().find(|(name, _)| name == field).unwrap().1.into()
}

async fn repeats_work_and_replays_disconnect(site: Site) {
    let flow = Flow::new(site).await;
    let code = flow.code().await;
    for (change, error) in [
        (("code_verifier", &*VERIFIER.to_lowercase()), "invalid_grant"),
        (("redirect_uri", "https://app.example/other"), "invalid_grant"),
        (("client_id", "another"), "invalid_grant"),
        (("resource", "https://elsewhere.example/mcp"), "invalid_target"),
        (("grant_type", "password"), "unsupported_grant_type"),
    ] {
        assert_eq!(flow.exchange(&code, &[change]).await["error"], error, "{change:?}");
    }
    let first = flow.exchange(&code, &[("resource", &format!("{}/mcp", flow.server.url))]).await;
    assert!(
        flow.works(&first["access_token"]).await
            && !flow.works(&first["refresh_token"]).await
            && !flow.works(&json!(code)).await
    );
    let elsewhere =
        App::new(&flow.server.url, text(&first["access_token"])).post("/v1/call/host_status").json(&json!({}));
    assert_eq!(elsewhere.send().await.unwrap().status(), 401);

    let [second, third] = [flow.exchange(&flow.code().await, &[]).await, flow.exchange(&flow.code().await, &[]).await];
    let names = flow
        .site
        .ok(&["apps", "list"])
        .await
        .lines()
        .map(|line| line.split('\t').next().unwrap().to_owned())
        .collect::<Vec<_>>();
    assert_eq!(names, ["app-owner", "app-owner-2", "app-owner-3"]);
    assert!(flow.site.refused(&["token", "rotate", "app-owner"]).await.contains("tieline apps disconnect app-owner"));

    assert_eq!(flow.exchange(&code, &[]).await["error"], "invalid_grant");
    assert!(!flow.works(&first["access_token"]).await);

    let mut renewed = Value::Null;
    for pair in futures::future::join_all([&second; 4].map(|tokens| flow.refresh(tokens))).await {
        assert!(flow.works(&pair["access_token"]).await, "{pair}");
        renewed = flow.refresh(&pair).await;
        assert!(flow.works(&renewed["access_token"]).await, "{renewed}");
    }
    // The client has moved on from that token, so whoever comes with it now has a copy.
    assert_eq!([&flow.refresh(&second).await["error"], &flow.refresh(&renewed).await["error"]], ["invalid_grant"; 2]);
    assert!(!flow.works(&renewed["access_token"]).await && flow.works(&third["access_token"]).await);

    for token in [text(&third["refresh_token"]), "unknown"] {
        assert_eq!(flow.post("/revoke", &[("token", token)]).await.status(), 200);
    }
    assert!(!flow.works(&third["access_token"]).await);
    assert_eq!(flow.site.ok(&["audit"]).await.matches("apps.disconnect_on_replay").count(), 2);
}

#[tokio::test]
async fn repeats_work_and_replays_disconnect_on_sqlite() {
    repeats_work_and_replays_disconnect(Site::default()).await;
}

#[tokio::test]
async fn repeats_work_and_replays_disconnect_on_postgres() {
    repeats_work_and_replays_disconnect(Site::on_postgres().await).await;
}

#[tokio::test]
async fn only_the_owner_consents_and_only_to_a_good_request() {
    let flow = Flow::new(Site::default()).await;
    for redirect in ["javascript:alert(1)", "http://app.example/back", "https://app.example/#back", "back"] {
        assert_eq!(flow.register(json!([redirect])).await["error"], "invalid_redirect_uri", "{redirect}");
    }
    let private = format!("https://127.0.0.1:{}/client.json", flow.server.port());
    for change in [
        ("redirect_uri", "https://app.example/back/more"),
        ("redirect_uri", "https://app.example:444/back"),
        ("client_id", "made-up"),
        ("client_id", &private),
    ] {
        assert_eq!(flow.ask(&[change], &flow.cookie).await.status(), 400, "{change:?}");
    }
    assert_has!(
        flow.ask(&[("redirect_uri", "http://127.0.0.1:5555/back")], &flow.cookie).await.text().await.unwrap(),
        "a program on this device"
    );
    for (change, error) in [
        (("code_challenge_method", "plain"), "invalid_request"),
        (("response_type", "token"), "unsupported_response_type"),
        (("resource", "https://elsewhere.example/mcp"), "invalid_target"),
    ] {
        assert_eq!(answer(&flow.ask(&[change], &flow.cookie).await, "error"), error);
        // Coming from loopback earns nothing, and a stranger is redirected nowhere.
        assert_eq!(flow.ask(&[change], "").await.status(), 401);
    }
    assert_eq!(flow.post(&flow.authorize_path(&[]), &[("proof", "guessed"), ("allow", "true")]).await.status(), 403);
    let app_token = flow.site.token("app.token");
    let signed_in = flow.post("/open", &[("link", &app_token)]).await;
    assert!(!signed_in.headers().contains_key("set-cookie"), "an app's token signed a browser in");
    flow.site.ok(&["token", "rotate", "owner"]).await;
    assert_eq!(flow.ask(&[], &flow.cookie).await.status(), 401);
}

#[tokio::test]
async fn claude_and_chatgpt_connect_without_their_documents_being_fetched() {
    let flow = Flow::new(Site::default()).await;
    for (client, redirect, name) in [
        ("https://claude.ai/oauth/mcp-oauth-client-metadata", "https://claude.ai/api/mcp/auth_callback", "Claude"),
        ("https://chatgpt.com/oauth/client.json", "https://chatgpt.com/connector_platform_oauth_redirect", "ChatGPT"),
    ] {
        let page = flow.ask(&[("client_id", client), ("redirect_uri", redirect)], &flow.cookie).await;
        assert_has!(page.text().await.unwrap(), &format!("<bdi>{name}</bdi>"));
    }
}

#[tokio::test]
async fn a_flood_of_strangers_stores_nothing_and_keeps_no_app_out() {
    let site = Site::on_sqlite();
    site.ok(&["init"]).await;
    std::fs::write(site.home.join("config.toml"), "rate_burst = 20\nrate_per_second = 1").unwrap();
    let flow = Flow::new(site).await;
    let tokens = flow.exchange(&flow.code().await, &[]).await;
    let stored = || std::fs::read(flow.site.home.join("data/hub.db-wal")).unwrap();
    let before = stored();
    let mut limited = 0;
    for number in 0..300 {
        flow.register(json!([format!("https://app.example/{number}")])).await;
        limited += usize::from(flow.post("/token", &[("grant_type", "refresh_token")]).await.status() == 429);
    }
    assert!(limited > 0 && stored() == before);
    assert!(flow.works(&flow.refresh(&tokens).await["access_token"]).await);
    assert!(flow.exchange(&flow.code().await, &[]).await["access_token"].is_string());
}

#[tokio::test]
async fn an_app_has_the_computers_tools_only_while_the_owner_grants_them() {
    let flow = Flow::new(Site::default()).await;
    let app = App::new(&flow.server.url, text(&flow.exchange(&flow.code().await, &[]).await["access_token"]));
    let has_them = async || app.rpc("tools/list", json!({})).await.unwrap().to_string().contains("computer__capture");
    assert!(!has_them().await);
    for (switch, expected) in [("on", true), ("off", false)] {
        flow.site.ok(&["apps", "computer", "app-owner", switch]).await;
        assert_eq!(has_them().await, expected);
    }
    flow.site.refused(&["apps", "computer", "mailbox", "on"]).await;
}
