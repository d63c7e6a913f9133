//! Moves one of the owner's branches, together with the checkout that has it, so that a kill at any point can be
//! mended.
//!
//! `git merge --ff-only` cannot say which commit the branch must still be on, and it leaves a checkout half written
//! when it is killed. So tieline takes git's own lock on the index, which keeps the owner's commands out. It writes the
//! files through a copy of the index, moves the ref if that is still where it was, and puts the copy in the index's
//! place.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
use serde::{Deserialize, Serialize};

use super::{Git, SourceRepo, in_progress::OwnersCheckout};

/// Taking the index's lock is retried, since an editor or a shell's prompt holds it for a moment at a time. Nothing
/// tells us when the lock is released.
const LOCK_TRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(100);

/// A branch's move from one commit to another. The caller stores this before the move, and passes it to
/// [`SourceRepo::recover_move`] if it never learns how the move ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BranchMove {
    pub branch: String,
    pub from: String,
    pub to: String,
}

impl BranchMove {
    /// Returns the text that tieline writes in the index's lock, by which it recognises its own lock.
    fn lock_content(&self) -> String {
        format!(
            "tieline is moving {} to {}. If it was killed, start it again and it mends this.\n",
            self.branch, self.to
        )
    }

    /// Returns the path of the index's copy. The copy exists from just before the first file is written until the move
    /// is over.
    fn pending_index(&self, git_dir: &Path) -> PathBuf {
        git_dir.join(format!("tieline-index-{}", self.to))
    }
}

struct IndexLock(PathBuf);

impl IndexLock {
    async fn take(checkout: &OwnersCheckout, wanted: &BranchMove) -> Result<Self> {
        let path = checkout.git_dir.join("index.lock");
        let content = wanted.lock_content();
        let trying = async || {
            if fs::read(&path).is_ok_and(|held| held == content.as_bytes()) {
                return Ok(());
            }
            let mut file = tempfile::NamedTempFile::new_in(&checkout.git_dir)?;
            file.write_all(content.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist_noclobber(&path).map(drop).map_err(|failure| failure.error)
        };
        let is_held = |error: &io::Error| error.kind() == io::ErrorKind::AlreadyExists;
        trying.retry(LOCK_TRIES).when(is_held).await.with_context(|| {
            format!("let your git command end, or if none is running remove its lock. Cannot make {}", path.display())
        })?;
        Ok(Self(path))
    }
}

impl Drop for IndexLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl SourceRepo {
    /// Returns false if the branch is no longer at `from`. After an error, the caller has to
    /// [recover](Self::recover_move).
    pub(crate) async fn move_branch(&self, wanted: &BranchMove, reason: &str) -> Result<bool> {
        let BranchMove { branch, from, to } = wanted;
        let Some(checkout) = self.checkout_of(branch).await? else {
            return self.move_ref(&self.git, wanted, reason).await;
        };
        let _lock = IndexLock::take(&checkout, wanted).await?;
        let (checked_out, tip) = tokio::try_join!(checkout.git.branch(), checkout.git.tip(branch))?;
        if checked_out.as_ref() != Some(branch) || tip.as_ref() != Some(from) {
            return Ok(false);
        }
        self.require_no_operation_returns_to(branch)?;
        checkout.require_free_to_move(from, to).await?;

        let pending = wanted.pending_index(&checkout.git_dir);
        let git = checkout.with_copy_of_index(&pending)?;
        git.ask(&["update-index", "-q", "--ignore-submodules", "--refresh"]).await?;
        git.run(&["read-tree", "-m", "-u", from, to]).await?;
        let has_moved = self.move_ref(&checkout.git, wanted, reason).await?;
        if has_moved {
            fs::rename(&pending, checkout.git_dir.join("index"))?;
        } else {
            checkout.roll_back(wanted, &pending).await?;
            fs::remove_file(&pending)?;
        }
        Ok(has_moved)
    }

    async fn move_ref(&self, git: &Git, BranchMove { branch, from, to }: &BranchMove, reason: &str) -> Result<bool> {
        // This is checked at the last moment, since a rebase can begin without the index's lock, and its abort would
        // take the work off again.
        self.require_no_operation_returns_to(branch)?;
        let git = git.clone().with_setting("core.filesRefLockTimeout=5000".into());
        match git.update_ref(&["-m", reason, &format!("refs/heads/{branch}"), to, from]).await {
            Ok(()) => Ok(true),
            Err(_) if git.tip(branch).await?.as_ref() != Some(from) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Finishes a move that was cut off if the ref has moved, and otherwise undoes it. Returns whether the branch has
    /// `to`. No git of the earlier attempt may be running.
    pub(crate) async fn recover_move(&self, wanted: &BranchMove) -> Result<bool> {
        let BranchMove { branch, from, to } = wanted;
        let ref_lock = self.common_dir.join(format!("refs/heads/{branch}.lock"));
        let is_ref_lock_ours = fs::read_to_string(&ref_lock).is_ok_and(|held| held.trim_end() == to);
        if is_ref_lock_ours {
            fs::remove_file(&ref_lock)?;
        }
        // The owner may have switched branches since, and the checkout that they allowed is the likeliest to be meant.
        let allowed = OwnersCheckout { git: self.git.clone(), git_dir: self.git_dir.clone() };
        for checkout in self.checkout_of(branch).await?.into_iter().chain([allowed]) {
            let pending = wanted.pending_index(&checkout.git_dir);
            let has_our_lock =
                fs::read_to_string(checkout.git_dir.join("index.lock")).is_ok_and(|held| held == wanted.lock_content());
            if !has_our_lock && !pending.exists() {
                continue;
            }
            let _lock = IndexLock::take(&checkout, wanted).await?;
            if has_our_lock || is_ref_lock_ours {
                let _ = fs::remove_file(checkout.git_dir.join("HEAD.lock"));
                let _ = fs::remove_file(&ref_lock);
            }
            if !pending.exists() {
                continue;
            }
            if checkout.git.commit_of("HEAD").await?.as_ref() == Some(to) {
                // The old copy is not reused, since the owner may have removed the lock and staged something.
                checkout.with_copy_of_index(&pending)?.run(&["read-tree", "-m", "-i", from, to]).await?;
                fs::rename(&pending, checkout.git_dir.join("index"))?;
            } else {
                checkout.roll_back(wanted, &pending).await?;
                fs::remove_file(&pending)?;
            }
        }
        match self.git.tip(branch).await? {
            Some(tip) if self.git.commit_of(to).await?.is_some() => self.git.is_ancestor(to, &tip).await,
            _ => Ok(false),
        }
    }
}

impl OwnersCheckout {
    /// Returns a `Git` that uses a fresh copy of the index at `copy`.
    pub(super) fn with_copy_of_index(&self, copy: &Path) -> Result<Git> {
        let index = self.git_dir.join("index");
        let _ = fs::remove_file(copy.with_extension("lock"));
        fs::copy(&index, copy).with_context(|| format!("cannot copy {}", index.display()))?;
        // By the index's own time git knows which files may have changed unnoticed.
        File::options().write(true).open(copy)?.set_modified(index.metadata()?.modified()?)?;
        Ok(self.git.clone().with_env("GIT_INDEX_FILE", copy))
    }
}
