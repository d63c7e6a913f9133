//! What each task's worker, setup and check are writing now, for whoever watches.
//!
//! A watcher asks for what is new since its cursor, so a slow watcher delays nobody and a lost one costs nothing. Each
//! stream keeps only its end. A writer never waits, and nothing is masked until somebody reads it.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use tieline_core::{
    LiveKind, LivePage, LivePiece, TaskId,
    mask::Masker,
    mask_stream::{MaskedText, StreamMasker},
    text,
};
use tokio::sync::{Notify, futures::OwnedNotified};

const STREAM_BYTES: usize = 128 << 10;
/// About what a chunk takes besides its text.
const CHUNK_OVERHEAD_BYTES: usize = 48;
/// A stream that has ended is kept for a watcher who has yet to read its last words. The history has it after that.
const ENDED_STREAM_LIFETIME: Duration = Duration::from_secs(30);
const ENDED_STREAMS: usize = 64;
const TITLE_BYTES: usize = 300;

#[derive(Clone)]
pub(crate) struct LiveOutput {
    state: Arc<Mutex<LiveState>>,
    masker: Masker,
}

struct LiveState {
    /// The streams of all tasks, in the order in which they began.
    streams: Vec<LiveStream>,
    watchers: HashMap<TaskId, Arc<Notify>>,
    /// Rises with each change. It starts from the clock, so that a cursor from before a restart is an earlier one.
    position: i64,
}

struct LiveStream {
    task: TaskId,
    /// The position at which it began, which also tells it from a stream with the same id.
    began: i64,
    id: String,
    kind: LiveKind,
    title: String,
    unread: StreamMasker,
    /// Masked text, each part with the position at which it was added.
    chunks: VecDeque<(i64, String)>,
    chunk_bytes: usize,
    /// The position of the newest text that is no longer kept.
    skipped_until: i64,
    /// The position at which all its text had come. It ends a moment later, once its event is stored.
    completed_at: Option<i64>,
    ended: Option<(i64, Instant)>,
    /// Whether it ended with no event, as when its task was stopped.
    was_cut_off: bool,
}

/// Writes one stream. Dropping the writer ends the stream.
pub(crate) struct LiveWriter {
    output: LiveOutput,
    began: i64,
    pub id: String,
}

impl LiveOutput {
    pub fn new(masker: Masker) -> Self {
        let position = jiff::Timestamp::now().as_microsecond();
        Self {
            state: Arc::new(Mutex::new(LiveState { streams: Vec::new(), watchers: HashMap::new(), position })),
            masker,
        }
    }

    fn lock(&self) -> MutexGuard<'_, LiveState> {
        self.state.lock().expect("no panic under the lock")
    }

    pub fn begin_text(&self, task: TaskId, kind: LiveKind) -> LiveWriter {
        self.begin(task, new_stream_id(), kind, "", "")
    }

    /// `command` decides how the output is masked, and `title` is what a watcher is shown.
    pub fn begin_command(&self, task: TaskId, id: String, title: &str, command: &str) -> LiveWriter {
        self.begin(task, id, LiveKind::Command, title, command)
    }

    fn begin(&self, task: TaskId, id: String, kind: LiveKind, title: &str, command: &str) -> LiveWriter {
        let title = text::shorten(&text::plain(&self.masker.mask(title)), TITLE_BYTES).into();
        let mut state = self.lock();
        state.position += 1;
        let began = state.position;
        state.streams.push(LiveStream {
            task,
            began,
            id: id.clone(),
            kind,
            title,
            unread: StreamMasker::new(self.masker.clone(), command.into()),
            chunks: VecDeque::new(),
            chunk_bytes: 0,
            skipped_until: 0,
            completed_at: None,
            ended: None,
            was_cut_off: false,
        });
        LiveWriter { output: self.clone(), began, id }
    }

    /// Returns what is new since `cursor`, and a future that ends when there may be more.
    pub fn read(&self, task: TaskId, cursor: i64) -> (LivePage, OwnedNotified) {
        let mut state = self.lock();
        state.forget_what_is_over();
        let changed = state.watchers.entry(task).or_default().clone().notified_owned();
        // The machine's clock was set back across a restart.
        let cursor = if cursor > state.position { 0 } else { cursor };
        state.position += 1;
        let position = state.position;
        let of_task = state.streams.iter_mut().filter(|stream| stream.task == task);
        let pieces = of_task.filter_map(|stream| stream.piece_since(cursor, position)).collect();
        let under_way = state.streams.iter().filter(|stream| stream.task == task && stream.ended.is_none());
        (LivePage { pieces, open: under_way.map(|stream| stream.id.clone()).collect(), cursor: position }, changed)
    }

    /// Returns the text of a task's streams that have lately ended with no event, each only once.
    pub fn take_cut_off(&self, task: TaskId) -> Vec<LivePiece> {
        let mut state = self.lock();
        state.position += 1;
        let position = state.position;
        let cut_off = state.streams.iter_mut().filter(|stream| stream.task == task && stream.was_cut_off);
        let whole_text = |stream: &mut LiveStream| {
            stream.was_cut_off = false;
            stream.piece_since(stream.began, position).filter(|piece| !piece.text.trim().is_empty())
        };
        cut_off.filter_map(whole_text).collect()
    }
}

