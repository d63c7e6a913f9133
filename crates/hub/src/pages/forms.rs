//! The dashboard's forms. Each runs an operation through the catalog, so it is checked and audited as any call is.
//!
//! A form whose fields are exactly an operation's arguments is that operation's own struct. Every form is safe to send
//! twice: an answer, a landing and a cancellation by what they name, a token by its name, and words by being the same.

use axum::http::StatusCode;
use futures::future::BoxFuture;
use maud::{Markup, html};
use serde::{Deserialize, de::DeserializeOwned};
use tieline_core::{Name, PermissionMode, Priority, Refusal, TaskOrRequest};

use crate::{
    accounts::{DisconnectApp, GrantComputer, SetControl},
    auth::{CreateToken, EndSignIn, RevokeToken},
    catalog,
    events::notify::{AddNotifier, NotifierChannel, RemoveNotifier, TestNotifiers},
    mailbox::tools::SendMessage,
    operation::{Call, Operation, deserialize_arguments},
    paths::task_path,
    tasks::{
        AnswerQuestion, CancelTask, CheckTask, DecidePrompt, DiscardTask, LandTask, RequestTask, SendFollowup,
        SentFiles, StopTask,
    },
};

/// Every form that `/do/NAME` takes.
pub(super) static FORMS: &[FormHandler] = &[
    FormHandler::of::<NewTaskForm>(),
    FormHandler::of::<FollowupForm>(),
    FormHandler::of::<AnswerQuestion>(),
    FormHandler::of::<DecidePrompt>(),
    FormHandler::of::<StopTask>(),
    FormHandler::of::<CancelTask>(),
    FormHandler::of::<CheckTask>(),
    FormHandler::of::<DiscardTask>(),
    FormHandler::of::<LandTask>(),
    FormHandler::of::<SendMessage>(),
    FormHandler::of::<SetControl>(),
    FormHandler::of::<DisconnectApp>(),
    FormHandler::of::<GrantComputer>(),
    FormHandler::of::<CreateToken>(),
    FormHandler::of::<RevokeToken>(),
    FormHandler::of::<NotifierForm>(),
    FormHandler::of::<TestNotifiers>(),
    FormHandler::of::<RemoveNotifier>(),
    FormHandler::of::<EndSignIn>(),
];

/// Implemented by a form's fields. A field that was left empty is missing.
pub(super) trait DashboardForm: DeserializeOwned + Send {
    /// The name of the operation that the form runs, which is also the end of its address.
    const NAME: &str;

    fn submit(self, call: &Call) -> impl Future<Output = Result<FormOutcome, Refusal>> + Send;
}

/// A form with its type erased.
pub(super) struct FormHandler {
    pub name: &'static str,
    /// Takes the form's own fields, URL-encoded.
    pub parse_and_submit: for<'a> fn(&'a Call, &'a str) -> BoxFuture<'a, Result<FormOutcome, Refusal>>,
}

impl FormHandler {
    const fn of<F: DashboardForm>() -> Self {
        Self {
            name: F::NAME,
            parse_and_submit: |call, fields| {
                Box::pin(async move {
                    let form: F = deserialize_arguments(serde_urlencoded::Deserializer::new(
                        url::form_urlencoded::parse(fields.as_bytes()),
                    ))?;
                    form.submit(call).await
                })
            },
        }
    }
}

/// What the owner sees after a form was sent.
pub(super) enum FormOutcome {
    /// A short message, on the page that the form is on.
    Message(String),
    /// A short message, and another page.
    GoTo { path: String, message: String },
    /// Something that has to stay on the screen. Without the script it is a page, with this status and title.
    Card { card: Markup, status: StatusCode, title: &'static str },
}

/// The message after a send: the send's own note if it has one, and `usual` if it went as usual.
fn send_message(note: Option<String>, is_repeat: bool, usual: &str) -> String {
    note.unwrap_or_else(|| if is_repeat { "That had already been sent, so nothing new was." } else { usual }.into())
}

/// Makes an operation's own struct a form, given the message that its result leads to.
macro_rules! operation_as_form {
    ($operation:ty, |$result:pat_param| $message:expr) => {
        impl DashboardForm for $operation {
            const NAME: &str = <Self as Operation>::NAME;

            async fn submit(self, call: &Call) -> Result<FormOutcome, Refusal> {
                let $result = catalog::run(call, self).await?;
                Ok(FormOutcome::Message($message.into()))
            }
        }
    };
}

operation_as_form!(AnswerQuestion, |answered| send_message(answered.note, answered.repeat, "Answered."));
operation_as_form!(StopTask, |stopped| stopped.note);
operation_as_form!(CancelTask, |cancelled| send_message(cancelled.note, false, "Cancelled."));
operation_as_form!(CheckTask, |checking| send_message(checking.note, false, "It is being checked again."));
operation_as_form!(DiscardTask, |task| {
    let usual = if task.discarded { "Discarded. You can bring it back for 30 days." } else { "Brought back." };
    send_message(task.note, false, usual)
});
operation_as_form!(SendMessage, |_| "Sent.");
operation_as_form!(SetControl, |_| "Saved.");
operation_as_form!(DisconnectApp, |_| "Disconnected.");
operation_as_form!(GrantComputer, |done| done.message);
operation_as_form!(RevokeToken, |_| "Revoked.");
operation_as_form!(TestNotifiers, |done| done.message);
operation_as_form!(RemoveNotifier, |done| done.message);
operation_as_form!(EndSignIn, |done| done.message);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTaskForm {
    text: String,
    /// A machine's name, and then a space and a repository's path if the machine has repositories.
    #[serde(rename = "place")]
    destination: Option<String>,
    priority: Option<Priority>,
    attempts: Option<u8>,
    base: Option<String>,
    worker: Option<Name>,
    model: Option<String>,
    effort: Option<String>,
    mode: Option<PermissionMode>,
    #[serde(default)]
    files: SentFiles,
}

impl DashboardForm for NewTaskForm {
    const NAME: &str = RequestTask::NAME;

