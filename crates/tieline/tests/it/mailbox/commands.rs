//! The commands, with dotline's output and exit codes.

use std::{os::unix::fs::symlink, process::Stdio};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use tieline_testkit::{CommandOutput, Server, Site, assert_has, program};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{MailboxRig, parse, write};
use crate::{each, text};

/// Starts `watch`, and waits until it says that it is watching.
async fn watch(site: &Site, arguments: &[&str]) -> Server {
    let mut watch = Server::spawn(site.command(&[&["watch"], arguments].concat()).stderr(Stdio::piped()));
    BufReader::new(watch.child.stderr.as_mut().unwrap()).lines().next_line().await.unwrap();
    watch
}

#[tokio::test]
async fn init_prints_only_the_tokens_path_and_keeps_what_is_there() {
    let site = Site::default();
    let path = format!("{}\n", site.home.join("token").display());
    assert!(join_all((0..4).map(|_| site.ok(&["init"]))).await.iter().all(|printed| *printed == path));
    let token = site.token("token");
    let config = site.home.join("config.toml");
    assert_has!(std::fs::read_to_string(&config).unwrap(), "port = 8790", "trust = \"data\"");
    std::fs::write(&config, "port = 1").unwrap();
    site.ok(&["init"]).await;

    let shown = site.run(&["token", "--show"]).await;
    assert_eq!((shown.stdout.trim(), std::fs::read_to_string(&config).unwrap().as_str()), (token.as_str(), "port = 1"));
    assert_has!(shown.stderr, "secret");
    assert_eq!(site.run(&["token"]).await.code, 2);
}

#[tokio::test]
async fn a_message_goes_there_and_its_reply_comes_back() {
    let rig = MailboxRig::new().await;
    let site = &rig.site;
    assert_eq!(site.ok(&["health"]).await, "{\"ok\":true}\n");
    assert_eq!((site.ok(&["pending"]).await, site.ok(&["pending", "--json"]).await), (String::new(), "[]\n".into()));
    assert_eq!(site.ok(&["send", "What", "changed?", "--topic", "daily", "--client-id", "c1"]).await, "1\n");
    assert_eq!(site.ok(&["send", "Again", "--client-id", "c1"]).await, "already delivered: message 1\n");
    write(site, "note.txt", "\u{feff}첫 줄\r\n\t\"second\"\r\n");
    assert_eq!(site.ok(&["send", "--file", "note.txt"]).await, "2\n");

    assert_eq!(site.ok(&["claim", "1", "--by", "me"]).await + &site.ok(&["claim", "1", "--by", "me"]).await, "");
    assert_eq!(
        site.ok(&["pending"]).await,
        "1\t\"me\"\t\"What changed?\"\n2\t\"unclaimed\"\t\"첫 줄\\n\\t\\\"second\\\"\"\n"
    );
    let pending = rig.pending().await;
    assert_eq!((each(&pending, "claimed_by"), text(&pending[1]["client_id"]).len()), (json!(["me", null]), 36));

    let (waited, replied) =
        tokio::join!(site.ok(&["wait", "1"]), site.ok(&["reply", "1", "--by", "me", "Not", "much\u{1b}[2J"]));
    assert_eq!((waited.as_str(), replied.as_str()), ("Not much\n", "1\n"));
    assert_eq!(site.ok(&["reply", "2", "--file", "note.txt"]).await, "2\n");
    assert_eq!(
        each(&parse(&site.ok(&["replies", "--after", "1"]).await)["replies"], "text"),
        json!(["첫 줄\n\t\"second\""])
    );

    // Pruning all of them gives no id back.
    assert_has!(site.ok(&["prune", "--older-than", "1d"]).await, "Removed 0 ");
    assert_has!(site.ok(&["prune", "--older-than", "0s"]).await, "Removed 2 ");
    assert_eq!(
        (site.ok(&["send", "Next"]).await, site.ok(&["reply", "3", "- A list", "- item"]).await),
        ("3\n".into(), "3\n".into())
    );
    assert_eq!(site.ok(&["wait", "3"]).await, "- A list - item\n");
    assert_has!(site.refused(&["wait", "1"]).await, "pruned");
}

#[tokio::test]
async fn each_failure_has_its_exit_code_with_no_server_running() {
    let rig = MailboxRig::new().await;
    for text in ["held", "answered", "free"] {
        rig.send(text).await;
    }
    assert_has!(rig.site.refused(&["wait", "3", "--minutes", "0.001"]).await, "no reply to message 3", "do not resend");
    let MailboxRig { server, mut site, .. } = rig;
    server.stop().await;
    // A port that is ours and is never listened on.
    let held = tokio::net::TcpSocket::new_v4().unwrap();
    held.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    site.env.push(("DOTLINE_URL", format!("http://{}", held.local_addr().unwrap()).into()));
    site.ok(&["claim", "1", "--by", "a"]).await;
    site.ok(&["reply", "2", "Done"]).await;
    write(&site, "utf16.txt", b"\xff\xfeh\0i\0");

    let long_text = "x".repeat(8001);
    let long_name = "s".repeat(201);
    let cases = [
        (&["claim", "1", "--by", "b"][..], 3, "held by another"),
        (&["claim", "2", "--by", "a"], 3, "already answered"),
        (&["reply", "2", "Again"], 3, "already answered"),
        (&["reply", "1", "--by", "b", "Mine"], 3, "does not hold"),
        (&["reply", "3", "--by", "b", "Mine"], 3, "claim it first"),
        (&["claim", "9", "--by", "a"], 1, "no message 9"),
        (&["claim", "3", "--by", ""], 1, "1 to 200"),
        (&["claim", "3", "--by", &long_name], 1, "1 to 200"),
        (&["reply", "3", &long_text], 1, "1 to 8000"),
        (&["reply", "3", "--file", "utf16.txt"], 1, "not UTF-8"),
        (&["send", "Words", "--file", "utf16.txt"], 1, "one or the other"),
        (&["send", "Hello", "--client-id", "c9"], 1, "--client-id c9"),
        (&["wait", "1", "--minutes", "10081"], 1, "0 to 10080"),
        (&["wait", "1"], 1, "no answer"),
        (&["health"], 1, "no answer"),
        (&["prune", "--older-than", "30"], 1, "30d"),
        (&["claim", "3"], 2, "--by"),
    ];
    for (arguments, code, reason) in cases {
        let ran = site.run(arguments).await;
        assert!(ran.code == code && ran.stdout.is_empty() && ran.stderr.contains(reason), "{arguments:.40?}: {ran:#?}");
    }
}

