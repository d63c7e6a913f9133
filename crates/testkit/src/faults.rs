//! Keyed sends to a real host, through HAProxy and two replicas, while those are killed and PostgreSQL is crashed.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{App, Balancer, Postgres, Server, Site, within};

const TASKS: usize = 8;

/// What was done to the hub, and how many calls had to be made again.
#[derive(Debug, Default)]
pub struct FaultCounts {
    pub kills: usize,
    pub crashes: usize,
    pub retries: usize,
}

/// Calls as a client would, again after a pause for as long as it is told to. Also returns how often that was.
async fn call_until_answered(app: &App, operation: &str, arguments: Value) -> (Value, usize) {
    let calling = async {
        for retries in 0.. {
            if let Ok(response) = app.post(&format!("/v1/call/{operation}")).json(&arguments).send().await {
                let status = response.status();
                let body = response.json::<Value>().await;
                assert!(status.is_success() || status.is_server_error(), "{operation} {arguments}: {status} {body:?}");
                if let Some(body) = body.ok().filter(|_| status.is_success()) {
                    return (body, retries);
                }
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        unreachable!()
    };
    within(operation, calling).await
}

/// A ledger adds lines of its own to a send's words.
fn first_line(record: &Value) -> String {
    record["text"].as_str().unwrap_or_default().lines().next().unwrap_or_default().into()
}

/// Panics unless the machine's work log ends with each send once, and each task's in order.
pub async fn survive(sends: usize, faults: usize, seed: u64) -> FaultCounts {
    let mut postgres = Postgres::start();
    let mut site = Site::default();
    let mut machine = Site::default();
    site.env.extend([("TIELINE_DATABASE_URL", postgres.url().into()), ("TIELINE_LOG", "off".into())]);
    std::fs::create_dir(&site.home).unwrap();
    std::fs::write(site.home.join("config.toml"), "rate_per_second = 100000").unwrap();
    std::fs::write(machine.path("token"), site.ok(&["token", "create", "box", "--scope", "machine"]).await).unwrap();
    machine.env.extend([("TIELINE_TOKEN_FILE", machine.path("token").into()), ("TIELINE_LOG", "off".into())]);
    machine.ok(&["agent", "supervisor", "ledger"]).await;

    // The replicas get an address of their own, so that nothing else can take a port while its replica is down.
    let address = format!("127.2.{}.{}", seed % 200 + 1, std::process::id() % 250 + 1);
    let start = async |port: &str| site.spawn(&["serve", "--json", "--host", &address, "--port", port]).ready().await;
    let mut replicas: Vec<Server> = futures::future::join_all([start("0"), start("0")]).await;
    let balancer = Balancer::before(&[&replicas[0].url, &replicas[1].url], "127.0.0.1:0").await;
    let mut host = machine.spawn(&["agent", "run", "--hub", &balancer.url]);
    host.until("Linked").await;
    let app = App::new(&balancer.url, &site.token("app.token"));
    let mut tasks = Vec::new();
    for number in 1..=TASKS {
        let (request, _) = call_until_answered(&app, "host_request", json!({ "text": format!("Job {number}") })).await;
        machine.ok(&["task", "create", request["request"].as_str().unwrap()]).await;
        let task = format!("T-{number:03}");
        app.clone().hear("the task", |update| update["task"] == *task).await;
        tasks.push(task);
    }

    let (progress, mut done) = watch::channel(0);
    let words = |task: &str, number: usize| format!("{task} says {number}");
    let senders = futures::future::join_all(tasks.iter().map(async |task| {
        let mut retries = 0;
        for number in 0..sends / TASKS {
            let arguments = json!({ "task": task, "text": words(task, number), "key": format!("{task}-{number}") });
            retries += call_until_answered(&app, "host_followup", arguments).await.1;
            progress.send_modify(|done| *done += 1);
        }
        retries
    }));
    let mut random = StdRng::seed_from_u64(seed);
    let mut report = FaultCounts::default();
    let breaking = async {
        for fault in 1..=faults {
            let due = sends * fault / (faults + 1) + random.random_range(..TASKS);
            done.wait_for(|done| *done >= due).await.unwrap();
            if fault % 3 == 0 {
                let restart = tokio::task::spawn_blocking(move || {
                    postgres.crash();
                    postgres.resume();
                    postgres
                });
                postgres = restart.await.unwrap();
                report.crashes += 1;
            } else {
                let victim = replicas.swap_remove(random.random_range(..2_usize));
                let port = victim.port().to_owned();
                victim.kill().await;
                replicas.push(start(&port).await);
                report.kills += 1;
            }
        }
        postgres
    };
    let (retries, _postgres) = tokio::join!(senders, breaking);
    report.retries = retries.into_iter().sum();

    // The outbox is in order, so when this is in the log all else is.
    call_until_answered(&app, "host_request", json!({ "text": "The end" })).await;
    let mut cursor = json!("0");
    let mut heard = Vec::new();
    while heard.last() != Some(&"The end".to_owned()) {
        let (page, _) =
            call_until_answered(&app, "host_updates", json!({ "cursor": cursor, "kinds": ["all"], "wait": 30 })).await;
        let updates = page["updates"].as_array().unwrap();
        assert!(!updates.is_empty(), "the last send never came back, with the seed {seed}");
        heard.extend(updates.iter().map(first_line));
        cursor = page["cursor"].clone();
    }
    let mut after = 0;
    let mut logged = Vec::new();
    while let page @ [.., last] =
        &machine.json(&["task", "events", "--since", &after.to_string()]).await["events"].as_array().unwrap()[..]
    {
        logged.extend(page.iter().map(|entry| first_line(&entry["data"])));
        after = last["id"].as_i64().unwrap();
    }
    for (task, (what, all)) in
        tasks.iter().flat_map(|task| [("log", &logged), ("updates", &heard)].map(|source| (task, source)))
    {
        let own = all.iter().filter(|text| text.starts_with(&format!("{task} says"))).cloned();
        let expected: Vec<_> = (0..sends / TASKS).map(|number| words(task, number)).collect();
        assert_eq!(own.collect::<Vec<_>>(), expected, "{task} in the {what}, with the seed {seed}");
    }
    report
}
