//! `tieline secret`: the owner's secrets, kept in tieline's home and handed to computers, which hold them in memory.

use std::{collections::BTreeMap, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Subcommand;
use reqwest::Method;
use serde_json::{Value, json};
use tieline_core::{Name, secret};
use tieline_host::{
    computer::named::NamedComputer,
    secrets::{StoredSecret, load},
};

use crate::{
    client::{HttpClient, REQUEST_TIMEOUT},
    computer,
    home::{self, TielineHome},
    terminal,
};

const PASSKEY_REGISTRATION_PATH: &str = "/passkeys/registration";

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store a secret, or replace it. The value is asked for, or read from standard input
    Set(SetSecretArgs),
    /// List the secrets' names and kinds, and never their values
    List {
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a secret
    Rm { name: String },
}

#[derive(clap::Args)]
pub struct SetSecretArgs {
    name: String,
    #[arg(hide = true)]
    value: Option<String>,
    /// Make it a login that is typed only on this origin. Give it once for each
    #[arg(long, value_name = "ORIGIN", requires = "username")]
    site: Vec<String>,
    /// The login's user name
    #[arg(long, requires = "site")]
    username: Option<String>,
    /// Also take the login's TOTP key, in base32 or as an otpauth:// link; on standard input, as a second line
    #[arg(long, requires = "site")]
    totp: bool,
    /// Make a passkey for this site, in a running computer's browser
    #[arg(long, value_name = "HOST", conflicts_with = "site")]
    passkey: Option<String>,
    /// Give it only to this named computer. Give it once for each [default: all]. Tasks get it by `agent allow --secrets`
    #[arg(long, value_name = "NAME")]
    computer: Vec<Name>,
}

/// Replaces a computer's secrets with those that are meant for it. The caller holds the `computers` lock.
pub async fn deliver(home: &TielineHome, name: &Name, client: &HttpClient) -> Result<()> {
    let meant = load(&home.layout())?
        .into_iter()
        .filter(|(_, stored)| stored.computers.is_empty() || stored.computers.contains(name));
    let set: secret::SecretSet = meant.map(|(name, stored)| (name, stored.secret)).collect();
    let sent = client.send(client.request(Method::PUT, "/secrets", REQUEST_TIMEOUT).json(&set)).await;
    sent.map(drop)
        .with_context(|| format!("{name} did not take the secrets; run `tieline computer up {name}` to try again"))
}

async fn edit_secrets(
    home: &TielineHome,
    edit: impl FnOnce(&mut BTreeMap<String, StoredSecret>) -> Result<()>,
) -> Result<()> {
    home.create()?;
    let _lock = home.wait_for_lock("computers").await?;
    let mut all = load(&home.layout())?;
    edit(&mut all)?;
    secret::parse_set(all.iter().map(|(name, stored)| (name.clone(), json!(stored.secret))).collect())?;
    home::write_private(&home.layout().secrets(), &serde_json::to_string_pretty(&all)?)?;
    let mut outcome = Ok(());
    for (name, client) in computer::running(home).await? {
        outcome = outcome.and(deliver(home, &name, &client).await);
    }
    outcome
}

impl SecretCommand {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        match self {
            Self::Set(set) => set.run(home).await?,
            Self::Rm { name } => {
                let missing = || format!("there is no secret {name:?}; see `tieline secret list`");
                edit_secrets(home, |all| all.remove(&name).map(drop).with_context(missing)).await?;
                terminal::print(&format!("{name} is removed. A job that is already running keeps what it was given."));
            }
            Self::List { json } => {
                let describe = |(name, stored): (String, StoredSecret)| {
                    let mut about = stored.secret.describe(&name);
                    about["computers"] = json!(stored.computers);
                    about
                };
                let all: Vec<_> = load(&home.layout())?.into_iter().map(describe).collect();
                if json {
                    terminal::print_json(&all);
                } else if all.is_empty() {
                    terminal::note("There are no secrets; see `tieline secret set --help`.");
                } else {
                    for about in &all {
                        terminal::print(&row(about));
                    }
                }
            }
        }
        Ok(())
    }
}

