//! The links that are open to this process.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tieline_core::{
    AccountId, Name, Refusal,
    link::{Down, Query},
};
use tokio::sync::{mpsc, oneshot};

const QUERY_TIMEOUT: Duration = Duration::from_secs(45);
/// A computer's tool may itself wait for 50 s.
const TOOL_TIMEOUT: Duration = Duration::from_secs(59);

pub(super) enum Command {
    Query(Query, oneshot::Sender<Result<Value, Refusal>>),
    Tell(Down),
    HangUp(&'static str),
}

pub(crate) struct Link {
    commands: mpsc::UnboundedSender<Command>,
    trouble: Mutex<Option<String>>,
    dialled: Instant,
    pub(super) relays: super::relay::Awaited,
}

impl Link {
    /// Why the machine cannot take sends at the moment.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().expect("no panic under the lock").clone()
    }

    pub(super) fn set_trouble(&self, trouble: Option<String>) {
        *self.trouble.lock().expect("no panic under the lock") = trouble;
    }

    /// Waits until the link has ended, as when its machine's token is revoked.
    pub async fn closed(&self) {
        self.commands.closed().await;
    }

    pub(super) fn tell(&self, message: Down) {
        let _ = self.commands.send(Command::Tell(message));
    }

    pub async fn query<T: DeserializeOwned>(&self, query: Query) -> Result<T, Refusal> {
        let (sender, result) = oneshot::channel();
        let patience = if let Query::Tool { .. } = query { TOOL_TIMEOUT } else { QUERY_TIMEOUT };
        let _ = self.commands.send(Command::Query(query, sender));
        let Ok(Ok(result)) = tokio::time::timeout(patience, result).await else {
            return Err(Refusal::unavailable("the machine did not answer; try again"));
        };
        serde_json::from_value(result?).map_err(|_| {
            Refusal::unavailable("the machine's answer could not be read; run the same tieline version on both")
        })
    }
}

#[derive(Default)]
pub(crate) struct Links(Mutex<HashMap<(AccountId, Name), Arc<Link>>>);

impl Links {
    fn lock(&self) -> MutexGuard<'_, HashMap<(AccountId, Name), Arc<Link>>> {
        self.0.lock().expect("no panic under the lock")
    }

    pub fn get(&self, account: AccountId, machine: &Name) -> Option<Arc<Link>> {
        self.lock().get(&(account, machine.clone())).cloned()
    }

    pub fn hang_up(&self, account: AccountId, machine: &Name, reason: &'static str) {
        if let Some(link) = self.get(account, machine) {
            let _ = link.commands.send(Command::HangUp(reason));
        }
    }

    /// Registers a link. The one that was dialled last wins, because the other is usually a dead connection, even if a
    /// stalled network has brought its greeting later.
    pub(super) fn open(
        &self,
        account: AccountId,
        machine: &Name,
        dialled: Instant,
    ) -> Option<(Arc<Link>, mpsc::UnboundedReceiver<Command>)> {
        let (mut links, key) = (self.lock(), (account, machine.clone()));
        if links.get(&key).is_some_and(|other| other.dialled > dialled) {
            return None;
        }
        let (commands, receiver) = mpsc::unbounded_channel();
        let link = Arc::new(Link { commands, trouble: Mutex::default(), dialled, relays: Default::default() });
        if let Some(older) = links.insert(key, link.clone()) {
            let _ = older.commands.send(Command::HangUp("another host linked with this machine's token"));
        }
        Some((link, receiver))
    }

    pub(super) fn close(&self, account: AccountId, machine: &Name, link: &Arc<Link>) {
        let (mut links, key) = (self.lock(), (account, machine.clone()));
        if links.get(&key).is_some_and(|current| Arc::ptr_eq(current, link)) {
            links.remove(&key);
        }
    }
}
