//! The owner's repository: where tasks start from, and where their commits end up.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tieline_core::text;
use tokio::sync::OnceCell;

use super::{Git, base::PULL_REQUEST_PREFIX, settings::GitSetting};
use crate::{policy::Project, process::Spawner};

/// How long a task waits for the upstream's newest commit before it starts without that commit.
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);

/// A folder that the owner allows, and the repository that it belongs to.
#[derive(Clone)]
pub struct SourceRepo {
    /// The real path of the allowed folder.
    pub folder: PathBuf,
    /// The allowed folder's place in the repository. It is empty unless one folder of a monorepo is allowed.
    pub(crate) subfolder: PathBuf,
    /// The top of the owner's working tree. A bare repository has one only if its main branch is in a worktree.
    pub(crate) checkout: Option<PathBuf>,
    /// Git's folder for that working tree, which holds its sparse patterns.
    pub(crate) git_dir: PathBuf,
    /// Git's folder for the whole repository, which holds its objects.
    pub(crate) common_dir: PathBuf,
    pub(crate) git: Git,
    /// Git's settings, as they were when they were first needed.
    pub(super) settings: Arc<OnceCell<Vec<GitSetting>>>,
}

/// The commit that a task starts from.
pub(crate) struct StartPoint {
    pub commit: String,
    /// The branch that the owner is on.
    pub branch: Option<String>,
    /// Whether the commit is the upstream's, and not yet on that branch.
    pub is_from_upstream: bool,
    /// The upstream and its newest known commit.
    pub upstream: Option<(Upstream, String)>,
    /// What the user should know about that choice, each worded to follow the task's id.
    pub notices: Vec<String>,
}

/// The branch of a remote that one of the owner's branches follows.
pub(crate) struct Upstream {
    pub(super) remote: String,
    /// The branch's full name on the remote.
    pub(super) remote_ref: String,
    /// The branch's full name in the owner's repository, as in `refs/remotes/origin/main`.
    pub tracking_ref: String,
}

impl SourceRepo {
    pub(crate) async fn open(spawner: &Spawner, folder: &Path) -> Result<Self> {
        let shown = folder.display();
        let real = folder.canonicalize().ok().filter(|real| real.is_dir());
        let real = real.with_context(|| {
            format!(
                "{shown} is not a folder; check the path. If it has moved, run `tieline agent allow` on its new path, \
                 and its tasks follow"
            )
        })?;
        ensure!(real.to_str().is_some(), "the path {shown} is not UTF-8; rename the folder");
        ensure!(which::which("git").is_ok(), "git is not installed, or not on PATH; install it");

        let mut git = Git::new(spawner, &real);
        // These questions are about no object.
        git.has_all_objects = true;
        let questions = "rev-parse --is-bare-repository --is-inside-work-tree --path-format=absolute --git-dir \
                         --git-common-dir --show-prefix";
        let answers = git.run(&questions.split_whitespace().collect::<Vec<_>>()).await;
        let answers = answers.with_context(|| not_a_repository(&real))?;
        let [is_bare, has_files, git_dir, common_dir, ref prefix @ ..] = answers.lines().collect::<Vec<_>>()[..] else {
            bail!("git says little of {shown}; it needs to be version 2.38 or later");
        };
        let subfolder: PathBuf = Path::new(&prefix.concat()).components().collect();
        let top = real.ancestors().nth(subfolder.components().count()).unwrap_or(&real).to_owned();
        let mut source = Self {
            checkout: (has_files == "true").then(|| top.clone()),
            git: git.at(&top),
            git_dir: git_dir.into(),
            common_dir: common_dir.into(),
            folder: real,
            subfolder,
            settings: Arc::default(),
        };
        if is_bare == "true" {
            source.find_worktree().await?;
        } else {
            ensure!(source.checkout.is_some(), "{shown} is git's own folder; allow the one that has your files");
        }
        source.git.has_all_objects = !source.is_partial();
        Ok(source)
    }

    /// Returns the allowed folder's counterpart in another checkout of the repository.
    pub(crate) fn allowed_folder_in(&self, checkout: &Path) -> PathBuf {
        checkout.join(&self.subfolder).components().collect()
    }

    /// Whether this is a partial clone, which fetches the objects that it lacks when it needs them.
    pub(super) fn is_partial(&self) -> bool {
        let mut packs = std::fs::read_dir(self.common_dir.join("objects/pack")).into_iter().flatten().flatten();
        packs.any(|entry| entry.path().extension().is_some_and(|extension| extension == "promisor"))
    }

