//! The tools. Their actions and arguments are Hotline Computer's, with additions.

mod browser;
mod capture;
mod files;
mod input;
mod runs;
mod shell;
mod state;
mod wait;
mod windows;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Computer, lease::InputGate, secrets::redact::Redactor};

/// MCP clients commonly give a tool a minute. Longer work is a job.
const LONGEST_WAIT: Duration = Duration::from_secs(50);

pub struct ComputerCall {
    pub computer: Arc<Computer>,
    /// Who is calling, for leases.
    pub holder: String,
    /// The gate as it was when the call began.
    pub gate: InputGate,
}

pub fn list() -> Vec<Tool> {
    vec![
        describe::<capture::CaptureArguments>("capture", capture::DESCRIPTION, true),
        describe::<input::InputArguments>("input", input::DESCRIPTION, false),
        describe::<browser::BrowserArguments>("browser", browser::DESCRIPTION, false),
        describe::<shell::ShellArguments>("shell", shell::DESCRIPTION, false),
        describe::<files::FilesArguments>("files", files::DESCRIPTION, false),
        describe::<windows::WindowsArguments>("windows", windows::DESCRIPTION, false),
        describe::<wait::WaitArguments>("wait", wait::DESCRIPTION, true),
        describe::<state::StateArguments>("state", state::DESCRIPTION, false),
    ]
}

fn describe<T: JsonSchema>(name: &'static str, description: &'static str, only_reads: bool) -> Tool {
    let mut settings = SchemaSettings::default().with_transform(RecursiveTransform(|schema: &mut Schema| {
        schema.remove("format");
        if let Some(kind) = schema.get_mut("type").filter(|kind| kind[1] == "null") {
            *kind = kind[0].take();
        }
    }));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>().as_object().cloned().unwrap_or_default();
    // The title would otherwise be the name of the Rust type, which is no part of the tool's interface.
    schema.insert("title".into(), "Arguments".into());
    Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(only_reads))
}

impl ComputerCall {
    pub async fn run(self, tool: &str, arguments: JsonObject) -> Result<CallToolResult> {
        match tool {
            "capture" => capture::run(&self, parse(arguments)?).await,
            "input" => input::run(&self, parse(arguments)?).await,
            "browser" => browser::run(&self, parse(arguments)?).await,
            "shell" => shell::run(&self, parse(arguments)?).await,
            "files" => files::run(&self, parse(arguments)?).await,
            "windows" => windows::run(&self, parse(arguments)?).await,
            "wait" => wait::run(&self, parse(arguments)?).await,
            "state" => state::run(&self, parse(arguments)?).await,
            _ => bail!("this computer has no tool {tool:?}"),
        }
    }

    /// Refuses a call that is about to change something while a person or another holder has control.
    fn check_may_change(&self) -> Result<()> {
        ensure!(
            self.gate.check().is_ok(),
            "a person has taken control in the viewer, so nothing was changed. Reading still works. Control returns \
             when they give it back or rest for ten seconds; `state wait_person` waits for that"
        );
        self.computer.lease.check(&self.holder)
    }
}

/// Takes the secrets out of all that a result says.
pub fn redact(redactor: &Redactor, result: &mut CallToolResult) {
    if let Some(value) = &mut result.structured_content {
        redactor.value(value);
    }
    for block in &mut result.content {
        if let ContentBlock::Text(block) = block {
            // In JSON only the strings are redacted, since digits in a number could pass for a one-time code, and
            // redacting them would break the JSON.
            match serde_json::from_str::<Value>(&block.text).ok().filter(|_| result.structured_content.is_some()) {
                Some(mut value) => {
                    redactor.value(&mut value);
                    block.text = value.to_string();
                }
                None => redactor.text(&mut block.text),
            }
        }
    }
}

/// Parses a tool's arguments. Null means "not given", and so does the empty string, except in `text` and `content`.
fn parse<T: DeserializeOwned>(mut arguments: JsonObject) -> Result<T> {
    arguments.retain(|name, value| !value.is_null() && (value != "" || name == "text" || name == "content"));
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|error| anyhow!("{:.600}", error.to_string()))
}

fn text(content: impl Into<String>) -> Result<CallToolResult> {
    Ok(CallToolResult::success(vec![ContentBlock::text(content)]))
}

fn data(value: impl Serialize) -> Result<CallToolResult> {
    let value = json!(value);
    let mut result = text(value.to_string())?;
    result.structured_content = Some(if value.is_object() { value } else { json!({ "items": value }) });
    Ok(result)
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.clamp(0.0, 1e9))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_interface_crate_lists_these_tools() {
        let listed = format!("{:#}\n", serde_json::json!(super::list()));
        if std::env::var_os("INSTA_UPDATE").is_some() {
            return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/../computer-interface/tools.json"), listed)
                .unwrap();
        }
        assert!(
            listed == tieline_computer_interface::TOOLS,
            "tools.json is out of date; run this test with INSTA_UPDATE=always"
        );
    }
}
