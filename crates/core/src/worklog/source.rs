//! How the user's words are written in a work ledger: exactly, and then a line that says where they came from.

use jiff::{
    ZonedDateTime,
    tz::{self, TimeZone},
};

use crate::{Answer, Question, Refusal, SendId, json_as_text, text};

/// The language of the source line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_form)]
pub enum SourceLanguage {
    #[default]
    English,
    Korean,
}

json_as_text!(SourceLanguage);

fn not_a_form(text: &str) -> Refusal {
    Refusal::invalid(format!("{} is not a form of the source line", text::quote(text)))
        .with_advice("use english or korean")
}

/// Who sent some words, and when the machine first took them.
pub struct SourceLine<'a> {
    pub form: SourceLanguage,
    pub app: &'a str,
    pub at: ZonedDateTime,
}

impl SourceLine<'_> {
    fn pick<T>(&self, english: T, korean: T) -> T {
        if self.form == SourceLanguage::English { english } else { korean }
    }

    /// `APP via tieline · TIME`. An app names itself, so its name can hold neither an id nor the line's own marks.
    pub fn stamp(&self) -> String {
        let app = text::title(self.app).replace(['·', '_', ':'], " ");
        let korean = self.at.with_time_zone(TimeZone::fixed(tz::offset(9)));
        let time = self.pick(self.at.strftime("%F %R %Z"), korean.strftime("%F %R KST"));
        format!("{app} via tieline · {time}")
    }

    fn line(&self) -> String {
        format!("{}: {}", self.pick("Source", "출처"), self.stamp())
    }

    /// Writes a request. `details` is a line with what else the request named, or empty.
    pub fn request(&self, words: &str, details: &str, id: &SendId) -> String {
        let gap = if details.is_empty() { "" } else { "\n" };
        format!("{words}\n\n{details}{gap}{} · {} {id}", self.line(), self.pick("request", "요청"))
    }

    /// Writes a follow-up. `waiting` is the request that it follows, if that request has no task yet.
    pub fn followup(&self, words: &str, id: &SendId, waiting: Option<&SendId>) -> String {
        let start = waiting.map(|id| self.pick(format!("(follow-up to request {id}) "), format!("(요청 {id} 후속) ")));
        format!("{}{words}\n\n{} · {} {id}", start.unwrap_or_default(), self.line(), self.pick("follow-up", "후속"))
    }

    pub fn decision(&self, question: &Question, answer: &Answer) -> String {
        let Question { id, task, .. } = question;
        let picked = answer.choice.as_ref().map(|choice| {
            format!("choice: {task}|e{id}|{0} / {1}: {0}) {2}", choice.key, self.pick("picked", "선택"), choice.label)
        });
        let words = picked.into_iter().chain(answer.text.clone()).collect::<Vec<_>>().join("\n");
        let late = if question.is_open() {
            ""
        } else {
            self.pick(", which had closed before it came", ", 답이 오기 전에 닫힌 질문")
        };
        let about = self.pick(format!("answer to question #{id}"), format!("질문 #{id} 답"));
        format!("{words}\n\n({about}{late}) {}", self.line())
    }
}

/// Whether the user's words have a line that could pass for one that tieline writes, in either form.
pub fn imitates(words: &str) -> bool {
    words.lines().map(str::trim).any(|line| {
        (["Source: ", "출처: "].iter().any(|mark| line.contains(mark)) && line.contains(" via "))
            || (line.starts_with("choice: ") && line.contains("|e"))
    })
}
