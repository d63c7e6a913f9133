//! The way out of the sandbox. A listener of the test's own stands in as the machine's proxy, and so for every public host.

use serde_json::{Value, json};
use tieline_testkit::{CommandOutput, Site, assert_has, program};

use super::{Listener, allow_new, contained, says, tried, write};
use crate::{Rig, each, text};

async fn behind_a_proxy() -> (Site, Listener) {
    let mut site = Site::default();
    let proxy = Listener::start().await;
    let address = format!("http://owner:made-up@{}", proxy.address);
    site.env.extend([("HTTP_PROXY", address.clone().into()), ("HTTPS_PROXY", address.into())]);
    (site, proxy)
}

async fn answer(rig: &Rig, verb: &str, asked: &Value, flags: &[&str]) {
    rig.site.ok(&[&[verb, text(&asked["question"])], flags].concat()).await;
}

#[tokio::test]
async fn the_machines_loopback_opens_one_named_port_at_a_time() {
    let server = Listener::start().await;
    let mut rig = contained(Site::default(), &[]).await;
    let port = server.address.rsplit(':').next().unwrap();
    let calls = format!(
        "curl -sS localhost:{port}; curl -sS --noproxy '' 127.1:{port}; curl -sSp --noproxy '' {}",
        server.address
    );
    assert_has!(says(&mut rig, &calls).await, "this machine or a private network", "403");
    assert_has!(rig.app.next("T-001", "notice").await["text"], format!("--network localhost:{port}"));
    assert_eq!(server.heard(), "");

    rig.allow(&["--network", &server.address]).await;
    assert_has!(rig.follow("T-001", &format!("@run {calls}"), "completed").await["text"], r"served\nserved\nserved");
}

#[tokio::test]
async fn a_new_host_raises_one_prompt_and_its_connections_wait_for_the_answer() {
    let (site, proxy) = behind_a_proxy().await;
    let mut rig = contained(site, &[]).await;
    let three = "curl -s http://docs.test & curl -sp http://docs.test:443 & wait; curl -s http://DOCS.test./again";
    let asked = rig.app.work(&format!("@run {three}"), "question").await;
    assert_has!(asked["text"], "connect to docs.test", "--repo");
    assert_eq!((each(&asked["options"], "key"), proxy.heard()), (json!(["allow", "deny"]), String::new()));
    let by_app = json!({ "question": asked["question"], "choice": "allow" });
    assert_has!(rig.app.refused("host_answer", by_app).await, "only the owner");
    answer(&rig, "approve", &asked, &[]).await;
    assert_has!(rig.app.next("T-001", "completed").await["text"], r"served\nserved\nserved");
    assert_has!(proxy.heard(), "CONNECT docs.test:443", "Proxy-Authorization: Basic");

    // The grant was for that task.
    let asked = rig.app.work("@run curl -s http://docs.test; curl -s http://docs.test; env", "question").await;
    answer(&rig, "deny", &asked, &[]).await;
    let denied = rig.app.next("T-002", "completed").await;
    assert_has!(denied["text"], "denied for this task", "--network docs.test:80");
    assert!(!denied.to_string().contains(&proxy.address));
    assert_has!(rig.app.next("T-002", "notice").await["text"], "refused a connection to docs.test:80");

    let asked = rig.app.work("@run curl -s http://docs.test/third", "question").await;
    answer(&rig, "approve", &asked, &["--repo"]).await;
    rig.app.next("T-003", "completed").await;
    assert_has!(says(&mut rig, "curl -s http://docs.test/fourth").await, "served");
}

