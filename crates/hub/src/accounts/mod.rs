//! Accounts, and what their owners look after: connected apps, agent control, the audit log and the hub's address.

mod address;
mod apps;
mod audit_log;
mod control;
mod members;

pub(crate) use self::control::TurnControlOff;
pub use self::{
    address::GetAddress,
    apps::{DisconnectApp, GrantComputer, ListApps},
    audit_log::ReadAuditLog,
    control::{GetControl, SetControl},
    members::{AddAccount, Invitation, InviteToAccount, ListAccounts, SetAccount, SwitchAccount},
};
