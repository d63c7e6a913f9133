//! The host's end: a local socket that takes the calls of workers' tools.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use agent_client_protocol::v1::schema::{EnvVariable, McpServer, McpServerStdio};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tieline_core::{Choice, QuestionId, TaskId, TaskState, TaskTransition, limits};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::task::AbortOnDropHandle;

use super::{
    COMMAND, COMPUTER_SERVER, SERVER, SERVER_VARIABLE, SOCKET, SOCKET_VARIABLE, TOKEN_VARIABLE, WorkerToolCall,
    WorkerToolRequest,
};
use crate::{
    attachments,
    computer::ComputerClient,
    git::tidy_message,
    host::Host,
    journal::{QuestionDraft, TaskTransaction},
    os::{self, LocalListener, LocalStream},
};

/// The shortest limit on a socket's path among the systems that we run on.
const SOCKET_PATH_BYTES: usize = 103;

/// The most that the computer shows in its viewer.
const DESKTOP_REQUEST_BYTES: usize = 2000;

type TasksByToken = Arc<Mutex<HashMap<String, TaskId>>>;

pub(crate) struct WorkerToolListener {
    program: PathBuf,
    pub socket: PathBuf,
    tokens: TasksByToken,
    _listening: AbortOnDropHandle<()>,
    _folder: Option<TempDir>,
}

/// Lets one worker act on one task, until it is dropped.
pub(crate) struct WorkerToken {
    secret: String,
    tokens: TasksByToken,
}

impl WorkerToken {
    /// The token opens nothing until it is given its task.
    pub fn assign_to(&self, task: TaskId) {
        self.tokens.lock().expect("no panic under the lock").insert(self.secret.clone(), task);
    }
}

impl Drop for WorkerToken {
    fn drop(&mut self) {
        self.tokens.lock().expect("no panic under the lock").remove(&self.secret);
    }
}

impl WorkerToolListener {
    pub fn open(host: &Host) -> Result<Self> {
        let in_home = host.layout.run_file(SOCKET);
        let folder = (in_home.as_os_str().len() > SOCKET_PATH_BYTES)
            .then(|| TempDir::with_prefix_in("tieline-", "/tmp"))
            .transpose()?;
        let socket = folder.as_ref().map_or(in_home, |folder| folder.path().join(SOCKET));
        let _ = std::fs::remove_file(&socket);
        let listener = os::listen_locally(&socket).with_context(|| format!("cannot listen at {}", socket.display()))?;

        let tokens = TasksByToken::default();
        let listening = AbortOnDropHandle::new(tokio::spawn(listen(listener, host.clone(), tokens.clone())));
        Ok(Self { program: host.spawner.program.clone(), socket, tokens, _listening: listening, _folder: folder })
    }

    /// Returns a token for a worker, and the MCP servers that use it.
    pub fn issue_token(&self, has_computer: bool) -> (WorkerToken, Vec<McpServer>) {
        let secret = format!("{:032x}", rand::random::<u128>());
        let server = |name: &str| {
            let env = vec![
                EnvVariable::new(SOCKET_VARIABLE, self.socket.to_string_lossy()),
                EnvVariable::new(TOKEN_VARIABLE, &secret),
                EnvVariable::new(SERVER_VARIABLE, name),
            ];
            McpServer::Stdio(McpServerStdio::new(name, &self.program).args(vec![COMMAND.into()]).env(env))
        };
        let servers = [SERVER].into_iter().chain(has_computer.then_some(COMPUTER_SERVER)).map(server).collect();
        (WorkerToken { secret, tokens: self.tokens.clone() }, servers)
    }
}

