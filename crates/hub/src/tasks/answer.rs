//! `bridge__host_answer`, and the owner's `approve` and `deny`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Attachment, Choice, IdempotencyKey, Name, Order, Question, QuestionId, QuestionKind, QuestionStatus, Reader,
    Refusal, Reply, ReplyVerdict, Scope, SendState, TaskId,
};
use tieline_store::hub::Mirrored;

use super::{SentFiles, supervisors};
use crate::{
    operation::{Call, Callers, Effect, Operation, ToolDeclaration},
    results::Render,
};

/// This is long enough for a stopped worker to start again and take the answer.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerQuestion {
    /// The question's id, from bridge__host_updates or bridge__host_questions.
    #[schemars(extend("type" = ["string", "integer"]))]
    pub question: QuestionId,
    /// The user's answer, in their words.
    pub text: Option<String>,
    /// The key of the option that the user picked, or "A,C" if it `takes_several`. For a permission prompt, "deny" or "allow".
    pub choice: Option<String>,
    /// Pictures and files from the user, if this app can pass them.
    #[serde(default, skip_serializing_if = "SentFiles::is_empty")]
    pub files: SentFiles,
    /// The task that you believe the question is on. The answer is refused if it is on another.
    pub task: Option<TaskId>,
    /// Only if two machines share this id.
    pub machine: Option<Name>,
    /// Your own id for this send, as for bridge__host_request.
    pub key: Option<IdempotencyKey>,
}

/// The owner's decision on a permission prompt. It is not a tool, so no chat can reach it with any token.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecidePrompt {
    pub question: QuestionId,
    pub allow: bool,
    /// Also allows the same thing for the rest of the task, where the prompt offers that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_task: bool,
    /// Words for the worker.
    pub text: Option<String>,
    pub machine: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<IdempotencyKey>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Answered {
    /// delivered: the worker has it. pending: the machine has it, and the worker gets it next. queued: the hub keeps it
    /// until the machine is back. forwarded: the machine's supervisor gets it, to pass on. recorded: it is in the work
    /// ledger, or the task stopped before the worker got it.
    pub outcome: AnswerOutcome,
    /// True when the question already had an answer. The first one stands, and this is its outcome.
    pub repeat: bool,
    pub question: QuestionId,
    pub task: TaskId,
    /// The key of the option that stands as the answer.
    pub choice: Option<String>,
    /// Why it is queued, or what an outside supervisor did with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Whether the answer that stands came with another send, so that nothing of this one was taken.
    #[serde(skip)]
    pub came_too_late: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AnswerOutcome {
    Delivered,
    Pending,
    Forwarded,
    Recorded,
    Queued,
}

impl Operation for AnswerQuestion {
    const NAME: &str = "host_answer";
    const SCOPE: Scope = Scope::App;
    const CALLERS: Callers = Callers::WithScopeOrConfined;
    const EFFECT: Effect = Effect::Adds;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Answer a worker's question",
        "Answers one question, by its id, and the answer goes to the exact worker that asked. Ask the user first and \
         pass on their words as `text`, their pick as `choice`, or both. A question that is no longer current is \
         refused with the id of the current one. Answering again returns the first result. You may deny a permission \
         prompt, but a chat message is not approval: when `needs_owner` is true, tell the user to approve it on \
         tieline's dashboard, or to run `tieline approve ID`.",
    ));
    type Output = Answered;

    async fn run(self, call: &Call) -> Result<Answered, Refusal> {
        let question = call.question(self.question, self.machine.as_ref()).await?;
        let reply = Reply { text: self.text, choice: self.choice, task: self.task, by_owner: false };
        answer(call, question, reply, self.files.store(call).await?, self.key.as_ref()).await
    }
}

impl Operation for DecidePrompt {
    const NAME: &str = "decide";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Adds;
    type Output = Answered;

