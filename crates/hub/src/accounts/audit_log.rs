//! Reads an account's audit log.

use serde::{Deserialize, Serialize};
use tieline_core::{Name, Reader, Refusal, Scope, TaskOrRequest};

use crate::{
    audit::AuditRecord,
    operation::{Call, Effect, Operation},
    results::{self, Cursor, PAGE_ROWS, Render},
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadAuditLog {
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize)]
pub struct AuditPage {
    /// The records, newest first.
    pub entries: Vec<AuditRecord>,
    pub cursor: Option<Cursor>,
}

impl Operation for ReadAuditLog {
    const NAME: &str = "audit";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Reads;
    type Output = AuditPage;

    async fn run(self, call: &Call) -> Result<AuditPage, Refusal> {
        let rows = call
            .hub
            .store
            .audit(call.caller.account, self.cursor.map_or(i64::MAX, |cursor| cursor.0), PAGE_ROWS + 1)
            .await?;
        let page = results::fill_page(rows, PAGE_ROWS, 0);
        Ok(AuditPage { entries: page.items, cursor: page.next })
    }
}

impl Render for AuditPage {
    fn render(&self, reader: Reader) -> String {
        let line = |AuditRecord { at, who, what, task, machine, about, refused }: &AuditRecord| {
            let cells =
                [task.as_ref().map(TaskOrRequest::to_string), machine.as_ref().map(Name::to_string), about.clone()];
            let cells = cells.map(|cell| cell.unwrap_or("-".into())).join("\t");
            format!("{at:.0}\t{who}\t{what}\t{cells}\t{}", if refused.is_some() { "refused" } else { "ok" })
        };
        self.entries.iter().map(line).chain(results::next_page_line(self.cursor, reader)).collect::<Vec<_>>().join("\n")
    }
}
