//! Lets a call wait outside `rmcp`, which holds 70 KB for as long as it serves a request.
//!
//! The request goes through `rmcp` twice. The first time it is checked, and parks its call here. The second time, when
//! that call has ended, the result is put in the form of the client's protocol version.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use rmcp::model::{CallToolResult, JsonObject};

/// The call of one request, which travels among that request's extensions.
#[derive(Clone, Default)]
pub(super) struct ParkedCall(Arc<Mutex<Option<ParkedStage>>>);

enum ParkedStage {
    Waiting(BoxFuture<'static, CallToolResult>),
    Ended(CallToolResult),
}

/// Whether a call has a `wait` argument. In code mode a tool's own arguments are one level down.
pub(super) fn may_wait(arguments: &JsonObject) -> bool {
    arguments.contains_key("wait") || arguments.values().any(|inner| inner.get("wait").is_some())
}

impl ParkedCall {
    fn swap(&self, stage: Option<ParkedStage>) -> Option<ParkedStage> {
        std::mem::replace(&mut self.0.lock().expect("no panic under the lock"), stage)
    }

    pub fn park(&self, call: BoxFuture<'static, CallToolResult>) {
        self.swap(Some(ParkedStage::Waiting(call)));
    }

    pub fn is_waiting(&self) -> bool {
        matches!(*self.0.lock().expect("no panic under the lock"), Some(ParkedStage::Waiting(_)))
    }

    pub async fn finish(&self) {
        if let Some(ParkedStage::Waiting(call)) = self.swap(None) {
            self.swap(Some(ParkedStage::Ended(call.await)));
        }
    }

    pub fn result(&self) -> Option<CallToolResult> {
        if let Some(ParkedStage::Ended(result)) = self.swap(None) { Some(result) } else { None }
    }
}
