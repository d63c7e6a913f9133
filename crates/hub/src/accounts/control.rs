//! Reads and sets agent control. Any app may turn it off, and only the owner may turn it on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{Reader, Refusal, Scope};

use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration},
    results::Render,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TurnControlOff {}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetControl {
    pub on: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetControl {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ControlStatus {
    pub agent_control: bool,
}

impl Operation for TurnControlOff {
    const NAME: &str = "settings_off";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Changes;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Turn agent control off",
        "Turns agent control off, when the user asks for that: no app, this one included, can then send work, read \
         results or get events. Only the owner can turn it on again, outside any chat. Tasks that are running go on, \
         so cancel those first if they should stop.",
    ));
    type Output = ControlStatus;

    async fn run(self, call: &Call) -> Result<ControlStatus, Refusal> {
        SetControl { on: false }.run(call).await
    }
}

impl Operation for SetControl {
    const NAME: &str = "control_set";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = ControlStatus;

    async fn run(self, call: &Call) -> Result<ControlStatus, Refusal> {
        call.hub.store.set_agent_control(call.caller.account, self.on).await?;
        Ok(ControlStatus { agent_control: self.on })
    }
}

impl Operation for GetControl {
    const NAME: &str = "control_get";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Reads;
    type Output = ControlStatus;

    async fn run(self, call: &Call) -> Result<ControlStatus, Refusal> {
        Ok(ControlStatus { agent_control: call.hub.store.agent_control(call.caller.account).await? })
    }
}

impl Render for ControlStatus {
    fn render(&self, _: Reader) -> String {
        if self.agent_control {
            "Agent control is on.".into()
        } else {
            "Agent control is off: no app can send, read or get events. The owner turns it on with `tieline control \
             on`."
                .into()
        }
    }
}
