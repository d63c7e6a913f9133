//! Channels: sessions that are a running process, whose claims last exactly as long as it does.
//!
//! Each holds a lock on a file named after it. The system lets go of that however the process ends, so a dead channel's
//! claims are free at once, with no heartbeat.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
};

use tieline_core::{
    Refusal, RefusalCode,
    mail::{MailMessage, MailReply},
};
use tokio::sync::mpsc;

use super::{Follower, Mailbox};

const PREFIX: &str = "channel-";

impl Mailbox {
    /// Other sessions name themselves, so a name is used in a path only if it is one of ours.
    fn lock_path(&self, session: &str) -> Option<PathBuf> {
        session.strip_prefix(PREFIX)?.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| self.channels.join(session))
    }

    pub(super) fn is_running(&self, session: &str) -> bool {
        let file = self.lock_path(session).and_then(|path| File::open(path).ok());
        file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Opens a channel, which gets the messages that arrive from now on.
    pub async fn open_channel(&self) -> Result<Channel, Refusal> {
        let session = format!("{PREFIX}{:016x}", rand::random::<u64>());
        let lock = self.take_lock(&session).map_err(tieline_store::Error::from)?;
        let follower = self.follow().await?;
        let (passed, watched, ready) = Default::default();
        Ok(Channel {
            mailbox: self.clone(),
            session,
            follower,
            ready,
            passed,
            watched,
            deaths: mpsc::unbounded_channel(),
            _lock: lock,
        })
    }

    fn take_lock(&self, session: &str) -> io::Result<File> {
        fs::create_dir_all(&self.channels)?;
        for entry in fs::read_dir(&self.channels)?.flatten() {
            if entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && !self.is_running(name)) {
                let _ = fs::remove_file(entry.path());
            }
        }
        // Locked before it has its name, or another channel's sweep could take it for a dead one.
        let unnamed = self.channels.join(format!("new-{session}"));
        let file = File::create(&unnamed)?;
        file.lock()?;
        fs::rename(unnamed, self.channels.join(session))?;
        Ok(file)
    }
}

pub struct Channel {
    mailbox: Mailbox,
    session: String,
    follower: Follower,
    /// Messages to try for.
    ready: VecDeque<i64>,
    /// Messages that another channel won, by that channel, to be tried again if it dies.
    passed: Vec<(String, i64)>,
    watched: HashSet<String>,
    deaths: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
    _lock: File,
}

impl Channel {
    /// What replies for this channel while [`Self::next`] waits. It claims first, so it also answers older messages.
    pub fn replier(
        &self,
    ) -> impl Fn(i64, String) -> futures::future::BoxFuture<'static, Result<MailReply, Refusal>> + use<> {
        let (mailbox, session) = (self.mailbox.clone(), self.session.clone());
        move |id, text| {
            let (mailbox, session) = (mailbox.clone(), session.clone());
            Box::pin(async move {
                mailbox.claim(id, &session).await?;
                mailbox.reply(id, text, Some(&session)).await
            })
        }
    }

    /// Waits for a message that this channel has won.
    pub async fn next(&mut self) -> Result<MailMessage, Refusal> {
        loop {
            while let Some(&id) = self.ready.front() {
                let claimed = self.mailbox.claim(id, &self.session).await;
                if let Err(refusal @ Refusal { code: RefusalCode::Unavailable, .. }) = claimed {
                    return Err(refusal);
                }
                let stored = self.mailbox.store.message(self.mailbox.account, id).await?;
                self.ready.pop_front();
                match stored.filter(|stored| !stored.is_answered) {
                    Some(stored) if claimed.is_ok() => return Ok(stored.message),
                    Some(stored) => stored
                        .claim
                        .into_iter()
                        .filter(|claim| claim.by_channel)
                        .for_each(|claim| self.pass(claim.by, id)),
                    None => {}
                }
            }
            tokio::select! {
                messages = self.follower.next() => self.ready.extend(messages?.iter().map(|message| message.id)),
                Some(dead) = self.deaths.1.recv() => {
                    self.watched.remove(&dead);
                    self.ready.extend(self.passed.extract_if(.., |(holder, _)| *holder == dead).map(|(_, id)| id));
                }
            }
        }
    }

    fn pass(&mut self, holder: String, id: i64) {
        self.passed.push((holder.clone(), id));
        if self.watched.insert(holder.clone()) {
            let (path, deaths) = (self.mailbox.lock_path(&holder), self.deaths.0.clone());
            std::thread::spawn(move || {
                let _ = path.map(|path| File::open(path).and_then(|file| file.lock_shared()));
                deaths.send(holder)
            });
        }
    }
}
