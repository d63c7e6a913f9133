//! `bridge__host_cancel`: stops a task, or takes back a send that has not left the hub.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Order, Reader, Receipt, Refusal, Scope, SendId, SendState, TaskId, TaskOrRequest, TaskState};

use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration},
    results::Render,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelTask {
    /// The task's id (T-012), or the request's id (hr_…) while it has none.
    pub task: Option<TaskOrRequest>,
    /// In place of `task`: a follow-up or an answer (hf_…, ha_…) that is still waiting for an offline machine.
    pub send: Option<SendId>,
    /// Only if two machines share this id.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CancelledTask {
    pub task: Option<TaskId>,
    /// cancelled, unless the task had already ended or its machine has yet to hear of this.
    pub state: TaskState,
    /// The sends that were taken back before they left the hub.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<SendId>,
    /// Why the machine has yet to hear of this, or that a landing was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Operation for CancelTask {
    const NAME: &str = "host_cancel";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Changes;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Cancel a task",
        "Stops a task: its coding agent and everything that it started are ended, and its open questions close. The \
         work so far is kept, and a follow-up reopens the task. A task that has already ended stays as it is, and a \
         landing that it waits for is stopped. What is still waiting for an offline machine is taken back, and never \
         reaches it.",
    ));
    type Output = CancelledTask;

    async fn run(self, call: &Call) -> Result<CancelledTask, Refusal> {
        let taken_back = |dropped| Ok(CancelledTask { task: None, state: TaskState::Cancelled, dropped, note: None });
        let target = match (self.task, self.send) {
            (Some(target), None) => target,
            (None, Some(id)) if id.is_request() => TaskOrRequest::Request(id),
            (None, Some(id)) => {
                let already_left = || {
                    Refusal::conflict(format!("{id} has left the hub, so it cannot be taken back"))
                        .with_advice("send a follow-up, or cancel its task")
                };
                return taken_back(take_back(call, &id).await?.ok_or_else(already_left)?);
            }
            _ => return Err(Refusal::invalid("say what to cancel, with either `task` or `send`")),
        };
        if let TaskOrRequest::Request(id) = &target
            && let Some(dropped) = take_back(call, id).await?
        {
            return taken_back(dropped);
        }
        let (machine, target) = call.target(target, self.machine.as_ref()).await?;
        let known = target.task();
        let sent = call.submit(Order::Cancel { task: target }, None, Ok(machine)).await?;
        let task = sent.receipt.task.or(known);
        let state = match task {
            Some(id) => call.task(id, Some(&sent.machine)).await?.value.state,
            None => TaskState::Queued,
        };
        Ok(CancelledTask { task, state, dropped: Vec::new(), note: sent.note })
    }
}

/// Drops a send that has never left the hub, with the follow-ups that name it, and returns their ids. Returns `None` if
/// the send may have left.
async fn take_back(call: &Call, id: &SendId) -> Result<Option<Vec<SendId>>, Refusal> {
    let send = call.send(id).await?;
    if send.receipt.state != SendState::Queued {
        return Ok((send.receipt.state == SendState::Dropped && send.receipt.task.is_none()).then(|| vec![id.clone()]));
    }
    let mut tx = call.hub.store.begin_send(&call.caller, jiff::Timestamp::now()).await?;
    let follows =
        |order: &Order| matches!(order, Order::Followup { task: TaskOrRequest::Request(request), .. } if request == id);
    let held = tx.held(&send.machine).await?.into_iter();
    let dropped: Vec<_> = held.filter(|(held, order)| held == id || follows(order)).map(|(held, _)| held).collect();
    if !dropped.contains(id) {
        return Ok(None);
    }
    for id in &dropped {
        let receipt = Receipt::bare(id.clone(), SendState::Dropped).noting("It was cancelled before it left the hub.");
        tx.settle(&send.machine, &receipt).await?;
    }
    tx.commit().await?;
    Ok(Some(dropped))
}

impl Render for CancelledTask {
    fn render(&self, _: Reader) -> String {
        let task = self.task.map_or("The request".into(), |task| task.to_string());
        let dropped: Vec<_> = self.dropped.iter().map(SendId::as_str).collect();
        match (&self.note, self.state) {
            _ if !dropped.is_empty() => format!("Cancelled before it left the hub: {}.", dropped.join(", ")),
            (Some(note), state) => format!("{task} is still {state}: {note}"),
            (None, TaskState::Cancelled) => format!("{task} is cancelled. Its work so far is kept."),
            (None, state) => format!("{task} is {state}, so there was nothing to cancel."),
        }
    }
}
