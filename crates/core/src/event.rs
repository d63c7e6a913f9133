//! Events: the facts in a machine's ledger, which flow up to the hub.

use std::borrow::Cow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attachment, Question, Receipt, Task, limits, mask::Masker, text};

/// One fact. It carries the new value of everything it changed, so mirroring it is a few upserts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Rises within one machine's ledger.
    pub id: i64,
    pub at: Timestamp,
    pub kind: EventKind,
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logged: Option<WorkLogReference>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachment: Option<Attachment>,
}

/// The entry of a supervisor's work log that an event tells of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkLogReference {
    /// The log's own id for it, which is the one that people see. 0 for a word about the log itself.
    pub id: i64,
    pub kind: String,
    /// Whether the log was a team's ledger.
    pub is_ledger: bool,
    /// For a completion, what the supervisor wrote besides its evidence.
    pub result: Option<String>,
    pub pr: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum EventKind {
    Question,
    Completed,
    Failed,
    Cancelled,
    /// A wait that the user should know about, such as a first download.
    Progress,
    /// Something went differently than usual and the work goes on.
    Notice,
    Requested,
    Followup,
    Answered,
    /// A question closed without an answer.
    Withdrawn,
    /// A step that tieline took: starting the worker, running the setup or the check.
    Step,
    /// The worker's own words.
    Message,
    Tool,
    Plan,
    /// The worker attached a screenshot or a file.
    Attached,
    /// A failed check that went back to the worker.
    Check,
    Landed,
    Discarded,
    /// What an inbound hook said about a task.
    Context,
    /// The machine's task and question ids start over, so those that the hub has no longer name anything.
    Reset,
    /// Only brings the hub's copy of a task or a send up to date, and is shown nowhere. A kind from a newer host reads
    /// as this, so that its task and receipt still count.
    #[serde(other)]
    Sync,
}

impl EventKind {
    /// What an app hears about unless it asks for more.
    pub const NEWS: [Self; 6] =
        [Self::Question, Self::Completed, Self::Failed, Self::Cancelled, Self::Progress, Self::Notice];

    pub fn shown() -> impl Iterator<Item = Self> {
        <Self as strum::VariantArray>::VARIANTS.iter().copied().filter(|kind| !matches!(kind, Self::Sync | Self::Reset))
    }
}

/// What tieline itself saw, as opposed to what the worker claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub branch: String,
    /// The commit that was checked.
    pub commit: String,
    /// The changed files, tests included.
    pub files: Vec<String>,
    /// How many more files changed than `files` has room for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub more_files: usize,
    /// The owner's check. Null means that the work is unchecked, or that no file changed.
    pub check: Option<CheckRun>,
    /// What the worker attached. It chose them, so unlike the rest they are its own word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// For one of several attempts. Results have it only where they compare them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub changes: Option<DiffSummary>,
    /// The commit message that it would land with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// For a task that went back to its worker from a landing: what is new since the owner agreed to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since_review: Option<DiffSummary>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Evidence {
    pub fn file_count(&self) -> usize {
        self.files.len() + self.more_files
    }

    /// Lists only as many files as fit in `budget` bytes of JSON, and counts the rest. Returns the bytes left over.
    pub fn shorten_files(&mut self, mut budget: usize) -> usize {
        let fits = |file: &&String| budget.checked_sub(text::json_length(file) + 3).map(|rest| budget = rest).is_some();
        let listed = self.files.iter().take_while(fits).count();
        self.more_files += self.files.drain(listed..).count();
        budget
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DiffSummary {
    /// Lines.
    pub added: usize,
    pub removed: usize,
    /// The start of the diff. bridge__host_diff gives all of it.
    pub diff: String,
    pub cut: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckRun {
    pub command: String,
    pub passed: bool,
    /// Standard output and standard error, in the order they were written.
    pub output: String,
    /// For a failure: whether the check passes on the commit that the task started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_passed: Option<bool>,
}

impl Event {
    pub fn new(id: i64, at: Timestamp, kind: EventKind, text: String) -> Self {
        Self {
            id,
            at,
            kind,
            text,
            task: None,
            question: None,
            evidence: None,
            receipt: None,
            logged: None,
            attachment: None,
        }
    }

    /// The id by which people and apps know this event.
    pub fn number(&self) -> i64 {
        self.logged.as_ref().map_or(self.id, |logged| logged.id)
    }

    pub fn mask(&mut self, masker: &Masker) {
        self.change_texts(&|text| masker.mask_in_place(text));
    }

    /// Cuts whatever has no limit of its own, so that this event fits in one message of the link.
    pub fn shorten(&mut self) {
        self.change_texts(&|words| {
            if let Cow::Owned(shorter) = text::shorten(words, limits::EVENT_TEXT_BYTES) {
                *words = shorter;
            }
        });
        if let Some(evidence) = &mut self.evidence {
            evidence.shorten_files(limits::EVENT_TEXT_BYTES);
        }
    }

    /// Changes every piece of text that came from a person, a worker or a repository.
    fn change_texts(&mut self, change: &impl Fn(&mut String)) {
        change(&mut self.text);
        if let Some(task) = &mut self.task {
            [&mut task.title, &mut task.project, &mut task.repo].into_iter().chain(&mut task.status).for_each(change);
        }
        if let Some(WorkLogReference { kind, result, pr, .. }) = &mut self.logged {
            [kind].into_iter().chain(result).chain(pr).for_each(change);
        }
        if let Some(receipt) = &mut self.receipt {
            receipt.note.iter_mut().for_each(change);
        }
        if let Some(question) = &mut self.question {
            change(&mut question.text);
            for option in &mut question.options {
                change(&mut option.label);
                option.detail.iter_mut().for_each(change);
            }
        }
        let mut attachments: Vec<_> = self.attachment.iter_mut().collect();
        if let Some(evidence) = &mut self.evidence {
            if let Some(check) = &mut evidence.check {
                change(&mut check.command);
                change(&mut check.output);
            }
            evidence.changes.iter_mut().chain(&mut evidence.since_review).for_each(|changes| change(&mut changes.diff));
            evidence.message.iter_mut().for_each(change);
            attachments.extend(&mut evidence.attachments);
        }
        for Attachment { name, caption, .. } in attachments {
            [name].into_iter().chain(caption).for_each(change);
        }
    }

    /// The words of this event: a question's are in the question.
    pub fn words(&self) -> &str {
        match &self.question {
            Some(question) if self.kind == EventKind::Question => &question.text,
            _ => &self.text,
        }
    }
}
