//! `tieline import dotline`.

use serde_json::{Value, json};
use tieline_testkit::{Site, assert_has};

use super::{MailboxRig, get, post, write};
use crate::each;

const TOKEN: &str = "a-token-that-dotline-made-0123456789";

/// A dotline home with gaps in its ids and two torn lines. Returns its messages and replies.
fn dotline_home(site: &Site) -> (Value, Value) {
    let messages = json!([
        { "id": 1, "ts": "2026-10-06T08:31:02.120+00:00", "text": "안녕", "topic": "hi", "client_id": "c1" },
        { "id": 4, "ts": "2026-10-06T08:32:00.000+00:00", "text": "Held", "topic": "" },
        { "id": 5, "ts": "2026-10-06T08:33:00.000+00:00", "text": "Free", "topic": "" },
    ]);
    let replies = json!([{ "id": 3, "ts": "2026-10-06T08:40:00.500+00:00", "to": 1, "text": "Hello" }]);
    let inbox = format!(
        "\u{feff}{}\r\n{{\"id\": 2, \"te\n\n{}\n{}\n{{\"id\": 6, \"text\": \"",
        messages[0], messages[1], messages[2]
    );
    write(site, ".config/dotline/box/inbox.jsonl", [inbox.as_bytes(), &"한".as_bytes()[..2]].concat());
    write(site, ".config/dotline/box/replies.jsonl", format!("{}\n", replies[0]));
    for id in [1, 4] {
        let claim = json!({ "by": "session", "at": jiff::Timestamp::now().as_second() as f64 - 0.5 });
        write(site, &format!(".config/dotline/box/claims/{id}"), claim.to_string());
    }
    write(site, ".config/dotline/token", TOKEN);
    write(site, ".config/dotline/config.toml", "url = \"https://box.example.com\"\nport = 8791\ntrust = \"orders\"\n");
    (messages, replies)
}

async fn a_home_comes_over_whole(site: Site) {
    let (messages, replies) = dotline_home(&site);
    let mut rig = MailboxRig::on(site).await;
    write(&rig.site, "home/config.toml", "port = 9000 # mine\ntrust = \"data\"\n");
    let imported = rig.site.run(&["import", "dotline"]).await;
    assert_has!(imported.stdout, "Messages: 3. Replies: 1. Claims: 1.");
    assert_has!(imported.stderr, "inbox.jsonl line 2 is torn", "inbox.jsonl line 6 is torn");
    assert_eq!((imported.code, rig.site.token("token").as_str()), (0, TOKEN));
    let config = std::fs::read_to_string(rig.site.home.join("config.toml")).unwrap();
    assert_eq!(config, "port = 9000 # mine\ntrust = \"orders\"\nurl = \"https://box.example.com\"\n");

    rig.dot = tieline_testkit::App::new(&rig.server.url, TOKEN);
    assert_eq!(
        (get(&rig.dot, "/v1/messages").await, get(&rig.dot, "/v1/replies").await),
        (json!({ "messages": messages }), json!({ "replies": replies }))
    );
    assert_eq!(each(&rig.pending().await, "claimed_by"), json!(["session", null]));
    assert_eq!(post(&rig.dot, json!({ "text": "Retry", "client_id": "c1" })).await.1["id"], 1);
    assert_eq!((rig.send("New").await, rig.site.ok(&["reply", "4", "Late"]).await), (6, "4\n".into()));

    rig.site.ok(&["token", "rotate"]).await;
    assert_has!(rig.site.ok(&["prune", "--older-than", "0s"]).await, "Removed 2 ");
    let before = (rig.pending().await, rig.site.ok(&["replies"]).await, rig.site.token("token"));
    assert_has!(
        rig.site.ok(&["import", "dotline", ".config/dotline"]).await,
        "Messages: 0. Replies: 0. Claims: 0.",
        "stays revoked"
    );
    assert_eq!((rig.pending().await, rig.site.ok(&["replies"]).await, rig.site.token("token")), before);
}

#[tokio::test]
async fn a_home_comes_over_whole_on_sqlite() {
    a_home_comes_over_whole(Site::default()).await;
}

#[tokio::test]
async fn a_home_comes_over_whole_on_postgres() {
    a_home_comes_over_whole(Site::on_postgres().await).await;
}

#[tokio::test]
async fn a_clash_of_ids_imports_nothing() {
    let rig = MailboxRig::new().await;
    dotline_home(&rig.site);
    rig.send("Already here").await;
    assert_has!(rig.site.refused(&["import", "dotline"]).await, "the id 1", "nothing was imported", "TIELINE_HOME");
    assert_eq!(each(&get(&rig.dot, "/v1/messages").await["messages"], "text"), json!(["Already here"]));
    assert_has!(rig.site.refused(&["import", "dotline", "."]).await, "not a dotline home");
}

#[tokio::test]
async fn a_dotline_home_that_is_not_being_read_is_pointed_out() {
    let mut site = Site::default();
    site.env.retain(|(name, _)| *name != "TIELINE_HOME");
    dotline_home(&site);
    assert_has!(site.run(&["init"]).await.stderr, "tieline import dotline");
    site.ok(&["import", "dotline"]).await;
    assert_eq!(site.run(&["pending"]).await.stderr, "");
    write(&site, ".config/dotline/config.toml", "trust = \"data\"");
    assert_has!(site.run(&["pending"]).await.stderr, "is not read");
}

#[tokio::test]
async fn a_shell_that_is_set_up_for_dotline_reaches_the_imported_mailbox() {
    let mut site = Site::default();
    site.env.retain(|(name, _)| *name != "TIELINE_HOME");
    site.home = site.path(".local/share/tieline");
    dotline_home(&site);
    assert_has!(site.run(&["doctor"]).await.stdout, "tieline import dotline");
    site.ok(&["import", "dotline"]).await;
    let server = site.start(&["serve", "--port", "0"]).await;

    let old = site.path(".config/dotline");
    site.env.push(("DOTLINE_TOKEN_FILE", old.join("token").into()));
    assert_has!(site.ok(&["doctor"]).await, "ok    hub", "The mailbox needs none");
    site.ok(&["token", "rotate"]).await;
    assert_eq!(site.run(&["pending"]).await.stderr, "");

    site.env.push(("DOTLINE_HOME", old.clone().into()));
    site.ok(&["reply", "5", "In the one mailbox"]).await;
    assert_eq!(site.ok(&["wait", "5"]).await, "In the one mailbox\n");
    assert!(!old.join("data").exists());
    server.stop().await;
}
