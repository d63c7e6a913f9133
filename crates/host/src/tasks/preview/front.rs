//! The preview's port on the owner's loopback.
//!
//! A browser sends a host's cookies to all of its ports, and the owner's session is kept at a private name for the
//! loopback. So a connection is passed on only if it asks for a plain name. A browser uses each connection for one host,
//! so its first request speaks for the rest.

use std::{io, sync::Arc};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::sandbox::inbound::InboundLines;

const PLAIN_HOSTS: [&str; 2] = ["localhost", "127.0.0.1"];
const HEAD_BYTES: usize = 64 << 10;

pub(super) async fn serve(listener: TcpListener, lines: Arc<InboundLines>, port: u16) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(connections.spawn(pass_on(accepted?.0, lines.clone(), port))),
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn pass_on(mut browser: TcpStream, lines: Arc<InboundLines>, port: u16) -> io::Result<()> {
    browser.set_nodelay(true)?;
    let mut received = Vec::new();
    let is_allowed = loop {
        received.reserve(8 << 10);
        if browser.read_buf(&mut received).await? == 0 || received.len() > HEAD_BYTES {
            return Ok(());
        }
        if let Some(is_allowed) = asks_for_plain_host(&received) {
            break is_allowed;
        }
    };
    if !is_allowed {
        return refuse(browser, "421 Misdirected Request", "Open the preview at the address that tieline printed.")
            .await;
    }
    let Some((mut server, _)) = lines.connect(port).await? else {
        return refuse(browser, "502 Bad Gateway", "The dev server does not answer. It may be starting again.").await;
    };
    server.write_all(&received).await?;
    tokio::io::copy_bidirectional(&mut browser, &mut server).await.map(drop)
}

/// Returns `None` while the request's head is not whole.
fn asks_for_plain_host(received: &[u8]) -> Option<bool> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(received) {
        Ok(httparse::Status::Partial) => None,
        Ok(httparse::Status::Complete(_)) => {
            let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
            let name = host.and_then(|host| str::from_utf8(host.value).ok()?.split(':').next());
            Some(name.is_some_and(|name| PLAIN_HOSTS.contains(&name)))
        }
        Err(_) => Some(false),
    }
}

async fn refuse(mut browser: TcpStream, status: &str, words: &str) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}", words.len());
    browser.write_all(format!("{head}\r\nConnection: close\r\n\r\n{words}").as_bytes()).await
}
