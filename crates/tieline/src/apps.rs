//! The owner's commands for chat apps and hearing back: `open`, `apps`, `webhook`, `notify`, `control` and `audit`.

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

use crate::{client::Client, home::Home, host, terminal, tokens::as_owner};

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
    Apps(Apps),
    /// Take calls from GitHub and others, for chat apps to hear of
    #[command(subcommand)]
    Webhook(Webhook),
    /// Be told of questions and endings by ntfy or email
    #[command(subcommand)]
    Notify(Notify),
    /// Shut every app out, or let them in again. With no word, say which it is
    Control { state: Option<Switch> },
    /// Show who did what, newest first
    Audit {
        /// Where the last page ended
        #[arg(long)]
        cursor: Option<Cursor>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Format {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Subcommand)]
pub enum Apps {
    /// List them, with their subscriptions
    List(Format),
    /// End an app's tokens and subscriptions, at once
    Disconnect { name: Name },
    /// Let an app drive your tasks' computers and those that you share, or stop that
    Computer { name: Name, state: Switch },
}

#[derive(Subcommand)]
pub enum Webhook {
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
        format: Format,
    },
    /// List the hooks
    List(Format),
    /// Remove a hook
    Rm { name: Name },
}

#[derive(Subcommand)]
pub enum Notify {
    /// Add a notifier, or replace the one of the same name
    #[command(subcommand)]
    Add(Way),
    /// Send a test message, and say whether it went
    Test { name: Option<Name> },
    /// List the notifiers, with the last failure of each
    List(Format),
    /// Remove a notifier
    Rm { name: Name },
}

#[derive(Subcommand)]
pub enum Way {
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

async fn show<O: Operation>(home: &Home, operation: O, json: bool) -> Result<()> {
    as_owner(home, operation).await.map(|output| host::print(&output, json))
}

fn ask_if(is_wanted: bool, what: &str) -> Result<Option<String>> {
    let value = is_wanted.then(|| terminal::ask_secretly(&[what])).transpose()?.map(|mut values| values.remove(0));
    ensure!(
        value.as_ref().is_none_or(|it| !it.is_empty()),
        "no {} was given; type it or pipe it in",
        what.to_lowercase()
    );
    Ok(value)
}

impl AppsCommand {
    pub async fn run(self, home: &Home) -> Result<()> {
        match self {
            Self::Open { local, qr } => {
                let url = Client::of(home)?.call(&CreateLink { local }).await?.url;
                if qr || (io::stderr().is_terminal() && url.starts_with("https:")) {
                    // Drawn for light letters on a dark ground. Phones read it the other way round too.
                    let code = QrCode::with_error_correction_level(&url, EcLevel::L)?;
                    terminal::note(&code.render().dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build());
                }
                terminal::note("This link signs a browser in as the owner. It works once, within ten minutes.");
                terminal::print(&url);
                Ok(())
            }
            Self::Apps(Apps::List(format)) => show(home, ListApps {}, format.json).await,
            Self::Apps(Apps::Disconnect { name }) => show(home, DisconnectApp { name }, false).await,
            Self::Apps(Apps::Computer { name, state }) => {
                show(home, GrantComputer { name, on: state == Switch::On }, false).await
            }
            Self::Webhook(Webhook::Add { name, secret, no_apps, format }) => {
                show(home, AddHook { name, secret: ask_if(secret, "Secret")?, no_apps }, format.json).await
            }
            Self::Webhook(Webhook::List(format)) => show(home, ListHooks {}, format.json).await,
            Self::Webhook(Webhook::Rm { name }) => show(home, RemoveHook { name }, false).await,
            Self::Notify(Notify::Add(Way::Ntfy { url, token, name })) => {
                show(
                    home,
                    AddNotifier { name, channel: NotifierChannel::Ntfy { url, token: ask_if(token, "Token")? } },
                    false,
                )
                .await
            }
            Self::Notify(Notify::Add(Way::Email { to, smtp, user, from, name })) => {
                let password = ask_if(user.is_some(), "Password")?;
                let from = from.unwrap_or(to.clone());
                show(
                    home,
                    AddNotifier { name, channel: NotifierChannel::Email { to, from, smtp, user, password } },
                    false,
                )
                .await
            }
            Self::Notify(Notify::Test { name }) => show(home, TestNotifiers { name }, false).await,
            Self::Notify(Notify::List(format)) => show(home, ListNotifiers {}, format.json).await,
            Self::Notify(Notify::Rm { name }) => show(home, RemoveNotifier { name }, false).await,
            Self::Control { state: Some(state) } => show(home, SetControl { on: state == Switch::On }, false).await,
            Self::Control { state: None } => show(home, GetControl {}, false).await,
            Self::Audit { cursor, format } => show(home, ReadAuditLog { cursor }, format.json).await,
        }
    }
}
