//! Holds what a request chooses against what the repository allows and its workers offer, and lists those choices.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::join_all;
use tieline_core::{Name, PermissionMode, Refusal, WorkerChoices, link::MachineProfile};
use tokio::time::Instant;

use super::trial::try_worker_with_model;
use crate::{
    agents::{self, KnownModels},
    host::Host,
    policy::{Policy, Rules},
};

/// How long a worker may take to say which models it has. Whoever asked is waiting.
const MODELS_TIMEOUT: Duration = Duration::from_secs(7);
/// How long a worker that did not say is left alone.
const MODELS_RETRY_DELAY: Duration = Duration::from_secs(10 * 60);
const BRANCHES_IN_PROFILE: usize = 8;

/// Returns the workers that a task in a repository may have, the usual one first.
pub(crate) fn allowed_workers(host: &Host, policy: &Policy, rules: &Rules) -> Vec<Name> {
    match rules.workers() {
        [] => agents::available(&host.system(), policy),
        named => named.into(),
    }
}

/// Returns the choices that a task has once `asked` is applied to its `current` ones, in the agent's own spelling.
pub(crate) async fn settle(
    host: &Host,
    policy: &Policy,
    rules: &Rules,
    current: &WorkerChoices,
    asked: &WorkerChoices,
) -> Result<WorkerChoices> {
    let allowed = allowed_workers(host, policy, rules);
    if let Some(worker) = asked.worker.as_ref().filter(|worker| !allowed.contains(worker)) {
        let names: Vec<_> = allowed.iter().map(Name::as_str).collect();
        let choices = if names.is_empty() { "it has none".into() } else { format!("use one of: {}", names.join(", ")) };
        bail!(
            Refusal::forbidden(format!("{worker} is not a worker for this repository; {choices}"))
                .with_command("allow more on the machine", "tieline agent allow DIR --worker NAME,NAME")
        );
    }
    if let Some(mode) = asked.mode.filter(|mode| *mode > rules.mode()) {
        let modes = PermissionMode::ALL.iter().filter(|mode| **mode <= rules.mode()).map(PermissionMode::to_string);
        let choices = modes.collect::<Vec<_>>().join(" or ");
        bail!(
            Refusal::forbidden(format!("the mode {mode} is more than this repository allows; use {choices}"))
                .with_command("allow more on the machine", format!("tieline agent allow DIR --mode {mode}"))
        );
    }

    let mut settled = WorkerChoices { mode: asked.mode.or(current.mode), ..current.clone() };
    if asked.worker.is_some() && asked.worker != current.worker {
        settled = WorkerChoices { worker: asked.worker.clone(), model: None, effort: None, ..settled };
    }
    if asked.model.is_none() && asked.effort.is_none() {
        return Ok(settled);
    }
    // A model alone picks the first worker that has it.
    let candidates = settled.worker.clone().map_or(allowed, |worker| vec![worker]);
    let is_open_to_others = candidates.len() > 1;
    let mut first_refusal = None;
    let mut unasked_worker = None;
    for (worker, found) in candidates
        .iter()
        .zip(join_all(candidates.iter().map(|worker| settle_model(host, policy, worker, &settled, asked))).await)
    {
        match found {
            Ok(Some(choices)) => return Ok(choices),
            Ok(None) => unasked_worker = unasked_worker.or(Some(worker.clone())),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    match first_refusal {
        Some(refusal) if unasked_worker.is_none() || is_open_to_others => Err(refusal.into()),
        // The worker could not be asked, so the choice is held against what it offers when the task starts.
        _ => Ok(WorkerChoices {
            worker: unasked_worker,
            model: asked.model.clone().or(settled.model),
            effort: asked.effort.clone().or(settled.effort),
            mode: settled.mode,
        }),
    }
}

/// Returns the choices with this worker, or `None` if it cannot be asked what it offers.
async fn settle_model(
    host: &Host,
    policy: &Policy,
    worker: &Name,
    current: &WorkerChoices,
    asked: &WorkerChoices,
) -> Result<Option<WorkerChoices>, Refusal> {
    let find_model = |known: &KnownModels| match &asked.model {
        Some(wanted) => known.models.find(worker, "model", wanted).map(Some),
        None => Ok(current.model.clone()),
    };
    let has_effort = asked.effort.is_some() || current.effort.is_some();
    let is_enough = |known: &KnownModels| {
        find_model(known).is_ok_and(|model| !has_effort || known.efforts_of(model.as_deref()).is_some())
    };
    let mut known = KnownModels::load(&host.layout, worker);
    // The agent may have new models since it was last asked.
    if !known.as_ref().is_some_and(is_enough) {
        ask_for_models(host, policy, worker, asked.model.as_deref().or(current.model.as_deref())).await;
        known = KnownModels::load(&host.layout, worker);
    }
    let Some(known) = known else { return Ok(None) };
    let model = find_model(&known)?;
    let effort = match (known.efforts_of(model.as_deref()), &asked.effort, &current.effort) {
        (Some(efforts), Some(wanted), _) => Some(efforts.find(worker, "effort", wanted)?),
        // The earlier effort is given up for a model that does not have it.
        (Some(efforts), None, Some(earlier)) => efforts.find(worker, "effort", earlier).ok(),
        _ => asked.effort.clone(),
    };
    Ok(Some(WorkerChoices { worker: Some(worker.clone()), model, effort, mode: current.mode }))
}

/// Starts a worker to see what it offers. Whatever keeps it from starting is reported when a task needs it.
async fn ask_for_models(host: &Host, policy: &Policy, worker: &Name, model: Option<&str>) {
    if agents::is_ready_to_start(&host.system(), policy, worker) {
        let _ =
            tokio::time::timeout(MODELS_TIMEOUT, Box::pin(try_worker_with_model(host, worker.clone(), model))).await;
    }
}

/// Returns the machine's profile, with the models that it remembers.
pub(crate) fn profile(host: &Host, policy: &Policy) -> MachineProfile {
    let mut workers = agents::available(&host.system(), policy);
    for named in policy.repos.values().flat_map(Rules::workers) {
        if !workers.contains(named) {
            workers.push(named.clone());
        }
    }
    let models_of = |worker| KnownModels::load(&host.layout, worker)?.to_profile(worker);
    MachineProfile { models: workers.iter().filter_map(models_of).collect(), ..policy.profile(workers) }
}

/// Returns the profile with each repository's branches, after asking the workers whose models are not known.
pub(crate) async fn profile_with_all_choices(host: &Host, policy: &Policy) -> MachineProfile {
    let MachineProfile { workers, repos, .. } = profile(host, policy);
    if !repos.is_empty() {
        let mut asked_at = host.workers_asked_for_models.lock().await;
        let is_unknown = |worker: &Name| KnownModels::load(&host.layout, worker).is_none();
        let is_due = |worker: &Name| asked_at.get(worker).is_none_or(|time| time.elapsed() > MODELS_RETRY_DELAY);
        let unknown: Vec<_> = workers.into_iter().filter(|worker| is_unknown(worker) && is_due(worker)).collect();
        join_all(unknown.iter().map(|worker| ask_for_models(host, policy, worker, None))).await;
        asked_at.extend(unknown.into_iter().map(|worker| (worker, Instant::now())));
    }
    let mut profile = profile(host, policy);
    join_all(profile.repos.iter_mut().map(async |repo| {
        // A repository that cannot be read is listed all the same, and its task says what is wrong.
        let branches = async { host.source(&repo.path).await?.branches().await };
        repo.branches = branches.await.unwrap_or_default();
        repo.branches.truncate(BRANCHES_IN_PROFILE);
    }))
    .await;
    profile
}
