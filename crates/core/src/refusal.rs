//! Why something was not done, in words for whoever asked.

use serde::{Deserialize, Serialize};

/// A refusal says what is wrong and then what to do. Nothing was changed by the call that got it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    #[serde(rename = "error")]
    pub message: String,
}

/// The kinds of refusal that a client can act on differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The arguments are wrong in themselves.
    Invalid,
    NotFound,
    /// The credential or the machine's policy does not allow it.
    Forbidden,
    /// The arguments are fine, but things have moved on.
    Conflict,
    /// The same call may work later.
    Unavailable,
}

impl Refusal {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { code: Code::Invalid, message: message.into() }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self { code: Code::NotFound, message: message.into() }
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self { code: Code::Forbidden, message: message.into() }
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self { code: Code::Conflict, message: message.into() }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { code: Code::Unavailable, message: message.into() }
    }
}
