//! What each known agent does outside the protocol, turned into [`AgentSignal`]s that mean the same for all of them.

mod claude;
pub(super) mod claude_launcher;
mod codex;
mod gemini;
mod opencode;
mod other;
mod qwen;

use std::{collections::BTreeMap, path::Path, time::Duration};

use agent_client_protocol::v1::schema::{ContentBlock, SessionUpdate, ToolCall, ToolCallUpdate, ToolKind};
use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tieline_core::Name;

use super::{home::AgentHome, model_error::ModelError, sign_in::SignInFile};
use crate::policy::Rules;

/// The program of Claude Code's adapter, which runs Claude Code itself when it is given `--cli`.
pub(super) const CLAUDE_ADAPTER: &str = "claude-agent-acp";
/// Claude Code and Codex ask their model to name a conversation that has no title, and tieline never shows that name.
const SESSION_TITLE: &str = "A tieline task";

/// The agents whose ways tieline knows.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum AgentFamily {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Qwen,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AgentSignal {
    /// The agent sent a piece of a message to the user.
    Said(String),
    Thought,
    CalledTool,
    /// A call to the model failed, and the agent is about to try it again.
    Retrying {
        model_error: ModelError,
        delay: Option<Duration>,
    },
    /// The turn has failed, whatever its ending will say. The next message, if any, says why.
    Failing,
    UsageLimitEnds(Timestamp),
    /// All the commands that run in the background now, by id.
    BackgroundCommands(BTreeMap<String, String>),
    CommandStarted {
        id: String,
        title: String,
    },
    CommandEnded {
        id: String,
    },
    /// Whether the agent is in a turn, which it can also begin by itself.
    Busy(bool),
}

impl AgentFamily {
    /// Recognises an agent by the worker's name, and otherwise by the program or package that its command names.
    pub fn of(name: &Name, command: &[String]) -> Self {
        let programs = command.iter().filter_map(|word| Path::new(word).file_name()?.to_str());
        let named = |word: &str| {
            let stem = word.split(['-', '@', '.']).next();
            <Self as strum::VariantArray>::VARIANTS.iter().copied().find(|family| Some(family.into()) == stem)
        };
        [name.as_str()].into_iter().chain(programs).find_map(named).unwrap_or(Self::Other)
    }

