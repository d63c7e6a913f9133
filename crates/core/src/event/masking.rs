//! Masks and shortens the texts of an event before it is stored or sent.
//!
//! The patterns here name every variant and every field, with no `..` and no `_` arm. A new variant or field does not
//! compile until this file says whether it can hold a secret.

use std::borrow::Cow;

use super::{Event, EventBody, PlanStep, SupervisorEntry, ToolCall, WorkLogReference};
use crate::{
    Attachment, CheckRun, Choice, DiffSummary, Evidence, Finding, Hint, LandingOutcome, Question, Receipt, Refusal,
    SecondOpinion, Task, limits, mask::Masker, text,
};

/// The texts that came from a person, a worker or a repository.
type MaskableTexts<'a> = Vec<&'a mut String>;

impl Event {
    pub fn mask(&mut self, masker: &Masker) {
        for text in self.texts() {
            masker.mask_in_place(text);
        }
    }

    /// Cuts whatever has no limit of its own, so that this event fits in one message of the link. Cutting comes after
    /// masking, because half a secret is no longer recognised.
    pub fn shorten(&mut self) {
        for words in self.texts() {
            if let Cow::Owned(shorter) = text::shorten(words, limits::EVENT_TEXT_BYTES) {
                *words = shorter;
            }
        }
        match &mut self.body {
            EventBody::Check { evidence: Some(evidence), .. }
            | EventBody::Completed { evidence: Some(evidence), .. }
            | EventBody::Failed { evidence: Some(evidence), .. } => {
                evidence.shorten_files(limits::EVENT_TEXT_BYTES);
                if let Some(tests) = &mut evidence.tests {
                    tests.shorten(limits::EVENT_TEXT_BYTES / 4);
                }
            }
            EventBody::Tool { call } => call.shorten(limits::TOOL_CALL_DETAIL_BYTES),
            _ => {}
        }
    }

    fn texts(&mut self) -> MaskableTexts<'_> {
        let Self { id: _, at: _, body, task, question, receipt } = self;
        let mut texts = body_texts(body);
        texts.extend(task.iter_mut().flat_map(task_texts));
        texts.extend(question.iter_mut().flat_map(question_texts));
        texts.extend(receipt.iter_mut().flat_map(receipt_texts));
        texts
    }
}

impl ToolCall {
    /// Keeps about `budget` bytes each of the output's end, the diff's start and the list of files.
    pub fn shorten(&mut self, budget: usize) {
        self.id = text::shorten(&self.id, limits::LABEL_CHARS).into();
        self.output = self.output.as_deref().map(|output| text::last_lines(output, budget).into());
        self.diff = self.diff.as_deref().map(|diff| text::head(diff, budget).into());
        let mut spent = 0;
        self.files.retain(|file| {
            spent += text::json_length(file) + 3;
            spent <= budget
        });
    }
}

fn body_texts(body: &mut EventBody) -> MaskableTexts<'_> {
    match body {
        EventBody::Requested { text, files }
        | EventBody::Followup { text, files }
        | EventBody::Answered { text, files } => {
            [text].into_iter().chain(files.iter_mut().flat_map(attachment_texts)).collect()
        }
        EventBody::Withdrawn { reason: text }
        | EventBody::Message { text, stream: _ }
        | EventBody::Thought { text, stream: _ }
        | EventBody::Step { text }
        | EventBody::Progress { text }
        | EventBody::Notice { text, needs_owner: _ }
        | EventBody::Discarded { text }
        | EventBody::PullRequestFeedback { said: text }
        | EventBody::Unknown { shown_as: _, text } => vec![text],
        EventBody::Question | EventBody::Cancelled | EventBody::Reset | EventBody::Sync => Vec::new(),
        EventBody::Context { hook, said } => vec![hook, said],
        EventBody::Tool { call: ToolCall { id, title, kind: _, status: _, files, output, exit_code: _, diff } } => {
            [id, title].into_iter().chain(files).chain(output).chain(diff).collect()
        }
        EventBody::Plan { steps } => steps.iter_mut().map(|PlanStep { text, status: _ }| text).collect(),
        EventBody::Attached { attachment } => attachment_texts(attachment),
        EventBody::Check { problem, retry: _, detail, evidence } => {
            [problem, detail].into_iter().chain(evidence_texts(evidence)).collect()
        }
        EventBody::Completed { summary: text, caveat: _, evidence } | EventBody::Failed { reason: text, evidence } => {
            [text].into_iter().chain(evidence_texts(evidence)).collect()
        }
        EventBody::Landing { outcome } => landing_texts(outcome),
        EventBody::SupervisorEntry(SupervisorEntry { shown_as: _, text, reference }) => {
            let WorkLogReference { id: _, kind, is_ledger: _, result, pr } = reference;
            [text, kind].into_iter().chain(result).chain(pr).collect()
        }
    }
}

