//! `bridge__host_cancel`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Order, Refusal, Scope, State, Target, TaskId};

use crate::{
    Call, Operation, Reader, Render,
    mcp::{Effect, Tool},
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    /// The task's id (T-012), or the request's id (hr_…) while it has none.
    pub task: Target,
    /// Needed only when two machines share this task id.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    pub task: Option<TaskId>,
    /// cancelled, unless the task had already ended or its machine has yet to hear of this.
    pub state: State,
    /// Why the machine has yet to hear of this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Tool for Cancel {
    const TITLE: &str = "Cancel a task";
    const DESCRIPTION: &str = "\
Stops a task: its coding agent and everything that it started are ended, and its open questions close. The work so \
far is kept, and a follow-up reopens the task. A task that has already ended stays as it is.";
    const EFFECT: Effect = Effect::Stops;
}

impl Operation for Cancel {
    const NAME: &str = "host_cancel";
    const SCOPE: Scope = Scope::App;
    type Output = Cancelled;

    async fn run(self, call: &Call) -> Result<Cancelled, Refusal> {
        let (machine, target) = call.target(self.task, self.machine.as_ref()).await?;
        let known = target.task();
        let sent = call.submit(Order::Cancel { task: target }, None, Ok(machine)).await?;
        let task = sent.receipt.task.or(known);
        let state = match task {
            Some(id) => call.task(id, Some(&sent.machine)).await?.value.state,
            None => State::Queued,
        };
        Ok(Cancelled { task, state, note: sent.note })
    }
}

impl Render for Cancelled {
    fn render(&self, _: Reader) -> String {
        let task = self.task.map_or("The request".into(), |task| task.to_string());
        match (&self.note, self.state) {
            (Some(note), state) => format!("{task} is still {state}: {note}"),
            (None, State::Cancelled) => format!("{task} is cancelled. Its work so far is kept."),
            (None, state) => format!("{task} is {state}, so there was nothing to cancel."),
        }
    }
}
