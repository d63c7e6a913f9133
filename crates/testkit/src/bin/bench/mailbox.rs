//! The mailbox: how soon a reply arrives, and whether a long history costs anything.

use std::{
    fs::File,
    io::{BufWriter, Write},
    time::{Duration, Instant},
};

use serde_json::json;
use tieline_testkit::{App, Server, Site};

use crate::{Samples, report, site};

const ROUNDS: usize = 200;
const SIZES: [usize; 2] = [1000, 1_000_000];

struct MailboxBench {
    _server: Server,
    sender: App,
    site: Site,
    size: usize,
    /// Send, claim, and reading the newest replies.
    costs: [Samples; 3],
}

pub async fn run() {
    let mut benches = [with_history(SIZES[0]).await, with_history(SIZES[1]).await];
    // The two sizes take turns, so that whatever else the machine does falls on both alike.
    for round in 0..ROUNDS {
        for bench in &mut benches {
            bench.round(round).await;
        }
    }
    let [small, large] = &mut benches;
    for (index, what) in ["send", "the claim command", "reading the newest 20 replies"].into_iter().enumerate() {
        let few = small.costs[index].percentile(50);
        let many = large.costs[index].percentile(50);
        report(&format!("{what} at 1,000 messages, p50"), few, "ms", None);
        report(&format!("{what} at 1,000,000, as a multiple"), many / few, "×", Some(2.0));
    }

    let mut samples = Samples::default();
    for _ in 0..ROUNDS {
        let id = small.site.ok(&["send", "Hello"]).await;
        let mut waiting = small.site.spawn(&["wait", id.trim()]);
        // The pause stands for the session's work, during which `wait` settles in.
        tokio::time::sleep(Duration::from_millis(40)).await;
        let reply = ["reply", id.trim(), "Done"];
        tokio::join!(samples.time(waiting.line()), small.site.ok(&reply));
    }
    report("starting `reply` to `wait` printing it, p50", samples.percentile(50), "ms", Some(20.0));
}

/// A mailbox with this many answered messages, brought in as a dotline home.
async fn with_history(size: usize) -> MailboxBench {
    let site = site();
    std::fs::create_dir_all(site.path("old/box")).unwrap();
    let create = |name: &str| BufWriter::new(File::create(site.path(name)).unwrap());
    let mut inbox = create("old/box/inbox.jsonl");
    let mut replies = create("old/box/replies.jsonl");
    let ts = "2026-10-06T08:31:02.120+00:00";
    let text = "Please look at the failing build, and say what changed.";
    for id in 1..=size {
        writeln!(inbox, "{}", json!({ "id": id, "ts": ts, "text": text, "topic": "", "client_id": client_id() }))
            .unwrap();
        writeln!(replies, "{}", json!({ "id": id, "ts": ts, "to": id, "text": text })).unwrap();
    }
    drop((inbox, replies));
    let start = Instant::now();
    assert!(site.command(&["import", "dotline", "old"]).output().await.unwrap().status.success());
    report(&format!("importing {size} messages with their replies"), start.elapsed().as_secs_f64(), "s", None);

    std::fs::write(site.home.join("config.toml"), "rate_per_second = 100000").unwrap();
    let server = site.start(&["serve", "--port", "0"]).await;
    MailboxBench {
        sender: App::new(&server.url, &site.token("token")),
        _server: server,
        site,
        size,
        costs: Default::default(),
    }
}

fn client_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl MailboxBench {
    async fn round(&mut self, round: usize) {
        let [send, claim, read] = &mut self.costs;
        let sent = send
            .time(self.sender.post("/v1/messages").json(&json!({ "text": "Hello", "client_id": client_id() })).send())
            .await;
        assert_eq!(sent.unwrap().status(), 201);
        claim.time(self.site.ok(&["claim", &(self.size + round + 1).to_string(), "--by", "bench"])).await;
        let newest = self.sender.get(&format!("/v1/replies?after={}", self.size - 20));
        let replies = read.time(async { newest.send().await.unwrap().text().await.unwrap() }).await;
        assert_eq!(replies.matches("\"to\"").count(), 20);
    }
}