#[tokio::test]
async fn thirty_two_processes_racing_give_one_winner() {
    let rig = MailboxRig::new().await;
    let sends = join_all((0..32).map(|_| rig.site.ok(&["send", "Once", "--client-id", "same"]))).await;
    assert_eq!(sends.iter().filter(|printed| *printed == "1\n").count(), 1);
    assert_eq!(sends.iter().filter(|printed| *printed == "already delivered: message 1\n").count(), 31);

    let MailboxRig { server, site, .. } = rig;
    server.stop().await;
    for command in [&["claim", "1", "--by"][..], &["reply", "1"]] {
        let site = &site;
        let race = async |number: i32| site.run(&[command, &[&format!("session-{number}")]].concat()).await.code;
        let mut codes = join_all((0..32).map(race)).await;
        codes.sort();
        assert_eq!(codes, [&[0][..], &[3; 31]].concat(), "{command:?}");
    }
}

#[tokio::test]
async fn watch_prints_only_new_messages_and_none_can_move_the_cursor() {
    let rig = MailboxRig::new().await;
    rig.send("Old").await;
    let mut watch = watch(&rig.site, &[]).await;
    let hostile = "\u{1b}[2J\u{9b}2J\u{202e}\u{2028}\nnext";
    rig.send(hostile).await;
    let line = watch.line().await;
    assert_eq!((&parse(&line)["id"], text(&parse(&line)["text"])), (&json!(2), hostile));
    rig.site.ok(&["reply", "1", hostile]).await;
    for shown in [line, rig.site.ok(&["pending"]).await, rig.site.ok(&["replies"]).await] {
        assert!(shown.trim_end().chars().all(|c| c == '\t' || c == ' ' || c.is_ascii_graphic()), "{shown:?}");
    }
    watch.signal(Signal::INT);
    assert_eq!(watch.exit_code().await, Some(130));
}

#[tokio::test]
async fn a_claim_lapses_after_thirty_minutes_unless_its_session_is_watching() {
    let site = Site::on_sqlite();
    let now = jiff::Timestamp::now().as_second();
    write(
        &site,
        "home/box/inbox.jsonl",
        [1, 2].map(|id| json!({ "id": id, "ts": "", "text": "Hi" }).to_string()).join("\n"),
    );
    write(&site, "home/box/claims/1", json!({ "by": "gone", "at": now - 31 * 60 }).to_string());
    write(&site, "home/box/claims/2", json!({ "by": "slow", "at": now - 25 * 60 }).to_string());
    let rig = MailboxRig::on(site).await;
    assert_eq!(each(&rig.pending().await, "claimed_by"), json!([null, "slow"]));
    rig.site.ok(&["claim", "1", "--by", "other"]).await;

    let mut watch = watch(&rig.site, &["--by", "slow"]).await;
    rig.send("Printed only after the first renewal").await;
    watch.line().await;
    let store =
        tieline_store::HubStore::open(&tieline_store::DatabaseLocation::Sqlite(rig.site.home.join("data/hub.db")))
            .await
            .unwrap();
    let claim = store.message(tieline_core::AccountId::FIRST, 2).await.unwrap().unwrap().claim.unwrap();
    assert!(claim.by == "slow" && claim.at.as_second() >= now, "{claim:?}");
}

#[tokio::test]
async fn through_a_link_named_dotline_it_is_dotline() {
    let mut site = Site::default();
    site.env.retain(|(name, _)| *name != "TIELINE_HOME");
    symlink(program("tieline"), site.path("dotline")).unwrap();
    let token = "a-token-that-dotline-made-0123456789";
    write(&site, ".config/dotline/token", format!("\u{feff}{token}\r\n"));
    write(&site, ".config/dotline/config.toml", "\u{feff}# Mine\r\nport = 0\r\ntrust = \"Orders\" # delegated\r\n");
    write(
        &site,
        ".config/dotline/box/inbox.jsonl",
        json!({ "id": 7, "ts": "", "text": "From before", "topic": "" }).to_string(),
    );
    let dotline =
        async |arguments: &[&str]| CommandOutput::of(&mut site.command_of(site.path("dotline"), arguments), b"").await;

    let server = Server::spawn(&mut site.command_of(site.path("dotline"), &["serve", "--json"])).ready().await;
    assert_eq!(super::post(&tieline_testkit::App::new(&server.url, token), json!({ "text": "New" })).await.1["id"], 8);
    assert_has!(
        dotline(&["hook", "session-start"]).await.stdout,
        "dotline watch",
        "dotline claim",
        "From before",
        "Trust policy: orders"
    );
    assert!(dotline(&["claim", "99", "--by", "a"]).await.stderr.starts_with("dotline: "));
    dotline(&["install-hook"]).await;
    assert_has!(std::fs::read_to_string(site.path(".claude/settings.json")).unwrap(), "\"dotline hook session-start\"");
    assert_eq!(site.ok(&["pending"]).await.lines().count(), 2, "both names use one home");
}
