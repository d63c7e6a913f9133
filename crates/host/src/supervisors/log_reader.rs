//! Reads the work log into the host store. A page's events and the new cursor are one transaction, so each event is
//! published once.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{
    Event, EventBody, Receipt, SendState, Task, TaskState,
    worklog::{Board, OWN_KEY_PREFIX, WorkLogEntry, kind},
};
use tieline_store::host::{Counter, HostTx};

use super::{
    OutsideSupervisor, SupervisorAccess,
    records::{
        IdEpoch, LinkedRequest, LogPosition, OpenClawMessage, PaneAnswer, PendingLogEntry, SendAttempt,
        StoredBoardTask, StoredQuestion, StoredUnlinkedRequest,
    },
    worklog::{PAGE_ENTRIES, WorkLog},
};
use crate::journal::{receipt_event, unnumbered_event};

const LOG_RESET_NOTICE: &str = "The work log was reset or replaced, so its task and question ids start over.";
const LOG_LEFT_NOTICE: &str = "The machine's supervisor was changed, and its work log is no longer read.";
const MOST_UNKNOWN_KINDS: usize = 20;

/// Why a log is read from its start.
#[derive(Clone, Copy, PartialEq)]
enum RereadReason {
    /// This is not the log that was read before, if any was.
    AnotherLog,
    /// This should be the same log, but it no longer has what was read.
    Reset,
    /// This is the same log, but its questions now mean something else.
    OptionsChanged,
}

impl OutsideSupervisor {
    /// Reads one page. Returns whether there may be more.
    pub(super) async fn read_next_page(&mut self, access: &SupervisorAccess) -> Result<bool> {
        let settings = &access.programs.settings;
        let Some(position) = self
            .mirror
            .position
            .clone()
            .filter(|position| position.is_in_host_store == WorkLog::is_in_host_store(settings))
        else {
            return self.read_from_start(access, RereadReason::AnotherLog).await;
        };
        // The last entry is read again, to see that it is still there.
        let mut page = access.log.after((position.cursor - 1).max(0)).await?;
        let is_full = page.len() == PAGE_ENTRIES;
        let is_same = match position.cursor {
            0 => position.since == settings.since || position.is_in_host_store,
            cursor => page.first().is_some_and(|first| (first.id, Some(first.time())) == (cursor, position.at)),
        };
        if !is_same {
            return self
                .read_from_start(
                    access,
                    if position.since == settings.since { RereadReason::Reset } else { RereadReason::AnotherLog },
                )
                .await;
        }
        if position.reading != settings.reading() {
            return self.read_from_start(access, RereadReason::OptionsChanged).await;
        }
        page.retain(|entry| entry.id > position.cursor);
        if !page.is_empty() || position.since != settings.since {
            let (cursor, at) = page.last().map_or((position.cursor, position.at), |last| (last.id, Some(last.time())));
            self.read_page(&access.log, &page, is_full, LogPosition { cursor, at, since: settings.since, ..position })
                .await?;
        }
        Ok(is_full)
    }

