//! The first program in a sandbox. It runs the command, and carries connections from the sandbox's loopback to the
//! host's [`proxy`](super::proxy), through a socket in the file system.

use std::{
    ffi::OsString,
    io,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
};

/// The hidden subcommand of the `tieline` program that calls [`run`].
pub const COMMAND: &str = "bridge";
pub(super) const CONNECTED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1,0.0.0.0,.localhost";
const BUFFER_BYTES: usize = 64 << 10;

/// What the host tells a bridge, as one JSON argument.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BridgeConfig {
    pub socket: PathBuf,
    pub proxy_port: u16,
    /// Addresses inside that lead straight to a host and port, for programs that use no proxy.
    pub forwards: Vec<(SocketAddr, String)>,
}

impl BridgeConfig {
    /// Returns the words that go before the command that the bridge is to run.
    pub fn command_line(&self, tieline: &Path) -> [OsString; 4] {
        [tieline.into(), COMMAND.into(), serde_json::json!(self).to_string().into(), "--".into()]
    }
}

/// Runs `command` with the bridge listening, and returns the exit code of `command`.
pub async fn run(config: &str, command: &[OsString]) -> Result<u8> {
    let BridgeConfig { socket, proxy_port, forwards } = serde_json::from_str(config)?;
    let forwards = forwards.into_iter().map(|(address, destination)| (address, Some(destination)));
    for (address, destination) in forwards.chain([((Ipv4Addr::LOCALHOST, proxy_port).into(), None)]) {
        match TcpListener::bind(address).await {
            Ok(listener) => drop(tokio::spawn(serve(listener, socket.clone(), destination))),
            // There may be no IPv6, and only root may take a low port. In both cases the service can still be reached
            // through the proxy.
            Err(_) if address.is_ipv6() || address.port() < 1024 => {}
            Err(error) => return Err(error).with_context(|| format!("cannot listen at {address} in the sandbox")),
        }
    }
    let (program, arguments) = command.split_first().context("no program was named")?;
    let status = Command::new(program).args(arguments).envs(proxy_variables(proxy_port)).status().await;
    let status = status.with_context(|| format!("cannot start {} in the sandbox", program.display()))?;
    // 137 is what a shell reports for a program that was killed.
    Ok(status.code().map_or(137, |code| code as u8))
}

fn proxy_variables(port: u16) -> Vec<(&'static str, String)> {
    let address = format!("http://127.0.0.1:{port}");
    // Java reads no such variable. The last option makes Maven 3.9 read the others.
    let for_java =
        ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}")).join(" ")
            + " -Daether.connector.http.useSystemProperties=true";
    let with_java = |name| (name, format!("{} {for_java}", std::env::var(name).unwrap_or_default()));
    let proxies = "HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy YARN_HTTP_PROXY YARN_HTTPS_PROXY";
    let proxies = proxies.split(' ').map(|name| (name, address.clone()));
    let exceptions = ["NO_PROXY", "no_proxy"].map(|name| (name, NOT_PROXIED.to_owned()));
    // Node.js's own `fetch` reads the proxy variables only when told to.
    let for_node = ("NODE_USE_ENV_PROXY", "1".into());
    proxies.chain(exceptions).chain(["MAVEN_OPTS", "GRADLE_OPTS"].map(with_java)).chain([for_node]).collect()
}

async fn serve(listener: TcpListener, socket: PathBuf, destination: Option<String>) {
    while let Ok((client, _)) = listener.accept().await {
        let socket = socket.clone();
        let destination = destination.clone();
        tokio::spawn(async move { forward_connection(client, &socket, destination).await });
    }
}

async fn forward_connection(mut client: TcpStream, socket: &Path, destination: Option<String>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut proxy = crate::os::connect_locally(socket).await?;
    if let Some(destination) = destination {
        proxy.write_all(format!("CONNECT {destination} HTTP/1.1\r\n\r\n").as_bytes()).await?;
        let mut reply = [0; CONNECTED.len()];
        proxy.read_exact(&mut reply).await?;
        if reply != CONNECTED {
            return Ok(());
        }
    }
    splice(&mut client, &mut proxy).await;
    Ok(())
}

/// Copies both ways until both have ended, or one fails.
pub(super) async fn splice(
    first: &mut (impl AsyncRead + AsyncWrite + Unpin),
    second: &mut (impl AsyncRead + AsyncWrite + Unpin),
) {
    let _ = tokio::io::copy_bidirectional_with_sizes(first, second, BUFFER_BYTES, BUFFER_BYTES).await;
}
