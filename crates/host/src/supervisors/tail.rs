//! Reads the work log into the ledger. A page's events and the new cursor are one transaction, so each is told once.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{
    Event, EventBody, Receipt, SendState, Task, TaskState,
    worklog::{Board, OURS, WorkLogEntry, kind},
};
use tieline_store::host::{Counter, HostTx};

use super::{
    OutsideSupervisor, Tools,
    records::{Attempt, Epoch, Filed, Message, Note, Place, Posed, Taken, Typing, Untaken},
    worklog::{Log, PAGE},
};
use crate::journal::{receipt_event, unnumbered_event};

const RESET: &str = "The work log was reset or replaced, so its task and question ids start over.";
const LEFT: &str = "The machine's supervisor was changed, and its work log is no longer read.";
const UNKNOWN_KINDS: usize = 20;

/// Why a log is read from its start.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    /// It is not the log that was read before, if any was.
    Another,
    /// It should be the same log, and no longer has what was read.
    Reset,
    /// It is the same log, and its questions now mean something else.
    Reread,
}

impl OutsideSupervisor {
    /// Reads one page. Returns whether there may be more.
    pub(super) async fn tail(&mut self, tools: &Tools) -> Result<bool> {
        let settings = &tools.programs.settings;
        let Some(place) = self.memory.place.clone().filter(|place| place.is_in_ledger == Log::is_in_ledger(settings))
        else {
            return self.start_anew(tools, Reason::Another).await;
        };
        // The last entry is read again, to see that it is still there.
        let mut page = tools.log.after((place.cursor - 1).max(0)).await?;
        let is_full = page.len() == PAGE;
        let is_same = match place.cursor {
            0 => place.since == settings.since || place.is_in_ledger,
            cursor => page.first().is_some_and(|first| (first.id, Some(first.time())) == (cursor, place.at)),
        };
        if !is_same {
            return self
                .start_anew(tools, if place.since == settings.since { Reason::Reset } else { Reason::Another })
                .await;
        }
        if place.reading != settings.reading() {
            return self.start_anew(tools, Reason::Reread).await;
        }
        page.retain(|entry| entry.id > place.cursor);
        if !page.is_empty() || place.since != settings.since {
            let (cursor, at) = page.last().map_or((place.cursor, place.at), |last| (last.id, Some(last.time())));
            self.read_page(&tools.log, &page, is_full, Place { cursor, at, since: settings.since, ..place }).await?;
        }
        Ok(is_full)
    }

    async fn read_page(&mut self, log: &Log, page: &[WorkLogEntry], is_full: bool, place: Place) -> Result<()> {
        let (mut events, mut taken, mut has_unknown) = (Vec::new(), Vec::new(), false);
        let (board, health) = (&mut self.memory.board, &mut self.memory.health);
        for entry in page {
            // A task from before the log was first read, or one that its entry tells nothing of.
            if let Some(id) =
                entry.task().filter(|id| !board.cards.contains_key(id) && entry.kind != kind::TASK_REQUESTED)
            {
                board.refresh(id, log.show(id).await?.unwrap_or_default(), entry.time());
            }
            let told = board.read(entry);
            events.extend(told.events);
            if told.is_unknown
                && (health.unknown_kinds.len() < UNKNOWN_KINDS || health.unknown_kinds.contains_key(&entry.kind))
            {
                *health.unknown_kinds.entry(tieline_core::text::title(&entry.kind)).or_default() += 1;
                has_unknown = true;
            }
            for waiting in self.memory.waiting.extract_if(.., |waiting| waiting.is_taken_up_by(entry)) {
                let Some((id, card)) = entry.task().and_then(|id| Some((id, board.cards.get_mut(&id)?))) else {
                    continue;
                };
                card.request.get_or_insert(waiting.request.clone());
                let linked =
                    Receipt { event: waiting.event, ..Receipt::new(waiting.request.clone(), SendState::TakenUp, id) };
                events.push(Event { receipt: Some(linked), ..card.sync(id) });
                taken.push((Taken { request: waiting.request, task: id }, entry.id));
            }
        }
        if !is_full {
            for id in page.iter().filter_map(WorkLogEntry::task).collect::<BTreeSet<_>>() {
                events.extend(log.show(id).await?.and_then(|fields| board.refresh(id, fields, Timestamp::now())));
            }
        }

        let mut tx = self.host.store.begin().await?;
        self.publish(&mut tx, events).await?;
        for (it, by) in taken {
            let words = format!("Request {} is {}, as event {by} says.", it.request, it.task);
            tx.put_document(&Note::new(kind::LINKED, &it.request, it.task, words)).await?;
            tx.delete_document::<Untaken>(it.request.as_str()).await?;
            tx.put_document(&it).await?;
        }
        if has_unknown {
            tx.put_document(&self.memory.health).await?;
        }
        tx.put_document(&place).await?;
        tx.commit().await?;
        self.memory.place = Some(place);
        Ok(())
    }

