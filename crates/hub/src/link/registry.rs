//! The links that are open to this process, and the queue in which new links wait.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use serde_json::Value;
use tieline_core::{
    AccountId, Name, Refusal,
    link::{AnyQuery, HubMessage},
};
use tieline_store::{HubStore, hub::LinkId};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{metrics::Metrics, rate_limits::RateLimits, replicas::Replicas, settings::Settings};

const QUERY_TIMEOUT: Duration = Duration::from_secs(45);
/// A computer's tool may itself wait for 50 s.
const TOOL_TIMEOUT: Duration = Duration::from_secs(59);
/// How many links may be using the database to open or close, so that a crowd of them leaves room for callers too.
const SETUP_CONCURRENCY: usize = 6;
/// How many links may wait for their turn to open. Any more are turned away at once, and dial again.
const SETUP_QUEUE: usize = 500;

pub(super) const REPLACED: &str = "another host linked with this machine's token";

pub(super) enum LinkCommand {
    Query(AnyQuery, oneshot::Sender<Result<Value, Refusal>>),
    Tell(HubMessage),
    /// Ends the link. If no reason is given, the host dials again.
    HangUp(Option<&'static str>),
}

/// A link that is open to this process.
pub(crate) struct LocalLink {
    commands: mpsc::UnboundedSender<LinkCommand>,
    trouble: Mutex<Option<String>>,
    pub(super) id: LinkId,
}

impl LocalLink {
    pub(super) fn trouble(&self) -> Option<String> {
        self.trouble.lock().expect("no panic under the lock").clone()
    }

    pub(super) fn set_trouble(&self, trouble: Option<String>) {
        *self.trouble.lock().expect("no panic under the lock") = trouble;
    }

    pub(super) fn command(&self, command: LinkCommand) {
        let _ = self.commands.send(command);
    }

    pub async fn ask(&self, query: AnyQuery) -> Result<Value, Refusal> {
        let (sender, result) = oneshot::channel();
        let timeout = if let AnyQuery::Tool { .. } = query { TOOL_TIMEOUT } else { QUERY_TIMEOUT };
        self.command(LinkCommand::Query(query, sender));
        let Ok(Ok(result)) = tokio::time::timeout(timeout, result).await else {
            return Err(Refusal::unavailable("the machine did not answer").with_advice("try again"));
        };
        result
    }
}

type OpenLinks = HashMap<AccountId, HashMap<Name, Arc<LocalLink>>>;

/// The hub's end of every machine's link.
pub(crate) struct Links {
    pub(super) store: HubStore,
    pub(super) settings: Settings,
    pub(super) replicas: Arc<Replicas>,
    pub(super) rate_limits: Arc<RateLimits>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) stopping: CancellationToken,
    open: Mutex<OpenLinks>,
    pub(super) setup_permits: Semaphore,
    setup_queue: Semaphore,
    pub(super) relays: super::relay::AwaitedRelays,
}

impl Links {
    pub fn new(
        store: HubStore,
        settings: Settings,
        replicas: Arc<Replicas>,
        rate_limits: Arc<RateLimits>,
        metrics: Arc<Metrics>,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            store,
            settings,
            replicas,
            rate_limits,
            metrics,
            stopping,
            open: Mutex::default(),
            setup_permits: Semaphore::new(SETUP_CONCURRENCY),
            setup_queue: Semaphore::new(SETUP_QUEUE),
            relays: Default::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, OpenLinks> {
        self.open.lock().expect("no panic under the lock")
    }

    /// Waits until a machine that is dialling may use the database.
    pub async fn admit(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        let _queue_permit = self
            .setup_queue
            .try_acquire()
            .map_err(|_| Refusal::unavailable("many machines are linking").with_advice("try again"))?;
        Ok(self.setup_permits.acquire().await.expect("it is never closed"))
    }

    pub fn get(&self, account: AccountId, machine: &Name) -> Option<Arc<LocalLink>> {
        self.lock().get(&account)?.get(machine).cloned()
    }

    pub fn count(&self) -> usize {
        self.lock().values().map(HashMap::len).sum()
    }

    pub(super) fn of_account(&self, account: AccountId) -> HashMap<Name, Arc<LocalLink>> {
        self.lock().get(&account).cloned().unwrap_or_default()
    }

    pub fn drop_all(&self) {
        for link in self.lock().values().flat_map(HashMap::values) {
            link.command(LinkCommand::HangUp(None));
        }
    }

    /// Registers a link, unless the machine has one that was dialled later. The link that was dialled last wins,
    /// because the other is usually a dead connection, even if a stalled network has brought its greeting later.
    pub(super) fn open(
        &self,
        account: AccountId,
        machine: &Name,
        id: LinkId,
    ) -> Option<(Arc<LocalLink>, mpsc::UnboundedReceiver<LinkCommand>)> {
        let mut open = self.lock();
        let links = open.entry(account).or_default();
        if links.get(machine).is_some_and(|other| other.id.dialled > id.dialled) {
            return None;
        }
        let (commands, receiver) = mpsc::unbounded_channel();
        let link = Arc::new(LocalLink { commands, trouble: Mutex::default(), id });
        if let Some(older) = links.insert(machine.clone(), link.clone()) {
            older.command(LinkCommand::HangUp(Some(REPLACED)));
        }
        Some((link, receiver))
    }

    pub(super) fn close(&self, account: AccountId, machine: &Name, id: LinkId) {
        if let Some(links) = self.lock().get_mut(&account)
            && links.get(machine).is_some_and(|current| current.id == id)
        {
            links.remove(machine);
        }
    }
}
