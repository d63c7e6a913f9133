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
    client::HttpClient,
    home::{self, APP_TOKEN, MACHINE_TOKEN, MAILBOX_TOKEN, OWNER_TOKEN, TielineHome},
    host, machine_hub, terminal,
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
        /// app: the MCP tools. computer: those and the computer's tools. agent-vm: the host tools, on work ledgers, for seven days. mailbox: its own messages. machine: the link, for a machine of this name. metrics: /metrics. owner: everything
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
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        match self.command {
            None => {
                let token = home.token(MAILBOX_TOKEN)?;
                terminal::note(
                    "Warning: this is a secret. Whoever has it can send to your coding session and read the replies.",
                );
                terminal::print(token.expose_secret());
            }
            Some(TokenCommand::Create { name, scope }) => {
                host::print(&call_as_owner(home, CreateToken { name, scope }).await?, false)
            }
            Some(TokenCommand::List { json }) => host::print(&call_as_owner(home, ListTokens {}).await?, json),
            Some(TokenCommand::Revoke { name }) => {
                host::print(&call_as_owner(home, RevokeToken { name }).await?, false)
            }
            Some(TokenCommand::Rotate { name }) => {
                let rotated = call_as_owner(home, RotateToken { name }).await?;
                let files = [MAILBOX_TOKEN, OWNER_TOKEN, APP_TOKEN, MACHINE_TOKEN].map(|file| home.path.join(file));
                let holds_old_token = |path: &PathBuf| {
                    home::read_token(path).is_ok_and(|old| auth::hash(old.expose_secret()) == rotated.replaces)
                };
                let files: Vec<_> = files
                    .into_iter()
                    .chain(home::variable("TOKEN_FILE").map(Into::into))
                    .filter(holds_old_token)
                    .collect();
                for path in &files {
                    home::write_token(path, &rotated.token.as_str().into())?;
                }
                terminal::print(&files.first().map_or(rotated.token, |path| path.display().to_string()));
            }
        }
        Ok(())
    }
}

/// Runs an operation as the owner. The call goes through the hub if there is one to ask, and otherwise straight to the
/// home's database.
pub async fn call_as_owner<O: Operation>(home: &TielineHome, operation: O) -> Result<O::Output> {
    if home.running_hub().is_none() && !home::is_set("TIELINE_URL") {
        machine_hub::refuse_if_elsewhere(home)?;
        return Ok(tieline_hub::call_as_owner(&home.offline_hub().await?, operation).await?);
    }
    HttpClient::of(home)?.call(&operation).await
}

/// Returns the suffix for the names of a home's own tokens. Of the homes that share a database, only the first has an
/// empty suffix, so that no home replaces another's tokens.
pub async fn suffix(store: &HubStore, home: &TielineHome) -> Result<String> {
    if !store.is_shared() {
        return Ok(String::new());
    }
    let path = home.path.join("data/home.id");
    let _lock = home.wait_for_lock("id").await?;
    if !path.exists() {
        home::write_private(&path, &format!("{:08x}\n", rand::random::<u32>()))?;
    }
    let id = terminal::read_file(&path)?.trim().to_owned();
    Ok(if store.agree_on("home", &id).await? == id { String::new() } else { format!("-{id}") })
}

async fn token_name(hub: &Hub, home: &TielineHome, name: &str) -> Result<Name> {
    let suffix = suffix(hub.store(), home).await?;
    Ok(Name::nearest(&if suffix.is_empty() { name.into() } else { format!("{name:.50}{suffix}") }))
}

/// The file, the name and the scope of one of a home's own tokens.
pub type HomeTokenSpec = (&'static str, &'static str, Scope);
pub const OWNER: HomeTokenSpec = (OWNER_TOKEN, "owner", Scope::Owner);
pub const APP: HomeTokenSpec = (APP_TOKEN, "local-app", Scope::App);
const MAILBOX: HomeTokenSpec = (MAILBOX_TOKEN, MAIN_TOKEN, Scope::Mailbox);

/// Returns the token in one of the home's files, and makes it valid. A missing or revoked token is replaced.
pub async fn ensure_token_file(
    hub: &Hub,
    home: &TielineHome,
    (file, name, scope): (impl AsRef<Path>, &str, Scope),
) -> Result<SecretString> {
    let path = &home.path.join(file);
    let name = &token_name(hub, home, name).await?;
    let _lock = home.wait_for_lock("token").await?;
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
pub async fn adopt_files(hub: &Hub, home: &TielineHome) -> Result<()> {
    let machine = home::host_name();
    for spec in [OWNER, APP, MAILBOX, (MACHINE_TOKEN, machine.as_str(), Scope::Machine)] {
        if home.path.join(spec.0).exists() {
            ensure_token_file(hub, home, spec).await?;
        }
    }
    Ok(())
}

/// Makes the mailbox's main token valid, and returns its file: the file that the environment names, as in dotline,
/// unless that holds some other credential's token.
pub async fn mailbox_token(hub: &Hub, home: &TielineHome) -> Result<PathBuf> {
    let name = token_name(hub, home, MAIN_TOKEN).await?;
    let path = match home::variable("TOKEN_FILE").map(PathBuf::from) {
        Some(path)
            if !path.exists()
                || auth::adopt_token(hub.store(), &name, Scope::Mailbox, &home::read_token(&path)?).await? =>
        {
            path
        }
        _ => home.path.join(MAILBOX_TOKEN),
    };
    ensure_token_file(hub, home, (std::path::absolute(&path)?, MAIN_TOKEN, Scope::Mailbox)).await?;
    Ok(path)
}

/// Makes `token` the mailbox's main token, unless it was revoked here.
pub async fn take_mailbox_token(hub: &Hub, home: &TielineHome, token: &SecretString) -> Result<bool> {
    let path = home.path.join(MAILBOX_TOKEN);
    let is_valid =
        auth::adopt_token(hub.store(), &token_name(hub, home, MAIN_TOKEN).await?, Scope::Mailbox, token).await?;
    if is_valid && !home::read_token(&path).is_ok_and(|old| old.expose_secret() == token.expose_secret()) {
        home::write_token(&path, token)?;
    }
    Ok(is_valid)
}