    /// Reads the log up to where its news begins, and tells the hub only where that leaves each task.
    async fn start_anew(&mut self, tools: &Tools, reason: Reason) -> Result<bool> {
        let (settings, before) = (&tools.programs.settings, self.memory.place.clone());
        let is_old = |entry: &WorkLogEntry| match (&before, reason) {
            (Some(before), Reason::Reread) => entry.id <= before.cursor,
            (Some(before), Reason::Reset) => Some(entry.time()) <= before.at,
            _ => settings.since.is_none_or(|since| entry.time() <= since),
        };
        let (reading, is_in_ledger) = (settings.reading(), Log::is_in_ledger(settings));
        let mut place = Place { cursor: 0, at: None, reading, is_in_ledger, since: settings.since };
        let (mut board, mut has_news) = (Board { reading, ..Board::default() }, false);
        // Listed first, so that a task made meanwhile is either in the list or in the news.
        let tasks = tools.log.list().await?;
        while !has_news {
            let page = tools.log.after(place.cursor).await?;
            let old = page.iter().take_while(|entry| is_old(entry)).count();
            for entry in &page[..old] {
                board.read(entry);
                (place.cursor, place.at) = (entry.id, Some(entry.time()));
            }
            has_news = old < PAGE;
        }
        for (id, fields) in tasks {
            board.refresh(id, fields, Timestamp::now());
        }

        let mut tx = match reason {
            Reason::Reread => {
                for (id, card) in &mut board.cards {
                    card.request = self.memory.board.cards.get(id).and_then(|old| old.request.clone());
                }
                self.close_questions().await?
            }
            _ => self.part_with_log(is_in_ledger, reason == Reason::Reset).await?,
        };
        self.memory.board = board;
        self.publish(&mut tx, self.memory.board.cards.iter().map(|(id, card)| card.sync(*id)).collect()).await?;
        tx.put_document(&place).await?;
        tx.commit().await?;
        self.is_loaded = false;
        if reason == Reason::Reset {
            self.load().await?;
            self.report(RESET).await;
        }
        Ok(true)
    }

    /// Goes back to the builtin supervisor.
    pub(super) async fn leave(&mut self) -> Result<()> {
        let is_in_ledger = self.memory.place.as_ref().is_some_and(|place| place.is_in_ledger);
        if is_in_ledger {
            for message in self.host.store.documents::<Message>().await? {
                self.fail_if_not_begun(&Log::own(&self.host, None).await?, message.task).await?;
            }
        }
        let mut tx = self.part_with_log(true, false).await?;
        // The hub forgets the tasks of any other log.
        for (id, card) in self.memory.board.cards.iter().filter(|(_, card)| is_in_ledger && card.state().is_open()) {
            let (task, words) = (
                Task { state: TaskState::Failed, ..card.task(*id) },
                format!("{LEFT} If it is still wanted, send it again."),
            );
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
        let closed = self.memory.board.cards.iter_mut().filter_map(|(id, card)| card.close(*id, |_| true)).collect();
        let mut tx = self.host.store.begin().await?;
        self.publish(&mut tx, closed).await.map(|()| tx)
    }

    /// Forgets the log that was read so far, and gives up on all that was on its way to one of its tasks.
    async fn part_with_log(&mut self, next_is_in_ledger: bool, was_reset: bool) -> Result<HostTx> {
        self.halt().await;
        let (host, ledger) = (self.host.clone(), self.host.store.clone());
        let messages = ledger.documents::<Message>().await?.into_iter().map(|it| it.send);
        let stranded: Vec<_> =
            messages.chain(ledger.documents::<Typing>().await?.into_iter().map(|it| it.send)).collect();
        let own_tasks = [ledger.finished_tasks().await?, ledger.open_tasks().await?].concat();

        let mut tx = self.close_questions().await?;
        let shares_ids = next_is_in_ledger && self.memory.place.as_ref().is_none_or(|place| place.is_in_ledger);
        if !shares_ids && (self.memory.place.is_some() || tx.last(Counter::Task).await? > 0) {
            let epoch = host.journal.append(&mut tx, unnumbered_event(EventBody::Reset)).await?;
            tx.put_document(&Epoch(epoch)).await?;
            for record in own_tasks.into_iter().filter(|_| next_is_in_ledger) {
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
        tx.delete_documents::<Note>().await?;
        let mut lost: String =
            stranded.iter().map(|send| format!(" {send} did not get through; send it again.")).collect();
        if was_reset {
            // No team had taken these up, so they are lost unless the new log has them.
            for waiting in &self.memory.waiting {
                let (key, kind) = (format!("{OURS}request:{}", waiting.request), kind::REQUEST.into());
                tx.put_document(&Note { key, kind, task: None, text: waiting.text.clone(), receipt: None }).await?;
            }
        } else {
            lost.extend(
                self.memory
                    .waiting
                    .iter()
                    .map(|it| format!(" {} had no task yet, and is only in that log.", it.request)),
            );
            tx.delete_documents::<Untaken>().await?;
        }
        if was_reset || !lost.is_empty() {
            let (kind, what) = if was_reset { ("log_reset", RESET) } else { ("log_left", LEFT) };

            host.journal
                .append(&mut tx, unnumbered_event(EventBody::work_log_notice(kind, format!("{what}{lost}"))))
                .await?;
        }
        tx.delete_documents::<Place>().await?;
        tx.delete_documents::<Filed>().await?;
        tx.delete_documents::<Posed>().await?;
        tx.delete_documents::<Taken>().await?;
        tx.delete_documents::<Attempt>().await?;
        tx.delete_documents::<Message>().await?;
        tx.delete_documents::<Typing>().await?;
        Ok(tx)
    }
}
