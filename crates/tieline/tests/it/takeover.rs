//! `tieline shell` and `tieline preview`. e2e/takeover.test.js has the terminal, the real agents and the browser.

use std::path::Path;

use rustix::process::Signal;
use serde_json::json;
use tieline_testkit::{CommandOutput, Repo, Server, Site, assert_has};

use crate::{Rig, text, write};

const CHECK: [&str; 4] = ["--check", "! grep wrong work", "--check-retries", "0"];

async fn with_completed_task(rules: &[&str]) -> Rig {
    let mut rig = Rig::new(rules).await;
    rig.app.work("@sh echo worker > work", "completed").await;
    rig
}

async fn in_shell(site: &Site, line: &str) -> CommandOutput {
    site.run(&["shell", "T-001", "--", "sh", "-c", line]).await
}

/// Opens a shell that runs `line`, and then stays until the pipe `leave` is released.
async fn open_shell(site: &Site, line: &str) -> Server {
    site.pipe("leave").await;
    let mut shell =
        site.spawn(&["shell", "T-001", "--", "sh", "-c", &format!("{line}; echo open; cat \"$SITE/leave\"")]);
    shell.until("open").await;
    shell
}

#[tokio::test]
async fn a_command_runs_in_the_sandbox_and_only_a_change_is_checked() {
    let site = Site::default();
    write(&site, "private", "made-up");
    let repo = Repo::new(&site.path("app"));
    site.add_worker(&[]).await;
    site.ok(&[&["agent", "allow", repo.arg()], &CHECK[..]].concat()).await;
    let mut rig = Rig::start(site, repo).await;
    rig.app.work("@sh echo worker > work", "completed").await;
    let status = async |rig: &Rig| rig.site.json(&["host", "status", "T-001", "--json"]).await["task"].take();
    let before = status(&rig).await;
    assert!(Path::new(text(&before["folder"])).join("work").exists());
    assert_has!(rig.site.ok(&["host", "status", "T-001"]).await, format!("Its folder is {}", text(&before["folder"])));

    let line = "cat - work; cat ~/private; curl -s http://closed.test/ > /dev/null; exit 7";
    let looked =
        CommandOutput::of(&mut rig.site.command(&["shell", "T-001", "--", "sh", "-c", line]), b"piped\n").await;
    assert_eq!((looked.code, &*looked.stdout), (7, "piped\nworker\n"), "{looked:?}");
    assert_has!(looked.stderr, "No such file", "--network closed.test", "T-001 is handed back unchanged");
    let after = status(&rig).await;
    assert_eq!((&after["state"], &after["work"]), (&before["state"], &before["work"]));

    assert_has!(in_shell(&rig.site, "echo wrong > work").await.stderr, "T-001 has failed", "\nwrong");
    assert_has!(in_shell(&rig.site, "echo owner > work").await.stderr, "T-001 passed its check");
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.read("work"), "owner\n");

    // The landing clears the folder, and the next shell gets a new one.
    rig.app.hear("the clearing", |update| update.to_string().contains("given up its folder")).await;
    assert!(status(&rig).await["folder"].is_null());
    assert_has!(in_shell(&rig.site, "echo more >> work").await.stderr, "getting a new one", "passed its check");
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.read("work"), "owner\nmore\n");
}

#[tokio::test]
async fn nothing_else_touches_the_folder_while_a_shell_is_open() {
    let mut rig = with_completed_task(&CHECK).await;
    let mut shell = open_shell(&rig.site, "echo owner >> work").await;
    assert_has!(rig.site.refused(&["land", "T-001"]).await, "leave that shell first");
    assert_has!(rig.site.refused(&["shell", "T-001", "--", "true"]).await, "open in another shell");
    rig.site.run(&["agent", "prune", "--force"]).await;
    assert!(rig.site.json(&["host", "status", "T-001", "--json"]).await["task"]["folder"].is_string());

    let waiting = rig.follow("T-001", "@sh echo again >> work", "progress").await;
    assert_has!(waiting["text"], "waiting for the owner to leave `tieline shell`");
    assert_eq!((rig.app.state("T-001").await, rig.prompts("T-001").len()), (json!("queued"), 1));
    rig.site.release("leave").await;
    assert_eq!(shell.exit_code().await, Some(0));
    rig.app.next("T-001", "completed").await;
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:work"]), "worker\nowner\nagain");
}

