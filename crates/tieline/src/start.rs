//! Starts and stops a hub or a host on a home.

use std::{
    fs::File,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use tieline_core::{Name, Scope};
use tieline_host::{Host, HubAddress};
use tieline_hub::{Hub, Peering, mailbox::Mailbox};
use tieline_store::DatabaseLocation;
use tokio::{net::TcpListener, sync::oneshot, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    config::ConfigFile,
    home::{MACHINE_TOKEN, TielineHome},
    mailbox, tokens,
};

pub async fn bind(host: &str, port: u16) -> Result<TcpListener> {
    TcpListener::bind((host, port)).await.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!("port {port} is already in use; stop what has it, or pick another with --port (0 picks a free one)")
        }
        _ => anyhow!("cannot listen on {host} port {port}: {error}; check the address and --port"),
    })
}

/// Takes the hub's port on `::1` too. Browsers try `::1` first for a name under `localhost`, so whoever had the hub's
/// port there would get their sessions.
async fn hold_ipv6_loopback(bound: SocketAddr) -> Option<TcpListener> {
    if bound.ip() != Ipv4Addr::LOCALHOST && bound.ip() != Ipv4Addr::UNSPECIFIED {
        return None;
    }
    let listener = TcpListener::bind((Ipv6Addr::LOCALHOST, bound.port())).await;
    if listener.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
        tracing::warn!(
            "another program has port {} on ::1, and browsers may reach it in place of the dashboard; stop it, or use --port",
            bound.port()
        );
    }
    listener.ok()
}

#[derive(clap::Args, Default)]
pub struct ListenArgs {
    /// The address to listen on. tieline speaks plain HTTP, so put a proxy with TLS in front of anything but loopback
    #[arg(long, value_name = "ADDRESS")]
    pub host: Option<String>,
    /// The port to listen on; 0 picks a free one [default: 8790]
    #[arg(long)]
    pub port: Option<u16>,
}

/// What only one of several replicas needs.
#[derive(clap::Args, Default)]
pub struct ReplicaArgs {
    /// Where this replica listens for the others [default: a free port, at the address that PostgreSQL sees]
    #[arg(long, value_name = "IP:PORT", env = "TIELINE_PEER_ADDRESS")]
    peer_address: Option<SocketAddr>,
    /// Make no token files, for a home that is not kept. `tieline token create` makes tokens
    #[arg(long)]
    pub stateless: bool,
}

pub struct RunningHub {
    pub hub: Hub,
    pub url: String,
    serving: JoinHandle<()>,
    _lock_files: Option<[File; 2]>,
}

impl RunningHub {
    /// `claim` is the home's claim on its hub.
    pub async fn start(
        home: &TielineHome,
        claim: File,
        database: DatabaseLocation,
        listen: &ListenArgs,
    ) -> Result<Self> {
        Self::start_as(&ReplicaArgs::default(), home, Some(claim), database, listen).await
    }

    /// With no `claim`, this replica runs beside the home's hub, and the home's commands go to that hub.
    pub async fn start_as(
        replica: &ReplicaArgs,
        home: &TielineHome,
        claim: Option<File>,
        database: DatabaseLocation,
        listen: &ListenArgs,
    ) -> Result<Self> {
        let config = ConfigFile::load(home)?;
        let host = listen.host.as_deref().unwrap_or("127.0.0.1");
        let port = listen.port.unwrap_or(config.port());
        let listener = bind(host, port).await?;
        // All the machines dial at once after a restart.
        socket2::SockRef::from(&listener).listen(4096)?;
        let bound = listener.local_addr()?;
        let address = if bound.ip().is_unspecified() { IpAddr::V4(Ipv4Addr::LOCALHOST) } else { bound.ip() };
        let url = format!("http://{}", SocketAddr::new(address, bound.port()));

        let listeners = [listener].into_iter().chain(hold_ipv6_loopback(bound).await).collect();

        let settings = config.hub_settings(home)?;
        let hub = Hub::open(home.hub_store(&database).await?, settings).await?;
        hub.set_local_origin(&url);
        if hub.store().is_shared() {
            home.mark_on_postgres()?;
        }
        let mut lock_files = None;
        if !replica.stateless {
            tokens::ensure_token_file(&hub, home, tokens::OWNER).await?;
            tokens::mailbox_token(&hub, home).await?;
            mailbox::adopt_dotline_data(home, &Mailbox::new(hub.store().clone(), home.channels())).await?;
            lock_files = claim.map(|claim| home.publish_hub(&url).map(|published| [claim, published])).transpose()?;
        }
        let peering = if hub.store().is_shared() { Some(replica.join(&hub).await?) } else { None };
        let server = hub.clone();
        let serving = tokio::spawn(async move { tieline_hub::serve(&server, listeners, peering).await });
        Ok(Self { hub, url, serving, _lock_files: lock_files })
    }

