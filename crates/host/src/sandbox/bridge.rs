//! The first program in a sandbox that has a network of its own. It runs the command, and carries connections from the
//! sandbox's loopback to the host's [`Proxy`](super::Proxy), through a socket in the file system.

use std::{
    ffi::OsString,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
};

/// The hidden subcommand of the `tieline` program that calls [`run`].
pub const COMMAND: &str = "bridge";
/// Above the ports that Linux hands out by itself, and none that a known program uses.
const PROXY_PORT: u16 = 61873;
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1,0.0.0.0,.localhost";
pub(super) const CONNECTED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

/// What the host tells a bridge, as one JSON argument.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub socket: PathBuf,
    /// The ports of the machine's loopback that are also on the sandbox's.
    pub local_ports: Vec<u16>,
}

/// Returns the exit code of `command`.
pub async fn run(orders: &str, command: &[OsString]) -> Result<u8> {
    let Orders { socket, local_ports } = serde_json::from_str(orders)?;
    for port in local_ports.into_iter().chain([PROXY_PORT]) {
        for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            match TcpListener::bind((address, port)).await {
                Ok(listener) => drop(tokio::spawn(serve(listener, socket.clone(), port))),
                Err(_) if address.is_ipv6() => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot forward port {port} into the sandbox"));
                }
            }
        }
    }
    let (program, arguments) = command.split_first().context("no program was named")?;
    let status = Command::new(program).args(arguments).envs(proxy_variables()).status().await?;
    // 137 is what a shell reports for a program that was killed.
    Ok(status.code().map_or(137, |code| code as u8))
}

fn proxy_variables() -> Vec<(&'static str, String)> {
    let address = format!("http://127.0.0.1:{PROXY_PORT}");
    // Java reads no such variable. The last option makes Maven 3.9 read the others.
    let for_java =
        ["http", "https"].map(|it| format!("-D{it}.proxyHost=127.0.0.1 -D{it}.proxyPort={PROXY_PORT}")).join(" ")
            + " -Daether.connector.http.useSystemProperties=true";
    let with_java = |name| (name, format!("{} {for_java}", std::env::var(name).unwrap_or_default()));
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, address.clone()));
    let exceptions = ["NO_PROXY", "no_proxy"].map(|name| (name, NOT_PROXIED.to_owned()));
    proxies.into_iter().chain(exceptions).chain(["MAVEN_OPTS", "GRADLE_OPTS"].map(with_java)).collect()
}

async fn serve(listener: TcpListener, socket: PathBuf, port: u16) {
    while let Ok((client, _)) = listener.accept().await {
        let socket = socket.clone();
        tokio::spawn(async move { carry(client, &socket, port).await });
    }
}

async fn carry(mut client: TcpStream, socket: &Path, port: u16) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut proxy = crate::os::dial_locally(socket).await?;
    if port != PROXY_PORT {
        proxy.write_all(format!("CONNECT localhost:{port} HTTP/1.1\r\n\r\n").as_bytes()).await?;
        let mut reply = [0; CONNECTED.len()];
        proxy.read_exact(&mut reply).await?;
        if reply != CONNECTED {
            return Ok(());
        }
    }
    tokio::io::copy_bidirectional(&mut client, &mut proxy).await.map(drop)
}
