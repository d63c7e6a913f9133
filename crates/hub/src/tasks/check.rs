//! `bridge__host_check`: runs the check again on a task that has ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Order, Reader, Refusal, Scope, TaskId, TaskOrRequest, TaskState};

use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration},
    results::Render,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckTask {
    /// The id of a task that has ended (T-012).
    pub task: TaskOrRequest,
    /// Only if two machines share this id.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CheckedTask {
    pub task: TaskId,
    pub state: TaskState,
    /// Why the machine has yet to hear of this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Operation for CheckTask {
    const NAME: &str = "host_check";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Adds;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Check a task again",
        "Checks a task that has ended once more, with whatever the user has changed by hand in its folder or on its \
         branch. No coding agent runs unless the check fails. The result comes through bridge__host_updates, as any \
         completion does.",
    ));
    type Output = CheckedTask;

    async fn run(self, call: &Call) -> Result<CheckedTask, Refusal> {
        let found = call.task_of(self.task, self.machine.as_ref()).await?;
        let task = found.value.id;
        let sent = call.submit(Order::Check { task }, None, Ok(found.machine)).await?;
        Ok(CheckedTask { task, state: call.task(task, Some(&sent.machine)).await?.value.state, note: sent.note })
    }
}

impl Render for CheckedTask {
    fn render(&self, reader: Reader) -> String {
        let Self { task, state, .. } = self;
        let next =
            reader.pick("bridge__host_updates has the result.".into(), format!("Follow it: tieline host watch {task}"));
        self.note.clone().unwrap_or(format!("{task} is {state}. {next}"))
    }
}
