//! `bridge__host_stop`: ends the turn that a worker is on, and keeps its task.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Order, Reader, Refusal, Scope, TaskId, TaskOrRequest, TaskState};

use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration},
    results::Render,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopTask {
    /// The task's id (T-012).
    pub task: TaskOrRequest,
    /// Only if two machines share this id.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StoppedTask {
    /// Null while the request has no task.
    pub task: Option<TaskId>,
    pub state: TaskState,
    /// What came of it, or why the machine has yet to hear of it.
    pub note: String,
}

impl Operation for StopTask {
    const NAME: &str = "host_stop";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Changes;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Stop a task's turn",
        "Ends what a task's coding agent is doing now. The task stays open, with its work, its conversation and its \
         unread messages, until a follow-up carries on. To redirect it, a follow-up alone is enough.",
    ));
    type Output = StoppedTask;

    async fn run(self, call: &Call) -> Result<StoppedTask, Refusal> {
        let (machine, target) = call.target(self.task, self.machine.as_ref()).await?;
        let known = target.task();
        let sent = call.submit(Order::Stop { task: target }, None, Ok(machine)).await?;
        let task = sent.receipt.task.or(known);
        let state = match task {
            Some(id) => call.task(id, Some(&sent.machine)).await?.value.state,
            None => TaskState::Queued,
        };
        Ok(StoppedTask { task, state, note: sent.note.unwrap_or_default() })
    }
}

impl Render for StoppedTask {
    fn render(&self, _: Reader) -> String {
        self.note.clone()
    }
}
