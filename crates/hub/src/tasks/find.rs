//! Finds the machine that a call is about. Each machine numbers its own tasks, so an id alone may not be enough.

use std::fmt::Display;

use tieline_core::{
    Event, EventKind, Name, Question, QuestionId, Refusal, SendId, SendState, Task, TaskId, TaskOrRequest,
};
use tieline_store::hub::{Machine, Mirrored, SendRecord};

use super::supervisors::MirroredRecord;
use crate::operation::Call;

/// Returns the task with this id on one machine, if the mirror has it.
pub(crate) async fn task_on_machine(call: &Call, machine: &Name, id: TaskId) -> Result<Option<Task>, Refusal> {
    let found = call.hub.store.tasks_by_id(call.caller.account, id).await?;
    Ok(found.into_iter().find(|task| task.machine == *machine).map(|task| task.value))
}

pub(crate) async fn require_task_on_machine(call: &Call, machine: &Name, id: TaskId) -> Result<Task, Refusal> {
    task_on_machine(call, machine, id).await?.ok_or_else(|| Refusal::not_found(format!("{machine} has no task {id}")))
}

impl Call {
    /// Returns the machine with that name, or the account's only machine.
    pub(super) async fn machine(&self, named: Option<&Name>) -> Result<Machine, Refusal> {
        let mut machines = self.hub.store.machines(self.caller.account).await?;
        machines.retain(|machine| self.reaches(&machine.name));
        if self.confined_to.is_some() && (machines.is_empty() || named.is_some_and(|name| !self.reaches(name))) {
            return Err(self.out_of_reach());
        }
        let names = || comma_separated(machines.iter().map(|machine| &machine.name));
        let index = match (named, machines.len()) {
            (_, 0) => {
                return Err(Refusal::not_found("no machine has linked to this hub")
                    .with_advice("run `tieline up` or `tieline agent on` on one"));
            }
            (None, 1) => 0,
            (None, _) => {
                return Err(Refusal::invalid(format!("say which machine, with `machine` (--machine): {}", names())));
            }
            (Some(name), _) => (machines.iter().position(|machine| machine.name == *name)).ok_or_else(|| {
                Refusal::not_found(format!("no machine is named {name}")).with_advice(format!("there is: {}", names()))
            })?,
        };
        Ok(machines.swap_remove(index))
    }

    /// Refuses a filter that names no machine, which would otherwise pass for an empty list.
    pub(super) async fn check_machine(&self, named: Option<&Name>) -> Result<(), Refusal> {
        if named.is_some() {
            self.machine(named).await?;
        }
        Ok(())
    }

    pub(super) async fn task(&self, id: TaskId, machine: Option<&Name>) -> Result<Mirrored<Task>, Refusal> {
        self.pick_one(
            self.hub.store.tasks_by_id(self.caller.account, id).await?,
            machine,
            &format!("task {id}"),
            |refusal| refusal.with_command_or_tool("list the tasks", "tieline host status", "bridge__host_status"),
        )
    }

    pub(super) async fn question(&self, id: QuestionId, machine: Option<&Name>) -> Result<Mirrored<Question>, Refusal> {
        let found = self.hub.store.questions_by_id(self.caller.account, id).await?;
        self.pick_one(found, machine, &format!("question {id}"), |refusal| {
            refusal.with_command_or_tool("list the open ones", "tieline host questions", "bridge__host_questions")
        })
    }

    pub(super) async fn send(&self, id: &SendId) -> Result<SendRecord, Refusal> {
        let send = self.hub.store.send(self.caller.account, id).await?;
        if send.as_ref().is_some_and(|send| !self.reaches(&send.machine)) {
            return Err(self.out_of_reach());
        }
        send.ok_or_else(|| {
            Refusal::not_found(format!("{id} never reached this hub")).with_command_or_tool(
                "list what did",
                "tieline host receipts",
                "bridge__host_receipts",
            )
        })
    }

    /// Returns the machine that a target is on, and the target as a task's id if it has a task by now.
    pub(super) async fn target(
        &self,
        target: TaskOrRequest,
        machine: Option<&Name>,
    ) -> Result<(Name, TaskOrRequest), Refusal> {
        match &target {
            TaskOrRequest::Task(id) => Ok((self.task(*id, machine).await?.machine, target)),
            TaskOrRequest::Request(id) => {
                let SendRecord { machine, receipt, .. } = self.send(id).await?;
                if let Some(refusal) = receipt.refusal {
                    let message = format!("{id} made no task, because it was refused: {}", refusal.message);
                    return Err(Refusal { hint: refusal.hint, ..Refusal::conflict(message) });
                }
                if receipt.state == SendState::Dropped && receipt.task.is_none() {
                    return Err(Refusal::conflict(format!("{id} was cancelled before it had a task"))
                        .with_advice("send a new request"));
                }
                Ok((machine, receipt.task.map_or(target, TaskOrRequest::Task)))
            }
        }
    }

    /// Returns the task that a target is or has become.
    pub(super) async fn task_of(
        &self,
        target: TaskOrRequest,
        machine: Option<&Name>,
    ) -> Result<Mirrored<Task>, Refusal> {
        match self.target(target, machine).await? {
            (machine, TaskOrRequest::Task(id)) => self.task(id, Some(&machine)).await,
            (machine, request) => Err(Refusal::conflict(format!("{request} has no task yet on {machine}"))
                .with_advice("its status says where it stands")),
        }
    }

    /// Picks the one record that the caller means among those that share an id. `add_hint` says what to do if there is
    /// none.
    pub(super) fn pick_one<T: MirroredRecord>(
        &self,
        mut found: Vec<Mirrored<T>>,
        machine: Option<&Name>,
        description: &str,
        add_hint: impl FnOnce(Refusal) -> Refusal,
    ) -> Result<Mirrored<T>, Refusal> {
        found.retain(|record| machine.is_none_or(|name| record.machine == *name));
        if found.extract_if(.., |record| !self.sees(record)).count() > 0 && found.is_empty() {
            return Err(self.out_of_reach());
        }
        if found.len() > 1 {
            let names = comma_separated(found.iter().map(|record| &record.machine));
            return Err(Refusal::invalid(format!("more than one machine has a {description}"))
                .with_advice(format!("say which, with `machine` (--machine): {names}")));
        }
        let location = machine.map(|name| format!(" on {name}")).unwrap_or_default();
        found.pop().ok_or_else(|| add_hint(Refusal::not_found(format!("there is no {description}{location}"))))
    }
}

fn comma_separated(items: impl Iterator<Item = impl Display>) -> String {
    items.take(50).map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Returns the last event with which a task completed, failed or was cancelled.
pub(super) async fn latest_ending(call: &Call, machine: &Name, id: TaskId) -> Result<Option<Mirrored<Event>>, Refusal> {
    Ok(call
        .hub
        .store
        .task_events_before(call.caller.account, (machine, id), &EventKind::ENDINGS, i64::MAX, 1)
        .await?
        .pop())
}
