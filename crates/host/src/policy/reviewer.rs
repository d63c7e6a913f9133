//! The agent that gives a second opinion on a repository's tasks.

use std::{fmt, str::FromStr};

use tieline_core::{Name, Refusal, json_as_text};

/// Written as `codex`, `claude:opus` or `off`.
#[derive(Clone, Debug, PartialEq)]
pub enum ReviewerRule {
    Off,
    Agent { name: Name, model: Option<String> },
}

json_as_text!(ReviewerRule);

impl fmt::Display for ReviewerRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => write!(f, "off"),
            Self::Agent { name, model: None } => write!(f, "{name}"),
            Self::Agent { name, model: Some(model) } => write!(f, "{name}:{model}"),
        }
    }
}

impl FromStr for ReviewerRule {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (name, model) = text.split_once(':').unwrap_or((text, ""));
        if ["", "off", "none", "no"].contains(&&*name.trim().to_lowercase()) {
            return Ok(Self::Off);
        }
        Ok(Self::Agent {
            name: name.trim().parse()?,
            model: Some(model.trim().to_owned()).filter(|model| !model.is_empty()),
        })
    }
}
