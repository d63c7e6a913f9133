//! `tieline token`, and the tokens that a home keeps in files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use secrecy::{ExposeSecret, SecretString};
use tieline_core::{Name, Scope};
use tieline_hub::{
    Hub, Operation,
    auth::{self, CreateToken, ListTokens, RevokeToken, RotateToken},
    mailbox::MAIN_TOKEN,
};
use tieline_store::HubStore;

use crate::{
    client::Client,
    home::{self, APP_TOKEN, Home, MACHINE_TOKEN, MAILBOX_TOKEN, OWNER_TOKEN},
    host, own_hub, terminal,
};

#[derive(clap::Args)]
#[command(arg_required_else_help = true, args_conflicts_with_subcommands = true)]
pub struct TokenArgs {
    #[command(subcommand)]
    command: Option<TokenCommand>,
    /// Print the mailbox's token. Not for a session that is recorded or shared
    #[arg(long)]
    show: bool,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Make a token and print it. Only its hash is kept, so it cannot be shown again
    Create {
        name: Name,
        /// app: the MCP tools. agent-vm: the host tools, on work ledgers, for seven days. mailbox: its own messages. machine: the link, for a machine of this name. metrics: /metrics. owner: everything
        #[arg(long, default_value = "app")]
        scope: Scope,
    },
    /// List the tokens by name
    List {
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Replace a token, at once. Prints the file that holds the new one, or the token if no file of the home does
    Rotate {
        #[arg(default_value = MAIN_TOKEN)]
        name: Name,
    },
    /// Stop a token from working, at once
    Revoke { name: Name },
}

impl TokenArgs {
    pub async fn run(self, home: &Home) -> Result<()> {
        match self.command {
            None => {
                let token = home.token(MAILBOX_TOKEN)?;
                terminal::note(
                    "Warning: this is a secret. Whoever has it can send to your coding session and read the replies.",
                );
                terminal::print(token.expose_secret());
            }
            Some(TokenCommand::Create { name, scope }) => {
                host::print(&as_owner(home, CreateToken { name, scope }).await?, false)
            }
            Some(TokenCommand::List { json }) => host::print(&as_owner(home, ListTokens {}).await?, json),
            Some(TokenCommand::Revoke { name }) => host::print(&as_owner(home, RevokeToken { name }).await?, false),
            Some(TokenCommand::Rotate { name }) => {
                let rotated = as_owner(home, RotateToken { name }).await?;
                let files = [MAILBOX_TOKEN, OWNER_TOKEN, APP_TOKEN, MACHINE_TOKEN].map(|file| home.path.join(file));
                let held = |path: &PathBuf| {
                    home::read_token(path).is_ok_and(|old| auth::hash(old.expose_secret()) == rotated.replaces)
                };
                let files: Vec<_> =
                    files.into_iter().chain(home::variable("TOKEN_FILE").map(Into::into)).filter(held).collect();
                for path in &files {
                    home::write_token(path, &rotated.token.as_str().into())?;
                }
                terminal::print(&files.first().map_or(rotated.token, |path| path.display().to_string()));
            }
        }
        Ok(())
    }
}

/// Goes through the hub if there is one to ask, and otherwise straight to the home's database.
pub async fn as_owner<O: Operation>(home: &Home, operation: O) -> Result<O::Output> {
    if home.running_hub().is_none() && !home::is_set("TIELINE_URL") {
        own_hub::refuse_if_elsewhere(home)?;
        return Ok(tieline_hub::call_as_owner(&home.offline_hub().await?, operation).await?);
    }
    Client::of(home)?.call(&operation).await
}

/// What follows the names of a home's own tokens. Of the homes that share a database, only the first has nothing there,
/// so that none replaces another's.
pub async fn suffix(store: &HubStore, home: &Home) -> Result<String> {
    if !store.is_shared() {
        return Ok(String::new());
    }
    let path = home.path.join("data/home.id");
    let _turn = home.take_turn("id").await?;
    if !path.exists() {
        home::write_private(&path, &format!("{:08x}\n", rand::random::<u32>()))?;
    }
    let id = terminal::read_file(&path)?.trim().to_owned();
    Ok(if store.agree_on("home", &id).await? == id { String::new() } else { format!("-{id}") })
}

async fn own_name(hub: &Hub, home: &Home, name: &str) -> Result<Name> {
    let suffix = suffix(hub.store(), home).await?;
    Ok(Name::nearest(&if suffix.is_empty() { name.into() } else { format!("{name:.50}{suffix}") }))
}

/// The file, the name and the scope of one of a home's own tokens.
pub type Own = (&'static str, &'static str, Scope);
pub const OWNER: Own = (OWNER_TOKEN, "owner", Scope::Owner);
pub const APP: Own = (APP_TOKEN, "local-app", Scope::App);
const MAILBOX: Own = (MAILBOX_TOKEN, MAIN_TOKEN, Scope::Mailbox);

/// The token in one of the home's files, made valid. A missing or revoked one is replaced.
pub async fn in_file(
    hub: &Hub,
    home: &Home,
    (file, name, scope): (impl AsRef<Path>, &str, Scope),
) -> Result<SecretString> {
    let path = &home.path.join(file);
    let name = &own_name(hub, home, name).await?;
    let _turn = home.take_turn("token").await?;
    if path.exists() {
        let token = home::read_token(path)?;
        if auth::adopt_token(hub.store(), name, scope, &token).await? {
            return Ok(token);
        }
        tracing::warn!("the token in {} was revoked or is another's, so it gets a new one", path.display());
    }
    let token = auth::new_token();
    home::write_token(path, &token)?;
    auth::adopt_token(hub.store(), name, scope, &token).await?;
    Ok(token)
}

/// Makes valid the tokens that the home has files for.
pub async fn adopt_files(hub: &Hub, home: &Home) -> Result<()> {
    let machine = home::host_name();
    for own in [OWNER, APP, MAILBOX, (MACHINE_TOKEN, machine.as_str(), Scope::Machine)] {
        if home.path.join(own.0).exists() {
            in_file(hub, home, own).await?;
        }
    }
    Ok(())
}

/// Makes the mailbox's main token valid, and returns its file: the one that the environment names, as in dotline, unless
/// that holds some other credential's token.
pub async fn mailbox_token(hub: &Hub, home: &Home) -> Result<PathBuf> {
    let name = own_name(hub, home, MAIN_TOKEN).await?;
    let path = match home::variable("TOKEN_FILE").map(PathBuf::from) {
        Some(path)
            if !path.exists()
                || auth::adopt_token(hub.store(), &name, Scope::Mailbox, &home::read_token(&path)?).await? =>
        {
            path
        }
        _ => home.path.join(MAILBOX_TOKEN),
    };
    in_file(hub, home, (std::path::absolute(&path)?, MAIN_TOKEN, Scope::Mailbox)).await?;
    Ok(path)
}

/// Makes `token` the mailbox's main token, unless it was revoked here.
pub async fn take_mailbox_token(hub: &Hub, home: &Home, token: &SecretString) -> Result<bool> {
    let path = home.path.join(MAILBOX_TOKEN);
    let is_valid =
        auth::adopt_token(hub.store(), &own_name(hub, home, MAIN_TOKEN).await?, Scope::Mailbox, token).await?;
    if is_valid && !home::read_token(&path).is_ok_and(|old| old.expose_secret() == token.expose_secret()) {
        home::write_token(&path, token)?;
    }
    Ok(is_valid)
}