    async fn submit(self, call: &Call) -> Result<FormOutcome, Refusal> {
        let Self { text, destination, priority, attempts, base, worker, model, effort, mode, files } = self;
        let mut parts = destination.iter().flat_map(|destination| destination.splitn(2, ' '));
        let machine = parts.next().map(str::parse).transpose()?;
        let repo = parts.next().map(String::from);
        let worker = worker.iter().map(Name::to_string).collect();
        let model = model.into_iter().collect();
        let request = RequestTask {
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
            key: None,
        };
        let requested = catalog::run(call, request).await?;
        Ok(FormOutcome::GoTo {
            path: requested.task.map_or("/machines".into(), |task| task_path(&requested.machine, task)),
            message: send_message(requested.note, requested.repeat, "Started."),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FollowupForm {
    task: TaskOrRequest,
    machine: Option<Name>,
    text: String,
    /// The line of the diff that a review's comment is about.
    #[serde(rename = "about")]
    quoted_line: Option<String>,
    worker: Option<Name>,
    model: Option<String>,
    effort: Option<String>,
    mode: Option<PermissionMode>,
    #[serde(default)]
    files: SentFiles,
}

impl DashboardForm for FollowupForm {
    const NAME: &str = SendFollowup::NAME;

    async fn submit(self, call: &Call) -> Result<FormOutcome, Refusal> {
        let Self { task, machine, text, quoted_line, worker, model, effort, mode, files } = self;
        let text = match quoted_line {
            Some(line) => format!("{line}\n\n{text}"),
            None => text,
        };
        let sent =
            catalog::run(call, SendFollowup { task, text, worker, model, effort, mode, files, machine, key: None })
                .await?;
        Ok(FormOutcome::Message(send_message(sent.note, sent.repeat, "Sent.")))
    }
}

impl DashboardForm for DecidePrompt {
    const NAME: &str = <Self as Operation>::NAME;

    async fn submit(self, call: &Call) -> Result<FormOutcome, Refusal> {
        let usual = if self.allow { "Approved." } else { "Denied." };
        let answered = catalog::run(call, self).await?;
        Ok(FormOutcome::Message(send_message(answered.note, answered.repeat, usual)))
    }
}

impl DashboardForm for LandTask {
    const NAME: &str = <Self as Operation>::NAME;

    async fn submit(self, call: &Call) -> Result<FormOutcome, Refusal> {
        let task = self.task;
        let outcome = catalog::run(call, self).await?;
        let message = format!("{task} {outcome}.");
        if !outcome.went_back_to_worker() {
            return Ok(FormOutcome::Message(message));
        }
        let card = html! { div.card.failed role="alert" { p { (message) } } };
        Ok(FormOutcome::Card { card, status: StatusCode::CONFLICT, title: "Nothing was changed" })
    }
}

impl DashboardForm for CreateToken {
    const NAME: &str = <Self as Operation>::NAME;

    async fn submit(self, call: &Call) -> Result<FormOutcome, Refusal> {
        let token = catalog::run(call, self).await?.token;
        let card = html! { div.card role="status" { p { "Copy it now. It cannot be shown again." } pre { (token) } } };
        Ok(FormOutcome::Card { card, status: StatusCode::OK, title: "Your new token" })
    }
}

/// The notifier's name, beside the fields of its channel.
#[derive(Deserialize)]
pub(super) struct NotifierForm {
    name: Name,
    #[serde(flatten)]
    channel: NotifierChannel,
}

impl DashboardForm for NotifierForm {
    const NAME: &str = AddNotifier::NAME;

    async fn submit(self, call: &Call) -> Result<FormOutcome, Refusal> {
        let Self { name, channel } = self;
        Ok(FormOutcome::Message(catalog::run(call, AddNotifier { name, channel }).await?.message))
    }
}
