//! `tieline host watch`: a task's history, and then each new line as it happens.

use std::time::Duration;

use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};
use tieline_core::{EventKind, Name, Reader, SeenToolCalls, TaskOrRequest, TaskState, ToolCallStatus, limits};
use tieline_hub::{
    Cursor,
    tasks::{GetUpdates, Update},
};

use crate::{
    ExitCode,
    client::{HttpClient, NoAnswer},
    home::TielineHome,
    terminal,
};

pub struct TaskWatcher {
    call: GetUpdates,
    last_message: String,
    calls: SeenToolCalls,
}

impl TaskWatcher {
    pub fn new(task: TaskOrRequest, machine: Option<Name>) -> Self {
        let wait = Some(limits::LONGEST_WAIT.as_secs_f64());
        let call = GetUpdates { cursor: Some(Cursor(0)), wait, kinds: vec!["all".into()], task: Some(task), machine };
        Self { call, last_message: String::new(), calls: SeenToolCalls::default() }
    }

    /// A terminal shows no thoughts, and a tool call only when it begins and if it fails.
    fn is_worth_a_line(&mut self, update: &Update) -> bool {
        let has_failed = update.tool.as_ref().is_some_and(|call| call.status == ToolCallStatus::Failed);
        update.kind != EventKind::Thought && (self.calls.is_first(update.tool.as_ref()) || has_failed)
    }

    /// Waits for updates and prints them. Returns the last update, if there is nothing more to print for now.
    pub async fn show_next(&mut self, client: &HttpClient, json: bool) -> Result<Option<Update>> {
        let list = client.call(&self.call).await?;
        self.call.cursor = Some(list.cursor);
        let mut last = None;
        for mut update in list.updates {
            if json {
                terminal::print_json(&update);
            } else if self.is_worth_a_line(&update) {
                match update.kind {
                    EventKind::Message => self.last_message.clone_from(&update.text),
                    // The summary is the message just above.
                    EventKind::Completed if update.text.starts_with(&self.last_message) => update.text.clear(),
                    _ => {}
                }
                terminal::print(&update.render(Reader::Person));
            }
            last = Some(update);
        }
        Ok(last.filter(|_| !list.more))
    }
}

/// Returns the state in which the task ended, if this update reports its ending.
pub fn ending(update: &Update) -> Option<TaskState> {
    update.state.filter(|state| !state.is_open() && !matches!(update.kind, EventKind::Question | EventKind::Withdrawn))
}

pub async fn follow(home: &TielineHome, task: TaskOrRequest, machine: Option<Name>, json: bool) -> Result<ExitCode> {
    let mut watcher = TaskWatcher::new(task.clone(), machine);
    let mut client = HttpClient::of(home)?;
    let mut has_answered = false;
    loop {
        match watcher.show_next(&client, json).await {
            Ok(last) => {
                has_answered = true;
                if let Some(state) = last.as_ref().and_then(ending) {
                    if state == TaskState::Failed && !json {
                        terminal::note(&format!("To go on: tieline host followup {task} \"WHAT TO DO\""));
                    }
                    return Ok((state != TaskState::Completed).into());
                }
            }
            Err(error) if has_answered && error.is::<NoAnswer>() => {
                terminal::note("Lost the hub. Waiting for it to come back…");
                client = reconnect(home).await?;
            }
            Err(error) => return Err(error),
        }
    }
}

/// Looks the hub up afresh each time, because it may come back on another port.
async fn reconnect(home: &TielineHome) -> Result<HttpClient> {
    let attempt = async || {
        let client = HttpClient::of(home)?;
        client.call(&tieline_hub::tasks::ListQuestions::default()).await.map(|_| client)
    };
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(Duration::from_secs(5));
    attempt.retry(backoff.without_max_times()).when(|error| error.is::<NoAnswer>()).await
}
