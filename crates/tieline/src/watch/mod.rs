//! `tieline host watch`: a task's history, and then its text as it is written.

mod fold;
mod transcript;

use std::time::Duration;

use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};
use tieline_core::{EventKind, Name, TaskOrRequest, TaskState, limits};
use tieline_hub::tasks::{Update, WatchTask};
use tokio::time::Instant;

use self::transcript::TranscriptPrinter;
use crate::{
    ExitCode,
    client::{HttpClient, NoAnswer},
    home::TielineHome,
    terminal,
};

/// Text that comes faster than this is fetched together, which keeps a watcher far below its token's rate.
const CALL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum WatchFormat {
    Folded,
    Full,
    /// One update on each line, and no live text.
    Json,
}

pub struct TaskWatcher {
    call: WatchTask,
    printer: Option<TranscriptPrinter>,
    next_call: Instant,
}

impl TaskWatcher {
    pub fn new(task: TaskOrRequest, machine: Option<Name>, format: WatchFormat) -> Self {
        let printer = (format != WatchFormat::Json).then(|| TranscriptPrinter::new(format == WatchFormat::Folded));
        Self { call: WatchTask { task, cursor: None, wait: None, machine }, printer, next_call: Instant::now() }
    }

    /// Waits for more of the transcript and prints it. Returns the last update, if there is nothing more to print for now.
    pub async fn show_next(&mut self, client: &HttpClient) -> Result<Option<Update>> {
        tokio::time::sleep_until(self.next_call).await;
        let wait = self.printer.as_ref().and_then(TranscriptPrinter::time_to_newest_line);
        self.call.wait = Some(wait.unwrap_or(limits::LONGEST_WAIT).as_secs_f64());
        let mut transcript = client.call(&self.call).await?;
        self.call.cursor = Some(transcript.cursor);
        if transcript.updates.is_empty() {
            self.next_call = Instant::now() + CALL_INTERVAL;
        }
        match &mut self.printer {
            Some(printer) => terminal::print_part(&printer.render(&mut transcript, std::time::Instant::now())),
            None => {
                for update in &transcript.updates {
                    terminal::print_json(update);
                }
            }
        }
        Ok(transcript.updates.pop().filter(|_| !transcript.more))
    }
}

/// Returns the state in which the task ended, if this update reports its ending.
pub fn ending(update: &Update) -> Option<TaskState> {
    update.state.filter(|state| !state.is_open() && !matches!(update.kind, EventKind::Question | EventKind::Withdrawn))
}

pub async fn follow(
    home: &TielineHome,
    task: TaskOrRequest,
    machine: Option<Name>,
    format: WatchFormat,
) -> Result<ExitCode> {
    let mut watcher = TaskWatcher::new(task.clone(), machine, format);
    let mut client = HttpClient::of(home)?;
    let mut has_answered = false;
    loop {
        match watcher.show_next(&client).await {
            Ok(last) => {
                has_answered = true;
                if let Some(state) = last.as_ref().and_then(ending) {
                    if state == TaskState::Failed && format != WatchFormat::Json {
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
