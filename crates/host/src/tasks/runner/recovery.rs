//! What becomes of a task whose turn went wrong: it pauses, starts a new conversation, or fails.

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use tieline_core::{EventBody, Pause, TaskId, TaskState, TaskTransition, text};

use super::Runner;
use crate::{
    agents::{ModelError, ModelErrorCause, Worker},
    host::Host,
    journal::TaskTransaction,
};

/// The pauses, in seconds, when the provider does not say how long to wait. The last one repeats.
const PAUSE_SECONDS: [i64; 7] = [10, 30, 60, 120, 300, 600, 900];
/// After this many pauses in a row the task fails. With the pauses above, that is about a day.
const MOST_PAUSES: u32 = 100;
/// A weekly limit is the longest that there is. A later time is a misreading, or not worth waiting for in silence.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(8 * 24);
/// A request that overflows this many conversations in a row is too large for the model.
const MOST_FULL_CONTEXTS: u32 = 3;

impl Runner {
    /// Handles a model's error. The worker's input stays unread, so it is given again when the task goes on. An error
    /// fails the task.
    pub(crate) async fn recover(
        &mut self,
        mut transaction: TaskTransaction,
        worker: &Worker,
        model_error: ModelError,
    ) -> Result<()> {
        let ModelError { cause, words, until } = model_error;
        let name = &worker.name;
        if worker.monitor.has_made_progress() {
            transaction.record.pauses = 0;
        }
        let problem = match cause {
            ModelErrorCause::UsageLimit | ModelErrorCause::Unavailable if transaction.record.pauses < MOST_PAUSES => {
                let what =
                    if cause == ModelErrorCause::UsageLimit { "is at its usage limit" } else { "cannot use its model" };
                let reason = format!("the worker {name} {what} ({})", text::title(&self.host.masker.mask(&words)));
                pause(&mut transaction, reason, until).await?;
                None
            }
            ModelErrorCause::ContextFull => {
                transaction.record.session = None;
                self.full_contexts += 1;
                transaction.emit(EventBody::step("has filled its model's context")).await?;
                (self.full_contexts >= MOST_FULL_CONTEXTS).then(|| {
                    format!(
                        "the worker {name} filled its model's context in {MOST_FULL_CONTEXTS} conversations in a row; \
                         ask for a smaller piece of the work. It said: {words}"
                    )
                })
            }
            ModelErrorCause::SignedOut => Some(worker.signed_out()),
            _ => Some(format!("the worker {name} could not finish its turn: {words}")),
        };
        transaction.commit().await?;
        problem.map_or(Ok(()), |problem| bail!(problem))
    }
}

async fn pause(transaction: &mut TaskTransaction, reason: String, told_until: Option<Timestamp>) -> Result<()> {
    // The worker has asked its question, so the answer is the next thing to try the model with.
    if transaction.unread_inputs().await?.is_empty() && !transaction.open_questions().await?.is_empty() {
        return Ok(());
    }
    let earlier_pauses = transaction.record.pauses;
    let pause = Pause { until: end_of_pause(earlier_pauses, told_until, Timestamp::now()), reason };
    let words = format!("{pause}. It then goes on by itself.");
    transaction.record.pauses += 1;
    transaction.record.task.pause = Some(pause);
    transaction.transition(if transaction.record.task.state == TaskState::Running {
        TaskTransition::Interrupt
    } else {
        TaskTransition::Wake
    })?;
    // Apps hear of the first pause, and of a pause with a known end. The tries in between are only in the timeline.
    let is_news = earlier_pauses == 0 || told_until.is_some();
    transaction.emit(if is_news { EventBody::progress(words) } else { EventBody::step(words) }).await
}

fn end_of_pause(earlier_pauses: u32, told_until: Option<Timestamp>, now: Timestamp) -> Timestamp {
    let seconds = PAUSE_SECONDS[(earlier_pauses as usize).min(PAUSE_SECONDS.len() - 1)];
    let backoff_end = now + SignedDuration::from_secs(seconds);
    match told_until.filter(|until| *until > now).map(|until| until.min(now + LONGEST_PAUSE)) {
        Some(until) if earlier_pauses == 0 => until,
        // A provider that keeps naming a short delay is not tried more often for that.
        Some(until) => until.max(backoff_end),
        None => backoff_end,
    }
}

/// Runs a task's runner, and waits until all that it started is gone. A panic fails that task and no other.
pub(crate) async fn contain_panic<T: Send + 'static>(
    host: &Host,
    task: TaskId,
    runner: impl Future<Output = T> + Send + 'static,
) {
    let ended = tokio::spawn(runner).await;
    tokio::join!(host.spawner.wait_for_children(), host.computers.gone_or_driven(task));
    let Some(panic) = ended.err().filter(tokio::task::JoinError::is_panic) else { return };
    let failing = async {
        let mut transaction = host.journal.edit(task).await?;
        let words = format!(
            "tieline itself went wrong, which is a bug worth reporting: {panic}\nThe work is kept, and a follow-up on \
             {task} carries on."
        );
        transaction.end_task(TaskTransition::Fail, EventBody::failed(words, None)).await?;
        transaction.commit().await
    };
    if let Err(error) = failing.await {
        tracing::warn!("{task} could not be marked as failed after a panic: {error:#}");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tieline_store::host::TaskRecord;

    use super::*;
    use crate::layout::Layout;

    #[test]
    fn pauses_grow_and_follow_the_providers_word_within_bounds() {
        let now = Timestamp::UNIX_EPOCH;
        let seconds = |earlier, told: Option<i64>| {
            end_of_pause(earlier, told.map(|told| Timestamp::from_second(told).unwrap()), now).as_second()
        };
        assert_eq!([0, 1, 6, 99].map(|earlier| seconds(earlier, None)), [10, 30, 900, 900]);
        assert_eq!([2, 3600, -5, 1 << 30].map(|told| seconds(0, Some(told))), [2, 3600, 10, 8 * 24 * 3600]);
        assert_eq!(seconds(3, Some(2)), 120);
    }

    #[tokio::test]
    async fn a_panic_fails_its_task() {
        let home = tempfile::tempdir().unwrap();
        let host = Host::open(Layout::new(home.path())).await.unwrap();
        let time = Timestamp::UNIX_EPOCH;
        let task = json!({
            "id": "T-001", "state": "running", "title": "", "request": "hr_0000000000000001", "repo": "/app",
            "project": "app", "priority": "normal", "created": time, "updated": time,
        });
        let record = TaskRecord::new(serde_json::from_value(task).unwrap());
        TaskTransaction::of_new_task(&host.journal, host.store.begin().await.unwrap(), record).commit().await.unwrap();

        contain_panic(&host, TaskId(1), async { panic!("an index is out of range") }).await;
        let ending = host.store.events_after(0, 10).await.unwrap().pop().unwrap();
        assert_eq!(ending.task.as_ref().unwrap().state, TaskState::Failed);
        assert!(ending.words().contains("an index is out of range"), "{ending:?}");
    }
}
