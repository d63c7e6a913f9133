//! Holds a task while its owner is asked for more of a budget.

use anyhow::Result;

use super::{CLOCK_INTERVAL, Runner};
use crate::tasks::budgets;

impl Runner {
    /// Returns when the question is answered or needs no answer: the limit was raised, the day has ended, or the owner
    /// has allowed more for the day on another task.
    pub(super) async fn wait_for_room_in_budget(&mut self) -> Result<()> {
        // The owner may open the task's folder meanwhile.
        self.folder_lock = None;
        let mut documents = self.host.store.watch_documents()?;
        let mut settings = self.host.store.watch_settings()?;
        loop {
            let limits = self.host.policy()?.limits;
            let mut transaction = self.host.journal.edit(self.task).await?;
            let is_asked = transaction.open_questions().await?.iter().any(|open| open.budget().is_some());
            let must_wait = is_asked
                && !transaction.record.task.stopped
                && budgets::ask_if_spent(&mut transaction, &limits).await?;
            transaction.commit().await?;
            if !must_wait {
                return Ok(());
            }
            tokio::select! {
                () = self.inputs.changed() => {}
                () = documents.changed() => {}
                () = settings.changed() => {}
                () = tokio::time::sleep(CLOCK_INTERVAL) => {}
            }
        }
    }
}
