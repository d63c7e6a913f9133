//! An event in plain words: the `text` of a tool result, and of an event on the link.

use std::borrow::Cow;

use super::{
    CheckRetry, Event, EventBody, EventKind, PlanStep, PlanStepStatus, SupervisorEntry, ToolCall, ToolCallStatus,
};

impl Event {
    pub fn words(&self) -> Cow<'_, str> {
        match &self.question {
            Some(question) if self.kind() == EventKind::Question => question.text.as_str().into(),
            _ => self.body.words(),
        }
    }
}

impl EventBody {
    pub(super) fn words(&self) -> Cow<'_, str> {
        match self {
            Self::Requested { text, .. }
            | Self::Followup { text, .. }
            | Self::Answered { text, .. }
            | Self::Withdrawn { reason: text }
            | Self::Message { text, .. }
            | Self::Thought { text, .. }
            | Self::Step { text }
            | Self::Progress { text }
            | Self::Notice { text, .. }
            | Self::Check { problem: text, retry: None, .. }
            | Self::Completed { summary: text, caveat: None, .. }
            | Self::Failed { reason: text, .. }
            | Self::Discarded { text }
            | Self::SupervisorEntry(SupervisorEntry { text, .. })
            | Self::Unknown { text, .. } => text.into(),
            Self::Question | Self::Attached { .. } | Self::Cancelled | Self::Reset | Self::Sync => "".into(),
            Self::PullRequestFeedback { said } => format!("From its pull request:\n{said}").into(),
            Self::Context { hook, said } => format!("From the hook {hook}:\n{said}").into(),
            Self::Tool { call: ToolCall { title, exit_code: Some(code), .. } } if *code != 0 => {
                format!("{title} (failed with exit code {code})").into()
            }
            Self::Tool { call } if call.status == ToolCallStatus::Failed => format!("{} (failed)", call.title).into(),
            Self::Tool { call } => call.title.as_str().into(),
            Self::Plan { steps } => steps.iter().map(plan_line).collect::<Vec<_>>().join("\n").into(),
            Self::Check { problem, retry: Some(CheckRetry { number, limit }), detail, .. } => {
                let words = format!("{problem} It goes back to the worker ({number} of {limit}). {detail}");
                words.trim_end().to_owned().into()
            }
            Self::Completed { summary, caveat: Some(caveat), .. } => {
                format!("{summary}\n{caveat}").trim_start().to_owned().into()
            }
            Self::Landing { outcome } => outcome.to_string().into(),
        }
    }
}

fn plan_line(PlanStep { text, status }: &PlanStep) -> String {
    let mark = match status {
        PlanStepStatus::Completed => 'x',
        PlanStepStatus::InProgress => '>',
        PlanStepStatus::Pending => ' ',
    };
    format!("[{mark}] {text}")
}
