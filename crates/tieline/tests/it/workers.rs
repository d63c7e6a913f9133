//! Workers and checks that misbehave: each gets a message with the cause and the fix, and loses nothing.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tieline_testkit::{Site, assert_has, program};

use crate::{Rig, text};

/// Fails a task with a broken worker, then mends the worker and sees the same request through.
async fn fails_then_recovers(command: &[&str], expected: &[&str]) {
    let mut rig = Rig::new(&[]).await;
    rig.site.ok(&["agent", "limits", "--start-timeout", if command[0] == "sleep" { "300ms" } else { "1m" }]).await;
    rig.site.ok(&[&["agent", "worker", "add", "scripted", "--"], command].concat()).await;
    let failed = rig.app.work("@sh touch wanted", "failed").await;
    for part in expected {
        assert_has!(text(&failed["text"]), *part, "a follow-up on T-001 carries on");
    }
    rig.site.ok(&["agent", "limits", "--start-timeout", "1m"]).await;
    rig.site.add_worker(&[]).await;
    rig.app.followup("T-001", "Try again").await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["wanted"]));
}

async fn scripted_fails_then_recovers(flag: &str, expected: &[&str]) {
    fails_then_recovers(&[program("scripted-worker").to_str().unwrap(), flag], expected).await;
}

#[tokio::test]
async fn a_missing_worker() {
    fails_then_recovers(&["no-such-agent"], &["no-such-agent, is missing", "tieline agent worker add scripted"]).await;
}

#[tokio::test]
async fn a_worker_that_is_not_signed_in() {
    scripted_fails_then_recovers("--fail=session/new:-32000", &["is not signed in; sign in"]).await;
    scripted_fails_then_recovers("--fail=session/prompt:-32000", &["is not signed in; sign in"]).await;
}

#[tokio::test]
async fn a_worker_that_exits_at_once() {
    fails_then_recovers(
        &["sh", "-c", "echo 'unknown flag --acp' >&2; exit 7"],
        &["exited with code 7", "unknown flag --acp"],
    )
    .await;
}

#[tokio::test]
async fn a_worker_that_never_starts() {
    fails_then_recovers(&["sleep", "600"], &["did not start within 300ms", "--start-timeout"]).await;
}

#[tokio::test]
async fn a_worker_that_prints_junk() {
    fails_then_recovers(&["yes", "Welcome!"], &["junk", "\"Welcome!\"", "check its command"]).await;
    fails_then_recovers(&["cat", "/dev/zero"], &["a line of more than 64 MiB"]).await;
}

#[tokio::test]
async fn a_worker_whose_mode_cannot_be_set_is_not_run() {
    scripted_fails_then_recovers(
        "--fail=session/set_mode:-32603",
        &["could not switch to the mode acceptEdits, so it was not run"],
    )
    .await;
    scripted_fails_then_recovers("--modes=wild,tame", &["wild, tame", "--mode-id edit=ID"]).await;
}

#[tokio::test]
async fn each_mode_is_set_in_the_agents_own_terms() {
    let mut rig = Rig::new(&[]).await;
    let cases = [
        ("auto", &["--banner=Agent v1 starting"][..], "mode auto"),
        ("auto", &["--modes=bypassPermissions,default"], "mode default"),
        ("plan", &["--modes=agent,read-only", "--mode-option"], "mode read-only"),
    ];
    for (mode, flags, expected) in cases {
        rig.site.add_worker(flags).await;
        rig.site.ok(&["agent", "allow", rig.repo.arg(), "--mode", mode]).await;
        let done = rig.app.work(expected, "completed").await;
        assert_eq!(rig.site.worker_log(text(&done["task"]))[1], expected);
    }
    rig.site.add_worker(&["--modes="]).await;
    assert_has!(rig.app.work("No modes", "failed").await["text"], "cannot be held to plan");

    let worker = program("scripted-worker");
    rig.site
        .ok(&[
            "agent",
            "worker",
            "add",
            "scripted",
            "--mode-id",
            "plan=tame",
            "--",
            worker.to_str().unwrap(),
            "--modes=wild,tame",
        ])
        .await;
    let done = rig.app.work("Named", "completed").await;
    assert_eq!(rig.site.worker_log(text(&done["task"]))[1], "mode tame");
}

