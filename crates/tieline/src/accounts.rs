//! `tieline account`.

use std::num::NonZeroU32;

use anyhow::Result;
use clap::Subcommand;
use tieline_core::Name;
use tieline_hub::{
    Cursor,
    accounts::{AddAccount, Invitation, InviteToAccount, ListAccounts, SetAccount, SwitchAccount},
    is_local,
};

use crate::{home::TielineHome, host, terminal, tokens::call_as_owner};

#[derive(Subcommand)]
pub enum AccountCommand {
    /// Make an account, and print a link that invites its member
    Add {
        name: Name,
        /// Whoever the team's provider knows by this address may sign in to it
        #[arg(long)]
        email: Option<String>,
        /// Print a token with the scope owner for it, in place of a link
        #[arg(long)]
        token: bool,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a new link that signs one browser in to an account
    Invite { name: Name },
    /// List the accounts: id, name, state, email and quotas
    List {
        /// Where the last page ended
        #[arg(long)]
        cursor: Option<Cursor>,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Change an account's email or quotas
    Set(SetAccountArgs),
    /// Shut an account out at once: its browsers, tokens, apps and machines. Its data is kept
    Disable { name: Name },
    /// Let a disabled account in again
    Enable { name: Name },
}

#[derive(clap::Args)]
pub struct SetAccountArgs {
    name: Name,
    /// The account then goes to whoever next signs in with it. none removes it
    #[arg(long)]
    email: Option<String>,
    /// How many machines may join
    #[arg(long, value_name = "N")]
    machines: Option<u32>,
    /// How many tokens and apps; also how many hooks, and how many notifiers and subscriptions
    #[arg(long, value_name = "N")]
    tokens: Option<u32>,
    /// How many sends may wait for their machines
    #[arg(long, value_name = "N")]
    queued: Option<u32>,
    /// Past this the oldest attachments are removed
    #[arg(long, value_name = "N")]
    attachment_megabytes: Option<u32>,
    /// Past this the oldest events of its machines are removed
    #[arg(long, value_name = "N")]
    event_megabytes: Option<u32>,
    /// Over all its tokens. Ten seconds' worth may come at once
    #[arg(long, value_name = "N", value_parser = terminal::at_least_one::<NonZeroU32>)]
    calls_per_second: Option<NonZeroU32>,
    /// On each replica, waits included
    #[arg(long, value_name = "N")]
    calls_at_once: Option<u32>,
}

impl SetAccountArgs {
    fn into_operation(self) -> SetAccount {
        SetAccount {
            name: self.name,
            email: self.email,
            machines: self.machines,
            tokens: self.tokens,
            queued: self.queued,
            attachment_megabytes: self.attachment_megabytes,
            event_megabytes: self.event_megabytes,
            calls_per_second: self.calls_per_second,
            calls_at_once: self.calls_at_once,
        }
    }
}

fn print_invitation(invitation: &Invitation, json: bool) {
    let name = &invitation.name;
    terminal::note(&match invitation.url {
        Some(_) => {
            format!("Send this link to {name} alone. It signs one browser in to their account, within seven days.")
        }
        None => format!("This token may do everything in the account {name}. It cannot be shown again."),
    });
    if invitation.url.as_ref().and_then(|url| url::Url::parse(url).ok()).is_some_and(|url| is_local(url.host())) {
        terminal::note(&format!(
            "It opens only on this machine. For one that opens elsewhere, start the hub with --public-url, and run \
             `tieline account invite {name}`."
        ));
    }
    host::print(invitation, json);
}

impl AccountCommand {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        match self {
            Self::Add { name, email, token, json } => {
                print_invitation(&call_as_owner(home, AddAccount { name, email, token }).await?, json)
            }
            Self::Invite { name } => print_invitation(&call_as_owner(home, InviteToAccount { name }).await?, false),
            Self::List { cursor, json } => host::print(&call_as_owner(home, ListAccounts { cursor }).await?, json),
            Self::Set(args) => host::print(&call_as_owner(home, args.into_operation()).await?, false),
            Self::Disable { name } => {
                host::print(&call_as_owner(home, SwitchAccount { name, on: false }).await?, false)
            }
            Self::Enable { name } => host::print(&call_as_owner(home, SwitchAccount { name, on: true }).await?, false),
        }
        Ok(())
    }
}
