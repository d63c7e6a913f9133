//! Takes a task out of the dashboard's inbox, and changes nothing on its machine.

use serde::{Deserialize, Serialize};
use tieline_core::{Name, Refusal, Scope, TaskId};

use crate::{
    operation::{Call, Effect, Operation},
    results::Done,
};

/// This is for a task that cannot be discarded, such as an outside supervisor's.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DismissTask {
    pub task: TaskId,
    pub machine: Option<Name>,
}

impl Operation for DismissTask {
    const NAME: &str = "dismiss";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let machine = call.task(self.task, self.machine.as_ref()).await?.machine;
        call.hub.store.dismiss(call.caller.account, &machine, self.task).await?;
        Ok(Done::new(format!("{} is out of the inbox, and still in Tasks.", self.task)))
    }
}