    async fn read_page(
        &mut self,
        log: &WorkLog,
        page: &[WorkLogEntry],
        is_full: bool,
        position: LogPosition,
    ) -> Result<()> {
        let mut events = Vec::new();
        let mut taken = Vec::new();
        let mut has_unknown = false;
        let board = &mut self.mirror.board;
        let health = &mut self.mirror.health;
        for entry in page {
            // The board lacks a task from before the log was first read, and a task that its entry does not describe.
            if let Some(id) =
                entry.task().filter(|id| !board.tasks_by_id.contains_key(id) && entry.kind != kind::TASK_REQUESTED)
            {
                board.refresh(id, log.show(id).await?.unwrap_or_default(), entry.time());
            }
            let reading = board.read(entry);
            events.extend(reading.events);
            if reading.is_unknown
                && (health.unknown_kinds.len() < MOST_UNKNOWN_KINDS || health.unknown_kinds.contains_key(&entry.kind))
            {
                *health.unknown_kinds.entry(tieline_core::text::title(&entry.kind)).or_default() += 1;
                has_unknown = true;
            }
            for waiting in self.mirror.waiting.extract_if(.., |waiting| waiting.is_taken_up_by(entry)) {
                let Some((id, card)) = entry.task().and_then(|id| Some((id, board.tasks_by_id.get_mut(&id)?))) else {
                    continue;
                };
                card.request.get_or_insert(waiting.request.clone());
                let linked =
                    Receipt { event: waiting.event, ..Receipt::new(waiting.request.clone(), SendState::TakenUp, id) };
                events.push(Event { receipt: Some(linked), ..card.sync(id) });
                taken.push((LinkedRequest { request: waiting.request, task: id }, entry.id));
            }
        }
        if !is_full {
            for id in page.iter().filter_map(WorkLogEntry::task).collect::<BTreeSet<_>>() {
                events.extend(log.show(id).await?.and_then(|fields| board.refresh(id, fields, Timestamp::now())));
            }
        }

        let mut tx = self.host.store.begin().await?;
        self.publish(&mut tx, events).await?;
        for (linked, event) in taken {
            let words = format!("Request {} is {}, as event {event} says.", linked.request, linked.task);
            tx.put_document(&PendingLogEntry::new(kind::LINKED, &linked.request, linked.task, words)).await?;
            tx.delete_document::<StoredUnlinkedRequest>(linked.request.as_str()).await?;
            tx.put_document(&linked).await?;
        }
        if has_unknown {
            tx.put_document(&self.mirror.health).await?;
        }
        tx.put_document(&position).await?;
        tx.commit().await?;
        self.mirror.position = Some(position);
        Ok(())
    }

    /// Reads the log up to its first new entry, and tells the hub only the state in which that leaves each task.
    async fn read_from_start(&mut self, access: &SupervisorAccess, reason: RereadReason) -> Result<bool> {
        let settings = &access.programs.settings;
        let before = self.mirror.position.clone();
        let is_old = |entry: &WorkLogEntry| match (&before, reason) {
            (Some(before), RereadReason::OptionsChanged) => entry.id <= before.cursor,
            (Some(before), RereadReason::Reset) => Some(entry.time()) <= before.at,
            _ => settings.since.is_none_or(|since| entry.time() <= since),
        };
        let reading = settings.reading();
        let is_in_host_store = WorkLog::is_in_host_store(settings);
        let mut position = LogPosition { cursor: 0, at: None, reading, is_in_host_store, since: settings.since };
        let mut board = Board { reading, ..Board::default() };
        let mut has_news = false;
        // The tasks are listed first, so that a task made meanwhile is either in the list or in the new entries.
        let tasks = access.log.list().await?;
        while !has_news {
            let page = access.log.after(position.cursor).await?;
            let old = page.iter().take_while(|entry| is_old(entry)).count();
            for entry in &page[..old] {
                board.read(entry);
                position.cursor = entry.id;
                position.at = Some(entry.time());
            }
            has_news = old < PAGE_ENTRIES;
        }
        for (id, fields) in tasks {
            board.refresh(id, fields, Timestamp::now());
        }

        let mut tx = match reason {
            RereadReason::OptionsChanged => {
                for (id, card) in &mut board.tasks_by_id {
                    card.request = self.mirror.board.tasks_by_id.get(id).and_then(|old| old.request.clone());
                }
                self.close_questions().await?
            }
            _ => self.forget_log(is_in_host_store, reason == RereadReason::Reset).await?,
        };
        self.mirror.board = board;
        self.publish(&mut tx, self.mirror.board.tasks_by_id.iter().map(|(id, card)| card.sync(*id)).collect()).await?;
        tx.put_document(&position).await?;
        tx.commit().await?;
        self.is_loaded = false;
        if reason == RereadReason::Reset {
            self.load().await?;
            self.record_problem(LOG_RESET_NOTICE).await;
        }
        Ok(true)
    }

