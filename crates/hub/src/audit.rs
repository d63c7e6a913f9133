//! The audit log: who did what, to which task on which machine. It never holds anyone's words.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tieline_core::{AccountId, Name, RefusalCode, TaskOrRequest};
use tieline_store::{HubStore, hub::Credential};

#[derive(Serialize, Deserialize)]
pub struct AuditRecord {
    pub at: Timestamp,
    /// The name of the token or the app that made the call.
    pub who: Name,
    pub what: String,
    pub task: Option<TaskOrRequest>,
    pub machine: Option<Name>,
    /// What else the call was about: a token's name, say, or a callback's host.
    pub about: Option<String>,
    /// How the call was refused, if it was.
    pub refused: Option<RefusalCode>,
}

impl AuditRecord {
    pub(crate) fn new(caller: &Credential, what: &str, about: Option<String>) -> Self {
        Self {
            at: Timestamp::now(),
            who: caller.name.clone(),
            what: what.into(),
            task: None,
            machine: None,
            about,
            refused: None,
        }
    }

    /// Describes a call by its arguments. Only what reads as an id, a name or a switch is kept, so no text can slip in.
    pub(crate) fn of_call(caller: &Credential, operation: &str, arguments: &Map<String, Value>) -> Self {
        let switch = |field: &str| arguments.get(field)?.as_bool().map(|is_on| format!("{field}={is_on}"));
        let name = ["name", "tool"].iter().find_map(|field| Name::deserialize(arguments.get(*field)?).ok());
        let about = [name.map(|name| name.to_string()), switch("on"), switch("allow")];
        let about = about.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let mut record = Self::new(caller, &operation.replacen('_', ".", 1), (!about.is_empty()).then_some(about));
        record.note_subject(|field| arguments.get(field));
        record
    }

    /// Takes the task and the machine from an operation's arguments or its result, where those name them.
    pub(crate) fn note_subject<'a>(&mut self, get_field: impl Fn(&str) -> Option<&'a Value>) {
        self.task = ["task", "request"]
            .into_iter()
            .find_map(|field| TaskOrRequest::deserialize(get_field(field)?).ok())
            .or(self.task.take());
        self.machine = get_field("machine").and_then(|name| Name::deserialize(name).ok()).or(self.machine.take());
    }

    /// Stores the record. What was done stands even if that fails, so the failure only goes to the log.
    pub(crate) async fn save(mut self, store: &HubStore, account: AccountId) {
        if let Some(TaskOrRequest::Task(task)) = &self.task
            && self.machine.is_none()
            && let Ok([only]) = store.tasks_by_id(account, *task).await.as_deref()
        {
            self.machine = Some(only.machine.clone());
        }
        if let Err(error) = store.add_to_audit(account, &self).await {
            tracing::warn!("{} by {} is missing from the audit log: {error}", self.what, self.who);
        }
    }
}
