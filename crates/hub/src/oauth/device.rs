//! The device flow of RFC 8628, by which a machine or an agent's own computer joins: it shows a link and a code, and the
//! owner approves once. What it gets is a credential of its own, not a pass.

use std::time::Duration;

use axum::{
    Form, Json,
    extract::{Query, State, rejection::FormRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use maud::html;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tieline_core::{Name, Refusal, Scope};
use tieline_store::{
    Error,
    hub::{Credential, JoinRequest},
};

use super::{Denial, deny};
use crate::{
    Call, Hub, Operation, Reader,
    audit::Deed,
    auth,
    http::{self, Failure},
    operation::patience,
    pages::{page, session::Owner},
    results::Done,
};

pub const START_PATH: &str = "/device_authorization";
pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";
pub(super) const PAGE_PATH: &str = "/device";
const LIFETIME: Duration = Duration::from_secs(15 * 60);
/// How many computers may be waiting at once. Anyone can ask, so there has to be an end.
const WAITING: i64 = 1000;
/// No vowels, so that it spells nothing, and nothing that looks like a digit.
const LETTERS: &[u8] = b"BCDFGHJKLMNPQRSTVWXZ";

/// A code in its one spelling, however it was typed. `None` for what is not one.
pub fn code_in(text: &str) -> Option<String> {
    let letters = text.replace(|c: char| c == '-' || c.is_whitespace(), "").to_ascii_uppercase();
    (letters.len() == 8 && letters.bytes().all(|it| LETTERS.contains(&it)))
        .then(|| format!("{}-{}", &letters[..4], &letters[4..]))
}

#[derive(Deserialize)]
pub(super) struct Wish {
    scope: Scope,
    name: Name,
}

pub(super) async fn start(
    State(hub): State<Hub>,
    headers: HeaderMap,
    wish: Result<Form<Wish>, FormRejection>,
) -> Result<Response, Denial> {
    if let Err(wait) = hub.rates.spend_as_stranger() {
        return Ok(http::too_many(wait));
    }
    let Ok(Form(Wish { scope: scope @ (Scope::Machine | Scope::AgentVm), name })) = wish else {
        return deny(
            "invalid_request",
            "the form needs a `scope`, machine or agent-vm, and a `name` of letters, digits and . _ -",
        );
    };
    let letters: String = (0..8).map(|_| char::from(LETTERS[rand::random_range(..LETTERS.len())])).collect();
    let (word, code, now) = (auth::new_token(), code_in(&letters).expect("it is made of them"), Timestamp::now());
    let join = JoinRequest {
        hash: auth::hash(word.expose_secret()),
        code,
        name,
        scope,
        expires: now + LIFETIME,
        verdict: None,
    };
    if !hub.store.add_join(&join, WAITING, now).await? {
        return deny(
            "temporarily_unavailable",
            "too many computers are waiting to join (1,000); try again in a few minutes",
        );
    }
    // The owner may open it on a phone, which the computer's own address for the hub may not reach.
    let origin =
        hub.public_url().map_or_else(|| http::origin(&hub, &headers), |url| url.origin().ascii_serialization());
    let answer = json!({
        "device_code": word.expose_secret(),
        "user_code": join.code,
        "verification_uri": format!("{origin}{PAGE_PATH}"),
        "verification_uri_complete": format!("{origin}{PAGE_PATH}?user_code={}", join.code),
        "expires_in": LIFETIME.as_secs(),
        "interval": 5,
    });
    Ok(Json(answer).into_response())
}

pub(super) async fn collect(hub: &Hub, word: &str, wait: Option<f64>) -> Result<Value, Denial> {
    let deadline =
        tokio::time::Instant::now() + patience(wait).or(deny("invalid_request", "`wait` is a number of seconds"))?;
    let mut changes = hub.store.watch_joins();
    let (join, account) = loop {
        match hub.store.join_by_hash(&auth::hash(word)).await? {
            None => return deny("invalid_grant", "the code is wrong, used or too old; start again"),
            Some(join) if join.expires <= Timestamp::now() => {
                return deny("expired_token", "nobody approved it in time; start again");
            }
            Some(JoinRequest { verdict: Some((_, false)), .. }) => return deny("access_denied", "the owner said no"),
            Some(join @ JoinRequest { verdict: Some((account, true)), .. }) => break (join, account),
            Some(_) => {}
        }
        if hub.stopping.run_until_cancelled(tokio::time::timeout_at(deadline, changes.changed())).await != Some(Ok(()))
        {
            return deny("authorization_pending", "the owner has yet to decide");
        }
    };
    let token = auth::new_token();
    let credential = auth::new_credential(account, join.name.clone(), join.scope, token.expose_secret());
    let is_collected = match hub.store.collect_join(&join, &credential).await {
        Err(full @ Error::OverQuota { .. }) => return deny("invalid_grant", full.to_string()),
        collected => collected?,
    };
    if !is_collected {
        return deny("invalid_grant", "the code was used, or its name has been taken since; start again");
    }
    hub.hang_up(account, &join.name, "another computer has joined under this machine's name").await;
    let mut answer = json!({ "access_token": token.expose_secret(), "token_type": "Bearer", "scope": join.scope });
    credential.expires().into_iter().for_each(|_| answer["expires_in"] = Scope::AGENT_VM_LIFETIME.as_secs().into());
    Ok(answer)
}

/// The join with this code, and whether its name is that of a credential which it would replace.
async fn find(hub: &Hub, owner: &Credential, typed: &str) -> Result<(JoinRequest, Result<bool, Refusal>), Refusal> {
    let join = hub.store.join_by_code(&code_in(typed).unwrap_or_default(), Timestamp::now()).await?;
    let join = join.ok_or_else(|| {
        Refusal::not_found("no computer is waiting with that code; check it, or start again on the computer")
    })?;
    let JoinRequest { name, scope, .. } = &join;
    let same = hub.store.credentials(owner.account).await?.into_iter().find(|it| it.name == *name);
    let replaces = match same {
        Some(same) if same.scope != *scope || hub.link(owner.account, name).await?.is_some() => {
            Err(Refusal::conflict(format!(
                "the name {name} is in use. Start again on the computer with another --name, or first run `tieline token revoke {name}`"
            )))
        }
        Some(_) => Ok(true),
        None => match hub.store.check_room(&join, owner.account).await {
            Err(full @ Error::OverQuota { .. }) => Err(full.into()),
            checked => Ok(checked.map(|()| false)?),
        },
    };
    Ok((join, replaces))
}

fn what(scope: Scope) -> &'static str {
    if scope == Scope::Machine { "a machine" } else { "an agent computer" }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecideJoin {
    pub code: String,
    pub allow: bool,
}

impl Operation for DecideJoin {
    const NAME: &str = "join_decide";
    const SCOPE: Scope = Scope::Owner;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let (join, replaces) = find(&call.hub, &call.caller, &self.code).await?;
        // One that cannot be allowed is denied, so that the computer stops waiting.
        if !call.hub.store.decide_join(&join, call.caller.account, self.allow && replaces.is_ok()).await? {
            return Err(Refusal::conflict("that code has just been decided elsewhere"));
        }
        let JoinRequest { name, scope, .. } = join;
        Ok(Done::new(match self.allow {
            true => {
                let earlier = if replaces? { ", in place of the earlier one of that name" } else { "" };
                format!("{name} joins as {}{earlier}. `tieline token revoke {name}` ends that.", what(scope))
            }
            false => format!("{name} was turned away."),
        }))
    }
}

#[derive(Deserialize)]
pub(super) struct Typed {
    user_code: Option<String>,
}

fn code_form(status: StatusCode, problem: Option<Refusal>) -> Response {
    let body = html! {
        @if let Some(problem) = problem { p.problem role="alert" { "That did not work: " (problem.message.replace('`', "")) "." } }
        form action=(PAGE_PATH) {
            label { "The code that the computer shows" input name="user_code" autocomplete="off" autocapitalize="characters" required; }
            button.primary { "Continue" }
        }
    };
    page(status, "Let a computer join", body)
}

pub(super) async fn ask(State(hub): State<Hub>, owner: Owner, Query(Typed { user_code }): Query<Typed>) -> Response {
    let Some(typed) = user_code else { return code_form(StatusCode::OK, None) };
    let (JoinRequest { name, scope, code, .. }, replaces) = match find(&hub, &owner.credential, &typed).await {
        Ok(found) => found,
        Err(refusal) => return code_form(StatusCode::NOT_FOUND, Some(refusal)),
    };
    let body = html! {
        p { "A computer that calls itself " strong { bdi { (name) } } " asks to join as " (what(scope)) ". Check that it shows this code:" }
        pre { (code) }
        ul {
            @if scope == Scope::Machine {
                li { "Your apps can send it work, and it gets their words. It cannot read other machines' tasks." }
            } @else {
                li { "For seven days it can add requests, follow-ups and answers to your work ledgers, and read what their teams say." }
                li { "It cannot reach any other machine, start or steer a coding agent, or get a secret." }
            }
            @match &replaces {
                Ok(true) => li.problem { "It takes the place of the earlier " bdi { (name) } ", whose token stops working." },
                Ok(false) => {},
                Err(refusal) => li.problem { "It cannot be allowed: " (refusal.to_string().replace('`', "")) "." },
            }
        }
        p { "Allow it only if you have just started this yourself." }
        form method="post" action=(PAGE_PATH) {
            (owner.proof_field())
            input type="hidden" name="user_code" value=(code);
            @if replaces.is_ok() { button.primary name="allow" value="true" { "Allow" } }
            button name="allow" value="false" { "Deny" }
        }
    };
    page(StatusCode::OK, "Let this computer join?", body)
}

#[derive(Deserialize)]
pub(super) struct Decision {
    proof: String,
    user_code: String,
    allow: bool,
}

pub(super) async fn decide(
    State(hub): State<Hub>,
    owner: Owner,
    Form(form): Form<Decision>,
) -> Result<Response, Failure> {
    owner.check_proof(&form.proof)?;
    let decided = DecideJoin { code: form.user_code, allow: form.allow }
        .run(&Call::new(&hub, owner.credential.clone(), Reader::Person))
        .await;
    let deed = Deed::new(&owner.credential, "join.decide", Some(format!("allow={}", form.allow)));
    hub.audit(&owner.credential, Deed { refused: decided.as_ref().err().map(|refusal| refusal.code), ..deed }).await;
    Ok(match decided {
        Ok(done) => page(
            StatusCode::OK,
            if form.allow { "Allowed" } else { "Denied" },
            html! { p { (done.message.replace('`', "")) } },
        ),
        Err(refusal) => code_form(StatusCode::CONFLICT, Some(refusal)),
    })
}
