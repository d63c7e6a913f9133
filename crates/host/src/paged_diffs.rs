//! The long diffs that are being read in parts. Each is worked out once, and its parts fit together while the task goes
//! on.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use tieline_core::{TaskId, link::ReviewOptions};
use tokio_util::task::AbortOnDropHandle;

/// Each diff may take 32 MiB.
const MAX_CACHED_DIFFS: usize = 4;
/// A diff is dropped this long after a part of it was last read.
const CACHE_LIFETIME: Duration = Duration::from_secs(10 * 60);

#[derive(PartialEq)]
pub(crate) struct DiffKey {
    pub task: TaskId,
    pub path: Option<String>,
    pub commit: Option<String>,
    pub only_new: bool,
    pub review: Option<ReviewOptions>,
}

pub(crate) struct WholeDiff {
    /// The text is masked whole, so that a secret cannot hide across two parts.
    pub text: String,
    pub is_only_new: bool,
    pub generated: Vec<String>,
}

struct CachedDiff {
    subject: DiffKey,
    diff: Arc<WholeDiff>,
    expiry: AbortOnDropHandle<()>,
}

/// The diff that was read longest ago is first.
#[derive(Clone, Default)]
pub(crate) struct PagedDiffs(Arc<Mutex<VecDeque<CachedDiff>>>);

impl PagedDiffs {
    pub fn get(&self, subject: &DiffKey) -> Option<Arc<WholeDiff>> {
        let all = self.0.lock().expect("no panic under the lock");
        all.iter().find(|cached| cached.subject == *subject).map(|cached| cached.diff.clone())
    }

    pub fn forget(&self, subject: &DiffKey) {
        self.0.lock().expect("no panic under the lock").retain(|cached| cached.subject != *subject);
    }

    pub fn keep(&self, subject: DiffKey, diff: Arc<WholeDiff>) {
        self.forget(&subject);
        let diffs = self.clone();
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(CACHE_LIFETIME).await;
            diffs
                .0
                .lock()
                .expect("no panic under the lock")
                .retain(|cached| cached.expiry.abort_handle().id() != tokio::task::id());
        }));
        let mut all = self.0.lock().expect("no panic under the lock");
        all.push_back(CachedDiff { subject, diff, expiry });
        if all.len() > MAX_CACHED_DIFFS {
            all.pop_front();
        }
    }
}
