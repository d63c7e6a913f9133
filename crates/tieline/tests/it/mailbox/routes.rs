//! The four routes, and the tools that stand in for them.

use std::fmt::Write;

use serde_json::json;
use tieline_testkit::{App, Site, assert_has, within};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{MailboxRig, get, post, write};
use crate::{each, list, text};

async fn messages_and_replies(site: Site) {
    let rig = MailboxRig::on(site).await;
    let first = json!({ "text": "안녕 \0 😀", "topic": "hi", "client_id": "c\0", "other": 1 });
    let (status, sent) = post(&rig.dot, first).await;
    let ts = text(&sent["ts"]);
    assert_eq!((status, &sent), (201, &json!({ "id": 1, "ts": ts })));
    assert!(
        ts.len() == "2026-10-06T08:31:02.120+00:00".len()
            && ts.ends_with("+00:00")
            && ts.parse::<jiff::Timestamp>().is_ok(),
        "{ts}"
    );
    assert_eq!(
        post(&rig.dot, json!({ "text": "Other words", "client_id": "c\0" })).await,
        (200, json!({ "id": 1, "ts": ts, "duplicate": true }))
    );
    assert_eq!((rig.send("Same").await, rig.send("Same").await), (2, 3));

    let response = rig.dot.get("/v1/messages").header("host", "some-tunnel.example.com").send().await.unwrap();
    assert_eq!(response.headers()["cache-control"], "no-store");
    assert_has!(
        response.text().await.unwrap(),
        format!(r#"{{"messages":[{{"id":1,"ts":"{ts}","text":"안녕 \u0000 😀","topic":"hi","client_id":"c\u0000"}},"#)
    );
    let last = get(&rig.dot, "/v1/messages?after=2").await;
    assert_eq!(
        last,
        json!({ "messages": [{ "id": 3, "ts": last["messages"][0]["ts"], "text": "Same", "topic": "" }] })
    );

    // The reply comes from another process, and wakes a call that is held.
    let (held, _) = tokio::join!(get(&rig.dot, "/v1/replies?wait=50"), rig.site.ok(&["reply", "3", "Done"]));
    assert_eq!(held, json!({ "replies": [{ "id": 1, "ts": held["replies"][0]["ts"], "to": 3, "text": "Done" }] }));
    let (held, _) = tokio::join!(get(&rig.dot, "/v1/messages?after=3&wait=50"), rig.send("New"));
    assert_eq!(each(&held["messages"], "id"), json!([4]));
    for query in ["after=1", "to=2&wait=0.01", "after=99999999999999999999999"] {
        assert_eq!(get(&rig.dot, &format!("/v1/replies?{query}")).await, json!({ "replies": [] }));
    }
    assert_has!(rig.site.ok(&["prune", "--older-than", "0s"]).await, "Removed 1 ");
    assert_eq!(each(&get(&rig.dot, "/v1/messages").await["messages"], "id"), json!([1, 2, 4]));
}

#[tokio::test]
async fn messages_and_replies_on_sqlite() {
    messages_and_replies(Site::default()).await;
}

#[tokio::test]
async fn messages_and_replies_on_postgres() {
    messages_and_replies(Site::on_postgres().await).await;
}

#[tokio::test]
async fn checks_go_by_token_then_path_then_method() {
    let rig = MailboxRig::new().await;
    let token = rig.site.token("token");
    let app_token = rig.site.token("app.token");
    let cases = [
        ("GET", "/v1/health", &[][..], 200),
        ("POST", "/v1/health", &[], 405),
        ("GET", "/v1/messages", &[], 401),
        ("GET", "/v1/unknown", &[], 401),
        ("DELETE", "/v1/replies", &["wrong"], 401),
        ("GET", "/v1/replies", &[&*token, &token], 401),
        ("GET", "/v1/unknown", &[&token], 404),
        ("PUT", "/v1/messages", &[&token], 405),
        ("POST", "/v1/replies", &[&token], 405),
        ("GET", "/v1/replies", &[&app_token], 403),
        ("POST", "/mcp", &[&token], 403),
        ("GET", "/v1/replies?after=-1", &[&token], 400),
        ("GET", "/v1/replies?after=", &[&token], 400),
        ("GET", "/v1/replies?after=%EF%BC%91", &[&token], 400),
        ("GET", "/v1/messages?after=1&after=1", &[&token], 400),
        ("GET", "/v1/messages?wait=nan", &[&token], 400),
    ];
    for (method, path, tokens, status) in cases {
        let request = rig.dot.http.request(method.parse().unwrap(), format!("{}{path}", rig.server.url));
        let response = tokens.iter().fold(request, |request, token| request.bearer_auth(token)).send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), &response.headers()["cache-control"]),
            (status, &"no-store".parse().unwrap()),
            "{method} {path}"
        );
        assert_eq!(
            response.headers().get("www-authenticate").is_some_and(|challenge| challenge == "Bearer"),
            status == 401
        );
        let body: serde_json::Value = response.json().await.unwrap();
        assert!(if status == 200 { body == json!({ "ok": true }) } else { body["error"].is_string() }, "{body}");
    }
}

