//! What the owner is told when a tool trips on the sandbox, and whether following it works.

use tieline_testkit::{Site, assert_has};

use super::{Listener, allow_new, contained, quoted, says, tried, write};
use crate::text;

/// Runs each command that a text advises, as if it were pasted.
async fn follow(site: &Site, advice: &str) {
    for command in advice.split('`').filter_map(|part| part.strip_prefix("tieline ")) {
        let words = shlex::split(command).unwrap();
        site.ok(&words.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
}

#[tokio::test]
async fn a_closed_path_is_named_with_the_option_that_opens_it() {
    let site = Site::default();
    write(&site, "data/fixture.json", "{}");
    let fixture = quoted(&site.path("data/fixture.json"));
    let mut rig = contained(site, &[]).await;
    let missing = quoted(&rig.site.path("never/there"));
    says(&mut rig, &format!("cat {missing} {fixture}")).await;
    let notice = rig.app.next("T-001", "notice").await;
    assert_has!(notice["text"], format!("--readable {fixture}"));

    rig.allow(&["--check", &format!("cat {fixture}")]).await;
    assert_has!(rig.follow("T-001", "@sh touch work", "failed").await["text"], format!("--readable {fixture}"));
    rig.allow(&["--readable", "data"]).await;
    rig.follow("T-001", "It is open", "completed").await;
    assert_has!(tried(&rig.site, &format!("echo >> {fixture}")).await, format!("--writable {fixture}"));
}

#[tokio::test]
async fn each_piece_of_advice_adds_to_what_the_others_opened() {
    let site = Site::default();
    let files = ["data/one", "My Data/it's two"].map(|name| (write(&site, name, "read\n"), site.path(name)).1);
    allow_new(&site, "app", &[]).await;
    let read = format!("for file in {files:?}; do head \"$file\"; done").replace(['[', ']', ','], "");
    follow(&site, &tried(&site, &read).await).await;
    assert_eq!(tried(&site, &read).await, "read\nread\n");

    let replaced = site.run(&["agent", "allow", "app", "--readable=~/data"]).await.stderr;
    assert_has!(replaced, "No longer open", "it's two readable");
    let as_words = site.ok(&["agent", "try", "app", "head", "-n", "1", files[0].to_str().unwrap()]).await;
    assert_eq!(as_words.trim(), "read");
}

#[tokio::test]
async fn a_check_that_lacks_a_variable_and_then_a_service_comes_to_the_owner_at_once() {
    let server = Listener::start().await;
    let mut site = Site::default();
    site.env.push(("SERVICE_URL", server.address.clone().into()));
    let mut rig = contained(site, &["--check", "curl -sS \"$SERVICE_URL\""]).await;
    let failed = rig.app.work("@sh touch work", "failed").await;
    assert_has!(failed["text"], "--env SERVICE_URL", "checks it again");
    follow(&rig.site, text(&failed["text"])).await;
    let failed = rig.follow("T-001", "Again", "failed").await;
    assert_has!(failed["text"], server.address.replace("127.0.0.1", "--network localhost"), "checks it again");
    follow(&rig.site, text(&failed["text"])).await;
    rig.follow("T-001", "Once more", "completed").await;
}

#[tokio::test]
async fn advice_says_what_opening_would_risk() {
    let mut site = Site::default();
    site.env.push(("DEPLOY_TOKEN", "made-up".into()));
    site.script("a-tool", "true").await;
    write(&site, ".ssh/id_ed25519", "made-up");
    allow_new(&site, "app", &[]).await;
    let key = quoted(&site.path(".ssh/id_ed25519"));
    assert_has!(tried(&site, &format!("cat {key}")).await, "may hold credentials");
    assert_has!(tried(&site, "touch \"$(command -v a-tool)\"").await, "own programs run from there");
    assert_has!(
        tried(&site, "echo 'DEPLOY_TOKEN is not set'; false").await,
        "looks like a secret",
        "--env DEPLOY_TOKEN"
    );
    assert_eq!(tried(&site, "echo ${DEPLOY_TOKEN:-none} NEVER_SET is missing").await, "none NEVER_SET is missing\n");
    assert_has!(site.run(&["agent", "allow", "app", "--readable", "~"]).await.stderr, "your whole home");
}
