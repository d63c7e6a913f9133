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

pub(super) use self::herdr::Watcher;
use super::{
    Outcome, OutsideSupervisor, Tools, answers, briefs,
    records::{Message, Note, Typing},
};

/// A terminal takes a line of 4,095 bytes, and drops the rest.
const LINE_BYTES: usize = 4000;
/// How often a pane is looked at, since neither program tells of every change.
const GLANCE: Duration = Duration::from_millis(250);

/// What came of an answer for a pane.
#[derive(Clone)]
pub(super) enum Keys {
    /// The worker's state before and after.
    Delivered(String),
    Unconfirmed,
    NotTyped(String),
}

/// The one key that is pressed.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    Enter,
    Escape,
}

/// The text to type, and the key after it. A denial is Escape alone, so it can never be made to approve.
fn strokes(answer: &Answer) -> (String, Key) {
    let words = match &answer.choice {
        _ if answer.denies() => return (String::new(), Key::Escape),
        Some(choice) if choice.key != Choice::ALLOW => &choice.key,
        _ => answer.text.as_deref().unwrap_or_default(),
    };
    (words.replace("\r\n", "\n").replace(|c: char| c.is_control() || text::is_unsafe(c), " "), Key::Enter)
}

impl OutsideSupervisor {
    pub(super) async fn start_typing(&mut self, tools: &Tools) -> Result<()> {
        for typing in self.host.store.documents::<Typing>().await? {
            if !self.running.contains_key(&typing.send) {
                self.running.insert(typing.send.clone(), None);
                let tools = tools.clone();
                self.jobs.spawn(async move { (typing.send.clone(), Outcome::Keys(tools.deliver(typing).await)) });
            }
        }
        Ok(())
    }

    pub(super) async fn end_typing(&mut self, Typing { send, asked, answer, .. }: Typing, keys: Keys) -> Result<()> {
        let (question, worker) = (&asked.question, asked.pane.as_ref().map_or("", |pane| &pane.worker));
        let (id, task) = (question.id, question.task);
        let tell = |what: &str| Message::new(&send, task, briefs::answer(&send, question, &answer, what), None);
        let note = |kind, state, words: String| {
            Note::new(kind, id, task, &words).then(Receipt::new(send.clone(), state, task).noting(words))
        };
        let mut tx = self.host.store.begin().await?;
        tx.delete_document::<Typing>(send.as_str()).await?;
        match keys {
            Keys::NotTyped(why) => answers::forward(&mut tx, &send, question, &answer, &why).await?,
            Keys::Delivered(change) => {
                let how = if answer.choice.as_ref().is_some_and(|it| it.key == Choice::DENY) {
                    "pressed as Escape"
                } else {
                    "typed"
                };
                let words = format!("The answer to question {id} was {how} for {worker}, which took it ({change}).");
                tx.put_document(&note(kind::ANSWER_DELIVERED, SendState::Delivered, words)).await?;
                if answer.text.is_some() && answer.choice.is_some() && !answer.allows() {
                    tx.put_document(&tell("The worker has the choice. The user's words were not typed: pass them on."))
                        .await?;
                }
            }
            Keys::Unconfirmed => {
                let words = format!(
                    "The answer to question {id} may have been typed for {worker}, which has not moved on. It is not typed again, and the supervisor is asked to look."
                );
                tx.put_document(&note(kind::ANSWER_UNCONFIRMED, SendState::Pending, words)).await?;
                tx.put_document(&tell(&format!("This answer may have been typed for {worker}, which has not moved on. Look at its pane before you type anything."))).await?;
            }
        }
        Ok(tx.commit().await?)
    }
}

impl Tools {
    async fn deliver(&self, mut typing: Typing) -> Keys {
        let (asked, programs) = (typing.asked.clone(), &self.programs);
        let Some(pane) = &asked.pane else { return Keys::NotTyped("the question names no pane".into()) };
        let is_tmux = asked.question.source == Some(QuestionSource::Tmux);
        if typing.typed.is_none()
            && let Err(error) = self.press(&mut typing, pane, is_tmux).await
        {
            if typing.typed.is_none() {
                return Keys::NotTyped(format!("{error:#}"));
            }
            tracing::warn!("{} may not have been typed whole: {error:#}", typing.send);
        }
        let Some((typed, before)) = typing.typed.zip(typing.before) else { return Keys::Unconfirmed };
        loop {
            let moved = if is_tmux {
                tmux::moved(programs, pane, &before).await
            } else {
                herdr::moved(programs, pane, &before).await
            };
            match moved {
                Ok(Some(change)) => return Keys::Delivered(change),
                _ if Timestamp::now() > typed + programs.settings.confirm_timeout().duration() => {
                    return Keys::Unconfirmed;
                }
                _ => tokio::time::sleep(GLANCE).await,
            }
        }
    }

    /// An error before `typed` is set is the reason why nothing was.
    async fn press(&self, typing: &mut Typing, pane: &Pane, is_tmux: bool) -> Result<()> {
        let (programs, ledger, (line, key)) = (&self.programs, &self.programs.host.store, strokes(&typing.answer));
        ensure!(line.len() <= LINE_BYTES, "it is longer than the {LINE_BYTES} bytes that a terminal takes as one line");
        self.check_task(&typing.asked, pane).await?;
        let seen = match is_tmux {
            true => tmux::check(programs, pane, typing.asked.question.asked).await?,
            false => herdr::check(programs, pane).await?,
        };
        let typed = Some(Timestamp::now());
        ledger.put_document(&Typing { typed, ..typing.clone() }).await?;
        typing.typed = typed;
        typing.before = Some(match is_tmux {
            true => tmux::write(programs, pane, &line, seen).await?,
            false => herdr::write(programs, pane, &line).await.map(|()| seen)?,
        });
        ledger.put_document(typing).await?;
        if is_tmux { tmux::press(programs, pane, key).await } else { herdr::press(programs, pane, key).await }
    }

    async fn check_task(&self, BoardQuestion { question, .. }: &BoardQuestion, pane: &Pane) -> Result<()> {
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