    /// Returns the variables that make the agent report what it would otherwise keep to itself, and make no calls that
    /// nobody would see.
    pub fn variables(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Claude => claude::VARIABLES,
            Self::Opencode => opencode::VARIABLES,
            Self::Qwen => qwen::VARIABLES,
            _ => &[],
        }
    }

    /// Returns the variables for the agent's terminal program, which shows the owner its retries by itself.
    pub fn variables_in_a_terminal(self) -> &'static [(&'static str, &'static str)] {
        if self == Self::Claude { &[claude::NO_CONNECTORS] } else { &[] }
    }

    /// Returns the arguments with which the agent's terminal program takes up a session.
    pub fn arguments_to_resume(self, session: &str, folder: &Path, rules: &Rules) -> Vec<String> {
        match self {
            Self::Claude => claude::arguments_to_resume(session, rules),
            Self::Qwen | Self::Other => vec!["--resume".into(), session.into()],
            Self::Codex => codex::arguments_to_resume(session, folder, rules),
            Self::Gemini => vec!["--skip-trust".into(), "--resume".into(), session.into()],
            Self::Opencode => vec!["--session".into(), session.into()],
        }
    }

    /// Gives a sandboxed agent its settings, its sign-in and the way to its model.
    pub fn populate_home(self, home: &mut AgentHome<'_>, worker: &Name) -> Result<()> {
        match self {
            Self::Claude => claude::populate_home(home),
            Self::Codex => codex::populate_home(home),
            Self::Gemini => gemini::populate_home(home),
            Self::Opencode => opencode::populate_home(home),
            Self::Qwen => qwen::populate_home(home),
            Self::Other => other::populate_home(home, worker),
        }
    }

    /// Returns the agent's mode for working unasked inside tieline's sandbox, if that is not its usual one.
    pub fn mode_in_a_sandbox(self) -> Option<&'static str> {
        (self == Self::Codex).then_some(codex::MODE_IN_A_SANDBOX)
    }

    /// Returns the `_meta` of a request that opens a session.
    pub fn session_meta(self) -> Option<Map<String, Value>> {
        (self == Self::Claude).then(claude::session_meta)
    }

    /// Returns the title to set on a new session, if only that keeps the agent from asking its model for one.
    pub fn title_to_set(self) -> Option<&'static str> {
        (self == Self::Codex).then_some(SESSION_TITLE)
    }

    /// Whether the agent begins a turn by itself when a background command ends.
    pub fn wakes_by_itself(self) -> bool {
        matches!(self, Self::Claude | Self::Qwen)
    }

    /// Whether a turn that ends without a last word has gone wrong, as after a blocked or malformed reply.
    pub fn fails_silently(self) -> bool {
        matches!(self, Self::Gemini | Self::Opencode)
    }

    /// Returns the parser for lines of the agent's standard error, if the agent says something there that it says
    /// nowhere else.
    pub fn log_reader(self) -> Option<fn(&str) -> Option<AgentSignal>> {
        match self {
            Self::Opencode => Some(opencode::read_log_line),
            Self::Qwen => Some(qwen::read_log_line),
            _ => None,
        }
    }

    /// Whether an update is the agent's own bookkeeping in the form of a message.
    pub fn is_noise(self, update: &SessionUpdate) -> bool {
        self == Self::Gemini && gemini::is_mode_update(update)
    }

    pub fn read_update(self, update: &SessionUpdate) -> Vec<AgentSignal> {
        let particular = match self {
            Self::Codex => codex::read_command(update),
            Self::Gemini => gemini::read_update(update),
            Self::Qwen => qwen::read_update(update),
            _ => None,
        };
        let general = match update {
            SessionUpdate::AgentMessageChunk(chunk) => Some(AgentSignal::Said(text_of(&chunk.content).into())),
            SessionUpdate::AgentThoughtChunk(chunk) if !gemini::is_about_a_retry(text_of(&chunk.content)) => {
                Some(AgentSignal::Thought)
            }
            SessionUpdate::ToolCall(_) => Some(AgentSignal::CalledTool),
            // This metadata is under Codex's own name, so a worker that wraps Codex is understood too.
            SessionUpdate::SessionInfoUpdate(info) => info.meta.as_ref().and_then(codex::read_session_info),
            _ => None,
        };
        general.into_iter().chain(particular).collect()
    }
}

/// Returns where the known agents keep the owner's sign-ins, whose tokens are masked everywhere.
pub(crate) fn sign_in_files() -> Vec<SignInFile> {
    let sign_in_file = |family: &AgentFamily| match family {
        AgentFamily::Claude => Some(claude::sign_in_file()),
        AgentFamily::Codex => Some(codex::sign_in_file()),
        AgentFamily::Gemini => Some(gemini::sign_in_file()),
        AgentFamily::Opencode => Some(opencode::sign_in_file()),
        AgentFamily::Qwen | AgentFamily::Other => None,
    };
    <AgentFamily as strum::VariantArray>::VARIANTS.iter().filter_map(sign_in_file).collect()
}

/// Reads a notification that is not the protocol's own.
pub(super) fn read_notification(method: &str, params: &str) -> Option<AgentSignal> {
    claude::read_notification(method, params).or_else(|| qwen::read_notification(method))
}

/// Whether a call that asks for permission would take the agent out of plan mode.
pub(crate) fn leaves_plan_mode(call: &ToolCall) -> bool {
    call.kind == ToolKind::SwitchMode || gemini::is_exit_plan_mode(call)
}

