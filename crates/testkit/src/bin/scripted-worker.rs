//! A worker for tests. It speaks the Agent Client Protocol by hand, and does what the lines of its prompt say:
//!
//! | Line | It |
//! |---|---|
//! | `@sh COMMAND` | runs the command in its folder |
//! | `@run COMMAND` | runs it as a tool call, which has its output, and says that too |
//! | `@stream COMMAND` | runs it as a tool call, whose output is sent as it comes |
//! | `@say WORDS` | says the words |
//! | `@recite COMMAND` | says what the command prints, as it comes |
//! | `@ask QUESTION\|OPTION\|…`, `@withdraw` | calls that tool |
//! | `@tool NAME JSON` | calls one of tieline's tools or its computer's, and says the text of the result |
//! | `@permit COMMAND` | asks permission, and runs the command if it gets it |
//! | `@update JSON` | sends that session update |
//! | `@call METHOD JSON` | sends that request, and says the result |
//! | `@stop REASON`, `@error WORDS`, `@exit CODE` | ends its turn so, or exits |
//!
//! It then does the lines of `$SITE/script`, or of the file in `$SITE` that `--script=NAME` names, if there is one.
//! When its work comes back it runs `fix.sh`, if there is one. All that it is sent goes to `$SITE/TASK.log`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::Mutex,
};

use serde_json::{Value, json};

fn flag(name: &str) -> Option<String> {
    std::env::args().find_map(|argument| argument.strip_prefix(name).map(|value| value.trim_start_matches('=').into()))
}

fn send(to: &mut impl Write, mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    to.write_all(format!("{message}\n").as_bytes()).and_then(|()| to.flush()).unwrap_or_else(|_| std::process::exit(0));
}

fn receive(from: &mut impl BufRead) -> Value {
    let mut line = String::new();
    from.read_line(&mut line).unwrap();
    serde_json::from_str(&line).unwrap_or_else(|_| std::process::exit(0))
}

/// Returns the name of the task whose folder this is. A ready folder has none until a task takes it.
fn task() -> Option<String> {
    let folder = std::env::current_dir().unwrap();
    let Some(ready) = folder.ancestors().find(|above| above.parent().is_some_and(|parent| parent.ends_with("ready")))
    else {
        let named = folder.iter().filter_map(|name| name.to_str()).rfind(|name| name.starts_with("T-"));
        return Some(named.unwrap_or("no-task").into());
    };
    let link = std::fs::read_to_string(ready.join(".git")).ok()?;
    let branches = std::fs::read_dir(Path::new(link.strip_prefix("gitdir: ")?.trim_end()).join("refs/heads/tieline"));
    branches.ok()?.flatten().next()?.file_name().into_string().ok()
}

fn log(line: &str) {
    static UNWRITTEN: Mutex<String> = Mutex::new(String::new());
    let Ok(site) = std::env::var("SITE") else { return };
    let append = |name: &str, text: &str| {
        let mut file = File::options().create(true).append(true).open(format!("{site}/{name}.log")).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    };
    let mut unwritten = UNWRITTEN.lock().unwrap();
    let line = format!("{}\n", json!(line));
    let has_waited = !unwritten.is_empty();
    unwritten.push_str(&line);
    match task() {
        Some(task) => {
            if has_waited {
                append("taken-while-ready", &format!("{}\n", json!(task)));
            }
            append(&task, &std::mem::take(&mut *unwritten));
        }
        None => append("ready", &line),
    }
}

