//! Rate limits. Each credential has its own budget and failed sign-ins share another, so a stranger uses up nobody's.

use std::{num::NonZeroU32, time::Duration};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};
use tieline_store::hub::Credential;

use crate::Settings;

/// Each is a request to an address that an app chose, and that may not want it.
const VERIFICATIONS_A_MINUTE: NonZeroU32 = NonZeroU32::new(30).expect("not zero");

type Limiter = DefaultKeyedRateLimiter<String>;

pub(crate) struct Rates {
    calls: Limiter,
    verifications: Limiter,
}

fn spend(limiter: &Limiter, id: &str) -> Result<(), Duration> {
    limiter.check_key(&id.into()).map_err(|denied| denied.wait_time_from(limiter.clock().now()))
}

impl Rates {
    pub fn new(settings: &Settings) -> Self {
        Self {
            calls: RateLimiter::keyed(Quota::per_second(settings.rate_per_second).allow_burst(settings.rate_burst)),
            verifications: RateLimiter::keyed(Quota::per_minute(VERIFICATIONS_A_MINUTE)),
        }
    }

    /// Counts one call, or says how long to wait. `None` is a caller who did not sign in.
    pub fn spend(&self, caller: Option<&Credential>) -> Result<(), Duration> {
        self.spend_for(caller.map_or("", |caller| &caller.id))
    }

    /// The same, by the id of a credential or a hook.
    pub fn spend_for(&self, id: &str) -> Result<(), Duration> {
        spend(&self.calls, id)
    }

    pub fn verify(&self, caller: &Credential) -> Result<(), Duration> {
        spend(&self.verifications, &caller.id)
    }
}
