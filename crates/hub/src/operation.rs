//! Operations: everything the hub can be asked to do, each written once.

use std::{sync::LazyLock, time::Duration};

use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
pub use tieline_core::Reader;
use tieline_core::{Name, Refusal, RefusalCode, Scope, limits};
use tieline_store::hub::Credential;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Hub, accounts,
    audit::Deed,
    auth, control,
    events::{hooks, notify},
    http::RequestId,
    mailbox, oauth, tasks,
};

/// `POST` an operation's arguments to this path, a slash and its name.
pub const CALL_PATH: &str = "/v1/call";

/// Implemented by an operation's arguments.
pub trait Operation: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &str;
    const SCOPE: Scope;
    type Output: Serialize + DeserializeOwned + Render + Send;

    fn run(self, call: &Call) -> impl Future<Output = Result<Self::Output, Refusal>> + Send;
}

/// Who is calling, and on which hub.
#[derive(Clone)]
pub struct Call {
    pub(crate) hub: Hub,
    pub(crate) caller: Credential,
    pub(crate) reader: Reader,
    /// Cancelled when the caller hangs up or the hub stops. It ends waits, never writes.
    pub(crate) gone: CancellationToken,
    /// Set when the call may reach only the machines that keep a work ledger: these.
    pub(crate) ledgers: Option<Vec<Name>>,
    pub(crate) request_id: Option<RequestId>,
    pub(crate) first_wait: OnceCell<()>,
}

impl Call {
    pub(crate) fn new(hub: &Hub, caller: Credential, reader: Reader) -> Self {
        let (gone, first_wait) = (hub.stopping.child_token(), OnceCell::new());
        Self { hub: hub.clone(), caller, reader, gone, ledgers: None, request_id: None, first_wait }
    }

    /// Waits for `event`. Returns false if the deadline passes or the caller goes first. A token that was revoked or
    /// replaced meanwhile, or that agent control now shuts out, hears nothing more.
    pub(crate) async fn until(&self, deadline: Instant, event: impl Future<Output = ()>) -> Result<bool, Refusal> {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        let check_standing = || self.hub.check_standing(&self.caller, self.reader);
        // What happened between the call's start and its subscribing woke nobody.
        self.first_wait.get_or_try_init(check_standing).await?;
        if self.gone.run_until_cancelled(timeout_at(deadline, event)).await != Some(Ok(())) {
            return Ok(false);
        }
        check_standing().await.map(|()| true)
    }
}

/// A `wait` argument as a length of time.
pub(crate) fn patience(seconds: Option<f64>) -> Result<Duration, Refusal> {
    Duration::try_from_secs_f64(seconds.map_or(0.0, |seconds| seconds.min(limits::LONGEST_WAIT.as_secs_f64())))
        .map_err(|_| Refusal::invalid("`wait` is a number of seconds, from 0 to 50"))
}

/// A result in words.
pub trait Render {
    fn render(&self, reader: Reader) -> String;

    /// The ids of the attachments that a model is shown with the words.
    fn pictures(&self) -> Vec<String> {
        Vec::new()
    }
}

pub(crate) struct Outcome {
    pub data: Value,
    pub text: String,
    pub pictures: Vec<String>,
}

/// An operation with its types erased, for callers that have its name and JSON.
pub(crate) struct Entry {
    pub name: &'static str,
    pub scope: Scope,
    is_audited: bool,
    is_for_agent_vm: bool,
    is_for_operator: bool,
    run: fn(Call, Map<String, Value>) -> Running,
}

type Running = BoxFuture<'static, Result<Outcome, Refusal>>;

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    vec![
        Entry::of::<tasks::Request>().audited().for_agent_vm(),
        Entry::of::<tasks::Status>().for_agent_vm(),
        Entry::of::<tasks::Followup>().audited().for_agent_vm(),
        Entry::of::<tasks::Questions>().for_agent_vm(),
        Entry::of::<tasks::Answer>().audited().for_agent_vm(),
        Entry::of::<tasks::Decide>().audited(),
        Entry::of::<tasks::Updates>().for_agent_vm(),
        Entry::of::<tasks::Receipts>().for_agent_vm(),
        Entry::of::<tasks::Delivered>().audited(),
        Entry::of::<tasks::Append>().audited(),
        Entry::of::<tasks::Cancel>().audited(),
        Entry::of::<tasks::Check>().audited(),
        Entry::of::<tasks::Discard>().audited(),
        Entry::of::<tasks::AskToLand>().audited(),
        Entry::of::<tasks::Land>().audited(),
        Entry::of::<tasks::Diff>(),
        Entry::of::<tasks::GetAttachment>(),
        Entry::of::<tasks::UseComputer>().audited(),
        Entry::of::<tasks::Machines>(),
        Entry::of::<tasks::Presence>(),
        Entry::of::<oauth::DecideJoin>().audited(),
        Entry::of::<mailbox::tools::Send>().audited(),
        Entry::of::<mailbox::tools::Replies>(),
        Entry::of::<mailbox::tools::Status>(),
        Entry::of::<auth::CreateToken>().audited(),
        Entry::of::<auth::RotateToken>().audited(),
        Entry::of::<auth::ListTokens>(),
        Entry::of::<auth::RevokeToken>().audited(),
        Entry::of::<control::TurnOff>().audited(),
        Entry::of::<control::SetControl>().audited(),
        Entry::of::<control::GetControl>(),
        Entry::of::<oauth::ListApps>(),
        Entry::of::<oauth::Disconnect>().audited(),
        Entry::of::<oauth::GrantComputer>().audited(),
        Entry::of::<hooks::AddHook>().audited(),
        Entry::of::<hooks::ListHooks>(),
        Entry::of::<hooks::RemoveHook>().audited(),
        Entry::of::<notify::AddNotifier>().audited(),
        Entry::of::<notify::TestNotifiers>(),
        Entry::of::<notify::ListNotifiers>(),
        Entry::of::<notify::RemoveNotifier>().audited(),
        Entry::of::<crate::CreateLink>().audited(),
        Entry::of::<crate::pages::session::EndSignIn>().audited(),
        Entry::of::<crate::GetAddress>(),
        Entry::of::<crate::Audit>(),
        Entry::of::<accounts::AddAccount>().audited().for_operator(),
        Entry::of::<accounts::ListAccounts>().for_operator(),
        Entry::of::<accounts::SetAccount>().audited().for_operator(),
        Entry::of::<accounts::SwitchAccount>().audited().for_operator(),
        Entry::of::<accounts::Invite>().audited().for_operator(),
    ]
});

