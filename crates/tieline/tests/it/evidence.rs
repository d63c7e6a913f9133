//! What comes with a result besides its check: attachments, and the other attempts of a race.

use serde_json::{Value, json};
use tieline_testkit::{CommandOutput, Owner, Site, assert_has};

use crate::{Rig, each, list, text};

/// One pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

fn attach(path: &str) -> String {
    format!("@tool attach {}\n", json!({ "path": path, "caption": "<b>Look</b>" }))
}

fn pictures(result: &Value) -> Vec<(&str, &str)> {
    let images = list(&result["content"]).iter().filter(|block| block["type"] == "image");
    images.map(|block| (text(&block["mimeType"]), text(&block["data"]))).collect()
}

async fn attachments_reach_the_app_and_the_page(site: Site) {
    CommandOutput::of(&mut site.command(&["secret", "set", "KEY"]), b"a-stored-value").await;
    let mut rig = Rig::on(site, &[]).await;
    let make = format!(
        "@sh echo {PNG} | base64 -d > shot.png; echo '<script>a-stored-value' > page.html; printf '\\377<svg>' > fake.png\n"
    );
    let script = [make, attach("shot.png"), attach("page.html"), attach("fake.png"), "@sh rm *.png *.html".into()];
    let done = rig.app.work(&script.concat(), "completed").await;
    let all = &done["evidence"]["attachments"];
    assert_eq!(each(all, "media_type"), json!(["image/png", "text/plain", "application/octet-stream"]));
    assert_eq!(done["evidence"]["files"], json!([]));

    // The hub has them, with no machine.
    rig.server.stop().await;
    let server = rig.site.start(&["serve", "--port", "0"]).await;
    let app = rig.site.app(&server);
    let owner = Owner::sign_in(&rig.site, &server).await;
    let open = |index: usize| json!({ "id": all[index]["id"] });
    for (tool, arguments) in [
        ("host_updates", json!({ "cursor": "0" })),
        ("host_status", json!({ "task": "T-001" })),
        ("host_attachment", open(0)),
    ] {
        assert_eq!(pictures(&app.try_call(tool, arguments).await.unwrap()), [("image/png", PNG)], "{tool}");
    }
    assert_eq!(app.call("host_attachment", open(1)).await["text"], "<script>[redacted KEY]\n");
    assert_has!(app.try_call("host_attachment", open(2)).await.unwrap(), "cannot be shown here", "/attachments/");
    assert_has!(app.refused("host_attachment", json!({ "id": "\0" })).await, "no attachment has the id");
    rig.site.ok(&["host", "attachment", text(&all[1]["id"]), "saved"]).await;
    assert_eq!(rig.site.read("saved"), "<script>[redacted KEY]\n");
    assert_has!(rig.site.refused(&["host", "attachment", text(&all[0]["id"]), "saved"]).await, "name a new file");

    let address = |index: usize| format!("/attachments/{}/{}", text(&all[index]["id"]), text(&all[index]["name"]));
    let page = owner.page(&format!("/tasks/{}/T-001", text(&done["machine"]))).await;
    assert_has!(page, format!("<img src=\"{}\" alt=\"&lt;b&gt;Look", address(0)));
    for (index, kind) in ["image/png", "text/plain; charset=utf-8", "application/octet-stream"].iter().enumerate() {
        assert_eq!(owner.get(&address(index)).send().await.unwrap().headers()["content-type"], kind);
    }
    assert_eq!(app.get(&address(0)).send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn attachments_reach_the_app_and_the_page_on_sqlite() {
    attachments_reach_the_app_and_the_page(Site::default()).await;
}

#[tokio::test]
async fn attachments_reach_the_app_and_the_page_on_postgres() {
    attachments_reach_the_app_and_the_page(Site::on_postgres().await).await;
}

#[tokio::test]
async fn what_cannot_be_attached_is_refused_and_the_task_goes_on() {
    let mut rig = Rig::new(&[]).await;
    CommandOutput::of(&mut rig.site.command(&["secret", "set", "KEY"]), b"a-stored-value").await;
    let make = "@sh truncate -s 10485761 big; ln -s ../../owner.token link; mkfifo pipe; printf '\\377a-stored-value' > packed\n";
    let owners = rig.site.home.join("owner.token");
    let tries =
        ["big", "link", "../../owner.token", owners.to_str().unwrap(), "pipe", ".", "packed"].map(attach).concat();
    let done = rig.app.work(&format!("{make}{tries}@tool attach {{}}\n@sh rm big link pipe packed"), "completed").await;
    let said: Vec<_> = text(&done["text"]).lines().collect();
    assert_has!(said[0], "over 10 MiB");
    for line in said[1..6].iter() {
        assert_has!(line, "Name a file in your folder");
    }
    assert_has!(said[6], "one of the owner's secrets");
    assert_has!(said[7], "has no screen");
    assert!(done["evidence"]["attachments"].is_null());

    let many: String =
        (0..21).map(|index| format!("@sh echo {index} > {index}\n{}", attach(&index.to_string()))).collect();
    let task = rig.app.request(&(many + &attach("3"))).await;
    let done = rig.app.next(&task, "completed").await;
    assert_has!(done["text"], "at most 20 attachments");
    assert_eq!(list(&done["evidence"]["attachments"]).len(), 20);
    // They were evidence of that result, and are none of the next.
    rig.app.followup(&task, "more").await;
    assert!(rig.app.next(&task, "completed").await["evidence"]["attachments"].is_null());
}

#[tokio::test]
async fn a_race_runs_in_separate_worktrees_and_its_last_ending_compares_them() {
    let mut rig = Rig::new(&["--check", "! grep T-002 answer", "--check-retries", "0"]).await;
    let worker = tieline_testkit::program("scripted-worker");
    rig.site.ok(&["agent", "worker", "add", "second", "--", worker.to_str().unwrap()]).await;
    let words = "@sh basename \"$PWD\" > answer\n@ask Ready?";
    let request = json!({ "text": words, "attempts": 3, "key": "k" });
    let started = rig.app.call("host_request", request.clone()).await;
    assert_eq!((&started["task"], &started["race"]), (&json!("T-001"), &json!(["T-001", "T-002", "T-003"])));
    let mut questions = Vec::new();
    for task in ["T-001", "T-002", "T-003"] {
        questions.push(rig.app.next(task, "question").await["question"].take());
    }
    rig.crash().await;
    assert_eq!(rig.app.call("host_request", request).await["race"], started["race"]);

    let mut end = async |index: usize, kind| {
        rig.app.call("host_answer", json!({ "question": questions[index], "text": "Yes" })).await;
        rig.app.next(&format!("T-00{}", index + 1), kind).await
    };
    assert_eq!(end(2, "completed").await["racing"], json!(["T-001", "T-002"]));
    assert!(end(1, "failed").await["attempts"].is_null());
    let last = end(0, "completed").await;
    let attempts = &last["attempts"];
    assert_eq!(each(attempts, "worker"), json!(["scripted", "second", "scripted"]));
    assert_eq!(each(&each(attempts, "check"), "passed"), json!([true, false, true]));
    for attempt in list(attempts) {
        assert_has!(attempt["changes"]["diff"], format!("+{}", text(&attempt["task"])));
        assert_eq!((&attempt["files"], &attempt["changes"]["added"]), (&json!(1), &json!(1)));
    }
    assert_has!(rig.site.ok(&["host", "status", "T-002"]).await, "side by side", "check FAILED", "| +T-003");
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let page = owner.page(&format!("/tasks/{}/T-003/attempts", text(&last["machine"]))).await;
    assert_has!(page, "<ins>+T-001", "Check failed", "Review T-003");

    for count in [0, 5] {
        assert_has!(rig.app.refused("host_request", json!({ "text": "x", "attempts": count })).await, "from 1 to 4");
    }
    // The same words are another request with another count, and a repository that names its worker gets no other.
    rig.site.ok(&["agent", "allow", rig.repo.arg(), "--worker", "second"]).await;
    owner.act("host_request", &[("text", words), ("attempts", "2")]).await;
    for task in ["T-004", "T-005"] {
        rig.app.next(task, "question").await;
        assert_eq!(rig.app.call("host_status", json!({ "task": task })).await["task"]["worker"], "second");
    }
}