fn landing_texts(outcome: &mut LandingOutcome) -> MaskableTexts<'_> {
    match outcome {
        LandingOutcome::Merged { branch, tip: _ } | LandingOutcome::Reverted { branch, tip: _ } => vec![branch],
        LandingOutcome::PullRequest { url } => vec![url],
        LandingOutcome::PullRequestMerged { branch, url } => vec![branch, url],
        LandingOutcome::Pushed { remote, branch } => vec![remote, branch],
        LandingOutcome::Conflict { branch, files } => [branch].into_iter().chain(files).collect(),
        LandingOutcome::CheckFailed { branch, reason } => vec![branch, reason],
        LandingOutcome::Queued | LandingOutcome::AfterPullRequest { task: _ } => Vec::new(),
    }
}

/// The branch, the commit and the files' names stay as they are, because the owner reviews and lands by them.
fn evidence_texts(evidence: &mut Option<Box<Evidence>>) -> MaskableTexts<'_> {
    let Some(evidence) = evidence.as_deref_mut() else { return Vec::new() };
    let Evidence {
        branch: _,
        commit: _,
        files: _,
        more_files: _,
        check,
        tests,
        second_opinion,
        attachments,
        changes,
        message,
        since_review,
    } = evidence;
    let mut texts: MaskableTexts = message.iter_mut().collect();
    if let Some(CheckRun { command, passed: _, output, base_passed: _, flaky: _ }) = check {
        texts.extend([command, output]);
    }
    for DiffSummary { added: _, removed: _, diff, cut: _ } in changes.iter_mut().chain(since_review) {
        texts.push(diff);
    }
    if let Some(SecondOpinion { reviewer: _, summary, findings, more_findings: _, rounds: _, problem }) = second_opinion
    {
        texts.extend(problem.iter_mut().chain([summary]));
        texts.extend(findings.iter_mut().flat_map(|Finding { path, line: _, text }| path.iter_mut().chain([text])));
    }
    texts.extend(tests.as_mut().map(|tests| &mut tests.summary));
    texts.extend(attachments.iter_mut().flat_map(attachment_texts));
    texts
}

fn attachment_texts(
    Attachment { id: _, name, caption, media_type: _, bytes: _ }: &mut Attachment,
) -> MaskableTexts<'_> {
    [name].into_iter().chain(caption).collect()
}

fn task_texts(task: &mut Task) -> MaskableTexts<'_> {
    let Task {
        title,
        project,
        repo,
        status,
        pause,
        model,
        effort,
        mode: _,
        base: _,
        id: _,
        state: _,
        request: _,
        priority: _,
        worker: _,
        branch: _,
        folder: _,
        work,
        usage: _,
        desktop: _,
        stopped: _,
        race: _,
        comparison,
        after: _,
        builds_on: _,
        waiting,
        is_stuck: _,
        discarded: _,
        created: _,
        updated: _,
    } = task;
    let reason = pause.as_mut().map(|pause| &mut pause.reason);
    let problems = work.iter_mut().flat_map(|work| {
        work.landing_problem
            .iter_mut()
            .chain(work.pull_request.as_mut().and_then(|pull_request| pull_request.problem.as_mut()))
    });
    [title, project, repo]
        .into_iter()
        .chain(status)
        .chain(model)
        .chain(effort)
        .chain(reason)
        .chain(waiting)
        .chain(comparison.as_mut().map(|comparison| &mut comparison.text))
        .chain(problems)
        .collect()
}

fn question_texts(question: &mut Question) -> MaskableTexts<'_> {
    let Question {
        text,
        options,
        id: _,
        task: _,
        kind: _,
        options_only: _,
        takes_several: _,
        app_may_approve: _,
        asked: _,
        status: _,
        source: _,
        landing: _,
        at_desktop: _,
    } = question;
    let mut texts = vec![text];
    for Choice { key: _, label, detail, recommended: _ } in options {
        texts.push(label);
        texts.extend(detail);
    }
    texts
}

fn receipt_texts(Receipt { send: _, state: _, task: _, refusal, note, event: _ }: &mut Receipt) -> MaskableTexts<'_> {
    let mut texts: MaskableTexts = note.iter_mut().collect();
    if let Some(Refusal { code: _, message, hint }) = refusal {
        texts.push(message);
        if let Some(Hint { advice, command, tool: _ }) = hint.as_deref_mut() {
            texts.push(advice);
            texts.extend(command);
        }
    }
    texts
}
