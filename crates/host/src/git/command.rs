//! Runs git.

use std::{
    collections::HashMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::{
    process::{CommandSeries, ProcessOutput, Spawner, StdinSource},
    sandbox::Sandbox,
};

/// This limit is larger than any list of paths. A diff has its own limit.
const OUTPUT_BYTES: usize = 256 << 20;

/// These settings apply to every git command. A worker can edit the files that hooks run, and nobody is there to answer
/// a prompt or wait for upkeep.
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "commit.gpgSign=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
];

/// The starts of the commands that only read, and that run no other program unless they have to fetch an object.
const QUICK_QUERIES: [&[&str]; 8] = [
    &["rev-parse"],
    &["for-each-ref"],
    &["merge-base"],
    &["symbolic-ref", "--quiet"],
    &["worktree", "list"],
    &["config", "--list"],
    &["config", "--path"],
    &["diff-tree", "--raw"],
];

/// This option keeps git out of nested repositories. To see whether a nested repository is dirty, git runs itself
/// there, with the filters that its config names.
pub(super) const IGNORE_DIRTY_SUBMODULES: &str = "--ignore-submodules=dirty";

/// Runs git in one folder.
#[derive(Clone)]
pub(crate) struct Git {
    spawner: Spawner,
    pub folder: PathBuf,
    env: Vec<(&'static str, PathBuf)>,
    settings: Vec<String>,
    series: Option<Arc<CommandSeries>>,
    /// Whether the repository is known not to be a partial clone.
    pub(super) has_all_objects: bool,
}

pub(crate) struct MergeResult {
    /// The merged tree. After a conflict, its files have the markers.
    pub tree: String,
    /// The files in conflict, or `None` if the merge is clean. Git names no file for a few kinds of conflict between
    /// folders.
    pub conflicts: Option<Vec<String>>,
}

impl Git {
    pub fn new(spawner: &Spawner, folder: impl AsRef<Path>) -> Self {
        Self {
            spawner: spawner.clone(),
            folder: folder.as_ref().into(),
            env: Vec::new(),
            settings: Vec::new(),
            series: None,
            has_all_objects: false,
        }
    }

    /// Returns a `Git` for another folder, and in the same sandbox.
    pub fn at(&self, folder: impl AsRef<Path>) -> Self {
        Self::new(&self.spawner, folder)
    }

    /// Names git's own folder outright, for a working tree whose `.git` file is not to be trusted.
    pub fn with_git_dir(self, git_dir: &Path) -> Self {
        let folder = self.folder.clone();
        self.with_env("GIT_DIR", git_dir).with_env("GIT_WORK_TREE", &folder)
    }

    pub fn with_env(mut self, name: &'static str, path: &Path) -> Self {
        self.env.push((name, path.into()));
        self
    }

    pub fn within(self, sandbox: Option<Sandbox>) -> Self {
        Self { spawner: self.spawner.within(sandbox), ..self }
    }

    /// Makes one sandbox for all further commands, which lasts until this `Git` and its clones are dropped.
    pub async fn keep_sandbox_open(&mut self) -> Result<()> {
        if self.spawner.has_sandbox() {
            self.series = Some(Arc::new(CommandSeries::start(&self.spawner, &self.folder).await?));
        }
        Ok(())
    }

    pub fn with_setting(mut self, setting: String) -> Self {
        self.settings.push(setting);
        self
    }

    pub async fn has_identity(&self) -> Result<bool> {
        Ok(self.test(&["config", "user.email"]).await? && self.test(&["config", "user.name"]).await?)
    }

    /// Uses the owner's name for commits, or tieline's own where git does not know the owner.
    pub async fn with_identity(self) -> Result<Self> {
        if self.has_identity().await? {
            return Ok(self);
        }
        Ok(self.with_own_identity())
    }

    pub(super) fn with_own_identity(self) -> Self {
        self.with_setting("user.name=tieline".into()).with_setting("user.email=tieline@localhost".into())
    }

    fn command(&self, arguments: &[impl AsRef<OsStr>], input: StdinSource) -> Command {
        let starts_with =
            |words: &&[&str]| words.iter().map(OsStr::new).eq(arguments.iter().map(AsRef::as_ref).take(words.len()));
        let mut command =
            if self.has_all_objects && matches!(input, StdinSource::Nothing) && QUICK_QUERIES.iter().any(starts_with) {
                self.spawner.quick_command("git", &self.folder)
            } else {
                self.spawner.command("git", &self.folder, input, false)
            };
        self.add_arguments(&mut command, arguments);
        command
    }

