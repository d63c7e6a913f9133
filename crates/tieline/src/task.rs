//! `tieline task`: the work log, with `host-task`'s commands and JSON.

use std::path::PathBuf;

use anyhow::Result;
use tieline_host::{
    policy::Policy,
    worklog::{Command, DATABASE_VARIABLE, Log},
};

use crate::{Exit, home::Home, terminal};

/// Called through a link of this name, the program is `tieline task`.
pub const PROGRAM: &str = "host-task";

pub async fn run(home: &Home, command: Command) -> Result<Exit> {
    let database = std::env::var_os(DATABASE_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let saved = || Some(Policy::load(&home.layout()).ok()?.supervisor.env.get(DATABASE_VARIABLE)?.into());
    let database = database.or_else(saved);
    match Log::own(&home.host().await?, database.as_deref()).await?.run(command).await {
        Ok(printed) => terminal::print_json(&printed),
        // Callers take the last line as the reason, so it is the reason alone.
        Err(error) => {
            terminal::note(&format!("{error:#}"));
            return Ok(1);
        }
    }
    Ok(0)
}