    /// Makes sure that the home has a token for the owner's own chat apps, which is never the owner's.
    pub async fn ensure_app_token(&self, home: &TielineHome) -> Result<()> {
        tokens::ensure_token_file(&self.hub, home, tokens::APP).await.map(drop)
    }

    /// Returns the address and the token with which the host beside this hub reaches it.
    pub async fn address_for_host(&self, home: &TielineHome) -> Result<HubAddress> {
        let name = crate::home::host_name();
        let token = tokens::ensure_token_file(&self.hub, home, (MACHINE_TOKEN, name.as_str(), Scope::Machine)).await?;
        Ok(HubAddress { url: self.url.clone(), token })
    }

    pub async fn stop(self) {
        self.hub.stop();
        let _ = self.serving.await;
        // Closing would never end if the database has gone away.
        let _ = tokio::time::timeout(Duration::from_secs(5), self.hub.store().close()).await;
    }
}

impl ReplicaArgs {
    async fn join(&self, hub: &Hub) -> Result<Peering> {
        let own_address = hub.store().own_address().await?.and_then(|address| address.parse().ok());
        let own_address = own_address.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        let wanted = self.peer_address.unwrap_or(SocketAddr::new(own_address, 0));
        let listener = match TcpListener::bind(wanted).await {
            // The database is behind a proxy or NAT, which is no trouble to a hub with one replica.
            Err(error) if self.peer_address.is_none() => {
                tracing::warn!(
                    "replicas on other machines cannot reach this one at {own_address} ({error}); give it --peer-address"
                );
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?
            }
            bound => bound.with_context(|| format!("cannot listen on {wanted}; check --peer-address"))?,
        };
        let bound = listener.local_addr()?;
        let address = SocketAddr::new(if bound.ip().is_unspecified() { own_address } else { bound.ip() }, bound.port());
        Ok(hub.join_replicas(listener, address.to_string()).await?)
    }
}

pub struct RunningHost {
    stop: CancellationToken,
    linked: oneshot::Receiver<Name>,
    running: Option<JoinHandle<Result<()>>>,
}

impl RunningHost {
    /// `claim` is the home's claim on its host.
    pub fn start(host: Host, claim: File, hub: HubAddress) -> Self {
        let stop = CancellationToken::new();
        let (sender, linked) = oneshot::channel();
        let stopping = stop.clone();
        let running = tokio::spawn(async move {
            let _claim = claim;
            let ended = tieline_host::run(&host, hub, sender, stopping).await;
            host.close().await;
            ended
        });
        Self { stop, linked, running: Some(running) }
    }

    /// Returns the machine's name, once the link is up.
    pub async fn linked(&mut self) -> Result<Name> {
        match (&mut self.linked).await {
            Ok(name) => Ok(name),
            Err(_) => Err(self.failure().await),
        }
    }

    /// Waits for the host to end by itself, which it does only over an error.
    pub async fn failure(&mut self) -> anyhow::Error {
        let ended = async {
            let ended = self.running.as_mut().context("the host has stopped")?.await;
            self.running = None;
            ended??;
            bail!("the host stopped")
        };
        ended.await.unwrap_or_else(|error: anyhow::Error| error)
    }

    /// Ends every worker. Their tasks carry on at the next start.
    pub async fn stop(self) {
        self.stop.cancel();
        if let Some(running) = self.running {
            let _ = running.await;
        }
    }
}
