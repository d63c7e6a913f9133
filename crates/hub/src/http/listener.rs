//! Accepts connections. This is `axum::serve` with a limit on how long a request's headers may take, which it lacks.

use std::{pin::pin, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long a request's headers may take. It is also how long an idle connection is kept, so it is above the 90 s for
/// which common clients and proxies keep theirs.
const HEADER_TIMEOUT: Duration = Duration::from_secs(100);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the calls under way get to finish. Waits end at once.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves `router` until `stopping` is cancelled, and then lets the calls under way finish.
pub(crate) async fn accept_connections(
    stopping: &CancellationToken,
    listeners: Vec<TcpListener>,
    tls: Option<TlsAcceptor>,
    router: Router,
) {
    let connections = TaskTracker::new();
    let accepting = listeners.into_iter().map(async |mut listener| {
        while let Some((stream, _)) = stopping.run_until_cancelled(Listener::accept(&mut listener)).await {
            let _ = stream.set_nodelay(true);
            let router = router.clone();
            let stopping = stopping.clone();
            match &tls {
                None => connections.spawn(serve_connection(stream, router, stopping)),
                Some(tls) => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
                    connections.spawn(async {
                        if let Ok(Ok(stream)) = handshake.await {
                            serve_connection(stream, router, stopping).await;
                        }
                    })
                }
            };
        }
    });
    futures::future::join_all(accepting).await;
    connections.close();
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, connections.wait()).await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    stopping: CancellationToken,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).with_upgrades());
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