    /// Goes back to the builtin supervisor.
    pub(super) async fn return_to_builtin(&mut self) -> Result<()> {
        let is_in_host_store = self.mirror.position.as_ref().is_some_and(|position| position.is_in_host_store);
        if is_in_host_store {
            for message in self.host.store.documents::<OpenClawMessage>().await? {
                self.fail_if_not_begun(&WorkLog::own(&self.host, None).await?, message.task).await?;
            }
        }
        let mut tx = self.forget_log(true, false).await?;
        // The hub forgets the tasks of any other log, so only those of tieline's own log are marked as failed.
        for (id, card) in
            self.mirror.board.tasks_by_id.iter().filter(|(_, card)| is_in_host_store && card.state().is_open())
        {
            let task = Task { state: TaskState::Failed, ..card.task(*id) };
            let words = format!("{LOG_LEFT_NOTICE} If it is still wanted, send it again.");
            self.host
                .journal
                .append(&mut tx, Event { task: Some(task), ..unnumbered_event(EventBody::failed(words, None)) })
                .await?;
        }
        tx.commit().await?;
        self.is_loaded = false;
        self.load().await
    }

    async fn close_questions(&mut self) -> Result<HostTx> {
        let closed =
            self.mirror.board.tasks_by_id.iter_mut().filter_map(|(id, card)| card.close(*id, |_| true)).collect();
        let mut tx = self.host.store.begin().await?;
        self.publish(&mut tx, closed).await.map(|()| tx)
    }

    /// Forgets the log that was read so far, and gives up on all that was on its way to one of its tasks.
    async fn forget_log(&mut self, next_is_in_host_store: bool, was_reset: bool) -> Result<HostTx> {
        self.halt().await;
        let host = self.host.clone();
        let store = self.host.store.clone();
        let messages = store.documents::<OpenClawMessage>().await?.into_iter().map(|message| message.send);
        let stranded: Vec<_> =
            messages.chain(store.documents::<PaneAnswer>().await?.into_iter().map(|typing| typing.send)).collect();
        let own_tasks = [store.finished_tasks().await?, store.open_tasks().await?].concat();

        let mut tx = self.close_questions().await?;
        let shares_ids =
            next_is_in_host_store && self.mirror.position.as_ref().is_none_or(|position| position.is_in_host_store);
        if !shares_ids && (self.mirror.position.is_some() || tx.last(Counter::Task).await? > 0) {
            let epoch = host.journal.append(&mut tx, unnumbered_event(EventBody::Reset)).await?;
            tx.put_document(&IdEpoch(epoch)).await?;
            for record in own_tasks.into_iter().filter(|_| next_is_in_host_store) {
                host.journal
                    .append(&mut tx, Event { task: Some(record.task), ..unnumbered_event(EventBody::Sync) })
                    .await?;
            }
        }
        let why = "Its work log was reset or left before this got through. Send it again.";
        for send in &stranded {
            host.journal
                .append(&mut tx, receipt_event(Receipt::bare(send.clone(), SendState::Dropped).noting(why)))
                .await?;
        }
        tx.delete_documents::<PendingLogEntry>().await?;
        let mut lost: String =
            stranded.iter().map(|send| format!(" {send} did not get through; send it again.")).collect();
        if was_reset {
            // No team had taken these requests up, so they are lost unless the new log has them.
            for waiting in &self.mirror.waiting {
                let key = format!("{OWN_KEY_PREFIX}request:{}", waiting.request);
                let kind = kind::REQUEST.into();
                tx.put_document(&PendingLogEntry { key, kind, task: None, text: waiting.text.clone(), receipt: None })
                    .await?;
            }
        } else {
            lost.extend(
                self.mirror
                    .waiting
                    .iter()
                    .map(|unlinked| format!(" {} had no task yet, and is only in that log.", unlinked.request)),
            );
            tx.delete_documents::<StoredUnlinkedRequest>().await?;
        }
        if was_reset || !lost.is_empty() {
            let (kind, what) = if was_reset { ("log_reset", LOG_RESET_NOTICE) } else { ("log_left", LOG_LEFT_NOTICE) };

            host.journal
                .append(&mut tx, unnumbered_event(EventBody::work_log_notice(kind, format!("{what}{lost}"))))
                .await?;
        }
        tx.delete_documents::<LogPosition>().await?;
        tx.delete_documents::<StoredBoardTask>().await?;
        tx.delete_documents::<StoredQuestion>().await?;
        tx.delete_documents::<LinkedRequest>().await?;
        tx.delete_documents::<SendAttempt>().await?;
        tx.delete_documents::<OpenClawMessage>().await?;
        tx.delete_documents::<PaneAnswer>().await?;
        Ok(tx)
    }
}
