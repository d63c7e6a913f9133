//! Tells the owner where the hub can be reached.

use serde::{Deserialize, Serialize};
use tieline_core::{Reader, Refusal, Scope};

use crate::{
    operation::{Call, Effect, Operation},
    results::Render,
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetAddress {}

#[derive(Serialize, Deserialize)]
pub struct AddressInfo {
    pub public: Option<String>,
    pub instance: String,
}

impl Operation for GetAddress {
    const NAME: &str = "address";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Reads;
    type Output = AddressInfo;

    async fn run(self, call: &Call) -> Result<AddressInfo, Refusal> {
        Ok(AddressInfo { public: call.hub.addresses.public_origin(), instance: call.hub.instance_id() })
    }
}

impl Render for AddressInfo {
    fn render(&self, _: Reader) -> String {
        self.public.clone().unwrap_or_default()
    }
}
