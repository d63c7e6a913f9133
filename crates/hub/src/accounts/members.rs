//! The operator's operations on accounts. Each member owns an account, and sees nothing of any other.

use std::num::NonZeroU32;

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tieline_core::{AccountId, Name, Quotas, Reader, Refusal, Scope};
use tieline_store::hub::Account;

use crate::{
    audit::AuditRecord,
    auth::{DerivedTokenKind, parse_email},
    credentials::{new_credential, owner_credential},
    operation::{Call, Callers, Effect, Operation},
    paths::SIGN_IN_PATH,
    results::{self, Cursor, Done, PAGE_ROWS, Render},
    secrets::new_token,
};

async fn find_account(call: &Call, name: &Name) -> Result<Account, Refusal> {
    let found = call.hub.store.account_named(name).await?;
    found.ok_or_else(|| {
        Refusal::not_found(format!("no account is named {name}")).with_command("list them", "tieline account list")
    })
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddAccount {
    pub name: Name,
    pub email: Option<String>,
    /// Whether to make a token with the scope owner, in place of a link.
    #[serde(default)]
    pub token: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InviteToAccount {
    pub name: Name,
}

#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub name: Name,
    /// A link that signs one browser in to the account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl Operation for AddAccount {
    const NAME: &str = "account_add";
    const SCOPE: Scope = Scope::Owner;
    const CALLERS: Callers = Callers::Operator;
    const EFFECT: Effect = Effect::Adds;
    type Output = Invitation;

    async fn run(self, call: &Call) -> Result<Invitation, Refusal> {
        let name = self.name;
        let address = parse_email(&self.email.unwrap_or_default())?;
        let account = call.hub.store.add_account(&name, address.as_deref()).await?.ok_or_else(|| {
            Refusal::conflict("an account has that name or email")
                .with_advice("`tieline account list` shows it, and `tieline account invite NAME` makes a new link")
        })?;
        if !self.token {
            return InviteToAccount { name }.run(call).await;
        }
        let token = new_token().expose_secret().to_owned();
        call.hub
            .store
            .add_credential(&new_credential(account.id, Name::nearest("owner"), Scope::Owner, &token))
            .await?;
        Ok(Invitation { name, url: None, token: Some(token) })
    }
}

impl Operation for InviteToAccount {
    const NAME: &str = "account_invite";
    const SCOPE: Scope = Scope::Owner;
    const CALLERS: Callers = Callers::Operator;
    const EFFECT: Effect = Effect::Adds;
    type Output = Invitation;

    async fn run(self, call: &Call) -> Result<Invitation, Refusal> {
        let hub = &call.hub;
        let Account { id, name, is_disabled, .. } = find_account(call, &self.name).await?;
        if is_disabled {
            return Err(Refusal::conflict(format!("{name} is disabled"))
                .with_command("enable it", format!("tieline account enable {name}")));
        }
        let owner = owner_credential(&hub.store, id).await?;
        let (token, stored) = DerivedTokenKind::INVITATION.issue(());
        hub.store.add_derived_token(&owner, stored, Timestamp::now()).await?;
        // The link would let the operator in too, so the member's audit log shows that it was made.
        hub.audit(
            &owner,
            AuditRecord { who: Name::nearest("operator"), ..AuditRecord::new(&owner, "invitation.create", None) },
        )
        .await;
        Ok(Invitation { name, url: Some(hub.url_of(&format!("{SIGN_IN_PATH}#{token}"))), token: None })
    }
}

impl Render for Invitation {
    fn render(&self, _: Reader) -> String {
        self.url.clone().or(self.token.clone()).unwrap_or_default()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListAccounts {
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize)]
pub struct AccountView {
    /// The number that the hub's logs call the account by.
    pub id: AccountId,
    pub name: Name,
    pub email: Option<String>,
    pub disabled: bool,
    pub quotas: Option<Quotas>,
}

#[derive(Serialize, Deserialize)]
pub struct AccountList {
    pub accounts: Vec<AccountView>,
    pub cursor: Option<Cursor>,
}

impl From<Account> for AccountView {
    fn from(Account { id, name, email, is_disabled, quotas, .. }: Account) -> Self {
        Self { id, name, email, disabled: is_disabled, quotas: (id != AccountId::FIRST).then_some(quotas) }
    }
}

impl Operation for ListAccounts {
    const NAME: &str = "account_list";
    const SCOPE: Scope = Scope::Owner;
    const CALLERS: Callers = Callers::Operator;
    const EFFECT: Effect = Effect::Reads;
    type Output = AccountList;

    async fn run(self, call: &Call) -> Result<AccountList, Refusal> {
        let accounts = call.hub.store.accounts(self.cursor.map_or(0, |cursor| cursor.0), PAGE_ROWS + 1).await?;
        let page = results::fill_page(
            accounts.into_iter().map(|account| (account.id.0, AccountView::from(account))),
            PAGE_ROWS,
            0,
        );
        Ok(AccountList { accounts: page.items, cursor: page.next })
    }
}

impl Render for AccountView {
    fn render(&self, _: Reader) -> String {
        let quotas = serde_json::json!(self.quotas).as_object().map_or("no quotas".into(), |quotas| {
            quotas
                .iter()
                .map(|(name, limit)| format!("{}={limit}", name.replace('_', "-")))
                .collect::<Vec<_>>()
                .join(" ")
        });
        let state = if self.disabled { "disabled" } else { "active" };
        format!("{}	{}	{state}	{}	{quotas}", self.id.0, self.name, self.email.as_deref().unwrap_or("-"))
    }
}

impl Render for AccountList {
    fn render(&self, reader: Reader) -> String {
        let lines = self.accounts.iter().map(|account| account.render(reader));
        lines.chain(results::next_page_line(self.cursor, reader)).collect::<Vec<_>>().join("\n")
    }
}

/// Changes an account's email address or its quotas. What is left out stays as it is.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetAccount {
    pub name: Name,
    /// The value "none" removes the address.
    pub email: Option<String>,
    pub machines: Option<u32>,
    pub tokens: Option<u32>,
    pub queued: Option<u32>,
    pub attachment_megabytes: Option<u32>,
    pub event_megabytes: Option<u32>,
    pub calls_per_second: Option<NonZeroU32>,
    pub calls_at_once: Option<u32>,
}

impl Operation for SetAccount {
    const NAME: &str = "account_set";
    const SCOPE: Scope = Scope::Owner;
    const CALLERS: Callers = Callers::Operator;
    const EFFECT: Effect = Effect::Changes;
    type Output = AccountView;

    async fn run(self, call: &Call) -> Result<AccountView, Refusal> {
        let store = &call.hub.store;
        let Account { id, quotas: old, .. } = find_account(call, &self.name).await?;
        let quotas = Quotas {
            machines: self.machines.unwrap_or(old.machines),
            tokens: self.tokens.unwrap_or(old.tokens),
            queued: self.queued.unwrap_or(old.queued),
            attachment_megabytes: self.attachment_megabytes.unwrap_or(old.attachment_megabytes),
            event_megabytes: self.event_megabytes.unwrap_or(old.event_megabytes),
            calls_per_second: self.calls_per_second.unwrap_or(old.calls_per_second),
            calls_at_once: self.calls_at_once.unwrap_or(old.calls_at_once),
        };
        if quotas != old && id == AccountId::FIRST {
            return Err(Refusal::invalid("the operator's own account has no quotas").with_advice("name a member's"));
        }
        if let Some(given) = self.email {
            let address = if given.trim().eq_ignore_ascii_case("none") { None } else { parse_email(&given)? };
            if !store.set_email(id, address.as_deref()).await? {
                return Err(Refusal::conflict("another account has that email")
                    .with_command("see which", "tieline account list"));
            }
        }
        if quotas != old {
            store.set_quotas(id, &quotas).await?;
        }
        Ok(store.account(id).await?.into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwitchAccount {
    pub name: Name,
    pub on: bool,
}

impl Operation for SwitchAccount {
    const NAME: &str = "account_switch";
    const SCOPE: Scope = Scope::Owner;
    const CALLERS: Callers = Callers::Operator;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let hub = &call.hub;
        let Account { id, name, .. } = find_account(call, &self.name).await?;
        if id == AccountId::FIRST {
            return Err(Refusal::invalid("the operator's own account is always on").with_advice("name a member's"));
        }
        hub.store.set_disabled(id, !self.on).await?;
        if self.on {
            return Ok(Done::new(format!("{name} is on, with all that it had. Its hosts have to be started again.")));
        }
        for machine in hub.links.online(id).await?.keys() {
            hub.links.hang_up(id, machine, "its account was disabled by the hub's operator").await;
        }
        Ok(Done::new(format!("{name} is disabled, and its data is kept. `tieline account enable {name}` undoes that.")))
    }
}
