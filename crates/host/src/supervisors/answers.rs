//! Takes an answer: as the user's decision in a ledger, or on its way to the worker that asked.

use anyhow::{Result, bail, ensure};
use tieline_core::{
    Answer, Event, EventBody, Question, QuestionId, QuestionSource, QuestionStatus, Receipt, Refusal, Reply,
    ReplyVerdict, SendId, SendState,
    worklog::{BoardQuestion, CURRENT_QUESTION, OURS, kind, word},
};
use tieline_store::host::HostTx;

use super::{
    briefs,
    intake::Intake,
    records::{Message, Note, Posed, Typing},
    worklog::{Command, refusal},
};
use crate::journal::unnumbered_event;

impl Intake<'_> {
    pub(super) async fn answer(&mut self, id: QuestionId, reply: &Reply) -> Result<()> {
        let Some((asked, answer)) = self.judge(id, reply).await? else { return Ok(()) };
        let (send, task) = (self.send.id.clone(), asked.question.task);
        let mut tx = if self.is_ledger() {
            let text = self.origin().decision(&asked.question, &answer);
            let event = self.write(kind::DECISION, Some(task), text, format!("{OURS}decision:{id}")).await?;
            let late = if asked.question.is_open() { "" } else { " The question had closed, and the entry says so." };
            let note = format!("It is in the work ledger as event {event}, for the team to act on.{late}");
            self.close(&asked);
            self.finish(Receipt {
                event: Some(event),
                ..Receipt::new(send.clone(), SendState::Recorded, task).noting(note)
            })
            .await?
        } else {
            self.store(&asked, &answer).await?;
            self.close(&asked);
            let note = asked.pane.as_ref().map(|pane| {
                format!("It goes to the pane of {}, which has yet to move on. It is never typed twice.", pane.worker)
            });
            let mut tx = self.finish(Receipt { note, ..Receipt::new(send.clone(), SendState::Pending, task) }).await?;
            match asked.pane {
                Some(_) => {
                    tx.put_document(&Typing {
                        send: send.clone(),
                        asked: asked.clone(),
                        answer: answer.clone(),
                        typed: None,
                        before: None,
                    })
                    .await?
                }
                None => {
                    forward(
                        &mut tx,
                        &send,
                        &asked.question,
                        &answer,
                        "the question was written down, so no prompt waits for it",
                    )
                    .await?
                }
            }
            tx
        };
        let status = QuestionStatus::Answered { send, choice: answer.choice.as_ref().map(|choice| choice.key.clone()) };
        let question = Question { status, ..asked.question };
        self.outside
            .host
            .journal
            .append(&mut tx, Event { question: Some(question.clone()), ..unnumbered_event(EventBody::Sync) })
            .await?;
        tx.put_document(&Posed { question, answer: Some(answer) }).await?;
        Ok(tx.commit().await?)
    }

    fn close(&mut self, asked: &BoardQuestion) {
        let Question { id, task, .. } = asked.question;
        self.outside.memory.board.cards.entry(task).and_modify(|card| drop(card.close(task, |open| open.id == id)));
    }

    /// `None` when the first answer stands, and this send has been told so.
    async fn judge(&mut self, id: QuestionId, reply: &Reply) -> Result<Option<(BoardQuestion, Answer)>> {
        if let Some(accepted) = &self.attempt.accepted {
            return Ok(Some(accepted.clone()));
        }
        let missing =
            || Refusal::not_found(format!("this machine has no question {id}; questions lists the open ones"));
        let Posed { question, answer: first } =
            self.outside.host.store.document(&id.to_string()).await?.ok_or_else(missing)?;
        let task = question.task;
        let open = self.outside.memory.board.cards.get(&task).and_then(|card| card.asked.clone());
        match question.judge(reply, open.as_ref().map(|open| open.question.id))? {
            ReplyVerdict::Accept(answer) => {
                let pane = open.filter(|open| open.question.id == id).and_then(|open| open.pane);
                self.attempt.accepted = Some((BoardQuestion { question, pane }, answer));
                self.begin(reply.text.as_deref().unwrap_or_default()).await?;
                Ok(self.attempt.accepted.clone())
            }
            ReplyVerdict::AlreadyAnswered => {
                let again = Question { status: QuestionStatus::Open, ..question }.judge(reply, None);
                ensure!(
                    !self.is_ledger() || again.ok() == first.map(ReplyVerdict::Accept),
                    Refusal::conflict(format!(
                        "question {id} already has another answer; to change it, send {task} a follow-up"
                    ))
                );
                self.finish(Receipt::new(self.send.id.clone(), SendState::Recorded, task)).await?.commit().await?;
                Ok(None)
            }
        }
    }

    /// Stores the answer with `host-task answer`, which takes one for each question.
    async fn store(&mut self, asked: &BoardQuestion, answer: &Answer) -> Result<()> {
        let (Question { id, task, source, .. }, log, words) =
            (asked.question.clone(), self.tools.log.clone(), answer.words());
        let Err(error) = log.add(Command::Answer { id, text: words.clone() }).await else { return Ok(()) };
        let said = error.downcast_ref::<Refusal>().map(Refusal::to_string).unwrap_or_default();
        if said.contains(refusal::ANSWERED) {
            let stored = log.find(id.0, |entry| entry.dedupe == Some(format!("answer:{id}"))).await?;
            ensure!(
                self.is_retry && stored.and_then(|entry| entry.get("text")) == Some(words),
                Refusal::conflict(format!(
                    "question {id} was already answered on the machine; send {task} a follow-up instead"
                ))
            );
            return Ok(());
        }
        // The log knows a team's question as a message, and drops a written one whenever its worker is not blocked.
        if [refusal::NOT_CURRENT, refusal::NOT_A_QUESTION].iter().all(|words| !said.contains(words)) {
            return Err(error);
        } else if !source.is_some_and(QuestionSource::is_pane) {
            return Ok(());
        }
        let fields = log.show(task).await?.unwrap_or_default();
        let now = word(fields.get(CURRENT_QUESTION)).map(|current| format!("; {task} now waits on question {current}"));
        let closed = self.outside.memory.board.refresh(task, fields, jiff::Timestamp::now());
        let mut tx = self.outside.host.store.begin().await?;
        self.outside.publish(&mut tx, closed.into_iter().collect()).await?;
        tx.commit().await?;
        bail!(Refusal::conflict(format!(
            "question {id} is no longer current, so nothing was typed{}",
            now.unwrap_or_default()
        )))
    }
}

/// Hands an answer to the supervisor, because of `why`.
pub(super) async fn forward(
    tx: &mut HostTx,
    send: &SendId,
    question: &Question,
    answer: &Answer,
    why: &str,
) -> Result<()> {
    let Question { id, task, .. } = *question;
    let note = format!("Nothing was typed, because {why}. The supervisor gets the answer, with the question's id.");
    let receipt = Receipt::new(send.clone(), SendState::Forwarded, task).noting(&note);
    tx.put_document(
        &Note::new(kind::ANSWER_FORWARDED, id, task, format!("{note}\n\n{}", answer.words())).then(receipt),
    )
    .await?;
    let what = format!("Nothing was typed into a pane, because {why}. Pass this answer to the worker that asked.");
    Ok(tx.put_document(&Message::new(send, task, briefs::answer(send, question, answer, &what), None)).await?)
}
