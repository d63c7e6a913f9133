//! Takes an answer. A team's ledger records it as the user's decision, and otherwise it goes to the worker that asked.

use anyhow::{Result, bail, ensure};
use tieline_core::{
    Answer, Event, EventBody, Question, QuestionId, QuestionSource, QuestionStatus, Receipt, Refusal, Reply,
    ReplyVerdict, SendId, SendState,
    worklog::{BoardQuestion, CURRENT_QUESTION, OWN_KEY_PREFIX, kind, word},
};
use tieline_store::host::HostTx;

use super::{
    intake::SendIntake,
    openclaw_prompts,
    records::{OpenClawMessage, PaneAnswer, PendingLogEntry, StoredQuestion},
    worklog::{WorkLogCommand, refusal},
};
use crate::journal::unnumbered_event;

impl SendIntake<'_> {
    pub(super) async fn answer(&mut self, id: QuestionId, reply: &Reply) -> Result<()> {
        let Some((asked, answer)) = self.judge(id, reply).await? else { return Ok(()) };
        let send = self.send.id.clone();
        let task = asked.question.task;
        let mut tx = if self.is_ledger() {
            let text = self.source_line().decision(&asked.question, &answer);
            let event =
                self.write_entry(kind::DECISION, Some(task), text, format!("{OWN_KEY_PREFIX}decision:{id}")).await?;
            let late = if asked.question.is_open() { "" } else { " The question had closed, and the entry says so." };
            let note = format!("It is in the work ledger as event {event}, for the team to act on.{late}");
            self.close(&asked);
            self.finish(Receipt {
                event: Some(event),
                ..Receipt::new(send.clone(), SendState::Recorded, task).noting(note)
            })
            .await?
        } else {
            self.store_answer(&asked, &answer).await?;
            self.close(&asked);
            let note = asked.pane.as_ref().map(|pane| {
                format!("It goes to the pane of {}, which has yet to move on. It is never typed twice.", pane.worker)
            });
            let mut tx = self.finish(Receipt { note, ..Receipt::new(send.clone(), SendState::Pending, task) }).await?;
            match asked.pane {
                Some(_) => {
                    tx.put_document(&PaneAnswer {
                        send: send.clone(),
                        asked: asked.clone(),
                        answer: answer.clone(),
                        typed: None,
                        before: None,
                    })
                    .await?
                }
                None => {
                    forward_to_supervisor(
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
        let status = QuestionStatus::Answered { send, choice: answer.keys() };
        let question = Question { status, ..asked.question };
        self.supervisor
            .host
            .journal
            .append(&mut tx, Event { question: Some(question.clone()), ..unnumbered_event(EventBody::Sync) })
            .await?;
        tx.put_document(&StoredQuestion { question, answer: Some(answer) }).await?;
        Ok(tx.commit().await?)
    }

    fn close(&mut self, asked: &BoardQuestion) {
        let Question { id, task, .. } = asked.question;
        self.supervisor
            .mirror
            .board
            .tasks_by_id
            .entry(task)
            .and_modify(|card| drop(card.close(task, |open| open.id == id)));
    }

    /// Judges a reply. Returns `None` when the first answer stands, and this send has been told so.
    async fn judge(&mut self, id: QuestionId, reply: &Reply) -> Result<Option<(BoardQuestion, Answer)>> {
        if let Some(accepted) = &self.attempt.accepted {
            return Ok(Some(accepted.clone()));
        }
        let missing = || {
            Refusal::not_found(format!("this machine has no question {id}")).with_command_or_tool(
                "list the open ones",
                "tieline host questions",
                "bridge__host_questions",
            )
        };
        let StoredQuestion { question, answer: first } =
            self.supervisor.host.store.document(&id.to_string()).await?.ok_or_else(missing)?;
        let task = question.task;
        let open = self.supervisor.mirror.board.tasks_by_id.get(&task).and_then(|card| card.asked.clone());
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
                    Refusal::conflict(format!("question {id} already has another answer"))
                        .with_advice(format!("to change it, send {task} a follow-up"))
                );
                self.finish(Receipt::new(self.send.id.clone(), SendState::Recorded, task)).await?.commit().await?;
                Ok(None)
            }
        }
    }

    /// Stores the answer with `host-task answer`, which takes one for each question.
    async fn store_answer(&mut self, asked: &BoardQuestion, answer: &Answer) -> Result<()> {
        let Question { id, task, source, .. } = asked.question.clone();
        let log = self.access.log.clone();
        let words = answer.words();
        let Err(error) = log.add(WorkLogCommand::Answer { id, text: words.clone() }).await else { return Ok(()) };
        let refusal_text = error.downcast_ref::<Refusal>().map(Refusal::to_string).unwrap_or_default();
        if refusal_text.contains(refusal::ANSWERED) {
            let stored = log.find(id.0, |entry| entry.dedupe == Some(format!("answer:{id}"))).await?;
            ensure!(
                self.is_retry && stored.and_then(|entry| entry.get("text")) == Some(words),
                Refusal::conflict(format!("question {id} was already answered on the machine"))
                    .with_advice(format!("send {task} a follow-up instead"))
            );
            return Ok(());
        }
        // The log knows a team's question as a message, and drops a written question whenever its worker is not
        // blocked.
        if [refusal::NOT_CURRENT, refusal::NOT_A_QUESTION].iter().all(|words| !refusal_text.contains(words)) {
            return Err(error);
        } else if !source.is_some_and(QuestionSource::is_pane) {
            return Ok(());
        }
        let fields = log.show(task).await?.unwrap_or_default();
        let now = word(fields.get(CURRENT_QUESTION)).map(|current| format!("; {task} now waits on question {current}"));
        let closed = self.supervisor.mirror.board.refresh(task, fields, jiff::Timestamp::now());
        let mut tx = self.supervisor.host.store.begin().await?;
        self.supervisor.publish(&mut tx, closed.into_iter().collect()).await?;
        tx.commit().await?;
        bail!(Refusal::conflict(format!(
            "question {id} is no longer current, so nothing was typed{}",
            now.unwrap_or_default()
        )))
    }
}

/// Queues an answer for the supervisor to pass on. `why` says why it was not typed into a pane.
pub(super) async fn forward_to_supervisor(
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
        &PendingLogEntry::new(kind::ANSWER_FORWARDED, id, task, format!("{note}\n\n{}", answer.words())).then(receipt),
    )
    .await?;
    let instruction =
        format!("Nothing was typed into a pane, because {why}. Pass this answer to the worker that asked.");
    Ok(tx
        .put_document(&OpenClawMessage::new(
            send,
            task,
            openclaw_prompts::answer(send, question, answer, &instruction),
            None,
        ))
        .await?)
}