#[tokio::test]
async fn an_answer_that_comes_after_the_connection_has_given_up_reaches_the_worker_even_after_a_crash() {
    let (site, _proxy) = behind_a_proxy().await;
    let mut rig = Rig::on(site, &[]).await;
    rig.site.pipe("asked").await;
    let asked =
        rig.app.work("@sh curl http://docs.test & cat \"$SITE/asked\"; kill $!\n@say Gave up", "question").await;
    rig.site.release("asked").await;
    assert_has!(rig.app.next("T-001", "notice").await["text"], "yet to answer");
    rig.app.next("T-001", "message").await;
    rig.crash().await;
    write(&rig.site, "script", "@run curl -s http://docs.test");
    answer(&rig, "approve", &asked, &[]).await;
    assert_has!(rig.app.next("T-001", "completed").await["text"], "served");
    assert_has!(rig.prompts("T-001").last().unwrap(), "docs.test, and opened it", "has met the sandbox");
}

#[tokio::test]
async fn a_check_asks_for_a_host_too() {
    let (site, _proxy) = behind_a_proxy().await;
    let mut rig = contained(site, &["--check", "curl -sf http://fixtures.test", "--check-retries", "0"]).await;
    let asked = rig.app.work("@sh touch work\n@say Done", "question").await;
    assert_has!(asked["text"], "The check wants to connect to fixtures.test:80");
    answer(&rig, "approve", &asked, &[]).await;
    let done = rig.app.next("T-001", "completed").await;
    assert_eq!((text(&done["text"]), text(&done["evidence"]["check"]["output"])), ("Done", "served\n"));

    let asked = rig.app.work("@sh touch work other", "question").await;
    answer(&rig, "deny", &asked, &[]).await;
    rig.app.next("T-002", "failed").await;
}

#[tokio::test]
async fn registries_and_their_mirrors_are_open_and_their_credentials_stay_out() {
    let (mut site, proxy) = behind_a_proxy().await;
    let mirror = Listener::start().await;
    write(
        &site,
        ".npmrc",
        format!("\u{feff}registry=http://{0}/npm/\r\n//{0}/npm/:_authToken=hush\r\n", mirror.address),
    );
    site.env.push(("PIP_INDEX_URL", "http://owner:hush@pypi.corp.test/simple".into()));
    allow_new(&site, "app", &[]).await;
    let calls = "cat ~/.npmrc; echo $PIP_INDEX_URL | tr : ' '; curl -s $(cut -d= -f2 ~/.npmrc) $PIP_INDEX_URL; \
                 curl -s -H 'Host: elsewhere.test' http://registry.npmjs.org/a; curl -s http://registry.npmjs.org:8080/b";
    let said = tried(&site, calls).await;
    assert_has!(said, "served\nserved\nserved\n", "--network registry.npmjs.org:8080");
    assert_has!(mirror.heard(), "GET /npm/");
    assert_has!(proxy.heard(), "GET http://pypi.corp.test/simple", "Host: registry.npmjs.org");
    assert!(!said.contains("hush") && !proxy.heard().contains("elsewhere"), "{said}");
}

#[tokio::test]
async fn a_name_that_leads_to_a_private_address_opens_only_with_that_address() {
    let site = Site::default();
    let server = Listener::start().await;
    let named = server.address.replace("127.0.0.1", "db.test");
    write(&site, "hosts", "127.0.0.1 localhost db.test\n");
    let call = async || {
        let hosts = site.path("hosts");
        let tieline = program("tieline");
        let around =
            ["--dev-bind", "/", "/", "--bind", hosts.to_str().unwrap(), "/etc/hosts", tieline.to_str().unwrap()];
        let calls = format!("curl -s {named}; curl -s --noproxy '*' {named}");
        let ran = CommandOutput::of(
            &mut site.command_of("bwrap", &[&around[..], &["agent", "try", "app", &calls]].concat()),
            b"",
        )
        .await;
        ran.stdout + &ran.stderr
    };
    allow_new(&site, "app", &["--network", &named]).await;
    let advice = format!("--add --network {}`", named.replace("db.test", "localhost"));
    assert_has!(call().await, "leads to the private address localhost", advice);
    assert_eq!(server.heard(), "");
    site.ok(&["agent", "allow", "app", "--network", &named, "--network", &server.address]).await;
    assert_has!(call().await, "served\n");
}
