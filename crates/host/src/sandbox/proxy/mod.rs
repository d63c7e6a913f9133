//! The one way out of a sandbox: an HTTP proxy in the host, on a socket in the file system.

mod destination;
mod dial;
mod filter;
mod port;
mod relay;
mod request;

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Position, Url};

pub(crate) use self::{
    destination::Destination,
    filter::{BlockReason, BlockedConnection, EgressApprover, EgressFilter},
    relay::ApiKeyRelay,
};
use self::{
    dial::{BoxedStream, EgressRoute},
    port::ReservedPort,
    request::{HEAD_BYTES, RequestHead},
};
use super::{
    SandboxPlan,
    bridge::{BridgeConfig, CONNECTED, splice},
    registries::read_settings,
};
use crate::{
    os::{self, LocalListener, LocalStream},
    policy::NetworkRule,
};

/// The limit for one sandbox. Further connections wait, so that no task can use up the host's files.
const MAX_CONNECTIONS: usize = 512;
/// The name by which the bridge asks for an [`ApiKeyRelay`].
const RELAY_HOST: &str = "relay.invalid";

struct EgressProxy {
    egress: EgressFilter,
    relays: Vec<ApiKeyRelay>,
}

impl SandboxPlan {
    /// Gives the sandbox its egress proxy, which is served for as long as anything runs in it.
    pub fn add_proxy(&mut self, egress: EgressFilter, relays: Vec<ApiKeyRelay>) -> Result<()> {
        let mut forwards = if self.has_own_network() { self.forward_services(&egress)? } else { Vec::new() };
        let to_relay = |ApiKeyRelay { port, .. }: &ApiKeyRelay| {
            ((Ipv4Addr::LOCALHOST, port.number()).into(), format!("{RELAY_HOST}:{}", port.number()))
        };
        forwards.extend(relays.iter().map(to_relay));

        // The socket is not in tieline's home, since a socket's whole path has about 100 bytes.
        let folder = tempfile::Builder::new().prefix("tieline-").tempdir_in("/tmp")?;
        os::make_accessible(folder.path())?;
        let socket = folder.path().canonicalize()?.join("proxy.sock");
        let listener = os::listen_locally(&socket)?;
        self.write(&socket);
        self.hold((
            folder,
            AbortOnDropHandle::new(tokio::spawn(Arc::new(EgressProxy { egress, relays }).serve(listener))),
        ));
        let proxy_port = ReservedPort::new()?;
        self.bridge = Some(BridgeConfig { socket, proxy_port: proxy_port.number(), forwards });
        self.hold(proxy_port);
        Ok(())
    }

    /// Makes the services that are open appear inside at their own addresses, for clients that use no proxy.
    fn forward_services(&mut self, egress: &EgressFilter) -> Result<Vec<(SocketAddr, String)>> {
        let named = egress.approver.rules().into_iter().filter_map(|rule| match rule {
            NetworkRule::Host { host, has_subdomains: false, port: Some(port) } => Some(Destination { host, port }),
            _ => None,
        });
        let on_loopback = egress.trusted.iter().filter(|destination| destination.is_localhost()).cloned();
        let mut forwards = Vec::new();
        let mut names = Vec::new();
        for service in named.chain(on_loopback).collect::<BTreeSet<_>>() {
            let addresses: Vec<IpAddr> = match &service.host {
                _ if service.is_localhost() => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
                Host::Ipv4(address) if address.is_loopback() => vec![(*address).into()],
                Host::Domain(name) if !service.is_on_a_web_port() => {
                    if !names.contains(name) {
                        names.push(name.clone());
                    }
                    vec![loopback_alias(names.iter().position(|known| known == name).unwrap_or_default())]
                }
                _ => Vec::new(),
            };
            forwards.extend(addresses.into_iter().map(|address| ((address, service.port).into(), service.to_string())));
            if service.is_localhost() {
                // PostgreSQL's clients try its socket when they are given no host.
                for folder in ["/var/run/postgresql", "/tmp"] {
                    self.write(format!("{folder}/.s.PGSQL.{}", service.port));
                }
            }
        }
        if let Ok(hosts) = Path::new("/etc/hosts").canonicalize()
            && !names.is_empty()
        {
            let lines = names.iter().enumerate().map(|(index, name)| format!("{} {name}\n", loopback_alias(index)));
            self.place_file(&hosts, &(lines.collect::<String>() + &read_settings(&hosts)))?;
        }
        Ok(forwards)
    }
}

