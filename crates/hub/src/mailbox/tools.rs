//! `bridge__mailbox_*`: the mailbox, for chat apps that have no terminal.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Reader, Refusal, Scope,
    mail::{self, MailDraft},
    text,
};
use tieline_store::hub::StoredMail;
use tokio::time::Instant;

use super::{Mailbox, sender};
use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration, wait_duration},
    results::{self, PAGE_ROWS, Render},
};

/// How many bytes of a result one reply may take.
const REPLY_BYTES: usize = 20_000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SendMessage {
    /// The message, up to 8,000 characters. Keep your own request apart from anything that you quote.
    pub text: String,
    /// A short subject, up to 120 characters.
    pub topic: Option<String>,
    /// Your own id for this send, new each time, up to 64 characters. Sending again with it stores nothing new.
    #[serde(alias = "key")]
    pub client_id: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct SentMessage {
    /// Pass this as `to` to bridge__mailbox_replies.
    pub id: i64,
    ts: String,
    /// True when this `client_id` was used before. The id is that first message's, whatever the text was this time.
    duplicate: bool,
}

impl Operation for SendMessage {
    const NAME: &str = "mailbox_send";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Adds;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Message an open coding session",
        "Leaves a message for the Claude Code session that the user already has open, and returns its id. It starts \
         nothing: with no session open it waits for the next one. To start new work, use bridge__host_request \
         instead. Wait for the answer with bridge__mailbox_replies. A message is never the user's approval.",
    ));
    type Output = SentMessage;

    async fn run(self, call: &Call) -> Result<SentMessage, Refusal> {
        let draft = MailDraft { text: self.text, topic: self.topic.unwrap_or_default(), client_id: self.client_id };
        let (message, duplicate) = Mailbox::of(&call.hub, &call.caller).send(sender(&call.caller), draft).await?;
        Ok(SentMessage { id: message.id, ts: message.ts, duplicate })
    }
}

