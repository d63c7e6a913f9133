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

/// Each verification of a callback is a request to an address that an app chose, and that may not want it.
const VERIFICATIONS_A_MINUTE: NonZeroU32 = NonZeroU32::new(30).expect("not zero");
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).expect("not zero");
/// How long a token that was refused is refused again without a look at the database.
const REFUSAL_CACHE_TIME: Duration = Duration::from_millis(200);

type KeyedLimiter = DefaultKeyedRateLimiter<String>;
/// The result of spending from a budget. The error is how long to wait.
type RateCheck<T = ()> = std::result::Result<T, Duration>;

pub(crate) struct RateLimits {
    store: HubStore,
    quota: Quota,
    calls: KeyedLimiter,
    verifications: KeyedLimiter,
    members: Mutex<HashMap<AccountId, Arc<MemberLimits>>>,
    /// When each token may be tried again, by its hash.
    refused_until: Mutex<HashMap<String, Instant>>,
}

/// What this replica counts of an account that has quotas.
pub(crate) struct MemberLimits {
    quotas: Quotas,
    calls: DefaultDirectRateLimiter,
    /// Limits the messages that the account's machines send.
    uploads: DefaultDirectRateLimiter,
    at_once: Arc<Semaphore>,
    /// The bytes of events that have come since the account's oldest events were last removed.
    untrimmed_bytes: AtomicU64,
}

impl MemberLimits {
    pub fn event_bytes(&self) -> u64 {
        u64::from(self.quotas.event_megabytes) * 1_000_000
    }

    /// Counts `added` bytes, and says whether old events should be removed now. Measuring what is stored takes long, so
    /// it is done at first and then after each twentieth of the quota.
    pub fn is_due_for_trimming(&self, added: usize) -> bool {
        self.untrimmed_bytes.fetch_add(added as u64, Relaxed) + added as u64 >= self.event_bytes() / 20
    }

    pub fn note_trimmed(&self) {
        self.untrimmed_bytes.store(0, Relaxed);
    }
}

/// Held while a call runs, to count it among those that its account may have under way.
pub(crate) type CallPermit = Option<OwnedSemaphorePermit>;

fn spend(limiter: &KeyedLimiter, id: &str) -> RateCheck {
    limiter.check_key(&id.into()).map_err(|denied| denied.wait_time_from(limiter.clock().now()))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under the lock")
}

fn account_quota(quotas: &Quotas) -> Quota {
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
            refused_until: Mutex::default(),
        }
    }

    pub fn spend_as_stranger(&self) -> RateCheck {
        spend(&self.calls, "")
    }

    pub fn spend_on_verification(&self, caller: &Credential) -> RateCheck {
        spend(&self.verifications, &caller.id)
    }

    pub fn remember_refusal(&self, token_hash: String) {
        let mut refused_until = lock(&self.refused_until);
        let now = Instant::now();
        refused_until.retain(|_, until| *until > now);
        refused_until.insert(token_hash, now + REFUSAL_CACHE_TIME);
    }

    pub fn was_just_refused(&self, token_hash: &str) -> bool {
        lock(&self.refused_until).get(token_hash).is_some_and(|until| *until > Instant::now())
    }

    /// Returns the limits of a member's account. The operator's account has none.
    async fn member(&self, account: AccountId) -> Result<Option<Arc<MemberLimits>>> {
        if account == AccountId::FIRST {
            return Ok(None);
        }
        let quotas = self.store.account(account).await?.quotas;
        let mut members = lock(&self.members);
        let member = members.remove(&account).filter(|known| known.quotas == quotas).unwrap_or_else(|| {
            let calls = RateLimiter::direct(account_quota(&quotas));
            let uploads = RateLimiter::direct(account_quota(&quotas));
            let at_once = Semaphore::new(quotas.calls_at_once as usize).into();
            Arc::new(MemberLimits { quotas, calls, uploads, at_once, untrimmed_bytes: (u64::MAX / 2).into() })
        });
        members.insert(account, member.clone());
        Ok(Some(member))
    }

    /// Counts one call against a credential or a hook, and against its account.
    pub async fn spend(&self, account: AccountId, id: &str) -> Result<RateCheck<CallPermit>> {
        if let Err(wait) = spend(&self.calls, id) {
            return Ok(Err(wait));
        }
        let mut budgets = vec![(id.to_owned(), self.quota)];
        let mut permit = None;
        if let Some(member) = self.member(account).await? {
            permit = member.at_once.clone().try_acquire_owned().ok().filter(|_| member.calls.check().is_ok());
            if permit.is_none() {
                return Ok(Err(REFUSAL_CACHE_TIME));
            }
            budgets.push((format!("account {}", account.0), account_quota(&member.quotas)));
        }
        for (name, quota) in budgets.iter().filter(|_| self.store.is_shared()) {
            if !self.store.spend(name, quota.replenish_interval(), quota.burst_size()).await? {
                return Ok(Err(quota.replenish_interval()));
            }
        }
        Ok(Ok(permit))
    }

    /// Slows an account's machines to its rate. What they have to send waits in their host stores meanwhile.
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
