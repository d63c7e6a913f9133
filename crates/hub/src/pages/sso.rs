//! Signing in through the team's provider. All that a sign-in needs is in a cookie, so any replica can take the browser back.

use std::time::Duration;

use axum::{
    extract::{Query, State},
    http::{HeaderMap, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::Deserialize;
use tieline_core::{Name, Refusal, text};
use tieline_store::hub::Account;

use super::{
    frame::Problem,
    session::{self, Beginning},
};
use crate::{
    Hub,
    audit::Deed,
    auth::{
        self,
        oidc::{self, Connection, Person},
    },
    http,
};

pub const PATH: &str = "/sso";
pub const CALLBACK_PATH: &str = "/sso/callback";
const COOKIE: &str = "tieline-sso";
const LIFETIME: Duration = Duration::from_secs(15 * 60);

fn connection(hub: &Hub) -> Result<&Connection, Refusal> {
    hub.oidc.as_ref().ok_or_else(|| Refusal::not_found("this hub has no sign-in provider"))
}

fn callback(hub: &Hub, headers: &HeaderMap) -> String {
    format!("{}{CALLBACK_PATH}", http::origin(hub, headers))
}

#[derive(Deserialize)]
pub(super) struct Leaving {
    #[serde(default)]
    next: String,
}

pub(super) async fn leave(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Query(Leaving { next }): Query<Leaving>,
) -> Result<Response, Problem> {
    let word = format!("{}.{}", auth::new_token().expose_secret(), URL_SAFE_NO_PAD.encode(session::own_path(&next)));
    let url = connection(&hub)?.authorization_url(&word, &callback(&hub, &headers)).await?;
    let cookie = session::cookie(&hub, &headers, (COOKIE, word), LIFETIME);
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(url.as_str())).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Back {
    code: String,
    state: String,
    error: Option<String>,
}

pub(super) async fn come_back(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Query(back): Query<Back>,
) -> Result<Response, Problem> {
    let connection = connection(&hub)?;
    let word = session::sent(&hub, &headers, COOKIE).filter(|word| oidc::state(word) == back.state);
    let word = word.ok_or_else(|| {
        Refusal::forbidden("that sign-in was not started in this browser, or took too long; start again")
    })?;
    if let Some(error) = back.error {
        return Err(Refusal::forbidden(format!("the sign-in provider said {}", text::quote(&error))).into());
    }
    let person = connection.redeem(&back.code, &word, &callback(&hub, &headers)).await?;
    let owner = hub.owner_of(admit(&hub, &person).await?.id).await?;

    let next = word.split_once('.').and_then(|(_, next)| URL_SAFE_NO_PAD.decode(next).ok()).unwrap_or_default();
    let Beginning { pass, cookie, next } =
        session::begin(&hub, &headers, "the team's provider", &String::from_utf8_lossy(&next));
    hub.store.add_pass(&owner, pass, Timestamp::now()).await?;
    hub.audit(&owner, Deed::new(&owner, "browser.sign_in", Some("provider".into()))).await;
    let spent =
        (header::SET_COOKIE, session::cookie(&hub, &headers, (COOKIE, String::new()), Duration::ZERO).to_string());
    Ok((AppendHeaders(cookie.into_iter().chain([spent])), Redirect::to(&next)).into_response())
}

/// An address only ever finds an account once. From then on the identity does, since addresses are given out again.
async fn admit(hub: &Hub, person: &Person) -> Result<Account, Refusal> {
    let (store, refuse) = (&hub.store, |why: String| Err(Refusal::forbidden(format!("{why}; ask the hub's operator"))));
    let (identity, email) = (&person.identity, person.email.as_deref());
    let newcomer = email.and_then(|email| email.rsplit_once('@')).filter(|_| person.is_on_the_team);
    for number in 1.. {
        match (store.account_of(identity, email).await?, newcomer) {
            (Some(account), _) if account.is_disabled => return refuse("your account is disabled".into()),
            (Some(account), _) if store.bind_identity(account.id, identity).await? => return Ok(account),
            (Some(_), _) => {
                return refuse("the account with your address belongs to another of the provider's users".into());
            }
            (None, Some((user, _))) => {
                let name = if number == 1 { user.into() } else { format!("{user:.50}-{number}") };
                store.add_account(&Name::nearest(&name), email).await?;
            }
            (None, None) => break,
        }
    }
    refuse(
        email.map_or("the provider vouches for no email address of yours".into(), |it| {
            format!("{it} has no account here")
        }),
    )
}
