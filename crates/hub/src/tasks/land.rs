//! The owner's landing, and `bridge__host_land`, which only asks for one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    LandingApproval, LandingOutcome, Name, Order, QuestionId, Reader, Refusal, RefusalCode, Scope, TaskId,
    TaskOrRequest,
    link::{LandQuery, LandingOutcomeQuery},
};

use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration},
    paths::task_path,
    results::Render,
};

/// The owner's order to land a task. It is not a tool, so no chat can reach it with any token. It is not kept for a
/// machine that is offline.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LandTask {
    pub task: TaskId,
    pub commit: String,
    #[serde(default)]
    pub pull_request: bool,
    /// A commit message to use in place of the worker's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The branch to land on, in place of the one that the task started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<String>,
    pub machine: Option<Name>,
}

impl Operation for LandTask {
    const NAME: &str = "land";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = LandingOutcome;

    async fn run(self, call: &Call) -> Result<LandingOutcome, Refusal> {
        let found = call.task(self.task, self.machine.as_ref()).await?;
        let machine = found.machine;
        let usual_branch = found.value.work.and_then(|work| work.base);
        let into =
            self.into.map(|branch| branch.trim().to_owned()).filter(|branch| Some(branch) != usual_branch.as_ref());
        let offline = || Refusal::unavailable(format!("{machine} is offline, so nothing was landed"));
        let link = call.link(&machine).await?.ok_or_else(offline)?;
        link.query(LandQuery {
            task: self.task,
            landing: LandingApproval {
                commit: self.commit,
                pull_request: self.pull_request,
                message: self.message,
                into,
            },
        })
        .await
    }
}

impl Call {
    /// Says what came of the landing that the owner has just approved. A task that went back to its worker is a
    /// refusal.
    pub(super) async fn landing_outcome(&self, machine: &Name, task: TaskId) -> Result<String, Refusal> {
        let outcome = match self.link(machine).await? {
            Some(link) => link.query(LandingOutcomeQuery { task }).await,
            None => Ok(LandingOutcome::Queued),
        };
        let outcome = match outcome {
            // The machine has the order, whatever has become of its link.
            Err(Refusal { code: RefusalCode::Unavailable, .. }) => LandingOutcome::Queued,
            outcome => outcome?,
        };
        let words = format!("{task} {outcome}");
        if outcome.went_back_to_worker() { Err(Refusal::conflict(words)) } else { Ok(words) }
    }
}

impl Render for LandingOutcome {
    fn render(&self, _: Reader) -> String {
        format!("It {self}.")
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AskToLand {
    /// A completed task's id (T-012).
    pub task: TaskOrRequest,
    /// True to push it and open a pull request. Otherwise it lands on the branch that it started from.
    #[serde(default)]
    pub pull_request: bool,
    /// Only if two machines share this id.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AskedToLand {
    pub task: TaskId,
    /// The prompt that waits for the owner. Null while the machine has yet to hear of this.
    pub question: Option<QuestionId>,
    /// Where the owner can review the work and decide.
    pub link: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Operation for AskToLand {
    const NAME: &str = "host_land";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::AddsOnce;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Ask the owner to land a task",
        "Asks for a completed task to be landed on its branch, or pushed as a pull request, after the tasks that it builds on. This lands nothing: it \
         raises a prompt that only the owner can allow, outside the chat. Give the user the `link`. Asking again \
         raises no second prompt.",
    ));
    type Output = AskedToLand;

    async fn run(self, call: &Call) -> Result<AskedToLand, Refusal> {
        let found = call.task_of(self.task, self.machine.as_ref()).await?;
        let task = found.value.id;
        let machine = found.machine;
        let note =
            call.submit(Order::Land { task, pull_request: self.pull_request }, None, Ok(machine.clone())).await?.note;
        let open = call.hub.store.open_questions(call.caller.account, Some(&machine), Some(task), 0, 10).await?;
        let question = open.iter().find(|open| open.value.landing.is_some()).map(|open| open.value.id);
        Ok(AskedToLand { task, question, link: call.hub.url_of(&task_path(&machine, task)), note })
    }
}

impl Render for AskedToLand {
    fn render(&self, _: Reader) -> String {
        let Self { task, link, .. } = self;
        match (&self.note, self.question) {
            (None, Some(id)) => format!(
                "Nothing has landed yet. The owner decides on {task} at {link}, or with `tieline approve {id}`."
            ),
            (note, _) => note.clone().unwrap_or(format!("The owner has already decided on {task}: {link}")),
        }
    }
}
