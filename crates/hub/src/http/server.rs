//! Accepts connections. This is `axum::serve` with a limit on how long a request's headers may take, which it lacks.

use std::{pin::pin, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use crate::{Hub, Peering, upkeep};

/// Also how long an idle connection is kept, so it is above the 90 s for which common clients and proxies keep theirs.
const HEADER_TIMEOUT: Duration = Duration::from_secs(100);
/// How long the calls under way get to finish. Waits end at once.
const DRAIN: Duration = Duration::from_secs(5);

impl Hub {
    /// Serves until [`Self::stop`]. A hub on a shared database needs `peering`.
    pub async fn serve(&self, listener: TcpListener, peering: Option<Peering>) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(upkeep::run(self.clone())));
        let serving = self.accept(listener, super::router(self));
        match peering {
            Some(peering) => _ = tokio::join!(serving, self.be_a_replica(peering)),
            None => serving.await,
        }
    }

    pub(crate) async fn accept(&self, mut listener: TcpListener, router: Router) {
        let service = TowerToHyperService::new(router);
        let connections = TaskTracker::new();
        while let Some((stream, _)) = self.stopping.run_until_cancelled(Listener::accept(&mut listener)).await {
            let _ = stream.set_nodelay(true);
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            let connection = builder.serve_connection(TokioIo::new(stream), service.clone()).with_upgrades();
            let stopping = self.stopping.clone();
            connections.spawn(async move {
                let mut connection = pin!(connection);
                if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
                    connection.as_mut().graceful_shutdown();
                    let _ = connection.await;
                }
            });
        }
        drop(listener);
        connections.close();
        let _ = tokio::time::timeout(DRAIN, connections.wait()).await;
    }
}
