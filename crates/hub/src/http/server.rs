//! Accepts connections. This is `axum::serve` with a limit on how long a request's headers may take, which it lacks.

use std::{pin::pin, time::Duration};

use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::Hub;

/// Also how long an idle connection is kept, so it is above the 90 s for which common clients and proxies keep theirs.
const HEADER_TIMEOUT: Duration = Duration::from_secs(100);
const DRAIN: Duration = Duration::from_secs(5);

impl Hub {
    /// Serves until [`Self::stop`].
    pub async fn serve(&self, mut listener: TcpListener) {
        let service = TowerToHyperService::new(super::router(self));
        let _listeners = AbortOnDropHandle::new(tokio::spawn(crate::events::run(self.clone())));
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
