//! Coding agents, spoken to over the Agent Client Protocol.

mod catalog;
mod connection;
mod home;
mod launch;
mod model_error;
mod models;
mod modes;
mod monitor;
mod pictures;
mod prompt;
mod quirks;
mod session;
mod settings_stamp;
mod sign_in;
mod steering;
mod terminal;

pub use self::{
    catalog::{NPM_AGENTS, NpmAgent, WorkerSpec, available, choose, found, is_ready_to_start, npm_agent_names},
    home::provider_variables,
};
pub(crate) use self::{
    connection::{AgentConnection, Incoming},
    home::AgentHome,
    launch::WorkerLaunch,
    model_error::{ModelError, ModelErrorCause},
    models::KnownModels,
    monitor::{TurnEnd, TurnStatus},
    prompt::{Prompt, PromptContent},
    quirks::{
        AgentFamily, exit_code_of, forget_streamed_output, is_call_to, leaves_plan_mode, mcp_tool_of, sign_in_files,
        stays_in_the_sandbox, streamed_output_of, text_of,
    },
    session::{OpenedSession, Worker},
    settings_stamp::SettingsStamp,
    sign_in::SignInFile,
    steering::SteeringOutcome,
    terminal::TerminalLaunch,
};
