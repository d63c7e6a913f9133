//! Types an answer into the pane that asked, at most once, and watches its worker move on.
//!
//! Whatever is not as it was when the worker asked is a reason to type nothing, and the supervisor gets the answer.

mod herdr;
mod tmux;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tieline_core::{
    Answer, Choice, QuestionSource, Receipt, SendState, text,
    worklog::{BoardQuestion, CURRENT_QUESTION, Pane, kind, word},
};

pub(super) use self::herdr::HerdrWatcher;
use super::{
    JobOutcome, OutsideSupervisor, SupervisorAccess, answers, openclaw_prompts,
    records::{OpenClawMessage, PaneAnswer, PendingLogEntry},
};

/// A terminal takes a line of 4,095 bytes, and drops the rest.
const LINE_BYTES: usize = 4000;
/// How often a pane is polled, since neither program tells of every change.
const PANE_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What came of an answer for a pane.
#[derive(Clone)]
pub(super) enum TypingOutcome {
    /// The worker's state before and after.
    Delivered(String),
    Unconfirmed,
    NotTyped(String),
}

/// The one key that is pressed.
#[derive(Clone, Copy, PartialEq)]
enum PaneKey {
    Enter,
    Escape,
}

/// Returns the text to type, and the key after it. A denial is Escape alone, so it can never be made to approve.
fn keystrokes(answer: &Answer) -> (String, PaneKey) {
    let words = match &answer.choice {
        _ if answer.denies() => return (String::new(), PaneKey::Escape),
        Some(choice) if choice.key != Choice::ALLOW => &choice.key,
        _ => answer.text.as_deref().unwrap_or_default(),
    };
    (words.replace("\r\n", "\n").replace(|c: char| c.is_control() || text::is_unsafe(c), " "), PaneKey::Enter)
}

impl OutsideSupervisor {
    pub(super) async fn start_typing(&mut self, access: &SupervisorAccess) -> Result<()> {
        for typing in self.host.store.documents::<PaneAnswer>().await? {
            if !self.running.contains_key(&typing.send) {
                self.running.insert(typing.send.clone(), None);
                let access = access.clone();
                self.jobs.spawn(async move { (typing.send.clone(), JobOutcome::Typing(access.deliver(typing).await)) });
            }
        }
        Ok(())
    }

    pub(super) async fn end_typing(
        &mut self,
        PaneAnswer { send, asked, answer, .. }: PaneAnswer,
        outcome: TypingOutcome,
    ) -> Result<()> {
        let question = &asked.question;
        let worker = asked.pane.as_ref().map_or("", |pane| &pane.worker);
        let id = question.id;
        let task = question.task;
        let message_with = |what: &str| {
            OpenClawMessage::new(&send, task, openclaw_prompts::answer(&send, question, &answer, what), None)
        };
        let note = |kind, state, words: String| {
            PendingLogEntry::new(kind, id, task, &words).then(Receipt::new(send.clone(), state, task).noting(words))
        };
        let mut tx = self.host.store.begin().await?;
        tx.delete_document::<PaneAnswer>(send.as_str()).await?;
        match outcome {
            TypingOutcome::NotTyped(why) => {
                answers::forward_to_supervisor(&mut tx, &send, question, &answer, &why).await?
            }
            TypingOutcome::Delivered(change) => {
                let how = if answer.choice.as_ref().is_some_and(|choice| choice.key == Choice::DENY) {
                    "pressed as Escape"
                } else {
                    "typed"
                };
                let words = format!("The answer to question {id} was {how} for {worker}, which took it ({change}).");
                tx.put_document(&note(kind::ANSWER_DELIVERED, SendState::Delivered, words)).await?;
                if answer.text.is_some() && answer.choice.is_some() && !answer.allows() {
                    tx.put_document(&message_with(
                        "The worker has the choice. The user's words were not typed: pass them on.",
                    ))
                    .await?;
                }
            }
            TypingOutcome::Unconfirmed => {
                let words = format!(
                    "The answer to question {id} may have been typed for {worker}, which has not moved on. It is not \
                     typed again, and the supervisor is asked to look."
                );
                tx.put_document(&note(kind::ANSWER_UNCONFIRMED, SendState::Pending, words)).await?;
                let instruction = format!(
                    "This answer may have been typed for {worker}, which has not moved on. Look at its pane before \
                     you type anything."
                );
                tx.put_document(&message_with(&instruction)).await?;
            }
        }
        Ok(tx.commit().await?)
    }
}

