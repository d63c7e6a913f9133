//! The ways to reach the owner: an ntfy topic, email, and a browser.

use std::time::Duration;

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    message::{Mailbox, header::ContentType},
    transport::smtp::authentication::Credentials,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tieline_core::{AccountId, text};
use url::{Host, Url};

use super::browser::BrowserChannel;
use crate::{
    outbound::{self, Outbound, OutboundError},
    state::Hub,
};

const SEND_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum NotifierChannel {
    Ntfy { url: String, token: Option<String> },
    Email { to: String, from: String, smtp: String, user: Option<String>, password: Option<String> },
    Browser(BrowserChannel),
}

pub(super) struct Notification {
    /// Which task, and what happened, with no word of the task's own.
    pub words: String,
    /// The dashboard's page that it opens.
    pub path: String,
    /// What a browser adds to `path`, to open on the card or the changes that wait.
    pub place: String,
    /// The task's own words. Only a browser gets them, since only that is encrypted, and only if the owner asks.
    pub details: Option<String>,
    /// The path of the task or the race that it is about. A browser keeps only the last notification for each.
    pub subject: String,
    pub is_urgent: bool,
}

impl Notification {
    pub fn about_the_hub(words: &str) -> Self {
        Self {
            words: words.into(),
            path: "/".into(),
            place: String::new(),
            details: None,
            subject: "/".into(),
            is_urgent: false,
        }
    }
}

/// Returns the client that a notifier has to go through. The operator's addresses may be private, but a member's are
/// held to the rules for callbacks.
fn outbound_for(hub: &Hub, account: AccountId) -> Option<&Outbound> {
    (account != AccountId::FIRST).then_some(&hub.outbound)
}

fn is_local(url: &Url) -> bool {
    outbound::is_local(url.host_str().and_then(|host| Host::parse(host).ok()))
}

/// Splits an ntfy address into the server's root and the topic.
fn ntfy_topic(address: &str, has_token: bool) -> Result<(Url, String), String> {
    let url =
        Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty());
    let is_topic = |topic: &&str| {
        (1..=64).contains(&topic.len()) && topic.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    let parts = url
        .as_ref()
        .and_then(|url| Some((url.join("/").ok()?, Some(url.path().trim_matches('/')).filter(is_topic)?.to_owned())));
    match parts.ok_or(
        "an ntfy address is like https://ntfy.example.com/TOPIC, with up to 64 letters, digits, - and _ in the topic",
    )? {
        (root, _) if has_token && root.scheme() == "http" && !is_local(&root) => {
            Err("plain http would expose the token; use https".into())
        }
        parts => Ok(parts),
    }
}

/// `smtps:` is TLS from the start, and `smtp:` must take up STARTTLS unless it is on this machine.
fn smtp_server(address: &str) -> Result<lettre::transport::smtp::AsyncSmtpTransportBuilder, String> {
    let url = Url::parse(address).ok().filter(|url| url.username().is_empty() && url.password().is_none());
    let builder = match url
        .as_ref()
        .and_then(|url| Some((url.scheme(), url.host_str()?.trim_matches(['[', ']']), is_local(url))))
    {
        Some(("smtps", host, _)) => AsyncSmtpTransport::<Tokio1Executor>::relay(host),
        Some(("smtp", host, false)) => AsyncSmtpTransport::<Tokio1Executor>::starttls_relay(host),
        Some(("smtp", host, true)) => Ok(AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host)),
        _ => return Err(
            "a mail server is like smtps://mail.example.com or smtp://mail.example.com:587, with no user or password"
                .into(),
        ),
    };
    Ok(url
        .and_then(|url| url.port())
        .into_iter()
        .fold(builder.map_err(|error| error.to_string())?, |builder, port| builder.port(port)))
}

fn mailbox(address: &str) -> Result<Mailbox, String> {
    address.parse().map_err(|_| format!("{} is not an email address", text::quote(address)))
}

