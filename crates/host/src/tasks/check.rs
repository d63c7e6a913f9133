//! The end of a worker's turn is only a claim. This commits the work, runs the owner's check, and decides.

use anyhow::Result;
use tieline_core::{CheckRun, Kind, Step, Work};
use tieline_store::ledger::Body;

use super::{prompts, runner::Runner};
use crate::policy::{Mode, Rules};

impl Runner {
    pub(super) async fn check(&mut self, rules: &Rules) -> Result<()> {
        let (host, task) = (&self.host, self.task);
        let mut evidence = host.commit_work(task).await?;
        // A plan changes nothing, so the check would judge only what was there before.
        let only_a_plan = rules.mode() == Mode::Plan && evidence.files.is_empty();
        let mut failure = None;
        if let Some(command) = rules.check().filter(|_| !only_a_plan) {
            host.note(task, Kind::Step, format!("is running the check: {command}")).await?;
            let ran = self.shell(command, "The check", self.sandbox(rules, None).await?, rules).await?;
            host.note_check_leftovers(task).await?;
            evidence.check = Some(CheckRun {
                command: command.into(),
                passed: ran.failure.is_none(),
                output: ran.output,
                base_passed: None,
            });
            failure = ran.failure.map(|failure| (failure, ran.finished));
        }

        let mut entry = host.entry(task).await?;
        if !entry.unread().await?.is_empty() {
            // A follow-up came meanwhile, so the work is not over whatever the check said.
            return Ok(());
        }
        let (Some((failure, finished)), Some(check)) = (failure, &evidence.check) else {
            entry.record.result = Some(evidence.commit.clone());
            let (commit, base) =
                (evidence.commit.clone(), entry.record.checkout.as_ref().and_then(|it| it.base_branch.clone()));
            let landed =
                entry.record.task.work.take().filter(|work| work.commit == commit).and_then(|work| work.landed);
            entry.record.task.work = Some(Work { commit, files: evidence.files.len(), base, landed });
            entry.record.attachments.clear();
            let summary = entry.record.summary.clone();
            let summary =
                if evidence.check.is_some() { summary } else { format!("{summary}\n(unchecked)").trim_start().into() };
            entry.end(Step::Pass, Kind::Completed, summary, |event| event.evidence = Some(evidence)).await?;
            return entry.commit().await;
        };

        entry.record.failed_checks += 1;
        let tries = entry.record.failed_checks;
        // A hang may be the worker's doing, so it hears of one. Each costs the whole time limit, so only of one.
        let retries = if finished { rules.check_retries() } else { rules.check_retries().min(1) };
        if tries <= retries {
            entry.post(Body::Note { text: prompts::check_failed(check, &failure) }, None).await?;
            entry.step(Step::Start)?;
            let words = format!("The check {failure}. It goes back to the worker ({tries} of {retries}).");
            entry.emit_with(Kind::Check, words, |event| event.evidence = Some(evidence)).await?;
        } else {
            let words = format!(
                "The check did not pass in {tries} {}: it {failure}. The work is kept on its branch, and a follow-up on {task} carries on.",
                if tries == 1 { "try" } else { "tries" }
            );
            entry.end(Step::Fail, Kind::Failed, words, |event| event.evidence = Some(evidence)).await?;
        }
        entry.commit().await
    }
}
