//! Lands clashing tasks while the owner commits, amends and rebases, and tieline is killed at random.
//!
//! The seed fixes what is done. When each thing happens, against the others, differs from run to run.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::json;

use crate::{App, CommandOutput, Repo, Server, Site};

/// Every file in `calls` has to name the function that `function` does.
const CHECK: &str = "for call in calls/*; do cmp -s function $call || exit 1; done";
/// What each worker does last in every turn: it resolves conflicts so that both sides stay, and mends the calls.
const RESOLVE_CONFLICTS: &str = "@sh sed -i '/^[<=>]\\{7\\}/d' list function; name=$(tail -n 1 function); \
                    echo $name | tee function calls/* > /dev/null; git add --all";
/// Each is a task's work, in which `NUMBER` is its own. A rename breaks a new call, and the first two kinds conflict
/// with themselves.
const TASK_SCRIPTS: [&str; 4] = [
    "echo nameNUMBER > function",
    "grep -qx NUMBER list || echo NUMBER >> list",
    "cp function calls/NUMBER",
    "mkdir -p bulk/NUMBER; for n in $(seq 100); do echo $n > bulk/NUMBER/$n; done",
];
/// Each round has one of these pairs.
const CLASHES: [[usize; 2]; 3] = [[0, 0], [1, 1], [0, 2]];
const TASKS_AT_ONCE: usize = 4;

#[derive(Debug, Default)]
pub struct StormCounts {
    pub kills: usize,
    /// How many of them came while the owner's checkout was being written.
    pub kills_in_checkout: usize,
    pub sent_back: usize,
    pub refused: usize,
    pub owners_commits: usize,
    pub rebases: usize,
}

struct LandingStorm {
    server: Server,
    app: App,
    repo: Repo,
    site: Site,
    random: StdRng,
    tally: StormCounts,
    /// The files that main must have at the end.
    wanted: Vec<String>,
}

/// Panics unless every commit that tieline put on main passes the check, and all work is there exactly once.
pub async fn run(site: Site, landings: usize, seed: u64) -> StormCounts {
    let repo = site.repo(&["--check", CHECK]).await;
    for (file, content) in [("function", "name\n"), ("calls/first", "name\n"), ("list", "start\n"), ("notes", "\n")] {
        repo.commit(file, content);
    }
    repo.git(&["config", "user.name", "Owner"]);
    repo.git(&["config", "user.email", "owner@localhost"]);
    std::fs::write(site.path("script"), RESOLVE_CONFLICTS).unwrap();
    let server = site.up().await;
    let app = site.app(&server);
    let random = StdRng::seed_from_u64(seed);
    let mut storm = LandingStorm { server, app, repo, site, random, tally: StormCounts::default(), wanted: Vec::new() };
    let numbers: Vec<_> = (1..=landings).collect();
    let mut listed = Vec::new();
    for round in numbers.chunks(TASKS_AT_ONCE) {
        listed.extend(storm.play_round(round).await);
    }
    storm.verify(landings, &listed).await;
    storm.server.stop().await;
    storm.tally
}

impl LandingStorm {
    /// Returns the numbers of the tasks that have added themselves to the list.
    async fn play_round(&mut self, numbers: &[usize]) -> Vec<usize> {
        self.repo.commit("secret", &format!("{numbers:?}"));
        let mut tasks = Vec::new();
        let mut listed = Vec::new();
        let mut clashing = CLASHES[self.random.random_range(0..CLASHES.len())].into_iter();
        for number in numbers {
            let kind = clashing.next().unwrap_or_else(|| self.random.random_range(0..TASK_SCRIPTS.len()));
            listed.extend((kind == 1).then_some(*number));
            let work = format!("Add NUMBER\n@sh mkdir -p done; touch done/NUMBER; {}", TASK_SCRIPTS[kind]);
            tasks.push(self.app.request(&work.replace("NUMBER", &number.to_string())).await);
            self.wanted.push(format!("done/{number}"));
        }
        tasks = self.not_landed(&tasks).await;
        self.repo.git(&["rm", "--quiet", "secret"]);
        self.repo.git(&["commit", "--amend", "--allow-empty", "--message", "Keep no secret"]);
        let draft = format!("a draft beside {numbers:?}\n");
        self.repo.write("notes", &draft);

        while !tasks.is_empty() {
            let commands: Vec<_> = tasks.iter().map(|task| self.site.command(&["land", task])).collect();
            let landings =
                commands.into_iter().map(|mut command| async move { CommandOutput::of(&mut command, b"").await });
            let (ended, ()) = tokio::join!(futures::future::join_all(landings), self.disturb());
            for CommandOutput { stderr, .. } in ended.into_iter().filter(|ran| ran.code != 0) {
                if stderr.contains("gone back to its worker") {
                    self.tally.sent_back += 1;
                } else {
                    assert!(stderr.contains("is in progress") || stderr.contains("would overwrite"), "{stderr}");
                    self.tally.refused += 1;
                }
            }
            tasks = self.not_landed(&tasks).await;
            assert_eq!(self.repo.read("notes"), draft);
        }
        assert_eq!(self.repo.git(&["status", "--porcelain"]), " M notes");
        self.repo.git(&["restore", "notes"]);
        listed
    }

