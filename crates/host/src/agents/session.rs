//! Starts an agent and opens its conversation.

use std::path::Path;

use agent_client_protocol::{
    Error, ErrorCode, JsonRpcMessage, JsonRpcRequest, UntypedMessage,
    schema::ProtocolVersion,
    v1::schema::{
        CancelNotification, ClientCapabilities, ElicitationCapabilities, ElicitationFormCapabilities, Implementation,
        InitializeRequest, LoadSessionRequest, LoadSessionResponse, McpServer, NewSessionRequest, NewSessionResponse,
        PromptRequest, PromptResponse, SessionId, SetSessionConfigOptionRequest, SetSessionModeRequest,
    },
};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tieline_core::{Name, text};
use tieline_store::host::AgentSession;
use tokio::time::Instant;

use super::{
    AgentConnection, Incoming, ModelError, PromptContent, WorkerLaunch, WorkerSpec,
    models::{KnownModels, SessionSetting, SessionSettings},
    modes::OfferedModes,
    monitor::TurnMonitor,
    quirks::{self, AgentFamily},
    steering::{self, SteeringOutcome},
};
use crate::{
    layout::Layout,
    policy::{Rules, Timeout},
    process::Spawner,
};

pub(crate) struct Worker {
    pub name: Name,
    pub connection: AgentConnection,
    pub monitor: TurnMonitor,
    family: AgentFamily,
    session: SessionId,
    /// Whether the conversation can be taken up again by another process.
    pub can_load: bool,
    /// Whether a message can join a turn that is under way.
    pub can_steer: bool,
    /// Whether its session has shown models or efforts that the machine did not know of.
    pub has_shown_new_models: bool,
    pub(super) takes_pictures: bool,
    spec: WorkerSpec,
    modes: OfferedModes,
    /// The mode that was set last, until a turn or another model may have changed it.
    known_mode: Option<String>,
    settings: SessionSettings,
    timeout: Timeout,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OpenedSession {
    /// The agent has the earlier conversation.
    Loaded,
    New,
}

impl Worker {
    pub async fn start(spawner: &Spawner, launch: WorkerLaunch, folder: &Path, timeout: Timeout) -> Result<Self> {
        let process = spawner.spawn(launch.command(spawner, folder)).await?;
        let WorkerLaunch { name, spec, .. } = launch;
        let family = spec.family(&name);
        let connection = AgentConnection::open(process, family).await?;
        let modes = OfferedModes::new(None, None);
        let mut worker = Self {
            name,
            connection,
            monitor: TurnMonitor::new(family),
            family,
            session: SessionId::new(""),
            can_load: false,
            can_steer: false,
            has_shown_new_models: false,
            takes_pictures: false,
            spec,
            modes,
            known_mode: None,
            settings: SessionSettings::default(),
            timeout,
        };

        let forms = ElicitationCapabilities::new().form(ElicitationFormCapabilities::new());
        let hello = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(ClientCapabilities::new().elicitation(forms).meta(quirks::client_meta()))
            .client_info(Implementation::new("tieline", env!("CARGO_PKG_VERSION")));
        let agent = worker.require(hello, "start").await?;
        ensure!(
            agent.protocol_version == ProtocolVersion::V1,
            "the worker {} does not speak version 1 of the Agent Client Protocol; use another version of it",
            worker.name
        );
        worker.can_load = agent.agent_capabilities.load_session;
        worker.takes_pictures = agent.agent_capabilities.prompt_capabilities.image;
        worker.can_steer = steering::is_supported(agent.meta.as_ref());
        Ok(worker)
    }

