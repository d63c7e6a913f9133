//! The limits that the docs state, each tried at the limit and from just above it.

use std::time::Instant;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use tieline_testkit::{App, CommandOutput, Site, assert_has, within};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use crate::{Rig, list, supervisors::call_hook, text};

const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "application/json";
const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

fn padded(start: &str, bytes: usize) -> String {
    start.to_owned() + &" ".repeat(bytes - start.len())
}

async fn post(app: &App, path: &str, kind: &str, body: String) -> (u16, String) {
    let response = app.post(path).header("content-type", kind).body(body).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

async fn still_answers(app: &App) {
    assert!(app.call("host_status", json!({})).await["tasks"].is_array());
}

#[tokio::test]
async fn a_body_is_held_to_its_size_and_its_time() {
    let site = Site::on_sqlite();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let app = site.app(&hub);

    // This one stalls while the others are tried.
    let mut stalled = TcpStream::connect(hub.url.trim_start_matches("http://")).await.unwrap();
    let started = Instant::now();
    stalled.write_all(b"POST /register HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{").await.unwrap();

    for (path, kind, start, limit, status) in [
        ("/mcp", JSON, PING, 2 << 20, 200),
        ("/v1/call/host_status", JSON, "{}", 2 << 20, 200),
        ("/register", JSON, r#"{"redirect_uris":["https://app.example/back"]}"#, 32 << 10, 201),
        ("/device_authorization", FORM, "scope=machine&name=box&rest=", 32 << 10, 200),
    ] {
        let (got, said) = post(&app, path, kind, padded(start, limit)).await;
        assert_eq!(got, status, "{path}: {said}");
        let (got, said) = post(&app, path, kind, padded(start, limit + 1)).await;
        assert_eq!(got, 413, "{path}: {said}");
        assert_has!(said, format!("over {limit} bytes"));
    }
    assert_eq!(call_hook(&site, "", &padded("{}", 25 << 20)).await, json!({ "repeat": false }));
    assert_has!(call_hook(&site, "", &padded("{}", (25 << 20) + 1)).await["error"], "over 26214400 bytes");

    let mut line = [0; 12];
    within("a status", stalled.read_exact(&mut line)).await.unwrap();
    assert_eq!(String::from_utf8_lossy(&line), "HTTP/1.1 408");
    assert!(started.elapsed().as_secs() >= 10);
    still_answers(&app).await;
}

#[tokio::test]
async fn a_batch_holds_twenty_messages_and_a_thousand_computers_may_wait() {
    let site = Site::default();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let app = site.app(&hub);
    let batch = |count: usize| format!("[{}]", vec![PING; count].join(","));
    let (status, answers) = post(&app, "/mcp", JSON, batch(20)).await;
    assert_eq!((status, answers.matches("\"result\"").count()), (200, 20));
    let (status, said) = post(&app, "/mcp", JSON, batch(21)).await;
    assert_eq!(status, 400);
    assert_has!(said, "at most 20 messages");

    site.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
         INSERT INTO joins (hash, code, name, scope, expires_at)
         SELECT CAST(i AS TEXT), CAST(i AS TEXT), 'box', 'machine', 9999999999999 FROM n",
    )
    .await;
    for expected in ["user_code", "too many computers are waiting"] {
        assert_has!(post(&app, "/device_authorization", FORM, "scope=machine&name=box".into()).await.1, expected);
    }
    still_answers(&app).await;
}

#[tokio::test]
async fn each_field_of_a_send_has_its_length() {
    let mut rig = Rig::new(&[]).await;
    let asked = rig.app.work("@ask Which?", "question").await;
    for (tool, rest, field, limit, reason) in [
        ("host_request", json!({}), "text", 100_000_usize, "limit is 100000"),
        ("host_request", json!({ "text": "In a project" }), "project", 200, "limit is 200"),
        ("host_request", json!({ "text": "With a key" }), "key", 100, "1 to 100 letters"),
        ("host_answer", json!({ "question": asked["question"] }), "text", 100_000, "limit is 100000"),
    ] {
        let with = |length: usize| {
            let mut arguments = rest.clone();
            arguments[field] = "x".repeat(length).into();
            arguments
        };
        assert_has!(rig.app.refused(tool, with(limit + 1)).await, reason);
        assert_eq!(rig.app.call(tool, with(limit)).await["repeat"], false, "{tool} {field}");
    }
    let race = |attempts: u8| json!({ "text": "Race", "attempts": attempts });
    assert_has!(rig.app.refused("host_request", race(5)).await, "from 1 to 4");
    assert_eq!(list(&rig.app.call("host_request", race(4)).await["race"]).len(), 4);
}

#[tokio::test]
async fn a_question_has_its_length_and_twenty_six_short_options() {
    let mut rig = Rig::new(&[]).await;
    // The 25th option has 200 bytes, and the 26th has 201.
    let ask = |length: usize, options: usize| {
        let options: Vec<_> = (0..options).map(|index| "x".repeat(176 + index)).collect();
        format!("@tool ask {}\n", json!({ "question": "x".repeat(length), "options": options }))
    };
    // No request has room for such a question, so it goes in the worker's own script.
    let script = rig.site.path("script");
    std::fs::write(&script, [ask(100_001, 26), ask(100_000, 27)].concat()).unwrap();
    assert_has!(rig.app.work("Too much", "completed").await["text"], "at most 100000 characters", "at most 26 options");

    std::fs::write(&script, ask(100_000, 26)).unwrap();
    let asked = rig.app.work("Just enough", "question").await;
    let labels: Vec<_> = list(&asked["options"]).iter().map(|option| text(&option["label"])).collect();
    let whole = "x".repeat(200);
    assert_eq!((labels.len(), labels[24], labels[25]), (26, whole.as_str(), format!("{whole}…").as_str()));
}

#[tokio::test]
async fn a_checks_output_and_a_hooks_context_are_cut_only_past_their_limits() {
    let mut rig = Rig::new(&["--check", "cat output"]).await;
    for (over, task) in [(0_usize, "T-001"), (1, "T-002")] {
        let work = format!("@sh head -c {} /dev/zero | tr '\\0' '~' > output", (64 << 10) + over);
        let done = rig.app.work(&work, "completed").await;
        let shown = rig.site.ok(&["host", "status", "--event", &done["event"].to_string()]).await;
        assert_eq!((shown.matches('~').count(), shown.matches("[1 bytes left out]").count()), (64 << 10, over));

        let body = json!({ "task": task, "text": "~".repeat((16 << 10) + over) }).to_string();
        assert_eq!(call_hook(&rig.site, "", &body).await["repeat"], false);
        let context = rig.app.next(task, "context").await;
        let shown = rig.site.ok(&["host", "status", "--event", &context["event"].to_string()]).await;
        assert_eq!((shown.matches('~').count(), shown.matches("~…").count()), (16 << 10, over));
    }
}

#[tokio::test]
async fn sixteen_workers_wait_alive_and_the_next_is_loaded_again_for_its_answer() {
    let mut rig = Rig::new(&[]).await;
    rig.site.ok(&["agent", "limits", "--max-workers", "1"]).await;
    let mut asked = Vec::new();
    for number in 1..=17 {
        asked.push(rig.app.work(&format!("@ask Number {number}?"), "question").await);
    }
    // It gets the one slot only when the seventeenth has begun to wait.
    rig.app.work("After them", "completed").await;
    for (asked, is_loaded) in [(&asked[16], true), (&asked[15], false)] {
        let task = text(&asked["task"]);
        rig.app.call("host_answer", json!({ "question": asked["question"], "text": "Yes" })).await;
        rig.app.next(task, "completed").await;
        assert_eq!(rig.site.worker_log(task).contains(&"load".into()), is_loaded, "{task}");
    }
}

#[tokio::test]
async fn a_diff_of_over_32_mib_is_refused_and_can_be_narrowed() {
    let mut rig = Rig::new(&[]).await;
    // The diff's own headers take it past the limit.
    rig.app.work("@sh head -c 33554432 /dev/zero | tr '\\0' x > big; echo little > small", "completed").await;
    assert_has!(rig.app.refused("host_diff", json!({ "task": "T-001" })).await, "over 32 MiB", "`path`");
    assert_has!(rig.app.call("host_diff", json!({ "task": "T-001", "path": "small" })).await["diff"], "+little");
}

/// Completes a task that attaches a PNG's header for each width, padded to that many bytes.
async fn attach_pictures(rig: &mut Rig, pictures: &[(u32, usize)]) -> Value {
    let mut work = String::new();
    for &(width, bytes) in pictures {
        let name = format!("{width}-{bytes}.png");
        let mut png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR".to_vec();
        png.extend(width.to_be_bytes());
        png.extend(1_u32.to_be_bytes());
        png.resize(bytes, 0);
        std::fs::write(rig.site.path(&name), png).unwrap();
        work += &format!("@sh cp \"$SITE/{name}\" .\n@tool attach {}\n@sh rm {name}\n", json!({ "path": name }));
    }
    let done = rig.app.work(&work, "completed").await;
    assert_eq!(list(&done["evidence"]["attachments"]).len(), pictures.len(), "{done}");
    done
}

fn images(result: &Value) -> usize {
    list(&result["content"]).iter().filter(|block| block["type"] == "image").count()
}

#[tokio::test]
async fn a_picture_that_is_too_large_for_a_model_is_a_link() {
    let mut rig = Rig::new(&[]).await;
    let done = attach_pictures(&mut rig, &[(8000, 100), (8001, 100), (1, 3_750_000), (1, 3_750_001)]).await;
    for (attachment, is_shown) in list(&done["evidence"]["attachments"]).iter().zip([true, false, true, false]) {
        let result = rig.app.try_call("host_attachment", json!({ "id": attachment["id"] })).await.unwrap();
        let is_link = text(&result["content"][0]["text"]).contains("/attachments/");
        assert_eq!((images(&result), is_link), (usize::from(is_shown), !is_shown), "{attachment}");
    }
}

#[tokio::test]
async fn four_pictures_of_700_kb_in_all_come_unasked() {
    let mut rig = Rig::new(&[]).await;
    for (pictures, shown) in [
        (vec![(1, 100), (2, 100), (3, 100), (4, 100), (5, 100)], 4),
        (vec![(1, 350_000), (2, 350_000)], 2),
        (vec![(1, 350_000), (2, 350_001)], 1),
    ] {
        let done = attach_pictures(&mut rig, &pictures).await;
        let status = rig.app.try_call("host_status", json!({ "task": done["task"] })).await.unwrap();
        assert_eq!(images(&status), shown, "{pictures:?}");
    }
}

#[tokio::test]
async fn a_subscriptions_secret_has_its_length_and_an_app_tries_thirty_addresses_a_minute() {
    let site = Site::on_sqlite();
    std::fs::create_dir(&site.home).unwrap();
    std::fs::write(site.home.join("config.toml"), r#"trusted_hosts = ["127.0.0.1"]"#).unwrap();
    let hub = site.start(&["serve", "--port", "0"]).await;
    let app = site.app(&hub);
    // A port that is ours and is never listened on, so all that is let through fails its verification.
    let held = TcpSocket::new_v4().unwrap();
    held.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("https://{}/", held.local_addr().unwrap());
    let subscribe = async |bytes: usize| {
        let secret = format!("whsec_{}", BASE64_STANDARD.encode(vec![7_u8; bytes]));
        let delivery = json!({ "mode": "webhook", "url": url, "secret": secret });
        let params = json!({ "name": "host.task.failed", "delivery": delivery });
        app.rpc("events/subscribe", params).await.unwrap()["error"].take()
    };

    for bytes in [23, 65] {
        assert_has!(subscribe(bytes).await["message"], "24 to 64 bytes");
    }
    let started = Instant::now();
    let mut tried = 0_u64;
    let refusal = loop {
        let error = subscribe(if tried == 0 { 24 } else { 64 }).await;
        if error["code"] != -32015 {
            break error;
        }
        tried += 1;
        // One more is allowed every two seconds.
        assert!(tried <= 30 + started.elapsed().as_secs() / 2, "{tried} were tried");
    };
    assert!(tried >= 30 && refusal["data"]["limit"] == "verifications", "after {tried}: {refusal}");
    still_answers(&app).await;
}

#[tokio::test]
async fn secrets_are_held_to_their_size_and_number() {
    let site = Site::on_sqlite();
    let set = async |name: &str, bytes: usize| {
        CommandOutput::of(&mut site.command(&["secret", "set", name]), "x".repeat(bytes).as_bytes()).await
    };
    let variable = |bytes: usize| json!({ "kind": "variable", "value": "x".repeat(bytes) });
    let many = |count: usize, bytes: usize| -> Map<String, Value> {
        (0..count).map(|index| (format!("S{index}"), variable(bytes))).collect()
    };
    let mut full = many(15, 64 << 10);
    full.insert("KEY".into(), variable(0));
    let room = (1 << 20) - json!(full).to_string().len();

    site.ok(&["init"]).await;
    for (stored, fits, (name, too_much), reason) in [
        (many(0, 0), 8, ("KEY", 7), "8 characters to 64 KiB"),
        (many(0, 0), 64 << 10, ("KEY", (64 << 10) + 1), "8 characters to 64 KiB"),
        (many(255, 8), 8, ("ONE_MORE", 8), "256 secrets"),
        (many(15, 64 << 10), room, ("KEY", room + 1), "1 MiB in all"),
    ] {
        std::fs::write(site.home.join("secrets.json"), json!(stored).to_string()).unwrap();
        let ran = set("KEY", fits).await;
        assert_eq!(ran.code, 0, "{reason}: {ran:#?}");
        let before = site.read("home/secrets.json");
        let ran = set(name, too_much).await;
        assert!(ran.code == 1 && ran.stderr.contains(reason), "{reason}: {ran:#?}");
        assert!(site.read("home/secrets.json") == before, "{reason}: a refusal changed the secrets");
    }
}
