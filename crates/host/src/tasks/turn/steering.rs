//! Gets what the user says during a turn to the model at its next step.
//!
//! An agent that can be steered is handed the words at once. Any other agent is asked to end its turn, and the words
//! start the next. An input is stored as steered before it is handed over, so a turn that is cut off loses nothing.

use agent_client_protocol::v1::schema::{SessionUpdate, ToolCallId, ToolCallStatus};
use anyhow::Result;
use futures::{FutureExt, future::BoxFuture};
use tieline_core::{QuestionKind, TaskTransition};
use tieline_store::host::{WorkerInput, WorkerInputBody, WorkerInputStage};

use super::{WorkerTurn, permission::PermissionRequest};
use crate::{
    agents::{SteeringOutcome, Worker},
    journal::TaskTransaction,
    tasks::prompts,
};

#[derive(Default)]
pub(super) struct Steering {
    /// Whether the task's inputs have changed since they were last looked at.
    pub has_news: bool,
    /// The agent's answer to the message that is being handed over.
    pub pending_outcome: Option<BoxFuture<'static, SteeringOutcome>>,
    /// Whether tieline has asked the agent to end this turn.
    pub has_cancelled_turn: bool,
    /// A call that the user has approved and that has yet to end. Ending the turn would stop it.
    pub approved_call: Option<ToolCallId>,
    /// A denied request that is answered only once the cancelled turn has ended.
    pub withheld_denial: Option<PermissionRequest>,
    delivery: SteeringDelivery,
}

/// How far the steered inputs have got. An agent does not say when its model has them, but the model's first words
/// after a call has ended come from a new step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum SteeringDelivery {
    #[default]
    NothingSteered,
    WaitsForCallToEnd,
    WaitsForNextStep,
    ReachedModel,
}

impl Steering {
    pub fn observe(&mut self, update: &SessionUpdate) {
        let has_ended = |status| matches!(status, ToolCallStatus::Completed | ToolCallStatus::Failed);
        let ended_call = match update {
            SessionUpdate::ToolCall(call) if has_ended(call.status) => Some(&call.tool_call_id),
            SessionUpdate::ToolCallUpdate(call) if call.fields.status.is_some_and(has_ended) => {
                Some(&call.tool_call_id)
            }
            _ => None,
        };
        self.approved_call.take_if(|approved| Some(&*approved) == ended_call);
        let is_from_model = matches!(update, SessionUpdate::AgentMessageChunk(_) | SessionUpdate::AgentThoughtChunk(_));
        self.delivery = match self.delivery {
            // An agent has words of its own for a turn that is cancelled.
            delivery if self.has_cancelled_turn => delivery,
            SteeringDelivery::WaitsForCallToEnd if ended_call.is_some() => SteeringDelivery::WaitsForNextStep,
            SteeringDelivery::WaitsForNextStep if is_from_model => SteeringDelivery::ReachedModel,
            delivery => delivery,
        };
    }

    pub fn cancel_turn(&mut self, worker: &Worker) {
        if !std::mem::replace(&mut self.has_cancelled_turn, true) {
            worker.cancel_turn();
        }
    }
}

impl WorkerTurn<'_> {
    /// Hands over what the user has said since the last look, unless the turn is in no state to take it.
    pub(super) async fn steer_if_due(&mut self, worker: &Worker) -> Result<()> {
        if self.steering.delivery == SteeringDelivery::ReachedModel {
            self.steering.delivery = SteeringDelivery::NothingSteered;
            let mut transaction = self.transaction_with_events().await?;
            transaction.move_inputs(WorkerInputStage::Steered, WorkerInputStage::Sent).await?;
            transaction.commit().await?;
        }
        let Steering { has_news, pending_outcome, has_cancelled_turn, approved_call, .. } = &self.steering;
        let would_stop_approved_call = !worker.can_steer && approved_call.is_some();
        let is_busy = pending_outcome.is_some() || !self.blocked_calls.is_empty();
        if !has_news || *has_cancelled_turn || is_busy || would_stop_approved_call {
            return Ok(());
        }
        self.steering.has_news = false;
        let mut transaction = self.runner.host.journal.edit(self.runner.task).await?;
        let inputs = users_waiting_inputs(&mut transaction).await?;
        if inputs.is_empty() {
            return Ok(());
        }
        if !worker.can_steer {
            self.steering.cancel_turn(worker);
            return Ok(());
        }
        let prompt = prompts::compose_for_steering(&mut transaction, &inputs, &self.runner.host.layout).await?;
        for input in &inputs {
            transaction.mark_input_steered(input).await?;
        }
        if transaction.open_questions().await?.is_empty() {
            transaction.transition(TaskTransition::Start)?;
        }
        transaction.commit().await?;
        self.steering.delivery = SteeringDelivery::NothingSteered;
        let content = self.content_of(prompt, worker).await;
        self.steering.pending_outcome = Some(worker.steer(content).boxed());
        Ok(())
    }

    pub(super) fn take_steering_outcome(&mut self, outcome: SteeringOutcome, worker: &Worker) {
        self.steering.pending_outcome = None;
        match outcome {
            SteeringOutcome::Injected if worker.steers_at_once() => {
                self.steering.delivery = SteeringDelivery::ReachedModel;
            }
            SteeringOutcome::Injected => self.steering.delivery = SteeringDelivery::WaitsForCallToEnd,
            // The inputs stay unread, so they start the next turn.
            SteeringOutcome::NotTaken => self.steering.cancel_turn(worker),
        }
    }
}

/// Returns the waiting inputs that hold the user's own words. The others can wait for the turn to end.
pub(super) async fn users_waiting_inputs(transaction: &mut TaskTransaction) -> Result<Vec<WorkerInput>> {
    let mut inputs = Vec::new();
    for input in transaction.unread_inputs().await? {
        let is_users = match &input.body {
            WorkerInputBody::Followup { .. } | WorkerInputBody::AddedWords { .. } => true,
            WorkerInputBody::Answer { question, answer } => {
                let asked = transaction.store.question(*question).await?;
                answer.text.is_some()
                    || !input.files.is_empty()
                    || asked.is_some_and(|asked| asked.question.kind == QuestionKind::Question)
            }
            WorkerInputBody::Request { .. } | WorkerInputBody::Note { .. } => false,
        };
        if is_users && input.stage == WorkerInputStage::Waiting {
            inputs.push(input);
        }
    }
    Ok(inputs)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn steered_words_have_reached_the_model_only_once_it_speaks_after_a_call_has_ended() {
        let said = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": "Next" } });
        let ended = json!({ "sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed" });
        let has_reached = |has_cancelled_turn, updates: &[&serde_json::Value]| {
            let delivery = SteeringDelivery::WaitsForCallToEnd;
            let mut steering = Steering { delivery, has_cancelled_turn, ..Steering::default() };
            for update in updates {
                steering.observe(&serde_json::from_value((*update).clone()).unwrap());
            }
            steering.delivery == SteeringDelivery::ReachedModel
        };
        assert!(has_reached(false, &[&ended, &said]));
        assert!(!has_reached(false, &[&said, &ended]));
        assert!(!has_reached(true, &[&ended, &said]));
    }
}
