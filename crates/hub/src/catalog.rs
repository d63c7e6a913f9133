//! Lists every operation, and runs one for a surface: it checks the caller first, and writes the audit record after.

use futures::future::BoxFuture;
use serde_json::{Map, Value, json};
use tieline_core::{Reader, Refusal, RefusalCode, Scope};

use crate::{
    accounts, agent_control,
    audit::AuditRecord,
    auth::{self, oauth},
    credentials::local_owner,
    events::{hooks, notify},
    mailbox,
    operation::{Call, Callers, Effect, Operation, RequestId, ToolDeclaration, parse_arguments},
    results::{Render, as_data},
    reviews,
    state::Hub,
    tasks::{self, supervisors},
};

/// Every operation. Those that are tools come first, in the order in which `tools/list` gives them.
pub(crate) static OPERATIONS: &[CatalogEntry] = &[
    entry::<tasks::RequestTask>(),
    entry::<tasks::GetUpdates>(),
    entry::<tasks::GetStatus>(),
    entry::<tasks::GetSummary>(),
    entry::<tasks::WatchTask>(),
    entry::<tasks::SendFollowup>(),
    entry::<tasks::ListQuestions>(),
    entry::<tasks::AnswerQuestion>(),
    entry::<tasks::ListReceipts>(),
    entry::<supervisors::RecordDelivery>(),
    entry::<tasks::StopTask>(),
    entry::<tasks::CancelTask>(),
    entry::<tasks::GetDiff>(),
    entry::<tasks::GetAttachment>(),
    entry::<tasks::AskToLand>(),
    entry::<tasks::CheckTask>(),
    entry::<tasks::DiscardTask>(),
    entry::<tasks::ListMachines>(),
    entry::<mailbox::tools::SendMessage>(),
    entry::<mailbox::tools::GetReplies>(),
    entry::<mailbox::tools::GetMailboxStatus>(),
    entry::<accounts::TurnControlOff>(),
    entry::<supervisors::AppendToLedger>(),
    entry::<tasks::UploadFile>(),
    entry::<tasks::DecidePrompt>(),
    entry::<tasks::LandTask>(),
    entry::<tasks::DismissTask>(),
    entry::<reviews::SaveComment>(),
    entry::<reviews::RemoveComment>(),
    entry::<reviews::SendReview>(),
    entry::<reviews::MarkSeen>(),
    entry::<tasks::UseComputer>(),
    entry::<tasks::GetPresence>(),
    entry::<auth::CreateToken>(),
    entry::<auth::RotateToken>(),
    entry::<auth::ListTokens>(),
    entry::<auth::RevokeToken>(),
    entry::<auth::CreateLink>(),
    entry::<auth::EndSignIn>(),
    entry::<oauth::DecideJoin>(),
    entry::<hooks::AddHook>(),
    entry::<hooks::ListHooks>(),
    entry::<hooks::RemoveHook>(),
    entry::<notify::AddNotifier>(),
    entry::<notify::TestNotifiers>(),
    entry::<notify::ListNotifiers>(),
    entry::<notify::RemoveNotifier>(),
    entry::<accounts::SetControl>(),
    entry::<accounts::GetControl>(),
    entry::<accounts::ListApps>(),
    entry::<accounts::DisconnectApp>(),
    entry::<accounts::GrantComputer>(),
    entry::<accounts::GetAddress>(),
    entry::<accounts::ReadAuditLog>(),
    entry::<accounts::AddAccount>(),
    entry::<accounts::ListAccounts>(),
    entry::<accounts::SetAccount>(),
    entry::<accounts::SwitchAccount>(),
    entry::<accounts::InviteToAccount>(),
];

/// An operation with its types erased, for the surfaces that have its name and JSON.
#[derive(Clone, Copy)]
pub(crate) struct CatalogEntry {
    pub name: &'static str,
    pub effect: Effect,
    pub tool: Option<ToolDeclaration>,
    pub body_bytes: usize,
    scope: Scope,
    callers: Callers,
    parse_and_run: fn(Call, Map<String, Value>) -> Running<JsonResult>,
}

/// An operation's result with its type erased.
pub(crate) struct JsonResult {
    pub data: Value,
    /// The result as it is worded for a model.
    pub text: String,
    /// See [`Render::pictures`].
    pub pictures: Vec<String>,
}

type Running<T> = BoxFuture<'static, Result<T, Refusal>>;

