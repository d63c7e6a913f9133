//! Runs one of the owner's commands, the setup or the check, within limits of time and output.

use std::path::Path;

use anyhow::Result;
use tieline_core::text;
use tokio::io::AsyncReadExt;

use super::{Process, Spawner, StdinSource, TailBuffer, read_last_lines};
use crate::policy::Timeout;

/// The start of the output says what ran, and the end what came of it.
const HEAD_BYTES: usize = 8 << 10;
const TAIL_BYTES: usize = 56 << 10;
/// A command that writes more is taken to be looping.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

pub(crate) struct ShellResult {
    /// What went wrong, worded to follow "it": this is `None` if the command succeeded.
    pub failure: Option<String>,
    /// Whether the command ended by itself, rather than being stopped at a limit.
    pub finished: bool,
    pub exit_code: Option<i32>,
    pub output: String,
    /// For each path, service or variable that the sandbox denied the command, advice on how to allow it.
    pub refusals: Vec<String>,
}

pub(crate) enum ShellExit {
    /// With no code, the command was killed.
    Exited(Option<i32>),
    TimedOut(Timeout),
    Flooded,
}

/// What is kept of a command's output.
pub(crate) struct ClippedOutput {
    head: Vec<u8>,
    tail: TailBuffer,
    total: usize,
}

impl ClippedOutput {
    pub fn new() -> Self {
        Self { head: Vec::new(), tail: TailBuffer::new(TAIL_BYTES), total: 0 }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        let (first, rest) = chunk.split_at(chunk.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(first);
        self.tail.push(rest);
        self.total += chunk.len();
    }

    /// Counts output that was lost before it could be read.
    pub fn skip(&mut self, bytes: usize) {
        self.total += bytes;
    }

    pub fn is_flooded(&self) -> bool {
        self.total > MAX_OUTPUT_BYTES
    }

    pub fn end(self, ending: ShellExit) -> ShellResult {
        let mut head = self.head;
        let tail = self.tail.into_bytes();
        let total = self.total;
        if let left_out @ 1.. = total - head.len() - tail.len() {
            head.extend(format!("\n[{left_out} bytes left out]\n").bytes());
        }
        head.extend(tail);
        let failure = match ending {
            ShellExit::Exited(Some(0)) => None,
            ShellExit::Exited(Some(code)) => Some(format!("exited with code {code}")),
            ShellExit::Exited(None) => Some("was killed".into()),
            ShellExit::TimedOut(timeout) => Some(format!(
                "was stopped after {timeout}. If it needs longer, raise that with `tieline agent allow DIR --timeout`"
            )),
            ShellExit::Flooded => Some(format!(
                "was stopped for writing more than {} MiB. Make it quieter, or find what loops",
                MAX_OUTPUT_BYTES >> 20
            )),
        };
        let output = text::plain(&String::from_utf8_lossy(&head)).into_owned();
        let exit_code = if let ShellExit::Exited(code) = ending { code } else { None };
        ShellResult {
            failure,
            exit_code,
            finished: matches!(ending, ShellExit::Exited(_)),
            output,
            refusals: Vec::new(),
        }
    }
}

impl Spawner {
    pub(crate) async fn shell(&self, line: &str, folder: &Path, timeout: Timeout) -> Result<ShellResult> {
        self.shell_watched(line, folder, timeout, |_| {}).await
    }

    /// `watch` is given the output as it comes.
    pub(crate) async fn shell_watched(
        &self,
        line: &str,
        folder: &Path,
        timeout: Timeout,
        watch: impl Fn(&[u8]),
    ) -> Result<ShellResult> {
        // People try their commands in bash, and `source` is not in every sh.
        let shell = which::which("bash").unwrap_or_else(|_| "sh".into());
        let mut command = self.command(shell, folder, StdinSource::Nothing, true);
        command.arg("-c").arg(line);
        let Process { stdin, mut stdout, stderr, exit } = self.spawn(command).await?;

        let mut output = ClippedOutput::new();
        let read = async {
            let mut buffer = vec![0; 65536];
            while !output.is_flooded()
                && let Ok(count @ 1..) = stdout.read(&mut buffer).await
            {
                output.push(&buffer[..count]);
                watch(&buffer[..count]);
            }
        };
        let in_time = tokio::time::timeout(timeout.duration(), read).await.is_ok();
        drop((stdin, stdout));
        let code = exit.await?;
        output.push(read_last_lines(stderr).await.as_bytes());
        let ending = if !in_time {
            ShellExit::TimedOut(timeout)
        } else if output.is_flooded() {
            ShellExit::Flooded
        } else {
            ShellExit::Exited(code)
        };
        Ok(output.end(ending))
    }
}
