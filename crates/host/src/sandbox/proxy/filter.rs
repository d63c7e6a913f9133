//! The egress filter, which decides where a sandbox may connect.

use std::{fmt, net::SocketAddr, sync::Arc};

use anyhow::{Result, bail};
use futures::future::BoxFuture;

use super::{
    Destination,
    destination::is_private,
    dial::{self, EgressRoute},
};
use crate::{
    policy::NetworkRule,
    sandbox::{denials::how_to_open, registries},
};

/// Supplies the network rules of one sandbox, and decides on the hosts that no rule covers.
pub(crate) trait EgressApprover: Send + Sync {
    /// Returns the repository's rules, as they are now.
    fn rules(&self) -> Vec<NetworkRule>;
    /// Decides on a public host that no rule allows. The decision need not wait past `client_disconnected`.
    fn decide<'a>(
        &'a self,
        destination: &'a Destination,
        client_disconnected: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<(), BlockReason>>;
    /// Records a blocked connection, and returns what the client is told.
    fn report_blocked<'a>(&'a self, blocked: &'a BlockedConnection) -> BoxFuture<'a, String>;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) struct BlockedConnection {
    pub destination: Destination,
    pub reason: BlockReason,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BlockReason {
    /// No rule allows the destination, and there is nobody to ask.
    NotAllowed,
    Denied,
    Unanswered,
    /// The destination is, or resolves to, this address on the machine or a private network.
    Private(Destination),
    /// The destination only takes an agent's telemetry, or serves its update checks.
    Telemetry,
}

impl BlockedConnection {
    /// Says what was blocked and how to allow it. `allow_command` is the start of the command that changes the
    /// repository's rules.
    pub fn advice(&self, allow_command: &str) -> String {
        let not_allowed = match &self.reason {
            BlockReason::Unanswered => {
                return format!("{self}. That is done with `tieline approve`, or on the dashboard.");
            }
            BlockReason::Private(address) => address,
            _ => &self.destination,
        };
        format!("{self}. {}", how_to_open(allow_command, "--network", &not_allowed.to_string()))
    }
}

impl fmt::Display for BlockedConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The sandbox refused a connection to {}", self.destination)?;
        match &self.reason {
            BlockReason::NotAllowed | BlockReason::Telemetry => Ok(()),
            BlockReason::Denied => f.write_str(", which was denied for this task"),
            BlockReason::Unanswered => f.write_str(", since the owner has yet to answer its prompt"),
            BlockReason::Private(address) if *address == self.destination => {
                f.write_str(", which is on this machine or a private network")
            }
            BlockReason::Private(address) => {
                write!(f, ", since that name leads to the private address {}", address.host)
            }
        }
    }
}

pub(crate) struct EgressFilter {
    pub approver: Arc<dyn EgressApprover>,
    /// The mirrors and models that the machine's own settings name, which may be private.
    pub trusted: Vec<Destination>,
    /// The names that are allowed on ports 80 and 443, besides the public registries.
    pub public_hosts: Vec<&'static str>,
    /// The names, with their subdomains, that are refused without a prompt.
    pub telemetry: Vec<&'static str>,
}

impl EgressFilter {
    pub fn new(approver: Arc<dyn EgressApprover>) -> Self {
        Self { approver, trusted: Vec::new(), public_hosts: Vec::new(), telemetry: Vec::new() }
    }

    /// Returns the route to a destination that is allowed. The error is a [`BlockedConnection`], unless the destination
    /// is allowed and cannot be resolved. `client_disconnected` ends the wait for the owner, so that a client that has
    /// given up is not taken for one that got through.
    pub(super) async fn route_to(
        &self,
        destination: &Destination,
        is_plain_http: bool,
        client_disconnected: impl Future<Output = ()> + Send,
    ) -> Result<EgressRoute> {
        let block = |reason| BlockedConnection { destination: destination.clone(), reason };
        let rules = self.approver.rules();
        let is_named = |wanted: &Destination| rules.iter().any(|rule| rule.opens(&wanted.host, wanted.port));
        let is_trusted = self.trusted.contains(destination) || rules.contains(&NetworkRule::Any);
        // The decision comes before any DNS lookup, since a name alone can exfiltrate data.
        if !is_trusted && !is_named(destination) && !self.is_public_default(destination) {
            let name = format!(".{}", destination.host);
            if destination.is_private() {
                bail!(block(BlockReason::Private(destination.clone())));
            } else if self.telemetry.iter().any(|telemetry| name.ends_with(&format!(".{telemetry}"))) {
                bail!(block(BlockReason::Telemetry));
            }
            self.approver.decide(destination, Box::pin(client_disconnected)).await.map_err(block)?;
        }

        let upstream = dial::upstream_for(destination, is_plain_http);
        let addresses = dial::addresses_of(destination).await;
        let not_allowed = |address: &SocketAddr| {
            let literal = address.to_string().parse::<Destination>().ok()?;
            (is_private(address.ip()) && !is_named(&literal)).then_some(literal)
        };
        if !is_trusted && let Some(address) = addresses.iter().flatten().find_map(not_allowed) {
            bail!(block(BlockReason::Private(address)));
        }
        // Behind a proxy, the machine may be unable to look up any public name.
        upstream.map_or_else(|| addresses.map(EgressRoute::Direct), Ok)
    }

    fn is_public_default(&self, destination: &Destination) -> bool {
        let name = destination.host.to_string();
        let mut open = registries::PUBLIC.split_whitespace().chain(self.public_hosts.iter().copied());
        destination.is_on_a_web_port() && open.any(|open| open == name)
    }
}