    /// Waits until each task has completed and is not landing.
    async fn not_landed(&mut self, tasks: &[String]) -> Vec<String> {
        let mut left = Vec::new();
        for task in tasks {
            loop {
                let found = self.app.call("host_status", json!({ "task": task })).await;
                let state = &found["task"]["state"];
                let work = &found["task"]["work"];
                assert_ne!(state, "failed", "{found:#}");
                if state == "completed" && work["is_landing"] != true {
                    left.extend(work["landed"].is_null().then(|| task.clone()));
                    break;
                }
                self.app.hear(task, |update| update["task"] == *task).await;
            }
        }
        self.app.forget();
        left
    }

    async fn disturb(&mut self) {
        let mut actions =
            [self.random.random_range(0..3), self.random.random_range(3..6), self.random.random_range(4..7)];
        actions.shuffle(&mut self.random);
        for action in actions {
            let pause = Duration::from_millis(self.random.random_range(100..1200));
            let file = format!("mine-{:08x}", self.random.random::<u32>());
            let lock = self.repo.path.join(".git/index.lock");
            if action >= 5 {
                // This kill is aimed at the moment in which the checkout is written.
                let appearing = async {
                    while !lock.exists() {
                        tokio::time::sleep(Duration::from_millis(2)).await;
                    }
                    tokio::time::sleep(pause / 10).await;
                };
                let _ = tokio::time::timeout(Duration::from_secs(4), appearing).await;
            } else {
                tokio::time::sleep(pause).await;
            }
            match action {
                0 | 1 => self.commit(&file, "--message=Mine").await,
                2 => self.commit(&file, "--amend --no-edit").await,
                3 => self.rebase().await,
                _ => {
                    self.server.crash().await;
                    self.tally.kills += 1;
                    self.tally.kills_in_checkout += usize::from(lock.exists());
                    self.server = self.site.up().await;
                    self.app.url.clone_from(&self.server.url);
                }
            }
        }
    }

    async fn owner_runs(&self, line: &str) -> bool {
        CommandOutput::of(&mut self.site.command_of("bash", &["-c", &format!("cd app; {line}")]), b"").await.code == 0
    }

    /// As a person does, the owner tries again when git says that the index is locked or that the branch has moved.
    async fn commit(&mut self, file: &str, options: &str) {
        let line = format!("touch {file}; until git add {file} && git commit {options}; do sleep 0.1; done");
        assert!(self.owner_runs(&line).await);
        self.wanted.push(file.into());
        self.tally.owners_commits += 1;
    }

    /// Rewrites the last two commits, with a stop in the middle, and then finishes or aborts.
    async fn rebase(&mut self) {
        let ending = if self.random.random() { "--continue" } else { "--abort" };
        let line = format!(
            "until git restore notes; do sleep 0.1; done
             git -c sequence.editor='sed -i 1abreak' rebase --interactive --force-rebase HEAD~2 && sleep 0.5 && git rebase {ending}
             code=$?; while [ -d .git/rebase-merge ]; do git rebase --abort || sleep 0.1; done; exit $code"
        );
        let draft = self.repo.read("notes");
        self.tally.rebases += usize::from(self.owner_runs(&line).await);
        self.repo.write("notes", draft);
    }

    async fn verify(&self, landings: usize, listed: &[usize]) {
        let reflog = self.repo.git(&["reflog", "--format=%H %gs", "main"]);
        let landed: Vec<_> =
            reflog.lines().filter(|line| line.contains(" tieline: ")).map(|line| &line[..40]).collect();
        assert_eq!(landed.len(), landings, "{reflog}");
        for commit in landed {
            let line = format!(
                "rm -rf ../fresh; mkdir ../fresh; git archive {commit} function calls | tar -xC ../fresh; cd ../fresh; {CHECK}"
            );
            assert!(self.owner_runs(&line).await, "{commit} fails the check");
        }
        let files = self.repo.git(&["ls-tree", "-r", "--name-only", "main"]);
        for file in &self.wanted {
            assert!(files.lines().any(|line| line == file), "{file} is lost:\n{reflog}");
        }
        let list = self.repo.read("list");
        for number in listed {
            assert_eq!(list.lines().filter(|line| *line == number.to_string()).count(), 1, "{number} in {list}");
        }
        assert_eq!(self.repo.git(&["log", "--format=%H", "main", "--", "secret"]), "");
        assert_eq!(self.repo.git(&["rev-list", "--count", "--grep=^Task: ", "main"]), landings.to_string());
    }
}
