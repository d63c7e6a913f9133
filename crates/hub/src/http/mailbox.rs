//! dotline's routes, with its statuses and its order of checks: rate, token, path, method, body.
//!
//! They have no Host check, because a tunnel's name is not known in advance and every route here needs a bearer token,
//! which a web page cannot get.

use std::{io, time::Duration};

use axum::{
    Extension, Json,
    body::{Body, Bytes},
    extract::{RawQuery, Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde_json::{Map, Value, json};
use tieline_core::{
    Reader, Refusal, Scope, limits,
    mail::{self, MailDraft},
    text,
};
use tieline_store::hub::Credential;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    auth,
    mailbox::{Mailbox, PAGE, sender},
    state::Hub,
    web::{HttpError, http_error, read_body},
};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

fn wrong_method() -> HttpError {
    http_error(StatusCode::METHOD_NOT_ALLOWED, "method not allowed")
}

pub(super) async fn health(method: Method) -> Result<Json<Value>, HttpError> {
    if method == Method::GET { Ok(Json(json!({ "ok": true }))) } else { Err(wrong_method()) }
}

pub(super) async fn messages(
    State(hub): State<Hub>,
    Extension(caller): Extension<Credential>,
    RawQuery(query): RawQuery,
    request: Request,
) -> Result<Response, HttpError> {
    auth::require_scope(&caller, Scope::Mailbox)?;
    match *request.method() {
        Method::GET => RecordList::new(&hub, &caller, RecordKind::Messages, query)?.respond().await,
        Method::POST => post_message(Mailbox::of(&hub, &caller), caller, request).await,
        _ => Err(wrong_method()),
    }
}

pub(super) async fn replies(
    State(hub): State<Hub>,
    Extension(caller): Extension<Credential>,
    RawQuery(query): RawQuery,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    auth::require_scope(&caller, Scope::Mailbox)?;
    if method != Method::GET {
        return Err(wrong_method());
    }
    let list = RecordList::new(&hub, &caller, RecordKind::Replies, query)?;
    // A single reply can be had as plain text, so that a shell script needs no JSON parser.
    if list.to.is_some() && headers.get(header::ACCEPT).is_some_and(|accept| accept == "text/plain") {
        return Ok(match list.first_page().await?.first() {
            Some((_, reply)) => text::plain(reply["text"].as_str().unwrap_or_default()).into_owned().into_response(),
            None => StatusCode::NO_CONTENT.into_response(),
        });
    }
    list.respond().await
}

async fn post_message(mailbox: Mailbox, caller: Credential, request: Request) -> Result<Response, HttpError> {
    let length = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if !length.is_some_and(|length| (1..=mail::BODY_BYTES).contains(&length)) {
        return Err(http_error(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body must be 1 to 16384 bytes, with a Content-Length; shorten a long text, or send it as two",
        ));
    }
    let timed_out = |_| http_error(StatusCode::REQUEST_TIMEOUT, "the body took over 10 s to arrive");
    let body = timeout(BODY_TIMEOUT, read_body(request.into_body(), mail::BODY_BYTES)).await.map_err(timed_out)??;
    let body = str::from_utf8(&body)
        .map_err(|_| http_error(StatusCode::BAD_REQUEST, "the text is not UTF-8; save it as UTF-8"))?;
    // The parser's own message would quote the input.
    let object = serde_json::from_str::<Map<_, _>>(text::without_bom(body));
    let draft: MailDraft = object.and_then(|object| serde_json::from_value(object.into())).map_err(|_| {
        http_error(
            StatusCode::BAD_REQUEST,
            "the body must be a JSON object with the string text, and may have the strings topic and client_id",
        )
    })?;
    draft.validate().map_err(|refusal| http_error(StatusCode::BAD_REQUEST, refusal.words(Reader::Person)))?;

    Ok(match mailbox.send(sender(&caller), draft).await? {
        (message, false) => (StatusCode::CREATED, Json(json!({ "id": message.id, "ts": message.ts }))).into_response(),
        (message, true) => Json(json!({ "id": message.id, "ts": message.ts, "duplicate": true })).into_response(),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum RecordKind {
    Messages,
    Replies,
}

/// The list of messages or of replies. It is complete unless the caller passes `limit`, because dotline's clients never
/// page.
struct RecordList {
    hub: Hub,
    caller: Credential,
    records: RecordKind,
    to: Option<i64>,
    after: i64,
    remaining: i64,
    wait: Duration,
}

impl RecordList {
    fn new(hub: &Hub, caller: &Credential, records: RecordKind, query: Option<String>) -> Result<Self, HttpError> {
        let query = query.unwrap_or_default();
        let value = |name: &str| {
            let mut values =
                url::form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == name).map(|(_, value)| value);
            // A name given twice reads as empty, which no parameter takes.
            values.next().map(|first| if values.next().is_none() { first.into_owned() } else { String::new() })
        };
        let bad = |name: &str| {
            http_error(StatusCode::BAD_REQUEST, format!("{name} must be a number that is not negative, given once"))
        };
        let number = |name: &str| match value(name) {
            Some(digits) if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) => Err(bad(name)),
            digits => Ok(digits.map(|digits| digits.parse().unwrap_or(i64::MAX))),
        };
        let seconds = value("wait")
            .map(|wait| wait.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0).ok_or_else(|| bad("wait")));
        Ok(Self {
            hub: hub.clone(),
            caller: caller.clone(),
            records,
            to: number("to")?,
            after: number("after")?.unwrap_or(0),
            remaining: number("limit")?.unwrap_or(i64::MAX),
            wait: Duration::from_secs_f64(seconds.transpose()?.unwrap_or(0.0).min(limits::LONGEST_WAIT.as_secs_f64())),
        })
    }

    async fn page(&self) -> tieline_store::Result<Vec<(i64, Value)>> {
        let store = &self.hub.store;
        let account = self.caller.account;
        let sender = sender(&self.caller);
        let limit = self.remaining.min(PAGE);
        Ok(match self.records {
            RecordKind::Messages => store
                .messages(account, Some(sender), self.after, limit)
                .await?
                .iter()
                .map(|message| (message.id, json!(message)))
                .collect(),
            RecordKind::Replies => store
                .replies(account, sender, self.to, self.after, limit)
                .await?
                .iter()
                .map(|reply| (reply.id, json!(reply)))
                .collect(),
        })
    }

    async fn first_page(&self) -> Result<Vec<(i64, Value)>, Refusal> {
        let page = self.wait_for_page().await?;
        let store = &self.hub.store;
        let account = self.caller.account;
        // An id that is yet to be given out gets one wait's grace, because dotline lets `wait` start before `send`.
        if let Some(id) = self.to.filter(|_| page.is_empty())
            && store.message(account, id).await?.is_none_or(|stored| stored.sender != sender(&self.caller))
            && (!self.wait.is_zero() || id <= store.last_message(account).await?)
        {
            return Err(Refusal::not_found("this token sent no message with that id, or it was pruned")
                .with_advice("no reply will come"));
        }
        Ok(page)
    }

    async fn wait_for_page(&self) -> Result<Vec<(i64, Value)>, Refusal> {
        if self.wait.is_zero() || self.remaining == 0 {
            return Ok(self.page().await?);
        }
        let store = &self.hub.store;
        let account = self.caller.account;
        let deadline = Instant::now() + self.wait;
        let mut changes = if self.records == RecordKind::Messages {
            store.watch_messages(account)?
        } else {
            store.watch_replies(account)?
        };
        loop {
            let page = self.page().await?;
            if !page.is_empty()
                || self.hub.stopping.run_until_cancelled(timeout_at(deadline, changes.changed())).await != Some(Ok(()))
            {
                // A token that was revoked during the wait gets nothing of what came since.
                let is_live = page.is_empty() || store.is_live(&self.caller).await?;
                return Ok(if is_live { page } else { Vec::new() });
            }
        }
    }

    /// Writes a page, and returns whether there may be another.
    fn write(&mut self, page: &[(i64, Value)], is_first: bool, out: &mut String) -> bool {
        for (index, (id, record)) in page.iter().enumerate() {
            out.push_str(if is_first && index == 0 { "" } else { "," });
            out.push_str(&record.to_string());
            self.after = *id;
            self.remaining -= 1;
        }
        let more = page.len() as i64 == PAGE;
        out.push_str(if more { "" } else { "]}" });
        more
    }

    /// Streams a long list a page at a time, so that it takes no more memory than a short one.
    async fn respond(mut self) -> Result<Response, HttpError> {
        let mut start =
            String::from(if self.records == RecordKind::Messages { r#"{"messages":["# } else { r#"{"replies":["# });
        let page = self.first_page().await?;
        let body = if self.write(&page, true, &mut start) {
            let rest = stream::try_unfold(Some(self), async |list| {
                let Some(mut list) = list else { return Ok(None) };
                let page = list.page().await.map_err(io::Error::other)?;
                let mut out = String::new();
                let more = list.write(&page, false, &mut out);
                io::Result::Ok(Some((Bytes::from(out), more.then_some(list))))
            });
            Body::from_stream(stream::once(async { Ok(start.into()) }).chain(rest))
        } else {
            start.into()
        };
        Ok(([(header::CONTENT_TYPE, "application/json; charset=utf-8")], body).into_response())
    }
}
