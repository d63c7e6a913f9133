//! Finds the owner's commit hooks, and gets a borrowed repository ready to run them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::{BorrowedRepo, SourceRepo};
use crate::{layout, sandbox::SandboxPlan};

const MESSAGE_FILE: &str = "COMMIT_EDITMSG";

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Hook {
    PreCommit,
    CommitMsg,
}

pub(crate) struct OwnerHooks {
    /// The folder that has the hooks, in the owner's repository.
    folder: PathBuf,
    /// That folder's path in the working tree, if it lies there, as husky's does. Each checkout then runs its own copy.
    in_working_tree: Option<PathBuf>,
}

impl OwnerHooks {
    /// Returns `None` if the owner has neither hook.
    pub async fn of(source: &SourceRepo) -> Result<Option<Self>> {
        let named = source.git.owners_setting("--path", "core.hooksPath").await?;
        let folder = named.map_or(source.common_dir.join("hooks"), |path| source.git.folder.join(path));
        let Ok(folder) = folder.canonicalize() else { return Ok(None) };
        let in_checkout = source.checkout.as_ref().and_then(|checkout| folder.strip_prefix(checkout).ok());
        let in_working_tree = in_checkout.filter(|_| !folder.starts_with(&source.common_dir)).map(Into::into);
        let hooks = Self { folder, in_working_tree };
        Ok((hooks.has(Hook::PreCommit) || hooks.has(Hook::CommitMsg)).then_some(hooks))
    }

    pub fn has(&self, hook: Hook) -> bool {
        which::which(self.folder.join(hook.to_string())).is_ok()
    }

    /// Returns the Python environment that the `pre-commit` tool has written into a hook. The tool's own error does not
    /// name the environment.
    pub fn python_environment(&self, hook: Hook) -> Option<PathBuf> {
        let script = std::fs::read_to_string(self.folder.join(hook.to_string())).ok()?;
        let quoted = script.lines().find_map(|line| line.strip_prefix("INSTALL_PYTHON="))?;
        let python = PathBuf::from(shlex::split(quoted)?.pop()?);
        python.ancestors().find(|folder| folder.join("pyvenv.cfg").exists()).map(Into::into)
    }

    pub fn share_with(&self, plan: &mut SandboxPlan) {
        if self.in_working_tree.is_none() {
            plan.read(&self.folder);
            // Each hook may be a link to a script that is kept elsewhere.
            for hook in [Hook::PreCommit, Hook::CommitMsg] {
                plan.read(self.folder.join(hook.to_string()));
            }
        }
    }

    /// Returns the shell command that runs a hook in `repo`, from the top of its folder.
    pub fn command(&self, hook: Hook, repo: &BorrowedRepo) -> Result<String> {
        let setting = format!("core.hooksPath={}", self.in_working_tree.as_ref().unwrap_or(&self.folder).display());
        let name = hook.to_string();
        let message_file = repo.git_dir.join(MESSAGE_FILE).display().to_string();
        let arguments = (hook == Hook::CommitMsg).then_some(message_file.as_str());
        let words = ["git", "-c", &setting, "hook", "run", "--ignore-missing", &name, "--"];
        Ok(shlex::try_join(words.into_iter().chain(arguments))?)
    }
}

impl BorrowedRepo {
    /// Makes the files that are checked out look staged on top of `parent`, as they do when git runs a hook.
    pub async fn stage_for_hooks(&self, hooks: &OwnerHooks, parent: &str) -> Result<()> {
        if let Some(relative_folder) = &hooks.in_working_tree {
            self.copy_missing_files(&hooks.folder, relative_folder)?;
        }
        self.git.run(&["reset", "--quiet", "--soft", parent]).await.map(drop)
    }

    /// Copies the hooks that the task's folder lacks. A tool may have generated the hooks in the owner's checkout, and
    /// the worker may have removed one.
    fn copy_missing_files(&self, from: &Path, relative_folder: &Path) -> Result<()> {
        let files = WalkDir::new(from).max_depth(1).into_iter().flatten().filter(|entry| entry.path().is_file());
        for file in files {
            let name = relative_folder.join(file.file_name());
            if !self.files.exists(&name) {
                layout::replace_within(&self.files, &name, &std::fs::read(file.path())?)?;
                let permissions = cap_std::fs::Permissions::from_std(file.path().metadata()?.permissions());
                self.files.set_permissions(&name, permissions)?;
            }
        }
        Ok(())
    }

    pub fn put_message_for_hook(&self, message: &str) -> Result<()> {
        self.put(MESSAGE_FILE, format!("{message}\n"))
    }

    /// Returns the commit message as the hook has left it. The hook may have added a trailer.
    pub fn message_after_hook(&self) -> String {
        self.read(MESSAGE_FILE).trim().into()
    }
}
