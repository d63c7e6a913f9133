//! Checks never meet each other's ports.

use axum::{Router, routing::get};
use tieline_testkit::assert_has;
use tokio::net::TcpListener;

use crate::Rig;

/// Serves its own folder on the port in `$SITE/port` if that is free, and asks that port for the answer.
const SERVE_AND_ASK: &str = r#"
import http.server, os, threading, urllib.request
site = os.environ["SITE"]
port = int(open(f"{site}/port").read())
try:
    server = http.server.HTTPServer(("127.0.0.1", port), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
except OSError:
    pass
if os.path.exists("holds"):
    open(f"{site}/serving", "w").close()
    open(f"{site}/release").read()
assert urllib.request.urlopen(f"http://127.0.0.1:{port}/answer").read() == b"good\n"
"#;

/// The good task's check holds its server up while the bad one's comes to run.
async fn serve_on_one_port(rules: &[&str]) -> Rig {
    let rig = Rig::new(&[&["--check", "python3 serve.py", "--check-retries", "0"], rules].concat()).await;
    let free = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
    std::fs::write(rig.site.path("port"), free.to_string()).unwrap();
    rig.repo.commit("serve.py", SERVE_AND_ASK);
    rig.repo.commit("answer", "good\n");
    rig.site.pipe("serving").await;
    rig.site.pipe("release").await;
    rig.app.request("@sh touch holds").await;
    rig.site.hear("serving").await;
    rig.app.request("@sh echo bad > answer").await;
    rig
}

#[tokio::test]
async fn in_the_sandbox_each_check_has_ports_of_its_own() {
    let mut rig = serve_on_one_port(&[]).await;
    rig.app.next("T-002", "failed").await;
    rig.site.release("release").await;
    rig.app.next("T-001", "completed").await;
}

#[tokio::test]
async fn checks_that_share_the_machines_network_take_turns() {
    for rules in [["--sandbox", "off"], ["--network", "any"]] {
        let mut rig = serve_on_one_port(&rules).await;
        rig.app
            .hear("the wait", |update| update["text"].to_string().contains("waiting for another task's check"))
            .await;
        rig.site.release("release").await;
        rig.app.next("T-001", "completed").await;
        rig.app.next("T-002", "failed").await;
    }
}

#[tokio::test]
async fn a_check_reaches_a_service_on_the_machine_only_once_its_port_is_allowed() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("localhost:{}", listener.local_addr().unwrap().port());
    tokio::spawn(axum::serve(listener, Router::new().route("/", get("served "))).into_future());
    let check = format!("curl -sS --noproxy '' {address}; curl -sSp --noproxy '' {address}; curl -sS {address}");
    let mut rig = Rig::new(&["--check", &check, "--check-retries", "0"]).await;
    let failed = rig.app.work("@sh touch work", "failed").await;
    assert_has!(failed["text"], format!("--network {address}"));
    assert!(!failed["evidence"]["check"]["output"].to_string().contains("served"));

    rig.allow(&["--network", &address]).await;
    assert_eq!(rig.follow("T-001", "Again", "completed").await["evidence"]["check"]["output"], "served served served ");
}
