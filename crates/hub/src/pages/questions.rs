//! A question or a prompt, as a card to answer on.

use maud::{Markup, html};
use tieline_core::{Choice, Name, Order, Question, QuestionKind, Task, text};

use super::{
    frame::{HiddenField, PageContext},
    markdown,
    outbox::{WaitingSends, waiting_notice},
    parts::{file_field, repository, shown_mark, time},
};
use crate::{
    paths::{desktop_path, question_anchor, task_path},
    tasks::{AnswerQuestion, DecidePrompt, supervisors},
};

/// A longer question is answered on a page of its own, since nobody should approve what they have not been shown.
pub(super) const CARD_BYTES: usize = 3000;

/// Renders a question's card. `task` is given where the card is not on its task's page.
pub(super) fn card(
    context: &PageContext,
    waiting: &WaitingSends,
    machine: &Name,
    question: &Question,
    task: Option<&Task>,
    budget: usize,
) -> Markup {
    let id = &question.id;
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
        article.card.question id=(question_anchor(machine, *id)) data-shows=(shown_mark(machine, question.task, id))
            aria-label={ (question.task) ": " (what) } {
            header {
                span.badge.asks { (what) }
                span.meta {
                    @if let Some(task) = task { span { (task.id) } (repository(task)) span { (machine) } }
                    (time(question.asked))
                }
                @if let Some(task) = task { a.title href=(path) { bdi { (text::title(&task.title)) } } }
            }
            @if is_prompt || supervisors::is_answered_by_typing(question) { (verbatim(shown)) } @else {
                (markdown::render(shown))
            }
            @if let Some(send) = waiting.answer_to(machine, *id) {
                (waiting_notice(context, machine, send, &describe_answer(question, &send.order)))
            } @else if shown.len() < question.text.len() {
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
                    p { a.button.primary href={ (desktop_path(machine, question.task)) "#take" } { "Take control" } }
                }
                (context.form_with_files::<AnswerQuestion>(&about, answer_fields(question)))
            }
        }
    }
}

/// The options and the box for words are one form, so that a remark goes along with the option that is tapped.
fn answer_fields(Question { options, options_only, takes_several, .. }: &Question) -> Markup {
    let label = |option: &Choice| {
        html! {
            b { bdi { (option.label) } @if option.recommended { " " span.badge.good { "Recommended" } } }
            @if let Some(detail) = &option.detail { small { bdi { (detail) } } }
        }
    };
    let words = match (options.is_empty(), options_only) {
        (true, _) => "Your answer",
        (false, true) => "A remark to go with your choice",
        (false, false) => "A remark, or your own answer",
    };
    html! {
        @if !options.is_empty() {
            div.options { @for option in options {
                @if *takes_several {
                    label { input type="checkbox" name="choice" value=(option.key); span { (label(option)) } }
                } @else {
                    button name="choice" value=(option.key) { (label(option)) }
                }
            } }
        }
        div.compose {
            textarea name="text" rows="1" aria-label=(words) placeholder=(words) required[options.is_empty()] {}
            @if *takes_several || !options_only { button.primary[*takes_several || options.is_empty()] { "Answer" } }
        }
        (file_field())
    }
}

/// Names an answer that has yet to reach its machine.
fn describe_answer(question: &Question, order: &Order) -> String {
    let picked = match order {
        Order::Answer { reply, .. } => reply.choice.as_ref().and_then(|keys| question.picked_options(keys)),
        _ => None,
    };
    let labels: Vec<_> = picked.into_iter().flatten().map(|option| option.label).collect();
    if labels.is_empty() { "Your answer".into() } else { format!("Your answer, “{}”,", labels.join(", ")) }
}

/// Renders a command or an edit, with nothing in it that could hide a part.
fn verbatim(words: &str) -> Markup {
    html! {
        pre { @for line in text::visible(words).split_inclusive('\n') {
            @match line.get(..2) { Some("+ ") => ins { (line) }, Some("- ") => del { (line) }, _ => (line) }
        } }
    }
}
