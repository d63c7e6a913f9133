//! The dashboard: how long each page takes and what it weighs, with 10,000 tasks stored.

use tieline_testkit::Owner;

use crate::{Samples, report, site};

const ROUNDS: usize = 50;
/// Copies the first task, with its events and its words, until there are 10,000. All of them wait for review.
const FILL: [&str; 4] = [
    "WITH RECURSIVE n (i) AS (SELECT 23 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
     INSERT INTO tasks (account, machine, id, seq, doc, stage, attention, first_attempt)
     SELECT account, machine, i, i * 1000, json_set(doc, '$.id', printf('T-%03d', i)), stage, attention, i FROM tasks, n WHERE id = 1",
    "INSERT INTO task_words (account, seq, changed_at, words, labels)
     SELECT t.account, t.seq, changed_at, words, labels FROM tasks t, tasks first, task_words w
     WHERE t.id >= 23 AND first.id = 1 AND w.seq = first.seq",
    "INSERT INTO events (account, machine, id, seq, task, kind, received_at, doc, number)
     SELECT e.account, e.machine, t.seq + e.id, t.seq + e.id, t.id, kind, received_at, e.doc, t.seq + e.id
     FROM events e, tasks t WHERE e.task = 1 AND t.id >= 23",
    "UPDATE accounts SET last_seq = 20000000",
];

pub async fn run() {
    let site = site();
    site.repo(&["--check", "seq 200", "--writable", "."]).await;
    std::fs::write(site.home.join("config.toml"), "rate_per_second = 100000").unwrap();
    let server = site.up().await;
    let mut app = site.app(&server);
    let words = "The parser **now** reads `2024-02-29`, and each case has a test. ".repeat(8);
    // A search reads each of a task's words once, so the request has 150 that differ.
    let details = (0..150)
        .map(|number| format!("{}{number}", ["date", "zone", "leap", "north"][number % 4]))
        .collect::<Vec<_>>()
        .join(" ");
    let request = format!("Add a test for the date parser\n{details}\n@say {words}\n@sh touch test.js");
    let done = app.work(&request, "completed").await;
    let call = |step| {
        format!(
            r#"@update {{"sessionUpdate":"tool_call","toolCallId":"{step}","title":"Read {step}.js","status":"completed"}}"#
        )
    };
    let steps: String = (0..200).map(|step| format!("@say {step}: {words}\n{}\n", call(step))).collect();
    let lines = r#"seq 50000 | sed 's|.*|const value& = parse("&", { strict: true }); // One more|' > long.js"#;
    std::fs::write(site.path("script"), format!("{steps}@sh {lines}")).unwrap();
    app.work("A long one", "completed").await;
    std::fs::remove_file(site.path("script")).unwrap();
    for number in 0..20 {
        app.work(&format!("@ask {number}: {words}|This|That"), "question").await;
    }
    for statement in FILL {
        site.sql(statement).await;
    }

    let owner = Owner::sign_in(&site, &server).await;
    let machine = done["machine"].as_str().unwrap();
    assert!(owner.page("/").await.contains("<title>(10000)"));
    let mut assets = 0;
    for name in
        "style.css icon.svg dashboard.js dom.js drafts.js forms.js inbox.js live.js patch.js push.js sends.js transcript.js"
            .split(' ')
    {
        assets += owner.page(&format!("/assets/{name}")).await.len();
    }
    report("style and scripts, which a browser keeps", assets as f64 / 1000.0, "KB", None);
    for (what, path, has_goal) in [
        ("home, with 20 questions and 9,980 to review", "/".into(), true),
        ("the task list", "/tasks".into(), true),
        ("a search that finds nothing", "/tasks?q=parser+nowhere".into(), true),
        ("a task with 400 events", format!("/tasks/{machine}/T-002"), true),
        ("a review without its diff", format!("/tasks/{machine}/T-002/review?shown="), true),
        ("settings", "/settings".into(), true),
        ("a review of 50,000 lines", format!("/tasks/{machine}/T-002/review"), false),
    ] {
        let mut samples = Samples::default();
        let mut bytes = 0;
        for _ in 0..ROUNDS {
            bytes = samples.time(owner.page(&path)).await.len();
        }
        report(&format!("{what}, p50"), samples.percentile(50), "ms", has_goal.then_some(20.0));
        report("  its weight, uncompressed", bytes as f64 / 1000.0, "KB", has_goal.then_some(100.0));
    }
}
