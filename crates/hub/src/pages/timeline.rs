//! A task's events as the items of its timeline.

use maud::{Markup, html};
use tieline_core::{
    Choice, Event, EventBody, EventKind, PlanStep, PlanStepStatus, QuestionId, QuestionKind, QuestionStatus,
    SeenToolCalls, SupervisorEntry, ToolCall, limits::TOOL_CALL_DETAIL_BYTES, text,
};

use super::{
    attachments::gallery,
    markdown,
    parts::{check, check_outcome, test_proof, time},
};
use crate::tasks::supervisors;

/// How much of one event the timeline shows.
const EVENT_BYTES: usize = 4000;

/// Returns one item for each event, which is empty where the page says the same elsewhere. `path` is the task's page.
pub(super) fn items(
    newest_first: &[&Event],
    open_questions: &[QuestionId],
    path: &str,
) -> impl Iterator<Item = Markup> {
    let mut calls = SeenToolCalls::default();
    newest_first.iter().enumerate().map(move |(index, event)| {
        let is_shown =
            calls.is_first(event.tool_call()) && !is_redundant(event, &newest_first[..index], open_questions);
        html! { @if is_shown { (item(event, path, EVENT_BYTES)) } }
    })
}

fn is_redundant(event: &Event, later: &[&Event], open_questions: &[QuestionId]) -> bool {
    let mut later_bodies = later.iter().map(|later| &later.body);
    match &event.body {
        // An open question has its card.
        _ if event.kind() == EventKind::Question => open_questions.contains(&QuestionId(event.number())),
        EventBody::Plan { .. } => later_bodies.any(|body| matches!(body, EventBody::Plan { .. })),
        EventBody::Message { text, .. } => {
            later_bodies.any(|body| matches!(body, EventBody::Completed { summary, .. } if summary.starts_with(text)))
        }
        EventBody::Attached { attachment } => {
            let endings = later.iter().filter(|later| later.kind() != EventKind::Check);
            endings.filter_map(|ending| ending.evidence()).any(|evidence| evidence.attachments.contains(attachment))
        }
        // The landing itself says that its prompt was allowed.
        EventBody::Withdrawn { .. } | EventBody::Answered { .. } => event.question.as_ref().is_some_and(|asked| {
            let is_denied =
                matches!(&asked.status, QuestionStatus::Answered { choice: Some(key), .. } if key == Choice::DENY);
            asked.landing.is_some() && !is_denied
        }),
        _ => false,
    }
}

