//! The route at which other services call the owner's inbound hooks.

use axum::{
    Json,
    body::Body,
    extract::{Path, RawQuery, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};

use crate::{
    events::HookCall,
    state::Hub,
    web::{HttpError, http_error, read_body, refuse_stranger, too_many_requests},
};

/// The largest body that GitHub sends.
const BODY_BYTES: usize = 25 << 20;

pub(super) async fn receive(
    State(hub): State<Hub>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, HttpError> {
    let Some(hook) = hub.store.hook(&id.replace('\0', "")).await? else {
        return Ok(refuse_stranger(&hub, http_error(StatusCode::NOT_FOUND, "there is no such hook")));
    };
    let body = read_body(body, BODY_BYTES).await?;
    let Some(call) = HookCall::verify(&hook, &headers, &body) else {
        let message = "the signature is missing, wrong or over five minutes old; check the hook's secret";
        return Ok(refuse_stranger(&hub, http_error(StatusCode::UNAUTHORIZED, message)));
    };
    let _call_permit = match hub.rate_limits.spend(hook.account, &hook.id).await? {
        Ok(permit) => permit,
        Err(wait) => return Ok(too_many_requests(wait)),
    };
    let answer = call.record(&hub, query.as_deref()).await;
    Ok(Json(
        answer.inspect_err(|refusal| tracing::warn!("a call to the hook {} was not stored: {refusal}", hook.name))?,
    )
    .into_response())
}
