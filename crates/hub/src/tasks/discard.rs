//! `bridge__host_discard`: takes a task out of review, or brings it back.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Order, PullRequestState, Reader, Refusal, Scope, TaskId, TaskOrRequest};

use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration},
    results::Render,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiscardTask {
    /// The task's id (T-012).
    pub task: TaskOrRequest,
    /// True to bring a discarded task back.
    #[serde(default)]
    pub undo: bool,
    /// Only if two machines share this id.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DiscardedTask {
    pub task: TaskId,
    /// Whether the task is discarded now.
    pub discarded: bool,
    /// Its pull request, which is still open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// Why the machine has yet to hear of this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Operation for DiscardTask {
    const NAME: &str = "host_discard";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Changes;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Discard a task",
        "Takes a task whose work the user does not want out of review, and stops it if it is still running. Its work \
         is kept for 30 days, in which `undo` or a follow-up brings it back. A task that has landed cannot be \
         discarded.",
    ));
    type Output = DiscardedTask;

    async fn run(self, call: &Call) -> Result<DiscardedTask, Refusal> {
        let found = call.task_of(self.task, self.machine.as_ref()).await?;
        let id = found.value.id;
        let sent = call.submit(Order::Discard { task: id, undo: self.undo }, None, Ok(found.machine)).await?;
        let task = call.task(id, Some(&sent.machine)).await?.value;
        let pull_request = task
            .work
            .and_then(|work| work.pull_request)
            .filter(|pull_request| pull_request.state == PullRequestState::Open);
        let pull_request = pull_request.map(|open| open.url);
        Ok(DiscardedTask { task: id, discarded: task.discarded.is_some(), pull_request, note: sent.note })
    }
}

impl Render for DiscardedTask {
    fn render(&self, reader: Reader) -> String {
        let task = self.task;
        let way_back = reader.pick("`undo`".into(), format!("`tieline host discard {task} --undo`"));
        let still_open =
            self.pull_request.as_ref().map(|url| format!(" Its pull request stays open until you close it: {url}"));
        match &self.note {
            Some(note) => note.clone(),
            None if self.discarded => {
                format!(
                    "{task} is discarded. For 30 days, {way_back} brings it back.{}",
                    still_open.unwrap_or_default()
                )
            }
            None => format!("{task} is back, and no longer discarded."),
        }
    }
}