pub(crate) const fn entry<O: Operation>() -> CatalogEntry {
    CatalogEntry {
        name: O::NAME,
        effect: O::EFFECT,
        tool: O::TOOL,
        body_bytes: O::BODY_BYTES,
        scope: O::SCOPE,
        callers: O::CALLERS,
        parse_and_run: |call, arguments| {
            Box::pin(async move {
                let output = parse_arguments::<O>(arguments)?.run(&call).await?;
                Ok(JsonResult {
                    data: as_data(&output),
                    text: output.render(Reader::Model),
                    pictures: output.pictures(),
                })
            })
        },
    }
}

pub(crate) fn find(name: &str) -> Option<&'static CatalogEntry> {
    OPERATIONS.iter().find(|entry| entry.name == name)
}

/// Runs an operation whose type is known, with the same checks and audit as [`CatalogEntry::run_json`].
pub(crate) async fn run<O: Operation>(call: &Call, operation: O) -> Result<O::Output, Refusal> {
    let entry = entry::<O>();
    let record = entry.audit_record(call, json!(operation).as_object().unwrap_or(&Map::new()));
    let note_result = |record: &mut AuditRecord, output: &O::Output| {
        let data = json!(output);
        record.note_subject(|field| data.get(field));
    };
    entry.run_checked(call, record, note_result, |call| Box::pin(async move { operation.run(&call).await })).await
}

/// Runs an operation without a server, for someone who can open the hub's database and so is its owner.
pub async fn call_as_owner<O: Operation>(hub: &Hub, operation: O) -> Result<O::Output, Refusal> {
    run(&Call::new(hub, local_owner(), Reader::Person), operation).await
}

impl CatalogEntry {
    pub async fn run_json(self, call: &Call, arguments: Map<String, Value>) -> Result<JsonResult, Refusal> {
        let record = self.audit_record(call, &arguments);
        let note_result =
            |record: &mut AuditRecord, result: &JsonResult| record.note_subject(|field| result.data.get(field));
        self.run_checked(call, record, note_result, move |call| (self.parse_and_run)(call, arguments)).await
    }

    /// Returns `None` for an operation that only reads.
    pub fn audit_record(self, call: &Call, arguments: &Map<String, Value>) -> Option<AuditRecord> {
        self.effect.writes().then(|| AuditRecord::of_call(&call.caller, self.name, arguments))
    }

    /// Checks the caller, runs `operation`, and stores `record`. All of that goes on even if this future is dropped.
    async fn run_checked<T: Send + 'static>(
        self,
        outer_call: &Call,
        record: Option<AuditRecord>,
        note_result: fn(&mut AuditRecord, &T),
        operation: impl FnOnce(Call) -> Running<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let call = Call { cancelled: outer_call.cancelled.child_token(), ..outer_call.clone() };
        let _cancel_on_drop = call.cancelled.clone().drop_guard();
        let running: Running<T> = Box::pin(async move {
            let hub = call.hub.clone();
            let caller = call.caller.clone();
            let result = async { operation(self.authorize(call).await?).await }.await;
            if let Some(mut record) = record {
                match &result {
                    Ok(output) => note_result(&mut record, output),
                    Err(refusal) => record.refused = Some(refusal.code),
                }
                hub.audit(&caller, record).await;
            }
            result
        });
        let panicked = |_| Err(Refusal::unavailable("the hub hit a bug").with_advice("see its log"));
        let result = tokio::spawn(running).await.unwrap_or_else(panicked);
        self.log_and_count(outer_call, result.as_ref().err());
        result
    }

    /// Refuses a caller that may not run the operation. Returns the call, confined if its credential is.
    async fn authorize(self, call: Call) -> Result<Call, Refusal> {
        let is_confined = self.callers == Callers::WithScopeOrConfined && supervisors::is_confined(&call.caller);
        if !is_confined {
            auth::require_scope(&call.caller, self.scope)?;
        }
        if self.callers == Callers::Operator {
            auth::require_operator(&call.caller)?;
        }
        agent_control::check(&call.hub.store, &call.caller, call.reader).await?;
        if is_confined { supervisors::confine(&call).await } else { Ok(call) }
    }

    fn log_and_count(self, call: &Call, refusal: Option<&Refusal>) {
        if let Some(refusal @ Refusal { code: RefusalCode::Unavailable, .. }) = refusal {
            let request_id = call.request_id.as_ref().map(RequestId::as_str);
            tracing::warn!(request_id, "{} was refused: {refusal}", self.name);
        }
        call.hub.metrics.count_operation(self.name, refusal.map(|refusal| refusal.code));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_operations_have_the_same_name() {
        let names: std::collections::HashSet<_> = OPERATIONS.iter().map(|entry| entry.name).collect();
        assert_eq!(names.len(), OPERATIONS.len());
    }
}
