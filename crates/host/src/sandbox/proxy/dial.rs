//! Connections from the host to a destination: direct, or through the proxy that the machine is set up for.

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs, pki_types::ServerName},
};

use super::{Destination, request::HEAD_BYTES};

/// The timeout applies to each of a host's addresses, so that a dead address does not hold up the next for minutes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
pub(super) type BoxedStream = Box<dyn Duplex>;

/// How a destination is reached.
pub(super) enum EgressRoute {
    /// The proxy connects to exactly the addresses that it has checked, which prevents DNS rebinding.
    Direct(Vec<SocketAddr>),
    Upstream(Intercept),
}

pub(super) async fn addresses_of(destination: &Destination) -> Result<Vec<SocketAddr>> {
    let found = tokio::net::lookup_host(destination.to_string()).await;
    Ok(found.with_context(|| format!("cannot find {}", destination.host))?.collect())
}

/// Returns the upstream proxy that tieline's own variables name for a destination.
pub(super) fn upstream_for(destination: &Destination, is_plain_http: bool) -> Option<EgressRoute> {
    static MATCHER: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
    let address = format!("{}://{destination}", if is_plain_http { "http" } else { "https" });
    MATCHER.intercept(&address.parse().ok()?).filter(|_| !destination.is_localhost()).map(EgressRoute::Upstream)
}

impl EgressRoute {
    /// Connects to the destination itself, or to the proxy before it.
    pub async fn first_hop(&self) -> Result<BoxedStream> {
        let upstream = match self {
            Self::Direct(addresses) => return connect(addresses).await,
            Self::Upstream(upstream) => upstream.uri().to_string().parse::<url::Url>()?,
        };
        let proxy = Destination::of(&upstream).filter(|_| upstream.scheme().starts_with("http"));
        let proxy = proxy.context("the machine's proxy is not an HTTP one; name one that is in HTTPS_PROXY")?;
        let stream = connect(&addresses_of(&proxy).await?).await.context("the machine's proxy does not answer")?;
        if upstream.scheme() == "https" { connect_tls(stream, &proxy).await } else { Ok(stream) }
    }

    /// Returns the value of `Proxy-Authorization`.
    pub fn credentials(&self) -> Option<&[u8]> {
        if let Self::Upstream(upstream) = self { upstream.basic_auth().map(|value| value.as_bytes()) } else { None }
    }

    pub async fn tunnel(&self, destination: &Destination) -> Result<BoxedStream> {
        let mut stream = self.first_hop().await?;
        if let Self::Direct(_) = self {
            return Ok(stream);
        }
        let start = format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n");
        let credentials = self.credentials().map(|value| [b"Proxy-Authorization: ", value, b"\r\n"].concat());
        stream.write_all(&[start.as_bytes(), &credentials.unwrap_or_default(), b"\r\n"].concat()).await?;
        // The reply is read byte by byte, since what follows the head is the destination's.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < HEAD_BYTES {
            head.push(stream.read_u8().await.context("the machine's proxy hung up")?);
        }
        let status = String::from_utf8_lossy(&head).split(' ').nth(1).and_then(|code| code.parse::<u16>().ok());
        ensure!(matches!(status, Some(200..300)), "the machine's proxy answered {}", status.unwrap_or_default());
        Ok(stream)
    }
}

async fn connect(addresses: &[SocketAddr]) -> Result<BoxedStream> {
    let mut last_error = anyhow::anyhow!("it has no address");
    for address in addresses {
        match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream.set_nodelay(true).map(|()| Box::new(stream))?),
            Ok(Err(error)) => last_error = error.into(),
            Err(elapsed) => last_error = elapsed.into(),
        }
    }
    Err(last_error)
}

/// Starts TLS, with the certificates that the system and the agents themselves are set up to trust.
pub(super) async fn connect_tls(stream: BoxedStream, destination: &Destination) -> Result<BoxedStream> {
    static CONNECTOR: LazyLock<TlsConnector> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        for file in ["NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"].into_iter().filter_map(std::env::var_os) {
            roots
                .add_parsable_certificates(rustls_native_certs::load_certs_from_paths(Some(file.as_ref()), None).certs);
        }
        let versions = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let versions = versions.with_safe_default_protocol_versions().expect("the provider has the default versions");
        Arc::new(versions.with_root_certificates(roots).with_no_client_auth()).into()
    });
    let name = ServerName::try_from(destination.host.to_string().replace(['[', ']'], ""))?;
    Ok(Box::new(CONNECTOR.connect(name, stream).await?))
}
