//! `tieline task`: the work log, with `host-task`'s commands and JSON.

use std::path::PathBuf;

use anyhow::Result;
use tieline_host::{
    policy::Policy,
    supervisors::worklog::{DATABASE_VARIABLE, WorkLog, WorkLogCommand},
};
use tieline_hub::tasks::GetPresence;

use crate::{ExitCode, home::TielineHome, machine_hub, terminal};

/// Called through a link of this name, the program is `tieline task`.
pub const PROGRAM: &str = "host-task";

pub async fn run(home: &TielineHome, command: WorkLogCommand) -> Result<ExitCode> {
    let database = std::env::var_os(DATABASE_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let saved = || Some(Policy::load(&home.layout()).ok()?.supervisor.env.get(DATABASE_VARIABLE)?.into());
    let database = database.or_else(saved);
    let host = home.host().await?;
    // A host store that was restored from a backup does not know which numbers have been given out since.
    if matches!(command, WorkLogCommand::Create { .. })
        && database.is_none()
        && let Some(presence) = machine_hub::ask_if_reachable(home, GetPresence::default()).await
    {
        host.skip_task_numbers(presence.last_task).await?;
    }
    match WorkLog::own(&host, database.as_deref()).await?.run(command).await {
        Ok(printed) => terminal::print_json(&printed),
        // Callers take the last line as the reason, so it is the reason alone.
        Err(error) => {
            terminal::note(&format!("{error:#}"));
            return Ok(1);
        }
    }
    Ok(0)
}
