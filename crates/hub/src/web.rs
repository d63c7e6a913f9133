//! What every surface that speaks HTTP shares: error responses, and reading a body within limits.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, Bytes},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::MethodRouter,
};
use futures::StreamExt;
use serde_json::{Value, json};
use tieline_core::{Reader, Refusal, RefusalCode};

use crate::state::Hub;

/// The answer to a caller that has used up its rate.
pub(crate) fn too_many_requests(wait: Duration) -> Response {
    let seconds = wait.as_secs() + 1;
    let message = format!("too many calls; try again in {seconds} s");
    ([(header::RETRY_AFTER, seconds)], http_error(StatusCode::TOO_MANY_REQUESTS, message)).into_response()
}

/// Counts a failed attempt against the rate that strangers share. Answers with `response`, unless that rate is used up.
pub(crate) fn refuse_stranger(hub: &Hub, response: impl IntoResponse) -> Response {
    hub.rate_limits.spend_as_stranger().map_or_else(too_many_requests, |()| response.into_response())
}

/// How long a body may send nothing.
pub(crate) const BODY_STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A path and its handlers.
pub(crate) type Route = (&'static str, MethodRouter<Hub>);

/// Reads a whole body, giving up as soon as it passes `limit` or stalls.
pub(crate) async fn read_body(body: Body, limit: usize) -> Result<Bytes, HttpError> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    loop {
        match tokio::time::timeout(BODY_STALL_TIMEOUT, chunks.next()).await {
            Ok(None) => return Ok(bytes.into()),
            Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() <= limit => bytes.extend_from_slice(&chunk),
            Ok(Some(Ok(_))) => {
                return Err(http_error(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {limit} bytes")));
            }
            Ok(Some(Err(_))) => return Err(http_error(StatusCode::BAD_REQUEST, "the body was cut short")),
            Err(_) => return Err(http_error(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving")),
        }
    }
}

/// An error response: `{"error": "…"}`, with a `code` when it is a [`Refusal`].
pub(crate) struct HttpError(StatusCode, Box<Value>);

pub(crate) fn http_error(status: StatusCode, message: impl Into<String>) -> HttpError {
    HttpError(status, json!({ "error": message.into() }).into())
}

impl HttpError {
    pub fn status(&self) -> StatusCode {
        self.0
    }
}

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.code {
            RefusalCode::Invalid => StatusCode::BAD_REQUEST,
            RefusalCode::NotFound => StatusCode::NOT_FOUND,
            RefusalCode::Forbidden => StatusCode::FORBIDDEN,
            RefusalCode::Conflict => StatusCode::CONFLICT,
            RefusalCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, json!(refusal.worded_for(Reader::Person)).into())
    }
}

impl From<tieline_store::Error> for HttpError {
    fn from(error: tieline_store::Error) -> Self {
        tracing::warn!("{error}");
        Refusal::from(error).into()
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let retry = (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, 1)]);
        (self.0, retry, Json(self.1)).into_response()
    }
}
