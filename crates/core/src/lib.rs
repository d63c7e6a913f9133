//! What the hub and the host must agree on: ids, states, link messages, limits and masking.
//!
//! Nothing here does I/O or reads the clock, so every rule can be tested with plain values.

pub mod address;
mod attachment;
mod event;
mod id;
mod landing;
pub mod limits;
pub mod link;
pub mod mail;
pub mod mask;
mod question;
mod quota;
pub mod redact;
mod refusal;
mod scope;
mod screen;
pub mod secret;
mod send;
mod task;
pub mod text;
pub mod worklog;

/// The target of the log lines that follow a request, which only JSON logs have by default.
pub const TRAIL: &str = "trail";

pub use attachment::Attachment;
pub use event::{CheckRun, DiffSummary, Event, EventKind, Evidence, WorkLogReference};
pub use id::{AccountId, Name, QuestionId, SendId, TaskId, TaskOrRequest};
pub use landing::{LandingApproval, LandingOutcome, PullRequest, PullRequestState};
pub use question::{Answer, Choice, Question, QuestionKind, QuestionSource, QuestionStatus, Reply, ReplyVerdict};
pub use quota::{Quotas, Retention};
pub use refusal::{Hint, Reader, Refusal, RefusalCode};
pub use scope::Scope;
pub use screen::ScreenSize;
pub use send::{IdempotencyKey, Order, Receipt, SendState, Sender};
pub use task::{CompletedWork, Pause, Priority, Task, TaskState, TaskTransition, Usage};
