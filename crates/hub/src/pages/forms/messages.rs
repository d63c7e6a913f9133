//! The forms that carry the owner's words.

use serde::Deserialize;
use tieline_core::{
    EventKind, IdempotencyKey, Name, PermissionMode, Priority, QuestionStatus, Refusal, TaskId, TaskOrRequest, text,
};

use super::{DashboardForm, FormOutcome};
use crate::{
    catalog,
    mailbox::tools::SendMessage,
    operation::Operation,
    pages::frame::PageContext,
    paths::task_path,
    reviews::{SaveComment, SendReview},
    secrets::hash,
    tasks::{AnswerQuestion, Answered, DecidePrompt, RequestTask, SendFollowup, SentFiles},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::pages) struct NewTaskForm {
    text: String,
    /// A machine's name, and then a space and a repository's path if the machine has repositories.
    #[serde(rename = "place")]
    destination: Option<String>,
    priority: Option<Priority>,
    attempts: Option<u8>,
    base: Option<String>,
    /// The ids of earlier tasks, with commas or spaces between them.
    #[serde(default)]
    after: String,
    worker: Option<Name>,
    model: Option<String>,
    effort: Option<String>,
    mode: Option<PermissionMode>,
    #[serde(default)]
    files: SentFiles,
    key: Option<IdempotencyKey>,
}

impl DashboardForm for NewTaskForm {
    const NAME: &str = RequestTask::NAME;
    const TAKES_KEY: bool = true;

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let Self { text, destination, priority, attempts, base, after, worker, model, effort, mode, files, key } = self;
        let mut parts = destination.iter().flat_map(|destination| destination.splitn(2, ' '));
        let machine = parts.next().map(str::parse).transpose()?;
        let repo = parts.next().map(String::from);
        let worker = worker.iter().map(Name::to_string).collect();
        let model = model.into_iter().collect();
        let request = RequestTask {
            after: after.replace(',', " ").split_whitespace().map(String::from).collect(),
            text,
            repo,
            project: None,
            priority,
            attempts,
            worker,
            model,
            effort,
            mode,
            base,
            files,
            machine,
            key,
        };
        let requested = catalog::run(&context.call, request).await?;
        let path = requested.task.map_or("/machines".into(), |task| task_path(&requested.machine, task));
        let message = match requested.task {
            Some(task) if requested.repeat => format!("That request is already {task}, so nothing new was started."),
            Some(task) => requested.note.unwrap_or(format!("{} has it, as {task}.", requested.machine)),
            None => requested.note.unwrap_or(format!("{} has it.", requested.machine)),
        };
        Ok(FormOutcome::GoTo { path, message })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::pages) struct FollowupForm {
    task: TaskOrRequest,
    machine: Option<Name>,
    #[serde(default)]
    text: String,
    /// Set by the button that accepts a plan, to the mode that the work then has.
    go_ahead: Option<PermissionMode>,
    worker: Option<Name>,
    model: Option<String>,
    effort: Option<String>,
    mode: Option<PermissionMode>,
    #[serde(default)]
    files: SentFiles,
    key: Option<IdempotencyKey>,
}

impl DashboardForm for FollowupForm {
    const NAME: &str = SendFollowup::NAME;
    const TAKES_KEY: bool = true;

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let Self { task, machine, mut text, go_ahead, worker, model, effort, mode, files, key } = self;
        if go_ahead.is_some() {
            text = format!("Go ahead with the plan.\n\n{text}").trim_end().into();
        }
        let mode = mode.or(go_ahead);
        let followup = SendFollowup { task, text, worker, model, effort, mode, files, machine, key };
        let sent = catalog::run(&context.call, followup).await?;
        let usual = if sent.repeat { "That had already been sent, and was not sent twice." } else { "Sent." };
        Ok(FormOutcome::Message(sent.note.unwrap_or(usual.into())))
    }
}

