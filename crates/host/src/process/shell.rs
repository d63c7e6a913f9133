//! Runs one of the owner's commands, the setup or the check, within limits of time and output.

use std::path::Path;

use anyhow::Result;
use regex::Regex;
use tieline_core::text;
use tokio::io::AsyncReadExt;

use super::{Process, Spawner, StdinSource, TailBuffer, read_last_lines};
use crate::policy::Timeout;

/// The start of the output says what ran, and the end what came of it.
const HEAD_BYTES: usize = 8 << 10;
const TAIL_BYTES: usize = 56 << 10;
/// So much of the output after its head is searched for failures, if the command fails.
const SEARCHED_BYTES: usize = 4 << 20;
/// The failures that are found there take up to this much of the tail's room.
const MIDDLE_BYTES: usize = 16 << 10;
/// This knows only the tools that may not repeat a failure at their end: TAP, go test, Jest and compilers.
const FAILING_LINE: &str = r"(?m)^( *(not ok |--- FAIL: |● )|(\S+ )?error(\[\w+\]| TS[0-9]+)?: )";
const LINES_BEFORE_FAILURE: usize = 3;
const LINES_AFTER_FAILURE: usize = 20;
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
    after_head: Vec<u8>,
    tail: TailBuffer,
    total: usize,
}

impl ClippedOutput {
    pub fn new() -> Self {
        Self { head: Vec::new(), after_head: Vec::new(), tail: TailBuffer::new(TAIL_BYTES), total: 0 }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        let (first, rest) = chunk.split_at(chunk.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(first);
        self.after_head.extend_from_slice(&rest[..rest.len().min(SEARCHED_BYTES - self.after_head.len())]);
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
        let mut tail = self.tail.into_bytes();
        if let left_out @ 1.. = self.total - head.len() - tail.len() {
            // The search takes in the head's last line, which is cut, and the start of the tail, which may give way.
            let cut_line = head.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            let middle = [cut_line, &self.after_head[..self.after_head.len().min(left_out + MIDDLE_BYTES)]].concat();
            let has_passed = matches!(ending, ShellExit::Exited(Some(0)));
            let failures = if has_passed { String::new() } else { failures_in(&middle) };
            let given_way = tail.drain(..failures.len().min(tail.len())).count();
            let note = match left_out + given_way {
                bytes if failures.is_empty() => format!("\n[{bytes} bytes left out]\n"),
                bytes => format!("\n[{bytes} bytes left out, except for these failures]\n{failures}"),
            };
            head.extend(note.bytes());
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

/// Returns the first failures in `middle`, within `MIDDLE_BYTES`. Secrets are masked later, so no line is cut.
fn failures_in(middle: &[u8]) -> String {
    const GAP: &str = "[…]\n";
    let middle = String::from_utf8_lossy(middle);
    let middle = text::plain(&middle);
    let mut failures = String::new();
    let mut kept_until = 0;
    for found in Regex::new(FAILING_LINE).expect("the pattern is valid").find_iter(&middle) {
        let before = middle[..found.start()].rmatch_indices('\n').nth(LINES_BEFORE_FAILURE);
        let start = before.map_or(0, |(index, _)| index + 1).max(kept_until);
        let after = middle[found.start()..].match_indices('\n').take(1 + LINES_AFTER_FAILURE).last();
        let end = after.map_or(start, |(index, _)| found.start() + index + 1);
        let gap = if start > kept_until && !failures.is_empty() { GAP } else { "" };
        if failures.len() + (end - start) + 2 * GAP.len() > MIDDLE_BYTES {
            break;
        }
        failures.extend([gap, &middle[start..end]]);
        kept_until = end;
    }
    if failures.is_empty() { failures } else { failures + GAP }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_in_the_middle_of_a_long_output_is_kept() {
        let failure = "# pads the month\nnot ok 2 is equal\n  ---\n    actual: 1\n  ...\n";
        // With the lower count, the head ends in the middle of the failure.
        for passes_before in [(HEAD_BYTES - 20) / 14, 9000] {
            let passes = |count| "ok 1 is equal\n".repeat(count);
            let whole = format!("{}{failure}{}# fail  1\n", passes(passes_before), passes(9000));
            let kept = |code| {
                let mut output = ClippedOutput::new();
                whole.as_bytes().chunks(1000).for_each(|chunk| output.push(chunk));
                output.end(ShellExit::Exited(Some(code))).output
            };
            let failed = kept(1);
            assert!(failed.contains("not ok 2 is equal\n  ---\n    actual: 1\n") && failed.ends_with("# fail  1\n"));
            assert!(failed.len() < HEAD_BYTES + TAIL_BYTES + 100);
            assert!(!kept(0).contains("actual"));
        }
    }
}
