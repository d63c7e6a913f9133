//! One agent's process, and the JSON-RPC connection on its standard input and output.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use agent_client_protocol::{
    Agent, Client, Error, Lines, UntypedMessage, on_receive_request,
    v1::{
        ConnectionTo, Responder,
        schema::{
            CreateElicitationRequest, CreateElicitationResponse, RequestPermissionRequest, RequestPermissionResponse,
            SessionNotification, SessionUpdate,
        },
    },
};
use anyhow::{Context, Result};
use futures::{SinkExt, Stream, StreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use tieline_core::text;
use tokio::{
    process::ChildStdout,
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead, FramedWrite, LinesCodec},
    io::InspectReader,
    task::AbortOnDropHandle,
};

use super::quirks::{self, AgentFamily, AgentSignal};
use crate::process::{Process, read_last_lines};

const LINE_BYTES: usize = 64 << 20;
const LOG_LINE_BYTES: usize = 8 << 10;
/// Programs print banners and warnings, which are skipped. This many lines in a row means that the program is no agent.
const MAX_INVALID_LINES: usize = 1000;

pub(crate) enum Incoming {
    Update(Box<SessionUpdate>),
    /// What the agent said outside the protocol.
    Signal(AgentSignal),
    Permission(Box<RequestPermissionRequest>, Responder<RequestPermissionResponse>),
    Form(Box<CreateElicitationRequest>, Responder<CreateElicitationResponse>),
}

/// The connection to an agent. Dropping this ends the agent and everything that it started.
pub(crate) struct AgentConnection {
    pub peer: ConnectionTo<Agent>,
    /// What the agent sends, in the order written, and ahead of any response that the agent wrote later.
    pub incoming: mpsc::Receiver<Incoming>,
    driver: AbortOnDropHandle<()>,
    exit: JoinHandle<Option<i32>>,
    stderr: JoinHandle<String>,
    invalid_output: Arc<Mutex<InvalidOutput>>,
}

#[derive(Default)]
struct InvalidOutput {
    /// The first line of the current run of lines that are not JSON-RPC.
    first: Option<String>,
    /// Why we stopped reading.
    fatal: Option<&'static str>,
}

impl AgentConnection {
    pub async fn open(Process { stdin, stdout, stderr, exit }: Process, family: AgentFamily) -> Result<Self> {
        let (sender, incoming) = mpsc::channel(64);
        let invalid_output = Arc::default();
        let outgoing = SinkExt::<String>::sink_map_err(FramedWrite::new(stdin, LinesCodec::new()), io::Error::other);
        let transport =
            Lines::new(outgoing, filter_protocol_lines(stdout, sender.clone(), Arc::clone(&invalid_output)));

        let stderr = tokio::spawn(read_last_lines(InspectReader::new(stderr, log_listener(family, sender.clone()))));

        let permissions = sender.clone();
        let forms = sender;
        let client = Client
            .v1()
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    let _ = permissions.send(Incoming::Permission(request.into(), responder)).await;
                    Ok(())
                },
                on_receive_request!(),
            )
            .on_receive_request(
                async move |request: CreateElicitationRequest, responder, _| {
                    let _ = forms.send(Incoming::Form(request.into(), responder)).await;
                    Ok(())
                },
                on_receive_request!(),
            )
            .on_receive_request(
                async |_: UntypedMessage, responder: Responder, _| {
                    responder.respond_with_error(Error::method_not_found())
                },
                on_receive_request!(),
            );
        let (connected, peer) = oneshot::channel();
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            let serving = client.connect_with(transport, async |peer: ConnectionTo<Agent>| {
                let _ = connected.send(peer);
                std::future::pending::<Result<(), Error>>().await
            });
            let _ = serving.await;
        }));
        let peer = peer.await.context("the connection to the worker did not start")?;
        Ok(Self { peer, incoming, driver, exit, stderr, invalid_output })
    }

    /// Whether the agent is gone or no longer listened to, as opposed to having answered with an error.
    pub fn is_broken(&self) -> bool {
        self.peer.is_incoming_closed() || self.driver.is_finished() || self.invalid_output().fatal.is_some()
    }

    fn invalid_output(&self) -> std::sync::MutexGuard<'_, InvalidOutput> {
        self.invalid_output.lock().expect("no panic under the lock")
    }

    /// Ends the agent and says what became of it, worded to follow its name. `hung` is what to say if the agent was
    /// still running.
    pub async fn stop_and_explain(&mut self, hung: Option<String>) -> String {
        let InvalidOutput { first, fatal } = std::mem::take(&mut *self.invalid_output());
        let mut what = match (fatal, hung) {
            (Some(fatal), _) => fatal.to_owned(),
            (None, Some(hung)) => hung,
            (None, None) => match tokio::time::timeout(Duration::from_secs(5), &mut self.exit).await {
                Ok(Ok(Some(code))) => format!("exited with code {code}"),
                _ => "closed its output".into(),
            },
        };
        self.driver.abort();
        if let Some(line) = first {
            what += &format!(
                ". It printed {}, which is not the Agent Client Protocol; check its command",
                text::quote(&line)
            );
        }
        match (&mut self.stderr).await {
            Ok(words) if !words.is_empty() => format!("{what}. Its last words:\n{words}"),
            _ => what,
        }
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "jsonrpc")]
    _version: &'a str,
    id: Option<&'a RawValue>,
    method: Option<String>,
    params: Option<&'a RawValue>,
}

