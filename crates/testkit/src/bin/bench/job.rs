//! The main job: how soon an app has a task id and a question, and what tieline costs at rest.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;
use tieline_testkit::App;

use crate::{Samples, own_megabytes, report, resident_megabytes, site};

const REQUESTS: usize = 300;
const QUESTIONS: usize = 200;
const REST: Duration = Duration::from_secs(30);

pub async fn run() {
    let site = site();
    site.repo(&["--check", "true", "--writable", "."]).await;
    std::fs::write(site.home.join("config.toml"), "rate_per_second = 100000").unwrap();
    let server = site.up().await;
    let mut app = site.app(&server);
    report("memory just after start", resident_megabytes(server.pid()), "MB", Some(30.0));
    report("  of that, heap and stacks", own_megabytes(server.pid()), "MB", None);

    requests(&mut app, "one at a time", true).await;
    requests(&mut app, "back to back, with 4 workers busy", false).await;
    questions(&mut app).await;

    // Every task has ended, so this is the time that is measured and not a wait for something.
    let before = cpu_seconds(server.pid());
    tokio::time::sleep(REST).await;
    report("CPU at rest", (cpu_seconds(server.pid()) - before) / REST.as_secs_f64() * 100.0, "%", Some(0.1));
    report(
        &format!("memory at rest after {} tasks", 2 * REQUESTS + 1),
        resident_megabytes(server.pid()),
        "MB",
        Some(30.0),
    );
    report("  of that, heap and stacks", own_megabytes(server.pid()), "MB", None);
    server.stop().await;
}

async fn requests(app: &mut App, how: &str, waits: bool) {
    let mut samples = Samples::default();
    let mut open = Vec::new();
    for number in 0..REQUESTS {
        let arguments =
            json!({ "text": format!("{how} {number}\n@sh touch done"), "key": format!("{waits}-{number}") });
        open.push(samples.time(app.call("host_request", arguments)).await["task"].as_str().unwrap().to_owned());
        if waits || number == REQUESTS - 1 {
            for task in open.drain(..) {
                app.next(&task, "completed").await;
            }
        }
    }
    report(&format!("request to task id, {how}, p50"), samples.percentile(50), "ms", Some(10.0));
    report(&format!("request to task id, {how}, p99"), samples.percentile(99), "ms", Some(50.0));
}

/// From just before the worker calls `ask` until the app that was waiting has the question.
async fn questions(app: &mut App) {
    let mut samples = Samples::default();
    let task = app.request("@ask {now}").await;
    let mut asked = app.next(&task, "question").await;
    let mut cursor = app.call("host_updates", json!({ "cursor": "0", "task": task })).await["cursor"].take();
    for _ in 0..QUESTIONS {
        let waiting = async {
            let page = app.call("host_updates", json!({ "cursor": cursor, "wait": 50 })).await;
            (page, UNIX_EPOCH.elapsed().unwrap())
        };
        // The pause stands for the worker's thinking, and lets the answer's own writes finish first.
        let answer = json!({ "question": asked["question"], "text": "@sh sleep 0.02\n@ask {now}" });
        let ((mut page, arrived), _) = tokio::join!(waiting, app.call("host_answer", answer));
        cursor = page["cursor"].take();
        asked = page["updates"][0].take();
        samples.0.push(arrived - Duration::from_micros(asked["text"].as_str().unwrap().parse().unwrap()));
    }
    app.call("host_cancel", json!({ "task": task })).await;
    report("a worker's question to a waiting app, p50", samples.percentile(50), "ms", Some(10.0));
    report("a worker's question to a waiting app, p99", samples.percentile(99), "ms", None);
}

fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    // User and system time, in hundredths of a second.
    stat.rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
        .sum()
}
