//! `bridge__host_receipts`: lists a caller's recent sends, and where each stands.

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tieline_core::{Name, Reader, Receipt, Refusal, Scope, SendId, SendState, TaskId};
use tieline_store::hub::SendRecord;

use crate::{
    operation::{Call, Callers, Effect, Operation, ToolDeclaration},
    results::{self, Cursor, PAGE_ROWS, Render},
};

const DEFAULT_SPAN: SignedDuration = SignedDuration::from_hours(24);
const LONGEST_SPAN: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListReceipts {
    /// How far back: minutes (30), a span ("30m", "2h", "1d") or an ISO time. 24 hours by default, 7 days at most.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(extend("type" = ["string", "number"]))]
    pub since: Value,
    /// At most this many, up to 100.
    pub limit: Option<i64>,
    /// For the next page.
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReceiptList {
    /// Newest first.
    pub receipts: Vec<ReceiptView>,
    /// Set when there are more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReceiptView {
    pub id: SendId,
    /// request, followup, answer, cancel, land, check or discard.
    pub kind: String,
    /// queued: the machine has not confirmed. taken_up: the request has its task. pending: in line for the worker.
    /// delivered: the worker has it. forwarded: the supervisor gets it. recorded: the machine has it, in its work
    /// ledger if it keeps one. dropped: it was cancelled or given up on first. refused: nothing was done.
    pub state: SendState,
    pub machine: Name,
    #[schemars(with = "String")]
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Its entry in the machine's work log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Why it was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl ReceiptView {
    pub(super) fn new(SendRecord { receipt, kind, machine, created, key, .. }: SendRecord, reader: Reader) -> Self {
        let reason = receipt.refusal.as_ref().map(|refusal| refusal.words(reader));
        let Receipt { send: id, state, task, note, event, .. } = receipt;
        Self { id, kind, state, machine, at: created, task, key, event, note, reason }
    }

    pub(super) fn render(&self) -> String {
        let Self { id, kind, state, at, .. } = self;
        let extras = [
            self.task.map(|task| format!(" {task}")),
            self.key.as_ref().map(|key| format!(" key={key}")),
            self.reason.as_ref().or(self.note.as_ref()).map(|reason| format!(": {reason}")),
        ];
        format!("{at:.0} {id} {kind} {state}{}", extras.into_iter().flatten().collect::<String>())
    }
}

impl Operation for ListReceipts {
    const NAME: &str = "host_receipts";
    const SCOPE: Scope = Scope::App;
    const CALLERS: Callers = Callers::WithScopeOrConfined;
    const EFFECT: Effect = Effect::Reads;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Check that sends arrived",
        "Lists what you sent lately and where each send stands, without its words. Use it when a call failed or you \
         are not sure that it went through. A send that is not listed never arrived: send it again with the same key.",
    ));
    type Output = ReceiptList;

    async fn run(self, call: &Call) -> Result<ReceiptList, Refusal> {
        let since = parse_since(&self.since, Timestamp::now()).ok_or_else(|| {
            Refusal::invalid("`since` takes minutes (30), a span (30m, 2h, 1d) or an ISO time (2026-10-06T17:31:00Z)")
        })?;
        let limit = self.limit.unwrap_or(PAGE_ROWS).min(PAGE_ROWS);
        if limit < 1 {
            return Err(Refusal::invalid("`limit` is from 1 to 100"));
        }
        let before = self.cursor.map_or(i64::MAX, |cursor| cursor.0);
        let sends = call.hub.store.sends_by(&call.caller, since, before, limit + 1).await?;
        let page =
            results::fill_page(sends.into_iter().map(|send| (send.seq, ReceiptView::new(send, call.reader))), limit, 0);
        Ok(ReceiptList { receipts: page.items, cursor: page.next })
    }
}

/// Returns the time that `since` stands for, no further back than the longest span. A time with no offset is UTC.
pub(super) fn parse_since(since: &Value, now: Timestamp) -> Option<Timestamp> {
    let text = match since {
        Value::Null => return Some(now - DEFAULT_SPAN),
        Value::String(text) => text.trim().to_lowercase(),
        other => other.to_string(),
    };
    let span_back = if let Ok(minutes) = text.parse::<f64>() {
        SignedDuration::try_from_secs_f64(minutes * 60.0).ok()?
    } else if let Ok(span) = text.parse::<Span>() {
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.abs()
    } else {
        let time = text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?)).ok()?;
        return Some(time.max(now - LONGEST_SPAN));
    };
    (!span_back.is_negative()).then(|| now - span_back.min(LONGEST_SPAN))
}

impl Render for ReceiptList {
    fn render(&self, reader: Reader) -> String {
        if self.receipts.is_empty() {
            return "Nothing from you reached the hub in that time.".into();
        }
        let lines = self.receipts.iter().map(ReceiptView::render).chain(results::next_page_line(self.cursor, reader));
        lines.collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn since_is_read_as_people_write_it() {
        let now: Timestamp = "2026-10-10T12:00:00Z".parse().unwrap();
        let read = |since: Value| parse_since(&since, now).map(|time| time.to_string());
        for since in [json!(30), json!("30"), json!("30m"), json!(" 30M "), json!("30 minutes ago"), json!("0.5h")] {
            assert_eq!(read(since.clone()).as_deref(), Some("2026-10-10T11:30:00Z"), "{since}");
        }
        for since in [
            Value::Null,
            json!("1d"),
            json!("2026-10-09T12:00:00Z"),
            json!("2026-10-09 21:00+09:00"),
            json!("2026-10-09T12:00"),
        ] {
            assert_eq!(read(since.clone()).as_deref(), Some("2026-10-09T12:00:00Z"), "{since}");
        }
        for since in [json!("30d"), json!("2020-01-01"), json!(1e9)] {
            assert_eq!(read(since.clone()).as_deref(), Some("2026-10-03T12:00:00Z"), "{since}");
        }
        for since in [json!("soon"), json!(-5), json!("nan"), json!(true), json!("01/02/2026")] {
            assert_eq!(read(since.clone()), None, "{since}");
        }
    }
}
