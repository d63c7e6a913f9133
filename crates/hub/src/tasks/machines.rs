//! `bridge__machines` lists an account's machines, and `presence` tells a machine whether the hub has its link.

use std::{fmt::Write, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Name, Reader, Refusal, Scope,
    link::{ChoicesQuery, MachineProfile, ProfileQuery, SupervisorProfile, WorkerModels},
};
use tieline_store::hub::Machine;

use super::supervisors;
use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration, wait_duration},
    results::{self, Cursor, PAGE_ROWS, Render},
};

/// A machine that takes longer to send its profile is shown as it was when it linked.
const PROFILE_TIMEOUT: Duration = Duration::from_secs(2);
/// A machine that answers may take this much longer, to start the workers whose models it has yet to see.
const CHOICES_TIMEOUT: Duration = Duration::from_secs(9);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListMachines {
    /// For the next page.
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MachineList {
    pub machines: Vec<MachineView>,
    /// Set when there are more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MachineView {
    /// What to pass as `machine`.
    pub name: Name,
    pub online: bool,
    #[schemars(with = "String")]
    pub last_seen: Timestamp,
    /// Why it cannot take work at the moment, although it is online.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    #[serde(flatten)]
    pub profile: MachineProfile,
}

impl Operation for ListMachines {
    const NAME: &str = "machines";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Reads;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "List machines and their repositories",
        "Lists the user's machines: whether each is online, the repositories that its owner allows work in with \
         their branches, and its coding agents with their models. Use it to find what a request can name. What is \
         allowed can only be changed on the machine.",
    ));
    type Output = MachineList;

    async fn run(self, call: &Call) -> Result<MachineList, Refusal> {
        let skipped = self.cursor.map_or(0, |cursor| cursor.0);
        let machines = call.hub.store.machines(call.caller.account).await?.into_iter().skip(skipped as usize);
        let views =
            futures::future::join_all(machines.take(PAGE_ROWS as usize + 1).map(|machine| view(call, machine))).await;
        let page = results::fill_page((skipped.saturating_add(1)..).zip(views), PAGE_ROWS, 0);
        Ok(MachineList { machines: page.items, cursor: page.next })
    }
}

pub(crate) async fn view(call: &Call, Machine { name, seen, profile, .. }: Machine) -> MachineView {
    let Ok(Some(link)) = call.link(&name).await else {
        return MachineView { name, online: false, last_seen: seen, trouble: None, profile };
    };
    let fresh = tokio::time::timeout(PROFILE_TIMEOUT, link.query(ProfileQuery {})).await;
    let with_choices = match &fresh {
        Ok(Ok(_)) => tokio::time::timeout(CHOICES_TIMEOUT, link.query(ChoicesQuery {})).await.ok().and_then(Result::ok),
        _ => None,
    };
    let trouble = link.trouble.or_else(|| Some(fresh.as_ref().ok()?.as_ref().err()?.words(call.reader)));
    let profile = with_choices.or(fresh.ok().and_then(Result::ok)).unwrap_or(profile);
    MachineView { name, online: true, last_seen: Timestamp::now(), trouble, profile }
}

/// A machine asks whether the hub has its link.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetPresence {
    /// Seconds to wait for the link.
    pub wait: Option<f64>,
    /// Has the hub ask for the machine's settings and store them before it answers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_new_settings: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PresenceStatus {
    pub name: Name,
    pub online: bool,
    /// The highest task number that the hub has from the machine.
    #[serde(default)]
    pub last_task: i64,
}

impl Operation for GetPresence {
    const NAME: &str = "presence";
    const SCOPE: Scope = Scope::Machine;
    const EFFECT: Effect = Effect::Reads;
    type Output = PresenceStatus;

    async fn run(self, call: &Call) -> Result<PresenceStatus, Refusal> {
        let name = call.caller.name.clone();
        let deadline = tokio::time::Instant::now() + wait_duration(self.wait)?;
        if self.has_new_settings
            && let Some(link) = call.link(&name).await?
        {
            let profile = link.query(ProfileQuery {}).await?;
            call.hub.store.see_machine(call.caller.account, &name, &profile, Timestamp::now()).await?;
        }
        // A host's first message on a new link wakes this waiter.
        let mut changes = call.hub.store.watch_events(call.caller.account);
        loop {
            let online = call.link(&name).await?.is_some();
            if online || !call.wait_until(deadline, changes.changed()).await? {
                let last_task = call.hub.store.last_task(call.caller.account, &name).await?;
                return Ok(PresenceStatus { online, name, last_task });
            }
        }
    }
}

impl Render for PresenceStatus {
    fn render(&self, _: Reader) -> String {
        format!("{} is {}.", self.name, if self.online { "online" } else { "offline" })
    }
}

impl Render for MachineList {
    fn render(&self, reader: Reader) -> String {
        if self.machines.is_empty() {
            return "No machine has linked to this hub. Run `tieline up` or `tieline agent on` on one.".into();
        }
        let machines = self.machines.iter().map(MachineView::render);
        machines.chain(results::next_page_line(self.cursor, reader)).collect::<Vec<_>>().join("\n")
    }
}

/// Words a list that is not empty, as in "models opus, sonnet".
fn listed(what: &str, values: &[impl ToString]) -> Vec<String> {
    let values: Vec<_> = values.iter().map(ToString::to_string).collect();
    if values.is_empty() { Vec::new() } else { vec![format!("{what} {}", values.join(", "))] }
}

impl MachineView {
    fn render(&self) -> String {
        let MachineProfile { os, repos, workers, .. } = &self.profile;
        let presence = if self.online { "online".into() } else { format!("offline since {:.0}", self.last_seen) };
        let workers: Vec<_> = workers.iter().map(Name::as_str).collect();
        let workers = if workers.is_empty() { "none found".into() } else { workers.join(", ") };
        let outside = supervisors::outside_supervisor(&self.profile);
        let mut out = match outside {
            Some(SupervisorProfile { kind, label }) => {
                let label = label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
                format!("{} ({os}), {presence}. Supervisor: {kind}{label}", self.name)
            }
            None => format!("{} ({os}), {presence}. Coding agents: {workers}", self.name),
        };
        for WorkerModels { worker, models, efforts } in self.profile.models.iter().filter(|_| outside.is_none()) {
            let _ = write!(
                out,
                "\n  {worker}: {}",
                [listed("models", models), listed("efforts", efforts)].concat().join("; ")
            );
        }
        if let Some(trouble) = &self.trouble {
            let _ = write!(out, "\n  Trouble: {trouble}");
        }
        if repos.is_empty() && outside.is_none() {
            out += "\n  No repository is allowed. The owner adds one there with `tieline agent allow DIR`.";
        }
        for repo in repos {
            let check = repo.describe_check_and_computer();
            let _ = write!(
                out,
                "\n  {} ({}): mode {}, approvals by the {}, {check}",
                repo.name, repo.path, repo.mode, repo.approvals
            );
            for choices in [listed("workers", &repo.workers), listed("branches", &repo.branches)].concat() {
                let _ = write!(out, "; {choices}");
            }
        }
        out
    }
}
