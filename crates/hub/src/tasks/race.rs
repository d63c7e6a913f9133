//! The attempts of a race, side by side. Each is a task of its own, so this only gathers them.

use std::fmt::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{CheckRun, DiffSummary, Event, EventBody, Name, Refusal, Task, TaskId, TaskState, TestProof, text};

use super::{
    find::{latest_ending, task_on_machine},
    views::shorten_evidence,
};
use crate::{operation::Call, results::quoted};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RaceAttempt {
    pub task: TaskId,
    pub worker: Option<Name>,
    pub state: TaskState,
    /// The start of its summary, or of why it failed.
    pub text: String,
    /// The text without a completion's caveat, for a page that shows that in its own way.
    #[serde(skip)]
    pub summary: String,
    /// With the end of its output. Null if none has run.
    pub check: Option<CheckRun>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestProof>,
    /// How many files it changes.
    pub files: usize,
    pub changes: Option<DiffSummary>,
    /// The position of the attempt's ending among the account's events.
    #[serde(skip)]
    pub(super) ended: i64,
    /// The attachments are for the page. An app gets them with each attempt's own ending.
    #[serde(skip)]
    pub(crate) attachments: Vec<tieline_core::Attachment>,
}

/// Returns every attempt of a task's race, or none if the task is in no race.
pub(crate) async fn race_attempts(call: &Call, machine: &Name, task: &Task) -> Result<Vec<RaceAttempt>, Refusal> {
    let mut attempts = Vec::new();
    for id in task.race.iter().take(tieline_core::limits::ATTEMPTS.into()) {
        let Some(Task { worker, state, .. }) = task_on_machine(call, machine, *id).await? else { continue };

        let ending = latest_ending(call, machine, *id).await?;
        let (ended, event) = ending.filter(|_| !state.is_open()).map(|row| (row.seq, row.value)).unzip();
        let words = event.as_ref().map(Event::words).unwrap_or_default();
        let mut evidence = event.as_ref().and_then(Event::evidence).cloned();
        let summary = match event.as_ref().map(|event| &event.body) {
            Some(EventBody::Completed { summary, .. }) => summary,
            _ => &*words,
        };
        let summary = text::shorten(summary, 300).into();
        let (files, changes) =
            evidence.as_mut().map(|evidence| (evidence.file_count(), evidence.changes.take())).unwrap_or_default();
        let attachments =
            evidence.as_mut().map(|evidence| std::mem::take(&mut evidence.attachments)).unwrap_or_default();
        let shortened = evidence.map(|evidence| shorten_evidence(evidence, 400, &mut false));
        let (check, tests) = shortened.map(|evidence| (evidence.check, evidence.tests)).unwrap_or_default();
        let text = text::shorten(&words, 300).into();
        attempts.push(RaceAttempt {
            task: *id,
            worker,
            state,
            text,
            summary,
            check,
            tests,
            files,
            changes,
            ended: ended.unwrap_or(0),
            attachments,
        });
    }
    Ok(attempts)
}

pub(super) fn render(attempts: &[RaceAttempt]) -> String {
    let mut out = format!("The {} attempts, side by side:", attempts.len());
    for RaceAttempt { task, worker, state, check, tests, files, changes, .. } in attempts {
        let worker = worker.as_ref().map_or("-", Name::as_str);
        let verdict = match check {
            Some(check) if check.passed => "check passed",
            Some(_) => "check FAILED",
            None if *files == 0 => "no changes",
            None => "unchecked",
        };
        let _ = write!(out, "\n  {task}  {worker:<10}  {:<9}", state.to_string());
        if let Some(DiffSummary { added, removed, .. }) = changes {
            let _ = write!(out, "  {verdict:<12}  files {files}, lines +{added} -{removed}");
        }
        if let Some(tests) = tests.as_ref().filter(|tests| !tests.changed.is_empty()) {
            let _ = write!(out, "  {}", text::plain(&tests.summary));
        }
    }
    for (task, DiffSummary { diff, cut, .. }) in
        attempts.iter().filter_map(|attempt| Some((attempt.task, attempt.changes.as_ref()?)))
    {
        if !diff.is_empty() {
            let _ = write!(out, "\n{task}'s diff{}{}", if *cut { " starts" } else { "" }, quoted(diff));
        }
    }
    out
}
