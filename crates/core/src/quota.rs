//! How much of a shared hub one account may use, and how long history is kept.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

/// The limits of one account. The hub's first account has no limits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quotas {
    pub machines: u32,
    /// Tokens and connected apps. It is also how many inbound hooks, and how many notifiers and subscriptions.
    pub tokens: u32,
    /// Sends that their machines have yet to confirm.
    pub queued: u32,
    /// Past this size, the oldest attachments make room.
    pub attachment_megabytes: u32,
    /// The size of the events from the account's machines. Past this size, the oldest events make room.
    pub event_megabytes: u32,
    /// The rate over all the account's credentials. Ten seconds' worth may come at once.
    pub calls_per_second: NonZeroU32,
    /// How many calls may be under way on each replica, waits included.
    pub calls_at_once: u32,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            machines: 50,
            tokens: 200,
            queued: 1000,
            attachment_megabytes: 1000,
            event_megabytes: 1000,
            calls_per_second: NonZeroU32::new(200).expect("not zero"),
            calls_at_once: 100,
        }
    }
}

/// How many days history is kept, on the hub and on its machines. Zero keeps it for good.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Retention {
    pub events: u16,
    pub attachments: u16,
}

impl Default for Retention {
    fn default() -> Self {
        Self { events: 365, attachments: 90 }
    }
}
