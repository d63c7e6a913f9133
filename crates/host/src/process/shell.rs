//! Runs one of the owner's commands, the setup or the check, within limits of time and output.

use std::path::Path;

use anyhow::Result;
use tieline_core::text;
use tokio::io::AsyncReadExt;

use super::{Input, Process, Spawner, Tail, last_words};
use crate::policy::Timeout;

/// The start of the output says what ran, and the end what came of it.
const HEAD_BYTES: usize = 8 << 10;
const TAIL_BYTES: usize = 56 << 10;
/// A command that writes more is taken to be looping.
const FLOOD_BYTES: usize = 256 << 20;

pub(crate) struct Ran {
    /// What went wrong, worded to follow "it": `None` if the command succeeded.
    pub failure: Option<String>,
    /// Whether the command ended by itself, rather than being stopped at a limit.
    pub finished: bool,
    pub output: String,
}

impl Spawner {
    pub(crate) async fn shell(&self, line: &str, folder: &Path, timeout: Timeout) -> Result<Ran> {
        // People try their commands in bash, and `source` is not in every sh.
        let shell = which::which("bash").unwrap_or_else(|_| "sh".into());
        let mut command = self.command(shell, folder, Input::Nothing, true);
        command.arg("-c").arg(line);
        let Process { stdin, mut stdout, stderr, exit } = self.spawn(command).await?;

        let (mut head, mut tail, mut total) = (Vec::new(), Tail::new(TAIL_BYTES), 0);
        let read = async {
            let mut buffer = vec![0; 65536];
            while total <= FLOOD_BYTES
                && let Ok(count @ 1..) = stdout.read(&mut buffer).await
            {
                let (first, rest) = buffer[..count].split_at(count.min(HEAD_BYTES - head.len()));
                head.extend_from_slice(first);
                tail.push(rest);
                total += count;
            }
        };
        let stopped = match tokio::time::timeout(timeout.duration(), read).await {
            Err(_) => Some(format!(
                "was stopped after {timeout}. If it needs longer, raise that with `tieline agent allow DIR --timeout`"
            )),
            Ok(()) if total > FLOOD_BYTES => Some(format!(
                "was stopped for writing more than {} MiB. Make it quieter, or find what loops",
                FLOOD_BYTES >> 20
            )),
            Ok(()) => None,
        };
        drop((stdin, stdout));
        let code = exit.await?;

        if total > HEAD_BYTES + TAIL_BYTES {
            head.extend(format!("\n[{} bytes left out]\n", total - HEAD_BYTES - TAIL_BYTES).bytes());
        }
        head.extend(tail.into_bytes());
        let output = text::plain(&String::from_utf8_lossy(&head)).into_owned() + &last_words(stderr).await;
        let finished = stopped.is_none();
        let failure = stopped.or(match code {
            Some(0) => None,
            Some(code) => Some(format!("exited with code {code}")),
            None => Some("was killed".into()),
        });
        Ok(Ran { failure, finished, output })
    }
}
