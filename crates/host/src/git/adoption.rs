//! Gives a folder that already holds work a repository of its own. That is either a folder whose repository is damaged,
//! or a worktree of the owner's repository, which is what version 0.1.0 made.

use std::path::Path;

use anyhow::Result;

use super::{BorrowedRepo, Head, SourceRepo};

/// The files that tie a worktree's git folder to the repository that it is part of.
const WORKTREE_FILES: [&str; 6] = ["commondir", "gitdir", "config.worktree", "locked", "index.lock", "reftable"];

impl BorrowedRepo {
    /// Makes the repository with `branch` at `tip`, and changes no file. Whatever git's folder already holds is kept,
    /// such as an index, or a merge or a rebase that has stopped halfway.
    pub async fn adopt_files(&self, source: &SourceRepo, branch: &str, tip: &str) -> Result<()> {
        for name in WORKTREE_FILES {
            let _ = self.git_files.remove_file(name).or_else(|_| self.git_files.remove_dir_all(name));
        }
        let head = self.read("HEAD").trim().to_owned();
        let is_detached = head.len() == tip.len() && head.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.set_ref(&format!("refs/heads/{branch}"), tip)?;
        self.create(
            source,
            if is_detached { Head::Detached(&head) } else { Head::Branch { name: branch, commit: tip } },
        )
        .await?;
        if !self.git_files.exists("index") {
            self.git.run(&["reset", "--quiet", "--no-refresh"]).await?;
        }
        Ok(())
    }

    /// Copies the objects that only the index and `HEAD` need, which nothing in the owner's repository keeps any
    /// longer.
    pub async fn keep_uncommitted_objects(&self, tip: &str) -> Result<()> {
        let pack = self.git_dir.join("objects/pack/pack");
        let options = ["pack-objects", "--quiet", "--revs", "--indexed-objects", "--non-empty", "--missing=allow-any"];
        let arguments = [&options.map(Path::new)[..], &[&pack]].concat();
        self.git.feed(&arguments, format!("HEAD\n^{tip}\n^{tip}^{{tree}}\n")).await.map(drop)
    }

    /// Ties each submodule's folder to its git folder, after both have moved.
    pub async fn link_submodules(&self) -> Result<()> {
        for submodule in self.submodules().await? {
            if let Some(repo) = self.submodule_repo(&submodule) {
                repo.link_folder()?;
                let config = repo.git_dir.join("config");
                self.git
                    .run(&["config".as_ref(), "--file".as_ref(), &*config, "core.worktree".as_ref(), repo.folder()])
                    .await?;
                Box::pin(repo.link_submodules()).await?;
            }
        }
        Ok(())
    }
}