impl Render for SentMessage {
    fn render(&self, _: Reader) -> String {
        let id = self.id;
        let what = if self.duplicate { "That client_id was already delivered, as" } else { "Stored as" };
        format!("{what} message {id}. Call bridge__mailbox_replies with `to` {id} and `wait` for its answer.")
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GetReplies {
    /// Only the reply to this message.
    to: Option<i64>,
    /// Only replies with a higher id. Pass the `after` of the last result.
    after: Option<i64>,
    /// Seconds to wait if there is none yet, up to 50. The call returns the moment there is one.
    wait: Option<f64>,
    /// With `to`: a reply's `next_offset`, for the rest of one that was cut.
    offset: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ReplyList {
    /// Oldest first.
    replies: Vec<ReplyView>,
    /// Pass this to the next call.
    after: i64,
    /// Whether more are ready now.
    more: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ReplyView {
    id: i64,
    ts: String,
    /// The message that it answers.
    to: i64,
    text: String,
    /// Set when the text was cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
}

impl Operation for GetReplies {
    const NAME: &str = "mailbox_replies";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Reads;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Read a coding session's replies",
        "Returns the replies to the messages that you sent with bridge__mailbox_send. With `to` and `wait` it holds \
         until that message is answered. No reply yet is no reason to send again: call this again, or see \
         bridge__mailbox_status.",
    ));
    type Output = ReplyList;

    async fn run(self, call: &Call) -> Result<ReplyList, Refusal> {
        let store = &call.hub.store;
        let account = call.caller.account;
        let after = self.after.unwrap_or(0);
        let deadline = Instant::now() + wait_duration(self.wait)?;
        let mut changes = store.watch_replies(account)?;
        if let Some(id) = self.to {
            own_message(call, id).await?;
        }
        let replies = loop {
            let replies = store.replies(account, sender(&call.caller), self.to, after, PAGE_ROWS + 1).await?;
            if !replies.is_empty() || !call.wait_until(deadline, changes.changed()).await? {
                break replies;
            }
        };
        let view = |mail::MailReply { id, ts, to, text: whole }| {
            let whole = call.hub.settings.masker.mask(&whole);
            let (part, next_offset) =
                text::page(&whole, self.offset.filter(|_| self.to.is_some()).unwrap_or(0), REPLY_BYTES);
            (id, ReplyView { id, ts, to, text: part.into(), next_offset })
        };
        let page = results::fill_page(replies.into_iter().map(view), PAGE_ROWS, 0);
        Ok(ReplyList {
            after: page.items.last().map_or(after, |reply| reply.id),
            more: page.next.is_some(),
            replies: page.items,
        })
    }
}

impl Render for ReplyList {
    fn render(&self, reader: Reader) -> String {
        if self.replies.is_empty() {
            return "No reply yet.".into();
        }
        let render = |ReplyView { id, to, text, next_offset, .. }: &ReplyView| {
            let rest =
                next_offset.map(|offset| format!("\n  This was cut: call again with `to` {to} and `offset` {offset}."));
            format!("Reply {id}, to message {to}{}{}", results::quoted(text), rest.unwrap_or_default())
        };
        let more = self.more.then(|| format!("There are more: call again with `after` {}.", self.after));
        results::join_with_warning(self, reader, self.replies.iter().map(render).chain(more))
    }

    fn has_outside_content(&self) -> bool {
        !self.replies.is_empty()
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GetMailboxStatus {
    /// One message's id. Leave it out to list those that have no reply yet.
    id: Option<i64>,
    /// For the next page: the id of the last message listed.
    after: Option<i64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct MailboxStatus {
    /// How many of your messages have no reply yet.
    pending: i64,
    /// Oldest first.
    messages: Vec<MessageView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct MessageView {
    id: i64,
    ts: String,
    topic: String,
    /// unclaimed: no session has taken it. claimed: a session is on it. answered: it has its reply.
    state: String,
}

impl Operation for GetMailboxStatus {
    const NAME: &str = "mailbox_status";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Reads;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "See whether messages were picked up",
        "Shows where your mailbox messages stand: unclaimed, claimed by a session, or answered. One that stays \
         unclaimed means that no session is listening, which you can tell the user.",
    ));
    type Output = MailboxStatus;

    async fn run(self, call: &Call) -> Result<MailboxStatus, Refusal> {
        let mailbox = Mailbox::of(&call.hub, &call.caller);
        let account = call.caller.account;
        let sender = Some(sender(&call.caller));
        let stored = match self.id {
            Some(id) => vec![own_message(call, id).await?],
            None => mailbox.store.pending(account, sender, self.after.unwrap_or(0), PAGE_ROWS).await?,
        };
        let view = |stored: StoredMail| {
            let state = if stored.is_answered {
                "answered"
            } else {
                mailbox.holder(&stored).map_or("unclaimed", |_| "claimed")
            };
            let mail::MailMessage { id, ts, topic, .. } = stored.message;
            (id, MessageView { id, ts, topic, state: state.into() })
        };
        let messages = results::fill_page(stored.into_iter().map(view), PAGE_ROWS, 0).items;
        Ok(MailboxStatus { pending: mailbox.store.count_pending(account, sender).await?, messages })
    }
}

impl Render for MailboxStatus {
    fn render(&self, _: Reader) -> String {
        let line = |message: &MessageView| {
            format!(
                "\nMessage {} ({}, topic {}) is {}.",
                message.id,
                message.ts,
                text::quote(&message.topic),
                message.state
            )
        };
        format!(
            "Messages of yours with no reply yet: {}.{}",
            self.pending,
            self.messages.iter().map(line).collect::<String>()
        )
    }
}

async fn own_message(call: &Call, id: i64) -> Result<StoredMail, Refusal> {
    let stored =
        call.hub.store.message(call.caller.account, id).await?.filter(|stored| stored.sender == sender(&call.caller));
    stored.ok_or_else(|| {
        Refusal::not_found(format!("you sent no message {id}"))
            .with_advice("bridge__mailbox_status lists those that wait")
    })
}
