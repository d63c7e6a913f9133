//! Three hosts, one for each supervisor, on a network that cuts and stalls, with any process killed at any moment.

use std::{collections::HashSet, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tieline_testkit::{App, Proxy, Site, Tmux};
use tokio::sync::watch;

use super::{HOST_TASK, OPENCLAW, entries, log, panes::WORKER, supervise};
use crate::{crashes::call_until_answered, list, machines, text};

const JOBS: usize = 8;
const MACHINES: [&str; 3] = ["builtin", "ledger", "openclaw"];

/// An app that works with one machine, one step at a time.
struct Chat<'a> {
    app: &'a App,
    machine: &'static str,
    lives: watch::Receiver<u32>,
    steps: &'a watch::Sender<usize>,
    cursor: Value,
    seen: Vec<Value>,
}

impl Chat<'_> {
    async fn send(&mut self, tool: &str, mut arguments: Value, number: usize) -> Value {
        (arguments["machine"], arguments["key"]) =
            (self.machine.into(), format!("{}-{tool}-{number}", self.machine).into());
        self.steps.send_modify(|steps| *steps += 1);
        call_until_answered(self.app, tool, arguments, &mut self.lives).await
    }

    async fn hear(&mut self, counts: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(update) = self.seen.iter().find(|update| counts(update)) {
                return update.clone();
            }
            let mut page = call_until_answered(
                self.app,
                "host_updates",
                json!({ "cursor": self.cursor, "wait": 30, "kinds": ["all"] }),
                &mut self.lives,
            )
            .await;
            self.seen.extend(list(&page["updates"]).iter().filter(|update| update["machine"] == self.machine).cloned());
            self.cursor = page["cursor"].take();
        }
    }

    /// Takes each job from its request, through a question, to its end. Returns all that it heard.
    async fn work(mut self, site: &Site) -> Vec<Value> {
        for number in 1..=JOBS {
            let task = format!("T-{number:03}");
            let request =
                self.send("host_request", json!({ "text": format!("Job {number}\n@ask Which?") }), number).await;
            self.hear(|update| {
                update["kind"] == "requested" && text(&update["text"]).starts_with(&format!("Job {number}\n"))
            })
            .await;
            if self.machine == "ledger" {
                log(site, &["create", text(&request["request"])]).await;
                log(
                    site,
                    &["emit", "--kind=primary_handoff", "--task", &task, "--text=Which?\n[options]\nA) This\nB) That"],
                )
                .await;
            } else if self.machine == "openclaw" {
                Tmux::window(site, &task, &["worker", &task, "while read -r line; do echo Working; done"]).await;
            }
            let asked = self.hear(|update| update["kind"] == "question" && update["task"] == *task).await;
            self.send(
                "host_answer",
                json!({ "question": asked["question"], "text": format!("Answer {number}") }),
                number,
            )
            .await;
            let ends = ["user_decision", "answer_delivered", "answer_unconfirmed"];
            self.hear(|update| {
                update["task"] == *task
                    && (update["kind"] == "completed" || ends.iter().any(|kind| update["log_kind"] == *kind))
            })
            .await;
        }
        self.seen
    }
}

