//! Clients: those that register (RFC 7591), and those whose id is the address of their own metadata document.
//!
//! Anyone may register anything, so a registration proves nothing and needs no record: the id that it gets spells out
//! what was registered. A flood of them therefore stores nothing and crowds out nobody.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use reqwest::{Method, header::ACCEPT};
use serde_json::{Value, json};
use tieline_core::text;
use url::Url;

use super::{OAUTH_SCOPE, OAuthError, deny};
use crate::{outbound, state::Hub};

const CLIENT_ID_PREFIX: &str = "tlc_";
const CLIENT_ID_BYTES: usize = 2048;
const NAME_CHARS: usize = 60;
/// The schemes that a browser runs or reads itself. Any other scheme is some app's own, such as an editor's.
const BROWSER_SCHEMES: [&str; 10] =
    ["javascript", "vbscript", "data", "blob", "file", "filesystem", "about", "ws", "wss", "ftp"];
const LOOPBACK_REDIRECTS: &[&str] = &["http://localhost/callback", "http://127.0.0.1/callback"];
/// The address, name and redirects of some metadata documents, whose hosts have a bot check that refuses many data
/// centres.
const KNOWN_DOCUMENTS: [(&str, &str, &[&str]); 4] = [
    (
        "https://claude.ai/oauth/mcp-oauth-client-metadata",
        "Claude",
        &["https://claude.ai/api/mcp/auth_callback", "https://claude.com/api/mcp/auth_callback"],
    ),
    ("https://claude.ai/oauth/claude-code-client-metadata", "Claude Code", LOOPBACK_REDIRECTS),
    ("https://chatgpt.com/oauth/client.json", "ChatGPT", &["https://chatgpt.com/connector_platform_oauth_redirect"]),
    ("https://chatgpt.com/oauth/codex/client.json", "Codex", LOOPBACK_REDIRECTS),
];

pub(crate) struct OAuthClient {
    /// The name that the client gives itself.
    pub name: String,
    redirects: Vec<String>,
    /// The host that published the client's metadata, which is all that is known for sure of any client.
    pub publisher: Option<String>,
}

pub(super) fn is_loopback(url: &Url) -> bool {
    url.scheme() == "http" && outbound::is_local(url.host())
}

impl OAuthClient {
    fn from_metadata(metadata: &Value) -> Result<Self, OAuthError> {
        let redirects: Vec<String> = serde_json::from_value(metadata["redirect_uris"].clone()).unwrap_or_default();
        let is_safe = |url: Url| {
            url.fragment().is_none()
                && url.username().is_empty()
                && !BROWSER_SCHEMES.contains(&url.scheme())
                && (url.scheme() != "http" || is_loopback(&url))
        };
        if redirects.is_empty() || !redirects.iter().all(|redirect| Url::parse(redirect).is_ok_and(is_safe)) {
            return deny(
                "invalid_redirect_uri",
                "`redirect_uris` lists addresses with no fragment: https, http on loopback, or an app's own scheme",
            );
        }
        let name: String =
            text::title(metadata["client_name"].as_str().unwrap_or_default()).chars().take(NAME_CHARS).collect();
        Ok(Self { name: if name.is_empty() { "An app".into() } else { name }, redirects, publisher: None })
    }

    fn known(id: &str) -> Option<Self> {
        let (_, name, redirects) = KNOWN_DOCUMENTS.iter().find(|(known, ..)| *known == id)?;
        Some(Self {
            name: name.to_string(),
            redirects: redirects.iter().map(ToString::to_string).collect(),
            publisher: Url::parse(id).ok()?.host_str().map(Into::into),
        })
    }

    /// Reads a client from the id that registration gave it. Returns `None` for an id that is an address.
    pub fn registered(id: &str) -> Option<Result<Self, OAuthError>> {
        if id.starts_with("https:") {
            return None;
        }
        let metadata =
            id.strip_prefix(CLIENT_ID_PREFIX).and_then(|rest| serde_json::from_slice(&BASE64.decode(rest).ok()?).ok());
        Some(metadata.map_or(
            deny("invalid_client", "this hub gave out no such `client_id`; connect the app again"),
            |metadata| Self::from_metadata(&metadata),
        ))
    }

    /// Finds a client by its id. A known metadata document is fetched only if `redirect` could be an address that its
    /// publisher has added since.
    pub async fn find(hub: &Hub, id: &str, redirect: Option<&str>) -> Result<Self, OAuthError> {
        if let Some(client) = Self::registered(id) {
            return client;
        }
        if let Some(client) = Self::known(id).filter(|client| client.redirect(redirect).is_ok()) {
            return Ok(client);
        }
        let url = hub
            .outbound
            .vet(id)
            .or_else(|reason| deny("invalid_client", format!("the `client_id` is refused: {reason}")))?;
        let fetched = async {
            outbound::read_json(
                hub.outbound.send(Method::GET, id, |request| request.header(ACCEPT, "application/json")).await?,
            )
            .await
        };
        match fetched.await {
            Ok(metadata) if metadata["client_id"] == id && url.path() != "/" => {
                Ok(Self { publisher: url.host_str().map(Into::into), ..Self::from_metadata(&metadata)? })
            }
            Ok(_) => deny(
                "invalid_client",
                "the `client_id` does not lead to a metadata document of up to 64 KiB that names it",
            ),
            Err(error) => {
                deny("invalid_client", format!("the app's metadata document could not be fetched: {}", json!(error)))
            }
        }
    }

    /// Returns the redirect address to use. It has to match a registered one exactly, except for the port of a program
    /// on the user's own machine, which RFC 8252 lets that program choose.
    pub fn redirect(&self, given: Option<&str>) -> Result<Url, OAuthError> {
        let without_port =
            |text: &str| Url::parse(text).ok().filter(is_loopback).map(|mut url| (url.set_port(None), url).1);
        let given = given.or(self.redirects.first().filter(|_| self.redirects.len() == 1).map(String::as_str));
        let is_listed = |given: &&str| {
            self.redirects.iter().any(|listed| {
                listed == given || without_port(listed).is_some_and(|listed| Some(listed) == without_port(given))
            })
        };
        let redirect = given.filter(is_listed).and_then(|given| Url::parse(given).ok());
        redirect.map_or(deny("invalid_request", "the `redirect_uri` is not one that the app registered"), Ok)
    }
}

/// Answers a client's registration, whose body is its metadata.
pub(crate) fn register(body: &[u8]) -> Result<Value, OAuthError> {
    let Some(metadata) = serde_json::from_slice(body).ok().filter(Value::is_object) else {
        return deny("invalid_client_metadata", "the body is one JSON object");
    };
    let OAuthClient { name, redirects, .. } = OAuthClient::from_metadata(&metadata)?;
    let mut answer = json!({ "client_name": name, "redirect_uris": redirects });
    let id = format!("{CLIENT_ID_PREFIX}{}", BASE64.encode(answer.to_string()));
    if id.len() > CLIENT_ID_BYTES {
        return deny("invalid_redirect_uri", "the `redirect_uris` may take 1,400 characters in all");
    }
    for (field, value) in [
        ("client_id", json!(id)),
        ("client_id_issued_at", json!(Timestamp::now().as_second())),
        ("token_endpoint_auth_method", json!("none")),
        ("grant_types", json!(["authorization_code", "refresh_token"])),
        ("response_types", json!(["code"])),
        ("scope", json!(OAUTH_SCOPE)),
    ] {
        answer[field] = value;
    }
    Ok(answer)
}
