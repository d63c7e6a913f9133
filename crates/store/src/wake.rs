//! Wake-ups, so that nothing polls.
//!
//! A wake-up is a hint and the table is the truth: subscribe, then read, then wait. In one process a wake-up is a
//! channel. Between processes it is a `NOTIFY` on PostgreSQL, and on SQLite a touch of a file named after the topic.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use notify::Watcher;
use sqlx::postgres::{PgListener, PgPool, PgPoolOptions};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::Result;

const CHANNEL: &str = "tieline";
/// A `NOTIFY` can be lost, as when its sender dies right after the commit, so listeners re-read this often anyway.
const REREAD: Duration = Duration::from_secs(30);

type Topics = Mutex<HashMap<String, watch::Sender<()>>>;

pub(crate) struct Wakers {
    topics: Arc<Topics>,
    between: Between,
}

enum Between {
    Files { folder: PathBuf, watcher: Mutex<Option<notify::RecommendedWatcher>> },
    Postgres { outgoing: mpsc::UnboundedSender<String>, _listener: AbortOnDropHandle<()> },
}

/// Hears of commits on one topic, from when it was made.
pub struct Waiter {
    receiver: watch::Receiver<()>,
    topic: String,
    topics: Arc<Topics>,
}

impl Waiter {
    /// Returns once something may have changed since the last time it returned.
    pub async fn changed(&mut self) {
        self.receiver.changed().await.expect("the sender lives as long as a waiter does");
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut topics = self.topics.lock().expect("no panic under the lock");
        if topics.get(&self.topic).is_some_and(|sender| sender.receiver_count() == 1) {
            topics.remove(&self.topic);
        }
    }
}

impl Wakers {
    pub fn in_folder(folder: PathBuf) -> Result<Arc<Self>> {
        std::fs::create_dir_all(&folder)?;
        Ok(Arc::new(Self { topics: Arc::default(), between: Between::Files { folder, watcher: Mutex::default() } }))
    }

    pub async fn on_postgres(url: &str) -> Result<Arc<Self>> {
        let pool = PgPoolOptions::new().max_connections(2).connect(url).await?;
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.listen(CHANNEL).await?;

        let topics = Arc::default();
        let (outgoing, queue) = mpsc::unbounded_channel();
        tokio::spawn(notify_others(pool, queue));
        let listener = AbortOnDropHandle::new(tokio::spawn(listen(listener, Arc::downgrade(&topics))));
        Ok(Arc::new(Self { topics, between: Between::Postgres { outgoing, _listener: listener } }))
    }

    pub fn subscribe(&self, topic: String) -> Waiter {
        let mut topics = self.topics.lock().expect("no panic under the lock");
        let receiver = topics.entry(topic.clone()).or_insert_with(|| watch::channel(()).0).subscribe();
        Waiter { receiver, topic, topics: self.topics.clone() }
    }

    /// Wakes this process, and on PostgreSQL every other.
    pub fn wake(&self, topic: String) {
        wake_here(&self.topics, Some(&topic));
        if let Between::Postgres { outgoing, .. } = &self.between {
            let _ = outgoing.send(topic);
        }
    }

    /// Wakes the other processes on a SQLite file. Few topics have waiters there, so [`Self::wake`] leaves it out.
    pub fn wake_others(&self, topic: &str) {
        if let Between::Files { folder, .. } = &self.between
            && let Err(error) = std::fs::write(folder.join(topic), [])
        {
            tracing::warn!("other processes were not told of a change: {error}");
        }
    }

    /// Subscribes to [`Self::wake_others`] from other processes too.
    pub fn subscribe_everywhere(&self, topic: String) -> Result<Waiter> {
        self.hear_others()?;
        Ok(self.subscribe(topic))
    }

    fn hear_others(&self) -> Result<()> {
        let Between::Files { folder, watcher } = &self.between else { return Ok(()) };
        let mut slot = watcher.lock().expect("no panic under the lock");
        if slot.is_some() {
            return Ok(());
        }
        let topics = self.topics.clone();
        let on_change = move |event: notify::Result<notify::Event>| match event {
            Ok(event) if !event.need_rescan() => {
                for topic in event.paths.iter().filter_map(|path| path.file_name()?.to_str()) {
                    wake_here(&topics, Some(topic));
                }
            }
            _ => wake_here(&topics, None),
        };
        let mut started = notify::recommended_watcher(on_change).map_err(io::Error::other)?;
        started.watch(folder, notify::RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        *slot = Some(started);
        Ok(())
    }
}

/// Wakes one topic, or all of them when there is no telling what was missed.
fn wake_here(topics: &Topics, topic: Option<&str>) {
    let topics = topics.lock().expect("no panic under the lock");
    match topic {
        Some(topic) => topics.get(topic).into_iter().for_each(|sender| sender.send_replace(())),
        None => topics.values().for_each(|sender| sender.send_replace(())),
    }
}

/// Sends `NOTIFY` after the commit and in batches, because it takes a lock on the whole server.
async fn notify_others(pool: PgPool, mut queue: mpsc::UnboundedReceiver<String>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, 1024).await > 0 {
        let topics: Vec<_> = batch.drain(..).collect::<HashSet<_>>().into_iter().collect();
        let notify = sqlx::query("SELECT pg_notify($1, topic) FROM unnest($2::text[]) AS topic");
        if let Err(error) = notify.bind(CHANNEL).bind(topics).execute(&pool).await {
            tracing::warn!("other hubs were not told of a change: {error}");
        }
    }
}

async fn listen(mut listener: PgListener, topics: Weak<Topics>) {
    let mut reread = tokio::time::interval(REREAD);
    loop {
        let topic = tokio::select! {
            _ = reread.tick() => None,
            heard = listener.try_recv() => match heard {
                // `None` is a connection that was lost and made again.
                Ok(heard) => heard.map(|notification| notification.payload().to_owned()),
                Err(error) => {
                    tracing::warn!("cannot listen to PostgreSQL, and will try again: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    None
                }
            },
        };
        let Some(topics) = topics.upgrade() else { return };
        wake_here(&topics, topic.as_deref());
    }
}
