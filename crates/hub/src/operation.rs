//! What an operation is: one thing that the hub can be asked to do.
//!
//! All that is known of an operation is in its `impl Operation`. `catalog` lists it in one line, and every surface runs
//! it from there.

use std::{sync::Arc, time::Duration};

use rmcp::model::JsonObject;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tieline_core::{Name, Reader, Refusal, Scope, limits, text};
use tieline_store::hub::Credential;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{agent_control, link::MachineLink, results::Render, schema, state::Hub};

/// Implemented by an operation's arguments.
pub trait Operation: Serialize + DeserializeOwned + Send + 'static {
    /// The name in `/v1/call/NAME`, and in the tool's name after `bridge__`.
    const NAME: &str;
    /// The scope that the caller's credential has to cover.
    const SCOPE: Scope;
    const CALLERS: Callers = Callers::WithScope;
    /// This has no default, because it decides whether a call is recorded in the audit log.
    const EFFECT: Effect;
    /// Without a tool, no chat can reach the operation, whatever token it was given.
    const TOOL: Option<ToolDeclaration> = None;
    /// The size of the body that `/v1/call/NAME` takes.
    const BODY_BYTES: usize = limits::BODY_BYTES;
    type Output: Serialize + DeserializeOwned + Render + Send;

    /// Does the work, and checks nothing about the caller. `catalog` does that first.
    fn run(self, call: &Call) -> impl Future<Output = Result<Self::Output, Refusal>> + Send;
}

/// Who may call an operation.
#[derive(Clone, Copy, PartialEq)]
pub enum Callers {
    /// Any credential that has the operation's scope.
    WithScope,
    /// Those, and also a credential that is confined to some machines. See [`Call::confined_to`].
    WithScopeOrConfined,
    /// Only a credential of the operator's account, for an operation that is about the whole hub.
    Operator,
}

/// What an operation does to stored data or to the world. It decides the audit, and a tool's annotations.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// Changes nothing, and sends nothing. Moving the caller's own bookmark or refreshing a cache does not count.
    Reads,
    /// Adds or sends something, and removes or overwrites nothing.
    Adds,
    /// Adds something, and a second call with the same arguments adds nothing more.
    AddsOnce,
    /// Stops, removes or overwrites something.
    Changes,
}

impl Effect {
    /// Every call of an operation that writes is recorded in the audit log, even one that is refused.
    pub(crate) fn writes(self) -> bool {
        self != Self::Reads
    }
}

/// How an operation appears to apps as an MCP tool.
#[derive(Clone, Copy)]
pub struct ToolDeclaration {
    pub(crate) title: &'static str,
    pub(crate) description: &'static str,
    pub(crate) argument_schema: fn() -> Arc<JsonObject>,
    /// `tools/list` leaves this schema out, since it would triple what a model has to read.
    pub(crate) result_schema: fn() -> Arc<JsonObject>,
    /// Whether the tool is listed only for an account that has a use for it. Code mode lists such a tool as it is.
    pub(crate) is_optional: bool,
}

impl ToolDeclaration {
    pub(crate) const fn new<O: Operation<Output: JsonSchema> + JsonSchema>(
        title: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            title,
            description,
            argument_schema: schema::argument_schema::<O>,
            result_schema: schema::result_schema::<O::Output>,
            is_optional: false,
        }
    }

    pub(crate) const fn optional<O: Operation<Output: JsonSchema> + JsonSchema>(
        title: &'static str,
        description: &'static str,
    ) -> Self {
        Self { is_optional: true, ..Self::new::<O>(title, description) }
    }
}

/// Names one HTTP request in the logs of the hub and of the machine that it reaches.
#[derive(Clone)]
pub(crate) struct RequestId(pub Arc<str>);

