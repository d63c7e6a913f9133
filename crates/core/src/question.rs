//! Questions, and the rules for answering one.

use std::fmt::Write;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    QuestionId, Refusal, SendId, TaskId,
    lenient::{self, Fallback},
    text::{quote, shorten},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub id: QuestionId,
    pub task: TaskId,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub kind: QuestionKind,
    pub text: String,
    pub options: Vec<Choice>,
    /// Whether the worker can take nothing but one of the options.
    pub options_only: bool,
    /// Whether an answer may pick several of the options.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_several: bool,
    /// Whether an app may say yes to this permission prompt. It may always say no.
    pub app_may_approve: bool,
    pub asked: Timestamp,
    #[serde(rename = "standing", deserialize_with = "lenient::or_fallback")]
    pub status: QuestionStatus,
    /// Set for a question in a supervisor's work log.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "lenient::or_none")]
    pub source: Option<QuestionSource>,
    /// Set for a prompt that asks the owner to land the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landing: Option<crate::LandingApproval>,
    /// Whether it asks for a person at the task's desktop, so that handing control back answers it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_desktop: bool,
}

/// Who asks, which decides where the answer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QuestionSource {
    // A worker that is stopped at a prompt in a pane of that program.
    Herdr,
    Tmux,
    // A worker that wrote its question down.
    Worker,
    // The team that works from the log.
    Devlead,
}

