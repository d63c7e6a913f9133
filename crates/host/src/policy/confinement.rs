//! The rules' values for where work runs: in a computer, in a sandbox, or neither.

use std::{fmt, net::Ipv4Addr, str::FromStr};

use serde::{Deserialize, Serialize};
use tieline_core::{Refusal, json_as_text, text::quote};
use url::Host;

/// What runs a task's computer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_runtime)]
pub enum ComputerRuntime {
    /// The first container engine that answers.
    Auto,
    Podman,
    Docker,
    /// Apple's `container`.
    Container,
    /// A pod beside the host's own.
    Kubernetes,
    Native,
    Off,
}

fn not_a_runtime(text: &str) -> Refusal {
    Refusal::invalid(format!("{} cannot run a computer", quote(text)))
        .with_advice("use auto, podman, docker, container, kubernetes, native or off. A folder goes before --computer")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_switch)]
pub enum Sandboxing {
    /// No task runs without a sandbox.
    #[default]
    #[strum(to_string = "on", serialize = "auto")]
    On,
    Off,
}

fn not_a_switch(text: &str) -> Refusal {
    Refusal::invalid(format!("the sandbox cannot be {}", quote(text))).with_advice("use on or off")
}

/// Which of a worker's requests for permission are put to the owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_prompts)]
pub enum Prompts {
    /// Only the requests for what leaves the sandbox are put to the owner.
    #[default]
    Outside,
    All,
}

fn not_prompts(text: &str) -> Refusal {
    Refusal::invalid(format!("the prompts cannot be {}", quote(text))).with_advice("use outside or all")
}

/// A container's memory, in MiB.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryLimit(pub u32);

impl Default for MemoryLimit {
    fn default() -> Self {
        Self(4096)
    }
}

impl fmt::Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_multiple_of(1024) { write!(f, "{}g", self.0 / 1024) } else { write!(f, "{}m", self.0) }
    }
}

impl FromStr for MemoryLimit {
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
            Refusal::invalid(format!("{} is not enough memory for a desktop, or no amount", quote(text)))
                .with_advice("give 512m or more, such as 4g")
        })
    }
}

/// Something that a sandbox may reach, besides the package registries and the worker's model.
#[derive(Clone, Debug, PartialEq)]
pub enum NetworkRule {
    /// The sandbox shares the machine's network.
    Any,
    /// With no port, all of the host's ports are allowed.
    Host { host: Host, has_subdomains: bool, port: Option<u16> },
}

impl NetworkRule {
    pub fn opens(&self, wanted: &Host, wanted_port: u16) -> bool {
        let Self::Host { host, has_subdomains, port } = self else { return true };
        let is_the_host =
            if *has_subdomains { wanted.to_string().ends_with(&format!(".{host}")) } else { host == wanted };
        is_the_host && port.is_none_or(|port| port == wanted_port)
    }
}

/// Reads a name or an address, so that all spellings of one host are equal. The machine's loopback is `localhost`.
pub(crate) fn parse_host(text: &str) -> Option<Host> {
    let host = match Host::parse(text.trim_end_matches('.')).ok()? {
        Host::Ipv6(address) => address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4),
        host => host,
    };
    let is_plain =
        |name: &str| name.len() <= 253 && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c));
    match &host {
        Host::Domain(name) if !is_plain(name) => return None,
        Host::Domain(name) if name.ends_with(".localhost") => {}
        Host::Ipv4(address) if address.is_unspecified() || *address == Ipv4Addr::LOCALHOST => {}
        Host::Ipv6(address) if address.is_unspecified() || address.is_loopback() => {}
        _ => return Some(host),
    }
    Some(Host::Domain("localhost".into()))
}

impl fmt::Display for NetworkRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Host { host, has_subdomains, port } = self else { return f.write_str("any") };
        write!(f, "{}{host}", if *has_subdomains { "*." } else { "" })?;
        port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// Words that people mean as a setting, and that would otherwise pass for a host's name.
const NOT_HOSTS: [&str; 11] = ["all", "none", "on", "off", "yes", "no", "true", "false", "host", "default", "open"];

impl FromStr for NetworkRule {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let rule = text.trim();
        if rule.eq_ignore_ascii_case("any") {
            return Ok(Self::Any);
        }
        if rule.bytes().all(|c| c.is_ascii_digit()) && !rule.is_empty() {
            return Err(Refusal::invalid(format!("a port needs its host, as in localhost:{rule}")));
        }
        if NOT_HOSTS.iter().any(|word| rule.eq_ignore_ascii_case(word)) {
            return Err(Refusal::invalid(format!("{} is not a network rule", quote(text)))
                .with_advice("`any` opens the whole network, and '' leaves only the registries and the model"));
        }
        let read = || {
            // People often paste a whole URL.
            if rule.contains("://") {
                let url = url::Url::parse(rule).ok()?;
                return Some((parse_host(url.host_str()?)?, false, url.port_or_known_default()));
            }
            let (name, port) = match rule.rsplit_once(':').filter(|_| !rule.ends_with(']')) {
                Some((name, port)) => (name, Some(port.parse().ok().filter(|port| *port > 0)?)),
                None => (rule, None),
            };
            Some((parse_host(name.trim_start_matches("*."))?, name.starts_with("*."), port))
        };
        match read() {
            Some((Host::Domain(name), _, None)) if name == "localhost" => {
                Err(Refusal::invalid("this machine's own services open one port at a time")
                    .with_advice("name it, as in localhost:5432"))
            }
            Some((host, has_subdomains, port)) => Ok(Self::Host { host, has_subdomains, port }),
            None => Err(Refusal::invalid(format!("{} is not a network rule", quote(text)))
                .with_advice("use HOST, HOST:PORT, *.DOMAIN, localhost:PORT or any")),
        }
    }
}

json_as_text!(ComputerRuntime, Sandboxing, Prompts, MemoryLimit, NetworkRule);

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sharing {
    /// Whether apps with the scope `computer` may use it through the hub.
    pub shared: bool,
}