impl RequestId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Who is calling, and on which hub.
#[derive(Clone)]
pub struct Call {
    pub(crate) hub: Hub,
    pub(crate) caller: Credential,
    pub(crate) reader: Reader,
    /// Cancelled when the caller hangs up or the hub stops. That ends waits, and never a write.
    pub(crate) cancelled: CancellationToken,
    /// The only machines that the call may reach, if it is confined.
    pub(crate) confined_to: Option<Vec<Name>>,
    pub(crate) request_id: Option<RequestId>,
    /// Set once the caller has been checked again, which happens before the call's first wait.
    pub(crate) first_wait: OnceCell<()>,
}

impl Call {
    pub(crate) fn new(hub: &Hub, caller: Credential, reader: Reader) -> Self {
        Self {
            hub: hub.clone(),
            caller,
            reader,
            cancelled: hub.stopping.child_token(),
            confined_to: None,
            request_id: None,
            first_wait: OnceCell::new(),
        }
    }

    /// Returns the link to one of the caller's machines, or `None` while that machine is offline.
    pub(crate) async fn link(&self, machine: &Name) -> Result<Option<MachineLink>, Refusal> {
        Ok(self.hub.links.find(self.caller.account, machine).await?)
    }

    /// Waits for `event`. Returns false if the deadline passes or the caller hangs up first. A caller whose token was
    /// revoked or replaced meanwhile, or whom agent control now shuts out, is refused.
    pub(crate) async fn wait_until(&self, deadline: Instant, event: impl Future<Output = ()>) -> Result<bool, Refusal> {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        let check_caller = || agent_control::check_again(&self.hub.store, &self.caller, self.reader);
        // A revocation between the call's start and its subscribing woke nobody.
        self.first_wait.get_or_try_init(check_caller).await?;
        if self.cancelled.run_until_cancelled(timeout_at(deadline, event)).await != Some(Ok(())) {
            return Ok(false);
        }
        check_caller().await.map(|()| true)
    }
}

/// Reads a `wait` argument as a length of time.
pub(crate) fn wait_duration(seconds: Option<f64>) -> Result<Duration, Refusal> {
    Duration::try_from_secs_f64(seconds.map_or(0.0, |seconds| seconds.min(limits::LONGEST_WAIT.as_secs_f64())))
        .map_err(|_| Refusal::invalid("`wait` is a number of seconds, from 0 to 50"))
}

/// Reads JSON arguments. Models fill in what they mean to leave out, so null and empty arguments are dropped. An empty
/// `text` or `key` is kept, to be refused by its own rule.
pub(crate) fn parse_arguments<T: DeserializeOwned>(mut arguments: Map<String, Value>) -> Result<T, Refusal> {
    arguments.retain(|name, value| !value.is_null() && (value != "" || name == "text" || name == "key"));
    deserialize_arguments(Value::Object(arguments))
}

/// Reads an argument that is a list of words, or one text with commas between them.
pub(crate) fn list_or_commas<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let words: Vec<String> = match Value::deserialize(deserializer)? {
        Value::String(text) => text.split(',').map(Into::into).collect(),
        list => serde_json::from_value(list).map_err(serde::de::Error::custom)?,
    };
    Ok(words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()).map(String::from).collect())
}

/// Reads arguments in any format, and refuses a wrong one by its name.
pub(crate) fn deserialize_arguments<'de, T: Deserialize<'de>>(
    deserializer: impl serde::Deserializer<'de>,
) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let reason = error.inner().to_string();
        let reason = text::shorten(&reason, 600);
        match error.path().to_string().as_str() {
            "." => Refusal::invalid(reason),
            path => Refusal::invalid(format!("`{}`: {reason}", text::shorten(path, 100))),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_cut_to_fifty_seconds() {
        let seconds = |wait| wait_duration(Some(wait)).ok().map(|time| time.as_secs_f64());
        assert_eq!(
            [49.5, 50.0, 50.5, 1e300, -1.0].map(seconds),
            [Some(49.5), Some(50.0), Some(50.0), Some(50.0), None]
        );
    }
}
