//! What the host store keeps that never leaves its machine.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{Answer, Attachment, LandingOutcome, Name, Question, QuestionId, SendId, Task, TaskId, TaskState};

use super::{BudgetKind, ChainPlace, PullRequestFixes, Reviewing, Spending};

/// A task, and everything needed to carry on with it after a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub task: Task,
    pub checkout: Option<Checkout>,
    pub session: Option<AgentSession>,
    /// The worker that the user asked for. The task names the worker that has its conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen_worker: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_base: Option<RequestedBase>,
    /// Whether the task was asked to start from something other than the owner's checkout. The owner may never have run
    /// that code, so it is treated as a worker's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_base_untrusted: bool,
    /// Whether the worker was last told to plan, as opposed to doing the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was_told_to_plan: Option<bool>,
    /// Whether the worker has said or done anything since its last prompt, which shows that it has that prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_worker_responded: bool,
    /// While the worker is at work, the time up to which that has been counted in the task's usage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work_counted_until: Option<Timestamp>,
    /// The worker's last words, which become the result if the check passes.
    pub summary: String,
    /// How many failed checks have gone back to the worker since the user last spoke.
    pub failed_checks: u32,
    /// How many times in a row the task has paused because its model could not be used.
    #[serde(default)]
    pub pauses: u32,
    /// When the user last followed up or answered. A check that failed before then is run again.
    #[serde(default)]
    pub user_spoke_at: Option<Timestamp>,
    /// When the worker was last told of work that is not in its commit, and in which words.
    #[serde(default)]
    pub told_of_left_out: Option<(Timestamp, String)>,
    /// Whether the owner has changed the task's files in a shell since the worker's last prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_owners_changes: bool,
    /// The commit that the task last completed with.
    pub result: Option<String>,
    /// What the worker has attached since the task last completed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// What has been allowed for the rest of the task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed: Vec<PromptSubject>,
    /// The hosts that have been denied, and are not asked for again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<PromptSubject>,
    /// What the sandbox has refused, in the words of the timeline.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<String>,
    /// How many of `refusals` the worker has been told.
    #[serde(default)]
    pub refusals_told: usize,
    /// When the task first ended with its present folder. The owner may have worked in that at any time since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_ended_at: Option<Timestamp>,
    /// What the worker wrote for the commit that its work lands as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_message: Option<String>,
    /// The change that the owner agreed to land, if it then went back to the worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviewed: Option<CommitRange>,
    /// The changes that the task has completed with since it last landed, newest last. The owner may have seen any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<CommitRange>,
    /// The task's own change that last got onto a branch, by whatever means.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_change: Option<CommitRange>,
    /// What came of the last landing, or why it was refused. `None` while one is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landing_outcome: Option<Result<LandingOutcome, String>>,
    /// What tieline last put on one of the owner's branches for this task, unless that has been undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed: Option<LandedCommits>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pushed: Option<Pushed>,
    /// The tasks that build on this one, directly or not, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub followers: Vec<TaskId>,
    /// Set for a task that was asked to come after others, until it lands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<ChainPlace>,
    #[serde(default)]
    pub spending: Spending,
    #[serde(default)]
    pub reviewing: Reviewing,
    #[serde(default)]
    pub pull_request_fixes: PullRequestFixes,
}

/// What a request asked its task to start from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum RequestedBase {
    /// One of the owner's branches.
    Branch { name: String },
    /// A remote's branch or pull request. The owner gets a branch of this name that follows it.
    Remote { name: String, remote: String, remote_ref: String },
    /// A commit that is the tip of no branch, so the task has none to land on.
    Commit { commit: String },
}

/// The change between the files of two commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommitRange {
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LandedCommits {
    pub branch: String,
    pub range: CommitRange,
    /// The task's own commit, which these were made from.
    pub work: String,
}

/// What tieline last pushed for a pull request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pushed {
    /// The commit is stored before the push, which may then have failed.
    pub commit: String,
    /// What the remote's branch was on before.
    pub earlier: Option<String>,
    /// The task's own commit, which the pushed commit was made from.
    pub work: String,
    /// The branch that the pull request is meant for.
    pub base_branch: String,
    pub is_merged: bool,
}

/// What a permission prompt is about, by which a later one is known to be the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptSubject {
    /// A network host, on any port.
    Host(String),
    /// A digest of one exact command or edit, or of the name of one tool.
    Call(String),
    /// More of a budget that has been spent.
    Budget(BudgetKind),
}

impl TaskRecord {
    /// The commit that the task has completed with, unless it has been reopened since.
    pub fn completed_commit(&self) -> Option<&str> {
        self.result.as_deref().filter(|_| self.task.state == TaskState::Completed)
    }

    /// The task's own commit that its pull request had, if that has been merged.
    pub fn merged_by_pull_request(&self) -> Option<&str> {
        self.pushed.as_ref().filter(|pushed| pushed.is_merged).map(|pushed| pushed.work.as_str())
    }

