//! Wake-ups between processes on PostgreSQL, and making up for those that are lost.
//!
//! A `NOTIFY` is lost when its listener is not connected, or its sender dies right after the commit. So every waiter
//! looks again after a new connection and after a replica's death, and in any case now and then.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::Duration,
};

use sqlx::{
    Executor,
    postgres::{PgListener, PgPool, PgPoolOptions},
};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Topics, wake_here};
use crate::{Error, Result};

const CHANNEL: &str = "tieline";
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The pause between two rounds of looking again with no cause.
const REREAD: Duration = Duration::from_secs(30);
/// Waiters look again a few topics in each of these, so that ten thousand do not all ask the database at once.
const SLICE: Duration = Duration::from_millis(50);

enum PendingNotifications {
    Topic(String),
    /// Dropped once all that came before it has been sent.
    Mark(#[expect(dead_code)] oneshot::Sender<()>),
}

pub(super) struct PostgresNotifier {
    outgoing: mpsc::UnboundedSender<PendingNotifications>,
    missed: Arc<Notify>,
    _tasks: [AbortOnDropHandle<()>; 3],
}

impl PostgresNotifier {
    pub async fn connect(url: &str, topics: Weak<Topics>) -> Result<Self> {
        let pool = PgPoolOptions::new().max_connections(2).acquire_timeout(PATIENCE).connect_lazy(url)?;
        let mut listener = subscribe(&pool).await?;
        let missed = Arc::<Notify>::default();
        // It starts each payload, so that this process does not wake twice for its own.
        let sender = format!("{:016x} ", rand::random::<u64>());
        // A pooler in transaction mode takes `LISTEN` and session locks without a word, and keeps neither.
        sqlx::query("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(&sender).execute(&pool).await?;
        timeout(PATIENCE, listener.recv()).await.map_err(|_| Error::NoNotifications)??;
        let (outgoing, queue) = mpsc::unbounded_channel();
        let tasks = [
            tokio::spawn(tell_others(pool.clone(), sender.clone(), queue)),
            tokio::spawn(listen(pool, listener, sender, topics.clone(), missed.clone())),
            tokio::spawn(reread(topics, missed.clone())),
        ];
        Ok(Self { outgoing, missed, _tasks: tasks.map(AbortOnDropHandle::new) })
    }

    pub fn tell(&self, topic: String) {
        let _ = self.outgoing.send(PendingNotifications::Topic(topic));
    }

    pub fn reread(&self) {
        self.missed.notify_one();
    }

    pub async fn flush(&self) {
        let (mark, sent) = oneshot::channel();
        let _ = self.outgoing.send(PendingNotifications::Mark(mark));
        let _ = timeout(PATIENCE, sent).await;
    }
}

/// Sends `NOTIFY` after the commit and in batches, because it takes a lock on the whole server.
async fn tell_others(pool: PgPool, sender: String, mut queue: mpsc::UnboundedReceiver<PendingNotifications>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, 1024).await > 0 {
        let topic = |it: &PendingNotifications| {
            if let PendingNotifications::Topic(topic) = it { Some(format!("{sender}{topic}")) } else { None }
        };
        let payloads: Vec<_> = batch.iter().filter_map(topic).collect::<HashSet<_>>().into_iter().collect();
        let notify =
            || sqlx::query("SELECT pg_notify($1, it) FROM unnest($2::text[]) AS it").bind(CHANNEL).bind(&payloads);
        while !payloads.is_empty() && !matches!(timeout(PATIENCE, notify().execute(&pool)).await, Ok(Ok(_))) {
            sleep(RETRY_DELAY).await;
        }
        batch.clear();
    }
}

async fn subscribe(pool: &PgPool) -> sqlx::Result<PgListener> {
    let mut listener = PgListener::connect_with(pool).await?;
    listener.eager_reconnect(false);
    listener.listen(CHANNEL).await.map(|()| listener)
}

async fn listen(pool: PgPool, mut listener: PgListener, own: String, topics: Weak<Topics>, missed: Arc<Notify>) {
    loop {
        match timeout(REREAD, listener.try_recv()).await {
            Ok(Ok(Some(heard))) => {
                let topic = heard.payload().split_once(' ').filter(|_| !heard.payload().starts_with(&own));
                if let Some(topics) = topics.upgrade()
                    && let Some((_, topic)) = topic
                {
                    wake_here(&topics, Some(topic));
                }
            }
            // A server that has lost its power closes no connection.
            Err(_) if matches!(timeout(PATIENCE, listener.execute("SELECT 1")).await, Ok(Ok(_))) => {}
            _ => {
                drop(listener);
                listener = loop {
                    match subscribe(&pool).await {
                        Ok(listener) => break listener,
                        Err(_) => sleep(RETRY_DELAY).await,
                    }
                };
                missed.notify_one();
            }
        }
    }
}

async fn reread(topics: Weak<Topics>, missed: Arc<Notify>) {
    loop {
        tokio::select! {
            () = missed.notified() => { round(&topics, 50).await; }
            _ = async { sleep(REREAD).await; round(&topics, 3).await } => {}
        }
    }
}

async fn round(topics: &Weak<Topics>, at_once: usize) -> Option<()> {
    let all: Vec<_> = topics.upgrade()?.lock().expect("no panic under the lock").keys().cloned().collect();
    for slice in all.chunks(at_once) {
        let topics = topics.upgrade()?;
        for topic in slice {
            wake_here(&topics, Some(topic));
        }
        sleep(SLICE).await;
    }
    Some(())
}
