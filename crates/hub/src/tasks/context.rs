//! Outside context: what an inbound hook says about a task that it names.

use serde_json::Value;
use tieline_core::{Name, Order, Reader, Refusal, Scope, SendId, text, worklog::word};
use tieline_store::hub::{Credential, HookRecord};

use crate::{agent_control, operation::Call, state::Hub};

/// Context is a comment or an alert. A longer text would only crowd out a worker's task.
const CONTEXT_BYTES: usize = 16 << 10;

pub(crate) struct OutsideContext {
    task: String,
    machine: Option<String>,
    text: String,
}

impl OutsideContext {
    /// Returns the context of a call that names a task. It does so with `task`: in its address, at the top of its JSON,
    /// or under `data`. The call's `text` is passed on if it has one, and otherwise `kept`, which is the body as the
    /// hub keeps it.
    pub fn named_in(query: Option<&str>, body: &str, kept: &str) -> Option<Self> {
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct HookBody {
            task: Value,
            machine: Value,
            text: Value,
            data: Value,
        }
        let body: HookBody = serde_json::from_str(body).unwrap_or_default();
        let field = |name: &str, top_level: &Value| {
            let in_query =
                url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).find(|(key, _)| key == name);
            // The address is not signed, so it may say where the words go and not what they are.
            in_query
                .filter(|_| name != "text")
                .map(|(_, value)| value.into())
                .or(word(Some(top_level)))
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

    /// Sends the context to its task, under an idempotency `key`.
    pub async fn pass_on(self, hub: &Hub, hook: &HookRecord, key: &str) -> Result<SendId, Refusal> {
        let id = hook.id.clone();
        let name = hook.name.clone();
        let created = jiff::Timestamp::now();
        let sender = Credential { id, account: hook.account, name, scope: Scope::App, hash: String::new(), created };
        agent_control::check(&hub.store, &sender, Reader::Model).await?;
        let call = Call::new(hub, sender, Reader::Person);
        let machine = self.machine.map(|name| name.parse::<Name>()).transpose()?;
        let task = call.task(self.task.parse()?, machine.as_ref()).await?;
        let masked = hub.settings.masker.mask(text::head(&self.text, 3 * CONTEXT_BYTES));
        let order = Order::Context {
            task: task.value.id,
            hook: hook.name.clone(),
            text: text::shorten(&masked, CONTEXT_BYTES).into(),
        };
        Ok(call.enqueue(order, Some(&key.parse()?), Ok(task.machine)).await?.0.receipt.send)
    }
}
