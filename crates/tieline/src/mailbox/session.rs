//! `pending` and `watch`: how a session learns of messages.

use std::io::Write;

use anyhow::Result;
use tieline_core::mail;
use tieline_hub::mailbox::Mailbox;

use crate::terminal;

pub async fn pending(mailbox: &Mailbox, json: bool) -> Result<()> {
    let mut stdout = std::io::stdout();
    let mut after = 0;
    // The list is written as it is read, since it has no bound.
    while let page @ [_, ..] = &mailbox.pending(after).await?[..] {
        for pending in page {
            let mail::MailMessage { id, text, .. } = &pending.message;
            if json {
                write!(stdout, "{}{}", if after == 0 { '[' } else { ',' }, terminal::json(pending))?;
            } else {
                let holder = pending.claimed_by.as_deref().unwrap_or("unclaimed");
                writeln!(stdout, "{id}\t{}\t{}", terminal::json(&holder), terminal::json(text))?;
            }
            after = *id;
        }
    }
    if json {
        writeln!(stdout, "{}]", if after == 0 { "[" } else { "" })?;
    }
    Ok(())
}

pub async fn watch(mailbox: &Mailbox, session: Option<String>) -> Result<()> {
    let mut follower = mailbox.follow().await?;
    terminal::note("Watching for new messages.");
    let mut renewals = tokio::time::interval(mail::LEASE / 6);
    loop {
        tokio::select! {
            biased;
            _ = renewals.tick(), if session.is_some() => mailbox.renew(session.as_deref().unwrap_or_default()).await?,
            messages = follower.next() => {
                for message in messages?.iter() {
                    terminal::print_json(message);
                }
            }
        }
    }
}
