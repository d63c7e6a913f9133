//! The tools that a worker is given: asking the user, attaching evidence, writing its commit message, and its task's
//! computer.
//!
//! A question can wait for days and an agent's tool call may time out in a minute. So `ask` only records the question
//! and tells the worker to end its turn; the answer is its next prompt. The tools are served over stdio by a `tieline`
//! process that the agent starts, which reaches the host by a local socket with a token for that one task.

mod listener;
mod tools;

use std::sync::LazyLock;

use rmcp::model::{JsonObject, Tool};
use serde::{Deserialize, Serialize};

pub(crate) use self::listener::{WorkerToken, WorkerToolListener};
pub use self::tools::serve;

/// The hidden subcommand of the `tieline` program that calls [`serve`].
pub const COMMAND: &str = "worker-tools";
/// The name is not "tieline", since that is what owners call the hub in the same agents' settings, and Codex drops a
/// second server of a name.
pub(crate) const SERVER: &str = "tieline-worker";
pub(crate) const TOOLS: [&str; 4] = ["ask", "withdraw", "attach", "commit_message"];
pub(crate) const COMPUTER_SERVER: &str = "tieline-computer";
pub(crate) static COMPUTER_TOOLS: LazyLock<Vec<Tool>> =
    LazyLock::new(|| serde_json::from_str(tieline_computer_interface::TOOLS).expect("these are tools"));
/// The socket's name in the home's `run` folder.
const SOCKET: &str = "workers.sock";
const SERVER_VARIABLE: &str = "TIELINE_WORKER_SERVER";
const SOCKET_VARIABLE: &str = "TIELINE_WORKER_SOCKET";
const TOKEN_VARIABLE: &str = "TIELINE_WORKER_PASS";

/// A request is one line of JSON to the socket. The reply is one line too: the tool's MCP result.
#[derive(Serialize, Deserialize)]
struct WorkerToolRequest {
    #[serde(rename = "pass")]
    token: String,
    #[serde(rename = "errand")]
    call: WorkerToolCall,
}

#[derive(Serialize, Deserialize)]
enum WorkerToolCall {
    Ask { question: String, options: Vec<String> },
    Withdraw,
    CommitMessage { message: String },
    Attach(crate::attachments::AttachmentRequest),
    Computer { tool: String, arguments: JsonObject },
}
