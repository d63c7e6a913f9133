//! `bridge__host_followup`: sends more instructions to a task.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    IdempotencyKey, Name, Order, PermissionMode, Reader, Refusal, Scope, SendId, TaskId, TaskOrRequest, WorkerChoices,
};

use super::SentFiles;
use crate::{
    operation::{Call, Callers, Effect, Operation, ToolDeclaration},
    results::Render,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendFollowup {
    /// The task's id (T-012), or the request's id (hr_…) while it has none.
    pub task: TaskOrRequest,
    /// The further instructions, up to 100,000 characters.
    pub text: String,
    /// Hands the task to another coding agent, which gets its files and its earlier messages.
    pub worker: Option<Name>,
    /// Changes the model from here on.
    pub model: Option<String>,
    /// Changes the effort.
    pub effort: Option<String>,
    /// Changes the mode. Use edit to go ahead with a plan.
    pub mode: Option<PermissionMode>,
    /// Pictures and files from the user, if this app can pass them.
    #[serde(default, skip_serializing_if = "SentFiles::is_empty")]
    pub files: SentFiles,
    /// Only if two machines share this id.
    pub machine: Option<Name>,
    /// Your own id for this send, as for bridge__host_request.
    pub key: Option<IdempotencyKey>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FollowedUp {
    pub followup: SendId,
    /// Null while the request that this follows has no task.
    pub task: Option<TaskId>,
    pub machine: Name,
    /// True when this repeats an earlier follow-up, and nothing new was sent.
    pub repeat: bool,
    /// Why the machine does not have it yet, or what its supervisor does with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl SendFollowup {
    /// Makes a follow-up that has no files, and changes none of the task's choices.
    pub(crate) fn with_only_text(machine: &Name, task: TaskId, text: String) -> Self {
        Self {
            task: TaskOrRequest::Task(task),
            text,
            worker: None,
            model: None,
            effort: None,
            mode: None,
            files: SentFiles::default(),
            machine: Some(machine.clone()),
            key: None,
        }
    }
}

impl Operation for SendFollowup {
    const NAME: &str = "host_followup";
    const SCOPE: Scope = Scope::App;
    const CALLERS: Callers = Callers::WithScopeOrConfined;
    const EFFECT: Effect = Effect::Adds;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Send more instructions to a task",
        "Sends more instructions to a task's coding agent. One that is at work gets them at its next step, so \
         this also redirects it. On a completed, failed or cancelled task this reopens it, with its branch and its conversation. It does \
         not answer a question: use bridge__host_answer for that. Repeating the task's latest message within ten \
         minutes sends nothing, unless it has a new `key` or the task has since failed or been cancelled.",
    ));
    type Output = FollowedUp;

    async fn run(self, call: &Call) -> Result<FollowedUp, Refusal> {
        let found = call.target(self.task.clone(), self.machine.as_ref()).await;
        let known = found.as_ref().ok().and_then(|(_, target)| target.task());
        let choices = WorkerChoices { worker: self.worker, model: self.model, effort: self.effort, mode: self.mode };
        // The order keeps the target as it was given, so a retry is the same order once the request has its task.
        let order = Order::Followup { task: self.task, text: self.text, choices, files: self.files.store(call).await? };
        let sent = call.submit(order, self.key.as_ref(), found.map(|(machine, _)| machine)).await?;
        let followup = sent.receipt.send;
        let task = sent.receipt.task.or(known);
        Ok(FollowedUp { followup, task, machine: sent.machine, repeat: sent.repeat, note: sent.note })
    }
}

impl Render for FollowedUp {
    fn render(&self, _: Reader) -> String {
        let task = self.task.map_or("the request".into(), |task| task.to_string());
        let what = match &self.note {
            _ if self.repeat => format!(
                "This repeats an earlier follow-up on {task}, so nothing new was sent. To send it again, give it a \
                 new key."
            ),
            Some(note) => note.clone(),
            None => format!("Recorded on {task}. The worker gets it next."),
        };
        format!("{}\n{what}", self.followup)
    }
}
