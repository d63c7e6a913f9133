//! The routes that `passkeys.js` calls to add a passkey, and to sign in with one.

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tieline_core::Refusal;

use super::sign_in::set_cookies;
use crate::{
    auth::{
        passkeys::{self, PasskeyAssertion, PasskeyRegistration},
        sessions::{BrowserSession, SignedIn},
    },
    state::Hub,
    web::{HttpError, refuse_stranger},
};

pub(super) async fn challenge(State(hub): State<Hub>) -> Json<Value> {
    Json(json!({ "challenge": passkeys::new_challenge(&hub) }))
}

#[derive(Deserialize)]
pub(super) struct AddPasskeyRequest {
    #[serde(rename = "proof")]
    csrf_token: String,
    #[serde(flatten)]
    registration: PasskeyRegistration,
}

pub(super) async fn add(
    State(hub): State<Hub>,
    session: BrowserSession,
    headers: HeaderMap,
    Json(request): Json<AddPasskeyRequest>,
) -> Result<Json<Value>, HttpError> {
    session.check_csrf_token(&request.csrf_token)?;
    passkeys::register(&hub, &headers, &session.credential, request.registration).await?;
    Ok(Json(json!({})))
}

pub(super) async fn sign_in(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Json(assertion): Json<PasskeyAssertion>,
) -> Result<Response, HttpError> {
    let Some(SignedIn { cookies, next }) = passkeys::sign_in(&hub, &headers, &assertion).await? else {
        let refusal = Refusal::forbidden("that passkey is not one of this hub's, or was removed")
            .with_advice("sign in with a link");
        return Ok(refuse_stranger(&hub, HttpError::from(refusal)));
    };
    Ok((set_cookies(cookies), Json(json!({ "next": next }))).into_response())
}
