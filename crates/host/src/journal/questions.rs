//! Opens and withdraws a task's questions.

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{
    Choice, EventBody, LandingApproval, Question, QuestionId, QuestionKind, QuestionStatus, TaskTransition,
};
use tieline_store::host::{PromptSubject, QuestionRecord};

use super::TaskTransaction;

/// A question that is about to be asked.
pub(crate) struct QuestionDraft {
    pub kind: QuestionKind,
    pub text: String,
    pub options: Vec<Choice>,
    pub options_only: bool,
    pub takes_several: bool,
    pub app_may_approve: bool,
    pub blocking: bool,
    pub landing: Option<LandingApproval>,
    pub at_desktop: bool,
    pub subject: Option<PromptSubject>,
}

impl QuestionDraft {
    /// Drafts a question that a worker ends its turn on, and that takes any answer.
    pub fn question(text: String, options: Vec<Choice>) -> Self {
        Self {
            kind: QuestionKind::Question,
            text,
            options,
            options_only: false,
            takes_several: false,
            app_may_approve: false,
            blocking: false,
            landing: None,
            at_desktop: false,
            subject: None,
        }
    }

    pub fn permission(text: String) -> Self {
        Self { kind: QuestionKind::Permission, options_only: true, ..Self::question(text, Choice::permission()) }
    }
}

impl TaskTransaction {
    /// Opens a question. A task has one question of each kind at a time, so the new question replaces the last.
    pub async fn ask(&mut self, draft: QuestionDraft) -> Result<QuestionId> {
        let QuestionDraft {
            kind,
            text,
            options,
            options_only,
            takes_several,
            app_may_approve,
            blocking,
            landing,
            at_desktop,
            subject,
        } = draft;
        // The worker is blocked on a blocking question, so only another blocking question can replace it.
        let replaced = |open: &QuestionRecord| if open.blocking { blocking } else { open.question.kind == kind };
        // A prompt about a network host stays open beside the worker's own question.
        let replaced = |open: &QuestionRecord| !open.is_for_a_host() && replaced(open);
        self.withdraw_questions(replaced, "A newer question replaced it.").await?;
        // A budget is asked about between turns, when an input may have to be handed over again.
        if !matches!(subject, Some(PromptSubject::Budget(_))) {
            self.mark_sent_inputs_read().await?;
        }
        // No worker waits on a landing.
        if landing.is_none() {
            self.transition(TaskTransition::Wait)?;
        }

        let action = (kind == QuestionKind::Permission).then(|| text.clone());
        let task = self.id();
        let status = QuestionStatus::Open;
        let asked = Timestamp::now();
        let mut question = Question {
            id: QuestionId(0),
            task,
            kind,
            text,
            options,
            options_only,
            takes_several,
            app_may_approve,
            asked,
            status,
            source: None,
            landing,
            at_desktop,
        };
        self.emit_with(EventBody::Question, |event| {
            question.id = QuestionId(event.id);
            event.question = Some(question.clone());
        })
        .await?;
        let id = question.id;
        self.store.put_question(&QuestionRecord { question, blocking, action, subject }).await?;
        Ok(id)
    }

    /// Closes the open questions that `which` picks, unanswered. Returns how many there were.
    pub async fn withdraw_questions(&mut self, which: impl Fn(&QuestionRecord) -> bool, why: &str) -> Result<usize> {
        let mut picked = self.open_questions().await?;
        picked.retain(which);
        for record in &mut picked {
            record.question.status = QuestionStatus::Closed;
            self.store.put_question(record).await?;
            self.emit_with(EventBody::Withdrawn { reason: why.into() }, |event| {
                event.question = Some(record.question.clone())
            })
            .await?;
        }
        Ok(picked.len())
    }
}
