//! `bridge__host_watch`: a task's transcript, which is its history and then the text that is being written now.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    EventKind, LiveKind, LivePage, LivePiece, Name, Reader, Refusal, Scope, TaskId, TaskOrRequest, json_as_text,
    limits, link::LiveQuery, text,
};
use tieline_store::hub::EventFilter;
use tokio::time::Instant;

use super::{updates::update_with_race, views::Update};
use crate::{
    operation::{Call, Callers, Effect, Operation, ToolDeclaration, wait_duration},
    results::{self, Cursor, PAGE_ROWS, Render, quoted},
};

/// The share of a model's result that live text may take.
const LIVE_BYTES_FOR_A_MODEL: usize = 8000;
/// A machine that takes longer to say what it has is left out of this answer.
const LIVE_TIMEOUT: Duration = Duration::from_secs(3);

/// A position in the hub's events, and one in the machine's live output.
#[derive(Clone, Copy, Default)]
pub struct TranscriptCursor {
    events: i64,
    live: i64,
}

json_as_text!(TranscriptCursor);

impl fmt::Display for TranscriptCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.events, self.live)
    }
}

impl FromStr for TranscriptCursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (events, live) = text.split_once('-').unwrap_or((text, "0"));
        Ok(Self { events: events.parse::<Cursor>()?.0, live: live.parse::<Cursor>()?.0 })
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchTask {
    /// The task's id (T-012).
    pub task: TaskOrRequest,
    /// The `cursor` of the last result. Without it you get the transcript from its start.
    pub cursor: Option<TranscriptCursor>,
    /// Seconds to wait if there is nothing new, up to 50.
    pub wait: Option<f64>,
    /// Only if two machines share this id.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Transcript {
    /// Oldest first.
    pub updates: Vec<Update>,
    /// What has been written since the cursor, of texts that had no update yet. It comes after the updates.
    pub live: Vec<LivePiece>,
    /// Pass this to the next call.
    pub cursor: TranscriptCursor,
    /// Whether more updates are ready now.
    pub more: bool,
}

impl Operation for WatchTask {
    const NAME: &str = "host_watch";
    const SCOPE: Scope = Scope::App;
    const CALLERS: Callers = Callers::WithScopeOrConfined;
    const EFFECT: Effect = Effect::Reads;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Read a task's transcript",
        "Returns one task's whole transcript in parts: its messages, thoughts, commands and edits, and what is being \
         written now. It is long, so use it only when the user asks what the agent is doing.",
    ));
    type Output = Transcript;

    async fn run(self, call: &Call) -> Result<Transcript, Refusal> {
        let store = &call.hub.store;
        let account = call.caller.account;
        let deadline = Instant::now() + wait_duration(self.wait)?;
        let found = call.task_of(self.task, self.machine.as_ref()).await?;
        let machine = &found.machine;
        let task = found.value.id;
        let kinds: Vec<_> = EventKind::shown().collect();
        let filter = EventFilter { kinds: &kinds, machine: None, task: Some((machine, task)) };
        let mut cursor = self.cursor.unwrap_or_default();
        if cursor.events > store.head(account).await? {
            return Err(Refusal::invalid(format!("the cursor {cursor} is not from this hub"))
                .with_advice("call again without one"));
        }

        // The events are read before the live output, so the text of each event's stream is all there.
        let mut changes = store.watch_events(account);
        let (rows, mut live) = loop {
            let rows = store.events_after(account, &filter, cursor.events, PAGE_ROWS + 1).await?;
            if !rows.is_empty() || Instant::now() >= deadline {
                let reading = read_live_output(call, machine, task, cursor.live, false);
                break (rows, tokio::time::timeout(LIVE_TIMEOUT, reading).await.ok().flatten());
            }
            let mut live = None;
            let news = async {
                tokio::select! {
                    Some(page) = read_live_output(call, machine, task, cursor.live, true) => live = Some(page),
                    () = changes.changed() => {}
                }
            };
            let has_news = call.wait_until(deadline, news).await?;
            match live {
                Some(page) if page.pieces.is_empty() => cursor.live = page.cursor,
                None if has_news => {}
                live => break (rows, live),
            }
        };
        cursor.live = live.as_ref().map_or(cursor.live, |page| page.cursor);
        let mut live = live.take().map(|page| page.pieces).unwrap_or_default();
        let mut used = 0;
        if call.reader == Reader::Model {
            // A model needs no text twice, and has the updates' own.
            live.retain(|piece| !piece.ended && !rows.iter().any(|row| is_whole_text_of(piece, &row.value)));
            shorten_for_a_model(&mut live);
            used = results::json_size(&live);
        }

        let budget = if call.reader == Reader::Model { 3000 } else { 4 * limits::TOOL_CALL_DETAIL_BYTES };
        let last_read = rows.last().map(|row| row.seq);
        let mut updates = Vec::new();
        for row in rows {
            let budget = if row.value.evidence().is_some() { budget.min(8000) } else { budget };
            updates.push((row.seq, update_with_race(call, row, budget).await?));
        }
        let page = results::fill_page(updates, PAGE_ROWS, used);
        cursor.events = page.next.map(|next| next.0).or(last_read).unwrap_or(cursor.events);
        let more = page.next.is_some() || !store.events_after(account, &filter, cursor.events, 1).await?.is_empty();
        Ok(Transcript { updates: page.items, live, cursor, more })
    }
}

/// Asks a machine for a task's live output. Returns `None` while the machine is offline, or is too old to have any.
pub(crate) async fn read_live_output(
    call: &Call,
    machine: &Name,
    task: TaskId,
    cursor: i64,
    waits: bool,
) -> Option<LivePage> {
    let mut page = call.link(machine).await.ok()??.query(LiveQuery { task, cursor, waits }).await.ok()?;
    for piece in &mut page.pieces {
        call.hub.settings.masker.mask_in_place(&mut piece.text);
        call.hub.settings.masker.mask_in_place(&mut piece.title);
    }
    Some(page)
}

fn is_whole_text_of(piece: &LivePiece, event: &tieline_core::Event) -> bool {
    event.stream() == Some(&piece.stream) && event.tool_call().is_none_or(|call| call.has_ended())
}

fn shorten_for_a_model(live: &mut Vec<LivePiece>) {
    live.truncate(8);
    let share = LIVE_BYTES_FOR_A_MODEL / live.len().max(1);
    for piece in live {
        piece.stream = text::shorten(&piece.stream, limits::LABEL_CHARS).into();
        piece.title = text::title(&piece.title);
        let end = text::last_lines(&piece.text, share).to_owned();
        piece.skipped |= end.len() < piece.text.len();
        piece.text = end;
    }
}

impl Render for Transcript {
    fn render(&self, reader: Reader) -> String {
        let live = self.live.iter().map(|LivePiece { kind, title, text, skipped, .. }| {
            let what = match kind {
                LiveKind::Message => "The worker is saying".into(),
                LiveKind::Thought => "The worker is thinking".into(),
                LiveKind::Command => format!("Running{}\n  output so far", quoted(title)),
            };
            format!("{what}{}{}", if *skipped { " (only its end)" } else { "" }, quoted(text))
        });
        let next = if self.more { "There is more: call again with cursor" } else { "Next cursor:" };
        let parts = self.updates.iter().map(|update| update.render(reader)).chain(live);
        results::join_with_warning(self, reader, parts.chain([format!("{next} \"{}\".", self.cursor)]))
    }

    fn has_outside_content(&self) -> bool {
        !self.live.is_empty() || self.updates.iter().any(Update::has_outside_content)
    }
}