/// Whether a call acts only from the agent's own process, as opposed to having the model's provider act.
fn is_local(call: &ToolCall) -> bool {
    use ToolKind::{Delete, Edit, Execute, Move, Read, Search, Think};
    let by_kind = matches!(call.kind, Read | Edit | Delete | Move | Search | Execute | Think);
    let qwens_tool = qwen::tool_name(call.meta.as_ref());
    let is_web_search = gemini::is_web_search(call) || qwens_tool == Some("web_search");
    (by_kind && !is_web_search)
        || qwens_tool == Some("web_fetch")
        || call.name.as_deref().is_some_and(claude::is_local_tool)
}

/// Whether the sandbox contains all that a call can do. An MCP tool may act anywhere, and `request_meta` is where Codex
/// marks such a call.
pub(crate) fn stays_in_the_sandbox(call: &ToolCall, request_meta: &Value) -> bool {
    is_local(call) && mcp_tool_of(call).is_none() && request_meta["is_mcp_tool_approval"] != true
}

/// Returns the server and the name of the MCP tool that a call is to, if it is to an MCP tool.
pub(crate) fn mcp_tool_of(call: &ToolCall) -> Option<String> {
    let meta = json!(call.meta);
    let input = json!(call.raw_input);
    let gemini = &meta["gemini-cli"]["mcp"];
    (call.name.clone().or(qwen::tool_name(call.meta.as_ref()).map(Into::into)).filter(|name| name.starts_with("mcp__")))
        .or(gemini.is_object().then(|| format!("{} {}", gemini["server_name"], gemini["tool_name"])))
        .or((meta["is_mcp_tool_call"] == true).then(|| format!("{} {}", input["server"], input["tool"])))
}

/// Whether the agent's own code reports a call as one to this MCP tool.
pub(crate) fn is_call_to(call: &ToolCallUpdate, server: &str, tool: &str) -> bool {
    let gemini = &json!(call.meta)["gemini-cli"]["mcp"];
    call.fields.name.as_deref().or(qwen::tool_name(call.meta.as_ref())) == Some(&format!("mcp__{server}__{tool}"))
        || (gemini["server_name"] == server && gemini["tool_name"] == tool)
}

/// Returns the piece of a command's output that an update carries, as Codex streams it.
pub(crate) fn streamed_output_of(update: &ToolCallUpdate) -> Option<&str> {
    update.meta.as_ref()?.get("terminal_output_delta")?["data"].as_str()
}

/// Removes the last piece of output from a call's state, which would otherwise be copied with each update.
pub(crate) fn forget_streamed_output(call: &mut ToolCall) {
    call.meta.get_or_insert_default().shift_remove("terminal_output_delta");
}

/// Returns the `_meta` of the client's capabilities. With this, Claude Code reports a command's exit code as Codex does.
pub(super) fn client_meta() -> Map<String, Value> {
    Map::from_iter([("terminal_output_delta".into(), true.into())])
}

/// Returns a command's exit code, from wherever its agent puts that.
pub(crate) fn exit_code_of(call: &ToolCall) -> Option<i64> {
    let in_meta = call.meta.as_ref().and_then(|meta| meta.get("terminal_exit")?["exit_code"].as_i64());
    in_meta.or_else(|| {
        ["/exit_code", "/metadata/exit"].iter().find_map(|at| call.raw_output.as_ref()?.pointer(at)?.as_i64())
    })
}

/// Returns a block's text, which is empty for a picture or any other content.
pub(crate) fn text_of(content: &ContentBlock) -> &str {
    match content {
        ContentBlock::Text(piece) => &piece.text,
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_known_by_its_name_or_by_its_command() {
        for (name, command, family) in [
            ("codex", "/bin/wrapper", AgentFamily::Codex),
            ("mine", "npx @agentclientprotocol/claude-agent-acp@0.101.0", AgentFamily::Claude),
            ("oc", "/opt/bin/opencode acp", AgentFamily::Opencode),
            ("goose", "/home/claude/bin/goose acp", AgentFamily::Other),
        ] {
            let command: Vec<_> = command.split(' ').map(String::from).collect();
            assert_eq!(AgentFamily::of(&Name::nearest(name), &command), family, "{name}");
        }
    }
}
