//! Checks the computers that were started by name, or what a first one would need.

use anyhow::{Result, ensure};
use reqwest::Method;
use tieline_host::computer::{
    engine::ContainerEngine,
    named::{NamedComputer, RunsAs, StartRecord},
    program,
};

use super::DoctorReport;
use crate::{
    client::{HttpClient, REQUEST_TIMEOUT},
    computer,
    home::TielineHome,
};

/// Reports on each named computer, and returns whether there are any.
pub async fn check(report: &mut DoctorReport, home: &TielineHome) -> bool {
    let all = NamedComputer::all(&home.layout());
    for (computer, started) in &all {
        if computer.is_running(started).await {
            report.check("desktop", health(computer, started).await)
        } else {
            report.line("note", "desktop", &computer.how_to_start(started))
        }
    }
    if all.is_empty() && cfg!(target_os = "linux") {
        let words = match (program(), ContainerEngine::find(None).await) {
            (Err(error), _) => format!("for `tieline computer up`, {error}"),
            (_, Err(_)) => "`tieline computer up` needs Podman or Docker running, or else --native".into(),
            (_, Ok(ContainerEngine(engine))) => format!("none yet; `tieline computer up` starts one in {engine}"),
        };
        report.line("note", "desktop", &words);
    }
    !all.is_empty()
}

async fn health(
    NamedComputer { name, .. }: &NamedComputer,
    StartRecord { url, runs, .. }: &StartRecord,
) -> Result<String> {
    let client = HttpClient::anonymous(url.clone())?;
    let answer = client.send(client.request(Method::GET, "/health", REQUEST_TIMEOUT)).await;
    ensure!(answer.is_ok(), "{name} runs, and is not healthy; see `tieline computer logs {name}`");
    if let RunsAs::Native { .. } = runs {
        computer::require_browser()?;
    }
    Ok(format!("{name}, at {url}"))
}