async fn listen(listener: LocalListener, host: Host, tokens: TasksByToken) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(serve_connection(socket, host.clone(), tokens.clone()))),
            Err(error) => {
                tracing::warn!("cannot take a worker's question: {error}");
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve_connection(mut socket: LocalStream, host: Host, tokens: TasksByToken) {
    let reply = async {
        let mut line = String::new();
        BufReader::new((&mut socket).take(limits::BODY_BYTES as u64)).read_line(&mut line).await?;
        let WorkerToolRequest { token, call } = serde_json::from_str(&line).context("the call is over 2 MiB")?;
        let task = tokens.lock().expect("no panic under the lock").get(&token).copied();
        run(&host, task.context("this session's task has ended")?, call).await
    };
    let reply = reply.await.unwrap_or_else(|error| text_result(format!("{error:#}"), true));
    let _ = socket.write_all(format!("{reply}\n").as_bytes()).await;
}

fn text_result(words: String, is_error: bool) -> Value {
    json!({ "content": [{ "type": "text", "text": words }], "isError": is_error })
}

/// Begins a transaction on a task, and fails if the worker's turn has ended.
async fn transaction_during_turn(host: &Host, task: TaskId) -> Result<TaskTransaction> {
    let transaction = host.journal.edit(task).await?;
    let state = transaction.record.task.state;
    ensure!(state.is_open() && state != TaskState::Checking, "your turn has ended, so nothing can be done now");
    Ok(transaction)
}

async fn run(host: &Host, task: TaskId, call: WorkerToolCall) -> Result<Value> {
    let words = match call {
        WorkerToolCall::Ask { question, options } => {
            ensure!(options.len() <= limits::OPTIONS, "a question has at most {} options", limits::OPTIONS);
            let options = Choice::lettered(options.iter().map(|label| (label.as_str(), None)));
            asked(ask(host, task, QuestionDraft::question(question, options)).await?)
        }
        WorkerToolCall::Withdraw => withdraw(host, task).await?,
        WorkerToolCall::CommitMessage { message } => {
            let mut transaction = transaction_during_turn(host, task).await?;
            transaction.record.commit_message = Some(tidy_message(&host.masker.mask(&message))?);
            transaction.commit().await?;
            "Stored. Your work lands with that message.".into()
        }
        WorkerToolCall::Attach(request) => {
            drop(transaction_during_turn(host, task).await?);
            attachments::attach(host, task, request).await?
        }
        WorkerToolCall::Computer { tool, arguments } => {
            drop(transaction_during_turn(host, task).await?);
            let computer = host.computers.of(task)?;
            let arguments = Value::from(arguments);
            if tool != "state" || arguments["action"] != "ask_person" {
                return computer.call(ComputerClient::WORKER, &tool, arguments).await;
            }
            // A person can take days, so this is a question like any other.
            let words = arguments["text"].as_str().context("`ask_person` needs `text`")?.trim();
            ensure!(words.len() <= DESKTOP_REQUEST_BYTES, "`text` is over 2,000 bytes; a sentence or two is enough");
            if words.is_empty() {
                computer.show_request(None).await?;
                withdraw(host, task).await?
            } else {
                let draft =
                    QuestionDraft { at_desktop: true, ..QuestionDraft::question(words.into(), Choice::hand_back()) };
                let id = ask(host, task, draft).await?;
                computer.show_request(Some((id, words))).await?;
                asked(id)
            }
        }
    };
    Ok(text_result(words, false))
}

async fn ask(host: &Host, task: TaskId, draft: QuestionDraft) -> Result<QuestionId> {
    ensure!(!draft.text.trim().is_empty(), "the question is empty");
    ensure!(
        draft.text.chars().count() <= limits::TEXT_CHARS,
        "a question has at most {} characters",
        limits::TEXT_CHARS
    );
    let mut transaction = transaction_during_turn(host, task).await?;
    let id = transaction.ask(draft).await?;
    transaction.commit().await.map(|()| id)
}

fn asked(id: QuestionId) -> String {
    format!(
        "Question {id} is with the user. End your turn now, with no further tool calls. Their answer will be your \
         next message."
    )
}

async fn withdraw(host: &Host, task: TaskId) -> Result<String> {
    let mut transaction = transaction_during_turn(host, task).await?;
    let count = transaction
        .withdraw_questions(|open| !open.blocking && !open.is_for_a_host(), "The worker no longer needs the answer.")
        .await?;
    ensure!(count > 0, "you have no open question");
    if transaction.open_questions().await?.is_empty() {
        transaction.transition(TaskTransition::Start)?;
    }
    transaction.commit().await?;
    Ok("Withdrawn. Carry on.".into())
}
