//! Runs git.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use tieline_core::TaskId;
use tokio::process::Command;

use crate::{
    Host,
    process::{Input, Output, Spawner},
    sandbox::Sandbox,
};

/// More than any list of paths; a diff has its own limit.
const OUTPUT_BYTES: usize = 256 << 20;

/// A worker can edit the files that hooks run, and nobody is there to answer a prompt or wait for upkeep.
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "commit.gpgSign=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
];

/// To see whether a nested repository is dirty, git runs itself there, with the filters that its config names.
pub(super) const SHALLOW: &str = "--ignore-submodules=dirty";

/// Git, in one folder.
#[derive(Clone)]
pub(super) struct Git {
    spawner: Spawner,
    pub folder: PathBuf,
    env: Vec<(&'static str, PathBuf)>,
    settings: Vec<String>,
}

impl Host {
    pub(super) fn git(&self, folder: impl AsRef<Path>) -> Git {
        Git { spawner: self.spawner.clone(), folder: folder.as_ref().into(), env: Vec::new(), settings: Vec::new() }
    }

    /// Git in a task's worktree. Its `.git` file is the worker's to rewrite, so the folder is named outright.
    pub(super) fn worktree_git(&self, task: TaskId, git_dir: &Path) -> Git {
        let folder = self.layout.worktree(task);
        self.git(&folder).with_env("GIT_DIR", git_dir).with_env("GIT_WORK_TREE", &folder)
    }
}

impl Git {
    pub fn with_env(mut self, name: &'static str, path: &Path) -> Self {
        self.env.push((name, path.into()));
        self
    }

    pub fn within(self, sandbox: Option<Sandbox>) -> Self {
        Self { spawner: self.spawner.within(sandbox), ..self }
    }

    pub fn with_setting(mut self, setting: String) -> Self {
        self.settings.push(setting);
        self
    }

    pub async fn has_identity(&self) -> Result<bool> {
        Ok(self.test(&["config", "user.email"]).await? && self.test(&["config", "user.name"]).await?)
    }

    /// Commits are the owner's. A machine where git does not know them can still make one.
    pub async fn with_identity(self) -> Result<Self> {
        if self.has_identity().await? {
            return Ok(self);
        }
        Ok(self.with_setting("user.name=tieline".into()).with_setting("user.email=tieline@localhost".into()))
    }

    fn command(&self, arguments: &[impl AsRef<OsStr>], input: Input) -> Command {
        let mut command = self.spawner.command("git", &self.folder, input, false);
        for setting in SETTINGS.iter().copied().chain(self.settings.iter().map(String::as_str)) {
            command.args(["-c", setting]);
        }
        // Without optional locks, even `status` writes nothing in the owner's checkout.
        let fixed = [("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("GIT_LITERAL_PATHSPECS", "1")];
        command.args(arguments).envs(fixed).envs(self.env.iter().cloned());
        command
    }

    pub async fn output(&self, arguments: &[impl AsRef<OsStr>], limit: usize) -> Result<Output> {
        self.spawner.output(self.command(arguments, Input::Nothing), limit).await
    }

    /// Runs a command that must succeed.
    pub async fn bytes(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        succeeded(arguments, self.output(arguments, OUTPUT_BYTES).await?)
    }

    pub async fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        Ok(line(&self.bytes(arguments).await?))
    }

    /// Runs a command for which exit code 1 means no.
    pub async fn ask(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Option<String>> {
        match self.output(arguments, OUTPUT_BYTES).await? {
            Output { code: Some(1), .. } => Ok(None),
            output => Ok(Some(line(&succeeded(arguments, output)?))),
        }
    }

    pub async fn test(&self, arguments: &[impl AsRef<OsStr>]) -> Result<bool> {
        Ok(self.ask(arguments).await?.is_some())
    }

    /// Runs a command that prints paths, each ended by NUL.
    pub async fn paths(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<PathBuf>> {
        let bytes = self.bytes(arguments).await?;
        Ok(bytes.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(crate::os::path_from_bytes).collect())
    }

    /// Makes the index hold these paths as the folder does.
    pub async fn update_index(&self, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let arguments = &["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
        let list = tempfile::NamedTempFile::new()?;
        let bytes: Vec<u8> =
            paths.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), &[0]]).flatten().copied().collect();
        tokio::fs::write(&list, bytes).await?;
        let output =
            self.spawner.output(self.command(arguments, Input::File(list.path().into())), OUTPUT_BYTES).await?;
        succeeded(arguments, output).map(drop)
    }

    /// The commit that `name` leads to, if there is one.
    pub async fn commit_of(&self, name: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).await
    }

    pub async fn tip(&self, branch: &str) -> Result<Option<String>> {
        self.commit_of(&format!("refs/heads/{branch}")).await
    }

    /// The branch that is checked out here, if any.
    pub async fn branch(&self) -> Result<Option<String>> {
        let head = self.ask(&["symbolic-ref", "--quiet", "HEAD"]).await?;
        Ok(head.and_then(|head| head.strip_prefix("refs/heads/").map(Into::into)))
    }

    pub async fn is_ancestor(&self, ancestor: &str, of: &str) -> Result<bool> {
        self.test(&["merge-base", "--is-ancestor", ancestor, of]).await
    }

    /// Whether a tracked file has changes that are not committed.
    pub async fn is_dirty(&self) -> Result<bool> {
        Ok(!self.bytes(&["status", "--porcelain", "--untracked-files=no", SHALLOW]).await?.is_empty())
    }

    /// The checkout or worktree that has `branch` checked out.
    pub async fn checked_out_at(&self, branch: &str) -> Result<Option<PathBuf>> {
        let (wanted, mut folder) = (format!("branch refs/heads/{branch}"), None);
        for field in self.paths(&["worktree", "list", "--porcelain", "-z"]).await? {
            match field.as_os_str().as_encoded_bytes() {
                field if field == wanted.as_bytes() => return Ok(folder),
                field => folder = field.strip_prefix(b"worktree ").map(crate::os::path_from_bytes).or(folder),
            }
        }
        Ok(None)
    }

    /// The tree that merging two commits gives, or the files in conflict. No checkout is involved.
    pub async fn merge(&self, ours: &str, theirs: &str) -> Result<Result<String, Vec<String>>> {
        let arguments = ["merge-tree", "--write-tree", "--name-only", "--no-messages", ours, theirs];
        Ok(match self.output(&arguments, OUTPUT_BYTES).await? {
            Output { code: Some(1), stdout, .. } => Err(line(&stdout).lines().skip(1).map(Into::into).collect()),
            output => Ok(line(&succeeded(&arguments, output)?)),
        })
    }
}

fn line(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\n').into()
}

pub(super) fn succeeded(arguments: &[impl AsRef<OsStr>], output: Output) -> Result<Vec<u8>> {
    if output.code != Some(0) {
        bail!("git {} failed: {}", arguments[0].as_ref().display(), output.stderr);
    }
    Ok(output.stdout)
}
