//! The two ways to reach the owner: an ntfy topic, and email.

use std::time::Duration;

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    message::{Mailbox, header::ContentType},
    transport::smtp::authentication::Credentials,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tieline_core::text;
use url::{Host, Url};

use crate::outbound::{self, Outbound, OutboundError};

const SEND_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum NotifierChannel {
    Ntfy { url: String, token: Option<String> },
    Email { to: String, from: String, smtp: String, user: Option<String>, password: Option<String> },
}

pub(super) struct Notification {
    pub words: String,
    pub link: String,
    pub is_urgent: bool,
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
    /// Checks the channel's settings. If `outbound` is given, the channel has to be at an address that it may reach.
    pub(super) fn check(&self, outbound: Option<&Outbound>) -> Result<(), String> {
        match (self, outbound) {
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
        }
    }

    pub(super) fn target(&self) -> &str {
        match self {
            Self::Ntfy { url, .. } => url,
            Self::Email { to, .. } => to,
        }
    }

    pub(super) async fn send(&self, outbound: Option<&Outbound>, notification: &Notification) -> Result<(), String> {
        self.check(outbound)?;
        tokio::time::timeout(SEND_TIMEOUT, self.try_to_send(outbound, notification))
            .await
            .unwrap_or(Err(format!("there was no answer in {SEND_TIMEOUT:?}")))
    }

    async fn try_to_send(
        &self,
        outbound: Option<&Outbound>,
        Notification { words, link, is_urgent }: &Notification,
    ) -> Result<(), String> {
        let root_cause = |error: &dyn std::error::Error| {
            std::iter::successors(Some(error), |error| error.source())
                .last()
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        match self {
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
                let response = match outbound {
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
