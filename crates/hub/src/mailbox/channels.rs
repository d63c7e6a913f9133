//! Channels: sessions that are a running process, whose claims last exactly as long as that process does.
//!
//! Each channel holds a lock on a file that is named after it. The system releases the lock however the process ends,
//! so a dead channel's claims are free at once, with no heartbeat.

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

use super::{Mailbox, MessageFollower};

const PREFIX: &str = "channel-";

impl Mailbox {
    /// Other sessions name themselves, so a name is used in a path only if it has the form of a channel's.
    fn lock_path(&self, session: &str) -> Option<PathBuf> {
        session.strip_prefix(PREFIX)?.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| self.channels.join(session))
    }

    pub(super) fn is_running(&self, session: &str) -> bool {
        let file = self.lock_path(session).and_then(|path| File::open(path).ok());
        file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Opens a channel, which gets the messages that arrive from now on.
    pub async fn open_channel(&self) -> Result<SessionChannel, Refusal> {
        let session = format!("{PREFIX}{:016x}", rand::random::<u64>());
        let lock = self.take_lock(&session).map_err(tieline_store::Error::from)?;
        let follower = self.follow().await?;

        Ok(SessionChannel {
            mailbox: self.clone(),
            session,
            follower,
            to_claim: VecDeque::new(),
            lost_claims: Vec::new(),
            watched_holders: HashSet::new(),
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
        // The file is locked before it gets its name, or another channel's sweep could take it for a dead channel's.
        let unnamed = self.channels.join(format!("new-{session}"));
        let file = File::create(&unnamed)?;
        file.lock()?;
        fs::rename(unnamed, self.channels.join(session))?;
        Ok(file)
    }
}

pub struct SessionChannel {
    mailbox: Mailbox,
    session: String,
    follower: MessageFollower,
    /// The messages that this channel has yet to try to claim.
    to_claim: VecDeque<i64>,
    /// The messages that another channel claimed first, each with that channel, to be tried again if it dies.
    lost_claims: Vec<(String, i64)>,
    watched_holders: HashSet<String>,
    deaths: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
    _lock: File,
}

impl SessionChannel {
    /// Returns a function that replies for this channel while [`Self::next`] waits. The function claims the message
    /// first, so it also answers older messages.
    pub fn replier(
        &self,
    ) -> impl Fn(i64, String) -> futures::future::BoxFuture<'static, Result<MailReply, Refusal>> + use<> {
        let mailbox = self.mailbox.clone();
        let session = self.session.clone();
        move |id, text| {
            let mailbox = mailbox.clone();
            let session = session.clone();
            Box::pin(async move {
                mailbox.claim(id, &session).await?;
                mailbox.reply(id, text, Some(&session)).await
            })
        }
    }

    /// Waits for a message that this channel has won.
    pub async fn next(&mut self) -> Result<MailMessage, Refusal> {
        loop {
            while let Some(&id) = self.to_claim.front() {
                let claimed = self.mailbox.claim(id, &self.session).await;
                if let Err(refusal @ Refusal { code: RefusalCode::Unavailable, .. }) = claimed {
                    return Err(refusal);
                }
                let stored = self.mailbox.store.message(self.mailbox.account, id).await?;
                self.to_claim.pop_front();
                match stored.filter(|stored| !stored.is_answered) {
                    Some(stored) if claimed.is_ok() => return Ok(stored.message),
                    Some(stored) => {
                        if let Some(claim) = stored.claim.filter(|claim| claim.by_channel) {
                            self.retry_when_holder_dies(claim.by, id);
                        }
                    }
                    None => {}
                }
            }
            tokio::select! {
                messages = self.follower.next() => self.to_claim.extend(messages?.iter().map(|message| message.id)),
                Some(dead) = self.deaths.1.recv() => {
                    self.watched_holders.remove(&dead);
                    let freed = self.lost_claims.extract_if(.., |(holder, _)| *holder == dead);
                    self.to_claim.extend(freed.map(|(_, id)| id));
                }
            }
        }
    }

    fn retry_when_holder_dies(&mut self, holder: String, id: i64) {
        self.lost_claims.push((holder.clone(), id));
        if self.watched_holders.insert(holder.clone()) {
            let path = self.mailbox.lock_path(&holder);
            let deaths = self.deaths.0.clone();
            std::thread::spawn(move || {
                let _ = path.map(|path| File::open(path).and_then(|file| file.lock_shared()));
                deaths.send(holder)
            });
        }
    }
}
