//! The mailbox's commands, which are dotline's: the same flags, output and exit codes.

mod channel;
mod claude_settings;
mod guidance;
mod hook;
mod import;
mod sender;
mod session;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use jiff::{Span, SpanRelativeTo, Timestamp};
use tieline_core::{Refusal, RefusalCode};
use tieline_hub::mailbox::Mailbox;

pub use self::import::{adopt_dotline_data, unimported_dotline_warning};
use crate::{ExitCode, config::ConfigFile, home::TielineHome, start::ListenArgs, terminal, tokens};

#[derive(Subcommand)]
pub enum MailCommand {
    /// Make the home, and print the token file's path
    Init,
    /// Send a message to the open coding session, and print its id
    Send {
        #[command(flatten)]
        words: MessageTextArgs,
        /// A short subject
        #[arg(long, default_value = "", hide_default_value = true)]
        topic: String,
        /// The id that a failed send printed. Repeating a send with it is always safe [default: a new one]
        #[arg(long, value_name = "ID")]
        client_id: Option<String>,
    },
    /// Wait for the reply to a message, and print it
    Wait {
        id: i64,
        /// How long to wait. It may be a fraction
        #[arg(long, default_value_t = 10.0)]
        minutes: f64,
    },
    /// Print the replies, as JSON
    Replies {
        /// Only those with a higher id
        #[arg(long, default_value_t = 0, value_name = "N")]
        after: u64,
    },
    /// Check that the hub answers. Sends no token
    Health,
    /// List the unanswered messages, and who holds each
    Pending {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print each new message as a line of JSON
    Watch {
        /// Keep this session's claims from lapsing for as long as this runs
        #[arg(long, value_name = "SESSION")]
        by: Option<String>,
    },
    /// Take a message for a session. Exits with 3 if it is another's, or answered
    Claim {
        id: i64,
        #[arg(long, value_name = "SESSION")]
        by: String,
    },
    /// Answer a message, and print the reply's id
    Reply {
        id: i64,
        #[command(flatten)]
        words: MessageTextArgs,
        /// Only if this session holds the message; otherwise exit with 3
        #[arg(long, value_name = "SESSION")]
        by: Option<String>,
    },
    /// What Claude Code runs as a hook
    #[command(subcommand)]
    Hook(HookCommand),
    /// Add the SessionStart hook to Claude Code's settings
    InstallHook {
        /// The settings file [default: settings.json in CLAUDE_CONFIG_DIR or ~/.claude]
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
        /// Take the hook out again
        #[arg(long)]
        uninstall: bool,
    },
    /// Be a Claude Code channel, on standard input and output
    Channel {
        /// Run the hub too, unless one is running on this home
        #[arg(long)]
        serve: bool,
        #[command(flatten)]
        listen: ListenArgs,
    },
    /// Remove answered messages and their replies. Ids are never used again
    Prune {
        /// How long ago they were answered, such as 30d or 12h
        #[arg(long, value_name = "TIME")]
        older_than: String,
    },
    /// Bring over another program's data
    #[command(subcommand)]
    Import(import::ImportCommand),
}

#[derive(Subcommand)]
pub enum HookCommand {
    /// Print what a new session should know
    SessionStart,
}

#[derive(clap::Args)]
pub struct MessageTextArgs {
    /// The text. Words are joined by spaces
    #[arg(allow_negative_numbers = true)]
    text: Vec<String>,
    /// Read the text from this UTF-8 file instead
    #[arg(long)]
    file: Option<PathBuf>,
}

impl MessageTextArgs {
    fn read(self) -> Result<String> {
        match (self.file, self.text.is_empty()) {
            (Some(file), true) => terminal::read_file(&file),
            (None, false) => terminal::words(self.text),
            _ => bail!("give the text as words or with --file, one or the other"),
        }
    }
}

impl MailCommand {
    pub async fn run(self, home: &TielineHome) -> Result<ExitCode> {
        // A channel handles signals itself, because it has a hub to stop.
        let result = match self {
            Self::Channel { serve, listen } => channel::run(home, serve.then_some(listen)).await,
            command => tokio::select! {
                result = command.dispatch(home) => result,
                _ = tokio::signal::ctrl_c() => return Ok(130),
            },
        };
        match result {
            Err(error)
                if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == RefusalCode::Conflict) =>
            {
                terminal::print_error(&error);
                Ok(3)
            }
            result => result.map(|()| 0),
        }
    }

    async fn dispatch(self, home: &TielineHome) -> Result<()> {
        match self {
            Self::Init => {
                ConfigFile::write_default(home)?;
                open(home).await?;
                terminal::print(&tokens::mailbox_token(&home.offline_hub().await?, home).await?.to_string_lossy());
            }
            Self::Send { words, topic, client_id } => sender::send(home, words.read()?, topic, client_id).await?,
            Self::Wait { id, minutes } => sender::wait(home, id, minutes).await?,
            Self::Replies { after } => sender::replies(home, after).await?,
            Self::Health => sender::health(home).await?,
            Self::Pending { json } => session::pending(&open(home).await?, json).await?,
            Self::Watch { by } => session::watch(&open(home).await?, by).await?,
            Self::Claim { id, by } => open(home).await?.claim(id, &by).await?,
            Self::Reply { id, words, by } => {
                let text = words.read()?;
                terminal::print(&open(home).await?.reply(id, text, by.as_deref()).await?.id.to_string());
            }
            Self::Hook(HookCommand::SessionStart) => hook::session_start(home).await?,
            Self::InstallHook { settings, uninstall } => claude_settings::edit(settings, !uninstall)?,
            Self::Prune { older_than } => {
                let span = older_than.trim().to_lowercase().parse::<Span>();
                let age = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())).ok();
                let Some(age) = age else {
                    bail!("--older-than takes a number and a unit up to weeks, such as 30d or 12h")
                };
                ensure!(!age.is_negative(), "--older-than cannot be negative");
                let removed = open(home).await?.prune(Timestamp::now().checked_sub(age)?).await?;
                terminal::print(&format!("Removed {removed} of the answered messages, with their replies."));
            }
            Self::Import(command) => command.run(home).await?,
            Self::Channel { .. } => unreachable!("it is run above"),
        }
        Ok(())
    }
}

/// Opens the home's mailbox. A home that was dotline's has its messages brought over the first time.
pub async fn open(home: &TielineHome) -> Result<Mailbox> {
    let mailbox = Mailbox::new(home.hub_store(&home.database()?).await?, home.channels());
    adopt_dotline_data(home, &mailbox).await?;
    Ok(mailbox)
}
