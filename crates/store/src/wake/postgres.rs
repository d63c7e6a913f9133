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

use super::{Topics, wake_in_process};
use crate::{Error, Result};

const CHANNEL: &str = "tieline";
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The pause between two rounds of looking again with no cause.
const REREAD_INTERVAL: Duration = Duration::from_secs(30);
/// Waiters are woken a few topics at a time with this pause between, so that ten thousand do not all ask the database
/// at once.
const REREAD_BATCH_PAUSE: Duration = Duration::from_millis(50);

enum OutgoingNotification {
    Topic(String),
    /// The sender is dropped once all that came before it has been sent.
    FlushMarker(#[expect(dead_code)] oneshot::Sender<()>),
}

pub(super) struct PostgresNotifier {
    outgoing: mpsc::UnboundedSender<OutgoingNotification>,
    missed: Arc<Notify>,
    _tasks: [AbortOnDropHandle<()>; 3],
}

impl PostgresNotifier {
    pub async fn connect(url: &str, topics: Weak<Topics>) -> Result<Self> {
        let pool = PgPoolOptions::new().max_connections(2).acquire_timeout(DATABASE_TIMEOUT).connect_lazy(url)?;
        let mut listener = subscribe(&pool).await?;
        let missed = Arc::<Notify>::default();
        // This prefix starts each payload, so that this process does not wake twice for its own notifications.
        let sender = format!("{:016x} ", rand::random::<u64>());
        // A pooler in transaction mode takes `LISTEN` and session locks without a word, and keeps neither.
        sqlx::query("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(&sender).execute(&pool).await?;
        timeout(DATABASE_TIMEOUT, listener.recv()).await.map_err(|_| Error::NoNotifications)??;
        let (outgoing, queue) = mpsc::unbounded_channel();
        let tasks = [
            tokio::spawn(send_notifications(pool.clone(), sender.clone(), queue)),
            tokio::spawn(listen(pool, listener, sender, topics.clone(), missed.clone())),
            tokio::spawn(reread(topics, missed.clone())),
        ];
        Ok(Self { outgoing, missed, _tasks: tasks.map(AbortOnDropHandle::new) })
    }

    pub fn tell(&self, topic: String) {
        let _ = self.outgoing.send(OutgoingNotification::Topic(topic));
    }

    pub fn reread(&self) {
        self.missed.notify_one();
    }

    pub async fn flush(&self) {
        let (mark, sent) = oneshot::channel();
        let _ = self.outgoing.send(OutgoingNotification::FlushMarker(mark));
        let _ = timeout(DATABASE_TIMEOUT, sent).await;
    }
}

/// Sends `NOTIFY` after the commit and in batches, because it takes a lock on the whole server.
async fn send_notifications(pool: PgPool, sender: String, mut queue: mpsc::UnboundedReceiver<OutgoingNotification>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, 1024).await > 0 {
        let topic = |outgoing: &OutgoingNotification| {
            if let OutgoingNotification::Topic(topic) = outgoing { Some(format!("{sender}{topic}")) } else { None }
        };
        let payloads: Vec<_> = batch.iter().filter_map(topic).collect::<HashSet<_>>().into_iter().collect();
        let notify =
            || sqlx::query("SELECT pg_notify($1, it) FROM unnest($2::text[]) AS it").bind(CHANNEL).bind(&payloads);
        while !payloads.is_empty() && !matches!(timeout(DATABASE_TIMEOUT, notify().execute(&pool)).await, Ok(Ok(_))) {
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

async fn listen(pool: PgPool, mut listener: PgListener, own_prefix: String, topics: Weak<Topics>, missed: Arc<Notify>) {
    loop {
        match timeout(REREAD_INTERVAL, listener.try_recv()).await {
            Ok(Ok(Some(notification))) => {
                let topic =
                    notification.payload().split_once(' ').filter(|_| !notification.payload().starts_with(&own_prefix));
                if let Some(topics) = topics.upgrade()
                    && let Some((_, topic)) = topic
                {
                    wake_in_process(&topics, Some(topic));
                }
            }
            // A server that has lost its power closes no connection.
            Err(_) if matches!(timeout(DATABASE_TIMEOUT, listener.execute("SELECT 1")).await, Ok(Ok(_))) => {}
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
            () = missed.notified() => { wake_all_in_batches(&topics, 50).await; }
            _ = async { sleep(REREAD_INTERVAL).await; wake_all_in_batches(&topics, 3).await } => {}
        }
    }
}

async fn wake_all_in_batches(topics: &Weak<Topics>, at_once: usize) -> Option<()> {
    let all: Vec<_> = topics.upgrade()?.lock().expect("no panic under the lock").keys().cloned().collect();
    for batch in all.chunks(at_once) {
        let topics = topics.upgrade()?;
        for topic in batch {
            wake_in_process(&topics, Some(topic));
        }
        sleep(REREAD_BATCH_PAUSE).await;
    }
    Some(())
}