#[tokio::test]
async fn a_turn_is_never_taken_over_and_a_question_stays_open() {
    let mut rig = Rig::new(&CHECK).await;
    rig.site.pipe("turn").await;
    let task = rig.app.request("@say Started\n@run true\n@sh cat \"$SITE/turn\"\n@ask Which?|One|Two").await;
    rig.app.next(&task, "message").await;
    assert_has!(rig.site.refused(&["shell", "T-001"]).await, "tieline host stop T-001");
    rig.site.release("turn").await;
    let question = rig.app.next(&task, "question").await["question"].take();

    assert_has!(in_shell(&rig.site, "touch owners").await.stderr, "once the worker's question is answered");
    assert_has!(rig.site.refused(&["shell", "T-001", "--agent"]).await, "knows no terminal program");
    rig.app.call("host_answer", json!({ "question": question, "choice": "A" })).await;
    assert_eq!(rig.app.next(&task, "completed").await["evidence"]["files"], json!(["owners"]));
}

#[tokio::test]
async fn a_stopped_task_is_handed_back_to_its_check_and_a_failure_goes_to_the_worker() {
    let mut rig = Rig::new(&["--check", "! grep wrong work"]).await;
    let task = rig.app.request("@say Started\n@run true\n@sh sleep 600").await;
    rig.app.next(&task, "message").await;
    rig.site.ok(&["host", "stop", &task]).await;
    assert_has!(in_shell(&rig.site, "true").await.stderr, "unchanged");
    assert_eq!(rig.app.state(&task).await, "waiting");

    let left = in_shell(&rig.site, "echo wrong > work; echo 'echo right > work' > fix.sh").await;
    assert_has!(left.stderr, "T-001 did not pass", "goes back to the worker");
    rig.app.next(&task, "completed").await;
    assert_has!(rig.prompts(&task)[1], "The user has worked in your folder", "The check failed");
}

#[tokio::test]
async fn a_killed_shell_leaves_nothing_running_and_its_work_is_checked() {
    let mut rig = with_completed_task(&CHECK).await;
    let mut shell =
        open_shell(&rig.site, "touch owners; (trap '' TERM; sleep 1; touch late; exec sleep 600) & true").await;
    shell.signal(Signal::KILL);
    shell.exit_code().await;
    // The check comes after the end of every process, so it has what the last of them wrote.
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["late", "owners", "work"]));
    assert_has!(in_shell(&rig.site, "true").await.stderr, "unchanged");
}

#[tokio::test]
async fn with_no_host_and_no_sandbox_the_command_checks_the_work_itself() {
    let Rig { server, site, repo, .. } = with_completed_task(&[&CHECK[..], &["--sandbox", "off"]].concat()).await;
    server.stop().await;
    assert_has!(in_shell(&site, "echo wrong > work").await.stderr, "T-001 has failed");
    assert_has!(in_shell(&site, "echo owner > work; git commit -qam Mine").await.stderr, "passed its check");
    assert_eq!(repo.git(&["show", "tieline/T-001:work"]), "owner");
    assert_has!(site.refused(&["shell", "T-002"]).await, "no task T-002");
}

#[tokio::test]
async fn a_preview_serves_the_commit_at_a_plain_name_and_holds_up_no_landing() {
    for sandbox in ["on", "off"] {
        let mut rig = Rig::new(&["--setup", "echo set up > made", "--check", "true", "--sandbox", sandbox]).await;
        rig.app.work("@sh echo committed > page", "completed").await;
        let folder = rig.site.json(&["host", "status", "T-001", "--json"]).await["task"]["folder"].take();
        let loose = Path::new(text(&folder)).join("loose");
        std::fs::write(&loose, "").unwrap();
        assert_has!(rig.site.refused(&["preview", "T-001"]).await, "no dev server was found");
        assert_has!(rig.site.refused(&["preview", "T-001", "--", "false"]).await, "exited with code 1");

        // This server prints no address, and in a network of its own it takes no notice of the port that it is offered.
        let port = if sandbox == "on" { "8123" } else { "$PORT" };
        let server = format!("exec python3 -m http.server --bind 127.0.0.1 {port} > /dev/null");
        let mut preview = rig.site.spawn(&["preview", "T-001", "--", "sh", "-c", &server]);
        let address = preview.line().await;
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let get = async |path: &str| client.get(format!("{address}{path}")).send().await.unwrap();
        assert_eq!(get("made").await.text().await.unwrap(), "set up\n");
        assert_eq!(get("loose").await.status(), 404);
        let private = client.get(&address).header("host", "tieline-0123.localhost").send().await.unwrap();
        assert_eq!(private.status(), 421);

        std::fs::remove_file(loose).unwrap();
        rig.site.ok(&["land", "T-001"]).await;
        assert_eq!(get("page").await.text().await.unwrap(), "committed\n");
        preview.signal(Signal::INT);
        assert_eq!(preview.exit_code().await, Some(0));
        assert!(client.get(&address).send().await.is_err());
    }
}
