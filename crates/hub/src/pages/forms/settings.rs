//! The forms of the Settings and Machines pages.

use axum::http::StatusCode;
use maud::html;
use serde::Deserialize;
use tieline_core::{Name, Reader, Refusal};

use super::{DashboardForm, FormOutcome, operation_as_form};
use crate::{
    accounts::{DisconnectApp, GrantComputer, SetControl},
    auth::{CreateToken, DerivedTokenKind, EndSignIn, RevokeToken},
    catalog,
    events::notify::{AddNotifier, BrowserChannel, NotifierChannel, PushSubscription, RemoveNotifier, TestNotifiers},
    operation::Operation,
    pages::frame::PageContext,
    results::Render,
};

operation_as_form!(SetControl, |control| if control.agent_control {
    "Agent control is on."
} else {
    "Agent control is off."
});
operation_as_form!(DisconnectApp, |_| "Disconnected.");
operation_as_form!(GrantComputer, |done| done.message);
operation_as_form!(RevokeToken, |revoked| revoked.render(Reader::Person));
operation_as_form!(TestNotifiers, |done| done.message);
operation_as_form!(RemoveNotifier, |done| done.message);
operation_as_form!(EndSignIn, |done| done.message);

impl DashboardForm for CreateToken {
    const NAME: &str = <Self as Operation>::NAME;

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let token = catalog::run(&context.call, self).await?.token;
        let card = html! {
            div.card role="status" data-offers-copy { p { "Copy it now. It cannot be shown again." } pre { (token) } }
        };
        Ok(FormOutcome::Card { card, status: StatusCode::OK, title: "Your new token" })
    }
}

/// The notifier's name, beside the fields of its channel.
#[derive(Deserialize)]
pub(in crate::pages) struct NotifierForm {
    name: Name,
    #[serde(flatten)]
    channel: NotifierChannel,
}

impl DashboardForm for NotifierForm {
    const NAME: &str = AddNotifier::NAME;

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let Self { name, channel } = self;
        Ok(FormOutcome::Message(catalog::run(&context.call, AddNotifier { name, channel }).await?.message))
    }
}

/// Has the hub notify the browser that sends it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::pages) struct BrowserNotifierForm {
    endpoint: String,
    p256dh: String,
    auth: String,
    #[serde(default)]
    shows_words: bool,
}

impl DashboardForm for BrowserNotifierForm {
    const NAME: &str = "notify_browser";

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let Self { endpoint, p256dh, auth, shows_words } = self;
        let name = BrowserChannel::notifier_name(&endpoint);
        let session = &context.session;
        let channel = NotifierChannel::Browser(BrowserChannel {
            subscription: PushSubscription { endpoint, p256dh, auth },
            browser: session.record.browser.clone(),
            session: session.id(),
            session_expires: session.record.since + DerivedTokenKind::SESSION.lifetime,
            shows_words,
        });
        catalog::run(&context.call, AddNotifier { name, channel }).await?;
        let manner = if shows_words { "with" } else { "without" };
        Ok(FormOutcome::Message(format!("This browser gets notifications, {manner} the tasks' words.")))
    }
}