fn read_notification((method, params): (String, &RawValue)) -> Option<Incoming> {
    if method != "session/update" {
        return quirks::read_notification(&method, params.get()).map(Incoming::Signal);
    }
    let SessionNotification { update, .. } = serde_json::from_str(params.get()).ok()?;
    Some(Incoming::Update(update.into()))
}

/// Takes the agent's standard error piece by piece, and passes on the signals in its lines.
fn log_listener(family: AgentFamily, incoming: mpsc::Sender<Incoming>) -> impl FnMut(&[u8]) {
    let mut line = Vec::new();
    move |bytes| {
        let Some(read_line) = family.log_reader() else { return };
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece.iter().take(LOG_LINE_BYTES - line.len()));
            if piece.ends_with(b"\n")
                && let Some(signal) = read_line(&String::from_utf8_lossy(&std::mem::take(&mut line)))
            {
                let _ = incoming.try_send(Incoming::Signal(signal));
            }
        }
    }
}

/// Returns the agent's requests and responses, for the protocol library. The agent's updates go straight to `incoming`,
/// whose bound slows an agent that floods; the library would queue them without limit.
fn filter_protocol_lines(
    stdout: ChildStdout,
    incoming: mpsc::Sender<Incoming>,
    invalid_output: Arc<Mutex<InvalidOutput>>,
) -> impl Stream<Item = io::Result<String>> {
    let lines = FramedRead::new(stdout, AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LINE_BYTES));
    futures::stream::unfold((lines, incoming, invalid_output), async |(mut lines, incoming, invalid_output)| {
        let note =
            |change: &dyn Fn(&mut InvalidOutput)| change(&mut invalid_output.lock().expect("no panic under the lock"));
        for _ in 0..MAX_INVALID_LINES {
            let line = loop {
                let Ok(line) = lines.next().await? else {
                    note(&|invalid_output| invalid_output.fatal = Some("wrote a line of more than 64 MiB"));
                    return None;
                };
                let line = String::from_utf8_lossy(&line).into_owned();
                let Ok(envelope) = serde_json::from_str::<Envelope>(&line) else { break line };
                note(&|invalid_output| invalid_output.first = None);
                if envelope.id.is_some() {
                    return Some((Ok(line), (lines, incoming, invalid_output)));
                }
                if let Some(notification) = envelope.method.zip(envelope.params).and_then(read_notification) {
                    incoming.send(notification).await.ok()?;
                }
            };
            note(&|invalid_output| {
                invalid_output.first.get_or_insert_with(|| text::head(&line, 300).into());
            });
        }
        note(&|invalid_output| invalid_output.fatal = Some("printed a thousand lines of junk"));
        None
    })
}
