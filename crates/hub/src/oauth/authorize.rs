//! `/authorize`: the owner's consent.
//!
//! Until the owner is signed in, nothing is fetched, stored or redirected, so a stranger can make the hub do none of it.

use axum::{
    Form,
    extract::{Query, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use jiff::Timestamp;
use maud::html;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    Denial, Grant,
    apps::About,
    check_resource,
    clients::{Client, is_loopback},
    deny,
};
use crate::{
    Hub,
    auth::Kind,
    http::{self, Failure},
    pages::{page, private_host, session::Owner},
};

/// `scope` is ignored, since there is only one.
#[derive(Deserialize)]
pub(super) struct Wish {
    client_id: String,
    redirect_uri: Option<String>,
    response_type: Option<String>,
    code_challenge: Option<String>,
    code_challenge_method: Option<String>,
    state: Option<String>,
    resource: Option<String>,
    /// Our own addition: the loopback name that the app knows the hub by, once the browser has gone on to the private one.
    reached_at: Option<String>,
}

/// What a code stands for.
#[derive(Serialize, Deserialize)]
pub(super) struct Consent {
    pub grant: Grant,
    pub redirect_uri: Option<String>,
    pub challenge: String,
    pub about: About,
}

#[derive(Deserialize)]
pub(super) struct Decision {
    proof: String,
    allow: bool,
}

/// For when the app's address cannot be trusted with the answer.
fn refusal(Denial(_, why): Denial) -> Response {
    page(
        StatusCode::BAD_REQUEST,
        "This app cannot be connected",
        html! { p.problem { "Its request was refused: " (why.replace('`', "")) "." } },
    )
}

impl Wish {
    /// The hub's origin as the app knows it.
    fn origin(&self, hub: &Hub, headers: &HeaderMap) -> String {
        let host = self.reached_at.as_ref().filter(|_| private_host::is_reached(hub, headers));
        host.and_then(|host| private_host::origin_with(hub, headers, host))
            .unwrap_or_else(|| http::origin(hub, headers))
    }

    fn answer(&self, mut redirect: Url, origin: &str, outcome: Result<String, Denial>) -> Response {
        let fields = match outcome {
            Ok(code) => vec![("code", code)],
            Err(Denial(code, why)) => vec![("error", code.into()), ("error_description", why)],
        };
        redirect
            .query_pairs_mut()
            .extend_pairs(fields)
            .extend_pairs(self.state.iter().map(|state| ("state", state)))
            .append_pair("iss", origin);
        Redirect::to(redirect.as_str()).into_response()
    }

    async fn vet(&self, hub: &Hub, origin: &str) -> Result<(Client, Url), Response> {
        let client = Client::find(hub, &self.client_id, self.redirect_uri.as_deref()).await.map_err(refusal)?;
        let redirect = client.redirect(self.redirect_uri.as_deref()).map_err(refusal)?;
        let has_pkce = self.code_challenge_method.as_deref() == Some("S256")
            && self.code_challenge.as_ref().is_some_and(|it| it.len() == 43);
        let checked = match self.response_type.as_deref() {
            Some("code") if has_pkce => check_resource(self.resource.as_deref(), origin),
            Some("code") => deny("invalid_request", "PKCE with S256 is required"),
            _ => deny("unsupported_response_type", "the `response_type` is code"),
        };
        match checked {
            Ok(()) => Ok((client, redirect)),
            Err(denial) => Err(self.answer(redirect, origin, Err(denial))),
        }
    }
}

/// Where the code goes, which unlike a name cannot be made up.
fn destination(redirect: &Url) -> String {
    match redirect.scheme() {
        "https" => redirect.host_str().unwrap_or_default().into(),
        _ if is_loopback(redirect) => "a program on this device".into(),
        scheme => format!("the program on this device that opens {scheme}: links"),
    }
}

pub(super) async fn ask(
    State(hub): State<Hub>,
    headers: HeaderMap,
    owner: Result<Owner, Response>,
    wish: Result<Query<Wish>, QueryRejection>,
) -> Result<Response, Response> {
    let Query(wish) = wish.map_err(|_| {
        refusal(Denial("invalid_request", "it needs a `client_id`, and each parameter only once".into()))
    })?;
    if let Some(client) = Client::registered(&wish.client_id) {
        client.and_then(|client| client.redirect(wish.redirect_uri.as_deref())).map_err(refusal)?;
    }
    let (owner, (client, redirect)) = (owner?, wish.vet(&hub, &wish.origin(&hub, &headers)).await?);
    let body = html! {
        p {
            "An app that calls itself " strong { bdi { (client.name) } } " asks to use your machines. "
            @if let Some(publisher) = &client.publisher { "It is published by " strong { (publisher) } ". " }
            "If you allow it, access goes to " strong { (destination(&redirect)) } "."
        }
        ul {
            li { "It can start coding agents in the repositories that you have allowed, and they run code there: in a sandbox, unless you have turned that off." }
            li { "It can read every task, answer questions, and message your open coding sessions." }
            li { "It cannot approve a permission prompt unless you set a repository so, and cannot land work or change what is allowed." }
        }
        p { "Allow it only if you have just started connecting this app yourself." }
        form method="post" {
            (owner.proof_field())
            button.primary name="allow" value="true" { "Allow" }
            button name="allow" value="false" { "Deny" }
        }
        p.quiet { code { "tieline apps disconnect" } " ends it at any time." }
    };
    Ok(page(StatusCode::OK, "Connect this app?", body))
}

pub(super) async fn decide(
    State(hub): State<Hub>,
    headers: HeaderMap,
    owner: Owner,
    Query(wish): Query<Wish>,
    Form(decision): Form<Decision>,
) -> Result<Response, Response> {
    owner.check_proof(&decision.proof).map_err(|refusal| Failure::from(refusal).into_response())?;
    let origin = wish.origin(&hub, &headers);
    let (client, redirect) = wish.vet(&hub, &origin).await?;
    if !decision.allow {
        return Ok(wish.answer(redirect, &origin, deny("access_denied", "the owner said no")));
    }
    let (code, pass) = Kind::CODE.issue(Consent {
        grant: Grant { client_id: wish.client_id.clone(), origin: origin.clone() },
        redirect_uri: wish.redirect_uri.clone(),
        challenge: wish.code_challenge.clone().unwrap_or_default(),
        about: About { client: client.name, destination: destination(&redirect) },
    });
    let stored = hub.store.add_pass(&owner.credential, pass, Timestamp::now()).await;
    Ok(wish.answer(redirect, &origin, stored.map(|()| code).map_err(Into::into)))
}
