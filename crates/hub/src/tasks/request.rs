//! `bridge__host_request`: hands new work to a machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    IdempotencyKey, Name, Order, PermissionMode, Priority, Reader, Refusal, RefusalCode, Scope, SendId, SendState,
    TaskId, TaskOrRequest, TaskState, WorkerChoices, chain_too_long, limits,
};

use super::SentFiles;
use crate::{
    operation::{Call, Callers, Effect, Operation, ToolDeclaration, list_or_commas},
    results::Render,
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestTask {
    /// The work, up to 100,000 characters. The coding agent sees nothing of this chat, so include all it needs to know.
    #[serde(alias = "request")]
    pub text: String,
    /// The repository's name or path, as bridge__machines lists it. Leave it out when only one is allowed. An outside
    /// supervisor gets it as it is.
    pub repo: Option<String>,
    /// A label to group tasks by. With no `repo`, a project named like a repository picks that one.
    pub project: Option<String>,
    /// low, normal (the default), high or urgent. It orders the tasks that wait for a free worker.
    pub priority: Option<Priority>,
    /// Race this many workers on it, 2 to 4, when the user asks for that. Each attempt is a task of its own, and the
    /// last to end comes with every check and diff side by side.
    pub attempts: Option<u8>,
    /// A coding agent from bridge__machines, if the user names one. Several, with commas between, race.
    #[serde(default, deserialize_with = "list_or_commas", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "String")]
    pub worker: Vec<String>,
    /// One of the agent's models. Several race, each with the worker in the same place.
    #[serde(default, deserialize_with = "list_or_commas", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "String")]
    pub model: Vec<String>,
    /// How hard the model thinks, such as low or high.
    pub effort: Option<String>,
    /// plan, edit or auto, up to the repository's own. plan changes nothing, and a follow-up with edit goes ahead.
    pub mode: Option<PermissionMode>,
    /// The branch, commit or pull request (#123) to start from and land on. Set it whenever the user names one: without
    /// it, that is the branch checked out on the machine.
    pub base: Option<String>,
    /// Tasks (T-012) that this builds on. It waits for them, starts from their work, and lands after them.
    #[serde(default, deserialize_with = "list_or_commas", skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// Pictures and files from the user, if this app can pass them.
    #[serde(default, skip_serializing_if = "SentFiles::is_empty")]
    pub files: SentFiles,
    /// Only if there are several machines.
    pub machine: Option<Name>,
    /// Your own id for this send, new each time: up to 100 letters, digits and . _ : @ / + = -. Sending again with the
    /// same key returns the first result and starts nothing.
    pub key: Option<IdempotencyKey>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RequestedTask {
    pub request: SendId,
    /// Null until the machine has taken the request.
    pub task: Option<TaskId>,
    /// For a race: every attempt's task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub race: Vec<TaskId>,
    pub state: TaskState,
    pub machine: Name,
    /// True when this repeats an earlier request, and nothing new was started.
    pub repeat: bool,
    /// The request's entry in the machine's work log, if it keeps one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<i64>,
    /// Why there is no task yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Operation for RequestTask {
    const NAME: &str = "host_request";
    const SCOPE: Scope = Scope::App;
    const CALLERS: Callers = Callers::WithScopeOrConfined;
    const EFFECT: Effect = Effect::Adds;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Hand work to a coding agent",
        "Hands a piece of work to a coding agent on the user's own machine, and returns its task id (T-012) at once. \
         The work goes on in the background, on a git branch of its own; call bridge__host_updates to hear of its \
         questions and its result. For more on a task that exists, use bridge__host_followup. The same words within \
         ten minutes return the task already made, unless that has failed or been cancelled. If the machine is \
         offline, or keeps a work ledger whose team has yet to take the request up, `task` is null: use the `request` \
         id in its place.",
    ));
    type Output = RequestedTask;

    async fn run(self, call: &Call) -> Result<RequestedTask, Refusal> {
        let choices = self.choices()?;
        let Self { text, repo, project, priority, attempts, base, after, files, machine, key, .. } = self;
        let (after, machine) = find_earlier_tasks(call, &after, machine).await?;
        let attempts = attempts.or(Some(choices.len().max(1) as u8)).filter(|count| *count != 1);
        let route = call.machine(machine.as_ref()).await.map(|machine| machine.name);
        let files = files.store(call).await?;
        let order = Order::Request {
            text,
            repo,
            project,
            priority: priority.unwrap_or_default(),
            attempts,
            choices,
            base,
            after,
            files,
        };
        let sent = call.submit(order, key.as_ref(), route).await?;
        let state = match sent.receipt.task {
            Some(id) if sent.repeat => call.task(id, Some(&sent.machine)).await?.value.state,
            None if sent.receipt.state == SendState::Dropped => TaskState::Cancelled,
            _ => TaskState::Queued,
        };
        let race = match sent.receipt.task.filter(|_| attempts.is_some()) {
            Some(id) => call.task(id, Some(&sent.machine)).await?.value.race,
            None => Vec::new(),
        };
        let request = sent.receipt.send;
        let task = sent.receipt.task;
        let event = sent.receipt.event;
        Ok(RequestedTask {
            request,
            task,
            race,
            state,
            machine: sent.machine,
            repeat: sent.repeat,
            event,
            note: sent.note,
        })
    }
}