impl QuestionSource {
    pub fn is_pane(self) -> bool {
        matches!(self, Self::Herdr | Self::Tmux)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QuestionKind {
    Question,
    Permission,
}

/// An unknown kind reads as the stricter kind, so that no app is invited to answer what it may not.
impl Fallback for QuestionKind {
    const FALLBACK: Self = Self::Permission;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    /// What to pass as `choice` to pick this option.
    pub key: String,
    pub label: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recommended: bool,
}

impl Choice {
    pub const ALLOW: &str = "allow";
    pub const ALLOW_FOR_TASK: &str = "allow_for_task";
    pub const DENY: &str = "deny";
    pub const DONE: &str = "done";
    pub const DECLINED: &str = "declined";

    /// Makes options keyed A, B, C and on, from labels and details. Each is cut short enough for all to fit in one
    /// result.
    pub fn lettered<'a>(options: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> Vec<Self> {
        let option = |(key, (label, detail)): (char, (&str, Option<&str>))| Self {
            key: key.into(),
            label: shorten(label, 200).into(),
            detail: detail.map(|detail| shorten(detail, 200).into()),
            recommended: false,
        };
        ('A'..='Z').zip(options).map(option).collect()
    }

    /// The options of a prompt that holds for once. "Always" is never offered: lasting rules belong in the policy.
    pub fn permission() -> Vec<Self> {
        [(Self::ALLOW, "Allow once"), (Self::DENY, "Deny")].map(Self::fixed).into()
    }

    /// The options of a worker's own prompt.
    pub fn for_a_call() -> Vec<Self> {
        let mut options = Self::permission();
        options.push(Self::fixed((Self::ALLOW_FOR_TASK, "Allow for this task")));
        options
    }

    /// The options of a prompt for a network host. A program makes many connections, so a host is never allowed just
    /// once.
    pub fn for_a_host() -> Vec<Self> {
        [(Self::ALLOW, "Allow for this task"), (Self::DENY, "Deny")].map(Self::fixed).into()
    }

    pub fn for_a_budget() -> Vec<Self> {
        [(Self::ALLOW, "Allow that much again"), (Self::DENY, "Stop it")].map(Self::fixed).into()
    }

    /// The two ways to hand a desktop back. Their keys are the viewer's own words for them.
    pub fn hand_back() -> Vec<Self> {
        [(Self::DONE, "I've done it"), (Self::DECLINED, "I can't")].map(Self::fixed).into()
    }

    fn fixed((key, label): (&str, &str)) -> Self {
        Self { key: key.into(), label: label.into(), detail: None, recommended: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuestionStatus {
    Open,
    Answered {
        send: SendId,
        choice: Option<String>,
    },
    /// Replaced by a newer question, withdrawn by the worker, or ended with its task.
    Closed,
}

impl Fallback for QuestionStatus {
    const FALLBACK: Self = Self::Closed;
}

/// What someone said in reply to a question, before it is judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: Option<String>,
    pub choice: Option<String>,
    /// The task that the sender believes the question is on.
    pub task: Option<TaskId>,
    /// Set only by the owner's own `approve` and `deny`, never by a tool that a chat can call.
    pub by_owner: bool,
}

/// An accepted reply: an option, words, or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub choice: Option<Choice>,
    /// The options that were picked besides `choice`, for a question that takes several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_choices: Vec<Choice>,
    pub text: Option<String>,
}

impl Answer {
    fn new(choices: impl IntoIterator<Item = Choice>, text: Option<String>) -> Self {
        let mut choices = choices.into_iter();
        Self { choice: choices.next(), more_choices: choices.collect(), text }
    }

    pub fn choices(&self) -> impl Iterator<Item = &Choice> {
        self.choice.iter().chain(&self.more_choices)
    }

    /// Returns the keys of the options that were picked, with commas between them.
    pub fn keys(&self) -> Option<String> {
        self.choice.is_some().then(|| self.choices().map(|choice| choice.key.as_str()).collect::<Vec<_>>().join(","))
    }

    pub fn allows(&self) -> bool {
        self.choice.as_ref().is_some_and(|choice| choice.key == Choice::ALLOW) || self.allows_for_task()
    }

    pub fn allows_for_task(&self) -> bool {
        self.choice.as_ref().is_some_and(|choice| choice.key == Choice::ALLOW_FOR_TASK)
    }

    pub fn denies(&self) -> bool {
        self.choice.as_ref().is_some_and(|choice| choice.key == Choice::DENY)
    }

    /// Returns the answer as one piece of text: the label of each option, then the words.
    pub fn words(&self) -> String {
        self.choices().map(|choice| choice.label.as_str()).chain(self.text.as_deref()).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReplyVerdict {
    Accept(Answer),
    /// The first answer stands.
    AlreadyAnswered,
}

impl Question {
    pub fn is_open(&self) -> bool {
        self.status == QuestionStatus::Open
    }

    pub fn needs_owner(&self) -> bool {
        self.kind == QuestionKind::Permission && !self.app_may_approve
    }

    pub fn offers(&self, key: &str) -> bool {
        self.options.iter().any(|option| option.key == key)
    }

    pub fn is_in_pane(&self) -> bool {
        self.source.is_some_and(QuestionSource::is_pane)
    }

    /// Judges a reply. `current` is the newest open question on the same task.
    pub fn judge(&self, reply: &Reply, current: Option<QuestionId>) -> Result<ReplyVerdict, Refusal> {
        let Self { id, task, .. } = self;
        if let Some(named) = reply.task.filter(|named| named != task) {
            return Err(Refusal::conflict(format!("question {id} is on {task}, not {named}"))
                .with_advice("check which one you meant"));
        }
        match (&self.status, current) {
            (QuestionStatus::Open, _) => {}
            // A decision that comes late is still the user's word, and the team is told that it was late.
            (QuestionStatus::Closed, _) if self.source == Some(QuestionSource::Devlead) => {}
            (QuestionStatus::Answered { .. }, _) => return Ok(ReplyVerdict::AlreadyAnswered),
            (QuestionStatus::Closed, Some(current)) => {
                return Err(Refusal::conflict(format!("question {id} is no longer current"))
                    .with_advice(format!("{task} now waits on question {current}, so read and answer that one")));
            }
            (QuestionStatus::Closed, None) if self.landing.is_some() => {
                let message =
                    format!("question {id} is no longer current: {task} has since landed, changed or been discarded");
                let command = format!("tieline host status {task}");
                return Err(Refusal::conflict(message).with_command_or_tool(
                    "see which",
                    command,
                    "bridge__host_status",
                ));
            }
            (QuestionStatus::Closed, None) => {
                return Err(Refusal::conflict(format!(
                    "question {id} is no longer current and {task} has no open question"
                ))
                .with_advice("send a follow-up instead"));
            }
        }

        if self.is_in_pane() {
            return self.read_for_pane(reply).map(ReplyVerdict::Accept);
        }
        let answer = self.read(reply)?;
        if self.kind == QuestionKind::Permission && answer.allows() && !reply.by_owner && !self.app_may_approve {
            return Err(Refusal::forbidden(format!(
                "an answer is never approval: only the owner can allow this, on the dashboard or by running `tieline approve {id}`. Anyone \
                 may deny it, with the choice \"deny\""
            )));
        }
        Ok(ReplyVerdict::Accept(answer))
    }

    /// There is no telling what a terminal's prompt is for, so whatever is typed there counts as an approval.
    fn read_for_pane(&self, reply: &Reply) -> Result<Answer, Refusal> {
        let text = reply.text.clone().filter(|text| !text.trim().is_empty());
        let decided = |named: &String| {
            Choice::permission().into_iter().find(|option| option.key.eq_ignore_ascii_case(named.trim()))
        };
        let answer = match (&reply.choice, reply.choice.as_ref().and_then(decided)) {
            (Some(_), None) => self.read(reply)?,
            (None, _) if text.is_none() => self.read(reply)?,
            // Words that come with an approval are what is to be typed.
            (_, choice) => Answer::new(choice.filter(|option| option.key == Choice::DENY || text.is_none()), text),
        };
        if answer.denies() || reply.by_owner || self.app_may_approve {
            return Ok(answer);
        }
        let id = self.id;
        Err(Refusal::forbidden(format!(
            "question {id} is a prompt in a terminal, where any answer could approve a tool call, so nothing was typed. \
             Only the owner can answer it, by running `tieline approve {id} WORDS`. Anyone may deny it, with the choice \
             \"deny\""
        )))
    }

    fn read(&self, reply: &Reply) -> Result<Answer, Refusal> {
        let text = reply.text.as_deref().filter(|text| !text.trim().is_empty());
        if let Some(named) = &reply.choice {
            let choices = self
                .picked_options(named)
                .ok_or_else(|| self.refuse_without_option(&format!("has no option {}", quote(named))))?;
            return Ok(Answer::new(choices, text.map(Into::into)));
        }
        let Some(text) = text else {
            return Err(Refusal::invalid("the answer is empty").with_advice("give `text`, `choice` or both"));
        };
        match self.picked_options(text) {
            Some(choices) => Ok(Answer::new(choices, None)),
            None if self.options_only && self.takes_several => {
                Err(self.refuse_without_option("takes only its options"))
            }
            None if self.options_only => Err(self.refuse_without_option("takes only one of its options")),
            None => Ok(Answer::new(None, Some(text.into()))),
        }
    }

    /// Reads the name of one option. If the question takes several, it also reads names with commas between them.
    pub fn picked_options(&self, named: &str) -> Option<Vec<Choice>> {
        let picked: Vec<_> = match self.option(named) {
            Some(only) => vec![only],
            None if self.takes_several => named.split(',').map(|name| self.option(name)).collect::<Option<_>>()?,
            None => return None,
        };
        Some(self.options.iter().filter(|option| picked.contains(option)).cloned().collect())
    }

    fn option(&self, named: &str) -> Option<&Choice> {
        let named = named.trim().trim_end_matches(['.', ')', '!']).to_lowercase();
        let named = match (self.kind, named.as_str()) {
            (QuestionKind::Permission, "yes" | "approve") => Choice::ALLOW,
            (QuestionKind::Permission, "no" | "reject") => Choice::DENY,
            (_, named) => named,
        };
        let by_key = self.options.iter().find(|option| option.key.to_lowercase() == named);
        by_key.or_else(|| self.options.iter().find(|option| option.label.to_lowercase() == named))
    }

    fn refuse_without_option(&self, problem: &str) -> Refusal {
        let mut advice = String::new();
        if self.options.is_empty() {
            advice.push_str("answer it with `text`");
        } else {
            let keys: Vec<_> = self.options.iter().map(|option| option.key.as_str()).collect();
            let _ = write!(advice, "the choices are {}", keys.join(", "));
            advice.push_str(if self.takes_several { ", and several go with commas between them" } else { "" });
        }
        if self.kind == QuestionKind::Permission && !self.app_may_approve {
            let _ = write!(advice, ". Only the owner can allow it, with `tieline approve {}`", self.id);
        }
        Refusal::invalid(format!("question {} {problem}", self.id)).with_advice(advice)
    }
}
