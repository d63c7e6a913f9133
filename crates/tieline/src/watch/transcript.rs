//! Joins a task's updates and its live text into one transcript for a terminal, in which nothing shows twice.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use tieline_core::{EventKind, LiveKind, LivePiece, Reader, SeenToolCalls, ToolCall, ToolCallStatus, text};
use tieline_hub::tasks::{Transcript, Update};

use super::fold::FoldedText;

pub(super) struct TranscriptPrinter {
    is_folded: bool,
    /// What is to be printed next.
    out: String,
    /// The task's id, as its updates have it.
    task: String,
    /// The streams that are under way, in the order in which they began.
    streams: Vec<WatchedStream>,
    /// The streams whose text has all been printed.
    finished: HashSet<String>,
    /// The stream that the last line belongs to.
    current: Option<String>,
    is_within_a_line: bool,
    calls: SeenToolCalls,
    last_message: String,
    /// The last line of the last command that had no update of its own, which is the check.
    last_line_of_check: Option<String>,
}

struct WatchedStream {
    /// The stream's kind and title, and the text that has yet to be printed.
    unprinted: LivePiece,
    fold: FoldedText,
    /// Whether any of its text came live, as opposed to only in its update.
    is_live: bool,
    /// The end of the text so far.
    end: String,
}

impl TranscriptPrinter {
    pub fn new(is_folded: bool) -> Self {
        Self {
            is_folded,
            out: String::new(),
            task: String::new(),
            streams: Vec::new(),
            finished: HashSet::new(),
            current: None,
            is_within_a_line: false,
            calls: SeenToolCalls::default(),
            last_message: String::new(),
            last_line_of_check: None,
        }
    }

    /// Returns how long it is until a folded stream's newest line is due, if one is held back.
    pub fn time_to_newest_line(&self) -> Option<Duration> {
        self.streams.iter().filter_map(|stream| stream.fold.time_to_newest_line(Instant::now())).min()
    }

    /// Returns what to print for one more part of the transcript.
    pub fn render(&mut self, transcript: &mut Transcript, now: Instant) -> String {
        for piece in transcript.live.drain(..) {
            self.take_piece(piece, now);
        }
        for update in &mut transcript.updates {
            self.render_update(update, now);
        }
        // Live text comes after all the updates that there are.
        if !transcript.more {
            self.render_streams(|_| true, now);
        }
        std::mem::take(&mut self.out)
    }

    fn take_piece(&mut self, piece: LivePiece, now: Instant) {
        if self.finished.contains(&piece.stream) {
            return;
        }
        match self.streams.iter_mut().find(|known| known.unprinted.stream == piece.stream) {
            Some(known) if !piece.skipped => {
                known.unprinted.text += &piece.text;
                known.unprinted.ended = piece.ended;
            }
            Some(known) => known.unprinted = piece,
            None => {
                let fold = FoldedText::new(self.is_folded, now);
                self.streams.push(WatchedStream { unprinted: piece, fold, is_live: true, end: String::new() });
            }
        }
    }

    fn render_update(&mut self, update: &mut Update, now: Instant) {
        self.task = update.task.map(|task| task.to_string()).unwrap_or_default();
        if let Some(call) = &update.tool {
            return self.render_call(call, &update.text, now);
        }
        if matches!(update.kind, EventKind::Message | EventKind::Thought) && update.log_kind.is_none() {
            let kind = if update.kind == EventKind::Message { LiveKind::Message } else { LiveKind::Thought };
            let stream = update.stream.clone().unwrap_or(update.event.to_string());
            let has_whole_text = self.finish_stream(&stream, kind, "", &update.text, now);
            if update.cut && !has_whole_text {
                self.line(&format!("  Cut. For all of it: tieline host status --event {}", update.event));
            }
            if kind == LiveKind::Message {
                self.last_message.clone_from(&update.text);
            }
            return;
        }
        // The check's output has no update of its own, and comes before whatever follows from it.
        if update.evidence.is_some() {
            self.render_streams(|piece| piece.kind == LiveKind::Command && piece.ended, now);
        }
        if let Some(check) = update.evidence.as_mut().and_then(|evidence| evidence.check.as_mut())
            && self.last_line_of_check.take().is_some_and(|line| check.output.trim_end().ends_with(&line))
        {
            check.output.clear();
        }
        // The summary is the message just above.
        if update.kind == EventKind::Completed && update.text.starts_with(text::head(&self.last_message, 4000)) {
            update.text.clear();
        }
        self.line(&update.render(Reader::Person));
        // A step is one line, and does not part a command from its output.
        if update.kind != EventKind::Step {
            self.current = None;
        }
    }