impl Entry {
    fn of<O: Operation>() -> Self {
        let run = |call: Call, arguments| -> BoxFuture<'static, _> {
            Box::pin(async move {
                let operation: O = parse(arguments)?;
                let output = operation.run(&call).await?;
                let text = output.render(Reader::Model);
                Ok(Outcome { pictures: output.pictures(), data: crate::as_data(&output, &text), text })
            })
        };
        Self { name: O::NAME, scope: O::SCOPE, is_audited: false, is_for_agent_vm: false, is_for_operator: false, run }
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        ENTRIES.iter().map(|entry| entry.name)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ENTRIES.iter().find(|entry| entry.name == name)
    }

    /// For one that changes something.
    fn audited(self) -> Self {
        Self { is_audited: true, ..self }
    }

    /// For one that an agent's own computer may call, on the machines that keep a work ledger.
    fn for_agent_vm(self) -> Self {
        Self { is_for_agent_vm: true, ..self }
    }

    /// For one that is about the whole hub.
    fn for_operator(self) -> Self {
        Self { is_for_operator: true, ..self }
    }

    /// Runs the operation to its end, even if this future is dropped.
    pub async fn call(&'static self, asker: &Call, arguments: Map<String, Value>) -> Result<Outcome, Refusal> {
        let call = Call { gone: asker.gone.child_token(), ..asker.clone() };
        let _hang_up = call.gone.clone().drop_guard();
        let running = tokio::spawn(self.run_and_record(call, arguments));
        let result = running.await.unwrap_or_else(|_| Err(Refusal::unavailable("the hub hit a bug; see its log")));
        if let Err(refusal @ Refusal { code: RefusalCode::Unavailable, .. }) = &result {
            tracing::warn!(
                request_id = asker.request_id.as_ref().map(RequestId::as_str),
                "{} was refused: {refusal}",
                self.name
            );
        }
        asker.hub.metrics.count_operation(self.name, result.as_ref().err().map(|refusal| refusal.code));
        result
    }

    async fn run_and_record(&self, call: Call, arguments: Map<String, Value>) -> Result<Outcome, Refusal> {
        let (hub, caller) = (call.hub.clone(), call.caller.clone());
        let deed = self.is_audited.then(|| Deed::of_call(&caller, self.name, &arguments));
        let result = async {
            let is_agent_vm = caller.scope == Scope::AgentVm && self.is_for_agent_vm;
            auth::require(&caller, if is_agent_vm { Scope::AgentVm } else { self.scope })?;
            if self.is_for_operator {
                auth::require_operator(&caller)?;
            }
            hub.check_control(&caller, call.reader).await?;
            (self.run)(if is_agent_vm { call.on_ledgers().await? } else { call }, arguments).await
        };
        let result = result.await;
        if let Some(mut deed) = deed {
            match &result {
                Ok(outcome) => deed.learn(|field| outcome.data.get(field)),
                Err(refusal) => deed.refused = Some(refusal.code),
            }
            hub.audit(&caller, deed).await;
        }
        result
    }
}

/// Models fill in what they mean to leave out. An empty text or key is kept, to be refused by its own rule.
pub(crate) fn parse<T: DeserializeOwned>(mut arguments: Map<String, Value>) -> Result<T, Refusal> {
    arguments.retain(|name, value| !value.is_null() && (value != "" || name == "text" || name == "key"));
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|error| {
        let reason = error.inner().to_string();
        let reason = tieline_core::text::shorten(&reason, 600);
        match error.path().to_string().as_str() {
            "." => Refusal::invalid(reason),
            path => Refusal::invalid(format!("`{}`: {reason}", tieline_core::text::shorten(path, 100))),
        }
    })
}

impl Hub {
    /// Runs an operation for someone who can open the hub's database, and so is its owner, without a server.
    pub async fn call_as_owner<O: Operation>(&self, operation: O) -> Result<O::Output, Refusal> {
        let entry = Entry::named(O::NAME).expect("every operation is listed");
        let arguments = serde_json::from_value(serde_json::json!(operation)).expect("arguments are an object");
        let outcome = entry.call(&Call::new(self, auth::local_owner(), Reader::Person), arguments).await?;
        Ok(serde_json::from_value(outcome.data).expect("a result reads back"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_cut_to_fifty_seconds() {
        let seconds = |wait| patience(Some(wait)).ok().map(|time| time.as_secs_f64());
        assert_eq!(
            [49.5, 50.0, 50.5, 1e300, -1.0].map(seconds),
            [Some(49.5), Some(50.0), Some(50.0), Some(50.0), None]
        );
    }
}