    async fn run(self, call: &Call) -> Result<Answered, Refusal> {
        let id = self.question;
        let question = call.question(id, self.machine.as_ref()).await?;
        if question.value.kind != QuestionKind::Permission && !supervisors::is_answered_by_typing(&question.value) {
            return Err(Refusal::invalid(format!("question {id} is not a permission prompt"))
                .with_command("answer it", format!("tieline host answer {id} \"…\"")));
        }
        let choice = if !self.allow {
            Choice::DENY
        } else if self.for_task && question.value.offers(Choice::ALLOW_FOR_TASK) {
            Choice::ALLOW_FOR_TASK
        } else {
            Choice::ALLOW
        };
        let reply = Reply { text: self.text, choice: Some(choice.into()), task: None, by_owner: true };
        let machine = question.machine.clone();
        let is_landing = self.allow && question.value.landing.is_some();
        let mut answered = answer(call, question, reply, Vec::new(), self.key.as_ref()).await?;
        match &answered.choice {
            Some(first) if first != choice => {
                Err(Refusal::conflict(format!("question {id} was already answered with \"{first}\", and that stands"))
                    .with_advice(format!("send {} a follow-up instead", answered.task)))
            }
            // A receipt with a note already says what came of it.
            Some(_) if is_landing && answered.note.is_none() => {
                answered.note = Some(call.landing_outcome(&machine, answered.task).await?);
                Ok(answered)
            }
            _ => Ok(answered),
        }
    }
}

async fn answer(
    call: &Call,
    asked: Mirrored<Question>,
    reply: Reply,
    files: Vec<Attachment>,
    key: Option<&IdempotencyKey>,
) -> Result<Answered, Refusal> {
    let Mirrored { machine, value: Question { id, task, .. }, .. } = asked.clone();
    // The machine decides whether an answer is valid. While it is offline, an answer that it would surely refuse is
    // refused here, and not left to wait.
    let route = if call.link(&machine).await?.is_some() {
        Ok(machine.clone())
    } else {
        check_while_offline(call, &asked, &reply).await.map(|_| machine.clone())
    };
    let sent = call.submit(Order::Answer { question: id, reply, files }, key, route).await?;

    let QuestionStatus::Answered { send: first, choice } = call.question(id, Some(&machine)).await?.value.status else {
        return Ok(Answered {
            outcome: AnswerOutcome::Queued,
            repeat: sent.repeat,
            question: id,
            task,
            choice: None,
            note: sent.note,
            came_too_late: false,
        });
    };
    let came_too_late = first != sent.receipt.send;
    let repeat = sent.repeat || came_too_late;
    let receipt =
        call.await_receipt(&call.send(&first).await?, DELIVERY_TIMEOUT, |state| state != SendState::Pending).await?;
    let outcome = match receipt.state {
        SendState::Delivered => AnswerOutcome::Delivered,
        SendState::Pending => AnswerOutcome::Pending,
        SendState::Forwarded => AnswerOutcome::Forwarded,
        _ => AnswerOutcome::Recorded,
    };
    Ok(Answered { outcome, repeat, question: id, task, choice, note: receipt.note, came_too_late })
}

async fn check_while_offline(call: &Call, asked: &Mirrored<Question>, reply: &Reply) -> Result<ReplyVerdict, Refusal> {
    let open =
        call.hub.store.open_questions(call.caller.account, Some(&asked.machine), Some(asked.value.task), 0, 2).await?;
    let verdict = asked.value.judge(reply, open.last().map(|current| current.value.id))?;
    let id = asked.value.id;
    let queued = call.hub.store.outbox(call.caller.account, &asked.machine, 0, i64::MAX).await?;
    let differs = |order: &Order| matches!(order, Order::Answer { question, reply: first, .. } if *question == id && first != reply);
    match queued.iter().find(|send| differs(&send.order)) {
        None => Ok(verdict),
        Some(first) => Err(Refusal::conflict(format!(
            "another answer to question {id} is waiting for {}, and only the first counts",
            asked.machine
        ))
        .with_advice(format!("to change it, cancel {} first", first.id))),
    }
}

impl Render for Answered {
    fn render(&self, _: Reader) -> String {
        let Self { question, task, .. } = self;
        let choice = self.choice.as_ref().map(|choice| format!(" ({choice})")).unwrap_or_default();
        let usual = match self.outcome {
            AnswerOutcome::Delivered => format!("the worker on {task} has the answer{choice}."),
            AnswerOutcome::Pending => format!("the answer{choice} is stored, and the worker on {task} gets it next."),
            AnswerOutcome::Forwarded => format!("the supervisor of {task} gets the answer{choice}."),
            AnswerOutcome::Recorded => {
                format!("the answer{choice} is stored, but {task} stopped before its worker got it.")
            }
            AnswerOutcome::Queued => "the machine has yet to take it.".into(),
        };
        let what = format!("{}: {}", self.outcome, self.note.as_ref().unwrap_or(&usual));
        if self.repeat {
            format!(
                "Question {question} already had an answer, so nothing new was sent. To change it, send {task} a \
                 follow-up.\n\
                 The first answer was {what}"
            )
        } else {
            what
        }
    }
}