    fn add_arguments(&self, command: &mut Command, arguments: &[impl AsRef<OsStr>]) {
        for setting in SETTINGS.iter().copied().chain(self.settings.iter().map(String::as_str)) {
            command.args(["-c", setting]);
        }
        // Without optional locks, even `status` writes nothing in the owner's checkout.
        let fixed = [("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("GIT_LITERAL_PATHSPECS", "1")];
        command.args(arguments).envs(fixed).envs(self.env.iter().cloned());
    }

    fn bare_command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new("git");
        self.add_arguments(&mut command, arguments);
        command
    }

    async fn output(&self, arguments: &[impl AsRef<OsStr>], limit: usize) -> Result<ProcessOutput> {
        let _timer = CommandTimer::start(arguments);
        match &self.series {
            Some(series) => Box::pin(series.output(&self.bare_command(arguments), &[], limit)).await,
            None => self.spawner.output(self.command(arguments, StdinSource::Nothing), limit).await,
        }
    }

    /// Runs a command that must succeed.
    pub async fn bytes(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        succeeded(arguments, self.output(arguments, OUTPUT_BYTES).await?)
    }

    /// Runs a command as [`Self::bytes`] does, but returns `None` if the command prints more than `limit`.
    pub async fn bytes_up_to(&self, arguments: &[&str], limit: usize) -> Result<Option<Vec<u8>>> {
        let output = self.output(arguments, limit).await?;
        if output.overflowed { Ok(None) } else { succeeded(arguments, output).map(Some) }
    }

    pub async fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        Ok(line(&self.bytes(arguments).await?))
    }

    /// Runs a command for which exit code 1 means no.
    pub async fn ask(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Option<String>> {
        match self.output(arguments, OUTPUT_BYTES).await? {
            ProcessOutput { code: Some(1), .. } => Ok(None),
            output => Ok(Some(line(&succeeded(arguments, output)?))),
        }
    }

    pub async fn test(&self, arguments: &[impl AsRef<OsStr>]) -> Result<bool> {
        Ok(self.ask(arguments).await?.is_some())
    }

    /// Runs a command that prints paths, each ended by NUL.
    pub async fn paths(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<PathBuf>> {
        Ok(split_paths(&self.bytes(arguments).await?))
    }

    /// Runs a command that must succeed, with `input` as its standard input.
    pub async fn feed(&self, arguments: &[impl AsRef<OsStr>], input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        let Some(series) = &self.series else { return self.feed_file(arguments, file_with(input).await?.path()).await };
        let _timer = CommandTimer::start(arguments);
        succeeded(
            arguments,
            Box::pin(series.output(&self.bare_command(arguments), input.as_ref(), OUTPUT_BYTES)).await?,
        )
    }

    pub async fn feed_file(&self, arguments: &[impl AsRef<OsStr>], input: &Path) -> Result<Vec<u8>> {
        let _timer = CommandTimer::start(arguments);
        succeeded(
            arguments,
            self.spawner.output(self.command(arguments, StdinSource::File(input.into())), OUTPUT_BYTES).await?,
        )
    }

    /// Runs a command that reads paths, each ended by NUL. With no paths, the command is not run.
    pub async fn feed_paths(&self, arguments: &[&str], paths: &[impl AsRef<Path>]) -> Result<Vec<u8>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let ended = paths.iter().flat_map(|path| [path.as_ref().as_os_str().as_encoded_bytes(), &[0]]);
        self.feed(arguments, ended.collect::<Vec<_>>().concat()).await
    }

    /// Runs a command as [`Self::feed`] does, and writes to a file an output that is too large to hold in memory.
    pub async fn save(&self, arguments: &[&str], input: &str, output: &Path, limit: u64) -> Result<()> {
        let _timer = CommandTimer::start(arguments);
        let file = file_with(input).await?;
        let command = self.command(arguments, StdinSource::File(file.path().into()));
        let ended = self.spawner.output_into(command, &mut tokio::fs::File::create(output).await?, limit).await?;
        ensure!(!ended.overflowed, "git {} wrote more than {} MiB", arguments[0], limit >> 20);
        succeeded(arguments, ended).map(drop)
    }

    /// Makes the index hold these paths as the folder does.
    pub async fn update_index(&self, paths: &[PathBuf]) -> Result<()> {
        self.feed_paths(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"], paths).await.map(drop)
    }

    /// Has git note each file's times, so that it need not read the file to know that it is unchanged.
    pub async fn refresh_index(&self) -> Result<()> {
        self.ask(&["update-index", "-q", "--ignore-submodules", "--refresh"]).await.map(drop)
    }

    /// Returns the paths that have the attribute `name`, each with its value.
    pub async fn attribute(&self, name: &str, paths: &[impl AsRef<Path>]) -> Result<HashMap<PathBuf, String>> {
        let fields = split_paths(&self.feed_paths(&["check-attr", "-z", "--stdin", name], paths).await?);
        let entries = fields.chunks_exact(3).map(|entry| (entry[0].clone(), entry[2].display().to_string()));
        Ok(entries.filter(|(_, value)| value != "unspecified").collect())
    }

    /// Returns the commit that `name` leads to, if there is one.
    pub async fn commit_of(&self, name: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).await
    }

    pub async fn tip(&self, branch: &str) -> Result<Option<String>> {
        self.commit_of(&format!("refs/heads/{branch}")).await
    }

    /// Returns the branch that is checked out here, if any.
    pub async fn branch(&self) -> Result<Option<String>> {
        let head = self.ask(&["symbolic-ref", "--quiet", "HEAD"]).await?;
        Ok(head.and_then(|head| head.strip_prefix("refs/heads/").map(Into::into)))
    }

    pub async fn is_ancestor(&self, ancestor: &str, of: &str) -> Result<bool> {
        self.test(&["merge-base", "--is-ancestor", ancestor, of]).await
    }

    pub async fn tree_of(&self, commit: &str) -> Result<String> {
        self.run(&["rev-parse", &format!("{commit}^{{tree}}")]).await
    }

    /// Whether a tracked file has changes that are not committed.
    pub async fn is_dirty(&self) -> Result<bool> {
        Ok(!self.bytes(&["status", "--porcelain", "--untracked-files=no", IGNORE_DIRTY_SUBMODULES]).await?.is_empty())
    }

    /// Returns the checkout or worktree that has `branch` checked out.
    pub async fn checked_out_at(&self, branch: &str) -> Result<Option<PathBuf>> {
        let wanted = format!("branch refs/heads/{branch}");
        let mut folder = None;
        for field in self.paths(&["worktree", "list", "--porcelain", "-z"]).await? {
            match field.as_os_str().as_encoded_bytes() {
                field if field == wanted.as_bytes() => return Ok(folder),
                field => folder = field.strip_prefix(b"worktree ").map(crate::os::path_from_bytes).or(folder),
            }
        }
        Ok(None)
    }

    /// Runs `git update-ref` to its end. If git were stopped just as it makes a lock file, it would leave the lock in
    /// the owner's repository.
    pub async fn update_ref(&self, arguments: &[&str]) -> Result<()> {
        let git = Self { spawner: self.spawner.with_grace_period(), ..self.clone() };
        git.run(&[&["update-ref"], arguments].concat()).await.map(drop)
    }

    /// Returns the tree that merging two commits gives. No checkout is involved.
    pub(super) async fn merge(&self, ours: &str, theirs: &str) -> Result<MergeResult> {
        let arguments = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs];
        let (is_clean, listed) = match self.output(&arguments, OUTPUT_BYTES).await? {
            ProcessOutput { code: Some(1), stdout, .. } if !stdout.is_empty() => (false, stdout),
            output => (true, succeeded(&arguments, output)?),
        };
        let mut fields = split_paths(&listed).into_iter().map(|field| field.display().to_string());
        let tree = fields.next().context("git merge-tree printed no tree")?;
        Ok(MergeResult { tree, conflicts: (!is_clean).then(|| fields.collect()) })
    }

