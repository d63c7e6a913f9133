//! Puts a question into words, with how its reader can answer it.

use std::fmt::Write;

use tieline_core::{Choice, Name, Question, QuestionId, QuestionKind, QuestionSource, Reader};

use crate::{
    paths::{desktop_path, task_path},
    results::quoted,
    state::Hub,
    tasks::supervisors,
};

pub(crate) struct QuestionText<'a> {
    pub id: QuestionId,
    pub task: &'a str,
    pub kind: QuestionKind,
    pub options: &'a [Choice],
    pub takes_several: bool,
    pub needs_owner: bool,
    pub source: Option<QuestionSource>,
    pub link: Option<&'a str>,
    pub approve_at: Option<&'a str>,
}

impl QuestionText<'_> {
    pub fn render(&self, text: &str, reader: Reader) -> String {
        let Self { id, task, .. } = self;
        if self.kind == QuestionKind::Permission {
            let words = if supervisors::takes_typed_words(self.source) { " [WORDS TO TYPE]" } else { "" };
            let next = match (reader, self.needs_owner) {
                (Reader::Person, _) if self.options.iter().any(|option| option.key == Choice::ALLOW_FOR_TASK) => {
                    format!("tieline approve {id} [--task], or tieline deny {id}")
                }
                (Reader::Person, _) => format!("tieline approve {id}{words}, or tieline deny {id}"),
                (_, true) => {
                    let page = self.approve_at.map(|link| format!(" ({link})")).unwrap_or_default();
                    format!(
                        "Only the owner can allow this, on the dashboard{page} or by running \
                         `tieline approve {id}{words}`. You may deny it."
                    )
                }
                (_, false) => "Ask the user, then answer with the choice \"allow\" or \"deny\".".into(),
            };
            return format!("{task} asks permission (question {id}){}\n  {next}", quoted(text));
        }
        let mut words = text.trim_end().to_owned();

        for Choice { key, label, detail, .. } in
            self.options.iter().filter(|_| !supervisors::has_options_in_text(self.source))
        {
            let _ = write!(
                words,
                "\n{key}) {label}{}",
                detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
            );
        }
        let several =
            if self.takes_several { "\n  Several options can be picked, as in the choice \"A,B\"." } else { "" };
        let or_pick = self.options.first().map(|first| format!(", or --choice {}", first.key)).unwrap_or_default();
        let next = reader.pick(String::new(), format!("\n  tieline host answer {id} \"…\"{or_pick}"));
        let link = self.link.map(|link| {
            let lead = reader.pick("Give the user this link, where they take", "Take");
            format!("\n  {lead} control of its desktop; handing back answers this: {link}")
        });
        format!("{task} asks (question {id}){}{several}{}{next}", quoted(&words), link.unwrap_or_default())
    }
}

pub(crate) fn desktop_link(hub: &Hub, machine: &Name, question: &Question) -> Option<String> {
    question.at_desktop.then(|| hub.url_of(&desktop_path(machine, question.task)))
}

pub(crate) fn approval_link(hub: &Hub, machine: &Name, question: &Question) -> Option<String> {
    question.needs_owner().then(|| hub.url_of(&task_path(machine, question.task)))
}