pub(crate) fn new_stream_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

impl LiveState {
    fn forget_what_is_over(&mut self) {
        let mut excess =
            self.streams.iter().filter(|stream| stream.ended.is_some()).count().saturating_sub(ENDED_STREAMS);
        self.streams.retain(|stream| {
            let Some((_, time)) = stream.ended else { return true };
            let is_kept = excess == 0 && time.elapsed() < ENDED_STREAM_LIFETIME;
            excess = excess.saturating_sub(1);
            is_kept
        });
        self.watchers.retain(|_, notify| Arc::strong_count(notify) > 1);
    }
}

impl LiveStream {
    fn piece_since(&mut self, cursor: i64, position: i64) -> Option<LivePiece> {
        if self.ended.is_some_and(|(ended_at, _)| cursor == 0 || ended_at <= cursor) {
            return None;
        }
        let MaskedText { text, skipped } = self.unread.take(self.completed_at.is_some());
        if skipped {
            self.chunks.clear();
            self.chunk_bytes = 0;
            self.skipped_until = position;
        }
        if !text.is_empty() {
            self.chunk_bytes += text.len() + CHUNK_OVERHEAD_BYTES;
            self.chunks.push_back((position, text));
        }
        while self.chunk_bytes > STREAM_BYTES
            && self.chunks.len() > 1
            && let Some((added_at, dropped)) = self.chunks.pop_front()
        {
            self.chunk_bytes -= dropped.len() + CHUNK_OVERHEAD_BYTES;
            self.skipped_until = added_at;
        }
        let first_new = self.chunks.partition_point(|(added_at, _)| *added_at <= cursor);
        let text: String = self.chunks.range(first_new..).map(|(_, text)| text.as_str()).collect();
        let ended = self.completed_at.is_some();
        let has_just_ended = self.ended.is_some() || self.completed_at > Some(cursor);
        let skipped = self.skipped_until > cursor;
        (has_just_ended || !text.is_empty()).then(|| LivePiece {
            stream: self.id.clone(),
            kind: self.kind,
            title: self.title.clone(),
            text,
            skipped,
            ended,
        })
    }
}

impl LiveWriter {
    pub fn write(&self, bytes: &[u8]) {
        self.change(|stream, _| stream.unread.push(bytes));
    }

    /// Says that no more text comes, so that a watcher has all of it before the stream's event.
    pub fn complete(&self) {
        self.change(|stream, position| stream.completed_at = Some(position));
    }

    fn change(&self, change: impl FnOnce(&mut LiveStream, i64)) {
        let state = &mut *self.output.lock();
        state.position += 1;
        let Some(stream) = state.streams.iter_mut().rfind(|stream| stream.began == self.began) else { return };
        change(stream, state.position);
        if let Some(watchers) = state.watchers.get(&stream.task) {
            watchers.notify_waiters();
        }
    }
}

impl Drop for LiveWriter {
    fn drop(&mut self) {
        self.change(|stream, position| {
            stream.was_cut_off = stream.completed_at.is_none();
            stream.completed_at.get_or_insert(position);
            stream.ended = Some((position, Instant::now()));
        });
        self.output.lock().forget_what_is_over();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const TASK: TaskId = TaskId(1);

    fn output() -> LiveOutput {
        LiveOutput::new(Masker::new(Default::default))
    }

    #[test]
    fn each_watcher_gets_every_word_once_whenever_it_reads_or_loses_an_answer() {
        for seed in 0..30 {
            let mut random = StdRng::seed_from_u64(seed);
            let output = output();
            let mut watchers = [0; 3].map(|_| (output.read(TASK, 0).0.cursor, String::new()));
            let read = |(cursor, seen): &mut (i64, String)| {
                let page = output.read(TASK, *cursor).0;
                seen.extend(page.pieces.into_iter().map(|piece| piece.text));
                *cursor = page.cursor;
            };
            let mut written = String::new();
            let mut writer = output.begin_text(TASK, LiveKind::Message);
            for step in 0..100 {
                match random.random_range(0..10) {
                    0 => writer = output.begin_text(TASK, LiveKind::Message),
                    1 => drop(output.read(TASK, watchers[0].0)),
                    2 => output.begin_text(TaskId(2), LiveKind::Message).write(b"another task"),
                    3..6 => read(&mut watchers[random.random_range(0..3)]),
                    _ => {
                        written += &format!(" {step} pass");
                        writer.write(format!(" {step} pass").as_bytes());
                    }
                }
            }
            drop(writer);
            for watcher in &mut watchers {
                read(watcher);
                assert_eq!(watcher.1, written, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_watcher_that_falls_behind_is_told_and_gets_the_end() {
        let output = output();
        let writer = output.begin_command(TASK, "1".into(), "make", "make");
        let (first, changed) = output.read(TASK, 0);
        for _ in 0..20 {
            writer.write("a line\n".repeat(3000).as_bytes());
            drop(output.read(TASK, 0));
        }
        writer.write(b"the end\n");
        assert!(changed.now_or_never().is_some());
        let [piece] = &output.read(TASK, first.cursor).0.pieces[..] else { panic!("one stream has one piece") };
        assert!(piece.skipped && piece.text.len() <= STREAM_BYTES && piece.text.ends_with("the end\n"));
    }
}
