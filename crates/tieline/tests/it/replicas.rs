//! Several hubs on one PostgreSQL.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};
use tieline_testkit::{
    App, CommandOutput, FakeHost, Owner, Postgres, Server, Site, assert_has, faults, postgres_program, program, within,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{accounts::wire, machines, text};

async fn replica(site: &Site, more: &[&str]) -> Server {
    site.spawn(&[&["serve", "--port", "0", "--json"], more].concat()).ready().await
}

fn owner(site: &Site, hub: &Server) -> App {
    App::new(&hub.url, &site.token("owner.token"))
}

async fn is_online(app: &App) -> bool {
    app.call("host_status", json!({ "task": "T-001" })).await["task"]["online"] == true
}

#[tokio::test]
async fn replicas_that_start_together_in_homes_of_their_own_keep_each_others_tokens() {
    let first = Site::on_postgres().await;
    let mut sites = [Site::on_sqlite(), Site::on_sqlite(), Site::on_sqlite()];
    for site in sites.iter_mut() {
        site.env.push(("TIELINE_DATABASE_URL", first.postgres_url().unwrap().into()));
    }
    let (a, b, c, stateless) = tokio::join!(
        replica(&first, &[]),
        replica(&sites[0], &[]),
        replica(&sites[1], &[]),
        replica(&sites[2], &["--stateless"])
    );
    for site in [&first, &sites[0], &sites[1]] {
        for hub in [&a, &b, &c, &stateless] {
            assert_eq!(
                owner(site, hub).operate("token_list", json!({})).await.1["tokens"].as_array().unwrap().len(),
                9
            );
        }
    }
    assert!(!sites[2].home.join("owner.token").exists());
    assert_has!(Site::on_sqlite().refused(&["serve", "--stateless"]).await, "needs PostgreSQL");
}

#[tokio::test]
async fn a_machine_on_one_replica_is_reached_from_the_other_and_its_send_is_followed_in_the_logs() {
    let mut site = Site::on_postgres().await;
    let mut laptop = machines::machine(&site, "laptop").await;
    for site in [&mut site, &mut laptop] {
        site.env.push(("TIELINE_LOG_FORMAT", "json".into()));
    }
    let logged = |site: &Site, arguments: &[&str]| Server::spawn(site.command(arguments).stderr(Stdio::piped()));
    let mut near = logged(&site, &["serve", "--port", "0", "--json"]).ready().await;
    let mut far = logged(&site, &["serve", "--port", "0", "--json"]).ready().await;
    let mut host = logged(&laptop, &["agent", "run", "--hub", &far.url]);
    host.until("Linked").await;

    let mut app = site.app(&near);
    let request = app.post("/v1/call/host_request").header("x-request-id", "follow-me");
    let response = request.json(&json!({ "text": "@sh echo private > file\n@ask Which?" })).send().await.unwrap();
    assert_eq!(response.headers()["x-request-id"], "follow-me");
    let asked = app.next("T-001", "question").await;
    assert_eq!(
        app.call("host_answer", json!({ "question": asked["question"], "text": "This" })).await["outcome"],
        "delivered"
    );
    app.next("T-001", "completed").await;
    assert_has!(app.call("host_diff", json!({ "task": "T-001" })).await["diff"], "+private");
    assert_has!(Owner::sign_in(&site, &near).await.page("/machines").await, "Online");

    for (server, steps) in [(&mut near, &["request"][..]), (&mut far, &["sent", "receipt"]), (&mut host, &["taken"])] {
        let mut lines = BufReader::new(server.child.stderr.as_mut().unwrap()).lines();
        for step in steps {
            while let Some(line) = within(step, lines.next_line()).await.unwrap() {
                let entry: Value = serde_json::from_str(&line).unwrap();
                assert!(!line.contains("private"), "{line}");
                if entry["request_id"] == "follow-me" && entry["message"] == *step {
                    break;
                }
            }
        }
    }
    let scraper = owner(&site, &far).grant("prometheus", "metrics").await;
    let metrics = scraper.get("/metrics").send().await.unwrap().text().await.unwrap();
    assert_has!(
        metrics,
        "tieline_links 1\n",
        "tieline_replicas 2\n",
        r#"tieline_http_requests_total{route="/v1/link",status="101"} 1"#
    );

    owner(&site, &near).operate("token_revoke", json!({ "name": "laptop" })).await;
    assert_eq!(host.exit_code().await, Some(1));
}

#[tokio::test]
async fn replicas_speak_only_tls_to_each_other() {
    let site = Site::on_postgres().await;
    let _hub = replica(&site, &[]).await;
    let asking = [site.postgres_url().unwrap(), "--tuples-only", "--command", "SELECT address FROM replicas"];
    let address = CommandOutput::of(&mut site.command_of(postgres_program("psql"), &asking), b"").await.stdout;
    let status = async |scheme: &str| {
        let url = format!("{scheme}://{}/", address.trim());
        CommandOutput::of(
            &mut site.command_of("curl", &["--insecure", "--output", "/dev/null", "--write-out", "%{http_code}", &url]),
            b"",
        )
        .await
        .stdout
    };
    assert_eq!([status("http").await, status("https").await], ["000", "401"]);
}

#[tokio::test]
async fn a_command_that_works_on_the_database_itself_wakes_the_replicas_before_it_ends() {
    let site = Site::on_postgres().await;
    let hub = site.start(&["serve", "--port", "0"]).await;
    site.app(&hub).call("mailbox_send", json!({ "text": "Hello" })).await;
    hub.stop().await;
    site.ok(&["token", "create", "old"]).await;

    let psql = postgres_program("psql");
    for command in ["token revoke old", "control off", "reply 1 Done"] {
        let run = format!("\\! \"$TIELINE\" {command}");
        let arguments = ["-c", "LISTEN tieline", "-c", &run, "-c", "SELECT 1", site.postgres_url().unwrap()];
        let ran = CommandOutput::of(site.command_of(&psql, &arguments).env("TIELINE", program("tieline")), b"").await;
        assert!(ran.stdout.contains("Asynchronous notification"), "{command}: {ran:#?}");
    }
}

#[tokio::test]
async fn a_link_moves_between_replicas_and_is_gone_with_the_one_that_dies() {
    let site = Site::on_postgres().await;
    let near = replica(&site, &[]).await;
    let far = replica(&site, &[]).await;
    let mut app = site.app(&near);
    let token = owner(&site, &near).grant("box", "machine").await.token;
    let mut old = FakeHost::dial(&near.url, &token).await.unwrap();
    let mut new = FakeHost::dial(&far.url, &token).await.unwrap();
    assert_has!(within("the old link's end", old.next()).await.unwrap(), "another host linked");

    // Nobody is listening when this is announced.
    site.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'").await;
    new.tell(1, &["question"], "Which?").await;
    app.next("T-001", "question").await;
    assert!(is_online(&app).await);

    far.kill().await;
    // A killed process's connections close in the server's own time.
    site.sql("SELECT pg_advisory_xact_lock_shared(replica) FROM links").await;
    assert!(!is_online(&app).await);
    let queued = app.call("host_request", json!({ "text": "Later" })).await;
    assert_has!(queued["note"], "is offline");
    let mut back = FakeHost::dial(&near.url, &token).await.unwrap();
    assert_eq!(within("the send", back.next()).await.unwrap()["id"], queued["request"]);
}

#[tokio::test]
async fn replicas_share_one_rate_limit() {
    let site = Site::on_postgres().await;
    std::fs::create_dir(&site.home).unwrap();
    std::fs::write(site.home.join("config.toml"), "rate_burst = 30\nrate_per_second = 1").unwrap();
    let hubs = [replica(&site, &[]).await, replica(&site, &[]).await];
    let apps = hubs.each_ref().map(|hub| site.app(hub));
    let started = std::time::Instant::now();
    let calls =
        futures::future::join_all((0..60).map(|number| apps[number % 2].operate("host_status", json!({})))).await;
    let taken = calls.iter().filter(|(status, _)| *status == 200).count() as u64;
    assert!((30..=31 + started.elapsed().as_secs()).contains(&taken), "{taken}");
}

#[tokio::test]
async fn a_replica_is_not_ready_without_its_database_or_once_told_to_stop() {
    let mut postgres = Postgres::start();
    let mut site = Site::on_sqlite();
    site.env.push(("TIELINE_DATABASE_URL", postgres.url().into()));
    let mut hub = replica(&site, &["--drain", "600"]).await;
    let app = owner(&site, &hub);
    let status = async |path: &str| app.get(path).send().await.unwrap().status().as_u16();
    // As a load balancer does.
    let probe = async |wanted: u16| {
        while status("/v1/ready").await != wanted {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    assert_eq!(status("/v1/ready").await, 200);

    postgres.crash();
    assert_eq!([status("/v1/ready").await, status("/v1/health").await], [503, 200]);
    let refused = app.post("/v1/call/host_status").json(&json!({})).send().await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].to_str().unwrap()), (503, "1"));
    postgres.resume();
    within("readiness", probe(200)).await;

    let mut machine = wire(&app, "box").await;
    hub.signal(Signal::TERM);
    within("draining", probe(503)).await;
    machine.tell(1, &["question"], "Still served").await;
    assert_eq!(text(&app.clone().next("T-001", "question").await["text"]), "Still served");
    hub.signal(Signal::TERM);
    assert_eq!((hub.exit_code().await, machine.next().await), (Some(0), None));
}

#[tokio::test]
async fn keyed_sends_outlast_killed_replicas_and_a_crashed_database() {
    let faults =
        faults::survive(240, 6, std::env::var("TIELINE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())).await;
    assert_eq!((faults.kills, faults.crashes), (4, 2));
}