impl DashboardForm for AnswerQuestion {
    const NAME: &str = <Self as Operation>::NAME;
    const TAKES_KEY: bool = true;

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let machine = self.machine.clone();
        let only_choice = self.choice.clone().filter(|_| self.text.is_none() && self.files.is_empty());
        let answered = catalog::run(&context.call, self).await?;
        if answered.came_too_late && (only_choice.is_none() || only_choice != answered.choice) {
            return Err(late_answer(context, machine.as_ref(), &answered).await?);
        }
        Ok(FormOutcome::Message(answered.note.unwrap_or("Answered.".into())))
    }
}

impl DashboardForm for DecidePrompt {
    const NAME: &str = <Self as Operation>::NAME;
    const TAKES_KEY: bool = true;

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let usual = if self.allow { "Approved." } else { "Denied." };
        let machine = self.machine.clone();
        let has_note = self.text.is_some();
        let answered = catalog::run(&context.call, self).await?;
        if answered.came_too_late && has_note {
            return Err(late_answer(context, machine.as_ref(), &answered).await?);
        }
        Ok(FormOutcome::Message(answered.note.unwrap_or(usual.into())))
    }
}

/// Makes the refusal of an answer that came after another, and names the answer that stands.
async fn late_answer(context: &PageContext, machine: Option<&Name>, answered: &Answered) -> Result<Refusal, Refusal> {
    let (store, account) = context.store();
    let Answered { question, task, .. } = *answered;
    let mut standing = String::new();
    if let Some(machine) = machine {
        let answers = store.task_events_before(account, (machine, task), &[EventKind::Answered], i64::MAX, 50).await?;
        let is_its_answer = |asked: &tieline_core::Question| {
            asked.id == question && matches!(asked.status, QuestionStatus::Answered { .. })
        };
        if let Some(answer) = answers.iter().find(|row| row.value.question.as_ref().is_some_and(is_its_answer)) {
            standing = format!(" with “{}”", text::shorten(&answer.value.words().replace('\n', ", "), 300));
        }
    }
    let message = format!("That was already answered{standing}, which stands, so yours was not sent");
    Ok(Refusal::conflict(message).with_advice(format!("to change it, send {task} a follow-up")))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::pages) struct CommentForm {
    task: TaskId,
    machine: Name,
    id: Name,
    /// The comment's anchor, as JSON.
    anchor: String,
    #[serde(default)]
    text: String,
    /// A repeat is known by the comment's id.
    #[serde(rename = "key")]
    _key: Option<IdempotencyKey>,
}

impl DashboardForm for CommentForm {
    const NAME: &str = SaveComment::NAME;
    const TAKES_KEY: bool = true;

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let Self { task, machine, id, anchor, text, .. } = self;
        let anchor = serde_json::from_str(&anchor).map_err(|_| Refusal::invalid("the comment is on no line"))?;
        Ok(FormOutcome::Message(
            catalog::run(&context.call, SaveComment { task, machine, id, anchor, text }).await?.message,
        ))
    }
}

impl DashboardForm for SendReview {
    const NAME: &str = <Self as Operation>::NAME;
    const TAKES_KEY: bool = true;

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        Ok(FormOutcome::Message(catalog::run(&context.call, self).await?.message))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::pages) struct MailboxForm {
    text: String,
    /// Differs for each time that the page is loaded. It stands in for the key where there is no script.
    #[serde(rename = "client_id")]
    page_id: String,
    key: Option<IdempotencyKey>,
}

impl DashboardForm for MailboxForm {
    const NAME: &str = SendMessage::NAME;
    const TAKES_KEY: bool = true;
    const PASSING_FIELDS: &[&str] = &["client_id"];

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        // The mailbox takes a known id for a repeat whatever its text, so other words must make another id.
        let id = self.key.as_ref().map_or(self.page_id.as_str(), IdempotencyKey::as_str);
        let client_id = Some(hash(&format!("{id} {}", self.text)));
        let sent = catalog::run(&context.call, SendMessage { text: self.text, topic: None, client_id }).await?;
        Ok(FormOutcome::Message(format!("Stored as message {}.", sent.id)))
    }
}