    /// Takes up the `earlier` conversation if the agent still has it, and otherwise starts one.
    pub async fn open(
        &mut self,
        layout: &Layout,
        folder: &Path,
        tools: Vec<McpServer>,
        earlier: Option<AgentSession>,
    ) -> Result<OpenedSession> {
        if let Some(earlier) = earlier.filter(|_| self.can_load) {
            self.session = SessionId::new(earlier.id);
            let load = LoadSessionRequest::new(self.session.clone(), folder)
                .mcp_servers(tools.clone())
                .meta(self.family.session_meta());
            match self.request(load.to_untyped_message()?, "load its session").await? {
                Ok(answer) => {
                    self.settings = SessionSettings::read(&answer);
                    let loaded: LoadSessionResponse = serde_json::from_value(answer).unwrap_or_default();
                    // An agent need not list its modes again, and must not pass for one that has none.
                    self.modes = OfferedModes::new(loaded.modes, loaded.config_options);
                    if self.modes.ids.is_empty() {
                        self.modes = OfferedModes { ids: earlier.modes, option: earlier.mode_option };
                    }
                    return Ok(OpenedSession::Loaded);
                }
                Err(error) if self.connection.is_broken() => bail!(self.explain(error, "load its session").await),
                // A new session is also tried when the agent asks for a sign-in. Gemini CLI asks for one when it has
                // only an API key, and then opens a new session.
                Err(_) => {}
            }
        }
        let new = NewSessionRequest::new(folder).mcp_servers(tools).meta(self.family.session_meta());
        let answer = self.require(new.to_untyped_message()?, "open a session").await?;
        self.settings = SessionSettings::read(&answer);
        self.has_shown_new_models |= KnownModels::remember(layout, &self.name, &self.settings, true)?;
        let opened: NewSessionResponse =
            serde_json::from_value(answer).with_context(|| format!("the worker {} opened no session", self.name))?;
        self.session = opened.session_id;
        if let Some(title) = self.family.title_to_set() {
            let params = json!({ "sessionId": self.session, "title": title });
            // An adapter that does not know this request only spends a call on a title of its own.
            let _ = self.request(UntypedMessage::new("session/set_title", params)?, "name its session").await?;
        }
        self.modes = OfferedModes::new(opened.modes, opened.config_options);
        Ok(OpenedSession::New)
    }

    /// Returns what another process needs to take up this conversation.
    pub fn to_session(&self) -> AgentSession {
        AgentSession {
            id: self.session.to_string(),
            modes: self.modes.ids.clone(),
            mode_option: self.modes.option.clone(),
        }
    }

    /// Sets the mode that the rules name. Returns the agent's own name for the mode, or `None` if it has no modes.
    pub async fn set_mode(&mut self, rules: &Rules) -> Result<Option<String>> {
        let mode = rules.mode();
        let named = match &self.spec {
            WorkerSpec::Custom(custom) => custom.modes.get(&mode),
            WorkerSpec::Npm(_) => None,
        };
        let unasked = self.family.mode_in_a_sandbox().filter(|_| rules.allows_what_stays_inside());
        let named = named.or_else(|| self.modes.ids.iter().find(|id| Some(id.as_str()) == unasked));
        let Some(id) = self.modes.pick(&self.name, mode, named)? else { return Ok(None) };
        if self.known_mode.take().as_ref() != Some(&id) {
            self.switch_to_mode(&id).await?;
        }
        self.known_mode = Some(id.clone());
        Ok(Some(id))
    }

    async fn switch_to_mode(&mut self, id: &str) -> Result<()> {
        let session = self.session.clone();
        let doing = format!("switch to the mode {id}, so it was not run");
        match self.modes.option.clone() {
            None => self.require(SetSessionModeRequest::new(session, id.to_owned()), &doing).await.map(drop),
            Some(option) => {
                self.require(SetSessionConfigOptionRequest::new(session, option, id), &doing).await.map(drop)
            }
        }
    }

    /// Sets the model and the effort that the task has asked for, if any.
    pub async fn set_model(&mut self, layout: &Layout, model: Option<&str>, effort: Option<&str>) -> Result<()> {
        // An agent need not list its settings again when it loads a session, nor say which model that has.
        let known = KnownModels::load(layout, &self.name).unwrap_or_default();
        if let Some(wanted) = model {
            let is_listed = !self.settings.model.is_missing();
            let setting = if is_listed { self.settings.model.clone() } else { known.models.clone() };
            let id = setting.find(&self.name, "model", wanted)?;
            if !is_listed || id != setting.current {
                self.settings = SessionSettings::read(&self.change_setting(&setting, &id).await?);
                self.settings.model.current = id;
                self.has_shown_new_models |= KnownModels::remember(layout, &self.name, &self.settings, false)?;
            }
        }
        if let Some(wanted) = effort {
            let listed = Some(&self.settings.effort).filter(|setting| !setting.is_missing());
            let setting = listed.or(known.efforts_of(model)).cloned().unwrap_or_default();
            let id = setting.find(&self.name, "effort", wanted)?;
            self.change_setting(&setting, &id).await?;
        }
        Ok(())
    }

    async fn change_setting(&mut self, setting: &SessionSetting, id: &str) -> Result<Value> {
        self.known_mode = None;
        let request = match &setting.option {
            Some(option) => {
                SetSessionConfigOptionRequest::new(self.session.clone(), option.clone(), id).to_untyped_message()?
            }
            None => UntypedMessage::new("session/set_model", json!({ "sessionId": self.session, "modelId": id }))?,
        };
        self.require(request, &format!("switch to {id}")).await
    }

