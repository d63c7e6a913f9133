//! An hour of mixed work on two machines. On both, workers are killed at random, and on one tieline itself is too.

use std::{
    collections::HashSet,
    fs,
    time::{Duration, Instant},
};

use rand::seq::IndexedRandom;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tieline_testkit::{App, CommandOutput, Owner, Repo, Server, Site};

use crate::{own_megabytes, report, resident_megabytes};

const ROUND_INTERVAL: Duration = Duration::from_secs(4);
const SAMPLES: u32 = 6;

struct SoakMachine {
    server: Server,
    app: App,
    owner: Owner,
    _repo: Repo,
    site: Site,
    is_killed_itself: bool,
    kills: usize,
    tasks: HashSet<String>,
}

pub async fn run() {
    let minutes = std::env::var("SOAK_MINUTES").map_or(60, |minutes| minutes.parse().unwrap());
    let length = Duration::from_mins(minutes);
    tokio::join!(soak("workers killed", false, length), soak("all killed", true, length));
}

async fn soak(name: &str, is_killed_itself: bool, length: Duration) {
    let mut site = crate::site();
    site.env.push(("TIELINE_LOG", "tieline=error".into()));
    let repo = site.repo(&["--check", "test -f done", "--writable", "."]).await;
    let server = site.up().await;
    let app = site.app(&server);
    let owner = Owner::sign_in(&site, &server).await;
    let mut machine =
        SoakMachine { server, app, owner, _repo: repo, site, is_killed_itself, kills: 0, tasks: HashSet::new() };
    let started = Instant::now();
    let mut pace = tokio::time::interval(ROUND_INTERVAL);
    let mut round = 0;
    for sample in 1..=SAMPLES {
        while started.elapsed() < length * sample / SAMPLES {
            pace.tick().await;
            round += 1;
            machine.round(round).await;
            if round % 10 == 0 {
                machine.site.ok(&["agent", "prune", "--force"]).await;
            }
        }
        machine.sample(&format!("{name}, {:>2} min", started.elapsed().as_secs() / 60)).await;
    }
    assert_eq!(machine.tasks.len(), 3 * round, "each request made one task");
    report(&format!("{name}: tasks that ended as they should"), machine.tasks.len() as f64, "", None);
    report(&format!("{name}: kills"), machine.kills as f64, "", None);
    machine.server.stop().await;
}

impl SoakMachine {
    /// Three tasks at once, which ask, prompt and hang, beside the mailbox and the dashboard.
    async fn round(&mut self, round: usize) {
        let work = format!("@sh seq 2000 > done; echo {round} >> done\n@tool attach {{\"path\": \"README.md\"}}");
        let texts =
            [format!("{work}\n@ask Which?|A|B"), format!("{work}\n@permit true"), format!("{work}\n@ask Never?")];
        let mut tasks = Vec::new();
        for (index, words) in texts.iter().enumerate() {
            let request = json!({ "text": words, "key": format!("{round}-{index}") });
            self.app.call("host_request", request.clone()).await;
            if rand::random_ratio(1, 6) {
                tokio::time::sleep(Duration::from_millis(rand::random_range(..150))).await;
                self.kill().await;
            }
            let id = self.app.call("host_request", request).await["request"].take();
            let first = self.app.hear("a task", |update| update["kind"] == "requested").await;
            assert_eq!(self.app.call("host_status", json!({ "request": id })).await["task"]["id"], first["task"]);
            tasks.push(first["task"].as_str().unwrap().to_owned());
        }
        for (index, task) in tasks.iter().enumerate() {
            self.finish(task, index == 2).await;
            self.app.call("host_diff", json!({ "task": task })).await;
        }
        self.tasks.extend(tasks);
        self.app.forget();

        let id = self.app.call("mailbox_send", json!({ "text": "Hello", "client_id": round.to_string() })).await["id"]
            .take();
        self.site.ok(&["reply", &id.to_string(), "Hello to you"]).await;
        for page in ["/", "/tasks", "/mailbox"] {
            self.owner.page(page).await;
        }
    }

    /// Answers, approves and follows up, as an owner would, until the task has ended as it should.
    async fn finish(&mut self, task: &str, cancel: bool) {
        let is_news = |update: &Value| {
            update["task"] == task
                && ["question", "completed", "failed", "cancelled"].iter().any(|kind| update["kind"] == *kind)
        };
        for attempt in 0..20 {
            let update = self.app.hear(task, is_news).await;
            if update["kind"] == "question" && rand::random_ratio(1, 8) {
                self.kill().await;
            }
            match (update["kind"].as_str().unwrap(), update["question"].as_str().unwrap_or_default()) {
                ("completed" | "cancelled", _) => return,
                ("failed", _) => drop(self.app.followup(task, &format!("@sh touch done # {attempt}")).await),
                _ if cancel => drop(self.app.try_call("host_cancel", json!({ "task": task })).await),
                // A question may have been withdrawn by a kill, and then its refusal is right.
                (_, id) if update["text"] == "Which?" => {
                    drop(self.site.run(&["host", "answer", id, "--choice", "A"]).await)
                }
                (_, id) => drop(self.site.run(&["approve", id]).await),
            }
        }
        panic!("{task} does not end");
    }

    async fn kill(&mut self) {
        if self.is_killed_itself && rand::random_ratio(1, 3) {
            self.server.crash().await;
            self.server = self.site.up().await;
            self.app.url = self.server.url.clone();
            self.owner.url = self.server.url.clone();
            self.kills += 1;
        } else {
            let is_worker = |pid: &i32| {
                fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with("scripted"))
            };
            let workers: Vec<_> = self.processes().into_iter().filter(is_worker).collect();
            if let Some(pid) = workers.choose(&mut rand::rng()) {
                self.kills += usize::from(kill_process(Pid::from_raw(*pid).unwrap(), Signal::KILL).is_ok());
            }
        }
    }

    /// Lists the processes that were started in this site, wherever they now are in the tree.
    fn processes(&self) -> Vec<i32> {
        let mark = format!("SITE={}\0", self.site.home.parent().unwrap().display());
        let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid| fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|env| env.contains(&mark)))
            .collect()
    }

    async fn sample(&self, when: &str) {
        self.site.ok(&["agent", "prune", "--force"]).await;
        let count = |folder: &str| fs::read_dir(format!("/proc/{}/{folder}", self.server.pid())).unwrap().count();
        let files =
            CommandOutput::of(&mut self.site.command_of("find", &["home", "-printf", "%s %f\n"]), b"").await.stdout;
        let bytes = |is_database: bool| -> usize {
            let lines = files.lines().filter_map(|line| line.split_once(' '));
            lines
                .filter(|(_, name)| name.contains(".db") == is_database)
                .map(|(size, _)| size.parse::<usize>().unwrap())
                .sum()
        };
        println!(
            "{when}: {} tasks, {:.1} MB resident ({:.1} heap and stacks), {} descriptors, {} threads, {} processes, {} files, {} KB besides databases of {} KB",
            self.tasks.len(),
            resident_megabytes(self.server.pid()),
            own_megabytes(self.server.pid()),
            count("fd"),
            count("task"),
            self.processes().len(),
            files.lines().count(),
            bytes(false) / 1000,
            bytes(true) / 1000,
        );
    }
}
