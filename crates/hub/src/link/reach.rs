//! Reaches a machine over its link, whichever replica that is open to.

use std::{collections::HashMap, sync::Arc};

use tieline_core::{AccountId, Name, Refusal, link::Query};
use tieline_store::{
    Result,
    hub::{LinkHolder, LinkId},
};

use super::registry::{LinkCommand, Links, LocalLink};

/// The machines that are online, each with why it cannot take sends at the moment, if it cannot.
pub(crate) type OnlineMachines = HashMap<Name, Option<String>>;

/// A machine's open link, on this replica or on another.
pub(crate) struct MachineLink {
    pub(super) links: Arc<Links>,
    pub(super) account: AccountId,
    pub(super) machine: Name,
    id: LinkId,
    local: Option<Arc<LocalLink>>,
    /// Why the machine could not take sends, when this was looked up.
    pub trouble: Option<String>,
}

impl Links {
    /// Returns the link to a machine, or `None` while that machine is offline.
    pub async fn find(self: &Arc<Self>, account: AccountId, machine: &Name) -> Result<Option<MachineLink>> {
        let (id, trouble, local) = match self.get(account, machine) {
            Some(local) => (local.id, local.trouble(), Some(local)),
            None => match self.store.links_elsewhere(self.replicas.own_id, account, Some(machine)).await?.pop() {
                Some(LinkHolder { id, trouble, .. }) => (id, trouble, None),
                None => return Ok(None),
            },
        };
        Ok(Some(MachineLink { links: self.clone(), account, machine: machine.clone(), id, local, trouble }))
    }

    pub async fn online(&self, account: AccountId) -> Result<OnlineMachines> {
        let elsewhere = self.store.links_elsewhere(self.replicas.own_id, account, None).await?.into_iter();
        let here = self.of_account(account).into_iter().map(|(machine, link)| (machine, link.trouble()));
        Ok(elsewhere.map(|link| (link.machine, link.trouble)).chain(here).collect())
    }

    /// Ends the link of a machine whose token is no longer valid. If another replica has the link and cannot be told,
    /// that replica finds out at its next check.
    pub async fn hang_up(&self, account: AccountId, machine: &Name, reason: &'static str) {
        if let Some(link) = self.get(account, machine) {
            link.command(LinkCommand::HangUp(Some(reason)));
        }
        if self.store.is_shared() {
            let _ = self.store.end_link(account, machine, reason).await;
        }
    }
}

impl MachineLink {
    /// Waits until the link has ended, as when its machine's token is revoked.
    pub async fn closed(&self) {
        let mut changes = self.links.store.watch_events(self.account);
        while self
            .links
            .find(self.account, &self.machine)
            .await
            .is_ok_and(|current| current.is_some_and(|current| current.id == self.id))
        {
            changes.changed().await;
        }
    }

    pub async fn query<Q: Query>(&self, query: Q) -> std::result::Result<Q::Answer, Refusal> {
        let query = query.into();
        let answer = match &self.local {
            Some(local) => local.ask(query).await,
            None => self.links.replicas.ask_through(self.id.replica, (self.account, &self.machine), query).await,
        };
        serde_json::from_value(answer?).map_err(|_| {
            Refusal::unavailable("the machine's answer could not be read")
                .with_advice("run the same tieline version on both")
        })
    }
}
