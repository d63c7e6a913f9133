//! Lets a call wait outside `rmcp`, which holds 70 KB for as long as it serves a request.
//!
//! The request goes through it twice: once to be checked and to leave its call here, and once more, when that has ended,
//! to have the result put in the form of the client's protocol version.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use rmcp::model::{CallToolResult, JsonObject};

/// One request's, among its extensions.
#[derive(Clone, Default)]
pub(super) struct Parked(Arc<Mutex<Option<Stage>>>);

enum Stage {
    Waiting(BoxFuture<'static, CallToolResult>),
    Ended(CallToolResult),
}

/// In code mode a tool's own arguments are one level down.
pub(super) fn waits(arguments: &JsonObject) -> bool {
    arguments.contains_key("wait") || arguments.values().any(|inner| inner.get("wait").is_some())
}

impl Parked {
    fn swap(&self, stage: Option<Stage>) -> Option<Stage> {
        std::mem::replace(&mut self.0.lock().expect("no panic under the lock"), stage)
    }

    pub fn leave(&self, call: BoxFuture<'static, CallToolResult>) {
        self.swap(Some(Stage::Waiting(call)));
    }

    pub fn is_waiting(&self) -> bool {
        matches!(*self.0.lock().expect("no panic under the lock"), Some(Stage::Waiting(_)))
    }

    pub async fn finish(&self) {
        if let Some(Stage::Waiting(call)) = self.swap(None) {
            self.swap(Some(Stage::Ended(call.await)));
        }
    }

    pub fn result(&self) -> Option<CallToolResult> {
        if let Some(Stage::Ended(result)) = self.swap(None) { Some(result) } else { None }
    }
}