fn row(about: &Value) -> String {
    let words = |field: &str| {
        let items = about[field].as_array().map_or(std::slice::from_ref(&about[field]), Vec::as_slice);
        items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    let only = Some(words("computers")).filter(|names| !names.is_empty()).map(|names| format!("only for {names}"));
    let cells = ["name", "kind", "username", "userName", "sites", "rpId"].map(words).into_iter().chain(only);
    cells.filter(|cell| !cell.is_empty()).collect::<Vec<_>>().join("\t")
}

impl SetSecretArgs {
    async fn run(self, home: &TielineHome) -> Result<()> {
        let Self { name, value, site, username, totp, passkey, computer } = self;
        ensure!(
            value.is_none(),
            "leave the value out, since a shell keeps its history: it is asked for, or read from standard input"
        );
        // A refused name may be `NAME=value`, so the error does not repeat it.
        secret::check_name(&name).map_err(|why| anyhow!("that name was refused: {why}"))?;
        let mut passkey_computer = None;
        let entry = match (passkey, username) {
            (Some(host), _) => {
                let mut running = computer::running(home).await?.into_iter();
                let found = running.find(|(name, _)| computer.is_empty() || computer.contains(name));
                let (name, client) = passkey_computer
                    .insert(found.context("a passkey is made in a computer's browser; run `tieline computer up`")?);
                make_passkey(name, client, &host).await?
            }
            (None, Some(username)) => {
                let values = terminal::prompt_for_secrets(&["Password", "TOTP key"][..1 + usize::from(totp)])?;
                ensure!(
                    !values[0].contains('\n'),
                    "the password has two lines; if the second is a TOTP key, add --totp"
                );
                json!({ "kind": "login", "sites": site, "username": username, "password": values[0], "totp": values.get(1) })
            }
            (None, None) => json!({ "kind": "variable", "value": terminal::prompt_for_secrets(&["Value"])?[0] }),
        };
        let checked = secret::parse_set([(name.clone(), entry)].into())?;
        let sites: Vec<_> = site.iter().filter_map(|site| secret::origin_of(site)).collect();
        edit_secrets(home, |all| {
            all.extend(
                checked.into_iter().map(|(name, secret)| (name, StoredSecret { secret, computers: computer.clone() })),
            );
            Ok(())
        })
        .await?;
        if let Some((_, client)) = passkey_computer {
            client.send(client.request(Method::DELETE, PASSKEY_REGISTRATION_PATH, REQUEST_TIMEOUT)).await?;
        }
        let only = if sites.is_empty() { String::new() } else { format!(", for {}", sites.join(" and ")) };
        terminal::print(&format!("{name} is stored{only}."));
        for unknown in computer.iter().filter(|name| NamedComputer::named(&home.layout(), name).started().is_err()) {
            terminal::note(&format!("There is no computer named {unknown} yet; see `tieline computer list`."));
        }
        Ok(())
    }
}

async fn make_passkey(name: &Name, client: &HttpClient, host: &str) -> Result<Value> {
    let request =
        |method, tail: &str| client.request(method, &format!("{PASSKEY_REGISTRATION_PATH}{tail}"), REQUEST_TIMEOUT * 3);
    let mut registration: Value = client.json(request(Method::PUT, "").json(&json!({ "rpId": host }))).await?;
    terminal::note(&format!("Now add a passkey on {host}, in {name}'s browser. This waits for ten minutes."));
    loop {
        let next = match registration["state"].as_str().unwrap_or_default() {
            "registered" => return Ok(registration["credential"].take()),
            "asked" => {
                terminal::note(&format!(
                    "{} asks for a passkey for {}. Make it? [y/N]",
                    registration["origin"], registration["userName"]
                ));
                let approved = io::stdin()
                    .lines()
                    .next()
                    .transpose()?
                    .is_some_and(|line| line.trim_start().starts_with(['y', 'Y']));
                request(Method::POST, "/answer").json(&json!({ "id": registration["id"], "approved": approved }))
            }
            "idle" => bail!("no passkey was made: it was denied, or the site did not ask in time"),
            state => request(Method::GET, &format!("?after={state}")),
        };
        registration = client.json(next).await?;
    }
}