impl NotifierChannel {
    /// Checks the channel's settings, and that it is at an address which the account may reach.
    pub(super) fn check(&self, hub: &Hub, account: AccountId) -> Result<(), String> {
        match (self, outbound_for(hub, account)) {
            (Self::Ntfy { url, .. }, Some(outbound)) => _ = outbound.vet(url)?,
            (Self::Email { smtp, .. }, Some(outbound)) if !outbound.trusts(smtp) => {
                return Err(
                    "a member's mail server has to be one that the hub's operator lists under `trusted_hosts`".into()
                );
            }
            _ => {}
        }
        match self {
            Self::Ntfy { url, token } => ntfy_topic(url, token.is_some()).map(drop),
            Self::Email { to, from, smtp, .. } => mailbox(to).and(mailbox(from)).and(smtp_server(smtp)).map(drop),
            Self::Browser(BrowserChannel { subscription, .. }) if subscription.has_valid_keys() => {
                let vetted = hub.outbound.vet(&subscription.endpoint);
                vetted.map(drop).map_err(|why| format!("this browser's push service cannot be used: {why}"))
            }
            Self::Browser(_) => Err("this browser's keys for notifications are not valid".into()),
        }
    }

    pub(super) fn target(&self) -> &str {
        match self {
            Self::Ntfy { url, .. } => url,
            Self::Email { to, .. } => to,
            Self::Browser(channel) => &channel.browser,
        }
    }

    pub(super) async fn send(&self, hub: &Hub, account: AccountId, notification: &Notification) -> Result<(), String> {
        self.check(hub, account)?;
        tokio::time::timeout(SEND_TIMEOUT, self.try_to_send(hub, account, notification))
            .await
            .unwrap_or(Err(format!("there was no answer in {SEND_TIMEOUT:?}")))
    }

    async fn try_to_send(&self, hub: &Hub, account: AccountId, notification: &Notification) -> Result<(), String> {
        let Notification { words, path, is_urgent, .. } = notification;
        let link = hub.url_of(path);
        let root_cause = |error: &dyn std::error::Error| {
            std::iter::successors(Some(error), |error| error.source())
                .last()
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        match self {
            Self::Browser(channel) => channel.send(hub, notification).await,
            Self::Ntfy { url, token } => {
                let (root, topic) = ntfy_topic(url, token.is_some())?;
                let message = json!({
                    "topic": topic,
                    "title": "tieline",
                    "message": words,
                    "click": link,
                    "priority": if *is_urgent { 4 } else { 3 }
                });
                let build_request = |request: reqwest::RequestBuilder| {
                    token.iter().fold(request.json(&message), |request, token| request.bearer_auth(token))
                };
                let response = match outbound_for(hub, account) {
                    Some(outbound) => {
                        let sent = outbound.send(reqwest::Method::POST, root.as_str(), build_request).await;
                        sent.map_err(OutboundError::words)?
                    }
                    None => {
                        let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
                        let client = client.build().map_err(|error| root_cause(&error))?;
                        build_request(client.post(root))
                            .send()
                            .await
                            .map_err(|error| root_cause(&error.without_url()))?
                    }
                };
                let status = response.status();
                if status.is_success() { Ok(()) } else { Err(format!("ntfy answered {status}")) }
            }
            Self::Email { to, from, smtp, user, password } => {
                let message = Message::builder()
                    .from(mailbox(from)?)
                    .to(mailbox(to)?)
                    .subject(words)
                    .message_id(None)
                    .header(ContentType::TEXT_PLAIN);
                let message = message.body(format!("{words}\n\n{link}\n")).map_err(|error| root_cause(&error))?;
                let credentials = user.clone().map(|user| Credentials::new(user, password.clone().unwrap_or_default()));
                let server = credentials
                    .into_iter()
                    .fold(smtp_server(smtp)?, |server, credentials| server.credentials(credentials));
                let sent = server.build::<Tokio1Executor>().send(message).await;
                sent.map(drop).map_err(|error| match (text::shorten(&root_cause(&error), 200), error.status()) {
                    (why, Some(status)) => format!("the mail server answered {status} {why}"),
                    (why, None) => format!("{why} (smtps:// is for port 465, and smtp:// for STARTTLS on port 587)"),
                })
            }
        }
    }
}
