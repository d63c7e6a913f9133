//! Requests to addresses that a stranger chose: callbacks, and clients' metadata documents.
//!
//! Only public https is reached, with no proxy and no redirect. A name's addresses are vetted inside the resolver, so
//! those that were checked are the very ones that are dialled.

use std::{
    error::Error,
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use ipnet::IpNet;
use reqwest::{Method, RequestBuilder, Response, dns};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 64 << 10;

/// Whether a URL's host is this machine, by its spelling alone.
pub fn is_local(host: Option<Host<impl AsRef<str>>>) -> bool {
    host.is_some_and(|host| match host {
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
        Host::Domain(name) => name.as_ref() == "localhost",
    })
}

/// The ranges that IANA's special-purpose registries mark as not globally reachable, and multicast. That includes all
/// of IPv6 outside 2000::/3.
static NON_PUBLIC_RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
     192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split(' ')
        .map(|range| range.parse().expect("the ranges are valid"))
        .collect()
});

/// Why a request failed. A caller is told no more than this, so the hub cannot be used to read what answers at an
/// address.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutboundError {
    ChallengeFailed,
    ConnectionRefused,
    Timeout,
    TlsError,
    #[serde(rename = "http_4xx")]
    Http4xx,
    #[serde(rename = "http_5xx")]
    Http5xx,
}

impl OutboundError {
    /// The error as a person reads it, such as "connection refused".
    pub(crate) fn words(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().replace('_', " ")
    }
}

type DnsLookup = fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>>;

#[derive(Clone)]
struct VettingResolver {
    /// The private hosts that the owner trusts.
    trusted: Arc<[Host]>,
    lookup: DnsLookup,
}

pub(crate) struct Outbound {
    resolver: VettingResolver,
    /// The client is made at its first use, since reading the system's certificates takes time and memory.
    client: OnceLock<Option<reqwest::Client>>,
}

fn is_public(address: IpAddr) -> bool {
    let address = tieline_core::address::reached_by(address);
    !NON_PUBLIC_RANGES.iter().any(|range| range.contains(&address))
}

impl dns::Resolve for VettingResolver {
    fn resolve(&self, name: dns::Name) -> dns::Resolving {
        let is_trusted = self.trusted.contains(&Host::Domain(name.as_str().into()));
        let lookup = (self.lookup)(name.as_str().into());
        Box::pin(async move {
            let addresses = lookup.await?;
            if !is_trusted && !addresses.iter().copied().all(is_public) {
                return Err("the name leads to a private address".into());
            }
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as dns::Addrs)
        })
    }
}

impl Outbound {
    pub fn new(trusted: &[Host]) -> Self {
        let lookup: DnsLookup = |name| {
            Box::pin(async move { Ok(tokio::net::lookup_host((name, 0)).await?.map(|address| address.ip()).collect()) })
        };
        Self { resolver: VettingResolver { trusted: trusted.into(), lookup }, client: OnceLock::new() }
    }

    /// Checks what can be known from a URL alone. An IP address has to be checked here, since it never reaches the
    /// resolver.
    pub fn vet(&self, address: &str) -> Result<Url, &'static str> {
        let url = Url::parse(address).ok().filter(|url| url.scheme() == "https" && address.len() <= 2048);
        let url = url.filter(|url| url.username().is_empty() && url.password().is_none() && url.fragment().is_none());
        let url = url.ok_or("it must be an https address, with no password and no fragment")?;
        let is_reachable = match url.host() {
            Some(host) if self.resolver.trusted.contains(&host.to_owned()) => true,
            Some(Host::Ipv4(address)) => is_public(address.into()),
            Some(Host::Ipv6(address)) => is_public(address.into()),
            host => host.is_some_and(|host| !format!(".{host}").ends_with(".localhost")),
        };
        if is_reachable {
            Ok(url)
        } else {
            Err("it is private; the owner can list its host under `trusted_hosts` in config.toml")
        }
    }

    /// Whether the owner has listed the host of this address, whatever its scheme.
    pub fn trusts(&self, address: &str) -> bool {
        let host = Url::parse(address).ok().and_then(|url| Host::parse(url.host_str()?).ok());
        host.is_some_and(|host| self.resolver.trusted.contains(&host))
    }

    /// Sends a request to a vetted address. Any response is `Ok`, even a redirect.
    pub async fn send(
        &self,
        method: Method,
        address: &str,
        build_request: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, OutboundError> {
        let client = self.client.get_or_init(|| {
            let builder =
                reqwest::Client::builder().no_proxy().https_only(true).redirect(reqwest::redirect::Policy::none());
            let builder = builder
                .dns_resolver(self.resolver.clone())
                .timeout(REQUEST_TIMEOUT)
                .user_agent(concat!("tieline/", env!("CARGO_PKG_VERSION")));
            builder
                .build()
                .inspect_err(|error| tracing::warn!("no https request can be made; install CA certificates: {error}"))
                .ok()
        });
        let url = self.vet(address).map_err(|_| OutboundError::ConnectionRefused)?;
        Ok(build_request(client.as_ref().ok_or(OutboundError::TlsError)?.request(method, url)).send().await?)
    }
}

