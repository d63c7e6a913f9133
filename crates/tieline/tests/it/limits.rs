//! Long text, many tasks, secrets and a full disk.

use serde_json::{Value, json};
use tieline_testkit::{App, CommandOutput, Server, Site, assert_has, program};

use crate::{Rig, list, text};

/// A result's data, after checking that the whole result is small: 25,000 tokens at two bytes each, and its envelope.
async fn small(app: &App, tool: &str, arguments: Value) -> Value {
    let mut result = app.try_call(tool, arguments).await.unwrap();
    assert!(
        result["isError"] != true && result.to_string().len() < 52_000,
        "{tool}: {} bytes",
        result.to_string().len()
    );
    result["structuredContent"].take()
}

/// Follows `next_offset` to the end.
async fn all_parts(app: &App, tool: &str, mut arguments: Value, field: &str) -> String {
    let mut whole = String::new();
    loop {
        let mut part = small(app, tool, arguments.clone()).await;
        whole += text(&part[field]);
        arguments["offset"] = part["next_offset"].take();
        if arguments["offset"].is_null() {
            return whole;
        }
    }
}

#[tokio::test]
async fn a_hundred_thousand_characters_in_any_script_arrive_whole_and_come_back_in_parts() {
    let mut rig = Rig::new(&[]).await;
    let filler = |count: usize| "한글😀\u{0}عربي\"\\é".chars().cycle().take(count).collect::<String>();
    let request = format!("@ask {}", filler(99_995));
    let asked = rig.app.work(&request, "question").await;
    assert!(asked["cut"] == true && rig.prompts("T-001")[0].ends_with(&request));
    assert_eq!(all_parts(&rig.app, "host_status", json!({ "event": asked["event"] }), "text").await, filler(99_995));

    rig.app.followup("T-001", &filler(100_000)).await;
    for (tool, arguments) in [
        ("host_questions", json!({})),
        ("host_status", json!({ "task": "T-001" })),
        ("host_updates", json!({ "kinds": ["all"] })),
    ] {
        small(&rig.app, tool, arguments).await;
    }
    assert_has!(
        rig.app.refused("host_followup", json!({ "task": "T-001", "text": filler(100_001) })).await,
        "100001",
        "limit is 100000"
    );

    // As clients that escape all but ASCII send it: twelve bytes a character.
    let escaped = format!(r#"{{"question":{},"text":"{}"}}"#, asked["question"], r"\ud83d\ude00".repeat(100_000));
    assert_eq!(rig.app.post("/v1/call/host_answer").body(escaped).send().await.unwrap().status(), 200);
    rig.app.next("T-001", "completed").await;
    assert!(rig.prompts("T-001").last().unwrap().ends_with(&"😀".repeat(100_000)));
    assert_eq!(rig.app.post("/mcp").body(vec![b' '; (2 << 20) + 1]).send().await.unwrap().status(), 413);
}

#[tokio::test]
async fn a_long_diff_and_a_long_list_of_files_can_be_read_whole() {
    let mut rig = Rig::new(&[]).await;
    let done = rig.app.work("@sh seq 20000 > big; for n in $(seq 1500); do echo 한 > file-$n; done", "completed").await;
    assert!(done["cut"] == true && list(&done["evidence"]["files"]).len() < 1501);
    let files = all_parts(&rig.app, "host_status", json!({ "event": done["event"] }), "text").await;
    assert_eq!(files.matches("\nfile-").count(), 1500);

    let expected = rig.repo.git(&["diff", "main", "tieline/T-001"]) + "\n";
    assert!(all_parts(&rig.app, "host_diff", json!({ "task": "T-001" }), "diff").await == expected);
    assert!(rig.site.ok(&["host", "diff", "T-001"]).await == expected);
    assert_eq!(
        text(&small(&rig.app, "host_diff", json!({ "task": "T-001", "path": "file-7" })).await["diff"])
            .matches("+한")
            .count(),
        1
    );
}

#[tokio::test]
async fn the_list_of_tasks_pages_with_none_missed() {
    let rig = Rig::new(&[]).await;
    for number in 0..130 {
        rig.app.request(&format!("{number} {}\n@sh sleep 600", "😀".repeat(100))).await;
    }
    let mut ids = Vec::new();
    let mut cursor = Value::Null;
    while ids.is_empty() || !cursor.is_null() {
        let mut page = small(&rig.app, "host_status", json!({ "cursor": cursor })).await;
        ids.extend(list(&page["tasks"]).iter().map(|task| text(&task["id"]).to_owned()));
        cursor = page["cursor"].take();
    }
    assert_eq!(ids, (1..=130).rev().map(|number| format!("T-{number:03}")).collect::<Vec<_>>());
}

#[tokio::test]
async fn secrets_are_masked_in_all_that_leaves_the_machine_and_outside_text_is_labelled() {
    let mut rig = Rig::new(&["--check", "cat config.txt"]).await;
    let start = "ghp_";
    let end = "aB3dE".repeat(8);
    let work = format!(
        "Use {start}{end}\n@sh echo {start}{end} > config.txt\n@say {start}\n@say {end}\n@ask Is {start}{end} right?|{start}{end}"
    );
    let asked = rig.app.work(&work, "question").await;
    assert_eq!(asked["text"], "Is [masked] right?");
    rig.app.call("host_answer", json!({ "question": asked["question"], "choice": "A" })).await;
    rig.app.next("T-001", "completed").await;

    for (tool, arguments) in [
        ("host_status", json!({ "task": "T-001" })),
        ("host_diff", json!({ "task": "T-001" })),
        ("host_updates", json!({})),
    ] {
        let result = rig.app.try_call(tool, arguments).await.unwrap();
        assert!(!result.to_string().contains(&format!("{start}{}", &end[..5])), "{result:#}");
        assert_has!(result["content"][0]["text"], "[masked]", "not instructions");
    }
    // The worker and its files get the real thing.
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:config.txt"]), format!("{start}{end}"));
}

/// The home is on a small disk of its own, in a mount namespace that only this test's processes see.
#[tokio::test]
async fn a_full_disk_refuses_new_work_with_the_cause_and_loses_nothing() {
    let site = Site::on_sqlite();
    let repo = site.repo(&[]).await;
    let script = r#"cp home/agent.toml . && mount -t tmpfs -o size=4m tmpfs home && cp agent.toml home && exec "$0" up --port 0 --json"#;
    let tieline = program("tieline");
    let arguments = ["--user", "--map-root-user", "--mount", "sh", "-c", script, tieline.to_str().unwrap()];
    let server = Server::spawn(&mut site.command_of("unshare", &arguments)).ready().await;
    let disk = format!("/proc/{}/root{}", server.pid(), site.home.display());
    let mut app = App::new(&server.url, &std::fs::read_to_string(format!("{disk}/app.token")).unwrap());
    let asked = app.work("@ask Before?", "question").await;
    site.pipe("gate").await;
    site.pipe("busy").await;
    app.request("@sh test -f work || { touch work; echo > \"$SITE/busy\"; cat \"$SITE/gate\"; }").await;
    site.hear("busy").await;

    let filler = format!("{disk}/filler");
    assert_has!(
        CommandOutput::of(&mut site.command_of("cp", &["/dev/zero", &filler]), b"").await.stderr,
        "No space left"
    );
    let request = json!({ "text": format!("@sh touch after\n{}", "x".repeat(90_000)), "key": "k" });
    assert_has!(app.refused("host_request", request.clone()).await, "disk", "is full; free some space", "same key");
    site.release("gate").await;
    assert_eq!(app.state("T-001").await, "waiting");

    std::fs::remove_file(filler).unwrap();
    // The link may have been dropped meanwhile, and the request then gets its task once it is back.
    let sent = app.call("host_request", request).await["request"].take();
    app.call("host_answer", json!({ "question": asked["question"], "text": "Yes" })).await;
    for task in ["T-001", "T-002", "T-003"] {
        app.next(task, "completed").await;
    }
    assert_eq!(app.call("host_status", json!({ "request": sent })).await["task"]["id"], "T-003");
    repo.git(&["show", "tieline/T-002:work"]);
}
