//! The claims in `docs/reference/security.md` that no test of a feature covers.

use std::io::ErrorKind;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tieline_core::{Attachment, link};
use tieline_testkit::{App, FakeHost, Owner, Server, Site, assert_has, program, within};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UnixStream},
};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async,
    tungstenite::{ClientRequestBuilder, Error, Message},
};

use crate::{Rig, accounts::wire, list, text};

const DESKTOP: &str = "/tasks/box/T-001/desktop/";

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

#[tokio::test]
async fn a_prompt_spells_out_invisible_characters() {
    let mut rig = Rig::new(&[]).await;
    let spelled = r"touch a\u{200b}b\u{202e}c\u{e0041}d";
    let asked = rig.app.work("@permit touch a\u{200b}b\u{202e}c\u{e0041}d", "question").await;
    assert_has!(text(&asked["text"]), spelled);
    assert!(text(&asked["text"]).is_ascii(), "{asked}");
    assert_has!(Owner::sign_in(&rig.site, &rig.server).await.page("/").await, spelled);
}

#[tokio::test]
async fn a_link_signs_in_once_and_nothing_is_fetched_for_a_stranger() {
    let site = Site::default();
    std::fs::create_dir(&site.home).unwrap();
    std::fs::write(site.home.join("config.toml"), r#"trusted_hosts = ["127.0.0.1"]"#).unwrap();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let link = site.ok(&["open"]).await;
    let mut browser = Owner::by_link(&hub.url, &link).await;
    let cookie = std::mem::take(&mut browser.cookie);
    assert_eq!(browser.post("/open", &[("link", &link)]).send().await.unwrap().status(), 401);

    let publisher = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    publisher.set_nonblocking(true).unwrap();
    let authorize_path = format!("/authorize?client_id=https://{}/client.json", publisher.local_addr().unwrap());
    assert_eq!(browser.get(&authorize_path).send().await.unwrap().status(), 401);
    assert_eq!(publisher.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    // For the owner it is fetched.
    browser.cookie = cookie;
    let publisher = TcpListener::from_std(publisher).unwrap();
    let hang_up = async { drop(within("the fetch", publisher.accept()).await.unwrap()) };
    let (answer, ()) = tokio::join!(browser.get(&authorize_path).send(), hang_up);
    assert_has!(answer.unwrap().text().await.unwrap(), "could not be fetched");
}

#[tokio::test]
async fn the_log_holds_no_message_and_no_token() {
    const WORDS: &str = "crownjewel";
    let mut site = Site::on_sqlite();
    site.repo(&[]).await;
    // This format says the most: it has a line for each request.
    site.env.push(("TIELINE_LOG_FORMAT", "json".into()));
    let file = std::fs::File::create(site.path("stderr")).unwrap();
    let server = Server::spawn(site.command(&["up", "--port", "0", "--json"]).stderr(file)).ready().await;
    let mut app = site.app(&server);
    let browser = Owner::sign_in(&site, &server).await;

    let asked = app.work(&format!("{WORDS}\n@say {WORDS}\n@ask {WORDS}?"), "question").await;
    app.call("host_answer", json!({ "question": asked["question"], "text": WORDS })).await;
    app.next("T-001", "completed").await;
    app.call("mailbox_send", json!({ "text": WORDS })).await;
    app.refused("host_request", json!({ "text": WORDS, "repo": WORDS })).await;
    browser.page(&format!("/tasks?q={WORDS}")).await;
    let stranger = App::new(&server.url, &format!("tl_{WORDS}"));
    for path in [format!("/mcp?access_token={}", app.token), format!("/{}", app.token)] {
        assert_eq!(stranger.post(&path).send().await.unwrap().status(), 401);
    }
    server.stop().await;

    let log = site.read("stderr");
    assert_has!(log, r#""route":"/mcp""#, r#""status":401"#, r#""message":"taken""#);
    let tokens = ["owner.token", "app.token", "machine.token", "token"].map(|file| site.token(file));
    for private in tokens.iter().map(String::as_str).chain([WORDS, browser.cookie.split_once('=').unwrap().1]) {
        assert!(!log.contains(private), "{private} is in:\n{log}");
    }
}

/// Returns once the hub has the task, and all that the machine sent before it.
async fn begin_task(owner: &mut App, machine: &mut FakeHost) {
    machine.tell(1, &["progress"], "Begun").await;
    owner.hear("the task", |update| update["task"] == "T-001").await;
}

#[tokio::test]
async fn the_hub_serves_its_own_pages_and_nothing_of_a_machines_that_can_run() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let mut owner = App::new(&hub.url, &site.token("owner.token"));
    let mut machine = wire(&owner, "box").await;
    let files =
        ["text/html", "image/svg+xml", "text/javascript"].map(|kind| (kind, format!("<script>{kind}</script>")));
    for (kind, content) in &files {
        let data = BASE64_STANDARD.encode(content);
        machine.send(json!({ "type": "attachment", "media_type": kind, "data": data })).await.unwrap();
    }
    begin_task(&mut owner, &mut machine).await;
    drop(machine);

    let browser = Owner::sign_in(&site, &hub).await;
    for (kind, content) in &files {
        let path = format!("/attachments/{}/page.html", Attachment::id_of(content.as_bytes()));
        let file = browser.get(&path).send().await.unwrap();
        let headers = ["content-type", "content-disposition", "x-content-type-options"]
            .map(|name| file.headers()[name].to_str().unwrap().to_owned());
        assert_eq!(headers, ["application/octet-stream", "attachment", "nosniff"], "{kind}");
    }

    // There is no machine, so the viewer can only be the hub's own.
    assert_has!(browser.page(DESKTOP).await, "viewer/main.js");
    assert!(
        browser.page(&format!("{DESKTOP}viewer/main.js")).await
            == include_str!("../../../computer-interface/page/main.js")
    );
    for path in ["/", "/tasks/box/T-001", DESKTOP] {
        let page = browser.get(path).send().await.unwrap();
        let policy = page.headers()["content-security-policy"].to_str().unwrap();
        assert_has!(policy, "default-src 'none'", "script-src 'self'", "frame-ancestors");
        let mut sources = policy.split(';').flat_map(|directive| directive.split_whitespace().skip(1));
        assert!(sources.all(|source| source == "'self'" || source == "'none'"), "{path}: {policy}");
    }
}

/// The error is the status that turned it away.
async fn dial(hub: &Server, path: &str, headers: &[(&str, &str)]) -> Result<Socket, u16> {
    let mut request =
        ClientRequestBuilder::new(format!("{}{path}", hub.url.replacen("http", "ws", 1)).parse().unwrap());
    for &(name, value) in headers {
        request = request.with_header(name, value);
    }
    match connect_async(request).await {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(response)) => Err(response.status().as_u16()),
        Err(error) => panic!("{path}: {error}"),
    }
}

/// The next message that is not a heartbeat.
async fn heard(socket: &mut Socket) -> Message {
    loop {
        let message = within("a message", socket.next()).await.unwrap().unwrap();
        if !message.is_ping() && !message.is_pong() {
            return message;
        }
    }
}

#[tokio::test]
async fn the_relay_to_a_desktop_needs_a_sign_in_and_ends_with_it() {
    let site = Site::on_sqlite();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let mut owner = App::new(&hub.url, &site.token("owner.token"));
    let token = owner.grant("box", "machine").await.token;
    let mut machine = FakeHost::dial(&hub.url, &token).await.unwrap();
    begin_task(&mut owner, &mut machine).await;

    let path = format!("{DESKTOP}ws");
    let browser = Owner::sign_in(&site, &hub).await;
    let cookie = ("Cookie", browser.cookie.as_str());
    let owners = format!("Bearer {}", owner.token);
    for (headers, status) in [
        (vec![], 401),
        (vec![("Authorization", owners.as_str())], 401),
        (vec![cookie, ("Origin", "https://elsewhere.example")], 403),
    ] {
        assert_eq!(dial(&hub, &path, &headers).await.err(), Some(status));
    }

    let mut page = dial(&hub, &path, &[cookie]).await.unwrap();
    page.send(Message::text("{}")).await.unwrap();
    let asked = loop {
        let message = within("the hub's query", machine.next()).await.unwrap();
        if message["query"]["kind"] == "view" {
            break message;
        }
    };
    machine.send(json!({ "type": "result", "id": asked["id"], "result": { "Ok": null } })).await.unwrap();
    let machines = format!("Bearer {token}");
    let headers = [("Authorization", machines.as_str()), (link::TICKET_HEADER, text(&asked["query"]["ticket"]))];
    let mut desktop = dial(&hub, link::RELAY_PATH, &headers).await.unwrap();
    let take = Message::text(r#"{"type":"take"}"#);
    page.send(take.clone()).await.unwrap();
    assert_eq!(heard(&mut desktop).await, take);

    browser.post("/sign-out", &[("proof", &browser.csrf_token)]).send().await.unwrap().error_for_status().unwrap();
    let Message::Close(Some(frame)) = heard(&mut page).await else { panic!("the relay went on") };
    assert_eq!(frame.reason.as_str(), "You are signed out.");
    assert_eq!(dial(&hub, &path, &[cookie]).await.err(), Some(401));
}

/// Asks a question at the host's socket, as a worker's tools do, and names another task while it does.
async fn ask_with(socket: &str, pass: &str) -> Value {
    let tool_call = json!({ "Ask": { "question": "Mine?", "options": [], "task": "T-002" } });
    let message = json!({ "pass": pass, "task": "T-002", "errand": tool_call });
    let mut socket = UnixStream::connect(socket).await.unwrap();
    let mut reply = String::new();
    socket.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    within("the host's reply", socket.read_to_string(&mut reply)).await.unwrap();
    serde_json::from_str(&reply).unwrap()
}

#[tokio::test]
async fn a_workers_pass_acts_only_on_its_own_task_and_only_while_that_is_open() {
    let mut site = Site::default();
    let record = format!(r#"tee -a "$SITE/$(basename "$PWD").heard" | '{}'"#, program("scripted-worker").display());
    site.script("recorded", &record).await;
    let mut rig = Rig::on(site, &[]).await;
    rig.site.ok(&["agent", "worker", "add", "scripted", "--", "bin/recorded"]).await;
    rig.app.work("@ask First?", "question").await;
    rig.app.work("@ask Second?", "question").await;

    let heard = rig.site.read("T-001.heard");
    let start: Value = serde_json::from_str(heard.lines().find(|line| line.contains("session/new")).unwrap()).unwrap();
    let variables = list(&start["params"]["mcpServers"][0]["env"]);
    let [socket, pass] = ["TIELINE_WORKER_SOCKET", "TIELINE_WORKER_PASS"]
        .map(|name| text(&variables.iter().find(|it| it["name"] == name).unwrap()["value"]));

    assert_eq!(ask_with(socket, "made-up").await["isError"], true);
    assert_eq!(ask_with(socket, pass).await["isError"], false);
    assert_eq!(rig.app.next("T-001", "question").await["text"], "Mine?");
    rig.app.call("host_cancel", json!({ "task": "T-001" })).await;
    assert_eq!(ask_with(socket, pass).await["isError"], true);

    let other = rig.app.call("host_status", json!({ "task": "T-002" })).await;
    assert!(other["task"]["state"] == "waiting" && !other.to_string().contains("Mine?"), "{other}");
}
