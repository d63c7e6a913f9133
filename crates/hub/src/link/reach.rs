//! Reaches a machine over its link, whichever replica that is open to.

use std::{collections::HashMap, sync::Arc};

use serde::de::DeserializeOwned;
use tieline_core::{AccountId, Name, Refusal, link::AnyQuery};
use tieline_store::{
    Result,
    hub::{LinkHolder, LinkId},
};

use super::registry::{Command, Local};
use crate::Hub;

/// The machines that are online, each with why it cannot take sends at the moment, if it cannot.
pub(crate) type Online = HashMap<Name, Option<String>>;

pub(crate) struct Link {
    pub(super) hub: Hub,
    pub(super) account: AccountId,
    pub(super) machine: Name,
    id: LinkId,
    local: Option<Arc<Local>>,
    /// Why the machine could not take sends, when this was looked up.
    pub trouble: Option<String>,
}

impl Hub {
    pub(crate) async fn link(&self, account: AccountId, machine: &Name) -> Result<Option<Link>> {
        let (id, trouble, local) = match self.links.get(account, machine) {
            Some(local) => (local.id, local.trouble(), Some(local)),
            None => match self.store.links_elsewhere(self.replicas.own, account, Some(machine)).await?.pop() {
                Some(LinkHolder { id, trouble, .. }) => (id, trouble, None),
                None => return Ok(None),
            },
        };
        Ok(Some(Link { hub: self.clone(), account, machine: machine.clone(), id, local, trouble }))
    }

    pub(crate) async fn online(&self, account: AccountId) -> Result<Online> {
        let elsewhere = self.store.links_elsewhere(self.replicas.own, account, None).await?.into_iter();
        let here = self.links.of(account).into_iter().map(|(machine, link)| (machine, link.trouble()));
        Ok(elsewhere.map(|link| (link.machine, link.trouble)).chain(here).collect())
    }

    /// For a machine whose token is no longer good. If another replica cannot be told, it finds out at its next look.
    pub(crate) async fn hang_up(&self, account: AccountId, machine: &Name, reason: &'static str) {
        self.links.get(account, machine).into_iter().for_each(|link| link.command(Command::HangUp(Some(reason))));
        if self.store.is_shared() {
            let _ = self.store.end_link(account, machine, reason).await;
        }
    }
}

impl Link {
    /// Waits until the link has ended, as when its machine's token is revoked.
    pub async fn closed(&self) {
        let mut changes = self.hub.store.watch_events(self.account);
        while self.hub.link(self.account, &self.machine).await.is_ok_and(|now| now.is_some_and(|now| now.id == self.id))
        {
            changes.changed().await;
        }
    }

    pub async fn query<T: DeserializeOwned>(&self, query: AnyQuery) -> std::result::Result<T, Refusal> {
        let answer = match &self.local {
            Some(local) => local.ask(query).await,
            None => self.hub.ask_through(self.id.replica, (self.account, &self.machine), query).await,
        };
        serde_json::from_value(answer?).map_err(|_| {
            Refusal::unavailable("the machine's answer could not be read; run the same tieline version on both")
        })
    }
}