/// Shows one event, with at most `budget` bytes of its words.
pub(super) fn item(event: &Event, path: &str, budget: usize) -> Markup {
    let whole_words = event.words();
    let words = text::head(&whole_words, budget);
    let link_to_rest = html! {
        @if words.len() < whole_words.len() { p { a href={ (path) "/events/" (event.number()) } { "Show all of it" } } }
    };
    let labelled = |class: &str, label: &str, body: Markup| {
        html! {
            li id={ "event-" (event.id) } class=(class) data-stream=[event.stream()] {
                p.meta { b { (label) } (time(event.at)) } (body) (link_to_rest)
            }
        }
    };
    let note = |body: Markup| {
        let is_running = event.tool_call().is_some_and(|call| !call.has_ended());
        html! {
            li id={ "event-" (event.id) } .note .notice[event.kind() == EventKind::Notice] data-stream=[event.stream()]
                data-running[is_running] { (body) }
        }
    };
    let plain = || html! { p.words dir="auto" { (text::plain(words)) } };
    let with_files = || html! { (plain()) (gallery(event.sent_files())) };
    let short = || text::shorten(&text::plain(words), 600).into_owned();
    let checked = html! {
        @if let Some(evidence) = event.evidence() {
            (check_outcome(evidence.file_count(), evidence.check.as_ref(), budget))
            (test_proof(evidence.tests.as_ref()))
            (super::second_opinion::outcome(evidence.second_opinion.as_ref()))
        }
    };
    let attached =
        || gallery(event.evidence().iter().flat_map(|evidence| &evidence.attachments).chain(event.attachment()));
    let is_prompt = event
        .question
        .as_ref()
        .is_some_and(|asked| asked.kind == QuestionKind::Permission || supervisors::is_answered_by_typing(asked));

    match (&event.body, event.kind()) {
        (EventBody::Tool { call }, _) => note(tool_call(call, words)),
        (EventBody::Thought { .. }, _) => note(html! { details { summary { "Thought" } (plain()) (link_to_rest) } }),
        (EventBody::Plan { steps }, _) => labelled("said", "Plan", plan(steps, budget)),
        (EventBody::Completed { summary, .. }, _) => {
            let has_changes = event.evidence().is_some_and(|evidence| !evidence.files.is_empty());
            let body = html! {
                (markdown::render(text::head(summary, budget)))
                (checked)
                (attached())
                @if has_changes { p { a.button.primary href={ (path) "/review" } { "Review the changes" } } }
            };
            labelled("card", "Completed", body)
        }
        (EventBody::SupervisorEntry(SupervisorEntry { reference, .. }), EventKind::Completed) => {
            let body = html! {
                (markdown::render(words))
                @for more in reference.result.iter().chain(&reference.pr) { p.words { (text::shorten(more, budget)) } }
                (check(None, 0))
            };
            labelled("card", "Completed", body)
        }
        (EventBody::SupervisorEntry(_), EventKind::Progress) => labelled("said", "Team", markdown::render(words)),
        (_, EventKind::Completed) => labelled("card", "Completed", markdown::render(words)),
        (_, EventKind::Failed) => labelled("card failed", "Failed", html! { (plain()) (checked) (attached()) }),
        (_, EventKind::Check) => labelled("said", "Check", html! { (plain()) (checked) }),
        (_, EventKind::Attached) => labelled("said", "Attached", attached()),
        (_, EventKind::Requested) => labelled("sent", "Request", with_files()),
        (_, EventKind::Followup) => labelled("sent", "Follow-up", with_files()),
        (_, EventKind::Answered) => {
            let body = html! {
                @if let Some(asked) = &event.question {
                    @let asked = if is_prompt { text::title(&asked.text) } else { markdown::title(&asked.text) };
                    p.quiet { "To: " bdi { (asked) } }
                }
                (with_files())
            };
            labelled("sent", "Answer", body)
        }
        (_, EventKind::Context) => labelled("said", "Outside context", plain()),
        (_, EventKind::Message) => labelled("said", "Worker", markdown::render(words)),
        (_, EventKind::Question) if is_prompt => {
            labelled("said", "Asked permission", html! { pre { (text::visible(words)) } })
        }
        (_, EventKind::Question) => labelled("said", "Asked", markdown::render(words)),
        (_, EventKind::Cancelled) => note(html! { "Cancelled." }),
        (_, EventKind::Withdrawn) => note(html! { "A question closed. " (words) }),
        (EventBody::SupervisorEntry(entry), _) => note(html! { code { (entry.reference.kind) } " " (short()) }),
        _ => note(html! { @if let Some(task) = &event.task { (task.id) " " } (short()) }),
    }
}

/// A call is one line, which opens to what it printed or changed.
fn tool_call(call: &ToolCall, words: &str) -> Markup {
    let title = html! {
        @match call.exit_code {
            Some(code) => {
                code { (text::shorten(&text::plain(&call.title), 300)) } " "
                span.badge.bad[code != 0] { "exit " (code) }
            }
            None => code { (text::shorten(&text::plain(words), 300)) },
        }
    };
    if call.output.is_none() && call.diff.is_none() {
        return title;
    }
    html! {
        details {
            summary { (title) }
            @if let Some(output) = &call.output { pre { (text::plain(text::head(output, TOOL_CALL_DETAIL_BYTES))) } }
            @if let Some(diff) = &call.diff {
                pre { @for line in text::plain(text::head(diff, TOOL_CALL_DETAIL_BYTES)).split_inclusive('\n') {
                    @match line.get(..1) {
                        _ if line.starts_with("diff --git ") => {}
                        Some("+") => ins { (line) },
                        Some("-") => del { (line) },
                        _ => (line),
                    }
                } }
            }
        }
    }
}

fn plan(steps: &[PlanStep], budget: usize) -> Markup {
    let mut spent_bytes = 0;
    let shown = steps.iter().take_while(|step| {
        let has_room = spent_bytes < budget;
        spent_bytes += step.text.len() + 5;
        has_room
    });
    html! {
        ul.plan { @for PlanStep { text: step, status } in shown {
            @let step = text::head(step, budget);
            @match status {
                PlanStepStatus::Completed => li.done { (step) span.unseen { " (done)" } },
                PlanStepStatus::InProgress => li aria-current="step" { (step) },
                PlanStepStatus::Pending => li { (step) },
            }
        } }
    }
}
