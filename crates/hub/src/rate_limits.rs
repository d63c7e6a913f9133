//! Rate limits. Each credential has its own budget and failed sign-ins share another, so a stranger uses up nobody's.
//!
//! Replicas keep the budgets of credentials, hooks and accounts in their database. Strangers' and verifications' are
//! each replica's own.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};
use tieline_core::{AccountId, Quotas};
use tieline_store::{HubStore, Result, hub::Credential};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::settings::Settings;

/// Each is a request to an address that an app chose, and that may not want it.
const VERIFICATIONS_A_MINUTE: NonZeroU32 = NonZeroU32::new(30).expect("not zero");
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).expect("not zero");
/// How long a token that was refused is refused again without a look at the database.
const REST: Duration = Duration::from_millis(200);

type Limiter = DefaultKeyedRateLimiter<String>;
/// The error is how long to wait.
type Spent<T = ()> = std::result::Result<T, Duration>;

pub(crate) struct RateLimits {
    store: HubStore,
    quota: Quota,
    calls: Limiter,
    verifications: Limiter,
    members: Mutex<HashMap<AccountId, Arc<MemberLimits>>>,
    /// When each token may be tried again, by its hash.
    resting: Mutex<HashMap<String, Instant>>,
}

/// What this replica counts of an account that has quotas.
pub(crate) struct MemberLimits {
    quotas: Quotas,
    calls: DefaultDirectRateLimiter,
    /// What its machines send.
    uploads: DefaultDirectRateLimiter,
    at_once: Arc<Semaphore>,
    /// The bytes of events that have come since its oldest were last removed.
    untrimmed: AtomicU64,
}

impl MemberLimits {
    pub fn event_bytes(&self) -> u64 {
        u64::from(self.quotas.event_megabytes) * 1_000_000
    }

    /// Counting what is stored takes long, so it is done at first and then after each twentieth of the quota.
    pub fn is_due_for_trimming(&self, added: usize) -> bool {
        self.untrimmed.fetch_add(added as u64, Relaxed) + added as u64 >= self.event_bytes() / 20
    }

    pub fn note_trimmed(&self) {
        self.untrimmed.store(0, Relaxed);
    }
}

/// A call's place among those that its account may have under way.
pub(crate) type CallPermit = Option<OwnedSemaphorePermit>;

fn spend(limiter: &Limiter, id: &str) -> Spent {
    limiter.check_key(&id.into()).map_err(|denied| denied.wait_time_from(limiter.clock().now()))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under the lock")
}

fn rate_of(quotas: &Quotas) -> Quota {
    Quota::per_second(quotas.calls_per_second).allow_burst(quotas.calls_per_second.saturating_mul(BURST_SECONDS))
}

impl RateLimits {
    pub fn new(store: HubStore, settings: &Settings) -> Self {
        let quota = Quota::per_second(settings.rate_per_second).allow_burst(settings.rate_burst);
        Self {
            store,
            quota,
            calls: RateLimiter::keyed(quota),
            verifications: RateLimiter::keyed(Quota::per_minute(VERIFICATIONS_A_MINUTE)),
            members: Mutex::default(),
            resting: Mutex::default(),
        }
    }

    pub fn spend_as_stranger(&self) -> Spent {
        spend(&self.calls, "")
    }

    pub fn verify(&self, caller: &Credential) -> Spent {
        spend(&self.verifications, &caller.id)
    }

    pub fn rest(&self, token_hash: String) {
        let (mut resting, now) = (lock(&self.resting), Instant::now());
        resting.retain(|_, until| *until > now);
        resting.insert(token_hash, now + REST);
    }

    pub fn is_resting(&self, token_hash: &str) -> bool {
        lock(&self.resting).get(token_hash).is_some_and(|until| *until > Instant::now())
    }

    async fn member(&self, account: AccountId) -> Result<Option<Arc<MemberLimits>>> {
        if account == AccountId::FIRST {
            return Ok(None);
        }
        let quotas = self.store.account(account).await?.quotas;
        let mut members = lock(&self.members);
        let member = members.remove(&account).filter(|known| known.quotas == quotas).unwrap_or_else(|| {
            let [calls, uploads] = [(); 2].map(|()| RateLimiter::direct(rate_of(&quotas)));
            let at_once = Semaphore::new(quotas.calls_at_once as usize).into();
            Arc::new(MemberLimits { quotas, calls, uploads, at_once, untrimmed: (u64::MAX / 2).into() })
        });
        members.insert(account, member.clone());
        Ok(Some(member))
    }

    /// Counts one call against a credential or a hook, and against its account.
    pub async fn spend(&self, account: AccountId, id: &str) -> Result<Spent<CallPermit>> {
        if let Err(wait) = spend(&self.calls, id) {
            return Ok(Err(wait));
        }
        let (mut budgets, mut seat) = (vec![(id.to_owned(), self.quota)], None);
        if let Some(member) = self.member(account).await? {
            seat = member.at_once.clone().try_acquire_owned().ok().filter(|_| member.calls.check().is_ok());
            if seat.is_none() {
                return Ok(Err(REST));
            }
            budgets.push((format!("account {}", account.0), rate_of(&member.quotas)));
        }
        for (name, quota) in budgets.iter().filter(|_| self.store.is_shared()) {
            if !self.store.spend(name, quota.replenish_interval(), quota.burst_size()).await? {
                return Ok(Err(quota.replenish_interval()));
            }
        }
        Ok(Ok(seat))
    }

    /// Slows an account's machines to its rate. What they send waits in their ledgers meanwhile.
    pub async fn pace_upload(&self, account: AccountId) -> Result<Option<Arc<MemberLimits>>> {
        let member = self.member(account).await?;
        if let Some(member) = &member {
            while let Err(denied) = member.uploads.check() {
                tokio::time::sleep(denied.wait_time_from(member.uploads.clock().now())).await;
            }
        }
        Ok(member)
    }
}
