//! The coding agents that tieline fetches from npm, and the choice of one for a task.

use anyhow::{Context, Result};
use tieline_core::Name;

use super::AgentFamily;
use crate::{
    npm::{self, NpmPackage},
    policy::{CustomWorker, Policy},
    system::LocalSystem,
};

/// An agent whose adapter is an npm package.
pub struct NpmAgent {
    /// The adapter's name is also that of the agent's own program, whose presence says that the owner uses it.
    pub adapter: NpmPackage,
    pub(super) arguments: &'static [&'static str],
    pub(super) sign_in: &'static str,
}

pub const NPM_AGENTS: &[NpmAgent] = &[
    NpmAgent {
        adapter: NpmPackage {
            name: "claude",
            title: "Claude Code",
            id: "@agentclientprotocol/claude-agent-acp",
            version: "0.101.0",
            program: "claude-agent-acp",
            node: 22,
            install_script: None,
        },
        arguments: &[],
        sign_in: "run `claude` on the machine and sign in, or start tieline with ANTHROPIC_API_KEY set (a service: `tieline agent on --env ANTHROPIC_API_KEY`)",
    },
    NpmAgent {
        adapter: NpmPackage {
            name: "codex",
            title: "Codex",
            id: "@agentclientprotocol/codex-acp",
            version: "2.13.0",
            program: "codex-acp",
            node: 22,
            install_script: None,
        },
        arguments: &[],
        sign_in: "run `codex login` on the machine",
    },
    NpmAgent {
        adapter: NpmPackage {
            name: "gemini",
            title: "Gemini CLI",
            id: "@google/gemini-cli",
            version: "0.72.0",
            program: "gemini",
            node: 20,
            install_script: None,
        },
        // Every task has a folder that Gemini CLI has not seen, and allowing the repository was the owner's trust.
        arguments: &["--acp", "--skip-trust"],
        sign_in: "run `gemini` on the machine and sign in, or start tieline with GEMINI_API_KEY set (a service: `tieline agent on --env GEMINI_API_KEY`)",
    },
    NpmAgent {
        adapter: NpmPackage {
            name: "opencode",
            title: "opencode",
            id: "opencode-ai",
            version: "1.19.5",
            program: "opencode",
            node: 20,
            // The script puts the build for this machine's processor in place.
            install_script: Some("postinstall.mjs"),
        },
        arguments: &["acp"],
        sign_in: "run `opencode auth login` on the machine, or start tieline with its provider's API key set",
    },
    NpmAgent {
        adapter: NpmPackage {
            name: "qwen",
            title: "Qwen Code",
            id: "@qwen-code/qwen-code",
            version: "0.24.4",
            program: "qwen",
            node: 22,
            install_script: None,
        },
        // Qwen Code's own tool for questions wants its answers outside the protocol, so the worker asks with tieline's.
        arguments: &["--acp", "--exclude-tools", "ask_user_question"],
        sign_in: "run `qwen` on the machine and type /auth, or start tieline with OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL set",
    },
];

/// Returns the names of those agents for a message, as in "claude, codex or gemini".
pub fn npm_agent_names() -> String {
    let names: Vec<_> = NPM_AGENTS.iter().map(|agent| agent.adapter.name).collect();
    let (last, others) = names.split_last().expect("there are several");
    format!("{} or {last}", others.join(", "))
}

pub enum WorkerSpec {
    Npm(&'static NpmAgent),
    Custom(CustomWorker),
}

impl WorkerSpec {
    /// Finds a worker by name. The owner's own entry wins over a known name.
    pub fn named(policy: &Policy, name: &Name) -> Result<Self> {
        let custom = policy.workers.get(name).cloned().map(Self::Custom);
        let known = NPM_AGENTS.iter().find(|known| known.adapter.name == name.as_str());
        custom.or(known.map(Self::Npm)).with_context(|| {
            let added: String = policy.workers.keys().map(|added| format!("{added}, ")).collect();
            format!(
                "no worker is named {name}; use {added}{}, or add it with `tieline agent worker add {name} -- COMMAND`",
                npm_agent_names()
            )
        })
    }

    pub(crate) fn family(&self, name: &Name) -> AgentFamily {
        AgentFamily::of(name, if let Self::Custom(custom) = self { &custom.command } else { &[] })
    }

    pub(super) fn sign_in(&self) -> &'static str {
        match self {
            Self::Npm(known) => known.sign_in,
            Self::Custom(_) => "sign in with its own program on the machine, or start tieline with its API key set",
        }
    }
}

/// Returns the agents on this machine, in the order in which one is chosen: the owner's own, then the known ones on
/// `PATH`.
pub fn found(policy: &Policy) -> Vec<Name> {
    let installed = NPM_AGENTS
        .iter()
        .filter(|known| which::which(known.adapter.name).is_ok())
        .map(|known| Name::nearest(known.adapter.name));
    policy.workers.keys().cloned().chain(installed.filter(|name| !policy.workers.contains_key(name))).collect()
}

/// Returns the agents that a request may name where the rules name none: those that are found, and then those that the
/// owner has had fetched.
pub fn available(system: &LocalSystem, policy: &Policy) -> Vec<Name> {
    let mut names = found(policy);
    let fetched = NPM_AGENTS.iter().filter(|known| npm::has_fetched(system, &known.adapter));
    names.extend(
        fetched.map(|known| Name::nearest(known.adapter.name)).filter(|name| !names.contains(name)).collect::<Vec<_>>(),
    );
    names
}

/// Whether a worker can start without a download.
pub fn is_ready_to_start(system: &LocalSystem, policy: &Policy, name: &Name) -> bool {
    match WorkerSpec::named(policy, name) {
        Ok(WorkerSpec::Npm(known)) => npm::has_fetched(system, &known.adapter),
        named => named.is_ok(),
    }
}

/// Returns the worker for a repository: the one that its rules name, or else the first that is found.
pub fn choose(policy: &Policy, named: Option<&Name>) -> Result<Name> {
    named.cloned().or_else(|| found(policy).into_iter().next()).context(
        "no coding agent was found on the machine. Install one, such as Claude Code or Codex, and sign in to it. \
         With its API key in tieline's environment, `tieline agent allow DIR --worker claude` is enough: it is then fetched",
    )
}
