//! A network between hosts and their hub, which a test can cut and stall.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{AbortHandle, JoinSet},
};

pub struct Proxy {
    pub url: String,
    open: Arc<Mutex<Vec<Connection>>>,
    dials: watch::Receiver<usize>,
    _listening: JoinSet<()>,
}

struct Connection {
    carrying: AbortHandle,
    is_stalled: watch::Sender<bool>,
}

impl Proxy {
    pub async fn to(hub: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hub = hub.replace("http://", "");
        let url = format!("http://{}", listener.local_addr().unwrap());
        let open = Arc::<Mutex<Vec<_>>>::default();
        let mut listening = JoinSet::new();
        let connections = open.clone();
        let (dialled, dials) = watch::channel(0);
        listening.spawn(async move {
            let mut carried = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let Ok(mut far) = TcpStream::connect(&hub).await else { continue };
                let (is_stalled, stalls) = watch::channel(false);
                let carrying = carried.spawn(async move {
                    let (from_near, to_near) = near.split();
                    let (from_far, to_far) = far.split();
                    tokio::join!(carry(from_near, to_far, stalls.clone()), carry(from_far, to_near, stalls));
                });
                connections.lock().unwrap().push(Connection { carrying, is_stalled });
                dialled.send_modify(|dials| *dials += 1);
            }
        });
        Self { url, open, dials, _listening: listening }
    }

    /// Closes every connection, and loses what was on its way.
    pub fn cut(&self) {
        for connection in self.open.lock().unwrap().drain(..) {
            connection.carrying.abort();
        }
    }

    /// Holds back all that the open connections carry, their closing too, or lets it through. New ones work.
    pub fn stall(&self, is_stalled: bool) {
        for connection in self.open.lock().unwrap().iter() {
            connection.is_stalled.send_replace(is_stalled);
        }
    }

    /// Waits until this many connections have been made.
    pub async fn dialled(&mut self, count: usize) {
        crate::within("another dial", self.dials.wait_for(|dials| *dials >= count)).await.unwrap();
    }
}

async fn carry(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, mut stalls: watch::Receiver<bool>) {
    let mut buffer = vec![0; 16384];
    loop {
        let count = from.read(&mut buffer).await.unwrap_or(0);
        let flows = stalls.wait_for(|is_stalled| !is_stalled).await.is_ok();
        if !flows || count == 0 || to.write_all(&buffer[..count]).await.is_err() {
            return drop(to.shutdown().await);
        }
    }
}
