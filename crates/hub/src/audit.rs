//! The audit log: who did what, to which task on which machine. It never holds anyone's words.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tieline_core::{Name, Refusal, RefusalCode, Scope, TaskOrRequest};
use tieline_store::hub::Credential;

use crate::{
    Call, Hub, Operation, Reader, Render,
    results::{self, Cursor, ROWS},
};

#[derive(Serialize, Deserialize)]
pub struct Deed {
    pub at: Timestamp,
    /// The name of a token or an app.
    pub who: Name,
    pub what: String,
    pub task: Option<TaskOrRequest>,
    pub machine: Option<Name>,
    /// What else it was done to: a token's name, say, or a callback's host.
    pub about: Option<String>,
    /// How it was refused, if it was.
    pub refused: Option<RefusalCode>,
}

impl Deed {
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

    /// An operation, by its arguments. Only what reads as an id, a name or a switch is kept, so no text can slip in.
    pub(crate) fn of_call(caller: &Credential, operation: &str, arguments: &Map<String, Value>) -> Self {
        let switch = |field: &str| arguments.get(field)?.as_bool().map(|is_on| format!("{field}={is_on}"));
        let name = ["name", "tool"].iter().find_map(|field| Name::deserialize(arguments.get(*field)?).ok());
        let about = [name.map(|name| name.to_string()), switch("on"), switch("allow")];
        let about = about.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let mut deed = Self::new(caller, &operation.replacen('_', ".", 1), (!about.is_empty()).then_some(about));
        deed.learn(|field| arguments.get(field));
        deed
    }

    pub(crate) fn learn<'a>(&mut self, get: impl Fn(&str) -> Option<&'a Value>) {
        self.task = ["task", "request"]
            .into_iter()
            .find_map(|field| TaskOrRequest::deserialize(get(field)?).ok())
            .or(self.task.take());
        self.machine = get("machine").and_then(|name| Name::deserialize(name).ok()).or(self.machine.take());
    }
}

impl Hub {
    /// What was done stands even if this cannot be stored, so that only goes to the log.
    pub(crate) async fn audit(&self, caller: &Credential, mut deed: Deed) {
        if let (Some(TaskOrRequest::Task(task)), None) = (&deed.task, &deed.machine)
            && let Ok([only]) = self.store.tasks_by_id(caller.account, *task).await.as_deref()
        {
            deed.machine = Some(only.machine.clone());
        }
        if let Err(error) = self.store.add_to_audit(caller.account, &deed).await {
            tracing::warn!("{} by {} is missing from the audit log: {error}", deed.what, deed.who);
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize)]
pub struct Deeds {
    /// Newest first.
    pub entries: Vec<Deed>,
    pub cursor: Option<Cursor>,
}

impl Operation for Audit {
    const NAME: &str = "audit";
    const SCOPE: Scope = Scope::Owner;
    type Output = Deeds;

    async fn run(self, call: &Call) -> Result<Deeds, Refusal> {
        let rows = call.hub.store.audit(call.caller.account, self.cursor.map_or(i64::MAX, |it| it.0), ROWS + 1).await?;
        let page = results::fill(rows, ROWS, 0);
        Ok(Deeds { entries: page.items, cursor: page.next })
    }
}

impl Render for Deeds {
    fn render(&self, reader: Reader) -> String {
        let line = |Deed { at, who, what, task, machine, about, refused }: &Deed| {
            let cells =
                [task.as_ref().map(TaskOrRequest::to_string), machine.as_ref().map(Name::to_string), about.clone()];
            let cells = cells.map(|cell| cell.unwrap_or("-".into())).join("\t");
            format!("{at:.0}\t{who}\t{what}\t{cells}\t{}", if refused.is_some() { "refused" } else { "ok" })
        };
        self.entries.iter().map(line).chain(results::more(self.cursor, reader)).collect::<Vec<_>>().join("\n")
    }
}
