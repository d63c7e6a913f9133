//! Agent control: one switch that shuts every app out. Any app may turn it off, and only the owner on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{Refusal, Scope};
use tieline_store::hub::Credential;

use crate::{
    Call, Hub, Operation, Reader, Render,
    mcp::{Effect, Tool},
};

/// The owner's token counts as the owner only outside a chat.
fn is_exempt(caller: &Credential, reader: Reader) -> bool {
    matches!(caller.scope, Scope::Owner | Scope::Machine) && reader == Reader::Person
}

fn require(is_let_in: bool) -> Result<(), Refusal> {
    is_let_in.then_some(()).ok_or_else(|| {
        Refusal::forbidden(
            "agent control is off, so nothing was done. Only the owner can turn it on, with `tieline control on`",
        )
    })
}

impl Hub {
    pub(crate) async fn check_control(&self, caller: &Credential, reader: Reader) -> Result<(), Refusal> {
        require(is_exempt(caller, reader) || self.store.agent_control(caller.account).await?)
    }

    /// The same for a caller that signed in a while ago, whose token may since have been revoked.
    pub(crate) async fn check_standing(&self, caller: &Credential, reader: Reader) -> Result<(), Refusal> {
        let revoked = || Refusal::forbidden("this token was revoked; the owner can make another");
        require(self.store.control_if_live(caller).await?.ok_or_else(revoked)? || is_exempt(caller, reader))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TurnOff {}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetControl {
    pub on: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetControl {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Control {
    pub agent_control: bool,
}

impl Tool for TurnOff {
    const TITLE: &str = "Turn agent control off";
    const DESCRIPTION: &str = "\
Turns agent control off, when the user asks for that: no app, this one included, can then send work, read results or get \
events. Only the owner can turn it on again, outside any chat. Tasks that are running go on, so cancel those first if \
they should stop.";
    const EFFECT: Effect = Effect::Stops;
}

impl Operation for TurnOff {
    const NAME: &str = "settings_off";
    const SCOPE: Scope = Scope::App;
    type Output = Control;

    async fn run(self, call: &Call) -> Result<Control, Refusal> {
        SetControl { on: false }.run(call).await
    }
}

impl Operation for SetControl {
    const NAME: &str = "control_set";
    const SCOPE: Scope = Scope::Owner;
    type Output = Control;

    async fn run(self, call: &Call) -> Result<Control, Refusal> {
        call.hub.store.set_agent_control(call.caller.account, self.on).await?;
        Ok(Control { agent_control: self.on })
    }
}

impl Operation for GetControl {
    const NAME: &str = "control_get";
    const SCOPE: Scope = Scope::Owner;
    type Output = Control;

    async fn run(self, call: &Call) -> Result<Control, Refusal> {
        Ok(Control { agent_control: call.hub.store.agent_control(call.caller.account).await? })
    }
}

impl Render for Control {
    fn render(&self, _: Reader) -> String {
        match self.agent_control {
            true => "Agent control is on.".into(),
            false => "Agent control is off: no app can send, read or get events. The owner turns it on with `tieline control on`.".into(),
        }
    }
}