    /// Starts a turn. The caller reads the connection until the returned future ends it.
    pub fn prompt(&mut self, content: PromptContent) -> impl Future<Output = Result<PromptResponse, Error>> + use<> {
        self.known_mode = None;
        self.monitor.start_turn();
        self.connection.peer.send_request(PromptRequest::new(self.session.clone(), content.blocks)).block_task()
    }

    /// Adds a message to the turn that is under way. The caller goes on reading the connection meanwhile.
    pub fn steer(&self, content: PromptContent) -> impl Future<Output = SteeringOutcome> + use<> {
        steering::steer(self.connection.peer.clone(), self.session.clone(), content.blocks)
    }

    /// Whether a message that the agent has taken mid-turn is in its conversation at once. Claude Code breaks off its
    /// model's reply for the message, and other agents keep it until their model's next step.
    pub fn steers_at_once(&self) -> bool {
        self.family == AgentFamily::Claude
    }

    /// Whether an answer to a permission request can reach the model ahead of a cancellation that was sent before it.
    /// Claude Code's adapter tidies up before it passes a cancellation on. It needs no answer to end its turn.
    pub fn reads_answers_ahead_of_cancellation(&self) -> bool {
        self.family == AgentFamily::Claude
    }

    /// Asks the agent to end its turn. The response to the prompt says when it has.
    pub fn cancel_turn(&self) {
        // An agent that has gone is noticed by whoever reads the connection.
        let _ = self.connection.peer.send_notification(CancelNotification::new(self.session.clone()));
    }

    /// Shows the monitor what the agent sent during a turn. Returns the message, unless it is of no use to anyone else.
    pub fn observe(&mut self, incoming: Incoming) -> Option<Incoming> {
        let now = Instant::now();
        match incoming {
            Incoming::Signal(signal) => self.monitor.record(signal, now),
            Incoming::Update(ref update) if self.family.is_noise(update) => {}
            Incoming::Update(ref update) => {
                for signal in self.family.read_update(update) {
                    self.monitor.record(signal, now);
                }
                return Some(incoming);
            }
            request => return Some(request),
        }
        None
    }

    /// Returns what the error that ended a turn says about the model, or `None` if the agent itself is gone.
    pub fn model_error_of(&self, error: &Error) -> Option<ModelError> {
        if self.connection.is_broken() || agent_client_protocol::is_incoming_transport_closed(error) {
            return None;
        }
        let data = error.data.clone().unwrap_or_default();
        let words = data["message"].as_str().or(data["details"].as_str()).unwrap_or(&error.message);
        // Gemini CLI gives the HTTP status as the code.
        let status = if error.code == ErrorCode::AUTH_REQUIRED { 401 } else { i32::from(error.code) };
        Some(self.monitor.model_error(words, &format!("status {status} {data}")))
    }

    pub fn signed_out(&self) -> String {
        format!("the worker {} is not signed in; {}", self.name, self.spec.sign_in())
    }

    /// Sends a request outside a turn. What the agent says meanwhile, such as a replay of its history, is not passed
    /// on.
    async fn request<R: JsonRpcRequest>(&mut self, request: R, doing: &str) -> Result<Result<R::Response, Error>> {
        let mut response = std::pin::pin!(self.connection.peer.send_request(request).block_task());
        let answered = async {
            loop {
                tokio::select! {
                    biased;
                    Some(incoming) = self.connection.incoming.recv() => {
                        // A background command can end between two turns.
                        if let Incoming::Signal(signal) = incoming {
                            self.monitor.record(signal, Instant::now());
                        }
                    }
                    response = &mut response => return response,
                }
            }
        };
        if let Ok(response) = tokio::time::timeout(self.timeout.duration(), answered).await {
            return Ok(response);
        }
        let hung = format!(
            "did not {doing} within {}. Try its command by hand, or allow longer with `tieline agent limits --start-timeout`",
            self.timeout
        );
        bail!("the worker {} {}", self.name, self.connection.stop_and_explain(Some(hung)).await)
    }

    async fn require<R: JsonRpcRequest>(&mut self, request: R, doing: &str) -> Result<R::Response> {
        match self.request(request, doing).await? {
            Ok(response) => Ok(response),
            Err(error) => bail!(self.explain(error, doing).await),
        }
    }

    /// Explains why a request failed, for the user.
    pub async fn explain(&mut self, error: Error, doing: &str) -> String {
        let name = &self.name;
        if error.code == ErrorCode::AUTH_REQUIRED {
            self.signed_out()
        } else if self.connection.is_broken() || agent_client_protocol::is_incoming_transport_closed(&error) {
            format!("the worker {name} {}", self.connection.stop_and_explain(None).await)
        } else {
            format!("the worker {name} could not {doing}: {}", text::shorten(&error.to_string(), 2000))
        }
    }
}
