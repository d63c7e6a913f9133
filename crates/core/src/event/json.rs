//! An event as JSON, in the stores and on the link.
//!
//! The body's fields lie beside `id` and `at`, and its `type` names the variant. The coarser `kind` is written too. On
//! the link an event also has its `text`, so a hub that does not know the `type` can still file the event and show it.
//!
//! Reading needs only `id` and `at`. Any other part that cannot be read is left out, and the event still counts.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::{Event, EventBody, EventKind, first_release};
use crate::{Question, Receipt, Task, lenient};

#[derive(Serialize)]
struct WrittenEvent<'a> {
    id: i64,
    at: Timestamp,
    kind: EventKind,
    #[serde(flatten)]
    body: &'a EventBody,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: &'a Option<Task>,
    #[serde(skip_serializing_if = "Option::is_none")]
    question: &'a Option<Question>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: &'a Option<Receipt>,
}

#[derive(Deserialize)]
struct ReadEvent {
    id: i64,
    at: Timestamp,
    #[serde(default, deserialize_with = "lenient::or_none")]
    task: Option<Task>,
    #[serde(default, deserialize_with = "lenient::or_none")]
    question: Option<Question>,
    #[serde(default, deserialize_with = "lenient::or_none")]
    receipt: Option<Receipt>,
    #[serde(flatten)]
    body: Map<String, Value>,
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { id, at, body, task, question, receipt } = self;
        WrittenEvent { id: *id, at: *at, kind: body.kind(), body, task, question, receipt }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ReadEvent { id, at, task, question, receipt, body } = ReadEvent::deserialize(deserializer)?;
        Ok(Self { id, at, body: read_body(&Value::Object(body)), task, question, receipt })
    }
}

fn read_body(fields: &Value) -> EventBody {
    let known = match fields.get("type") {
        Some(_) => EventBody::deserialize(fields).ok(),
        None => first_release::migrate(fields),
    };
    known.unwrap_or_else(|| EventBody::Unknown {
        shown_as: EventKind::deserialize(&fields["kind"]).unwrap_or(EventKind::Sync),
        text: fields["text"].as_str().unwrap_or_default().into(),
    })
}

impl Event {
    /// The event as a host sends it up the link.
    pub fn to_link_json(&self) -> Value {
        let mut json = serde_json::json!(self);
        json["text"] = self.body.words().into();
        json
    }
}
