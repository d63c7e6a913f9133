//! What a caller can do with one job.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::sync::{mpsc, oneshot, watch};

use super::{Job, JobContext, JobOutput, JobRecord, JobState, log::OutputLog, run};

const STREAM_BYTES: usize = 8 << 10;
const TAIL_BYTES: u64 = 3000;

impl Job {
    pub(super) fn new(
        record: JobRecord,
        file: PathBuf,
        context: Arc<JobContext>,
        all: Option<OutputLog>,
    ) -> (Arc<Self>, mpsc::Receiver<run::JobInput>) {
        let (input, inputs) = mpsc::channel(1);
        let output =
            JobOutput { all, streams: [(); 2].map(|()| OutputLog::new(STREAM_BYTES)), redacting: Default::default() };
        let job = Self {
            record: watch::Sender::new(record),
            output: Mutex::new(output),
            file,
            context,
            input,
            cancel: Default::default(),
            gone: Default::default(),
        };
        (Arc::new(job), inputs)
    }

    pub(super) fn output(&self) -> MutexGuard<'_, JobOutput> {
        self.output.lock().expect("no panic under the lock")
    }

    pub(super) fn notify_viewers(&self) {
        self.context.changes.send_modify(|_| {});
    }

    pub fn record(&self) -> JobRecord {
        self.record.borrow().clone()
    }

    /// Returns the ends of standard output and standard error, and whether each was cut.
    pub fn streams(&self) -> [(String, bool); 2] {
        self.output().streams.each_mut().map(|log| (String::from_utf8_lossy(log.kept()).into(), log.is_cut()))
    }

    /// Returns the job's record once `is_far_enough` holds, the job has ended or `max_wait` has passed.
    pub async fn wait(&self, max_wait: Duration, is_far_enough: fn(&JobRecord) -> bool) -> JobRecord {
        let mut changes = self.record.subscribe();
        let _ = tokio::time::timeout(
            max_wait,
            changes.wait_for(|record| record.state != JobState::Running || is_far_enough(record)),
        )
        .await;
        self.record()
    }

    pub fn read(&self, cursor: u64, limit: usize) -> serde_json::Value {
        let job = self.record();
        let output = self.output();
        let is_finished = job.state != JobState::Running;
        let stored = || {
            OutputLog::ending_with(
                self.context.home.read(&self.file.with_extension("log")).unwrap_or_default(),
                job.output_bytes,
            )
        };
        let log = match &output.all {
            Some(log) => log,
            None => &stored(),
        };
        let (cursor, text, next) = log.read(cursor, limit, is_finished);
        serde_json::json!({
            "job": job,
            "output": text,
            "cursor": cursor,
            "next_cursor": next,
            "eof": is_finished && next == log.total,
        })
    }

    /// Returns the end of the output as a person would see it: no colours, and only the last state of a redrawn line.
    pub fn tail(&self) -> String {
        let read = self.read(self.record().output_bytes.saturating_sub(TAIL_BYTES), TAIL_BYTES as usize);
        let lines = read["output"].as_str().unwrap_or_default().lines();
        let shown = lines.map(|line| line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default());
        shown.map(strip_ansi_escapes::strip_str).collect::<Vec<_>>().join("\n")
    }

    /// Returns whether every process that the job started has ended.
    pub fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    pub async fn gone(&self) {
        self.gone.cancelled().await;
    }

    pub async fn write(&self, text: String, eof: bool) -> Result<()> {
        ensure!(self.record.borrow().state == JobState::Running, "the job has ended, and takes no input");
        let (done, written) = oneshot::channel();
        let write = async {
            anyhow::Ok(
                self.input
                    .send((text, eof, done))
                    .await
                    .ok()
                    .and(written.await.ok())
                    .context("the job has ended")??,
            )
        };
        tokio::time::timeout(Duration::from_secs(5), write)
            .await
            .context("the job is not reading its input; the text waits for it")?
    }

    /// Ends every process that the job started, including those that it left running when it exited.
    pub async fn cancel(&self) -> Result<JobRecord> {
        self.cancel.cancel();
        tokio::time::timeout(Duration::from_secs(30), self.gone.cancelled())
            .await
            .context("the job is still being killed; look again soon")?;
        Ok(self.record())
    }
}
