//! The owner's commands for chat apps and notifications: `open`, `apps`, `webhook`, `notify`, `control` and `audit`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::Subcommand;
use qrcode::{EcLevel, QrCode, render::unicode::Dense1x2};
use tieline_core::Name;
use tieline_hub::{
    Cursor, Operation,
    accounts::{DisconnectApp, GetControl, GrantComputer, ListApps, ReadAuditLog, SetControl},
    auth::CreateLink,
    events::{
        hooks::{AddHook, ListHooks, RemoveHook},
        notify::{AddNotifier, ListNotifiers, NotifierChannel, RemoveNotifier, TestNotifiers},
    },
};

use crate::{client::HttpClient, home::TielineHome, host, terminal, tokens::call_as_owner};

#[derive(Subcommand)]
pub enum AppsCommand {
    /// Print a link that signs you in to a browser, once
    Open {
        /// For this machine's own address, though there is a public one
        #[arg(long)]
        local: bool,
        /// Show it as a QR code too, as a terminal does by itself when the link is public
        #[arg(long)]
        qr: bool,
    },
    /// List and disconnect the chat apps that you have allowed
    #[command(subcommand)]
    Apps(ConnectedAppsCommand),
    /// Take calls from GitHub and others, for chat apps to hear of
    #[command(subcommand)]
    Webhook(WebhookCommand),
    /// Be told of questions and endings by ntfy or email
    #[command(subcommand)]
    Notify(NotifyCommand),
    /// Shut every app out, or let them in again. With no word, say which it is
    Control { state: Option<OnOrOff> },
    /// Show who did what, newest first
    Audit {
        /// Where the last page ended
        #[arg(long)]
        cursor: Option<Cursor>,
        #[command(flatten)]
        format: FormatArgs,
    },
}

#[derive(clap::Args)]
pub struct FormatArgs {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum OnOrOff {
    On,
    Off,
}

#[derive(Subcommand)]
pub enum ConnectedAppsCommand {
    /// List them, with their subscriptions
    List(FormatArgs),
    /// End an app's tokens and subscriptions, at once
    Disconnect { name: Name },
    /// Let an app drive your tasks' computers and those that you share, or stop that
    Computer { name: Name, state: OnOrOff },
}

#[derive(Subcommand)]
pub enum WebhookCommand {
    /// Make a hook, and print its address and secret. It takes GitHub's and Standard Webhooks' signatures
    Add {
        name: Name,
        /// Use the sender's own secret, which is asked for or read from standard input
        #[arg(long)]
        secret: bool,
        /// Keep its calls from chat apps. They are then only context for the tasks that they name
        #[arg(long)]
        no_apps: bool,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// List the hooks
    List(FormatArgs),
    /// Remove a hook
    Rm { name: Name },
}

#[derive(Subcommand)]
pub enum NotifyCommand {
    /// Add a notifier, or replace the one of the same name
    #[command(subcommand)]
    Add(NotifierChannelCommand),
    /// Send a test message, and say whether it went
    Test { name: Option<Name> },
    /// List the notifiers, with the last failure of each
    List(FormatArgs),
    /// Remove a notifier
    Rm { name: Name },
}

#[derive(Subcommand)]
pub enum NotifierChannelCommand {
    /// An ntfy topic
    Ntfy {
        /// Like https://ntfy.sh/A-LONG-RANDOM-TOPIC
        url: String,
        /// Use an access token, which is asked for or read from standard input
        #[arg(long)]
        token: bool,
        #[arg(long, default_value = "ntfy")]
        name: Name,
    },
    /// Email, through your own mail server
    Email {
        to: String,
        /// smtps://HOST for TLS, or smtp://HOST:587 for STARTTLS
        #[arg(long, value_name = "URL")]
        smtp: String,
        /// Sign in as this user. The password is asked for, or read from standard input
        #[arg(long)]
        user: Option<String>,
        /// The sender [default: the same as TO]
        #[arg(long)]
        from: Option<String>,
        #[arg(long, default_value = "email")]
        name: Name,
    },
}

async fn call_and_print<O: Operation>(home: &TielineHome, operation: O, json: bool) -> Result<()> {
    call_as_owner(home, operation).await.map(|output| host::print(&output, json))
}

fn prompt_for_secret_if(is_wanted: bool, what: &str) -> Result<Option<String>> {
    let value =
        is_wanted.then(|| terminal::prompt_for_secrets(&[what])).transpose()?.map(|mut values| values.remove(0));
    ensure!(
        value.as_ref().is_none_or(|secret| !secret.is_empty()),
        "no {} was given; type it or pipe it in",
        what.to_lowercase()
    );
    Ok(value)
}

impl AppsCommand {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        match self {
            Self::Open { local, qr } => {
                let url = HttpClient::of(home)?.call(&CreateLink { local }).await?.url;
                if qr || (io::stderr().is_terminal() && url.starts_with("https:")) {
                    // The code is drawn for light text on a dark background. Phones read it the other way round too.
                    let code = QrCode::with_error_correction_level(&url, EcLevel::L)?;
                    terminal::note(&code.render().dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build());
                }
                terminal::note("This link signs a browser in as the owner. It works once, within ten minutes.");
                terminal::print(&url);
                Ok(())
            }
            Self::Apps(ConnectedAppsCommand::List(format)) => call_and_print(home, ListApps {}, format.json).await,
            Self::Apps(ConnectedAppsCommand::Disconnect { name }) => {
                call_and_print(home, DisconnectApp { name }, false).await
            }
            Self::Apps(ConnectedAppsCommand::Computer { name, state }) => {
                call_and_print(home, GrantComputer { name, on: state == OnOrOff::On }, false).await
            }
            Self::Webhook(WebhookCommand::Add { name, secret, no_apps, format }) => {
                call_and_print(
                    home,
                    AddHook { name, secret: prompt_for_secret_if(secret, "Secret")?, no_apps },
                    format.json,
                )
                .await
            }
            Self::Webhook(WebhookCommand::List(format)) => call_and_print(home, ListHooks {}, format.json).await,
            Self::Webhook(WebhookCommand::Rm { name }) => call_and_print(home, RemoveHook { name }, false).await,
            Self::Notify(NotifyCommand::Add(NotifierChannelCommand::Ntfy { url, token, name })) => {
                call_and_print(
                    home,
                    AddNotifier {
                        name,
                        channel: NotifierChannel::Ntfy { url, token: prompt_for_secret_if(token, "Token")? },
                    },
                    false,
                )
                .await
            }
            Self::Notify(NotifyCommand::Add(NotifierChannelCommand::Email { to, smtp, user, from, name })) => {
                let password = prompt_for_secret_if(user.is_some(), "Password")?;
                let from = from.unwrap_or(to.clone());
                call_and_print(
                    home,
                    AddNotifier { name, channel: NotifierChannel::Email { to, from, smtp, user, password } },
                    false,
                )
                .await
            }
            Self::Notify(NotifyCommand::Test { name }) => call_and_print(home, TestNotifiers { name }, false).await,
            Self::Notify(NotifyCommand::List(format)) => call_and_print(home, ListNotifiers {}, format.json).await,
            Self::Notify(NotifyCommand::Rm { name }) => call_and_print(home, RemoveNotifier { name }, false).await,
            Self::Control { state: Some(state) } => {
                call_and_print(home, SetControl { on: state == OnOrOff::On }, false).await
            }
            Self::Control { state: None } => call_and_print(home, GetControl {}, false).await,
            Self::Audit { cursor, format } => call_and_print(home, ReadAuditLog { cursor }, format.json).await,
        }
    }
}