#[tokio::test]
async fn a_bad_body_gets_its_status_and_is_never_echoed() {
    let rig = MailboxRig::new().await;
    let with =
        |field: &str, value: serde_json::Value| json!({ "text": "SECRET", field: value }).to_string().into_bytes();
    let padded = |length: usize| format!("{:length$}", r#"{"text":"SECRET"}"#).into_bytes();
    let cases = [
        (with("text", "é".repeat(8000).into()), 201),
        (with("topic", "😀".repeat(120).into()), 201),
        (with("client_id", "😀".repeat(64).into()), 201),
        (padded(16384), 201),
        (padded(16385), 413),
        (Vec::new(), 413),
        (with("text", "x".repeat(8001).into()), 400),
        (with("text", "".into()), 400),
        (with("text", json!(["SECRET"])), 400),
        (with("topic", "x".repeat(121).into()), 400),
        (with("topic", json!(null)), 400),
        (with("client_id", "x".repeat(65).into()), 400),
        (with("client_id", "".into()), 400),
        (with("client_id", json!(null)), 400),
        (with("client_id", json!(7)), 400),
        (br#"["SECRET"]"#.into(), 400),
        (br#"{"text":"SECRET"#.into(), 400),
        (br#"{"text":"SECRET\ud800"}"#.into(), 400),
        (b"{\"text\":\"SECRET\xff\"}".into(), 400),
        ("[".repeat(16000).into(), 400),
    ];
    for (body, status) in cases {
        let shown = String::from_utf8_lossy(&body[..body.len().min(60)]).into_owned();
        let response = rig.dot.post("/v1/messages").body(body).send().await.unwrap();
        assert_eq!(response.status(), status, "{shown}");
        assert!(!response.text().await.unwrap().contains("SECRET"));
    }
    assert_eq!(list(&rig.pending().await).len(), 4);
}

#[tokio::test]
async fn a_slow_or_endless_body_is_not_waited_for() {
    let rig = MailboxRig::new().await;
    let cases =
        [("Transfer-Encoding: chunked", "413"), ("Content-Length: 99999999999", "413"), ("Content-Length: 100", "408")];
    for (header, status) in cases {
        let mut socket = TcpStream::connect(rig.server.url.trim_start_matches("http://")).await.unwrap();
        let head = format!(
            "POST /v1/messages HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n{header}\r\n\r\n1",
            rig.site.token("token")
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut line = [0; 12];
        within("a status", socket.read_exact(&mut line)).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&line), format!("HTTP/1.1 {status}"));
    }
}

#[tokio::test]
async fn a_list_is_complete_unless_a_limit_is_asked_for() {
    let site = Site::default();
    let mut inbox = String::new();
    for id in 1..=1500 {
        writeln!(inbox, "{}", json!({ "id": id, "ts": "", "text": "한", "topic": "" })).unwrap();
    }
    write(&site, "home/box/inbox.jsonl", &inbox);
    write(&site, "home/box/replies.jsonl", inbox.replace(r#""topic":"""#, r#""to":1"#));
    let rig = MailboxRig::on(site).await;
    for (query, ids) in
        [("", 1..=1500), ("after=500", 501..=1500), ("limit=500", 1..=500), ("after=1&limit=501", 2..=502)]
    {
        assert_eq!(
            each(&get(&rig.dot, &format!("/v1/messages?{query}")).await["messages"], "id"),
            json!(ids.collect::<Vec<_>>())
        );
    }
    assert_eq!(list(&super::parse(&rig.site.ok(&["replies"]).await)["replies"]).len(), 1500);
    assert_eq!(list(&rig.pending().await).len(), 1499);
}

#[tokio::test]
async fn each_token_has_its_own_messages_and_rotates_with_no_restart() {
    let rig = MailboxRig::new().await;
    let other = App::new(&rig.server.url, &rig.site.ok(&["token", "create", "other", "--scope", "mailbox"]).await);
    for (app, id) in [(&rig.dot, 1), (&other, 2)] {
        assert_eq!(post(app, json!({ "text": "Hello", "client_id": "same" })).await.1["id"], id);
        rig.site.ok(&["reply", &id.to_string(), "Hi"]).await;
        assert_eq!(each(&get(app, "/v1/messages").await["messages"], "id"), json!([id]));
        assert_eq!(each(&get(app, "/v1/replies").await["replies"], "to"), json!([id]));
    }
    for query in ["to=1", "to=99&wait=0.01"] {
        assert_eq!(other.get(&format!("/v1/replies?{query}")).send().await.unwrap().status(), 404);
    }

    assert_eq!(rig.site.ok(&["token", "rotate"]).await.trim(), rig.site.home.join("token").to_str().unwrap());
    let renewed = App::new(&rig.server.url, &rig.site.ok(&["token", "rotate", "other"]).await);
    for old in [&rig.dot, &other] {
        assert_eq!(old.get("/v1/replies").send().await.unwrap().status(), 401);
    }
    assert_eq!(rig.site.ok(&["wait", "1"]).await, "Hi\n");
    assert_eq!(each(&get(&renewed, "/v1/replies").await["replies"], "to"), json!([2]));
    rig.site.ok(&["token", "rotate", "owner"]).await;
    rig.site.ok(&["token", "list"]).await;
}

#[tokio::test]
async fn a_chat_app_with_no_terminal_uses_the_tools() {
    let rig = MailboxRig::new().await;
    let app = rig.site.app(&rig.server);
    rig.send("The dot's own").await;
    let message = json!({ "text": "What changed?", "topic": "daily", "client_id": "m1" });
    let first = app.call("mailbox_send", message.clone()).await;
    let again = app.call("mailbox_send", message).await;
    assert_eq!((&first["id"], &again["id"], &again["duplicate"]), (&json!(2), &json!(2), &json!(true)));
    for (tool, field) in [("mailbox_status", "id"), ("mailbox_replies", "to")] {
        assert_has!(app.refused(tool, json!({ field: 1 })).await, "you sent no message 1");
    }

    let state = async || app.call("mailbox_status", json!({ "id": 2 })).await["messages"][0]["state"].take();
    assert_eq!(
        (state().await, app.call("mailbox_status", json!({})).await["pending"].take()),
        (json!("unclaimed"), json!(1))
    );
    rig.site.ok(&["claim", "2", "--by", "s"]).await;
    assert_eq!(state().await, "claimed");

    let long = "😀".repeat(8000);
    let reply = ["reply", "2", &long];
    let (start, _) = tokio::join!(app.call("mailbox_replies", json!({ "to": 2, "wait": 50 })), rig.site.ok(&reply));
    let rest = app.call("mailbox_replies", json!({ "to": 2, "offset": start["replies"][0]["next_offset"] })).await;
    assert_eq!(text(&start["replies"][0]["text"]).to_owned() + text(&rest["replies"][0]["text"]), long);
    assert_eq!(
        (state().await, app.call("mailbox_replies", json!({ "after": start["after"] })).await["replies"].take()),
        (json!("answered"), json!([]))
    );
}
