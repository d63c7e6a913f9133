//! Runs a series of short commands in one sandbox, since making a sandbox takes several times as long as such a command.
//!
//! A `tieline` process inside starts each command that the host names, and answers with a line of JSON and then the
//! command's output. Its answers deserve no more trust than the commands' own output does.

use std::{
    collections::HashMap,
    ffi::OsString,
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout, Command},
    sync::{mpsc, oneshot},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Process, ProcessOutput, Spawner, StdinSource, read_last_lines};

/// The hidden subcommand of the `tieline` program that calls [`serve`].
pub const COMMAND: &str = "run-series";
const HEADER_BYTES: u64 = 64 << 10;
/// A program that a command has left running may hold its standard error open.
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Request {
    number: u64,
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    /// In base64.
    input: String,
    limit: usize,
}

#[derive(Serialize, Deserialize)]
struct ReplyHeader {
    number: u64,
    code: Option<i32>,
    overflowed: bool,
    stderr: String,
    length: usize,
}

/// Each command that is under way, with the limit of its output.
type Waiting = HashMap<u64, (usize, oneshot::Sender<ProcessOutput>)>;

/// Dropping this ends the sandbox, and all that runs in it.
pub(crate) struct CommandSeries {
    requests: mpsc::UnboundedSender<Vec<u8>>,
    /// An error once the sandbox has ended, with its last words.
    waiting: Arc<Mutex<Result<Waiting, String>>>,
    _talking: AbortOnDropHandle<()>,
}

impl CommandSeries {
    pub async fn start(spawner: &Spawner, folder: &Path) -> Result<Self> {
        let mut command = spawner.command(&spawner.program, folder, StdinSource::Relayed, false);
        command.arg(COMMAND);
        let Process { stdin, stdout, stderr, .. } = spawner.spawn(command).await?;
        let (requests, unsent) = mpsc::unbounded_channel();
        let waiting = Arc::new(Mutex::new(Ok(Waiting::new())));
        let shared = waiting.clone();
        let talking = async move {
            let exchanging = async {
                tokio::select! {
                    _ = write_requests(stdin, unsent) => {}
                    _ = read_replies(stdout, &shared) => {}
                }
            };
            let ((), last_words) = tokio::join!(exchanging, read_last_lines(stderr));
            *shared.lock().expect("no panic under the lock") = Err(last_words);
        };
        Ok(Self { requests, waiting, _talking: AbortOnDropHandle::new(tokio::spawn(talking)) })
    }

    /// Runs a command in the series' folder, to its end or until it has written more than `limit` bytes.
    pub async fn output(&self, command: &Command, input: &[u8], limit: usize) -> Result<ProcessOutput> {
        let command = command.as_std();
        let request = Request {
            number: rand::random(),
            program: command.get_program().into(),
            arguments: command.get_args().map(Into::into).collect(),
            variables: command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect(),
            input: STANDARD.encode(input),
            limit,
        };
        let (sender, reply) = oneshot::channel();
        if let Ok(waiting) = &mut *self.waiting.lock().expect("no panic under the lock") {
            waiting.insert(request.number, (limit, sender));
        } else {
            drop(sender);
        }
        let _ = self.requests.send([serde_json::to_vec(&request)?, b"\n".into()].concat());
        if let Ok(output) = reply.await {
            return Ok(output);
        }
        let waiting = self.waiting.lock().expect("no panic under the lock");
        bail!("the sandbox ended too early. {}", waiting.as_ref().err().map_or("", String::as_str))
    }
}

async fn write_requests(mut stdin: ChildStdin, mut unsent: mpsc::UnboundedReceiver<Vec<u8>>) -> Result<()> {
    while let Some(request) = unsent.recv().await {
        stdin.write_all(&request).await?;
    }
    Ok(())
}

async fn read_replies(stdout: ChildStdout, waiting: &Mutex<Result<Waiting, String>>) -> Result<()> {
    let mut replies = BufReader::new(stdout);
    loop {
        let mut line = String::new();
        (&mut replies).take(HEADER_BYTES).read_line(&mut line).await?;
        let ReplyHeader { number, code, overflowed, stderr, length } = serde_json::from_str(&line)?;
        let asked = waiting.lock().expect("no panic under the lock").as_mut().ok().and_then(|all| all.remove(&number));
        let (limit, sender) = asked.context("nobody asked for that")?;
        let mut stdout = Vec::new();
        let read = (&mut replies).take(length.min(limit) as u64).read_to_end(&mut stdout).await?;
        ensure!(read == length, "the output is not as long as was said");
        let stderr = tieline_core::text::plain(&stderr).into_owned();
        let _ = sender.send(ProcessOutput { code, stdout, overflowed, stderr });
    }
}

/// Runs the commands that come on standard input, side by side, until that ends.
pub async fn serve() -> Result<u8> {
    let replies = Arc::new(tokio::sync::Mutex::new(tokio::io::stdout()));
    let mut requests = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = requests.next_line().await? {
        let request: Request = serde_json::from_str(&line)?;
        let replies = replies.clone();
        tokio::spawn(async move {
            let number = request.number;
            let failed = |error: anyhow::Error| ProcessOutput {
                code: None,
                stdout: Vec::new(),
                overflowed: false,
                stderr: format!("{error:#}"),
            };
            let ProcessOutput { code, stdout, overflowed, stderr } = run(request).await.unwrap_or_else(failed);
            let header = serde_json::json!(ReplyHeader { number, code, overflowed, stderr, length: stdout.len() });
            let mut replies = replies.lock().await;
            replies.write_all(format!("{header}\n").as_bytes()).await?;
            replies.write_all(&stdout).await?;
            replies.flush().await
        });
    }
    Ok(0)
}

async fn run(Request { program, arguments, variables, input, limit, .. }: Request) -> Result<ProcessOutput> {
    let mut command = Command::new(&program);
    command.args(arguments).envs(variables).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
    let mut stdin = child.stdin.take().expect("piped");
    let input = STANDARD.decode(input)?;
    tokio::spawn(async move { stdin.write_all(&input).await });
    let stderr = tokio::spawn(read_last_lines(child.stderr.take().expect("piped")));
    let mut stdout = Vec::new();
    child.stdout.take().expect("piped").take(limit as u64 + 1).read_to_end(&mut stdout).await?;
    let overflowed = stdout.len() > limit;
    if overflowed {
        stdout.truncate(limit);
        child.start_kill()?;
    }
    let code = child.wait().await?.code();
    let stderr = tokio::time::timeout(STDERR_TIMEOUT, stderr).await.unwrap_or(Ok(String::new()))?;
    Ok(ProcessOutput { code, stdout, overflowed, stderr })
}
