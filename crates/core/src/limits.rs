//! The limits that callers can meet. `docs/reference/limits.md` lists them for users.

use std::time::Duration;

/// The length of a request, follow-up, answer or question.
pub const TEXT_CHARS: usize = 100_000;
pub const LABEL_CHARS: usize = 200;
pub const PATH_CHARS: usize = 4096;
pub const KEY_CHARS: usize = 100;
pub const COMMIT_MESSAGE_BYTES: usize = 16_000;
/// A question can have one option for each letter from A to Z.
pub const OPTIONS: usize = 26;

/// An HTTP body: room for the longest text with every character written as a pair of `\u` escapes.
pub const BODY_BYTES: usize = 2 << 20;

/// One tool result, as JSON. A result goes out twice, as text and as data, and dense scripts cost about a token for
/// every two bytes, so this keeps the whole under 25,000 tokens.
pub const RESULT_BYTES: usize = 24_000;
pub const DIFF_BYTES: usize = 32 << 20;
/// Each text of an event, and its list of files, as JSON.
pub const EVENT_TEXT_BYTES: usize = 1 << 20;
/// The output and the diff that are kept of one tool call, each.
pub const TOOL_CALL_DETAIL_BYTES: usize = 8 << 10;

/// How many files one task may change.
pub const CHANGED_FILES: usize = 50_000;
/// The size of one file that a task adds or changes, unless Git LFS holds it. GitHub refuses a larger file too.
pub const FILE_BYTES: u64 = 100 << 20;
/// The size of all that one task adds or changes.
pub const CHANGED_BYTES: u64 = 2 << 30;

pub const ATTACHMENT_BYTES: usize = 10 << 20;
/// How many attachments one completion of a task may have.
pub const ATTACHMENTS: usize = 20;
/// The size of one file that comes with a request, a follow-up or an answer. A phone's photograph is well under it.
pub const SENT_FILE_BYTES: usize = 25 << 20;
/// How many files one message may have.
pub const SENT_FILES: usize = 10;
/// The size of all the files of one message.
pub const SENT_FILES_BYTES: usize = 100 << 20;
/// How many workers may race on one request.
pub const ATTEMPTS: u8 = 4;

/// How many tasks that have yet to land one task may build on.
pub const CHAINED_TASKS: usize = 50;

pub const KEY_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
pub const SAME_WORDS_WINDOW: Duration = Duration::from_secs(10 * 60);
/// How long a discarded task can be brought back, and a landed task keeps its worker's conversation.
pub const KEPT_AFTER_REVIEW: Duration = Duration::from_hours(30 * 24);
/// The longest that a call waits. MCP clients commonly give a tool a minute.
pub const LONGEST_WAIT: Duration = Duration::from_secs(50);

/// A linked machine confirms a send in milliseconds. After this long its sender is told that it is queued.
pub const CONFIRMATION: Duration = Duration::from_secs(10);
