//! The computer, beside `xdotool` and `scrot` on the same display and the same GTK app, in turns.

use std::time::Duration;

use serde_json::{Value, json};
use tieline_testkit::{App, CommandOutput, Server, Site, program};

use crate::{Samples, report, resident_megabytes, site};

const TOKEN: &str = "the-benchmarks-own-token";
const FORM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../e2e/support/form.py");

async fn start(site: &Site) -> Server {
    let mut command = site.command_of(program("tieline-computer"), &[]);
    command.envs([("TIELINE_COMPUTER_TOKEN", TOKEN), ("TIELINE_COMPUTER_ADDR", "127.0.0.1:0")]);
    Server::spawn(command.env("TIELINE_COMPUTER_HOME", &site.home)).ready().await
}

/// A call's text.
async fn call(app: &App, tool: &str, arguments: Value) -> String {
    let result = app.rpc("tools/call", json!({ "name": tool, "arguments": arguments })).await.unwrap()["result"].take();
    assert_eq!(result["isError"], false, "{result}");
    result["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str()).collect()
}

pub async fn run() {
    let mut site = site();
    let mut starts = Samples::default();
    for _ in 0..5 {
        starts.time(start(&site)).await.stop().await;
    }
    report("start to healthy, p50", starts.percentile(50), "ms", Some(1500.0));

    let server = start(&site).await;
    let app = App::new(&server.url, TOKEN);
    let display: Value =
        serde_json::from_str(&call(&app, "shell", json!({ "command": "echo $DISPLAY $XAUTHORITY" })).await).unwrap();
    let display = display["stdout"].as_str().unwrap().split_whitespace();
    site.env.extend(["DISPLAY", "XAUTHORITY"].into_iter().zip(display.map(Into::into)));
    let peer =
        async |line: &str| assert_eq!(CommandOutput::of(&mut site.command_of("sh", &["-c", line]), b"").await.code, 0);
    let state = || serde_json::from_slice::<Value>(&std::fs::read(site.home.join("state")).unwrap()).unwrap();

    call(&app, "shell", json!({ "action": "launch", "command": "/usr/bin/python3", "args": [FORM, "state", "Form"] }))
        .await;
    call(&app, "wait", json!({ "text": "Not saved" })).await;
    call(&app, "windows", json!({ "action": "maximize", "window_id": "Form" })).await;
    let tree = call(&app, "capture", json!({})).await;
    let line = |name: &str| tree.lines().find(|line| line.contains(&format!("{name:?} ["))).unwrap();
    let notes = line("Notes").split(['[', ']']).nth(1).unwrap();
    let y = line("Save").rsplit([',', ' ']).nth(1).unwrap().parse::<i32>().unwrap() + 10;
    let save = json!({ "action": "click", "x": 960, "y": y });

    // A page of text, so that the picture is not mostly blank.
    let text: String =
        "The quick brown fox, 1 of 2 (really!), jumps over the lazy dog. ".chars().cycle().take(500).collect();
    call(&app, "input", json!({ "action": "fill", "ref": notes, "text": format!("{}\n", &text[..250]).repeat(45) }))
        .await;
    let mut captures = <[Samples; 2]>::default();
    let mut clicks = <[Samples; 2]>::default();
    let mut typing = <[Samples; 2]>::default();
    // This pause waits for nothing: it keeps one side's aftermath out of the other's time.
    let pause = || tokio::time::sleep(Duration::from_millis(450));
    for _ in 0..20 {
        clicks[1].time(peer(&format!("xdotool mousemove 960 {y} click 1 && scrot --overwrite shot.png"))).await;
        pause().await;
        // The peer's click changed the screen, so the widgets are read afresh.
        captures[0].time(call(&app, "capture", json!({}))).await;
        captures[1].time(peer("scrot --overwrite shot.png")).await;
        clicks[0]
            .time(async { (call(&app, "input", save.clone()).await, call(&app, "capture", json!({})).await) })
            .await;
        pause().await;
    }
    assert_eq!(state()["clicks"], 40);
    for round in 0..6 {
        call(&app, "input", json!({ "action": "fill", "ref": notes, "text": "" })).await;
        call(&app, "input", json!({ "action": "click", "ref": notes })).await;
        match round % 2 {
            0 => drop(typing[0].time(call(&app, "input", json!({ "action": "type", "text": text }))).await),
            _ => typing[1].time(peer(&format!("xdotool type '{text}'"))).await,
        }
        call(&app, "input", save.clone()).await;
        assert_eq!(state()["notes"], text);
    }

    for (what, [ours, theirs], goal) in [
        ("a capture", &mut captures, 0.5),
        ("a click and a capture", &mut clicks, 0.5),
        ("typing 500 characters", &mut typing, 0.1),
    ] {
        report(&format!("{what}, p50"), ours.percentile(50), "ms", None);
        report(&format!("{what} with xdotool and scrot, p50"), theirs.percentile(50), "ms", None);
        report(&format!("{what}, as a share of theirs"), ours.percentile(50) / theirs.percentile(50), "×", Some(goal));
    }
    report("the computer's own memory afterwards", resident_megabytes(server.pid()), "MB", Some(40.0));
    server.stop().await;
}
