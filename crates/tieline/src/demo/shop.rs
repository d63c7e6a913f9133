//! The scripted worker's part in `tieline demo --computer`. It uses the same tools as a real one.
//!
//! It opens the checkout page at a phone's width, has the person look, fixes the page, and attaches both pictures.

use std::{fs, process::Stdio};

use agent_client_protocol::v1::schema::McpServer;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

pub const PAGE: &str = "index.html";

/// Plays one turn. `servers` are tieline's own tools, and then the computer's. Returns what the worker says.
pub async fn turn(prompt: &str, servers: &[McpServer]) -> Result<&'static str> {
    let [tieline_tools, computer] = servers else { bail!("the task has no computer") };
    let is_answered = prompt.contains("The user's answer");
    if is_answered {
        fs::write(PAGE, fs::read_to_string(PAGE)?.replace(" width: 720px", " max-width: 720px"))?;
    }
    let run = json!({ "action": "run", "cwd": "workspace", "name": "web" });
    let url = call(computer, "shell", run).await?["structuredContent"]["url"].take();
    call(computer, "browser", json!({ "action": "navigate", "url": url })).await?;
    call(computer, "browser", json!({ "action": "resize", "size": [390, 560] })).await?;
    if is_answered {
        call(tieline_tools, "attach", json!({ "caption": "After: the form fits, and Pay is in view" })).await?;
        return Ok("The form had a fixed width of 720 pixels. That is now only its greatest width.");
    }
    call(tieline_tools, "attach", json!({ "caption": "Before: Pay is off the screen" })).await?;
    let text = "The checkout page is open at a phone's width. Try it before I change it, and then hand back.";
    call(computer, "state", json!({ "action": "ask_person", "text": text })).await?;
    Ok("I can see the fault, and have asked you to look.")
}

/// Starts an MCP server for one call.
async fn call(server: &McpServer, tool: &str, arguments: Value) -> Result<Value> {
    let McpServer::Stdio(server) = server else { bail!("tieline's tools are on standard input and output") };
    let mut command = Command::new(&server.command);
    command
        .args(&server.args)
        .envs(server.env.iter().map(|variable| (&variable.name, &variable.value)))
        .kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "demo", "version": "1" } });
    let messages = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": { "name": tool, "arguments": arguments } }),
    ];
    child
        .stdin
        .as_mut()
        .expect("piped")
        .write_all(messages.map(|message| format!("{message}\n")).concat().as_bytes())
        .await?;
    let mut lines = BufReader::new(child.stdout.take().expect("piped")).lines();
    lines.next_line().await?;
    let result =
        serde_json::from_str::<Value>(&lines.next_line().await?.context("the tools stopped")?)?["result"].take();
    ensure!(result["isError"] == false, "{tool} failed: {}", result["content"][0]["text"]);
    Ok(result)
}