#[tokio::test]
async fn three_hosts_on_a_bad_network_lose_and_double_nothing() {
    let seed = std::env::var("TIELINE_TEST_SEED").map_or(3, |seed| seed.parse().unwrap());
    let mut site = Site::default();
    let mut sites = Vec::new();
    for name in MACHINES {
        sites.push(machines::machine(&site, name).await);
    }
    for site in sites.iter_mut().chain([&mut site]) {
        site.env.push(("TIELINE_LOG", "off".into()));
    }
    sites[1].script("host-task", HOST_TASK).await;
    supervise(&sites[1], &["ledger"], "").await;
    sites[2].script("openclaw", OPENCLAW).await;
    sites[2].script("worker", WORKER).await;
    let _tmux = Tmux::start(&mut sites[2]).await;
    supervise(&sites[2], &["openclaw", "--agent", "lead", "--approvals", "app"], "confirm_timeout = '2s'").await;
    std::fs::write(site.home.join("config.toml"), "heartbeat = '1s'\nrate_per_second = 10000").unwrap();
    // An address of its own, so that no other test can take the port while the hub is down.
    let address = format!("127.1.{}.{}", seed % 200 + 1, std::process::id() % 250 + 1);
    let mut hub = site.start(&["serve", "--host", &address, "--port", "0"]).await;
    let proxy = Proxy::to(&hub.url).await;
    let app = site.app(&hub);
    let port = hub.port().to_owned();
    let mut hosts = futures::future::join_all(sites.iter().map(|site| machines::link(site, &proxy.url))).await;

    let (lives, living) = watch::channel(0);
    let (steps, mut stepped) = watch::channel(0);
    let chat = |machine| Chat {
        app: &app,
        machine,
        lives: living.clone(),
        steps: &steps,
        cursor: json!("0"),
        seen: Vec::new(),
    };
    let work =
        futures::future::join_all(MACHINES.into_iter().zip(&sites).map(|(machine, site)| chat(machine).work(site)));
    let harm = async {
        let mut random = StdRng::seed_from_u64(seed);
        let mut done = [0; 6];
        // One fault for each send, and each kind in turn, in an order of the seed's.
        for step in 0..2 * JOBS * MACHINES.len() {
            stepped.wait_for(|steps| *steps > step).await.unwrap();
            // Not a wait for anything: it spreads the faults over the moments of a send.
            tokio::time::sleep(Duration::from_millis(random.random_range(0..400))).await;
            let rarest: Vec<_> = (0..6).filter(|kind| done[*kind] == *done.iter().min().unwrap()).collect();
            let kind = rarest[random.random_range(0..rarest.len())];
            done[kind] += 1;
            match kind {
                0..=2 => {
                    hosts[kind].crash().await;
                    hosts[kind] = sites[kind].spawn(&["agent", "run", "--hub", &proxy.url]);
                }
                3 => {
                    hub.crash().await;
                    hub = site.start(&["serve", "--host", &address, "--port", &port]).await;
                    lives.send_modify(|lives| *lives += 1);
                }
                4 => proxy.cut(),
                _ => proxy.stall(true),
            }
            if random.random_bool(0.3) {
                proxy.stall(false);
            }
        }
    };
    let all = tokio::time::timeout(Duration::from_secs(600), async { tokio::join!(work, harm) });
    let (heard, ()) = all.await.unwrap_or_else(|_| panic!("seed {seed}: the jobs never all ended"));

    for (machine, seen) in MACHINES.iter().zip(&heard) {
        let count = |kind: &str| seen.iter().filter(|update| update["kind"] == kind).count();
        assert_eq!([count("requested"), count("answered"), count("failed")], [JOBS, JOBS, 0], "seed {seed}, {machine}");
        assert_eq!(
            seen.iter().map(|update| update["event"].as_i64()).collect::<HashSet<_>>().len(),
            seen.len(),
            "seed {seed}, {machine}"
        );
    }
    for (site, kinds) in [
        (1, ["dev_request", "request_linked", "user_decision"]),
        (2, ["task_requested", "dots_request", "answer_pending"]),
    ] {
        for kind in kinds {
            assert_eq!(entries(&sites[site], kind).await.len(), JOBS, "seed {seed}: {kind}");
        }
    }
    let delivered = entries(&sites[2], "answer_delivered").await;
    assert_eq!(delivered.len() + entries(&sites[2], "answer_unconfirmed").await.len(), JOBS, "seed {seed}");
    for number in 1..=JOBS {
        let task = format!("T-{number:03}");
        let screen =
            Tmux::run(&sites[2], &["capture-pane", "-p", "-t", &format!("work:{}", task.to_lowercase())]).await;
        let typed = screen.matches("Answer").count();
        let is_delivered = delivered.iter().any(|entry| entry["task"] == *task);
        assert!(
            typed <= 1 && (!is_delivered || screen.ends_with(&format!("Answer {number}\nWorking"))),
            "seed {seed}: {screen}"
        );
        assert!(sites[0].worker_log(&task).concat().contains(&format!("Answer {number}")), "seed {seed}");
    }
}