    fn render_call(&mut self, call: &ToolCall, words: &str, now: Instant) {
        let title = text::shorten(words, if self.is_folded { 400 } else { usize::MAX });
        let title = if words == call.title || !call.has_ended() { title.into_owned() } else { call.title.clone() };
        if self.calls.is_first(Some(call)) && self.current.as_ref() != Some(&call.id) {
            self.heading(&call.id, LiveKind::Command, &title);
        }
        if !call.has_ended() {
            return;
        }
        let whole = call.output.iter().chain(&call.diff).map(|detail| detail.trim_end()).collect::<Vec<_>>().join("\n");
        self.finish_stream(&call.id, LiveKind::Command, &title, &whole, now);

        let outcome = match call.exit_code {
            // Claude Code starts the output of a failed command with its code.
            Some(code) if whole.lines().next() == Some(&format!("Exit code {code}")) => return,
            Some(code) => format!("  exit code {code}"),
            None if call.status == ToolCallStatus::Failed => "  failed".into(),
            None => return,
        };
        self.heading(&call.id, LiveKind::Command, &title);
        self.line(&outcome);
    }

    /// Prints the rest of a stream whose update has come with its text. Returns whether the live text was all there.
    fn finish_stream(&mut self, id: &str, kind: LiveKind, title: &str, whole: &str, now: Instant) -> bool {
        if self.finished.contains(id) {
            return true;
        }
        let known = self.streams.iter().position(|known| known.unprinted.stream == id);
        let mut stream = known.map(|index| self.streams.remove(index)).unwrap_or_else(|| {
            let text = String::new();
            let unprinted =
                LivePiece { stream: id.into(), kind, title: title.into(), text, skipped: false, ended: false };
            WatchedStream { unprinted, fold: FoldedText::new(self.is_folded, now), is_live: false, end: String::new() }
        });
        let is_whole = stream.unprinted.ended;
        if !is_whole {
            // The machine was away, or no longer has the stream, so the update's text goes on from where that stopped.
            let seen = format!("{}{}", stream.end, stream.unprinted.text);
            let seen_end = text::tail(seen.trim(), 200);
            let whole = text::plain(whole);
            let rest = match whole.strip_prefix(seen.trim()) {
                Some(rest) => Some(rest),
                None => whole.rsplit_once(seen_end).map(|(_, rest)| rest),
            };
            let trailing_space = &seen[seen.trim_end().len()..];
            stream.unprinted.text += rest.map_or(&whole, |rest| rest.strip_prefix(trailing_space).unwrap_or(rest));
        }
        stream.unprinted.ended = true;
        self.render_stream(stream, now);
        is_whole
    }

    fn render_streams(&mut self, is_wanted: impl Fn(&LivePiece) -> bool, now: Instant) {
        for stream in std::mem::take(&mut self.streams) {
            if !is_wanted(&stream.unprinted) {
                self.streams.push(stream);
                continue;
            }
            if stream.unprinted.ended && stream.unprinted.kind == LiveKind::Command {
                let all = format!("{}{}", stream.end, stream.unprinted.text);
                self.last_line_of_check =
                    all.trim_end().lines().next_back().map(String::from).or(self.last_line_of_check.take());
            }
            let open = self.render_stream(stream, now);
            self.streams.extend(open);
        }
    }

    /// Prints what a stream has gained. Returns the stream unless it has ended.
    fn render_stream(&mut self, mut stream: WatchedStream, now: Instant) -> Option<WatchedStream> {
        let words = std::mem::take(&mut stream.unprinted.text);
        let skipped = std::mem::take(&mut stream.unprinted.skipped);
        let LivePiece { stream: id, kind, title, ended, .. } = stream.unprinted.clone();
        let words = if stream.end.is_empty() && kind != LiveKind::Command { words.trim_start() } else { &words };
        // Some agents give many calls the same id, and those calls have no stream.
        if ended && stream.is_live {
            self.finished.insert(id.clone());
        }
        stream.end = text::tail(&format!("{}{words}", stream.end), 4000).into();
        if kind == LiveKind::Message {
            if !words.is_empty() {
                self.heading(&id, kind, &title);
                self.add_words(&format!("{}{words}", if skipped { "[…]\n" } else { "" }));
            }
            return (!ended).then_some(stream);
        }
        let mut lines = stream.fold.add(words, skipped, now);
        let open = if ended {
            lines.extend(stream.fold.finish());
            None
        } else {
            Some(stream)
        };
        for line in lines {
            self.heading(&id, kind, &title);
            self.line(&line);
        }
        open
    }

    /// Says whose lines follow, unless the last line was the same stream's.
    fn heading(&mut self, id: &str, kind: LiveKind, title: &str) {
        if self.current.as_deref() == Some(id) && !id.is_empty() {
            return;
        }
        let what = match kind {
            LiveKind::Message => "message".into(),
            LiveKind::Thought => "thought".into(),
            LiveKind::Command => format!("tool: {}", text::plain(title).trim().replace('\n', "\n  | ")),
        };
        self.line(&format!("{} {what}", self.task));
        self.current = Some(id.into());
    }

    /// Prints a message word by word, with each line behind a bar.
    fn add_words(&mut self, words: &str) {
        for part in words.split_inclusive('\n') {
            if !self.is_within_a_line {
                self.out += "  | ";
            }
            self.out += part;
            self.is_within_a_line = !part.ends_with('\n');
        }
    }

    fn line(&mut self, line: &str) {
        if std::mem::take(&mut self.is_within_a_line) {
            self.out.push('\n');
        }
        self.out += line.trim_end_matches('\n');
        self.out.push('\n');
    }
}