/// Returns an address on the sandbox's loopback that stands for a host outside.
fn loopback_alias(index: usize) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(127, 84, 0, 1).to_bits() + index as u32).into()
}

impl EgressProxy {
    async fn serve(self: Arc<Self>, listener: LocalListener) {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            if connections.len() == MAX_CONNECTIONS {
                connections.join_next().await;
            }
            connections.spawn(self.clone().serve_connection(client));
        }
    }

    async fn serve_connection(self: Arc<Self>, mut client: LocalStream) {
        let (status, words) = match self.connect(&mut client).await {
            Ok(mut server) => return splice(&mut client, &mut server).await,
            Err(error) => match error.downcast_ref::<BlockedConnection>() {
                // The destination is in the status line too, which is all that a client shows of a refused tunnel.
                Some(blocked) => (
                    format!("403 tieline's sandbox refused {}", blocked.destination),
                    self.egress.approver.report_blocked(blocked).await,
                ),
                None => ("502 Bad Gateway".into(), format!("{error:#}")),
            },
        };
        let body = format!("tieline: {words}\n");
        let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
        let _ = client.write_all((head + &body).as_bytes()).await;
    }

    async fn connect(&self, client: &mut LocalStream) -> Result<BoxedStream> {
        let mut request = RequestHead::read(client, Vec::new()).await?;
        if !request.is_tunnel() {
            let url = Url::parse(&request.target).ok().filter(|url| url.scheme() == "http");
            let url = url.context("a proxy needs a whole http address")?;
            let destination = Destination::of(&url).context("the address has no host")?;
            let route = self.route_to(&destination, client, &mut request).await?;
            request.target = url[Position::BeforePath..Position::AfterQuery].into();
            // A server that has many sites goes by this header, and only one of them is allowed.
            request.set_header("Host", Some(url[Position::BeforeHost..Position::AfterPort].as_bytes()));
            let sending = send_plain(&route, &url[..Position::BeforePath], request);
            return sending.await.with_context(|| format!("cannot reach {destination}"));
        }

        let destination: Destination = request.target.parse()?;
        let is_asked_for = |relay: &&ApiKeyRelay| {
            destination.host == Host::Domain(RELAY_HOST) && relay.port.number() == destination.port
        };
        if let Some(relay) = self.relays.iter().find(is_asked_for) {
            client.write_all(CONNECTED).await?;
            return relay.forward(RequestHead::read(client, request.rest).await?).await;
        }
        let route = self.route_to(&destination, client, &mut request).await?;
        let mut server = route.tunnel(&destination).await.with_context(|| format!("cannot reach {destination}"))?;
        client.write_all(CONNECTED).await?;
        server.write_all(&request.rest).await?;
        Ok(server)
    }

    async fn route_to(
        &self,
        destination: &Destination,
        client: &mut LocalStream,
        request: &mut RequestHead,
    ) -> Result<EgressRoute> {
        let is_plain_http = !request.is_tunnel();
        let client_disconnected = async {
            while request.rest.len() < HEAD_BYTES {
                if !matches!(client.read_buf(&mut request.rest).await, Ok(1..)) {
                    return;
                }
            }
            std::future::pending().await
        };
        self.egress.route_to(destination, is_plain_http, client_disconnected).await
    }
}

/// Sends a request without TLS. Its target is a path, and `origin` is what goes before that in a whole address.
async fn send_plain(route: &EgressRoute, origin: &str, mut request: RequestHead) -> Result<BoxedStream> {
    request.set_header("Proxy-Authorization", route.credentials());
    if let EgressRoute::Upstream(_) = route {
        request.target.insert_str(0, origin);
    }
    let mut server = route.first_hop().await?;
    server.write_all(&request.into_closing_request_bytes()).await?;
    Ok(server)
}
