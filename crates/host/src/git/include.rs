//! Copies the untracked files that `.worktreeinclude` names into a task's folder. That file's syntax is that of
//! `.gitignore`.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::SourceRepo;
use crate::layout::FileStamp;

const FILE: &str = ".worktreeinclude";

/// The files of the owner's checkout that every task gets, although git does not track them.
#[derive(Clone, Default)]
pub(crate) struct Includes {
    checkout: PathBuf,
    paths: Vec<PathBuf>,
}

#[derive(Default)]
pub(crate) struct CopiedIncludes {
    pub paths: Vec<PathBuf>,
    /// The links that were left out, because they would reach outside the repository or the folder.
    pub skipped: Vec<PathBuf>,
}

impl Includes {
    /// Finds the files. `.worktreeinclude` is read at the top of the checkout, and in the folder of it that is allowed.
    pub async fn of(source: &SourceRepo) -> Result<Self> {
        let Some(checkout) = source.checkout.clone() else { return Ok(Self::default()) };
        let mut paths = BTreeSet::new();
        for folder in BTreeSet::from([Path::new(""), &source.subfolder]) {
            let Ok(list) = tokio::fs::read(checkout.join(folder).join(FILE)).await else { continue };
            // Git would take UTF-16 as patterns that match nothing, and say nothing of it.
            std::str::from_utf8(&list).with_context(|| format!("{FILE} is not UTF-8 text; save it as UTF-8"))?;
            let from = format!("--exclude-from={}", folder.join(FILE).display());
            let arguments = ["ls-files", "-z", "--full-name", "--others", "--ignored", &from];
            paths.extend(source.git.at(checkout.join(folder)).paths(&arguments).await?);
        }
        Ok(Self { checkout, paths: paths.into_iter().collect() })
    }

    /// Returns a hash that changes whenever one of the files does.
    pub fn fingerprint(&self) -> String {
        let all: Vec<_> = self.paths.iter().map(|path| (path, FileStamp::of(&self.checkout.join(path)))).collect();
        hex::encode(Sha256::digest(format!("{all:?}")))
    }

    pub async fn copy_into(&self, folder: &Path) -> Result<CopiedIncludes> {
        let Self { checkout, paths } = self.clone();
        let folder = folder.canonicalize()?;
        let copying = move || {
            let mut copied = CopiedIncludes::default();
            for path in paths {
                let is_copied = copy_one(&checkout, &folder, &path)
                    .with_context(|| format!("cannot copy {}, from {FILE}", path.display()))?;
                if is_copied {
                    copied.paths.push(path);
                } else {
                    copied.skipped.push(path);
                }
            }
            Ok(copied)
        };
        tokio::task::spawn_blocking(copying).await?
    }
}

fn copy_one(source: &Path, folder: &Path, path: &Path) -> Result<bool> {
    let from = source.join(path);
    let to = folder.join(path);
    // The commit may have a link where the checkout has a folder or a file, and writing through it would leave the
    // tree.
    if to.ancestors().take_while(|part| *part != folder).any(Path::is_symlink) {
        return Ok(false);
    }
    fs::create_dir_all(to.parent().unwrap_or(folder))?;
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
