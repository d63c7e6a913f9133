//! The services on the machine's loopback that a client failed to reach.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use tieline_core::text::pattern;

use super::{SandboxDenial, lines_that_match};
use crate::{
    policy::parse_host,
    sandbox::{SandboxPlan, read_settings},
};

static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)connect.*refused|ECONNREFUSED|(failed to|can't|cannot|couldn't|could not|unable to) connect")
});
static PORT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?:port[ =:]+|(?:localhost|127\.0\.0\.1|::1\]?|0\.0\.0\.0)(?::|', ))(\d{2,5})\b"));
/// The state of a socket that listens, in `/proc/net/tcp`.
const LISTENING: &str = "0A";

impl SandboxPlan {
    pub(super) fn service_denials(&self, output: &str) -> BTreeSet<SandboxDenial> {
        let is_open = |port| {
            parse_host("localhost").is_some_and(|host| self.rules.network().iter().any(|rule| rule.opens(&host, port)))
        };
        let denial = |port| SandboxDenial {
            state: format!("this machine's service at localhost:{port} is not there"),
            option: ("--network", format!("localhost:{port}")),
            risk: None,
        };
        let wanted: BTreeSet<u16> = ports_in(output).filter(|port| self.has_own_network() && !is_open(*port)).collect();
        if wanted.is_empty() {
            return BTreeSet::new();
        }
        wanted.intersection(&ports_that_listen()).copied().map(denial).collect()
    }
}

fn ports_in(output: &str) -> impl Iterator<Item = u16> {
    lines_that_match(&FAILURE, output).flat_map(|line| PORT.captures_iter(line)).flat_map(|found| found[1].parse())
}

/// Reads the ports from the kernel's tables, so that no task's words make tieline connect anywhere.
fn ports_that_listen() -> BTreeSet<u16> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| read_settings(table.as_ref())).concat();
    let port_of = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    tables.lines().filter_map(port_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_read_from_what_each_client_says() {
        for line in [
            r#"psql: error: connection to server at "localhost" (::1), port 5432 failed: Connection refused"#,
            "curl: (7) Failed to connect to localhost port 5432 after 0 ms: Couldn't connect to server",
            "Error: connect ECONNREFUSED ::1:5432",
            "dial tcp [::1]:5432: connect: connection refused",
            "Error 111 connecting to localhost:5432. Connection refused.",
            "ERROR 2003 (HY000): Can't connect to MySQL server on '127.0.0.1:5432' (111)",
            "HTTPConnectionPool(host='localhost', port=5432): Max retries exceeded: [Errno 111] Connection refused",
        ] {
            assert_eq!(ports_in(line).collect::<Vec<_>>(), [5432], "{line}");
        }
        assert_eq!(ports_in("Listening on localhost:3000\nat db.js:5432 connection refused").count(), 0);
    }
}