impl SupervisorAccess {
    async fn deliver(&self, mut typing: PaneAnswer) -> TypingOutcome {
        let asked = typing.asked.clone();
        let programs = &self.programs;
        let Some(pane) = &asked.pane else { return TypingOutcome::NotTyped("the question names no pane".into()) };
        let is_tmux = asked.question.source == Some(QuestionSource::Tmux);
        if typing.typed.is_none()
            && let Err(error) = self.type_answer(&mut typing, pane, is_tmux).await
        {
            if typing.typed.is_none() {
                return TypingOutcome::NotTyped(format!("{error:#}"));
            }
            tracing::warn!("{} may not have been typed whole: {error:#}", typing.send);
        }
        let Some((typed, before)) = typing.typed.zip(typing.before) else { return TypingOutcome::Unconfirmed };
        loop {
            let progress = if is_tmux {
                tmux::progress_since(programs, pane, &before).await
            } else {
                herdr::progress_since(programs, pane, &before).await
            };
            match progress {
                Ok(Some(change)) => return TypingOutcome::Delivered(change),
                _ if Timestamp::now() > typed + programs.settings.confirm_timeout().duration() => {
                    return TypingOutcome::Unconfirmed;
                }
                _ => tokio::time::sleep(PANE_POLL_INTERVAL).await,
            }
        }
    }

    /// Types the answer and presses the key. An error before `typed` is set is the reason why nothing was typed.
    async fn type_answer(&self, typing: &mut PaneAnswer, pane: &Pane, is_tmux: bool) -> Result<()> {
        let programs = &self.programs;
        let store = &self.programs.host.store;
        let (line, key) = keystrokes(&typing.answer);
        ensure!(line.len() <= LINE_BYTES, "it is longer than the {LINE_BYTES} bytes that a terminal takes as one line");
        self.require_current_question(&typing.asked, pane).await?;
        let seen = if is_tmux {
            tmux::check(programs, pane, typing.asked.question.asked).await?
        } else {
            herdr::check(programs, pane).await?
        };
        let typed = Some(Timestamp::now());
        store.put_document(&PaneAnswer { typed, ..typing.clone() }).await?;
        typing.typed = typed;
        typing.before = Some(if is_tmux {
            tmux::write(programs, pane, &line, seen).await?
        } else {
            herdr::write(programs, pane, &line).await?;
            seen
        });
        store.put_document(typing).await?;
        if is_tmux { tmux::press(programs, pane, key).await } else { herdr::press(programs, pane, key).await }
    }

    async fn require_current_question(
        &self,
        BoardQuestion { question, .. }: &BoardQuestion,
        pane: &Pane,
    ) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._:%-".contains(c);
        ensure!(
            !pane.id.is_empty() && !pane.id.starts_with('-') && pane.id.chars().all(is_plain),
            "the question names no pane"
        );
        let task = self.log.show(question.task).await?.context("the log no longer has the task")?;
        ensure!(
            word(task.get(CURRENT_QUESTION)) == Some(question.id.to_string()),
            "the question is no longer the task's current one"
        );
        ensure!(word(task.get("pane")).is_none_or(|now| now == pane.id), "the task has moved to another pane");
        ensure!(word(task.get("agent")).is_none_or(|now| now == pane.worker), "the task has another worker");
        Ok(())
    }
}
