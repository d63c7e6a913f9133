//! How soon a queue of tasks lands, and the long run of landings with a busy owner and kills.

use std::time::Instant;

use tieline_testkit::landing_storm;

use crate::{report, site};

const TASKS: usize = 8;
const CHECK_SECONDS: u32 = 10;

pub async fn queue() {
    let site = site();
    let repo = site.repo(&["--check", &format!("sleep {CHECK_SECONDS}")]).await;
    let server = site.up().await;
    let mut app = site.app(&server);
    let mut tasks = Vec::new();
    for number in 0..TASKS {
        tasks.push(app.request(&format!("@sh touch {number}")).await);
    }
    for task in &tasks {
        app.next(task, "completed").await;
    }
    // The branch moves, so that not even the first task can reuse its check's result.
    repo.commit("later", "");

    let start = Instant::now();
    futures::future::join_all(tasks.iter().map(async |task| site.ok(&["land", task]).await)).await;
    let seconds = start.elapsed().as_secs_f64();
    report(&format!("{TASKS} tasks land, with a check of {CHECK_SECONDS} s"), seconds, "s", None);
    report(
        "  against their checks alone, one after another",
        seconds / f64::from(CHECK_SECONDS) / TASKS as f64,
        "x",
        Some(0.5),
    );
    server.stop().await;
}

pub async fn storm() {
    let tally = landing_storm::run(site(), 200, 19).await;
    println!("200 landings: main never broke, and no work was lost. {tally:?}");
}
