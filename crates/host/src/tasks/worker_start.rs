//! Starts a worker's program, for a task or ahead of one.

use std::path::Path;

use agent_client_protocol::v1::schema::McpServer;
use anyhow::Result;
use tieline_store::host::AgentSession;

use super::workspace::sandboxes::WorkerSandbox;
use crate::{
    agents::{OpenedSession, Worker, WorkerLaunch},
    host::Host,
    worker_tools::{WorkerToken, WorkerToolListener},
};

/// A worker that has yet to be told anything.
pub(crate) struct StartedWorker {
    pub worker: Worker,
    pub sandbox: Option<WorkerSandbox>,
    pub tool_token: WorkerToken,
    /// Whether its session was opened before any task had the folder.
    pub was_opened_in_advance: bool,
    tools: Vec<McpServer>,
    session: Option<OpenedSession>,
}

/// Where a worker is to run.
pub(crate) struct WorkerPlace<'a> {
    pub folder: &'a Path,
    pub sandbox: Option<WorkerSandbox>,
    pub has_computer: bool,
}

impl StartedWorker {
    pub async fn start(
        host: &Host,
        listener: &WorkerToolListener,
        launch: WorkerLaunch,
        WorkerPlace { folder, mut sandbox, has_computer }: WorkerPlace<'_>,
    ) -> Result<Self> {
        if let Some(sandbox) = &mut sandbox {
            sandbox.plan.write(&listener.socket);
        }
        let spawner = host.spawner.within(sandbox.as_ref().map(|sandbox| sandbox.plan.build()).transpose()?);
        let (tool_token, tools) = listener.issue_token(has_computer);
        let worker = Worker::start(&spawner, launch, folder, host.policy()?.limits.start_timeout()).await?;
        Ok(Self { worker, sandbox, tool_token, was_opened_in_advance: false, tools, session: None })
    }

    /// Opens the worker's session, unless it has one.
    pub async fn open(&mut self, host: &Host, folder: &Path, earlier: Option<AgentSession>) -> Result<OpenedSession> {
        if let Some(session) = self.session {
            return Ok(session);
        }
        let session = self.worker.open(&host.layout, folder, self.tools.clone(), earlier).await?;
        Ok(*self.session.insert(session))
    }
}
