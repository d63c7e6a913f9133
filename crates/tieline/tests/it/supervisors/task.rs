//! `tieline task`, against what 0bridge expects of `host-task`.

use serde_json::json;
use tieline_testkit::{CommandOutput, Site, assert_has, program};

use super::log;
use crate::each;

#[tokio::test]
async fn it_keeps_host_tasks_rules() {
    let site = Site::default();
    let refused = async |arguments: &[&str]| {
        let ran = site.run(&[&["task"], arguments].concat()).await;
        assert_eq!((ran.code, ran.stdout.as_str()), (1, ""), "{arguments:?}");
        ran.stderr.lines().next_back().unwrap().to_owned()
    };
    let task = log(&site, &["create", "Fix it", "--project=shop", "--priority=P1"]).await;
    let fields = ["task_id", "title", "status", "project", "repo", "priority"].map(|field| task[field].clone());
    assert_eq!(json!(fields), json!(["T-001", "Fix it", "requested", "shop", "", "P1"]));
    assert_eq!((log(&site, &["show", "t-1"]).await, log(&site, &["list"]).await), (task.clone(), json!([task])));
    assert!(refused(&["show", "T-002"]).await.starts_with("unknown task"));
    assert!(refused(&["emit", "--kind=x", "--text=y", "--task=T-002"]).await.starts_with("unknown task"));
    assert_has!(refused(&["set", "T-001", "status=Completed"]).await, "requires evidence");
    assert_has!(refused(&["emit", "--kind=task_completed", "--text=Done", "--task=T-001"]).await, "`set`");
    assert_has!(refused(&["set", "T-001", "working"]).await, "status=working");

    let ask = ["emit", "--kind=question_required", "--task=T-001", "--text", "-1 or 1?"];
    assert_eq!((log(&site, &ask).await, log(&site, &ask).await), (json!({ "event": 2 }), json!({ "event": 3 })));
    assert_eq!(log(&site, &["show", "T-001"]).await["pending_question_event"], 3);
    assert_eq!(refused(&["answer", "1", "--text=Yes"]).await, "not a question event");
    assert_eq!(refused(&["answer", "2", "--text=Yes"]).await, "question is no longer current");
    assert_eq!(log(&site, &["answer", "3", "--text=-1"]).await, json!({ "event": 4 }));
    assert_eq!(refused(&["answer", "3", "--text=-1"]).await, "question already answered");
    for command in [&["emit", "--kind=note", "--text=Hello", "--dedupe=once"][..], &["delivered", "3"]] {
        assert!(log(&site, command).await["event"].is_i64());
        assert_eq!(log(&site, command).await, json!({ "event": null }));
    }
    log(&site, &["set", "T-001", "status=completed", "evidence=a=b"]).await;

    let page = log(&site, &["events", "--since=3", "--limit=1000"]).await;
    assert_eq!(each(&page["events"], "kind"), json!(["answer_pending", "note", "primary_delivered", "task_completed"]));
    let answer = &page["events"][0];
    let end = &page["events"][3];
    assert_eq!(
        json!([answer["task"], answer["dedupe"], answer["data"]["text"], end["data"]["evidence"], page["cursor"]]),
        json!(["T-001", "answer:3", "-1", "a=b", 7])
    );
    assert!((answer["at"].as_f64().unwrap() - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()).abs() < 600.0);
    assert_eq!(log(&site, &["events", "--since=9"]).await, json!({ "events": [], "cursor": 9 }));
    assert_has!(refused(&["events", "--limit=1001"]).await, "1 to 1000");
}

#[tokio::test]
async fn a_link_named_host_task_is_it_and_writers_may_race() {
    let site = Site::default();
    std::os::unix::fs::symlink(program("tieline"), site.path("host-task")).unwrap();
    let run = async |arguments: &[&str]| {
        CommandOutput::of(&mut site.command_of(site.path("host-task"), arguments), b"").await.stdout
    };
    let printed =
        futures::future::join_all((0..6).map(|_| run(&["emit", "--kind=x", "--text=y", "--dedupe=one"]))).await;
    assert_eq!(printed.iter().filter(|line| line.contains("null")).count(), 5, "{printed:?}");
    assert_has!(
        site.ok(&["agent", "supervisor", "ledger", "--host-task", "./host-task"]).await,
        "host-task: tieline task"
    );
}
