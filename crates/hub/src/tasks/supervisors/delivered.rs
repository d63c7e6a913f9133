//! `bridge__host_delivered`: records in a work ledger that the user was shown the team's messages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    EventKind, Name, QuestionId, Reader, Refusal, Scope, limits,
    link::{DeliveredQuery, DeliveryNote},
};

use super::confinement::confine;
use crate::{
    credentials::display_name,
    operation::{Call, Effect, Operation, ToolDeclaration},
    results::Render,
};

const EVENTS_LIMIT: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordDelivery {
    /// What the user was shown: the `event` of each progress or notice, and the id of each question. Up to 100.
    #[schemars(extend("items" = { "type": ["string", "integer"] }))]
    pub events: Vec<QuestionId>,
    /// Your own link for the conversation.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// Only if several machines keep a work ledger.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RecordedDelivery {
    pub machine: Name,
    pub receipts: Vec<DeliveryNote>,
    /// The ids that are not the team's messages on that machine, and got no receipt.
    pub unknown: Vec<i64>,
}

impl Operation for RecordDelivery {
    const NAME: &str = "host_delivered";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::AddsOnce;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Record that the user saw the team's messages",
        "For a machine that keeps a work ledger: once you have shown the user the team's messages or questions, this \
         writes a delivery receipt for each in the ledger. It answers nothing and sends nothing. Asking again is \
         safe, so it needs no key.",
    ));
    type Output = RecordedDelivery;

    async fn run(self, call: &Call) -> Result<RecordedDelivery, Refusal> {
        if !(1..=EVENTS_LIMIT).contains(&self.events.len())
            || self.reference.as_ref().is_some_and(|reference| reference.len() > limits::PATH_CHARS)
        {
            return Err(Refusal::invalid(format!(
                "give 1 to {EVENTS_LIMIT} `events`, and a `ref` of at most {} bytes",
                limits::PATH_CHARS
            )));
        }

        let store = &call.hub.store;
        let account = call.caller.account;
        let machine = confine(call).await?.machine(self.machine.as_ref()).await?.name;
        let mut events = Vec::new();
        let mut unknown = Vec::new();
        for id in self.events.into_iter().collect::<std::collections::BTreeSet<_>>() {
            let found_events = store.events_by_id(account, id.0).await?;
            let found_questions = store.questions_by_id(account, id).await?;
            let is_message = |event: &tieline_core::Event| {
                event.work_log_reference().is_some() && matches!(event.kind(), EventKind::Progress | EventKind::Notice)
            };
            let is_teams = found_events.iter().any(|row| row.machine == machine && is_message(&row.value))
                || found_questions.iter().any(|row| row.machine == machine && row.value.source.is_some());
            if is_teams { events.push(id.0) } else { unknown.push(id.0) }
        }
        if events.is_empty() {
            return Ok(RecordedDelivery { machine, receipts: Vec::new(), unknown });
        }
        let offline = || {
            Refusal::unavailable(format!("{machine} is offline, so no receipt was written"))
                .with_advice("ask again later")
        };
        let link = call.link(&machine).await?.ok_or_else(offline)?;
        let query = DeliveredQuery { events, app: display_name(store, &call.caller).await?, reference: self.reference };
        Ok(RecordedDelivery { receipts: link.query(query).await?, machine, unknown })
    }
}

impl Render for RecordedDelivery {
    fn render(&self, _: Reader) -> String {
        let noted = self.receipts.iter().map(|receipt| {
            format!("{} {}", receipt.event, if receipt.repeat { "already had a receipt" } else { "recorded" })
        });
        let unknown =
            self.unknown.iter().map(|id| format!("{id} is not one of the team's messages on {}", self.machine));
        noted.chain(unknown).collect::<Vec<_>>().join("\n")
    }
}