fn say(words: &str) {
    send_update(json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": words } }));
}

fn send_update(update: Value) {
    send(&mut io::stdout(), json!({ "method": "session/update", "params": { "sessionId": "s", "update": update } }));
}

fn shell(line: &str) {
    Command::new("sh").args(["-c", line]).stdin(Stdio::null()).stdout(io::stderr()).status().unwrap();
}

fn run_as_tool(line: &str) {
    let ran = Command::new("sh").args(["-c", &format!("exec 2>&1; {line}")]).stdin(Stdio::null()).output().unwrap();
    let output = String::from_utf8_lossy(&ran.stdout);
    let status = if ran.status.success() { "completed" } else { "failed" };
    send_update(json!({
        "sessionUpdate": "tool_call", "toolCallId": "1", "title": "A command", "kind": "execute", "status": status,
        "rawOutput": { "output": output },
    }));
    say(&output);
}

/// Runs a command, and passes on each piece of its output as it comes. Returns its exit code.
fn follow_output(line: &str, pass_on: impl Fn(&str)) -> Option<i32> {
    let mut child = Command::new("sh").args(["-c", line]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    while let piece @ [_, ..] = output.fill_buf().unwrap() {
        let length = piece.len();
        pass_on(&String::from_utf8_lossy(piece));
        output.consume(length);
    }
    child.wait().unwrap().code()
}

fn stream_as_tool(line: &str) {
    let id = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos().to_string();
    let update = |meta: Value, status: Option<&str>| {
        send_update(json!({ "sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, "_meta": meta }));
    };
    send_update(json!({
        "sessionUpdate": "tool_call", "toolCallId": id, "title": "A command", "kind": "execute", "status": "in_progress",
    }));
    let code = follow_output(line, |data| update(json!({ "terminal_output_delta": { "data": data } }), None));
    update(
        json!({ "terminal_exit": { "exit_code": code } }),
        Some(if code == Some(0) { "completed" } else { "failed" }),
    );
}

/// The session's config options for `--models=A,B`. Only the first model has the effort `high`.
fn model_options(current: Option<&str>) -> Vec<Value> {
    let Some(models) = flag("--models") else { return Vec::new() };
    let models: Vec<_> = models.split(',').collect();
    let current = current.filter(|current| models.contains(current)).unwrap_or(models[0]);
    let option = |category: &str, current: &str, values: &[&str]| {
        let options: Vec<_> = values.iter().map(|value| json!({ "value": value, "name": value })).collect();
        json!({
            "id": category, "name": category, "category": category, "type": "select", "currentValue": current,
            "options": options,
        })
    };
    let efforts = if current == models[0] { &["low", "high"][..] } else { &["low"] };
    vec![option("model", current, &models), option("thought_level", "low", efforts)]
}

fn call(method: &str, mut params: Value) -> Value {
    params["sessionId"] = "s".into();
    send(&mut io::stdout(), json!({ "id": "call", "method": method, "params": params }));
    // A cancellation is passed over, so the turn runs to its end.
    let mut response =
        std::iter::repeat_with(|| receive(&mut io::stdin().lock())).find(|message| message["id"] == "call").unwrap();
    if response["error"].is_null() { response["result"].take() } else { response["error"].take() }
}

/// Asks permission for a command, and runs it if that is given. Returns whether it was allowed.
fn permit(command: &str) -> bool {
    let option = |kind: &str| json!({ "optionId": kind, "name": kind, "kind": kind });
    let params = json!({
        "toolCall": { "toolCallId": "1", "title": command, "kind": "execute", "rawInput": { "command": command } },
        "options": [option("allow_always"), option("allow_once"), option("reject_once")],
    });
    let picked = call("session/request_permission", params)["outcome"]["optionId"].take();
    say(picked.as_str().unwrap_or("cancelled"));
    let allowed = picked == "allow_once";
    if allowed {
        shell(command);
    }
    allowed
}

/// The MCP server that tieline gave the session.
struct McpClient(Child, BufReader<ChildStdout>);

impl McpClient {
    fn start(server: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let mut command = Command::new(text(&server["command"]));
        command.args(server["args"].as_array().unwrap().iter().map(text));
        command.envs(
            server["env"]
                .as_array()
                .unwrap()
                .iter()
                .map(|variable| (text(&variable["name"]), text(&variable["value"]))),
        );
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut tools = Self(child, output);
        let client = json!({ "name": "scripted-worker", "version": "1" });
        tools.request(
            "initialize",
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
        );
        send(tools.0.stdin.as_mut().unwrap(), json!({ "method": "notifications/initialized" }));
        tools
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        send(self.0.stdin.as_mut().unwrap(), json!({ "id": 1, "method": method, "params": params }));
        receive(&mut self.1)["result"].take()
    }
}

#[derive(Default)]
struct ScriptedWorker {
    servers: Value,
    tools: [Option<McpClient>; 2],
}

impl ScriptedWorker {
    fn try_tool(&mut self, name: &str, arguments: impl FnOnce() -> Value) -> Value {
        let server = usize::from(!["ask", "withdraw", "attach", "commit_message"].contains(&name));
        let tools = self.tools[server].get_or_insert_with(|| McpClient::start(&self.servers[server]));
        tools.request("tools/call", json!({ "name": name, "arguments": arguments() }))
    }

    fn tool(&mut self, name: &str, arguments: impl FnOnce() -> Value) {
        let result = self.try_tool(name, arguments);
        assert_ne!(result["isError"], true, "{result}");
    }

    /// Returns the stop reason, or the words of an error.
    fn turn(&mut self, prompt: &str) -> Result<String, String> {
        let prompt = prompt.rsplit("</earlier>").next().unwrap();
        if ["The check failed", "cannot be committed", "gets only your commit"]
            .iter()
            .any(|words| prompt.contains(words))
        {
            shell("test ! -f fix.sh || sh fix.sh");
        }
        if let Some((_, rest)) =
            prompt.split_once("You asked permission for:\n\n").filter(|_| prompt.contains("It was allowed"))
        {
            permit(rest.lines().next().unwrap());
        }
        let script =
            Path::new(&std::env::var("SITE").unwrap_or_default()).join(flag("--script").unwrap_or("script".into()));
        let script = std::fs::read_to_string(script).unwrap_or_default();
        for line in prompt.lines().chain(script.lines()).filter_map(|line| line.strip_prefix('@')) {
            match line.split_once(' ').unwrap_or((line, "")) {
                ("sh", command) => shell(command),
                ("run", command) => run_as_tool(command),
                ("stream", command) => stream_as_tool(command),
                ("say", words) => say(words),
                ("recite", command) => _ = follow_output(command, say),
                ("update", update) => send_update(serde_json::from_str(update).unwrap()),
                ("ask", rest) => self.tool("ask", || {
                    // The benchmark reads when the question left from the question itself.
                    let rest = rest.replace("{now}", &std::time::UNIX_EPOCH.elapsed().unwrap().as_micros().to_string());
                    let mut parts = rest.split('|');
                    json!({ "question": parts.next(), "options": parts.collect::<Vec<_>>() })
                }),
                ("tool", rest) => {
                    let (name, arguments) = rest.split_once(' ').unwrap();
                    let result = self.try_tool(name, || serde_json::from_str(arguments).unwrap());
                    say(&format!("{}\n", result["content"][0]["text"].as_str().unwrap_or("A picture.")));
                }
                ("withdraw", _) => self.tool("withdraw", || json!({})),
                ("permit", command) if !permit(command) && flag("--stop-on-denial").is_some() => {
                    return Ok("cancelled".into());
                }
                ("call", rest) => {
                    let (method, params) = rest.split_once(' ').unwrap();
                    say(&call(method, serde_json::from_str(params).unwrap()).to_string());
                }
                ("stop", reason) => return Ok(reason.into()),
                ("error", words) => return Err(words.into()),
                ("exit", code) => std::process::exit(code.parse().unwrap()),
                _ => {}
            }
        }
        Ok("end_turn".into())
    }

    fn handle(&mut self, method: &str, params: &Value) -> Result<Value, Value> {
        let error = |code: i32, words: &str| json!({ "code": code, "message": words });
        if let Some((_, code)) =
            flag("--fail").as_ref().and_then(|fail| fail.split_once(':')).filter(|(failing, _)| *failing == method)
        {
            return Err(error(code.parse().unwrap(), "The script says no"));
        }
        let ids = flag("--modes").unwrap_or("auto,acceptEdits,plan".into());
        let modes: Vec<_> = ids.split_terminator(',').map(|id| json!({ "id": id, "value": id, "name": id })).collect();
        Ok(match method {
            "initialize" => {
                json!({ "protocolVersion": 1, "agentCapabilities": { "loadSession": flag("--no-load").is_none() } })
            }
            "session/new" | "session/load" => {
                log(&method["session/".len()..]);
                self.servers = params["mcpServers"].clone();
                if method == "session/load" {
                    say("A replay of the history.");
                    return Ok(json!({}));
                }
                match modes.first() {
                    None => json!({ "sessionId": "s" }),
                    Some(first) if flag("--mode-option").is_some() => json!({ "sessionId": "s", "configOptions": [{
                        "id": "m", "name": "Mode", "category": "mode", "type": "select", "currentValue": first["id"], "options": modes,
                    }] }),
                    Some(first) => {
                        let modes = json!({ "currentModeId": first["id"], "availableModes": modes });
                        json!({ "sessionId": "s", "modes": modes, "configOptions": model_options(None) })
                    }
                }
            }
            "session/set_mode" | "session/set_config_option" => {
                log(&format!("mode {}", params["modeId"].as_str().or(params["value"].as_str()).unwrap()));
                json!({ "configOptions": model_options(params["value"].as_str()) })
            }
            "session/prompt" => {
                let prompt = params["prompt"][0]["text"].as_str().unwrap();
                log(prompt);
                json!({ "stopReason": self.turn(prompt).map_err(|words| error(-32603, &words))? })
            }
            _ => return Err(error(-32601, "Method not found")),
        })
    }
}

fn main() {
    if let Some(banner) = flag("--banner") {
        println!("{banner}");
    }
    let mut worker = ScriptedWorker::default();
    loop {
        let request = receive(&mut io::stdin().lock());
        let Some(method) = request["method"].as_str() else { continue };
        let Some(id) = request.get("id") else { continue };
        let response = match worker.handle(method, &request["params"]) {
            Ok(result) => json!({ "id": id, "result": result }),
            Err(error) => json!({ "id": id, "error": error }),
        };
        send(&mut io::stdout(), response);
    }
}
