//! One replica on PostgreSQL: many links and waiters, a long history, and an account that floods.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tieline_testkit::{App, FakeHost, Postgres, Server, Site, faults};
use tokio::{sync::mpsc, task::spawn_local};

use crate::{Samples, report, resident_megabytes};

const LINKS: usize = 10_000;
/// Each account also has this many waiters.
const MACHINES_PER_ACCOUNT: usize = 10;
const QUESTIONS: usize = 1000;
/// The pause between two questions, or between two timed calls.
const CALL_INTERVAL: Duration = Duration::from_millis(50);

async fn hub(postgres: &Postgres) -> (Site, Server, App) {
    let mut site = crate::site();
    site.env.extend([("TIELINE_DATABASE_URL", postgres.url().into()), ("TIELINE_LOG", "off".into())]);
    std::fs::create_dir(&site.home).unwrap();
    std::fs::write(site.home.join("config.toml"), "rate_per_second = 100000").unwrap();
    let server = site.start(&["serve", "--port", "0"]).await;
    let operator = App::new(&server.url, &site.token("owner.token"));
    (site, server, operator)
}

async fn member(operator: &App, name: &str) -> App {
    let mut owner = operator.clone();
    let (_, made) = operator.operate("account_add", json!({ "name": name, "token": true })).await;
    owner.token = made["token"].as_str().unwrap().into();
    owner
}

/// Dials as a host does, until it is welcomed.
async fn link(url: &str, token: &str) -> FakeHost {
    for tries in 0.. {
        if let Some(fake_host) = FakeHost::dial(url, token).await {
            return fake_host;
        }
        tokio::time::sleep(Duration::from_millis((50 << tries.min(7)).min(5000)).mul_f64(rand::random_range(1.0..2.0)))
            .await;
    }
    unreachable!()
}

/// Times a call every 50 ms, until `work` is done.
async fn time_calls_during<T>(app: &App, work: impl Future<Output = T>) -> (T, Samples) {
    let mut samples = Samples::default();
    let calling = async {
        loop {
            assert_eq!(samples.time(app.operate("host_status", json!({}))).await.0, 200);
            tokio::time::sleep(CALL_INTERVAL).await;
        }
    };
    let done = tokio::select! { done = work => done, never = calling => never };
    (done, samples)
}

pub async fn crowd() {
    // Each link and each waiter is a socket on both sides.
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
    let waiters = files.map_or(LINKS, |files| (files as usize).saturating_sub(LINKS + 200).min(LINKS))
        / MACHINES_PER_ACCOUNT
        * MACHINES_PER_ACCOUNT;
    assert!(waiters > 0, "this needs 20,200 open files; raise `ulimit -Hn`");

    let postgres = Postgres::start();
    let (_site, server, operator) = hub(&postgres).await;
    let enrol = async |number: usize| {
        let owner = member(&operator, &format!("member-{number}")).await;
        let mut tokens = Vec::new();
        for machine in 0..MACHINES_PER_ACCOUNT {
            tokens.push(owner.grant(&format!("box-{machine}"), "machine").await.token);
        }
        (owner, tokens)
    };
    let accounts: Vec<_> = stream::iter(0..LINKS / MACHINES_PER_ACCOUNT).map(enrol).buffered(8).collect().await;

    let (linked, mut links) = mpsc::unbounded_channel();
    let started = Instant::now();
    for (account, token) in
        accounts.iter().enumerate().flat_map(|(at, (_, tokens))| tokens.iter().map(move |token| (at, token.clone())))
    {
        let url = server.url.clone();
        let linked = linked.clone();
        spawn_local(async move {
            let mut fake_host = link(&url, &token).await;
            let (orders, mut ordered) = mpsc::unbounded_channel::<String>();
            linked.send((account, orders)).unwrap();
            loop {
                tokio::select! {
                    heard = fake_host.next() => drop(heard.expect("a link was dropped")),
                    Some(words) = ordered.recv() => fake_host.tell(1, &["question"], &words).await,
                }
            }
        });
    }
    let all_linked = stream::poll_fn(|context| links.poll_recv(context)).take(LINKS).collect::<Vec<_>>();
    let (machines, mut calls) = time_calls_during(&operator, all_linked).await;
    report(&format!("{LINKS} hosts that dial at once are all linked in"), started.elapsed().as_secs_f64(), "s", None);
    report("  another caller meanwhile, p50", calls.percentile(50), "ms", None);
    report("  another caller meanwhile, worst", calls.percentile(100), "ms", None);

    let (told, mut heard) = mpsc::unbounded_channel();
    let apps: Vec<_> =
        accounts.into_iter().take(waiters / MACHINES_PER_ACCOUNT).map(|(owner, _)| Rc::new(owner)).collect();
    for app in apps.iter().cycle().take(waiters) {
        let app = app.clone();
        let told = told.clone();
        spawn_local(async move {
            let mut cursor = json!("0");
            loop {
                let mut page = app.call("host_updates", json!({ "cursor": cursor, "wait": 50 })).await;
                let sent =
                    |update: &Value| update["text"].as_str().unwrap().parse().map(Duration::from_micros).unwrap();
                for update in page["updates"].as_array().unwrap() {
                    told.send(started.elapsed() - sent(update)).unwrap();
                }
                cursor = page["cursor"].take();
            }
        });
        // Their waits then end, and start again, at an even rate.
        tokio::time::sleep(Duration::from_millis(4)).await;
    }
    let askers: Vec<_> = machines.iter().filter(|(account, _)| *account < apps.len()).collect();
    for _ in 0..QUESTIONS {
        askers[rand::random_range(..askers.len())].1.send(started.elapsed().as_micros().to_string()).unwrap();
        tokio::time::sleep(CALL_INTERVAL).await;
    }
    let mut times = Samples(
        stream::poll_fn(|context| heard.poll_recv(context)).take(QUESTIONS * MACHINES_PER_ACCOUNT).collect().await,
    );
    report(
        &format!("memory with {LINKS} links and {waiters} waiters"),
        resident_megabytes(server.pid()),
        "MB",
        Some(1073.0),
    );
    report("  question to app, p50", times.percentile(50), "ms", None);
    report("  question to app, p99", times.percentile(99), "ms", Some(100.0));
}

