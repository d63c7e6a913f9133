//! The commands of whoever sends: they reach the mailbox over HTTP, so they work from any machine.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde::Deserialize;
use tieline_core::{
    limits,
    mail::{MailDraft, MailReply},
};
use tokio::time::{Instant, sleep_until};

use crate::{
    client::{HttpClient, NoAnswer, REQUEST_TIMEOUT},
    config,
    home::{MAILBOX_TOKEN, TielineHome},
    terminal,
};

const LONGEST_WAIT_MINUTES: f64 = 10_080.0;
/// The least time from one try to the next, for a hub that is down, or a dotline server, which cannot hold a call.
const RETRY_INTERVAL: Duration = Duration::from_secs(3);

fn client(home: &TielineHome) -> Result<HttpClient> {
    HttpClient::new(config::hub_url(home)?, home.token(MAILBOX_TOKEN)?)
}

pub async fn send(home: &TielineHome, text: String, topic: String, client_id: Option<String>) -> Result<()> {
    #[derive(Deserialize)]
    struct SendResponse {
        id: i64,
        #[serde(default)]
        duplicate: bool,
    }

    let client_id = client_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let client = client(home)?;
    let draft = MailDraft { text, topic, client_id: Some(client_id.clone()) };
    draft.validate()?;
    let attempt =
        || client.json::<SendResponse>(client.request(Method::POST, "/v1/messages", REQUEST_TIMEOUT).json(&draft));
    let sent = match attempt().await {
        Err(error) if error.is::<NoAnswer>() => attempt().await.map_err(|error| {
            let id = shlex::try_quote(&client_id).unwrap_or_default();
            anyhow::anyhow!(
                "{error:#}\nThe message may have arrived. Send it again with --client-id {id}, and never with a new id"
            )
        }),
        sent => sent,
    }?;
    terminal::print(&if sent.duplicate {
        format!("already delivered: message {}", sent.id)
    } else {
        sent.id.to_string()
    });
    Ok(())
}

pub async fn wait(home: &TielineHome, id: i64, minutes: f64) -> Result<()> {
    #[derive(Deserialize)]
    struct RepliesResponse {
        replies: Vec<MailReply>,
    }

    ensure!(id > 0, "a message's id is 1 or more");
    ensure!((0.0..=LONGEST_WAIT_MINUTES).contains(&minutes), "--minutes is from 0 to {LONGEST_WAIT_MINUTES}");
    let deadline = Instant::now() + Duration::from_secs_f64(minutes * 60.0);
    let mut has_answered = false;
    loop {
        // The client is made afresh each time, because the hub may come back on another port and the token may be
        // rotated.
        let client = client(home)?;
        let started = Instant::now();
        let wait = if has_answered { (deadline - started).min(limits::LONGEST_WAIT) } else { Duration::ZERO };
        let request = client.request(
            Method::GET,
            &format!("/v1/replies?to={id}&wait={:.3}", wait.as_secs_f64()),
            wait + REQUEST_TIMEOUT,
        );
        match client.json::<RepliesResponse>(request).await {
            Ok(list) => {
                if let Some(reply) = list.replies.iter().find(|reply| reply.to == id) {
                    terminal::print(&reply.text);
                    return Ok(());
                }
                // The first call does not hold, so that a wrong address fails at once and a later restart does not.
                if !std::mem::replace(&mut has_answered, true) {
                    continue;
                }
            }
            Err(error) if has_answered && error.is::<NoAnswer>() => {}
            Err(error) => return Err(error),
        }
        if Instant::now() >= deadline {
            bail!(
                "no reply to message {id} in {minutes} minutes. It is still waiting: run this again, and do not resend it"
            );
        }
        sleep_until((started + RETRY_INTERVAL).min(deadline)).await;
    }
}

pub async fn replies(home: &TielineHome, after: u64) -> Result<()> {
    let client = client(home)?;
    let mut response = client
        .send(client.request(Method::GET, &format!("/v1/replies?after={after}"), Duration::from_secs(3600)))
        .await?;
    // The list is passed on as it comes, since it has no bound. A chunk can end inside a character.
    let mut stdout = std::io::stdout();
    let mut rest = Vec::new();
    while let Some(chunk) =
        tokio::time::timeout(REQUEST_TIMEOUT, response.chunk()).await.context("the hub stopped answering")??
    {
        rest.extend_from_slice(&chunk);
        let whole = rest.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        stdout.write_all(terminal::safe_json(whole).as_bytes())?;
        rest.drain(..whole.len());
    }
    Ok(writeln!(stdout)?)
}

pub async fn health(home: &TielineHome) -> Result<()> {
    let client = HttpClient::anonymous(config::hub_url(home)?)?;
    terminal::print_json(
        &client.json::<serde_json::Value>(client.request(Method::GET, "/v1/health", REQUEST_TIMEOUT)).await?,
    );
    Ok(())
}