/// Turns a response that is not a success into an error.
pub(crate) fn succeeded(response: Response) -> Result<Response, OutboundError> {
    match response.status().as_u16() {
        200..300 => Ok(response),
        500.. => Err(OutboundError::Http5xx),
        _ => Err(OutboundError::Http4xx),
    }
}

/// Reads a small JSON response. A body that is large, or is not JSON, reads as null.
pub(crate) async fn read_json(response: Response) -> Result<serde_json::Value, OutboundError> {
    let mut response = succeeded(response)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if bytes.len() + chunk.len() > ANSWER_BYTES {
            return Ok(serde_json::Value::Null);
        }
        bytes.extend(chunk);
    }
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}

impl From<reqwest::Error> for OutboundError {
    fn from(error: reqwest::Error) -> Self {
        /// TLS reports its failures as invalid data. An I/O error does not give the error that it wraps as its source.
        fn is_tls(error: &(dyn Error + 'static)) -> bool {
            match error.downcast_ref::<io::Error>() {
                Some(error) => {
                    error.kind() == io::ErrorKind::InvalidData || error.get_ref().is_some_and(|inner| is_tls(inner))
                }
                None => error.source().is_some_and(is_tls),
            }
        }
        if error.is_timeout() {
            Self::Timeout
        } else if is_tls(&error) {
            Self::TlsError
        } else {
            Self::ConnectionRefused
        }
    }
}

/// Returns how long a server has asked to be left alone, if it has given that in seconds.
pub(crate) fn retry_after(response: &Response) -> Option<Duration> {
    response.headers().get(reqwest::header::RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use dns::Resolve;

    use super::*;

    /// Each name spells the addresses that it has: `10-0-0-1.8-8-8-8`.
    fn outbound(trusted: &str) -> Outbound {
        let mut outbound = Outbound::new(&[Host::parse(trusted).unwrap()]);
        outbound.resolver.lookup = |name| {
            Box::pin(
                async move { Ok(name.split('.').filter_map(|label| label.replace('-', ".").parse().ok()).collect()) },
            )
        };
        outbound
    }

    #[test]
    fn only_public_https_passes_however_an_address_is_spelled() {
        let outbound = outbound("10.0.0.7");
        let private = "127.1 2130706433 0x7f.0.0.1 0 10.0.0.8 172.31.0.1 192.168.1.1 169.254.0.1 \
                       100.64.0.1 255.255.255.255 [::1] [::] [::ffff:10.0.0.1] \
                       [64:ff9b::a00:1] [fd00::1] [fe80::1] [ff02::1] [2002:a00:1::] \
                       localhost app.LOCALHOST me@example.com";
        for host in private.split(' ') {
            assert!(outbound.vet(&format!("https://{host}/")).is_err(), "{host}");
        }
        for host in ["example.com:8443", "172.32.0.1", "[2606:4700::1]", "[64:ff9b::808:808]", "10.0.0.7"] {
            assert!(
                outbound.vet(&format!("https://{host}/")).is_ok() && outbound.vet(&format!("http://{host}/")).is_err(),
                "{host}"
            );
        }
    }

    #[tokio::test]
    async fn a_name_with_any_private_address_is_never_dialled() {
        let resolves = async |name: &str| outbound("other").resolver.resolve(name.parse().unwrap()).await.is_ok();
        assert_eq!([resolves("8-8-8-8.test").await, resolves("8-8-8-8.10-0-0-1.test").await], [true, false]);

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("https://127-0-0-1.test:{}/", listener.local_addr().unwrap().port());
        for (trusted, error, is_dialled) in
            [("other", OutboundError::ConnectionRefused, false), ("127-0-0-1.test", OutboundError::TlsError, true)]
        {
            let outbound = outbound(trusted);
            let mut was_dialled = false;
            let answer = async {
                let (mut stream, _) = listener.accept().await.unwrap();
                was_dialled = true;
                tokio::io::AsyncWriteExt::write_all(&mut stream, b"This is no TLS.").await.unwrap();
                std::future::pending().await
            };
            let sent = tokio::select! {
                sent = outbound.send(Method::POST, &address, |request| request) => sent, never = answer => never
            };
            assert_eq!((sent.err(), was_dialled), (Some(error), is_dialled));
        }
    }
}