    /// Returns a `Git` that fails where it would ask for a password or a passphrase, since nobody is there to type one.
    pub fn without_prompts(self) -> Self {
        self.with_env("SSH_ASKPASS_REQUIRE", "force".as_ref())
            .with_env("SSH_ASKPASS", "false".as_ref())
            .with_env("GCM_INTERACTIVE", "never".as_ref())
    }

    /// Returns the owner's value of a setting that tieline overrides for its own commands. `kind` is `--bool` or
    /// `--path`.
    pub(super) async fn owners_setting(&self, kind: &str, key: &str) -> Result<Option<String>> {
        let listed = self.run(&["config", kind, "--null", "--show-scope", "--get-all", key]).await?;
        let fields: Vec<_> = listed.split('\0').collect();
        Ok(fields.chunks_exact(2).rfind(|pair| pair[0] != "command").map(|pair| pair[1].into()))
    }
}

/// Logs how long a command took, once it is dropped. Only the command's first word is logged, since others may be a
/// user's text.
struct CommandTimer<'a> {
    name: &'a OsStr,
    started: Instant,
}

impl<'a> CommandTimer<'a> {
    fn start(arguments: &'a [impl AsRef<OsStr>]) -> Self {
        Self { name: arguments[0].as_ref(), started: Instant::now() }
    }
}

impl Drop for CommandTimer<'_> {
    fn drop(&mut self) {
        tracing::trace!("git {} took {} ms", self.name.display(), self.started.elapsed().as_millis());
    }
}

async fn file_with(content: impl AsRef<[u8]>) -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    tokio::fs::write(&file, content).await?;
    Ok(file)
}

fn split_paths(bytes: &[u8]) -> Vec<PathBuf> {
    bytes.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(crate::os::path_from_bytes).collect()
}

fn line(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\n').into()
}

fn succeeded(arguments: &[impl AsRef<OsStr>], output: ProcessOutput) -> Result<Vec<u8>> {
    if output.code != Some(0) {
        bail!("git {} failed: {}", arguments[0].as_ref().display(), output.stderr);
    }
    Ok(output.stdout)
}