/// Reads `after`. Returns it with the machine that the request is for, which is that of those tasks.
async fn find_earlier_tasks(
    call: &Call,
    after: &[String],
    mut machine: Option<Name>,
) -> Result<(Vec<TaskOrRequest>, Option<Name>), Refusal> {
    if after.len() > limits::CHAINED_TASKS {
        return Err(chain_too_long());
    }
    let mut earlier = Vec::new();
    for named in after {
        let named: TaskOrRequest = named.parse()?;
        let (found_on, _) =
            call.target(named.clone(), machine.as_ref()).await.map_err(|refusal| match refusal.code {
                RefusalCode::NotFound => Refusal::not_found(format!("`after`: {}", refusal.message)).with_advice(
                    "name only tasks that already exist on the same machine, so that a chain has no cycle",
                ),
                _ => refusal,
            })?;
        if *machine.get_or_insert(found_on.clone()) != found_on {
            return Err(Refusal::invalid(format!("{named} is on {found_on}, and a chain stays on one machine"))
                .with_advice("name tasks of one machine in `after`"));
        }
        earlier.push(named);
    }
    Ok((earlier, machine))
}

impl RequestTask {
    /// Pairs the named workers with the named models. A single one of either goes with each of the other.
    fn choices(&self) -> Result<Vec<WorkerChoices>, Refusal> {
        let count = self.worker.len().max(self.model.len()).max(1);
        if count > usize::from(limits::ATTEMPTS) {
            return Err(Refusal::invalid(format!("a race has at most {} attempts", limits::ATTEMPTS))
                .with_advice("name fewer workers or models"));
        }
        if [&self.worker, &self.model].iter().any(|named| named.len() > 1 && named.len() != count) {
            return Err(Refusal::invalid(format!(
                "{} workers and {} models are named",
                self.worker.len(),
                self.model.len()
            ))
            .with_advice("name a model for each worker, and \"default\" for one that keeps its own"));
        }
        let at = |named: &[String], place: usize| named.get(place).or(named.first()).cloned();
        let choices_at = |place| {
            Ok(WorkerChoices {
                worker: at(&self.worker, place).map(|name| name.parse()).transpose()?,
                model: at(&self.model, place).filter(|model| !model.eq_ignore_ascii_case("default")),
                effort: self.effort.clone(),
                mode: self.mode,
            })
        };
        let choices = (0..count).map(choices_at).collect::<Result<Vec<_>, Refusal>>()?;
        Ok(if count == 1 && choices[0].is_empty() { Vec::new() } else { choices })
    }
}

impl Render for RequestedTask {
    fn render(&self, reader: Reader) -> String {
        let Self { request, state, machine, .. } = self;
        let Some(task) = self.task else {
            let again = if self.repeat { "This repeats an earlier request, so nothing new was sent. " } else { "" };
            return format!("{request}\n{again}{}", self.note.as_deref().unwrap_or_default());
        };
        let what = match (self.repeat, state.is_open()) {
            (false, _) if !self.race.is_empty() => {
                let all: Vec<_> = self.race.iter().map(TaskId::to_string).collect();
                format!("Queued on {machine}, as a race of {}.", all.join(", "))
            }
            (false, _) => format!("Queued on {machine}."),
            (true, true) => {
                format!("This repeats an earlier request, so nothing new was started. The task is {state}.")
            }
            (true, false) => {
                return format!(
                    "{task}\nThis repeats an earlier request, so nothing new was started. Its task is already {state}; \
                     a follow-up on {task} sets it going again."
                );
            }
        };
        let next = reader.pick(
            "Call bridge__host_updates with `wait` to hear back.".into(),
            format!("Follow it with: tieline host watch {task}"),
        );
        format!("{task}\n{what} {next}")
    }
}
