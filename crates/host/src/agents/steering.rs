//! Steering: a message that joins the turn that is under way.
//!
//! `_session/steering` is an extension of the protocol, which Claude Code's and Codex's adapters both have. Either
//! would start a turn of its own if none is under way, unless it is told to leave the message with its sender.

use agent_client_protocol::{
    Agent, UntypedMessage,
    v1::{
        ConnectionTo,
        schema::{ContentBlock, SessionId},
    },
};
use serde_json::{Map, Value, json};

const METHOD: &str = "_session/steering";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SteeringOutcome {
    Injected,
    /// The turn had ended, or the agent cannot steer this turn. The agent does not have the message.
    NotTaken,
}

/// Reads the `_meta` of an agent's answer to `initialize`.
pub(super) fn is_supported(meta: Option<&Map<String, Value>>) -> bool {
    json!(meta)["steering"]["supported"] == true
}

pub(super) async fn steer(peer: ConnectionTo<Agent>, session: SessionId, prompt: Vec<ContentBlock>) -> SteeringOutcome {
    let meta = json!({ "steering": { "idleBehavior": "promptRequired" } });
    let params = json!({ "sessionId": session, "prompt": prompt, "_meta": meta });
    match peer.send_request(UntypedMessage { method: METHOD.into(), params }).block_task().await {
        Ok(answer) if answer["outcome"] == "injected" => SteeringOutcome::Injected,
        _ => SteeringOutcome::NotTaken,
    }
}
