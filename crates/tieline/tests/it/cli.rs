//! The command line, as a person or a script uses it.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tieline_testkit::{CommandOutput, Repo, Site, assert_has};

use crate::{Rig, text};

#[tokio::test]
async fn up_says_how_to_connect_without_showing_a_token() {
    let site = Site::default();
    let repo = Repo::new(&site.path("app"));
    site.add_worker(&[]).await;
    let mut server = site.spawn(&["up", "--port", "0", "--repo", "app", "--check", "make test"]);
    let said = server.until("Or try it").await;
    assert_has!(
        said,
        "/mcp\n",
        "Agents   scripted",
        repo.arg(),
        "check `make test`",
        "claude mcp add",
        "codex mcp add",
        "app.token"
    );
    assert!(!said.contains("tl_"));
    for file in ["owner.token", "app.token", "machine.token", "data"] {
        assert_eq!(site.home.join(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
    server.stop().await;

    // Starting again keeps the rules.
    let server = site.start(&["up", "--port", "0", "--repo", "app"]).await;
    let url = &server.url;
    let token_file = site.home.join("owner.token");
    assert_eq!(
        server.announced,
        json!({ "url": url, "mcp": format!("{url}/mcp"), "dashboard": format!("{url}/"), "token_file": token_file })
    );
    assert_has!(site.ok(&["agent", "list"]).await, "check `make test`");
}

#[tokio::test]
async fn a_second_up_a_port_in_use_and_a_stopped_hub_each_say_what_to_do() {
    let site = Site::on_sqlite();
    let other = Site::on_sqlite();
    let server = site.up().await;
    assert_has!(
        site.refused(&["up", "--port", "0"]).await,
        "already running",
        server.pid().to_string(),
        server.url,
        "TIELINE_HOME"
    );
    assert_has!(other.refused(&["up", "--port", server.port()]).await, "already in use", "--port");
    let ran =
        CommandOutput::of(other.command(&["serve", "--port", server.port()]).env("TIELINE_LOG_FORMAT", "json"), b"")
            .await;
    assert_has!(serde_json::from_str::<serde_json::Value>(&ran.stderr).unwrap()["message"], "already in use");
    assert_has!(other.refused(&["host", "status"]).await, "tieline up");
    site.ok(&["host", "status"]).await;

    assert_has!(site.refused(&["status"]).await, "there is `tieline host status`");

    server.kill().await;
    assert_has!(site.refused(&["host", "status"]).await, "not running on the home", "tieline up");
    for (url, reason) in
        [("http://hub.example.com", "use https"), ("https://hub.example.com/mcp", "no path"), ("hub", "looks like")]
    {
        assert_has!(
            CommandOutput::of(site.command(&["host", "status"]).env("TIELINE_URL", url), b"").await.stderr,
            reason
        );
    }
}

#[tokio::test]
async fn a_script_can_do_the_whole_job() {
    let mut rig = Rig::new(&["--check", "echo fine"]).await;
    let note = "\u{feff}결제 페이지\r\n@ask Which?|One|Two\r\n";
    let requested = CommandOutput::of(
        &mut rig.site.command(&["host", "request", "-", "--key", "k", "--project", "shop"]),
        note.as_bytes(),
    )
    .await;
    assert_eq!(requested.stdout.lines().next(), Some("T-001"));
    assert_has!(
        CommandOutput::of(&mut rig.site.command(&["host", "request", "-"]), b"\xff\xfea\0").await.stderr,
        "not UTF-8"
    );

    let news = rig.site.ok(&["host", "updates", "--wait", "50", "--kinds", "question,completed"]).await;
    let cursor = news.lines().last().unwrap();
    assert!(rig.prompts("T-001")[0].ends_with("\n결제 페이지\n@ask Which?|One|Two"));
    let questions: Value = serde_json::from_str(&rig.site.ok(&["host", "questions", "--json"]).await).unwrap();
    assert_eq!(questions, rig.app.call("host_questions", json!({})).await);
    let id = text(&questions["questions"][0]["id"]);
    assert_has!(news, format!("T-001 asks (question {id})"), "| B) Two");

    assert_has!(rig.site.refused(&["host", "answer", id, "--task", "T-002", "No"]).await, "not T-002");
    assert_has!(
        rig.site.ok(&["host", "answer", id, "--task", "T-001", "@sh", "touch", "new", "--choice", "B"]).await,
        "delivered"
    );
    let news = rig.site.ok(&["host", "updates", "--cursor", cursor, "--wait", "50"]).await;
    assert_has!(news, "T-001 completed", "branch tieline/T-001", "| new", "check passed: echo fine", "| fine");
    assert!(!news.contains("asks"));
    assert_eq!(rig.site.ok(&["host", "updates", "--cursor", news.lines().last().unwrap()]).await.lines().count(), 1);

    assert_has!(rig.site.ok(&["host", "status"]).await, "T-001  completed  shop on", "결제 페이지");
    assert_has!(rig.site.ok(&["host", "receipts", "--since", "30m"]).await, "request taken_up T-001 key=k");
    assert!(rig.site.ok(&["host", "followup", "T-001", "@sh sleep 600"]).await.starts_with("hf_"));
    assert_has!(rig.site.ok(&["host", "cancel", "T-001"]).await, "T-001 is cancelled");
    assert_has!(rig.site.ok(&["host", "machines"]).await, "online", "has a check");
    rig.app.next("T-001", "question").await;
}

#[tokio::test]
async fn watch_follows_a_task_across_a_restart_and_shows_no_control_characters() {
    let mut rig = Rig::new(&[]).await;
    let asked = rig.app.work("@ask \u{1b}[2J\u{1b}]0;title\u{7}Clean\r\u{9b}\u{202e}?", "question").await;
    let mut watch = rig.site.spawn(&["host", "watch", "T-001"]);
    let shown = watch.until("tieline host answer").await;
    assert!(
        shown.contains("| Clean") && !shown.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')),
        "{shown:?}"
    );

    rig.crash().await;
    rig.app.call("host_answer", json!({ "question": asked["question"], "text": "@say Finished." })).await;
    assert_has!(watch.until("no files changed").await, "| Finished.", "T-001 completed");
    assert_eq!(watch.exit_code().await, Some(0));
    rig.app.request("@exit 1").await;
    assert_eq!(rig.site.run(&["host", "watch", "T-002"]).await.code, 1);
}

#[tokio::test]
async fn settings_are_read_as_editors_save_them_and_a_typo_is_named() {
    let rig = Rig::new(&[]).await;
    let policy = rig.site.home.join("agent.toml");
    std::fs::write(
        &policy,
        format!("\u{feff}# Mine.\r\n\r\n[repos.'{}']\r\nmode = \"PLAN\"\r\ntimeout = \"1H\"\r\n", rig.repo.arg()),
    )
    .unwrap();
    assert_has!(
        rig.site.ok(&["agent", "allow", "app", "--check", "say \"hi\""]).await,
        "mode plan",
        "check `say \"hi\"`"
    );
    assert_has!(std::fs::read_to_string(&policy).unwrap(), "# Mine.");

    std::fs::write(&policy, "[limits]\nmax_wrokers = 2\n").unwrap();
    assert_has!(rig.site.refused(&["agent", "allow", "app"]).await, "agent.toml", "line 2", "max_workers");
    assert_has!(rig.app.refused("host_request", json!({ "text": "Work" })).await, "agent.toml", "line 2");
    assert_has!(rig.site.refused(&["agent", "limits", "--start-timeout", "30"]).await, "and a unit");

    let token = rig.site.path("saved.token");
    std::fs::write(&token, format!("\u{feff}{}\r\n", rig.site.token("app.token"))).unwrap();
    assert_eq!(
        CommandOutput::of(rig.site.command(&["host", "status"]).env("TIELINE_TOKEN_FILE", token), b"").await.code,
        0
    );
}

#[tokio::test]
async fn a_home_too_deep_for_a_socket_still_takes_questions() {
    let mut site = Site::default();
    site.home = site.path(&"deep/".repeat(30));
    site.env.push(("TIELINE_HOME", site.home.clone().into()));
    let mut rig = Rig::on(site, &[]).await;
    rig.app.work("@ask Can you hear me?", "question").await;
    rig.server.stop().await;
}

#[tokio::test]
async fn doctor_names_what_is_missing_and_the_command_that_fixes_it() {
    let site = Site::default();
    let bare = CommandOutput::of(site.command(&["doctor"]).env("PATH", site.path("nothing")), b"").await;
    assert_eq!(bare.code, 1);
    assert_has!(
        bare.stdout,
        "git is missing",
        "apt install git",
        "tieline agent allow DIR",
        "no coding agent",
        "tieline up"
    );

    let repo = site.repo(&["--worker", "other"]).await;
    assert_has!(site.run(&["doctor"]).await.stdout, "FIX   repo", "tieline agent worker add other", "--check");
    site.ok(&["agent", "allow", repo.arg(), "--worker", "scripted"]).await;
    let _server = site.up().await;
    assert_has!(site.ok(&["doctor"]).await, "ok    hub", "ok    worker");
}

#[tokio::test]
async fn the_demo_does_the_whole_job_and_leaves_nothing_behind() {
    let site = Site::default();
    let shown = CommandOutput::of(site.command(&["demo"]).env("TMPDIR", site.path("")), b"").await;
    assert_eq!(shown.code, 0, "{shown:#?}");
    assert_has!(
        shown.stdout,
        "SCRIPTED",
        "T-001 asks",
        "check FAILED",
        "check passed",
        "The old tests still pass, and the new ones fail without the change.",
        "+expect 2026/3/25",
        "Landed T-001 on main"
    );
    assert_eq!(std::fs::read_dir(site.path("")).unwrap().count(), 0);
}
