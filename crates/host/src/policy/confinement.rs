//! The rules' words for where work runs: in a computer, in a sandbox, or neither.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use tieline_core::{Refusal, json_as_text, text::quote};

/// What runs a task's computer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_runtime)]
pub enum Runtime {
    /// The first container engine that answers.
    Auto,
    Podman,
    Docker,
    /// A pod beside the host's own.
    Kubernetes,
    Native,
    Off,
}

fn not_a_runtime(text: &str) -> Refusal {
    Refusal::invalid(format!(
        "{} cannot run a computer; use auto, podman, docker, kubernetes, native or off. A folder goes before --computer",
        quote(text)
    ))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_switch)]
pub enum Sandboxing {
    /// Wherever it works.
    #[default]
    Auto,
    /// No task runs without it.
    On,
    Off,
}

fn not_a_switch(text: &str) -> Refusal {
    Refusal::invalid(format!("the sandbox cannot be {}; use on, auto or off", quote(text)))
}

/// A container's memory, in MiB.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory(pub u32);

impl Default for Memory {
    fn default() -> Self {
        Self(4096)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_multiple_of(1024) { write!(f, "{}g", self.0 / 1024) } else { write!(f, "{}m", self.0) }
    }
}

impl FromStr for Memory {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let lower = text.trim().to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let scale = match unit {
            "m" | "mb" | "mib" => 1.0,
            "g" | "gb" | "gib" => 1024.0,
            _ => f64::NAN,
        };
        let size = number.trim().parse::<f64>().ok().map(|number| number * scale).filter(|size| *size >= 512.0);
        size.map(|size| Self(size as u32)).ok_or_else(|| {
            Refusal::invalid(format!(
                "{} is not enough memory for a desktop, or no amount; give 512m or more, such as 4g",
                quote(text)
            ))
        })
    }
}

/// Something that a check may reach from its own network, besides the web.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Network {
    /// The check shares the machine's network.
    #[strum(to_string = "any")]
    Any,
    #[strum(to_string = "localhost:{0}")]
    LocalPort(u16),
}

impl FromStr for Network {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let lower = text.trim().to_lowercase();
        let port = ["localhost:", "127.0.0.1:"].iter().find_map(|host| lower.strip_prefix(host)?.parse().ok());
        (lower == "any").then_some(Self::Any).or(port.filter(|port| *port > 0).map(Self::LocalPort)).ok_or_else(|| {
            Refusal::invalid(format!(
                "{} is not a network rule; use localhost:PORT for a service on this machine, or any. A check already \
                 reaches other hosts over HTTP and HTTPS",
                quote(text)
            ))
        })
    }
}

json_as_text!(Runtime, Sandboxing, Memory, Network);

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sharing {
    /// Whether apps with the scope `computer` may use it through the hub.
    pub shared: bool,
}