pub async fn history() {
    let postgres = Postgres::start();
    let (site, server, operator) = hub(&postgres).await;
    let mut fake_host = link(&server.url, &operator.grant("box", "machine").await.token).await;
    for task in 1..=100 {
        fake_host.tell(task, &[&["progress"; 9][..], &["completed"]].concat(), "Some words about the work").await;
    }
    operator.clone().next("T-100", "completed").await;

    let mut measure = async || {
        let mut samples: [Samples; 5] = Default::default();
        for _ in 0..300 {
            let recent =
                operator.call("host_updates", json!({ "cursor": "0", "task": "T-050" })).await["cursor"].take();
            let news = async {
                fake_host.tell(200, &["progress"], "More").await;
                operator.call("host_updates", json!({ "cursor": recent, "wait": 30 })).await
            };
            samples[0].time(news).await;
            samples[1].time(operator.call("host_updates", json!({ "cursor": "0" }))).await;
            samples[2].time(operator.call("host_status", json!({}))).await;
            samples[3].time(operator.call("host_status", json!({ "task": "T-050" }))).await;
            samples[4].time(operator.call("host_questions", json!({}))).await;
        }
        samples.map(|mut samples| samples.percentile(50))
    };
    let before = measure().await;
    // The same hundred tasks over again, under other numbers.
    for sql in [
        "INSERT INTO events SELECT account, seq + copy * 2000, machine, id - copy * 2000, task + copy * 1000, kind, received_at, doc,
         number - copy * 2000 FROM events, generate_series(1, 999) AS copy WHERE id <= 1000",
        "INSERT INTO tasks SELECT account, id + copy * 1000, machine, seq + copy * 2000, doc, stage, attention,
         is_dismissed, id + copy * 1000, shown_seq FROM tasks, generate_series(1, 999) AS copy WHERE id <= 100",
        "UPDATE accounts SET last_seq = 2000000",
        "VACUUM ANALYZE",
        "CHECKPOINT",
    ] {
        site.sql(sql).await;
    }
    let names =
        ["an event, to its waiter", "updates from the start", "the list of tasks", "one task", "the open questions"];
    for ((name, before), after) in names.iter().zip(before).zip(measure().await) {
        report(
            &format!("{name}: {before:.2} ms at 1,000 events; at 1,000,000"),
            after,
            "ms",
            Some((before * 200.0).round() / 100.0),
        );
    }
}

pub async fn flood() {
    let postgres = Postgres::start();
    let (_site, server, operator) = hub(&postgres).await;
    let greedy = member(&operator, "greedy").await;
    let other = member(&operator, "other").await;
    drop(link(&server.url, &greedy.grant("box", "machine").await.token).await);
    let ((), mut calm) = time_calls_during(&other, tokio::time::sleep(Duration::from_secs(3))).await;
    let flooding = join_all((0..200).map(async |_| {
        loop {
            greedy.operate("host_request", json!({ "text": rand::random::<u64>().to_string() })).await;
        }
    }));
    let (_, mut flooded) = time_calls_during(&other, tokio::time::timeout(Duration::from_secs(10), flooding)).await;
    report("an account's call, p50", calm.percentile(50), "ms", None);
    report("  while another floods from 200 connections, p50", flooded.percentile(50), "ms", None);
    report("  the same, worst", flooded.percentile(100), "ms", None);
}

pub async fn faults() {
    let started = Instant::now();
    let faults = faults::survive(10_000, 30, rand::random::<u16>().into()).await;
    report("10,000 keyed sends, none lost, doubled or out of order, in", started.elapsed().as_secs_f64(), "s", None);
    println!("  {faults:?}");
}
