//! The dashboard's forms. Each runs an operation through the catalog, so it is checked and audited as any call is, and
//! words its message from that operation's result.
//!
//! A form whose fields are exactly an operation's arguments is that operation's own struct. Every form is safe to send
//! twice: one that carries words by its key, and any other by what it names.

mod inbox;
mod messages;
mod settings;
mod tasks;

use axum::http::StatusCode;
use futures::future::BoxFuture;
use maud::{Markup, html};
use serde::de::DeserializeOwned;
use tieline_core::Refusal;

pub(super) use self::{
    inbox::{InboxForm, InboxTask},
    messages::{CommentForm, FollowupForm, MailboxForm, NewTaskForm},
    settings::{BrowserNotifierForm, NotifierForm},
};
use super::{frame::PageContext, parts::prose};
use crate::{
    accounts::{DisconnectApp, GrantComputer, SetControl},
    auth::{CreateToken, EndSignIn, RevokeToken},
    events::notify::{RemoveNotifier, TestNotifiers},
    operation::deserialize_arguments,
    reviews::{MarkSeen, RemoveComment, SendReview},
    tasks::{AnswerQuestion, CancelTask, CheckTask, DecidePrompt, DiscardTask, LandTask, StopTask},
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
    FormHandler::of::<InboxForm>(),
    FormHandler::of::<CommentForm>(),
    FormHandler::of::<RemoveComment>(),
    FormHandler::of::<SendReview>(),
    FormHandler::of::<MarkSeen>(),
    FormHandler::of::<MailboxForm>(),
    FormHandler::of::<BrowserNotifierForm>(),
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

    /// Whether the form has a field `key`, by which a repeat is known. The script sends such a form again by itself if it
    /// got no answer.
    const TAKES_KEY: bool = false;
    /// The hidden fields that can change while the form stays the same one, with the same draft.
    const PASSING_FIELDS: &[&str] = &[];

    fn submit(self, context: &PageContext) -> impl Future<Output = Result<FormOutcome, Refusal>> + Send;
}

/// A form with its type erased.
pub(super) struct FormHandler {
    pub name: &'static str,
    /// Takes the form's own fields, URL-encoded.
    pub parse_and_submit: for<'a> fn(&'a PageContext, &'a str) -> BoxFuture<'a, Result<FormOutcome, Refusal>>,
}

impl FormHandler {
    const fn of<F: DashboardForm>() -> Self {
        Self {
            name: F::NAME,
            parse_and_submit: |context, fields| {
                Box::pin(async move {
                    let form: F = deserialize_arguments(serde_urlencoded::Deserializer::new(
                        url::form_urlencoded::parse(fields.as_bytes()),
                    ))?;
                    form.submit(context).await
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

impl FormOutcome {
    /// A card that says what went wrong, one paragraph for each message.
    fn failure(title: &'static str, messages: &[String]) -> Self {
        let card = html! { div.card.failed role="alert" { @for message in messages { p.words { (prose(message)) } } } };
        Self::Card { card, status: StatusCode::CONFLICT, title }
    }
}

/// Makes an operation's own struct a form, given the message that its result leads to.
macro_rules! operation_as_form {
    ($operation:ty, |$result:pat_param| $message:expr) => {
        impl $crate::pages::forms::DashboardForm for $operation {
            const NAME: &str = <Self as $crate::operation::Operation>::NAME;

            async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
                let $result = $crate::catalog::run(&context.call, self).await?;
                Ok(FormOutcome::Message($message.into()))
            }
        }
    };
}
use operation_as_form;
