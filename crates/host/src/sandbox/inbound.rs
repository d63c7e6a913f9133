//! Carries connections from the machine to a server in a sandbox.
//!
//! The sandbox dials out, to a socket of the machine's, and the line then waits to be given a port. The machine never
//! dials a socket of the sandbox's, which could be a link to any other. On a line, the machine sends a port in two bytes.
//! The sandbox replies with the port that it has connected to, or with 0, and the connection's bytes follow.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
};

use super::bridge::splice;
use crate::os::{self, LocalListener, LocalStream};

/// The hidden subcommand of the `tieline` program that calls [`run`].
pub const COMMAND: &str = "inbound";
/// Asks for the lowest port that the server listens on.
pub(crate) const ANY_PORT: u16 = 0;
/// How Linux writes the state of a socket that listens.
const LISTENING: &str = "0A";

/// The machine's end.
pub(crate) struct InboundLines {
    pub socket: PathBuf,
    listener: LocalListener,
    _folder: TempDir,
}

impl InboundLines {
    pub fn open() -> Result<Self> {
        // The socket is not in tieline's home, since a socket's whole path has about 100 bytes.
        let folder = tempfile::Builder::new().prefix("tieline-").tempdir_in("/tmp")?;
        os::make_accessible(folder.path())?;
        let socket = folder.path().canonicalize()?.join("inbound.sock");
        Ok(Self { listener: os::listen_locally(&socket)?, socket, _folder: folder })
    }

    /// Returns a connection to a port inside and that port's number, or `None` if the server does not listen there.
    pub async fn connect(&self, port: u16) -> io::Result<Option<(LocalStream, u16)>> {
        let (mut line, _) = self.listener.accept().await?;
        line.write_u16(port).await?;
        let reached = line.read_u16().await?;
        Ok((reached != 0).then_some((line, reached)))
    }
}

/// Runs `command`, offers lines to it at `socket` meanwhile, and returns its exit code.
pub async fn run(socket: &Path, command: &[OsString]) -> Result<u8> {
    // What listens already is the sandbox's proxy or a service of the owner's.
    let others = Arc::new(listening_ports());
    let (program, arguments) = command.split_first().context("no program was named")?;
    let mut server =
        Command::new(program).args(arguments).spawn().with_context(|| format!("cannot start {}", program.display()))?;
    let socket = socket.to_owned();
    tokio::spawn(async move {
        while let Ok(mut line) = os::connect_locally(&socket).await {
            if let Ok(port) = line.read_u16().await {
                tokio::spawn(carry(line, port, others.clone()));
            }
        }
    });
    // 137 is what a shell reports for a program that was killed.
    Ok(server.wait().await?.code().map_or(137, |code| code as u8))
}

async fn carry(mut line: LocalStream, wanted: u16, others: Arc<BTreeSet<u16>>) -> io::Result<()> {
    let port = if wanted == ANY_PORT { listening_ports().difference(&others).next().copied() } else { Some(wanted) };
    if let Some(port) = port.filter(|port| !others.contains(port)) {
        for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            if let Ok(mut server) = TcpStream::connect((address, port)).await {
                server.set_nodelay(true)?;
                line.write_u16(port).await?;
                splice(&mut line, &mut server).await;
                return Ok(());
            }
        }
    }
    line.write_u16(0).await
}

/// Lists the ports that are listened on in this network. Only Linux tells, so elsewhere the list is empty.
fn listening_ports() -> BTreeSet<u16> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
    let port_of = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, ..] => u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port_of).collect()
}
