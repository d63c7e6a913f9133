//! Copies the untracked files that `.worktreeinclude` names into a new worktree. Its syntax is that of `.gitignore`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::command::Git;

const FILE: &str = ".worktreeinclude";

#[derive(Default)]
pub(super) struct Included {
    pub copied: Vec<PathBuf>,
    /// What was left out because it would reach outside the repository or the worktree.
    pub skipped: Vec<String>,
}

pub(super) async fn copy(repo: &Git, worktree: &Path) -> Result<Included> {
    let Ok(list) = tokio::fs::read(repo.folder.join(FILE)).await else { return Ok(Included::default()) };
    // Git would take UTF-16 as patterns that match nothing, and say nothing of it.
    std::str::from_utf8(&list).with_context(|| format!("{FILE} is not UTF-8 text; save it as UTF-8"))?;
    let paths = repo.paths(&["ls-files", "-z", "--others", "--ignored", &format!("--exclude-from={FILE}")]).await?;
    let (source, worktree) = (repo.folder.clone(), worktree.canonicalize()?);
    tokio::task::spawn_blocking(move || {
        let mut included = Included::default();
        for path in paths {
            if copy_one(&source, &worktree, &path)
                .with_context(|| format!("cannot copy {}, from {FILE}", path.display()))?
            {
                included.copied.push(path);
            } else {
                included.skipped.push(path.display().to_string());
            }
        }
        Ok(included)
    })
    .await?
}

fn copy_one(source: &Path, worktree: &Path, path: &Path) -> Result<bool> {
    let (from, to) = (source.join(path), worktree.join(path));
    // The commit may have a link where the checkout has a folder or a file, and writing through it would leave the tree.
    if to.ancestors().take_while(|part| *part != worktree).any(Path::is_symlink) {
        return Ok(false);
    }
    fs::create_dir_all(to.parent().unwrap_or(worktree))?;
    if let Ok(target) = from.read_link() {
        // An absolute link would lead the worker back into the owner's checkout, at best.
        if target.is_absolute() || !from.canonicalize().is_ok_and(|real| real.starts_with(source)) {
            return Ok(false);
        }
        crate::os::symlink(target, to)?;
    } else if from.is_file() {
        fs::copy(from, to)?;
    }
    Ok(true)
}
