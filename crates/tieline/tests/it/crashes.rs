//! Any process may be killed at any moment without losing or doubling a step.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tieline_testkit::{App, Site, assert_has};
use tokio::sync::watch;

use crate::{Rig, job::DETACH, list, text};

const SENDS: usize = 200;

/// Calls a tool until the hub answers, as an app does when it is not sure that a call arrived.
pub async fn call_until_answered(app: &App, tool: &str, arguments: Value, lives: &mut watch::Receiver<u32>) -> Value {
    loop {
        lives.mark_unchanged();
        match app.try_call(tool, arguments.clone()).await {
            Ok(mut result) if result["isError"] != true => return result["structuredContent"].take(),
            Ok(result) => panic!("{tool}: {result}"),
            // A connection from before the last kill fails once, with the hub up again.
            Err(error) if !error.is_connect() => {}
            Err(_) => lives.changed().await.unwrap(),
        }
    }
}

async fn kills_lose_and_double_nothing(mut site: Site, seed: u64) {
    let seed = std::env::var("TIELINE_TEST_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let repo = site.repo(&["--check", "test -f done", "--sandbox", "off"]).await;
    std::fs::write(site.home.join("config.toml"), "rate_per_second = 10000").unwrap();
    site.env.push(("TIELINE_LOG", "off".into()));
    std::fs::write(site.home.join("machine.token"), site.ok(&["token", "create", "box", "--scope", "machine"]).await)
        .unwrap();
    // An address of its own, so that no other test can take the port while the hub is down.
    let address = format!("127.0.{}.{}", seed % 200 + 1, std::process::id() % 250 + 1);
    let mut hub = site.start(&["serve", "--host", &address, "--port", "0"]).await;
    let url = hub.url.clone();
    let port = hub.port().to_owned();
    let mut host = site.spawn(&["agent", "run", "--hub", &url]);
    host.line().await;
    let app = site.app(&hub);
    let (lives, mut sender_lives) = watch::channel(0);
    let (progress, mut sent) = watch::channel(0);
    let mut reader_lives = sender_lives.clone();

    let send = async {
        let mut requests = BTreeSet::new();
        for number in 0..SENDS {
            let arguments =
                json!({ "text": format!("Job {number}\n@sh echo {number} > done"), "key": format!("key-{number}") });
            requests.insert(
                text(&call_until_answered(&app, "host_request", arguments, &mut sender_lives).await["request"])
                    .to_owned(),
            );
            progress.send_replace(number + 1);
        }
        requests
    };
    let kill = async {
        let mut random = StdRng::seed_from_u64(seed);
        let mut kills = [0; 2];
        while *sent.borrow() < SENDS {
            let next = (*sent.borrow() + random.random_range(1..12)).min(SENDS);
            sent.wait_for(|sent| *sent >= next).await.unwrap();
            // Not a wait for anything: it spreads the kills over the moments of a send.
            tokio::time::sleep(Duration::from_micros(random.random_range(0..20_000))).await;
            let victims = random.random_range(1..=3);
            if victims & 1 != 0 {
                host.crash().await;
                host = site.spawn(&["agent", "run", "--hub", &url]);
                kills[0] += 1;
            }
            if victims & 2 != 0 {
                hub.crash().await;
                hub = site.start(&["serve", "--host", &address, "--port", &port]).await;
                kills[1] += 1;
                lives.send_modify(|lives| *lives += 1);
            }
            // Sends to an offline machine return at once, and would otherwise all be over before the host is back.
            if victims & 1 != 0 && random.random_bool(0.7) {
                host.line().await;
            }
        }
        kills
    };
    let read = async {
        let mut cursor = json!("0");
        let mut seen = Vec::new();
        let mut completed = 0;
        while completed < SENDS {
            let mut page = call_until_answered(
                &app,
                "host_updates",
                json!({ "cursor": cursor, "wait": 30, "kinds": ["all"] }),
                &mut reader_lives,
            )
            .await;
            for update in list(&page["updates"]) {
                assert_ne!(update["kind"], "failed", "seed {seed}: {update:#}");
                completed += usize::from(update["kind"] == "completed");
                seen.push(update.clone());
            }
            cursor = page["cursor"].take();
        }
        seen
    };
    let all = tokio::time::timeout(Duration::from_secs(600), async { tokio::join!(send, kill, read) });
    let (requests, kills, seen) = all.await.unwrap_or_else(|_| panic!("seed {seed}: the tasks never all completed"));

    assert!(kills.iter().all(|kills| *kills >= 5), "seed {seed}: too few kills to mean anything: {kills:?}");
    assert_eq!(requests.len(), SENDS, "seed {seed}");
    assert!(
        seen.is_sorted_by(|a, b| a["event"].as_i64() < b["event"].as_i64()),
        "seed {seed}: an event came twice or out of order"
    );
    let of_kind = |kind: &'static str| seen.iter().filter(move |update| update["kind"] == kind);
    let tasks: BTreeMap<_, _> =
        of_kind("requested").map(|update| (text(&update["task"]), text(&update["text"]))).collect();
    assert_eq!((of_kind("requested").count(), tasks.len()), (SENDS, SENDS), "seed {seed}");
    assert_eq!(
        of_kind("completed").map(|update| text(&update["task"])).collect::<BTreeSet<_>>().len(),
        SENDS,
        "seed {seed}"
    );
    for (number, (task, words)) in tasks.iter().enumerate() {
        assert!(words.starts_with(&format!("Job {number}\n")), "seed {seed}: {task} is {words}");
        assert_eq!(repo.git(&["show", &format!("tieline/{task}:done")]), number.to_string());
    }

    // Read again from the start with nothing being killed, the log is the very same.
    let mut cursor = json!("0");
    let mut again = Vec::new();
    while again.len() < seen.len() {
        let mut page =
            call_until_answered(&app, "host_updates", json!({ "cursor": cursor, "kinds": ["all"] }), &mut reader_lives)
                .await;
        assert!(!list(&page["updates"]).is_empty(), "seed {seed}: events have gone");
        again.extend_from_slice(list(&page["updates"]));
        cursor = page["cursor"].take();
    }
    assert!(again == seen, "seed {seed}: the reader missed an event");
}

#[tokio::test]
async fn two_hundred_keyed_sends_survive_random_kills_on_sqlite() {
    kills_lose_and_double_nothing(Site::default(), 1).await;
}

#[tokio::test]
async fn two_hundred_keyed_sends_survive_random_kills_on_postgres() {
    kills_lose_and_double_nothing(Site::on_postgres().await, 2).await;
}

#[tokio::test]
async fn a_kill_while_git_holds_the_lock_of_a_tasks_branch_leaves_no_lock() {
    let mut site = Site::default();
    let real_git = tieline_testkit::CommandOutput::of(&mut site.command_of("which", &["git"]), b"").await.stdout;
    // As git is between making the file and noting that it has to remove it, on a slow disk.
    let hold_lock = r#"if [[ "$*" == *"update-ref -m tieline: T-001"* ]] && mkdir "$SITE/once" 2> /dev/null; then
            lock=.git/refs/heads/tieline/T-001.lock
            mkdir -p .git/refs/heads/tieline; touch $lock; echo > "$SITE/reached"; sleep 0.5; rm $lock
        fi"#;
    site.script("git", &format!("{hold_lock}\nexec {} \"$@\"", real_git.trim())).await;
    let mut rig = Rig::on(site, &[]).await;
    rig.site.pipe("reached").await;
    rig.app.request("@sh touch work").await;
    rig.site.hear("reached").await;
    rig.crash().await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["work"]));
}

