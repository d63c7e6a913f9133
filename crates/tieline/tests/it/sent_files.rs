//! Files that come with a request, a follow-up or an answer. `e2e/steering.test.js` shows pictures to the real agents.

use serde_json::json;
use tieline_testkit::assert_has;

use crate::{Rig, each, send_for_json, text, write};

/// Copies each file that the task was sent into its folder.
const COPY: &str = "@sh for file in \"$SITE\"/home/data/tasks/T-001.files/*/*; do cp \"$file\" .; done";

#[tokio::test]
async fn files_reach_the_worker_whole_and_are_committed_only_if_it_copies_them() {
    let mut rig = Rig::new(&[]).await;
    let large: Vec<u8> = (0..700_001u32).map(|index| (index % 251) as u8).collect();
    write(&rig.site, "large.bin", &large);
    write(&rig.site, "crash report.log", "A line\n");
    rig.site.ok(&["host", "request", "@ask Which?", "--files", "large.bin"]).await;
    let asked = rig.app.next("T-001", "question").await;
    rig.site.ok(&["host", "answer", text(&asked["question"]), "This", "--file", "crash report.log"]).await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!([]));
    assert_has!(rig.prompts("T-001")[0], "/large.bin (700001 bytes)");
    assert_has!(rig.prompts("T-001")[1], "/crash report.log (7 bytes)");

    let inline = json!([{ "download_url": "data:text/plain,a%20b", "file_id": "1", "file_name": "../../up.txt" }]);
    rig.app.call("host_followup", json!({ "task": "T-001", "text": COPY, "files": inline })).await;
    let files = rig.app.next("T-001", "completed").await["evidence"]["files"].take();
    assert_eq!(files, json!(["crash report.log", "large.bin", "up.txt"]));
    assert!(std::fs::read(rig.site.home.join("worktrees/T-001/large.bin")).unwrap() == large);
    assert_eq!(each(&rig.app.next("T-001", "followup").await["files"], "name"), json!(["up.txt"]));
}

#[tokio::test]
async fn a_file_that_waits_for_an_offline_machine_arrives_and_makes_the_same_words_a_new_request() {
    let mut rig = Rig::new(&[]).await;
    let with_file = |data: &str| json!({ "text": COPY, "files": [{ "download_url": format!("data:,{data}"), "file_id": "a.txt" }] });
    let mut repeats = Vec::new();
    for data in ["one", "one", "two"] {
        repeats.push(rig.app.call("host_request", with_file(data)).await["repeat"].take());
    }
    assert_eq!(repeats, [false, true, false]);
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["a.txt"]));

    rig.server.crash().await;
    rig.server = rig.site.start(&["serve", "--port", "0"]).await;
    rig.app.url.clone_from(&rig.server.url);
    let later = json!([{ "download_url": "data:,three", "file_id": "b.txt" }]);
    assert_has!(
        rig.app.call("host_followup", json!({ "task": "T-001", "text": COPY, "files": later })).await["note"],
        "offline"
    );
    rig.crash().await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["a.txt", "b.txt"]));
}

#[tokio::test]
async fn a_bad_file_is_refused_with_advice_or_goes_as_a_plain_file() {
    let mut rig = Rig::new(&[]).await;
    write(&rig.site, "huge.png", vec![1; (25 << 20) + 1]);
    write(&rig.site, "empty.txt", "");
    for (file, words) in
        [("huge.png", "over 25 MiB"), ("empty.txt", "is empty"), ("none.txt", "cannot read"), ("app", "cannot read")]
    {
        assert_has!(rig.site.refused(&["host", "request", "Look", "--files", file]).await, words, "nothing was sent");
    }
    let one = json!({ "download_url": "data:,a", "file_id": "1" });
    for (files, words) in [
        (json!(["chat_upload://image_0"]), "on tieline's dashboard"),
        (json!([{ "download_url": format!("{}/v1/health", rig.server.url), "file_id": "1" }]), "https"),
        (json!([{ "file_id": "../../etc" }]), "was not uploaded"),
        (json!(vec![one; 11]), "at most 10 files"),
    ] {
        assert_has!(rig.app.refused("host_request", json!({ "text": "Look", "files": files })).await, words);
    }

    write(&rig.site, "broken.png", b"\x89PNG\r\n\x1a\n and then nothing of a picture");
    rig.site.ok(&["host", "request", "Look", "--files", "broken.png"]).await;
    assert_has!(
        rig.app.next("T-001", "notice").await["text"],
        "broken.png only as a file",
        "cannot be read as a picture"
    );
    rig.app.next("T-001", "completed").await;
}

#[tokio::test]
async fn in_code_mode_files_stand_beside_the_arguments() {
    let mut rig = Rig::new(&[]).await;
    let rpc = |method: &str, params| {
        send_for_json(
            rig.app.post("/mcp/code").json(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })),
        )
    };
    assert_eq!(
        rpc("tools/list", json!({})).await["result"]["tools"][3]["_meta"],
        json!({ "openai/fileParams": ["files"] })
    );
    let files = json!([{ "download_url": "data:,a", "file_id": "1", "file_name": "a.txt" }]);
    let arguments = json!({ "tool": "host_request", "arguments": { "text": COPY }, "files": files });
    rpc("tools/call", json!({ "name": "bridge__execute_write", "arguments": arguments })).await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["a.txt"]));
}
