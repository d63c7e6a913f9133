//! The mailbox: messages to a coding session that is already open. It is a drop-in for dotline.
//!
//! Senders reach it through its HTTP routes or the [`tools`]. Sessions are on the hub's own machine and use a
//! [`Mailbox`] directly, so they work with no server running.

mod channels;
pub mod import;

pub(crate) mod tools;

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use tieline_core::{
    AccountId, Refusal, Scope,
    mail::{self, MailClaim, MailDraft, MailMessage, MailReply},
};
use tieline_store::{
    HubStore, Waiter,
    hub::{Credential, MailTx, StoredMail},
};

pub use self::channels::SessionChannel;
use crate::state::Hub;

/// The name of the credential in the home's `token` file.
pub const MAIN_TOKEN: &str = "mailbox";
pub(crate) const PAGE: i64 = 500;
/// A writer that is killed right after its commit wakes nobody, so a follower looks this often anyway.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Mailbox {
    store: HubStore,
    account: AccountId,
    /// The folder where running channels hold their locks.
    channels: PathBuf,
}

#[derive(Serialize)]
pub struct PendingMessage {
    #[serde(flatten)]
    pub message: MailMessage,
    pub claimed_by: Option<String>,
}

/// Returns the sender whose messages a caller sends and sees. The owner shares the main token's messages, which also
/// outlast that token.
pub(crate) fn sender(caller: &Credential) -> &str {
    if caller.scope == Scope::Owner || (caller.scope == Scope::Mailbox && caller.name.as_str() == MAIN_TOKEN) {
        ""
    } else {
        &caller.id
    }
}

impl Mailbox {
    /// The mailbox of the caller's account.
    pub(crate) fn of(hub: &Hub, caller: &Credential) -> Self {
        Self { store: hub.store.clone(), account: caller.account, channels: hub.settings.channels.clone() }
    }

    /// The mailbox of whoever runs the hub.
    pub fn new(store: HubStore, channels: PathBuf) -> Self {
        Self { store, account: AccountId::FIRST, channels }
    }

    /// Stores a message. Returns it, and whether it was there already, which its `client_id` alone decides.
    pub(crate) async fn send(&self, sender: &str, draft: MailDraft) -> Result<(MailMessage, bool), Refusal> {
        if self.account != AccountId::FIRST {
            return Err(Refusal::forbidden(
                "the mailbox reaches coding sessions on the hub's own machine, so only its operator has one",
            )
            .with_advice("make a task instead"));
        }
        draft.validate()?;
        let mut tx = self.store.begin_mail(self.account).await?;
        if let Some(client_id) = &draft.client_id
            && let Some(first) = tx.by_client_id(sender, client_id).await?
        {
            return Ok((first, true));
        }
        let message = tx.add_message(sender, draft, Timestamp::now()).await?;
        tx.commit().await?;
        Ok((message, false))
    }

    fn holder(&self, stored: &StoredMail) -> Option<String> {
        let is_live = |claim: &&MailClaim| claim.is_live(Timestamp::now(), |session| self.is_running(session));
        stored.claim.as_ref().filter(is_live).map(|claim| claim.by.clone())
    }

    /// Begins a write on a message that has no reply yet. Also returns the message, and the session that holds it.
    async fn begin_on_unanswered(&self, id: i64) -> Result<(MailTx, StoredMail, Option<String>), Refusal> {
        let mut tx = self.store.begin_mail(self.account).await?;
        let missing =
            || Refusal::not_found(format!("there is no message {id}")).with_advice("`pending` lists those that wait");
        let stored = tx.message(id).await?.ok_or_else(missing)?;
        if stored.is_answered {
            return Err(Refusal::conflict(format!("message {id} is already answered")).with_advice("leave it alone"));
        }
        let holder = self.holder(&stored);
        Ok((tx, stored, holder))
    }

    /// Takes a message for a session, or renews that session's claim. A conflict means that the message is not this
    /// session's to take.
    pub async fn claim(&self, id: i64, session: &str) -> Result<(), Refusal> {
        mail::within("the session's name", session, 1, mail::SESSION_CHARS)?;
        let (mut tx, _, holder) = self.begin_on_unanswered(id).await?;
        if holder.is_some_and(|holder| holder != session) {
            return Err(
                Refusal::conflict(format!("message {id} is held by another session")).with_advice("leave it alone")
            );
        }
        tx.set_claim(id, &MailClaim { by: session.into(), at: Timestamp::now(), by_channel: self.is_running(session) })
            .await?;
        Ok(tx.commit().await?)
    }

