//! Runs a hub: its routes, its upkeep, and its part among the replicas.

use tokio::net::TcpListener;

use crate::{http, replicas::Peering, state::Hub, upkeep};

/// Serves until [`Hub::stop`]. A hub on a shared database needs `peering`.
pub async fn serve(hub: &Hub, listeners: Vec<TcpListener>, peering: Option<Peering>) {
    tokio::spawn(hub.stopping.clone().run_until_cancelled_owned(upkeep::run(hub.clone())));
    let serving = http::accept_connections(&hub.stopping, listeners, None, http::router(hub));
    let Some(Peering { listener, membership }) = peering else { return serving.await };
    let serving_peers =
        http::accept_connections(&hub.stopping, vec![listener], Some(hub.replicas.acceptor()), http::peer_router(hub));
    tokio::join!(serving, serving_peers, hub.replicas.stay_joined(membership));
}
