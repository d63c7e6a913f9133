//! `bridge__host_questions`: lists the questions that workers are waiting on.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Choice, Name, Question, QuestionId, QuestionKind, QuestionSource, Reader, Refusal, Scope, TaskId, text,
};
use tieline_store::hub::Mirrored;

use super::views::{QuestionText, approval_link, cut_note, desktop_link};
use crate::{
    operation::{Call, Callers, Effect, Operation, ToolDeclaration},
    results::{self, Cursor, PAGE_ROWS, Render},
    state::Hub,
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuestions {
    /// Only this machine's questions.
    pub machine: Option<Name>,
    /// For the next page.
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QuestionList {
    /// Oldest first.
    pub questions: Vec<OpenQuestion>,
    /// Set when there are more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OpenQuestion {
    pub id: QuestionId,
    pub task: TaskId,
    pub machine: Name,
    pub kind: QuestionKind,
    /// For an outside supervisor. herdr or tmux: a prompt in a pane. worker: it wrote the question down. devlead: the
    /// team.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<QuestionSource>,
    pub text: String,
    pub options: Vec<Choice>,
    /// Whether `choice` may have several keys, with commas between them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_several: bool,
    /// Whether only the owner can allow this permission prompt.
    pub needs_owner: bool,
    /// The page where the owner can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approve_at: Option<String>,
    /// Set when the worker needs the user's own hands: where they take control of its desktop. Handing back answers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    #[schemars(with = "String")]
    pub asked: Timestamp,
    /// Whether the text was cut. Status with this id as `event` gives it whole.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

impl OpenQuestion {
    pub(super) fn new(hub: &Hub, mirrored: Mirrored<Question>, budget: usize) -> Self {
        let needs_owner = mirrored.value.needs_owner();
        let takes_several = mirrored.value.takes_several;
        let link = desktop_link(hub, &mirrored.machine, &mirrored.value);
        let approve_at = approval_link(hub, &mirrored.machine, &mirrored.value);
        let Question { id, task, kind, text: whole, options, asked, source, .. } = mirrored.value;
        let text = text::head(&whole, budget).to_owned();
        Self {
            id,
            task,
            machine: mirrored.machine,
            kind,
            source,
            cut: text.len() < whole.len(),
            text,
            options,
            takes_several,
            needs_owner,
            approve_at,
            link,
            asked,
        }
    }

    pub(super) fn render(&self, reader: Reader) -> String {
        let Self { id, kind, needs_owner, source, .. } = *self;
        let asked = QuestionText {
            id,
            task: &self.task.to_string(),
            kind,
            options: &self.options,
            takes_several: self.takes_several,
            needs_owner,
            source,
            link: self.link.as_deref(),
            approve_at: self.approve_at.as_deref(),
        };
        asked.render(&self.text, reader) + &if self.cut { cut_note(id.0, reader) } else { String::new() }
    }
}

impl Operation for ListQuestions {
    const NAME: &str = "host_questions";
    const SCOPE: Scope = Scope::App;
    const CALLERS: Callers = Callers::WithScopeOrConfined;
    const EFFECT: Effect = Effect::Reads;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "List open questions",
        "Lists the questions and permission prompts that workers are waiting on now, with their ids and options. A \
         question waits for as long as it takes. Put each to the user, then call bridge__host_answer.",
    ));
    type Output = QuestionList;

    async fn run(self, call: &Call) -> Result<QuestionList, Refusal> {
        let machine = self.machine.as_ref();
        let after = self.cursor.map_or(0, |cursor| cursor.0);
        call.check_machine(machine).await?;
        let read = |after| call.hub.store.open_questions(call.caller.account, machine, None, after, PAGE_ROWS + 1);
        let rows = call.read_visible(after, read).await?;
        let page = results::fill_page(
            rows.into_iter().map(|row| (row.seq, OpenQuestion::new(&call.hub, row, 8000))),
            PAGE_ROWS,
            0,
        );
        Ok(QuestionList { questions: page.items, cursor: page.next })
    }
}

impl Render for QuestionList {
    fn render(&self, reader: Reader) -> String {
        if self.questions.is_empty() {
            return "No worker is waiting on a question.".into();
        }
        let questions = self.questions.iter().map(|question| question.render(reader));
        results::join_with_warning(self, reader, questions.chain(results::next_page_line(self.cursor, reader)))
    }

    fn has_outside_content(&self) -> bool {
        !self.questions.is_empty()
    }
}
