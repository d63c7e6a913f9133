//! The host's end: a local socket where workers' tools leave their questions.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use agent_client_protocol::v1::schema::{EnvVariable, McpServer, McpServerStdio};
use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tieline_core::{Choice, QuestionKind, State, Step, TaskId, limits};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::{COMMAND, Errand, PASS_VARIABLE, SERVER, SOCKET_VARIABLE, Visit};
use crate::{Host, journal::Draft};

/// The shortest limit on a socket's path among the systems that we run on.
const SOCKET_PATH_BYTES: usize = 103;

type Passes = Arc<Mutex<HashMap<String, TaskId>>>;

pub(crate) struct Desk {
    program: PathBuf,
    socket: PathBuf,
    passes: Passes,
    _listening: AbortOnDropHandle<()>,
    _folder: Option<TempDir>,
}

/// Lets one worker ask on one task, until it is dropped.
pub(crate) struct Pass {
    secret: String,
    passes: Passes,
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.passes.lock().expect("no panic under the lock").remove(&self.secret);
    }
}

impl Desk {
    pub fn open(host: &Host) -> Result<Self> {
        let in_home = host.layout.run_file("workers.sock");
        let folder = (in_home.as_os_str().len() > SOCKET_PATH_BYTES)
            .then(|| TempDir::with_prefix_in("tieline-", "/tmp"))
            .transpose()?;
        let socket = folder.as_ref().map_or(in_home, |folder| folder.path().join("workers.sock"));
        let _ = std::fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).with_context(|| format!("cannot listen at {}", socket.display()))?;

        let passes = Passes::default();
        let listening = AbortOnDropHandle::new(tokio::spawn(listen(listener, host.clone(), passes.clone())));
        Ok(Self { program: host.spawner.program.clone(), socket, passes, _listening: listening, _folder: folder })
    }

    /// A pass for a task's worker, and the MCP server that uses it.
    pub fn admit(&self, task: TaskId) -> (Pass, McpServer) {
        let secret = format!("{:032x}", rand::random::<u128>());
        self.passes.lock().expect("no panic under the lock").insert(secret.clone(), task);
        let env = vec![
            EnvVariable::new(SOCKET_VARIABLE, self.socket.to_string_lossy()),
            EnvVariable::new(PASS_VARIABLE, &secret),
        ];
        let server = McpServerStdio::new(SERVER, &self.program).args(vec![COMMAND.into()]).env(env);
        (Pass { secret, passes: self.passes.clone() }, McpServer::Stdio(server))
    }
}

async fn listen(listener: UnixListener, host: Host, passes: Passes) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(attend(socket, host.clone(), passes.clone()))),
            Err(error) => {
                tracing::warn!("cannot take a worker's question: {error}");
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        }
    }
}

async fn attend(mut socket: UnixStream, host: Host, passes: Passes) {
    let reply = async {
        let mut line = String::new();
        BufReader::new((&mut socket).take(limits::BODY_BYTES as u64)).read_line(&mut line).await?;
        let Visit { pass, errand } = serde_json::from_str(&line).context("the question is too long")?;
        let task = passes.lock().expect("no panic under the lock").get(&pass).copied();
        run(&host, task.context("this session's task has ended")?, errand).await
    };
    let reply = reply.await.map_err(|error| format!("{error:#}"));
    let _ = socket.write_all(format!("{}\n", serde_json::json!(reply)).as_bytes()).await;
}

async fn run(host: &Host, task: TaskId, errand: Errand) -> Result<String> {
    let mut entry = host.entry(task).await?;
    let state = entry.record.task.state;
    ensure!(state.is_open() && state != State::Checking, "your turn has ended, so nothing can be asked now");
    let reply = match errand {
        Errand::Ask { question: text, options } => {
            ensure!(!text.trim().is_empty(), "the question is empty");
            ensure!(
                text.chars().count() <= limits::TEXT_CHARS,
                "a question has at most {} characters",
                limits::TEXT_CHARS
            );
            ensure!(options.len() <= limits::OPTIONS, "a question has at most {} options", limits::OPTIONS);
            let options = Choice::lettered(options.iter().map(|label| (label.as_str(), None)));
            let kind = QuestionKind::Question;
            let id = entry
                .ask(Draft {
                    kind,
                    text,
                    options,
                    options_only: false,
                    app_may_approve: false,
                    blocking: false,
                    landing: None,
                })
                .await?;
            format!(
                "Question {id} is with the user. End your turn now, with no further tool calls. Their answer will be your next message."
            )
        }
        Errand::Withdraw => {
            let count = entry.withdraw(|open| !open.blocking, "The worker no longer needs the answer.").await?;
            ensure!(count > 0, "you have no open question");
            if entry.open_questions().await?.is_empty() {
                entry.step(Step::Start)?;
            }
            "Withdrawn. Carry on.".into()
        }
    };
    entry.commit().await?;
    Ok(reply)
}