    /// Renews every claim that a session still holds.
    pub async fn renew(&self, session: &str) -> Result<(), Refusal> {
        let mut after = 0;
        while let page @ [.., last] = &self.pending(after).await?[..] {
            after = last.message.id;
            for held in page.iter().filter(|pending| pending.claimed_by.as_deref() == Some(session)) {
                // The message may have been answered since, and then it needs no claim.
                let _ = self.claim(held.message.id, session).await;
            }
        }
        Ok(())
    }

    /// Stores the reply to a message. If `session` is given, that session has to hold the message.
    pub async fn reply(&self, id: i64, text: String, session: Option<&str>) -> Result<MailReply, Refusal> {
        mail::within("a reply", &text, 1, mail::TEXT_CHARS)?;
        let (mut tx, stored, holder) = self.begin_on_unanswered(id).await?;
        if session.is_some() && holder.as_deref() != session {
            return Err(
                Refusal::conflict(format!("this session does not hold message {id}")).with_advice("claim it first")
            );
        }
        let reply = tx.add_reply(&stored, text, Timestamp::now()).await?;
        tx.commit().await?;
        Ok(reply)
    }

    /// A page of the unanswered messages after an id, oldest first.
    pub async fn pending(&self, after: i64) -> Result<Vec<PendingMessage>, Refusal> {
        let page = self.store.pending(self.account, None, after, PAGE).await?.into_iter();
        Ok(page.map(|stored| PendingMessage { claimed_by: self.holder(&stored), message: stored.message }).collect())
    }

    pub async fn count_pending(&self) -> Result<i64, Refusal> {
        Ok(self.store.count_pending(self.account, None).await?)
    }

    /// The messages up to an id, newest first, each with who holds it and its reply.
    pub(crate) async fn history(
        &self,
        up_to: i64,
        count: i64,
    ) -> Result<Vec<(PendingMessage, Option<MailReply>)>, Refusal> {
        let last = up_to.min(self.store.last_message(self.account).await?);
        let mut history = Vec::new();
        for id in (1.max(last.saturating_sub(count - 1))..=last).rev() {
            if let Some(stored) = self.store.message(self.account, id).await? {
                let reply = self.store.replies(self.account, &stored.sender, Some(id), 0, 1).await?.pop();
                history.push((PendingMessage { claimed_by: self.holder(&stored), message: stored.message }, reply));
            }
        }
        Ok(history)
    }

    /// Follows the messages that arrive from now on.
    pub async fn follow(&self) -> Result<MessageFollower, Refusal> {
        let changes = self.store.watch_messages(self.account)?;
        Ok(MessageFollower { after: self.store.last_message(self.account).await?, mailbox: self.clone(), changes })
    }

    /// Removes the messages that were answered before a time, and their replies. Returns how many.
    pub async fn prune(&self, before: Timestamp) -> Result<usize, Refusal> {
        let mut removed = 0;
        let mut after = 0;
        // They are removed a page at a time, so that senders are not kept waiting.
        loop {
            let mut tx = self.store.begin_mail(self.account).await?;
            let replies = tx.prune(before, after, PAGE).await?;
            tx.commit().await?;
            let Some(last) = replies.iter().max() else { return Ok(removed) };
            removed += replies.len();
            after = *last;
        }
    }
}

pub struct MessageFollower {
    mailbox: Mailbox,
    changes: Waiter,
    after: i64,
}

impl MessageFollower {
    /// Waits for the next messages. Dropping this future loses none.
    pub async fn next(&mut self) -> Result<Vec<MailMessage>, Refusal> {
        loop {
            let messages = self.mailbox.store.messages(self.mailbox.account, None, self.after, PAGE).await?;
            if let Some(last) = messages.last() {
                self.after = last.id;
                return Ok(messages);
            }
            let _ = tokio::time::timeout(RECHECK_INTERVAL, self.changes.changed()).await;
        }
    }
}
