//! A host and a port, and whether an address lies on this machine or a private network.

use std::{
    fmt,
    net::{IpAddr, UdpSocket},
    str::FromStr,
    sync::LazyLock,
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use regex::Regex;
use tieline_core::text::pattern;
use url::{Host, Url};

use crate::policy::parse_host;

/// The private and special-purpose address ranges. The ranges for documentation and benchmarks are not among them,
/// since VPNs hand those out for public names.
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 224.0.0.0/3 \
     ::/3 4000::/2 8000::/1 2001::/32 2002::/16"
        .split_whitespace()
        .map(|range| range.parse().expect("the ranges are valid"))
        .collect()
});

/// A host and a port. Every spelling of one host is the same value, and the machine's own loopback is `localhost`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    pub fn of(url: &Url) -> Option<Self> {
        Some(Self { host: parse_host(url.host_str()?)?, port: url.port_or_known_default()? })
    }

    /// Returns the destinations of all the web addresses in a text.
    pub fn all_in(text: &str) -> Vec<Self> {
        static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i)https?://[^\s/"'<>,|]+"#));
        ADDRESS.find_iter(text).filter_map(|found| Self::of(&found.as_str().parse().ok()?)).collect()
    }

    pub fn is_localhost(&self) -> bool {
        self.host == Host::Domain("localhost")
    }

    pub fn is_on_a_web_port(&self) -> bool {
        [80, 443].contains(&self.port)
    }

    /// Whether the host is, without any DNS lookup, known to be on this machine or a private network.
    pub(super) fn is_private(&self) -> bool {
        match &self.host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => is_private((*address).into()),
            Host::Ipv6(address) => is_private((*address).into()),
        }
    }
}

impl FromStr for Destination {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = |(host, port): (&str, &str)| Some(Self { host: parse_host(host)?, port: port.parse().ok()? });
        text.rsplit_once(':').and_then(read).context("that is no host and port")
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(super) fn is_private(address: IpAddr) -> bool {
    let address = tieline_core::address::reached_by(address);
    // A socket can be bound only to one of the machine's own addresses, which may be a public one.
    PRIVATE.iter().any(|range| range.contains(&address)) || UdpSocket::bind((address, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_hides_a_private_address() {
        let is_private = |host: &str| format!("{host}:80").parse::<Destination>().unwrap().is_private();
        let private = "LocalHost. app.localhost 127.1 2130706433 0x7f.1 0 [::1] [::] [::ffff:10.0.0.1] \
                       [64:ff9b::192.168.0.1] 169.254.0.7 100.64.0.1 [fd00::1] [fe80::1]";
        for host in private.split_whitespace() {
            assert!(is_private(host), "{host}");
        }
        for host in ["example.com", "localhost.example.com", "198.51.100.7", "[2001:db8::1]"] {
            assert!(!is_private(host), "{host}");
        }
    }
}
