//! The benchmarks, run by `scripts/bench` on a release build.
//! `docs/reference/performance.md` has the method and the figures.

mod computer;
mod dashboard;
mod job;
mod landing;
mod mailbox;
mod scale;
mod soak;

use std::{
    io::Write,
    path::PathBuf,
    time::{Duration, Instant},
};

use tieline_testkit::{Site, program};

/// Makes a site on the disk that the build is on, because `/tmp` may be in memory, where a durable write costs nothing.
fn site() -> Site {
    Site::in_folder(&folder())
}

fn folder() -> PathBuf {
    program("tieline").parent().unwrap().into()
}

#[derive(Default)]
struct Samples(Vec<Duration>);

impl Samples {
    async fn time<T>(&mut self, work: impl Future<Output = T>) -> T {
        let start = Instant::now();
        let result = work.await;
        self.0.push(start.elapsed());
        result
    }

    /// Returns a percentile in milliseconds, by the nearest rank.
    fn percentile(&mut self, percent: usize) -> f64 {
        self.0.sort();
        self.0[(self.0.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
    }
}

/// Prints one figure, and whether it is within its goal if it has one.
fn report(what: &str, value: f64, unit: &str, goal: Option<f64>) {
    let verdict = goal.map(|goal| format!("goal ≤ {goal}: {}", if value <= goal { "met" } else { "MISSED" }));
    println!("{what:<62} {value:>9.2} {unit:<4} {}", verdict.unwrap_or_default());
}

fn resident_megabytes(pid: u32) -> f64 {
    megabytes(pid, "VmRSS:")
}

/// Measures memory without the program's code, which processes share and the kernel can take back.
fn own_megabytes(pid: u32) -> f64 {
    megabytes(pid, "RssAnon:")
}

fn megabytes(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// What one durable write costs here, which is the floor under every figure that has one.
async fn disk() {
    let mut file = tempfile::tempfile_in(folder()).unwrap();
    let mut samples = Samples::default();
    for _ in 0..200 {
        samples.time(async { file.write_all(&[1; 4096]).and_then(|()| file.sync_all()).unwrap() }).await;
    }
    report("a 4 KiB write and fsync on this disk, p50", samples.percentile(50), "ms", None);
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).collect();
    let known =
        ["job", "queue", "landings", "mailbox", "dashboard", "computer", "crowd", "history", "flood", "faults", "soak"];
    assert!(named.iter().all(|name| known.contains(&name.as_str())), "the benchmarks are: {known:?}");
    let wanted = |name: &str| named.is_empty() || named.iter().any(|named| named == name);
    disk().await;
    if wanted("job") {
        job::run().await;
    }
    if wanted("queue") {
        landing::queue().await;
    }
    if wanted("landings") {
        landing::storm().await;
    }
    if wanted("mailbox") {
        mailbox::run().await;
    }
    if wanted("dashboard") {
        dashboard::run().await;
    }
    if wanted("computer") {
        computer::run().await;
    }
    if wanted("crowd") {
        tokio::task::LocalSet::new().run_until(scale::crowd()).await;
    }
    if wanted("history") {
        scale::history().await;
    }
    if wanted("flood") {
        scale::flood().await;
    }
    if wanted("faults") {
        scale::faults().await;
    }
    // The soak takes an hour, so it runs only by name.
    if named.iter().any(|name| name == "soak") {
        soak::run().await;
    }
}
