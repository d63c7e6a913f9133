//! What others ask of an outside supervisor, whether or not the host is running.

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
    records::{Filed, Health, Message, Place, Taken, Typing, Untaken},
    worklog::{Command, Log},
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
    pub health: Health,
}

pub async fn supervisor_status(host: &Host) -> Result<SupervisorStatus> {
    let ledger = &host.store;
    Ok(SupervisorStatus {
        cursor: ledger.document::<Place>("").await?.map(|place| place.cursor),
        waiting: ledger.documents::<Untaken>().await?.into_iter().map(|it| it.0.request).collect(),
        messages: ledger.documents::<Message>().await?.into_iter().map(|it| it.send).collect(),
        typing: ledger.documents::<Typing>().await?.into_iter().map(|it| it.send).collect(),
        health: ledger.document("").await?.unwrap_or_default(),
    })
}

/// Writes a delivery receipt for each of the team's messages that an app has shown.
pub(crate) async fn note_shown(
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
    let (log, reference) = (Log::of(host, &settings).await?, reference.collect::<Vec<_>>().join(" · "));
    let mut shown = Vec::new();
    for &id in events {
        let added = log.add(Command::Delivered { id, channel: "dots".into(), reference: reference.clone() }).await?;
        shown.push(DeliveryNote { event: id, repeat: added.is_none() });
    }
    Ok(shown)
}

/// Whether the supervisor's log may still have a task. Only tieline's own is restored along with the ledger.
pub(crate) async fn may_have(host: &Host, task: TaskId) -> Result<bool> {
    let settings = host.policy().unwrap_or_default().supervisor;
    Ok(!Log::is_in_ledger(&settings) || host.store.log_task(task).await?.is_some())
}

/// Whether a request that the log once took went with a restored ledger.
pub(crate) async fn has_lost(host: &Host, request: &SendId) -> Result<bool> {
    let (ledger, id) = (&host.store, request.as_str());
    let is_known = ledger.document::<Untaken>(id).await?.is_some() || ledger.document::<Taken>(id).await?.is_some();
    Ok(!is_known && Log::is_in_ledger(&host.policy().unwrap_or_default().supervisor))
}

/// In a restored ledger, whatever was on its way may since have got there. Returns the open questions, to tell again.
pub(crate) async fn distrust(host: &Host) -> Result<Vec<Event>> {
    let ledger = &host.store;
    for typing in ledger.documents::<Typing>().await? {
        ledger.put_document(&Typing { typed: Some(Timestamp::now()), before: None, ..typing }).await?;
    }
    for message in ledger.documents::<Message>().await? {
        ledger.put_document(&Message { was_tried: true, ..message }).await?;
    }
    let cards = ledger.documents::<Filed>().await?;
    Ok(cards.iter().filter(|it| it.card.asked.is_some()).map(|it| it.card.sync(it.id)).collect())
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

/// Lists the tasks that the hub knows of. While another program's log is read, its ids take the place of the host's own.
pub(crate) async fn tasks_known_to_hub(host: &Host) -> Result<Vec<Task>> {
    let mut own = Vec::new();
    if Log::is_in_ledger(&host.policy()?.supervisor) {
        own = [host.store.finished_tasks().await?, host.store.open_tasks().await?].concat();
    }
    let logged = host.store.documents::<Filed>().await?;
    let logged = logged.iter().map(|filed| filed.card.task(filed.id));
    Ok(own.into_iter().map(|record| record.task).chain(logged).collect())
}

fn keeps_a_log(policy: &Policy) -> bool {
    policy.supervisor.kind.keeps_a_log()
}