    async fn find_worktree(&mut self) -> Result<()> {
        let Some(branch) = self.git.branch().await? else { return Ok(()) };
        if let Some(checkout) = self.git.checked_out_at(&branch).await?.filter(|folder| folder.exists()) {
            self.git = self.git.at(&checkout);
            self.git_dir = self.git.run(&["rev-parse", "--absolute-git-dir"]).await?.into();
            self.checkout = Some(checkout);
        }
        Ok(())
    }

    /// Opens the owner's copy of a submodule, if they have checked it out.
    pub(super) async fn submodule(&self, spawner: &Spawner, path: &Path) -> Option<Self> {
        let folder = self.checkout.as_ref()?.join(path);
        if !folder.join(".git").exists() {
            return None;
        }
        Self::open(spawner, &folder).await.ok().filter(|copy| copy.subfolder.as_os_str().is_empty())
    }

    pub async fn has_commits(&self) -> Result<bool> {
        Ok(self.git.commit_of("HEAD").await?.is_some())
    }

    /// Whether git knows whose commits these are.
    pub async fn has_identity(&self) -> Result<bool> {
        self.git.has_identity().await
    }

    /// Refuses a folder that only happens to lie in a repository, as a folder in a home that tracks its dotfiles does.
    pub async fn require_tracked(&self) -> Result<()> {
        let tree = format!("HEAD:{}", self.subfolder.display());
        ensure!(
            self.subfolder.as_os_str().is_empty()
                || self.git.test(&["rev-parse", "--verify", "--quiet", &tree]).await?,
            "{} is inside the repository {}, which has committed nothing in it; commit its files, or allow that folder \
             instead",
            self.folder.display(),
            self.git.folder.display()
        );
        Ok(())
    }

    /// Lists the last commit's files in the allowed folder and above it, for finding the project's setup and check.
    pub async fn project(&self) -> Result<Project> {
        if self.has_commits().await? { self.project_at("HEAD").await } else { Ok(Project::default()) }
    }

    pub(crate) async fn project_at(&self, commit: &str) -> Result<Project> {
        let mut project = Project::default();
        for (levels_up, folder) in self.subfolder.ancestors().enumerate() {
            let tree = format!("{commit}:{}", folder.display());
            let depth = (levels_up == 0).then_some("-r");
            let listing: Vec<_> =
                ["ls-tree", "-z", "--name-only", "--full-tree"].into_iter().chain(depth).chain([&*tree]).collect();
            project.paths.push(self.git.paths(&listing).await?.iter().map(|path| path.display().to_string()).collect());
        }
        for name in Project::MANIFESTS.into_iter().filter(|name| project.paths[0].contains(*name)) {
            let object = format!("{commit}:{}", self.subfolder.join(name).display());
            let bytes = self.git.bytes(&["cat-file", "blob", &object]).await?;
            project.manifests.insert(name, text::without_bom(&String::from_utf8_lossy(&bytes)).into());
        }
        Ok(project)
    }

    /// Picks the commit for a new task: the upstream's if the checkout is merely behind it, and otherwise the
    /// checkout's. A task that starts again stays with its `earlier_branch`, whatever is checked out now.
    pub(crate) async fn choose_start(&self, earlier_branch: Option<&str>) -> Result<StartPoint> {
        let earlier_tip = match earlier_branch {
            Some(branch) => self.git.tip(branch).await?,
            None => None,
        };
        let (commit, branch) = match earlier_tip {
            Some(tip) => (Some(tip), earlier_branch.map(Into::into)),
            None => tokio::try_join!(self.git.commit_of("HEAD"), self.git.branch())?,
        };
        let commit = commit.with_context(|| {
            format!("{} has no commits, so there is nothing to branch from; make a first commit", self.folder.display())
        })?;
        let mut start = StartPoint { commit, branch, is_from_upstream: false, upstream: None, notices: Vec::new() };
        let Some(branch) = start.branch.clone() else { return Ok(start) };
        let Some(upstream) = self.upstream_of(&branch).await? else { return Ok(start) };
        let name = upstream.tracking_ref.trim_start_matches("refs/remotes/").to_owned();
        let newest = match self.fetch(&upstream).await {
            Ok(newest) => Some(newest),
            Err(error) => {
                let why = text::title(&error.to_string());
                start.notices.push(format!("could not fetch {name}, so it starts from what this machine has ({why})."));
                self.git.commit_of(&upstream.tracking_ref).await?
            }
        };
        let Some(newest) = newest else { return Ok(start) };
        let counts =
            self.git.run(&["rev-list", "--count", "--left-right", &format!("{}...{newest}", start.commit)]).await?;
        match counts.split_once('\t').unwrap_or_default() {
            (_, "0") => {}
            ("0", behind) => {
                let commits = if behind == "1" { "commit" } else { "commits" };
                start.notices.push(format!("starts from {name}, which is {behind} {commits} ahead of your {branch}. Landing it brings {branch} up to that."));
                start.is_from_upstream = true;
                start.commit.clone_from(&newest);
            }
            _ => start.notices.push(format!(
                "starts from your {branch}, which has diverged from {name}. Pull first if a task needs both."
            )),
        }
        start.upstream = Some((upstream, newest));
        Ok(start)
    }

