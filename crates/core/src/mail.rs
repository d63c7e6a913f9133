//! The mailbox's records and rules. The records have dotline's shapes, on the wire and in its files.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Refusal;

pub const TEXT_CHARS: usize = 8000;
pub const TOPIC_CHARS: usize = 120;
pub const CLIENT_ID_CHARS: usize = 64;
pub const SESSION_CHARS: usize = 200;
pub const BODY_BYTES: usize = 16_384;
/// How long a claim lasts unless it is renewed.
pub const LEASE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MailMessage {
    pub id: i64,
    pub ts: String,
    pub text: String,
    #[serde(default)]
    pub topic: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MailReply {
    pub id: i64,
    pub ts: String,
    pub to: i64,
    pub text: String,
}

/// A message before it has an id. A null `topic` or `client_id` is an error, and unknown fields are not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MailDraft {
    pub text: String,
    #[serde(default)]
    pub topic: String,
    #[serde(default, deserialize_with = "deserialize_non_null", skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
}

fn deserialize_non_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
}

impl MailDraft {
    pub fn validate(&self) -> Result<(), Refusal> {
        within("text", &self.text, 1, TEXT_CHARS)?;
        within("topic", &self.topic, 0, TOPIC_CHARS)?;
        self.client_id.iter().try_for_each(|id| within("client_id", id, 1, CLIENT_ID_CHARS))
    }
}

pub fn within(name: &str, value: &str, least: usize, most: usize) -> Result<(), Refusal> {
    match value.chars().count() {
        count if (least..=most).contains(&count) => Ok(()),
        count => Err(Refusal::invalid(format!("{name} must have {least} to {most} characters, and has {count}"))),
    }
}

/// A session's hold on a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MailClaim {
    pub by: String,
    pub at: Timestamp,
    /// A channel's claim lasts exactly as long as its process does. Any other claim has a lease.
    pub by_channel: bool,
}

impl MailClaim {
    pub fn is_live(&self, now: Timestamp, channel_is_running: impl FnOnce(&str) -> bool) -> bool {
        if self.by_channel { channel_is_running(&self.by) } else { self.at > now - LEASE }
    }
}

/// Formats a time as dotline writes it: `2026-10-06T08:31:02.120+00:00`.
pub fn stamp(time: Timestamp) -> String {
    format!("{:.3}", time.display_with_offset(jiff::tz::Offset::UTC))
}