#[tokio::test]
async fn a_worker_that_dies_or_hangs_in_its_turn_keeps_its_files() {
    let mut rig = Rig::new(&[]).await;
    assert_has!(
        rig.app.work("@sh echo half > done.txt; echo Out of memory >&2\n@exit 9", "failed").await["text"],
        "code 9",
        "Out of memory"
    );
    assert_has!(rig.app.call("host_diff", json!({ "task": "T-001" })).await["diff"], "+half");
    assert_has!(rig.app.work("@stop max_tokens", "failed").await["text"], "limit for one turn");
    assert_has!(rig.app.work("@call fs/read_text_file {\"path\":\"/x\"}", "completed").await["text"], "-32601");

    rig.site.ok(&["agent", "limits", "--silence-timeout", "300ms"]).await;
    assert_has!(rig.app.work("@sh sleep 600", "failed").await["text"], "said nothing for 300ms", "--silence-timeout");
}

#[tokio::test]
async fn a_check_that_hangs_is_stopped_with_all_that_it_started() {
    let mut rig = Rig::new(&["--check", "sleep 600 & echo $!; wait", "--timeout", "1s", "--check-retries", "0"]).await;
    let failed = rig.app.work("@sh touch work", "failed").await;
    assert_has!(failed["text"], "stopped after 1s", "--timeout");
    assert!(!rig.site.is_alive_inside(text(&failed["evidence"]["check"]["output"])));
}

#[tokio::test]
async fn a_check_that_floods_is_cut_or_stopped() {
    let mut rig = Rig::new(&["--check", "echo first; seq 1000000; printf '\\033[31mlast\\377\\n'; sleep 600 &"]).await;
    let done = rig.app.work("@sh touch much", "completed").await;
    assert!(text(&done["evidence"]["check"]["output"]).ends_with("1000000\nlast\u{fffd}\n"));
    let whole = rig.site.ok(&["host", "status", "--event", &done["event"].to_string()]).await;
    assert_has!(whole, "first\n1\n2\n", "bytes left out]", "1000000\nlast");

    rig.site.ok(&["agent", "allow", rig.repo.arg(), "--check", "yes", "--check-retries", "0"]).await;
    assert_has!(rig.app.work("@sh touch endless", "failed").await["text"], "more than 256 MiB");
}

#[tokio::test]
async fn a_failed_setup_is_reported_and_run_again_from_scratch() {
    let mut rig = Rig::new(&["--setup", "touch half; echo no network; exit 2"]).await;
    assert_has!(
        rig.app.work("@sh ls > seen", "failed").await["text"],
        "setup command",
        "exited with code 2",
        "no network"
    );
    rig.site.ok(&["agent", "allow", rig.repo.arg(), "--setup", ""]).await;
    rig.app.followup("T-001", "Again").await;
    rig.app.next("T-001", "completed").await;
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:seen"]), "README.md\nseen");
}

/// The real packages are fetched by the end-to-end tests. This stands in for npm, to see what a first use says and does.
#[tokio::test]
async fn a_known_agents_adapter_is_fetched_once_at_its_pinned_version() {
    let mut site = Site::default();
    let tools = site.path("bin");
    std::fs::create_dir(&tools).unwrap();
    let script = |name: &str, body: &str| {
        std::fs::write(tools.join(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        std::fs::set_permissions(tools.join(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    };
    site.env.push(("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap()).into()));
    site.env.push(("WORKER", program("scripted-worker").into()));
    let mut rig = Rig::on(site, &["--worker", "claude"]).await;

    script("node", "echo v20.1.0");
    assert_has!(rig.app.work("@sh touch wanted", "failed").await["text"], "needs Node.js 22 or later", "v20.1.0");
    script("node", "echo v24.0.0");
    script("npm", "echo ENOTFOUND >&2; exit 1");
    assert_has!(rig.app.work("Offline", "failed").await["text"], "npm could not fetch", "ENOTFOUND");

    script(
        "npm",
        r#"echo "$@" >> "$SITE/npm.log"; mkdir -p node_modules/.bin; ln -s "$WORKER" node_modules/.bin/claude-agent-acp"#,
    );
    rig.app.followup("T-001", "Again").await;
    assert_has!(rig.app.next("T-001", "progress").await["text"], "fetching Claude Code");
    rig.app.next("T-001", "completed").await;
    rig.app.work("Second", "completed").await;
    let calls = std::fs::read_to_string(rig.site.path("npm.log")).unwrap();
    assert!(
        calls.lines().count() == 1 && calls.ends_with(" @agentclientprotocol/claude-agent-acp@0.101.0\n"),
        "{calls}"
    );
}
