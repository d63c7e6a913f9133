//! Finds the machine that a call is about. Each machine numbers its own tasks, so an id alone may not be enough.

use std::fmt::Display;

use tieline_core::{Name, Question, QuestionId, Refusal, SendId, SendState, Task, TaskId, TaskOrRequest};
use tieline_store::hub::{Machine, Mirrored, SendRecord};

use super::supervisors::confinement::MirroredRecord;
use crate::operation::Call;

impl Call {
    /// The machine with that name, or the only one.
    pub(super) async fn machine(&self, named: Option<&Name>) -> Result<Machine, Refusal> {
        let mut machines = self.hub.store.machines(self.caller.account).await?;
        machines.retain(|machine| self.reaches(&machine.name));
        if self.confined_to.is_some() && (machines.is_empty() || named.is_some_and(|name| !self.reaches(name))) {
            return Err(self.out_of_reach());
        }
        let names = || list(machines.iter().map(|machine| &machine.name));
        let index = match (named, machines.len()) {
            (_, 0) => {
                return Err(Refusal::not_found(
                    "no machine has linked to this hub; run `tieline up` or `tieline agent on` on one",
                ));
            }
            (None, 1) => 0,
            (None, _) => {
                return Err(Refusal::invalid(format!("say which machine, with `machine` (--machine): {}", names())));
            }
            (Some(name), _) => (machines.iter().position(|machine| machine.name == *name))
                .ok_or_else(|| Refusal::not_found(format!("no machine is named {name}; there is: {}", names())))?,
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
        self.only(
            self.hub.store.tasks_by_id(self.caller.account, id).await?,
            machine,
            &format!("task {id}"),
            self.reader.pick("bridge__host_status lists the tasks", "`tieline host status` lists the tasks"),
        )
    }

    pub(super) async fn question(&self, id: QuestionId, machine: Option<&Name>) -> Result<Mirrored<Question>, Refusal> {
        let found = self.hub.store.questions_by_id(self.caller.account, id).await?;
        self.only(
            found,
            machine,
            &format!("question {id}"),
            self.reader
                .pick("bridge__host_questions lists the open ones", "`tieline host questions` lists the open ones"),
        )
    }

    pub(super) async fn send(&self, id: &SendId) -> Result<SendRecord, Refusal> {
        let send = self.hub.store.send(self.caller.account, id).await?;
        if send.as_ref().is_some_and(|send| !self.reaches(&send.machine)) {
            return Err(self.out_of_reach());
        }
        send.ok_or_else(|| Refusal::not_found(format!("{id} never reached this hub; host receipts lists what did")))
    }

    /// The machine that a target is on, and the target as a task id if it has one by now.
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
                    return Err(Refusal::conflict(format!("{id} made no task, because it was refused: {refusal}")));
                }
                if receipt.state == SendState::Dropped && receipt.task.is_none() {
                    return Err(Refusal::conflict(format!(
                        "{id} was cancelled before it had a task; send a new request"
                    )));
                }
                Ok((machine, receipt.task.map_or(target, TaskOrRequest::Task)))
            }
        }
    }

    /// The task that a target is or has become.
    pub(super) async fn task_of(
        &self,
        target: TaskOrRequest,
        machine: Option<&Name>,
    ) -> Result<Mirrored<Task>, Refusal> {
        match self.target(target, machine).await? {
            (machine, TaskOrRequest::Task(id)) => self.task(id, Some(&machine)).await,
            (machine, request) => Err(Refusal::conflict(format!(
                "{request} has no task yet on {machine}; its status says where it stands"
            ))),
        }
    }

    /// The one record among those that share an id.
    pub(super) fn only<T: MirroredRecord>(
        &self,
        mut found: Vec<Mirrored<T>>,
        machine: Option<&Name>,
        what: &str,
        hint: &str,
    ) -> Result<Mirrored<T>, Refusal> {
        found.retain(|record| machine.is_none_or(|name| record.machine == *name));
        if found.extract_if(.., |record| !self.sees(record)).count() > 0 && found.is_empty() {
            return Err(self.out_of_reach());
        }
        if found.len() > 1 {
            let names = list(found.iter().map(|record| &record.machine));
            return Err(Refusal::invalid(format!(
                "more than one machine has a {what}; say which, with `machine` (--machine): {names}"
            )));
        }
        let place = machine.map(|name| format!(" on {name}")).unwrap_or_default();
        found.pop().ok_or_else(|| Refusal::not_found(format!("there is no {what}{place}; {hint}")))
    }
}

fn list(items: impl Iterator<Item = impl Display>) -> String {
    items.take(50).map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
