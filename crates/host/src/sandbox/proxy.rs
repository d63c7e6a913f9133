//! The way out of a sandbox that has a network of its own: an HTTP proxy on a socket in the file system.
//!
//! It leads to other hosts, and to no port of this machine's loopback but the chosen ones. So a check never meets the
//! server of another check, of a worker or of the owner.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Sandbox,
    bridge::{self, CONNECTED, Orders},
};
use crate::{
    Host,
    os::{self, LocalListener, LocalStream},
    policy::{Network, Rules},
};

/// PostgreSQL, MySQL, Redis, MongoDB, Memcached, RabbitMQ, Elasticsearch, SQL Server and Kafka. One that is running on the
/// machine is the owner's, for tests to use.
const DATABASE_PORTS: [u16; 9] = [5432, 3306, 6379, 27017, 11211, 5672, 9200, 1433, 9092];
const OWNERS_PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];
const REQUEST_HEAD_BYTES: usize = 64 << 10;

/// It serves until it is dropped.
pub(crate) struct Proxy {
    _folder: TempDir,
    _stop: DropGuard,
}

impl Proxy {
    /// Gives `sandbox` a network of its own, unless the rules or the machine stand against that.
    pub async fn isolate(host: &Host, sandbox: &mut Sandbox, rules: &Rules) -> Result<Option<Self>> {
        let allowed = rules.network.as_deref().unwrap_or_default();
        // Where the way out is another proxy, this one would reach nothing.
        let has_proxy =
            OWNERS_PROXY_VARIABLES.iter().any(|name| std::env::var_os(name).is_some_and(|it| !it.is_empty()));
        if allowed.contains(&Network::Any) || has_proxy || !sandbox.can_have_own_network() {
            return Ok(None);
        }
        let mut local_ports = Vec::new();
        for rule in allowed {
            if let Network::LocalPort(port) = rule {
                local_ports.push(*port);
            }
        }
        for port in DATABASE_PORTS {
            local_ports.extend(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_ok().then_some(port));
        }
        local_ports.sort_unstable();
        local_ports.dedup();

        // The name is short, since a socket's whole path has about 100 bytes.
        let folder = tempfile::Builder::new().prefix("n").rand_bytes(4).tempdir_in(host.layout.run_file(""))?;
        let socket = folder.path().canonicalize()?.join("s");
        let (listener, stop) = (os::listen_locally(&socket)?, CancellationToken::new());
        tokio::spawn(stop.clone().run_until_cancelled_owned(serve(listener, local_ports.clone())));
        sandbox.write(&socket).arguments.push("--unshare-net".into());
        let orders = serde_json::to_string(&Orders { socket, local_ports })?;
        sandbox.launcher =
            vec![host.spawner.program.clone().into(), bridge::COMMAND.into(), orders.into(), "--".into()];
        Ok(Some(Self { _folder: folder, _stop: stop.drop_guard() }))
    }
}

async fn serve(listener: LocalListener, local_ports: Vec<u16>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let local_ports = local_ports.clone();
        connections.spawn(async move {
            match connect(&mut client, &local_ports).await {
                Ok(mut server) => drop(tokio::io::copy_bidirectional(&mut client, &mut server).await),
                Err(error) => {
                    let refusal = format!("HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n\r\ntieline: {error:#}\n");
                    let _ = client.write_all(refusal.as_bytes()).await;
                }
            }
        });
    }
}

/// Where a client wants to go.
#[derive(Debug, PartialEq)]
struct Destination {
    /// The host and the port.
    address: String,
    is_tunnel: bool,
    /// What to send there first.
    first_bytes: Vec<u8>,
}

async fn connect(client: &mut LocalStream, local_ports: &[u16]) -> Result<TcpStream> {
    let mut received = Vec::new();
    let Destination { address, is_tunnel, first_bytes } = loop {
        ensure!(client.read_buf(&mut received).await? > 0 && received.len() < REQUEST_HEAD_BYTES, "that is no request");
        if let Some(destination) = read_request(&received)? {
            break destination;
        }
    };
    let found = tokio::net::lookup_host(&address).await.with_context(|| format!("cannot find {address}"))?;
    let is_open = |address: &SocketAddr| {
        let ip = address.ip().to_canonical();
        !(ip.is_loopback() || ip.is_unspecified()) || local_ports.contains(&address.port())
    };
    let open: Vec<_> = found.filter(is_open).collect();
    ensure!(
        !open.is_empty(),
        "{address} is on this machine; allow it with `tieline agent allow DIR --network localhost:PORT`"
    );
    let mut server = TcpStream::connect(&open[..]).await.with_context(|| format!("cannot reach {address}"))?;
    server.set_nodelay(true)?;
    if is_tunnel {
        client.write_all(CONNECTED).await?;
    }
    server.write_all(&first_bytes).await?;
    Ok(server)
}

/// Returns `None` while the request's head is not whole.
fn read_request(received: &[u8]) -> Result<Option<Destination>> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = request.parse(received)? else { return Ok(None) };
    let (method, target, rest) =
        (request.method.unwrap_or_default(), request.path.unwrap_or_default(), &received[length..]);
    if method == "CONNECT" {
        return Ok(Some(Destination { address: target.into(), is_tunnel: true, first_bytes: rest.into() }));
    }
    let url =
        Url::parse(target).ok().filter(|url| url.scheme() == "http").context("a proxy needs a whole http address")?;
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    // The client would otherwise send its next request, which may be for another host, down the same connection.
    let version = request.version.unwrap_or(1);
    let mut first_bytes =
        format!("{method} {}{query} HTTP/1.{version}\r\nConnection: close\r\n", url.path()).into_bytes();
    let is_for_the_proxy =
        |name: &str| ["connection", "proxy-connection"].iter().any(|it| name.eq_ignore_ascii_case(it));
    for header in request.headers.iter().filter(|header| !is_for_the_proxy(header.name)) {
        first_bytes.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    first_bytes.extend([b"\r\n", rest].concat());
    Ok(Some(Destination { address, is_tunnel: false, first_bytes }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_passed_on_once_its_head_is_whole() {
        let head =
            "POST http://example.com/a?b=c HTTP/1.1\r\nHost: example.com\r\nProxy-Connection: keep-alive\r\n\r\n";
        assert!((0..head.len()).all(|length| read_request(&head.as_bytes()[..length]).unwrap().is_none()));
        let passed_on = "POST /a?b=c HTTP/1.1\r\nConnection: close\r\nHost: example.com\r\n\r\nbody";
        assert_eq!(
            read_request(format!("{head}body").as_bytes()).unwrap(),
            Some(Destination { address: "example.com:80".into(), is_tunnel: false, first_bytes: passed_on.into() })
        );
        assert_eq!(
            read_request(b"CONNECT [2001:db8::1]:443 HTTP/1.1\r\n\r\nhello").unwrap(),
            Some(Destination { address: "[2001:db8::1]:443".into(), is_tunnel: true, first_bytes: "hello".into() })
        );
        assert!(read_request(b"GET /a HTTP/1.1\r\n\r\n").is_err());
    }
}
