//! A question or a prompt, as a card to answer on.

use maud::{Markup, html};
use tieline_core::{Choice, Name, Question, QuestionKind, Task, text};

use super::{
    frame::{HiddenField, PageContext},
    markdown,
    parts::{file_field, time},
};
use crate::{
    paths::{desktop_path, task_path},
    tasks::{AnswerQuestion, DecidePrompt, supervisors},
};

/// A longer question is answered on a page of its own, since nobody should approve what they have not been shown.
pub(super) const CARD_BYTES: usize = 3000;

/// Renders a question's card. `task` is given where the card is not on its task's page.
pub(super) fn card(
    context: &PageContext,
    machine: &Name,
    question: &Question,
    task: Option<&Task>,
    budget: usize,
) -> Markup {
    let Question { id, options, .. } = question;
    let path = task_path(machine, question.task);
    let shown = text::head(&question.text, budget);
    let is_prompt = question.kind == QuestionKind::Permission;
    let about: [HiddenField; 2] = [("question", id), ("machine", machine)];
    let what = match (is_prompt, &question.landing) {
        (_, Some(_)) => "An app asks to land this",
        _ if supervisors::is_answered_by_typing(question) => "Waits at a prompt",
        _ if question.at_desktop => "Needs you at its desktop",
        (true, _) => "Asks permission",
        (false, _) => "Asks",
    };
    html! {
        article.card.question id={ "question-" (machine) "-" (id) } aria-label={ (question.task) ": " (what) } {
            header {
                span.badge.asks { (what) }
                span.meta { @if task.is_some() { span { (question.task) } span { (machine) } } (time(question.asked)) }
                @if let Some(task) = task { a.title href=(path) { bdi { (text::title(&task.title)) } } }
            }
            @if is_prompt || supervisors::is_answered_by_typing(question) { (verbatim(shown)) } @else {
                (markdown::render(shown))
            }
            @if shown.len() < question.text.len() {
                p { a.button.primary href={ (path) "/events/" (id) } { "Read all of it to answer" } }
            } @else if is_prompt {
                (context.form::<DecidePrompt>(&about, html! {
                    // Enter in a field presses a form's first button, and that must not be Approve.
                    button disabled hidden {}
                    @if question.landing.is_none() {
                        @let words = if supervisors::is_answered_by_typing(question) {
                            "What to type before Enter"
                        } else {
                            "A note for the worker (optional)"
                        };
                        input name="text" aria-label=(words) placeholder=(words) autocomplete="off"
                            autocapitalize="none";
                    }
                    @if question.offers(Choice::ALLOW_FOR_TASK) {
                        label.check {
                            input type="checkbox" name="for_task" value="true"; " The same for the rest of this task"
                        }
                    }
                    div.buttons {
                        button.primary name="allow" value="true" { "Approve" }
                        button name="allow" value="false" { "Deny" }
                        @if question.landing.is_some() { a.button href={ (path) "/review" } { "Review" } }
                    }
                }))
            } @else {
                @if question.at_desktop {
                    p { a.button.primary href=(desktop_path(machine, question.task)) { "Take control" } }
                }
                @if !options.is_empty() {
                    (context.form::<AnswerQuestion>(&about, html! {
                        div.options { @for option in options {
                            button name="choice" value=(option.key) {
                                b {
                                    bdi { (option.label) }
                                    @if option.recommended { " " span.badge.good { "Recommended" } }
                                }
                                @if let Some(detail) = &option.detail { small { bdi { (detail) } } }
                            }
                        } }
                    }))
                }
                @if !question.options_only {
                    @let words = if options.is_empty() { "Your answer" } else { "Or in your own words" };
                    (context.form_with_files::<AnswerQuestion>(&about, html! {
                        div.compose {
                            textarea name="text" rows="1" aria-label=(words) placeholder=(words) required {}
                            button.primary[options.is_empty()] { "Answer" }
                        }
                        (file_field())
                    }))
                }
            }
        }
    }
}

/// Renders a command or an edit, with nothing in it that could hide a part.
fn verbatim(words: &str) -> Markup {
    html! {
        pre { @for line in text::visible(words).split_inclusive('\n') {
            @match line.get(..2) { Some("+ ") => ins { (line) }, Some("- ") => del { (line) }, _ => (line) }
        } }
    }
}
