//! The owner's routes: secrets, making a passkey, saved logins and the open pages.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::{get, post, put},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tieline_core::secret;

use crate::{
    Computer,
    browser::logins::{self, BrowserLogin},
    server::{RouteError, RouteResult},
};

type ComputerState = State<Arc<Computer>>;

pub fn router() -> Router<Arc<Computer>> {
    Router::new()
        .route("/secrets", put(replace))
        .route("/passkeys/registration", put(arm).get(report).delete(disarm))
        .route("/passkeys/registration/answer", post(answer))
        .route("/logins/{name}", put(import_login).delete(forget_login))
        .route(
            "/pages",
            get(async |State(computer): ComputerState| Json(json!({ "pages": computer.browser.pages().await }))),
        )
}

/// Parses a JSON body. The parser's own message is left out of the error, since it quotes what was read.
fn parse<T: DeserializeOwned>(body: &[u8], shape: &str) -> RouteResult<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let parsed = serde_json::from_slice(if body.trim_ascii().is_empty() { b"null" } else { body });
    parsed.map_err(|error| {
        anyhow::anyhow!("the body is not {shape} (line {}, column {})", error.line(), error.column()).into()
    })
}

async fn replace(State(computer): ComputerState, body: Bytes) -> RouteResult<StatusCode> {
    let set = secret::parse_set(parse(&body, "a JSON object of names and secrets")?).map_err(anyhow::Error::from)?;
    computer.secrets.replace(set)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn arm(State(computer): ComputerState, body: Bytes) -> RouteResult<Json<Value>> {
    let body: Value = parse(&body, r#"{"rpId": HOST}"#)?;
    let rp_id =
        body["rpId"].as_str().and_then(secret::host_of).context("`rpId` is a host name, such as example.com")?;
    computer.authenticator.arm(rp_id);
    Ok(Json(computer.authenticator.report()))
}

#[derive(Deserialize)]
struct ReportQuery {
    /// The state that the caller has seen. The response waits for a different state.
    after: Option<String>,
}

async fn report(State(computer): ComputerState, Query(ReportQuery { after }): Query<ReportQuery>) -> Json<Value> {
    let _ = tokio::time::timeout(
        Duration::from_secs(25),
        computer.authenticator.wait_for_other_state(&after.unwrap_or_default()),
    )
    .await;
    Json(computer.authenticator.report())
}

async fn disarm(State(computer): ComputerState) -> StatusCode {
    computer.authenticator.disarm();
    StatusCode::NO_CONTENT
}

async fn answer(State(computer): ComputerState, body: Bytes) -> RouteResult<Json<Value>> {
    #[derive(Deserialize)]
    struct RegistrationDecision {
        id: String,
        approved: bool,
    }
    let RegistrationDecision { id, approved } = parse(&body, r#"{"id": ID, "approved": true or false}"#)?;
    if !computer.authenticator.answer(&id, approved) {
        return Err(RouteError(
            StatusCode::CONFLICT,
            "no request with that id is waiting; read the state again".into(),
        ));
    }
    Ok(Json(computer.authenticator.report()))
}

async fn import_login(
    State(computer): ComputerState,
    Path(name): Path<String>,
    body: Bytes,
) -> RouteResult<StatusCode> {
    let login: BrowserLogin = parse(&body, "a login, with `cookies` and `origins` as in Playwright's storage state")?;
    logins::store(&computer.vault, &name, &login)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn forget_login(
    State(computer): ComputerState,
    Path(name): Path<String>,
    body: Bytes,
) -> RouteResult<Json<Value>> {
    #[derive(Deserialize)]
    struct ForgetLoginBody {
        #[serde(default)]
        domains: Vec<String>,
    }
    let domains = parse::<Option<ForgetLoginBody>>(&body, r#"{"domains": [HOST]}"#)?
        .map(|request| request.domains)
        .unwrap_or_default();
    let login = logins::find(&computer, &name)?;
    if login.is_none() && domains.is_empty() {
        return Err(RouteError(StatusCode::NOT_FOUND, format!("there is no saved login {name:?}")));
    }
    Ok(Json(logins::forget(&computer, &name, login, domains).await?))
}
