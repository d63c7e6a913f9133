//! `tieline agent limits`: how much this machine does at once, how long it waits, and what it may spend.

use std::num::NonZeroUsize;

use anyhow::Result;
use tieline_host::policy::{Budget, Limits, Money, PolicyEditor, Timeout};

use crate::{home::TielineHome, terminal};

#[derive(clap::Args)]
pub struct LimitFlags {
    /// How many tasks are worked on at once; the rest are queued [default: 4]
    #[arg(long, value_name = "N", value_parser = terminal::at_least_one::<NonZeroUsize>)]
    max_workers: Option<NonZeroUsize>,
    /// How many tasks may have a computer at once; the rest wait [default: 4]
    #[arg(long, value_name = "N", value_parser = terminal::at_least_one::<NonZeroUsize>)]
    max_computers: Option<NonZeroUsize>,
    /// How long a worker may take to start [default: 1m]
    #[arg(long, value_name = "TIME")]
    start_timeout: Option<Timeout>,
    /// How long a worker may say nothing during a turn [default: 30m]
    #[arg(long, value_name = "TIME")]
    silence_timeout: Option<Timeout>,
    /// For how many requests a folder is checked out and set up in advance, at most; 0 prepares nothing [default: 4]
    #[arg(long, value_name = "N")]
    ready_folders: Option<usize>,
    /// How many workers wait in those folders, at most; each takes about 250 MB [default: one for each 4 GB of memory, from 1 to 4]
    #[arg(long, value_name = "N")]
    ready_workers: Option<usize>,
    /// For how long after the last work in a repository folders are prepared and workers kept [default: 1h]
    #[arg(long, value_name = "TIME")]
    ready_timeout: Option<Timeout>,
    /// How long a task's agents may work before it pauses and asks you, such as 2h [default: off]
    #[arg(long, value_name = "TIME")]
    task_time: Option<Budget<Timeout>>,
    /// What a task may cost before it pauses and asks you, in US dollars [default: off]
    #[arg(long, value_name = "AMOUNT")]
    task_cost: Option<Budget<Money>>,
    /// What all tasks may cost in a day before they pause and ask you [default: off]
    #[arg(long, value_name = "AMOUNT")]
    daily_cost: Option<Budget<Money>>,
}

impl LimitFlags {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let changed = Limits {
            max_workers: self.max_workers,
            max_computers: self.max_computers,
            start_timeout: self.start_timeout,
            silence_timeout: self.silence_timeout,
            ready_folders: self.ready_folders,
            ready_workers: self.ready_workers,
            ready_timeout: self.ready_timeout,
            task_time: self.task_time,
            task_cost: self.task_cost,
            daily_cost: self.daily_cost,
        };
        let mut editor = PolicyEditor::open(&home.layout()).await?;
        editor.merge(&["limits"], &changed)?;
        let limits = editor.save()?.limits;
        let lines = [
            format!("max-workers {}", limits.max_workers()),
            format!("max-computers {}", limits.max_computers()),
            format!("start-timeout {}", limits.start_timeout()),
            format!("silence-timeout {}", limits.silence_timeout()),
            format!("ready-folders {}", limits.ready_folders()),
            format!("ready-workers {}", limits.ready_workers()),
            format!("ready-timeout {}", limits.ready_timeout()),
            format!("task-time {}", Budget(limits.task_time())),
            format!("task-cost {}", Budget(limits.task_cost().cloned().map(Money))),
            format!("daily-cost {}", Budget(limits.daily_cost().cloned().map(Money))),
        ];
        terminal::print(&lines.join("\n"));
        if changed.task_cost().or(changed.daily_cost()).is_some() {
            terminal::note(
                "A limit on cost counts only what agents report. Codex, Gemini CLI and Qwen Code report none, so set --task-time too.",
            );
        }
        Ok(())
    }
}
