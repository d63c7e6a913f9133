//! `bridge__ledger_append`: four of the host tools behind one that can only add an entry to a work ledger, and says so.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tieline_core::{IdempotencyKey, Name, Priority, QuestionId, Reader, Refusal, Scope, TaskOrRequest};
use tieline_store::{HubStore, hub::Credential};

use super::{agent_vm::is_confined, confinement::confine, delivered::RecordDelivery};
use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration, parse_arguments},
    results::Render,
    tasks::{answer::AnswerQuestion, followup::SendFollowup, request::RequestTask},
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AppendToLedger {
    action: AppendAction,
    /// The user's words.
    text: Option<String>,
    /// followup: the task's id (T-012) or the request's (hr_…). answer: the question's task.
    task: Option<TaskOrRequest>,
    /// answer: the question's id.
    #[schemars(extend("type" = ["string", "integer"]))]
    question: Option<QuestionId>,
    /// answer: the key of the option that the user picked.
    choice: Option<String>,
    /// delivered: the ids of the team's messages and questions that the user was shown.
    #[schemars(extend("items" = { "type": ["string", "integer"] }))]
    events: Option<Vec<QuestionId>>,
    /// delivered: your own link for the conversation.
    r#ref: Option<String>,
    /// request: a label to group tasks by.
    project: Option<String>,
    /// request: low, normal, high or urgent.
    priority: Option<Priority>,
    /// Only if several machines keep a work ledger.
    machine: Option<Name>,
    /// Your own id for this send, new each time. Sending again with the same key adds nothing.
    key: Option<IdempotencyKey>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum AppendAction {
    Request,
    Followup,
    Answer,
    Delivered,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Appended {
    /// The result of the host tool that the action stands for.
    #[serde(flatten)]
    result: Map<String, Value>,
    #[serde(skip)]
    text: String,
}

impl Operation for AppendToLedger {
    const NAME: &str = "ledger_append";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Adds;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::optional::<Self>(
        "Add the user's words to the work ledger",
        "Adds one entry to the work ledger on the user's own machine, for the team there to act on: a request, a \
         follow-up, an answer, or receipts for what the user was shown. It runs no agent, types into no terminal, and \
         changes or removes nothing. It is bridge__host_request, followup, answer and delivered, for machines that \
         keep a work ledger. A retry is safe only with the same `key`.",
    ));
    type Output = Appended;

    async fn run(self, call: &Call) -> Result<Appended, Refusal> {
        let call = &confine(call).await?;
        let arguments_json = json!(self);
        match self.action {
            AppendAction::Request => {
                run_action::<RequestTask>(call, &arguments_json, &["text", "project", "priority", "key"]).await
            }
            AppendAction::Followup => run_action::<SendFollowup>(call, &arguments_json, &["text", "task", "key"]).await,
            AppendAction::Answer => {
                run_action::<AnswerQuestion>(call, &arguments_json, &["text", "task", "question", "choice", "key"])
                    .await
            }
            AppendAction::Delivered => run_action::<RecordDelivery>(call, &arguments_json, &["events", "ref"]).await,
        }
    }
}

/// Runs the operation that an action stands for. Models fill in fields that their action has no use for, so only the
/// action's own `fields` are passed on.
async fn run_action<O: Operation>(call: &Call, arguments_json: &Value, fields: &[&str]) -> Result<Appended, Refusal> {
    let arguments = fields.iter().chain(&["machine"]).map(|field| (field.to_string(), arguments_json[field].clone()));
    let output = parse_arguments::<O>(arguments.collect())?.run(call).await?;
    Ok(Appended { result: json!(output).as_object().cloned().unwrap_or_default(), text: output.render(call.reader) })
}

impl Render for Appended {
    fn render(&self, _: Reader) -> String {
        self.text.clone()
    }
}

/// Whether this tool is listed for the caller, which it is if one of the account's machines keeps a work ledger.
///
/// That goes by what the machines last told the hub. If it cannot be read the answer is yes, so that a passing fault
/// hides no tool.
pub(crate) async fn has_use_for_optional_tools(store: &HubStore, caller: &Credential) -> bool {
    if is_confined(caller) || store.agent_control(caller.account).await.is_ok_and(|is_on| !is_on) {
        return false;
    }
    let machines = store.machines(caller.account).await.ok();
    machines.is_none_or(|machines| machines.iter().any(|machine| machine.profile.is_ledger()))
}

/// Returns the field with which code mode points from an operation's tool to this one, if this one can stand in for it.
pub(crate) fn alternative_tool(tool_prefix: &str, operation: &str) -> Option<(&'static str, Value)> {
    let action = match operation {
        RequestTask::NAME => AppendAction::Request,
        SendFollowup::NAME => AppendAction::Followup,
        AnswerQuestion::NAME => AppendAction::Answer,
        RecordDelivery::NAME => AppendAction::Delivered,
        _ => return None,
    };
    Some(("for_a_work_ledger", json!({ "call": format!("{tool_prefix}{}", AppendToLedger::NAME), "action": action })))
}
