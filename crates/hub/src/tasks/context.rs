//! Outside context: what an inbound hook says about a task that it names.

use serde_json::Value;
use tieline_core::{Name, Order, Reader, Refusal, Scope, SendId, text, worklog::word};
use tieline_store::hub::{Credential, HookRecord};

use crate::{agent_control, operation::Call, state::Hub};

/// Context is a comment or an alert, and whatever is longer only crowds out a worker's task.
const KEPT_BYTES: usize = 16 << 10;

pub(crate) struct Context {
    task: String,
    machine: Option<String>,
    text: String,
}

impl Context {
    /// A call names a task with `task`: in its address, at the top of its JSON, or under `data`. Its `text` is passed
    /// on if it has one, and otherwise `kept`, the body as the hub keeps it.
    pub fn named_in(query: Option<&str>, body: &str, kept: &str) -> Option<Self> {
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Body {
            task: Value,
            machine: Value,
            text: Value,
            data: Value,
        }
        let body: Body = serde_json::from_str(body).unwrap_or_default();
        let field = |name: &str, top: &Value| {
            let asked = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).find(|(key, _)| key == name);
            // The address is not signed, so it may say where the words go and not what they are.
            asked
                .filter(|_| name != "text")
                .map(|(_, value)| value.into())
                .or(word(Some(top)))
                .or(word(body.data.get(name)))
        };
        // GitHub's deployments have a `task` of another kind.
        let task = field("task", &body.task).filter(|task| task.trim().to_lowercase().starts_with("t-"))?;
        Some(Self {
            task,
            machine: field("machine", &body.machine),
            text: field("text", &body.text).unwrap_or(kept.into()),
        })
    }

    pub async fn pass_on(self, hub: &Hub, hook: &HookRecord, identity: &str) -> Result<SendId, Refusal> {
        let (id, name, created) = (hook.id.clone(), hook.name.clone(), jiff::Timestamp::now());
        let sender = Credential { id, account: hook.account, name, scope: Scope::App, hash: String::new(), created };
        agent_control::check(&hub.store, &sender, Reader::Model).await?;
        let (call, machine) =
            (Call::new(hub, sender, Reader::Person), self.machine.map(|name| name.parse::<Name>()).transpose()?);
        let task = call.task(self.task.parse()?, machine.as_ref()).await?;
        let masked = hub.settings.masker.mask(text::head(&self.text, 3 * KEPT_BYTES));
        let order = Order::Context {
            task: task.value.id,
            hook: hook.name.clone(),
            text: text::shorten(&masked, KEPT_BYTES).into(),
        };
        Ok(call.enqueue(order, Some(&identity.parse()?), Ok(task.machine)).await?.0.receipt.send)
    }
}
