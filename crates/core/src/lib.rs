//! What the hub and the host must agree on: ids, states, link messages, limits and masking.
//!
//! Nothing here does I/O or reads the clock, so every rule can be tested with plain values.

pub mod address;
mod attachment;
mod choices;
mod event;
mod evidence;
mod id;
mod landing;
mod lenient;
pub mod limits;
pub mod link;
mod live;
pub mod mail;
pub mod mask;
pub mod mask_stream;
mod question;
mod quota;
pub mod redact;
mod refusal;
mod scope;
mod screen;
mod second_opinion;
pub mod secret;
mod send;
mod task;
pub mod text;
mod usage;
pub mod worklog;

/// The target of the log lines that follow a request, which only JSON logs have by default.
pub const REQUEST_LOG_TARGET: &str = "trail";

pub use attachment::Attachment;
pub use choices::{PermissionMode, WorkerChoices};
pub use event::{
    CheckRetry, CompletionCaveat, Event, EventBody, EventKind, PlanStep, PlanStepStatus, SeenToolCalls,
    SupervisorEntry, ToolCall, ToolCallKind, ToolCallStatus, WorkLogReference,
};
pub use evidence::{CheckRun, DiffSummary, Evidence, TestProof};
pub use id::{AccountId, Name, QuestionId, SendId, TaskId, TaskOrRequest};
pub use landing::{LandedIn, LandingApproval, LandingOutcome, PullRequest, PullRequestState};
pub use live::{LiveKind, LivePage, LivePiece};
pub use question::{Answer, Choice, Question, QuestionKind, QuestionSource, QuestionStatus, Reply, ReplyVerdict};
pub use quota::{Quotas, Retention};
pub use refusal::{Hint, Reader, Refusal, RefusalCode};
pub use scope::Scope;
pub use screen::ScreenSize;
pub use second_opinion::{Finding, RaceComparison, SecondOpinion};
pub use send::{IdempotencyKey, Order, Receipt, SendKind, SendState, Sender, chain_too_long, too_many_files};
pub use task::{Attention, CompletedWork, Pause, Priority, Task, TaskState, TaskTransition};
pub use usage::{Cost, Usage};