    /// Whether anything is to happen by itself when the task ends, lands or changes.
    pub fn has_consequences(&self) -> bool {
        !self.followers.is_empty()
            || self.chain.is_some()
            || !self.task.race.is_empty()
            || self.pull_request_fixes.begun_at.is_some()
    }

    /// Adds the time that the worker has been at work to the task's usage, and stops counting. Returns whether the worker
    /// was at work.
    pub fn count_working_time(&mut self, now: Timestamp) -> bool {
        let Some(since) = self.work_counted_until.take() else { return false };
        let usage = self.task.usage.get_or_insert_default();
        usage.seconds = ((usage.seconds + now.duration_since(since).as_secs_f64().max(0.0)) * 1000.0).round() / 1000.0;
        true
    }

    pub fn new(task: Task) -> Self {
        Self {
            task,
            checkout: None,
            session: None,
            chosen_worker: None,
            requested_base: None,
            is_base_untrusted: false,
            was_told_to_plan: None,
            has_worker_responded: false,
            work_counted_until: None,
            summary: String::new(),
            failed_checks: 0,
            pauses: 0,
            user_spoke_at: None,
            told_of_left_out: None,
            has_owners_changes: false,
            result: None,
            attachments: Vec::new(),
            allowed: Vec::new(),
            denied: Vec::new(),
            refusals: Vec::new(),
            refusals_told: 0,
            first_ended_at: None,
            commit_message: None,
            reviewed: None,
            rounds: Vec::new(),
            merged_change: None,
            landing_outcome: None,
            landed: None,
            pushed: None,
            followers: Vec::new(),
            chain: None,
            spending: Spending::default(),
            reviewing: Reviewing::default(),
            pull_request_fixes: PullRequestFixes::default(),
        }
    }
}

/// A worker's conversation, in the worker's own terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentSession {
    pub id: String,
    pub modes: Vec<String>,
    /// The config option that holds the mode, if that is how it is set.
    pub mode_option: Option<String>,
}

/// A task's place in its repository. It is stored before the branch is made, so a crash cannot orphan one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    pub branch: String,
    /// The commit that the task's changes are measured from.
    pub base: String,
    /// The branch that the owner was on, which the work lands on. `None` if they were on no branch.
    pub base_branch: Option<String>,
    /// The commit that tieline last put on the branch. Any other there is the owner's doing.
    #[serde(default)]
    pub tip: Option<String>,
    /// Whether the task's folder is ready for a worker. Until it is, it is made again from nothing.
    #[serde(default)]
    pub is_ready: bool,
    /// Whether the folder was made in plan mode, and so without its setup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_a_plan: bool,
    /// Set if version 0.1.0 made the folder, as a worktree of the owner's repository, and it has yet to be moved over.
    #[serde(default, rename = "git_dir", skip_serializing_if = "Option::is_none")]
    pub old_git_dir: Option<PathBuf>,
    /// Whether `base` came from the upstream, and was not yet on the owner's own branch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_base_from_upstream: bool,
    /// Set if the task has to move to a newer base before any more is done in its folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebase: Option<Rebase>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rebase {
    /// The task's commit that has landed. Only what came after it moves along. With `None`, all of the task does.
    pub landed: Option<String>,
    /// The new base. For a task that has landed it is what a new task would start from, unless that lacks this commit.
    pub onto: Option<String>,
    /// Whether all that the folder holds has been committed, so that its files may be replaced.
    pub is_folder_saved: bool,
    /// Whether the task follows the earlier tasks of its chain, so that its worker has yet to hear of any conflict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_chain: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuestionRecord {
    pub question: Question,
    /// Whether the worker raised the question as a call that it is blocked on, rather than ending its turn.
    pub blocking: bool,
    /// For a permission prompt, exactly what is to be allowed.
    pub action: Option<String>,
    /// Set for a prompt that can be allowed for the rest of the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<PromptSubject>,
}

impl QuestionRecord {
    pub fn is_for_a_host(&self) -> bool {
        matches!(self.subject, Some(PromptSubject::Host(_)))
    }

    pub fn budget(&self) -> Option<BudgetKind> {
        if let Some(PromptSubject::Budget(kind)) = self.subject { Some(kind) } else { None }
    }
}

/// One thing that a task's worker is to be told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerInput {
    pub id: i64,
    pub task: TaskId,
    pub body: WorkerInputBody,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
    /// The send to confirm when the worker gets this.
    pub send: Option<SendId>,
    pub stage: WorkerInputStage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WorkerInputBody {
    Request {
        text: String,
    },
    Followup {
        text: String,
    },
    Answer {
        question: QuestionId,
        answer: Answer,
    },
    /// What the user said with an answer, where the call that the worker was blocked on had no field for words.
    AddedWords {
        text: String,
    },
    /// Words of tieline's own, such as a failed check.
    Note {
        text: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerInputStage {
    Waiting,
    /// This stage is stored before the input is handed over: after a crash, the worker may or may not have it.
    Sent,
    /// The input was handed over in the middle of a turn. The agent keeps it for its model's next step, and forgets it
    /// if the turn is cut off before that.
    Steered,
    /// The worker has acted on the input.
    Read,
}
