//! Reports on an outside supervisor to the other modules, whether or not the host is running.

use anyhow::{Result, ensure};
use jiff::{Timestamp, ZonedDateTime};
use serde::Serialize;
use tieline_core::{
    Event, EventBody, Refusal, SendId, Task, TaskId,
    link::{DeliveryNote, SupervisorKind},
    text,
    worklog::SourceLine,
};

use super::{
    records::{
        LinkedRequest, LogPosition, OpenClawMessage, PaneAnswer, StoredBoardTask, StoredUnlinkedRequest,
        SupervisorHealth,
    },
    worklog::{WorkLog, WorkLogCommand},
};
use crate::{host::Host, policy::Policy};

#[derive(Serialize)]
pub struct SupervisorStatus {
    /// The last event that was read. `None` until a host has run with this supervisor.
    pub cursor: Option<i64>,
    /// The requests that have no task id yet.
    pub waiting: Vec<SendId>,
    /// The sends that OpenClaw has yet to answer.
    pub messages: Vec<SendId>,
    /// The answers whose pane is being typed into or watched.
    pub typing: Vec<SendId>,
    #[serde(flatten)]
    pub health: SupervisorHealth,
}

pub async fn supervisor_status(host: &Host) -> Result<SupervisorStatus> {
    let store = &host.store;
    Ok(SupervisorStatus {
        cursor: store.document::<LogPosition>("").await?.map(|position| position.cursor),
        waiting: store.documents::<StoredUnlinkedRequest>().await?.into_iter().map(|stored| stored.0.request).collect(),
        messages: store.documents::<OpenClawMessage>().await?.into_iter().map(|message| message.send).collect(),
        typing: store.documents::<PaneAnswer>().await?.into_iter().map(|typing| typing.send).collect(),
        health: store.document("").await?.unwrap_or_default(),
    })
}

/// Writes a delivery receipt for each of the team's messages that an app has shown.
pub(crate) async fn record_deliveries(
    host: &Host,
    events: &[i64],
    app: &str,
    link: Option<String>,
) -> Result<Vec<DeliveryNote>> {
    let settings = host.policy()?.supervisor;
    ensure!(
        settings.kind == SupervisorKind::Ledger,
        Refusal::forbidden(format!(
            "this machine's supervisor is {}, and only a work ledger takes receipts",
            settings.kind
        ))
    );
    let origin = SourceLine { form: settings.source_line.unwrap_or_default(), app, at: ZonedDateTime::now() };
    let call = SendId::of_delivery(rand::random());
    let reference =
        [origin.stamp(), call.to_string()].into_iter().chain(link.map(|link| text::plain(&link).replace('\n', " ")));
    let log = WorkLog::of(host, &settings).await?;
    let reference = reference.collect::<Vec<_>>().join(" · ");
    let mut shown = Vec::new();
    for &id in events {
        let added =
            log.add(WorkLogCommand::Delivered { id, channel: "dots".into(), reference: reference.clone() }).await?;
        shown.push(DeliveryNote { event: id, repeat: added.is_none() });
    }
    Ok(shown)
}

/// Returns whether the supervisor's log may still have a task. Only tieline's own log is restored with the host store.
pub(crate) async fn may_have_task(host: &Host, task: TaskId) -> Result<bool> {
    let settings = host.policy().unwrap_or_default().supervisor;
    Ok(!WorkLog::is_in_host_store(&settings) || host.store.log_task(task).await?.is_some())
}

/// Returns whether a request that the log once took was lost when the host store was restored.
pub(crate) async fn has_lost_request(host: &Host, request: &SendId) -> Result<bool> {
    let store = &host.store;
    let id = request.as_str();
    let is_known = store.document::<StoredUnlinkedRequest>(id).await?.is_some()
        || store.document::<LinkedRequest>(id).await?.is_some();
    Ok(!is_known && WorkLog::is_in_host_store(&host.policy().unwrap_or_default().supervisor))
}

/// Marks every pending answer and message as tried, because it may have arrived since the backup that the host store
/// was restored from. Returns the events that announce the open questions again.
pub(crate) async fn mark_pending_as_tried(host: &Host) -> Result<Vec<Event>> {
    let store = &host.store;
    for typing in store.documents::<PaneAnswer>().await? {
        store.put_document(&PaneAnswer { typed: Some(Timestamp::now()), before: None, ..typing }).await?;
    }
    for message in store.documents::<OpenClawMessage>().await? {
        store.put_document(&OpenClawMessage { was_tried: true, ..message }).await?;
    }
    let tasks_by_id = store.documents::<StoredBoardTask>().await?;
    Ok(tasks_by_id
        .iter()
        .filter(|stored| stored.card.asked.is_some())
        .map(|stored| stored.card.sync(stored.id))
        .collect())
}

/// Refuses a diff or a landing on a machine whose tasks are an outside supervisor's.
pub(crate) fn require_own_branches(host: &Host) -> Result<()> {
    ensure!(
        !keeps_a_log(&host.policy()?),
        Refusal::conflict("this machine's supervisor keeps its own branches, so tieline has no diff")
            .with_advice("the task's status has its evidence")
    );
    Ok(())
}

/// Makes a notice about the whole machine. Where a work log is kept, its readers see the notice under `log_kind`.
pub(crate) fn machine_notice(host: &Host, log_kind: &str, text: String) -> EventBody {
    if keeps_a_log(&host.policy().unwrap_or_default()) {
        EventBody::work_log_notice(log_kind, text)
    } else {
        EventBody::notice(text)
    }
}

/// Lists the tasks that the hub knows of. While another program's log is read, its ids take the place of the host's
/// own.
pub(crate) async fn tasks_known_to_hub(host: &Host) -> Result<Vec<Task>> {
    let mut own = Vec::new();
    if WorkLog::is_in_host_store(&host.policy()?.supervisor) {
        own = [host.store.finished_tasks().await?, host.store.open_tasks().await?].concat();
    }
    let logged = host.store.documents::<StoredBoardTask>().await?;
    let logged = logged.iter().map(|stored| stored.card.task(stored.id));
    Ok(own.into_iter().map(|record| record.task).chain(logged).collect())
}

fn keeps_a_log(policy: &Policy) -> bool {
    policy.supervisor.kind.keeps_a_log()
}
