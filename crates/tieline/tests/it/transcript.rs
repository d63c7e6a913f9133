//! A task's text as it is written, for an app and for `host watch`.

use std::process::Stdio;

use serde_json::{Value, json};
use tieline_testkit::{assert_has, within};
use tokio::io::AsyncReadExt;

use crate::{Rig, list, text};

const WAIT: &str = "cat \"$SITE/go\" > /dev/null";

/// Reads on from `cursor` until the live text has these words. Returns all the live text that came.
async fn read_until(rig: &Rig, cursor: &mut Value, words: &str) -> String {
    let mut seen = String::new();
    let reading = async {
        while !seen.contains(words) {
            let mut page = rig.app.call("host_watch", json!({ "task": "T-001", "cursor": cursor, "wait": 20 })).await;
            assert!(page.to_string().len() < 25_000);
            seen.extend(list(&page["live"]).iter().map(|piece| text(&piece["text"])));
            *cursor = page["cursor"].take();
        }
    };
    within(words, reading).await;
    seen
}

#[tokio::test]
async fn an_app_reads_the_setup_the_worker_and_the_check_while_they_run_and_no_secret_in_pieces() {
    let mut rig = Rig::new(&["--check", &format!("echo testing; {WAIT}")]).await;
    rig.site.pipe("go").await;
    let key = "printf 'The key is sk-an'; cat \"$SITE/go\" > /dev/null; printf 't-api03-%s' AbCd EfGh IjKl MnOp; echo ' as it was'";
    rig.app
        .request(&format!(
            "@recite {key}; cat \"$SITE/go2\" > /dev/null\n@stream touch a; seq 400000; cat \"$SITE/go3\""
        ))
        .await;
    for pipe in ["go2", "go3"] {
        rig.site.pipe(pipe).await;
    }
    let mut cursor = Value::Null;
    let start = read_until(&rig, &mut cursor, "The key is").await;
    rig.site.release("go").await;
    assert_eq!(start + &read_until(&rig, &mut cursor, "as it was\n").await, "The key is [masked] as it was\n");
    rig.site.release("go2").await;
    read_until(&rig, &mut cursor, "399999\n400000\n").await;
    rig.site.release("go3").await;
    read_until(&rig, &mut cursor, "testing\n").await;
    rig.site.release("go").await;
    rig.app.next("T-001", "completed").await;

    rig.allow(&["--setup", &format!("echo installing; {WAIT}")]).await;
    rig.app.followup("T-001", "Again").await;
    read_until(&rig, &mut cursor, "installing\n").await;
}

#[tokio::test]
async fn watch_shows_text_as_it_comes_and_each_line_once_and_folds_long_output() {
    let rig = Rig::new(&["--check", "echo checked-$((6 * 7))"]).await;
    for pipe in ["go", "go2"] {
        rig.site.pipe(pipe).await;
    }
    let thought = json!({ "sessionUpdate": "agent_thought_chunk", "content": { "type": "text", "text": "Hmm." } });
    // The lines are in a file, so that the request does not show them.
    let script = format!(
        "@update {thought}\n@recite printf 'I will look'; {WAIT}; echo ' at it.'\n\
         @stream touch a; seq 1000; cat \"$SITE/go2\" > /dev/null; echo last; exit 3\n@say Done."
    );
    crate::write(&rig.site, "script", script);
    rig.app.request("Work").await;
    let mut watch = rig.site.command(&["host", "watch", "T-001"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = watch.stdout.take().unwrap();
    let mut shown = Vec::new();
    for (words, pipe) in [("| I will look", "go"), ("| 1000\n", "go2")] {
        while !String::from_utf8_lossy(&shown).contains(words) {
            assert_ne!(within(words, output.read_buf(&mut shown)).await.unwrap(), 0);
        }
        rig.site.release(pipe).await;
    }
    within("the end", output.read_to_end(&mut shown)).await.unwrap();
    assert!(watch.wait().await.unwrap().success());

    let afterwards = rig.site.ok(&["host", "watch", "T-001"]).await;
    for shown in [String::from_utf8(shown).unwrap(), afterwards] {
        for line in [
            "| Hmm.",
            "| I will look at it.",
            "tool: A command",
            "| 10",
            "| 1000",
            "| last",
            "exit code 3",
            "| Done.",
            "| checked-42",
        ] {
            assert_eq!(shown.matches(&format!("{line}\n")).count(), 1, "{line} in:\n{shown}");
        }
        assert!(shown.contains("more lines") && shown.lines().count() < 60, "{shown}");
    }
    assert_has!(rig.site.ok(&["host", "watch", "T-001", "--full"]).await, "| 500\n  | 501\n");
}

#[tokio::test]
async fn a_stop_keeps_what_was_being_written() {
    let mut rig = Rig::new(&[]).await;
    rig.app.request("@stream expr 6 '*' 7; sleep 600").await;
    read_until(&rig, &mut Value::Null, "42\n").await;
    rig.app.call("host_stop", json!({ "task": "T-001" })).await;
    let ended = rig.app.hear("the call's end", |update| update["tool"]["status"] == "failed").await;
    assert_eq!(ended["tool"]["output"], "42");
}