#[tokio::test]
async fn a_question_answered_after_a_restart_reaches_its_worker() {
    let mut rig = Rig::new(&[]).await;
    let asked = rig.app.work("@ask Which?\n@sh sleep 600", "question").await;
    rig.crash().await;
    rig.app.call("host_answer", json!({ "question": asked["question"], "text": "@sh touch answered" })).await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["answered"]));
    let log = rig.site.worker_log("T-001");
    assert_eq!((log.len(), log[3].as_str(), log[4].as_str()), (6, "load", "mode acceptEdits"), "{log:#?}");
}

#[tokio::test]
async fn an_approval_given_after_a_restart_allows_exactly_that_once() {
    let mut rig = Rig::new(&[]).await;
    let asked = rig.app.work("@permit echo ran >> count", "question").await;
    rig.crash().await;
    rig.site.ok(&["approve", text(&asked["question"]), "@permit echo ran >> count"]).await;
    let second = rig.app.next("T-001", "question").await;
    rig.site.ok(&["deny", text(&second["question"])]).await;
    rig.app.next("T-001", "completed").await;
    assert_eq!(rig.repo.git(&["show", "tieline/T-001:count"]), "ran");
}

#[tokio::test]
async fn workers_die_with_the_host_and_their_turn_is_taken_up_again() {
    let mut rig = Rig::new(&[]).await;
    rig.site.pipe("pid").await;
    let task = rig.app.request(&DETACH.replace("@sh ", "@sh test -f work.txt && exit; ")).await;
    let grandchild = rig.site.hear("pid").await;
    assert!(rig.site.is_alive_inside(&grandchild));
    rig.crash().await;
    assert_eq!(rig.app.next(&task, "completed").await["evidence"]["files"], json!(["work.txt"]));
    assert!(!rig.site.is_alive_inside(&grandchild));
    assert_has!(rig.prompts(&task)[1], "Your turn was cut off");
}

#[tokio::test]
async fn a_check_that_was_cut_off_runs_again_without_the_worker() {
    let check = "test -f \"$SITE/once\" || { touch \"$SITE/once\"; echo > \"$SITE/busy\"; sleep 600; }";
    let mut rig = Rig::new(&["--check", check]).await;
    rig.site.pipe("busy").await;
    let task = rig.app.request("@sh touch work\n@say The summary.").await;
    rig.site.hear("busy").await;
    rig.crash().await;
    assert_eq!(
        (rig.app.next(&task, "completed").await["text"].take(), rig.prompts(&task).len()),
        (json!("The summary."), 1)
    );
}

#[tokio::test]
async fn a_clean_stop_ends_every_worker_before_it_exits() {
    let rig = Rig::new(&[]).await;
    rig.site.pipe("pid").await;
    rig.app.request(DETACH).await;
    let grandchild = rig.site.hear("pid").await;
    rig.server.stop().await;
    assert!(!rig.site.is_alive_inside(&grandchild));
}
