//! The `state` tool, which covers the lease, asking a person, saved logins, workspaces and snapshots.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{ComputerCall, LONGEST_WAIT, data, seconds, text};
use crate::{browser::logins, files, jobs, lease::PersonRequest, process, snapshots, workspace};

pub const DESCRIPTION: &str = "\
`guide` says how to use this computer, and `info` what it is, with the names of the owner's secrets. `login_save` \
keeps the browser's cookies and the open sites' storage under a `name`, and `login_load` brings them back. `control` \
keeps other holders from changing anything for a `duration`, and `release` ends that. `ask_person` shows `text` in \
the viewer, such as a sign-in to finish, and waits until a person hands back; while its `state` is `waiting`, go on \
with `wait_person`. `prepare` gives the jobs in a `workspace` its manifest's packages, by Nix; `manifest` shows the \
format and how a workspace stands, and `catalog` common packages. `snapshot_save` copies the home under a `name`; \
`snapshot_load` ends all jobs and brings it back.";

#[derive(Deserialize, JsonSchema)]
pub struct StateArguments {
    action: StateAction,
    #[serde(default)]
    name: String,
    /// Seconds: 300 by default, 600 at most.
    duration: Option<f64>,
    /// For ask_person: what they should do. Empty withdraws the request.
    text: Option<String>,
    /// Seconds to wait for the person: 50 by default and at most. For manifest: to wait until the workspace is set up.
    timeout: Option<f64>,
    /// A project's folder in the home.
    workspace: Option<PathBuf>,
    /// For prepare: merged into the workspace's manifest.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    manifest: Option<serde_json::Value>,
    /// For prepare: names in Nixpkgs.
    packages: Option<Vec<String>>,
    /// For prepare, in place of packages: a local flake, such as .#dev.
    flake: Option<String>,
    /// For prepare: move to this computer's Nixpkgs, or update the flake's lock.
    #[serde(default)]
    upgrade: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum StateAction {
    Info,
    Guide,
    Control,
    Release,
    AskPerson,
    WaitPerson,
    LoginSave,
    LoginLoad,
    LoginList,
    LoginDelete,
    Catalog,
    Manifest,
    Prepare,
    SnapshotSave,
    SnapshotLoad,
    SnapshotList,
    SnapshotDelete,
}

pub async fn run(
    call: &ComputerCall,
    StateArguments {
        action,
        name,
        duration,
        text: request_text,
        timeout,
        workspace,
        manifest,
        packages,
        flake,
        upgrade,
    }: StateArguments,
) -> Result<CallToolResult> {
    let computer = &call.computer;
    let lease =
        || computer.lease.current().map(|(holder, left)| json!({ "holder": holder, "seconds_left": left.as_secs() }));
    if matches!(
        action,
        StateAction::LoginSave
            | StateAction::LoginLoad
            | StateAction::LoginDelete
            | StateAction::Prepare
            | StateAction::SnapshotSave
            | StateAction::SnapshotLoad
            | StateAction::SnapshotDelete
    ) {
        call.check_may_change()?;
    }
    match action {
        StateAction::AskPerson | StateAction::WaitPerson => {
            if let StateAction::AskPerson = action {
                let mut request_text = request_text.context("`ask_person` needs `text`")?.trim().to_owned();
                ensure!(request_text.len() <= 2000, "`text` is over 2,000 bytes; a sentence or two is enough");
                computer.secrets.redactor().text(&mut request_text);
                // A host names the request after the question that it stands for.
                let id = if name.is_empty() { format!("{:016x}", rand::random::<u64>()) } else { name };
                let request = PersonRequest { id, text: request_text, answer: None };
                computer.lease.ask(Some(request).filter(|request| !request.text.is_empty()));
            }
            let state =
                match computer.lease.wait_for_people(timeout.map_or(LONGEST_WAIT, seconds).min(LONGEST_WAIT)).await {
                    (false, _) => json!("waiting"),
                    (true, outcome) => outcome.map_or(json!("free"), |outcome| json!(outcome)),
                };
            let people = computer.lease.people.borrow();
            data(json!({ "state": state, "watching": people.watching, "driving": people.is_claimed }))
        }
        StateAction::LoginSave => data(logins::save(computer, &name).await?),
        StateAction::LoginLoad => {
            let _guard = computer.browser.action_lock.lock().await;
            data(logins::load(computer, &name).await?)
        }
        StateAction::LoginList => data(logins::list(computer)),
        StateAction::LoginDelete => {
            logins::delete(computer, &name).and_then(|()| data(json!({ "deleted": true, "name": name })))
        }
        StateAction::Catalog => data(workspace::catalog::describe()),
        StateAction::Manifest => {
            let max_wait = timeout.map_or(Duration::ZERO, seconds).min(LONGEST_WAIT);
            data(workspace::describe(computer, workspace.as_deref(), max_wait).await?)
        }
        StateAction::Prepare => {
            let folder = workspace.context("`prepare` needs `workspace`, a project's folder in the home")?;
            let request = workspace::PrepareRequest { manifest, packages, flake, upgrade };
            data(workspace::prepare(computer, &folder, request, &call.holder)?)
        }
        StateAction::SnapshotSave => data(snapshots::save(computer, &name, &call.holder).await?),
        StateAction::SnapshotLoad => data(snapshots::load(computer, &name, &call.holder).await?),
        StateAction::SnapshotList => data(snapshots::list(&computer.home)),
        StateAction::SnapshotDelete => data(snapshots::delete(computer, &name, &call.holder).await?),
        StateAction::Guide => text(include_str!("guide.md")),
        StateAction::Info => data(json!({
            "name": "tieline-computer",
            "version": env!("CARGO_PKG_VERSION"),
            "home": computer.home.path,
            "screen": computer.desktop.connect().ok()
                .map(|display| format!("{}x{}", display.screen[2], display.screen[3])),
            "time": jiff::ZonedDateTime::now().strftime("%FT%T%:z").to_string(),
            "down": computer.session.down(),
            "landlock": process::has_landlock(),
            "warnings": warnings(computer),
            "secrets": computer.secrets.describe(),
            "holder": call.holder,
            "control": lease(),
            "watching": computer.lease.people.borrow().watching,
            "limits": {
                "running_jobs": jobs::MAX_RUNNING,
                "kept_jobs": jobs::MAX_KEPT,
                "output_bytes": jobs::OUTPUT_BYTES,
                "file_bytes": files::FILE_BYTES,
            },
        })),
        StateAction::Control | StateAction::Release => {
            let time = if let StateAction::Control = action {
                seconds(duration.unwrap_or(300.0).min(600.0))
            } else {
                Duration::ZERO
            };
            computer.lease.take(&call.holder, time)?;
            data(json!({ "ok": true, "control": lease() }))
        }
    }
}

fn warnings(computer: &crate::Computer) -> Vec<&'static str> {
    let landlock = "This kernel lacks Landlock, so a job can read the browser's profile and other jobs' environments.";
    let keys = "The home also holds a browser profile and a keyring that were sealed with another token. To open \
        them, start the computer with that token as TIELINE_COMPUTER_KEY.";
    [(!process::has_landlock()).then_some(landlock), computer.vault.has_other_keys().then_some(keys)]
        .into_iter()
        .flatten()
        .collect()
}
