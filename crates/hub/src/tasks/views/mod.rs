//! Events, questions and evidence as callers see them: cut to size, and put into words.

mod current;
mod evidence;
mod question;
mod update;
mod update_text;

pub(crate) use self::evidence::render_evidence;
pub use self::update::Update;
pub(super) use self::{
    current::current_update,
    evidence::{render_opinion, shorten_evidence},
    question::{QuestionText, approval_link, desktop_link},
    update_text::cut_note,
};