    /// Whether the owner's checkout is on `branch`, and has changes that a task which starts from that branch lacks.
    pub(crate) async fn has_uncommitted_changes_on(&self, branch: Option<&str>) -> Result<bool> {
        Ok(self.checkout.is_some() && self.git.branch().await?.as_deref() == branch && self.git.is_dirty().await?)
    }

    pub(crate) async fn upstream_of(&self, branch: &str) -> Result<Option<Upstream>> {
        let format = "--format=%(upstream:remotename) %(upstream:remoteref) %(upstream)";
        let listed = self.git.run(&["for-each-ref", "--count=1", format, &format!("refs/heads/{branch}")]).await?;
        Ok(match listed.split_whitespace().collect::<Vec<_>>()[..] {
            [remote, remote_ref, tracking_ref] if remote != "." => Some(Upstream {
                remote: remote.into(),
                remote_ref: remote_ref.into(),
                tracking_ref: tracking_ref.into(),
            }),
            // Git names no upstream for a ref that it does not fetch by itself, such as a pull request's.
            _ if branch.starts_with(PULL_REQUEST_PREFIX) => {
                let remote = self.git.ask(&["config", &format!("branch.{branch}.remote")]).await?;
                let remote_ref = self.git.ask(&["config", &format!("branch.{branch}.merge")]).await?;
                remote.filter(|remote| remote != ".").zip(remote_ref).map(|(remote, remote_ref)| Upstream {
                    tracking_ref: format!("refs/remotes/{remote}/{branch}"),
                    remote,
                    remote_ref,
                })
            }
            _ => None,
        })
    }

    /// Returns the upstream's newest commit.
    pub(crate) async fn fetch(&self, upstream: &Upstream) -> Result<String> {
        let git = self.git.clone().without_prompts();
        let fetching = git.fetch(&upstream.remote, &upstream.remote_ref);
        tokio::time::timeout(FETCH_TIMEOUT, fetching).await.context("it did not answer in time")?
    }

    /// Returns a name that no branch has yet. Another home, or an earlier host store, may have numbered tasks in this
    /// repository.
    pub(crate) async fn free_branch(&self, name: &str) -> Result<String> {
        let patterns = [format!("refs/heads/tieline/{name}*"), format!("refs/heads/tieline-{name}*")];
        // A pattern with no wildcard would also list every task's branch.
        let listing =
            ["for-each-ref", "--format=%(refname:strip=2)", "refs/heads/tielin[e]", &patterns[0], &patterns[1]];
        let listed = self.git.run(&listing).await?;
        let is_taken = |branch: &str| listed.lines().any(|taken| taken == branch);
        let prefix = if is_taken("tieline") { "tieline-" } else { "tieline/" };
        let mut branch = format!("{prefix}{name}");
        for attempt in 2.. {
            if !is_taken(&branch) {
                break;
            }
            branch = format!("{prefix}{name}-{attempt}");
        }
        Ok(branch)
    }
}

impl Git {
    /// Returns the commit that a remote's ref is on. None of the owner's refs moves: `push --force-with-lease` relies
    /// on them.
    pub(super) async fn fetch(&self, remote: &str, remote_ref: &str) -> Result<String> {
        let own_ref = format!("refs/tieline/fetched/{:016x}", rand::random::<u64>());
        let refspec = format!("+{remote_ref}:{own_ref}");
        let options =
            ["fetch", "--quiet", "--refmap=", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"];
        self.run(&[&options[..], &["--", remote, &refspec]].concat()).await?;
        let commit = self.run(&["rev-parse", &own_ref]).await?;
        self.update_ref(&["-d", &own_ref]).await?;
        Ok(commit)
    }
}

fn not_a_repository(folder: &Path) -> String {
    let inside = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut checkouts: Vec<_> =
        inside.filter(|path| path.join(".git").exists()).map(|path| path.display().to_string()).collect();
    checkouts.sort();
    let advice = match &checkouts[..] {
        [] => "run `git init` in it, and commit".into(),
        _ => format!("allow one that is in it: {}", text::shorten(&checkouts.join(", "), 1000)),
    };
    format!("{} is not a git repository; {advice}", folder.display())
}
