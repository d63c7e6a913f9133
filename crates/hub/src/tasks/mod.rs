//! Handing work to machines and hearing back: the `bridge__host_*` tools.

mod answer;

mod attachment;
mod cancel;
mod check;
mod computer;
mod context;

mod diff;
mod discard;
mod dismiss;
mod find;
mod followup;
mod land;
mod machines;

mod questions;
mod race;
mod receipts;
mod repeats;
mod request;
mod sends;
mod sent_files;
mod status;
mod stop;
mod summary;
pub mod supervisors;
mod updates;
mod views;
mod watch;

pub use self::{
    answer::{AnswerQuestion, Answered, DecidePrompt},
    attachment::GetAttachment,
    cancel::CancelTask,
    check::CheckTask,
    diff::GetDiff,
    discard::{DiscardTask, DiscardedTask},
    followup::SendFollowup,
    land::{AskToLand, LandTask},
    machines::{GetPresence, ListMachines, PresenceStatus},
    questions::ListQuestions,
    receipts::ListReceipts,
    request::RequestTask,
    sent_files::{FileReference, SentFiles, UploadFile},
    status::GetStatus,
    stop::StopTask,
    summary::GetSummary,
    updates::GetUpdates,
    views::Update,
    watch::{Transcript, WatchTask},
};
pub(crate) use self::{
    attachment::read_attachment,
    computer::UseComputer,
    context::OutsideContext,
    diff::mask_diff_page,
    dismiss::DismissTask,
    find::{require_task_on_machine, task_on_machine},
    machines::view as machine_view,
    race::{RaceAttempt, race_attempts},
    sent_files::media_type_of,
    summary::{Spending, SummaryGroup, standing_of},
    views::render_evidence,
    watch::read_live_output,
};
