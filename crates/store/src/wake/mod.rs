//! Wake-ups, so that nothing polls.
//!
//! A wake-up is a hint and the table is the truth: subscribe, then read, then wait. In one process a wake-up is a
//! channel. Between processes it is a `NOTIFY` on PostgreSQL, and on SQLite a touch of a file named after the topic.

mod postgres;

use std::{
    collections::HashMap,
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use notify::Watcher;
use tokio::sync::watch;

use self::postgres::PostgresNotifier;
use crate::Result;

type Topics = Mutex<HashMap<String, watch::Sender<()>>>;

pub(crate) struct Wakers {
    topics: Arc<Topics>,
    cross_process: CrossProcessWakeUps,
}

enum CrossProcessWakeUps {
    Files { folder: PathBuf, watcher: Mutex<Option<notify::RecommendedWatcher>> },
    Postgres(PostgresNotifier),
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
        Ok(Arc::new(Self {
            topics: Arc::default(),
            cross_process: CrossProcessWakeUps::Files { folder, watcher: Mutex::default() },
        }))
    }

    pub async fn on_postgres(url: &str) -> Result<Arc<Self>> {
        let topics = Arc::default();
        let cross_process =
            CrossProcessWakeUps::Postgres(PostgresNotifier::connect(url, Arc::downgrade(&topics)).await?);
        Ok(Arc::new(Self { topics, cross_process }))
    }

    /// Has every waiter in this process look again, for when wake-ups may have been lost.
    pub fn reread(&self) {
        match &self.cross_process {
            CrossProcessWakeUps::Files { .. } => wake_in_process(&self.topics, None),
            CrossProcessWakeUps::Postgres(notifier) => notifier.reread(),
        }
    }

    /// Returns once the other processes have been told of all that was committed before.
    pub async fn flush(&self) {
        if let CrossProcessWakeUps::Postgres(notifier) = &self.cross_process {
            notifier.flush().await;
        }
    }

    pub fn subscribe(&self, topic: String) -> Waiter {
        let mut topics = self.topics.lock().expect("no panic under the lock");
        let receiver = topics.entry(topic.clone()).or_insert_with(|| watch::channel(()).0).subscribe();
        Waiter { receiver, topic, topics: self.topics.clone() }
    }

    /// Wakes this process, and on PostgreSQL every other process.
    pub fn wake(&self, topic: String) {
        wake_in_process(&self.topics, Some(&topic));
        if let CrossProcessWakeUps::Postgres(notifier) = &self.cross_process {
            notifier.tell(topic);
        }
    }

    /// Wakes the other processes on a SQLite file. Few topics have waiters there, so [`Self::wake`] leaves it out.
    pub fn wake_others(&self, topic: &str) {
        // Linux reports a file that is opened and closed. Elsewhere it has to change.
        let content: &[u8] = if cfg!(target_os = "linux") { b"" } else { b"." };
        if let CrossProcessWakeUps::Files { folder, .. } = &self.cross_process
            && let Err(error) = std::fs::write(folder.join(topic), content)
        {
            tracing::warn!("other processes were not told of a change: {error}");
        }
    }

    /// Subscribes to [`Self::wake_others`] from other processes too.
    pub fn subscribe_everywhere(&self, topic: String) -> Result<Waiter> {
        self.watch_folder()?;
        Ok(self.subscribe(topic))
    }

    fn watch_folder(&self) -> Result<()> {
        let CrossProcessWakeUps::Files { folder, watcher } = &self.cross_process else { return Ok(()) };
        let mut slot = watcher.lock().expect("no panic under the lock");
        if slot.is_some() {
            return Ok(());
        }
        let topics = self.topics.clone();
        let on_change = move |event: notify::Result<notify::Event>| match event {
            Ok(event) if !event.need_rescan() => {
                for topic in event.paths.iter().filter_map(|path| path.file_name()?.to_str()) {
                    wake_in_process(&topics, Some(topic));
                }
            }
            _ => wake_in_process(&topics, None),
        };
        let mut started = notify::recommended_watcher(on_change).map_err(io::Error::other)?;
        started.watch(folder, notify::RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        *slot = Some(started);
        Ok(())
    }
}

/// Wakes one topic, or all of them when there is no telling what was missed.
fn wake_in_process(topics: &Topics, topic: Option<&str>) {
    let topics = topics.lock().expect("no panic under the lock");
    match topic {
        Some(topic) => {
            if let Some(sender) = topics.get(topic) {
                sender.send_replace(());
            }
        }
        None => {
            for sender in topics.values() {
                sender.send_replace(());
            }
        }
    }
}
