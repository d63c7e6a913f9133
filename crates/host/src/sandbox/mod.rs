//! The sandbox: a view of the machine, made by bubblewrap, in which a task can change little but its own worktree.
//!
//! Not Landlock, because a process under it cannot mount, and the agents' own sandboxes do. Nor could it hide the sockets
//! of systemd, tmux and container engines, each of which runs a command for whoever asks.
//!
//! Processes keep their ids, by which agents name their own locks. The user namespace is what keeps them from reading
//! the memory, environment and files of those outside.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow};
use tieline_core::{Name, TaskId};
use tieline_store::ledger::Checkout;

use crate::{
    Host,
    agents::KNOWN,
    policy::{Rules, Sandboxing},
};

const BASE: &str = "--unshare-user --cap-drop ALL --ro-bind / / --dev /dev --proc /proc --tmpfs /run";
/// What programs need of `/run`: name lookups, NixOS's own programs, and local databases.
const IN_RUN: &str =
    "systemd/resolve resolvconf NetworkManager nscd current-system opengl-driver media postgresql mysqld";
/// In the home. A build fails without them, or downloads everything again.
const CACHES: &str = ".cache .npm .cargo/registry .cargo/git go/pkg .m2/repository .gradle/caches .gradle/daemon .gradle/native \
                      .gradle/wrapper .bun/install .local/share/pnpm/store .yarn/berry .nuget/packages";
/// In an agent's own folder: what it runs or obeys the next time that the owner starts it.
const AGENT_SETTINGS: &str = "settings.json config.toml hooks.json hooks plugins extensions commands agents rules bin local \
                              CLAUDE.md AGENTS.md GEMINI.md";

#[derive(Clone)]
pub(crate) struct Sandbox {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

/// Where a task's files are.
pub(crate) struct Place<'a> {
    pub task: TaskId,
    pub repo: &'a Path,
    pub checkout: &'a Checkout,
}

/// bubblewrap's path, if it works here.
pub fn probe() -> Result<PathBuf> {
    static COMPLAINT: OnceLock<Option<String>> = OnceLock::new();
    let program = which::which("bwrap")
        .map_err(|_| anyhow!("bubblewrap is missing; on Linux, install it with `sudo apt install bubblewrap`"))?;
    let complaint = COMPLAINT.get_or_init(|| match Command::new(&program).args(BASE.split(' ')).arg("true").output() {
        Ok(output) => (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).trim().into()),
        Err(error) => Some(error.to_string()),
    });
    complaint.as_ref().map_or(Ok(program), |why| {
        Err(anyhow!("bubblewrap does not work here ({why}); allow it user namespaces, and start tieline again"))
    })
}

impl Sandboxing {
    /// bubblewrap's path, if work is to be confined.
    pub fn decide(self) -> Result<Option<PathBuf>> {
        match self {
            Self::Off => Ok(None),
            Self::Auto => Ok(probe().ok()),
            Self::On => probe().map(Some).context("the repository asks for a sandbox"),
        }
    }
}

impl Host {
    /// The sandbox for a task's check, or with `worker` for that agent. `None` if the rules and this machine make none.
    pub(crate) fn sandbox(&self, place: &Place<'_>, rules: &Rules, worker: Option<&Name>) -> Result<Option<Sandbox>> {
        let Some(program) = rules.sandbox.unwrap_or_default().decide()? else { return Ok(None) };
        let mut sandbox = self.surroundings(program, place.repo, rules, worker);
        let worktree = self.layout.worktree(place.task);
        sandbox.read(self.layout.adapters()).write(self.layout.run_file(crate::ask::SOCKET));
        sandbox.write(&worktree).read(worktree.join(".git"));
        sandbox.open_git(place.checkout)?;
        Ok(Some(sandbox))
    }

    /// A sandbox with no worktree yet, and nothing of tieline's home.
    pub(crate) fn surroundings(&self, program: PathBuf, repo: &Path, rules: &Rules, worker: Option<&Name>) -> Sandbox {
        let mut sandbox = Sandbox { program, arguments: BASE.split(' ').map(Into::into).collect() };
        if crate::os::is_root() {
            // Without it, the kernel does not let root make the namespace of an agent's own sandbox.
            sandbox.arguments.extend(["--cap-add", "CAP_SETFCAP"].map(Into::into));
        }
        // Version managers put their programs there.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let programs = std::env::split_paths(&path).filter(|folder| folder.starts_with("/run"));
        for kept in IN_RUN.split(' ').map(|name| Path::new("/run").join(name)).chain(programs) {
            sandbox.mount("--ro-bind-try", &kept, &kept);
        }
        sandbox.write("/tmp").write("/var/tmp").write(std::env::temp_dir());
        sandbox.hide(format!("/tmp/tmux-{}", crate::os::user().0)).read(repo);
        if let Some(home) = std::env::home_dir() {
            let folders = worker.map(|worker| agent_folders(&home, worker)).unwrap_or_default();
            CACHES.split(' ').for_each(|cache| _ = sandbox.write(home.join(cache)));
            for folder in folders {
                sandbox.write(&folder);
                AGENT_SETTINGS.split(' ').for_each(|setting| _ = sandbox.read(folder.join(setting)));
            }
        }
        rules.writable.iter().flatten().for_each(|path| _ = sandbox.write(path));
        sandbox.hide(self.layout.home());
        for token in ["TIELINE_TOKEN_FILE", "DOTLINE_TOKEN_FILE"].into_iter().filter_map(std::env::var_os) {
            sandbox.hide(token);
        }
        sandbox.read(&self.spawner.program);
        sandbox
    }
}

/// Where an agent keeps its sign-in and its conversations, going by its name.
fn agent_folders(home: &Path, worker: &Name) -> Vec<PathBuf> {
    let moved =
        [("claude", "CLAUDE_CONFIG_DIR"), ("codex", "CODEX_HOME")].into_iter().find(|it| it.0 == worker.as_str());
    let own = moved.and_then(|it| std::env::var_os(it.1)).map_or(home.join(format!(".{worker}")), PathBuf::from);
    if KNOWN.iter().any(|known| known.name == worker.as_str()) {
        // They cannot be made from inside.
        [&own, &home.join(".cache"), &home.join(".npm")].iter().for_each(|folder| _ = std::fs::create_dir(folder));
    }
    vec![own, home.join(".local/share").join(worker.as_str()), home.join(".local/state").join(worker.as_str())]
}

impl Sandbox {
    /// Has root pass for another user. xterm stops when it is root and cannot change its groups.
    pub fn disguise_root(&mut self) -> &mut Self {
        if crate::os::is_root() {
            self.arguments.extend("--uid 65534 --gid 65534 --cap-drop ALL".split(' ').map(Into::into));
        }
        self
    }

    /// Lets git commit and merge on the task's branch, and change no setting or hook. Links can be planted in what is
    /// opened here, so tieline's own git commands in the worktree run in the sandbox too.
    fn open_git(&mut self, checkout: &Checkout) -> Result<()> {
        let Some(own) = &checkout.git_dir else { return Ok(()) };
        let common = own.ancestors().nth(2).context("git's folder for the worktree is not in a repository")?;
        let branch = Path::new("refs/heads").join(&checkout.branch);
        let branches = common.join(branch.parent().unwrap_or(&branch));
        // Git removes the first when it packs refs, and the second must not be the worker's to make.
        let _ = std::fs::create_dir(&branches);
        let _ = std::fs::File::create_new(own.join("config.worktree"));
        self.read(common).write(own).write(branches).write(common.join("logs").join(&branch));
        ["objects", "lfs", "reftable", "rr-cache"].iter().for_each(|name| _ = self.write(common.join(name)));
        ["objects/info", "objects/pack"].iter().for_each(|name| _ = self.read(common.join(name)));
        ["commondir", "gitdir", "config.worktree"].iter().for_each(|name| _ = self.read(own.join(name)));
        Ok(())
    }

    pub fn mount(&mut self, how: &str, from: &Path, to: &Path) -> &mut Self {
        self.arguments.extend([how.into(), from.into(), to.into()]);
        self
    }

    /// By its real path, since nothing can be mounted on a link. What is not there is passed over.
    fn keep(&mut self, how: &str, path: &Path) -> &mut Self {
        match path.canonicalize() {
            Ok(real) => self.mount(how, &real, &real),
            Err(_) => self,
        }
    }

    pub fn write(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.keep("--bind-try", path.as_ref())
    }

    /// A link is passed over: it may be a worker's, and lead to what is hidden.
    pub fn read(&mut self, path: impl AsRef<Path>) -> &mut Self {
        if path.as_ref().is_symlink() { self } else { self.keep("--ro-bind-try", path.as_ref()) }
    }

    pub fn hide(&mut self, path: impl AsRef<Path>) -> &mut Self {
        match path.as_ref().canonicalize() {
            Ok(real) if real.is_dir() => self.arguments.extend(["--tmpfs".into(), real.into()]),
            Ok(real) => _ = self.mount("--ro-bind", Path::new("/dev/null"), &real),
            Err(_) => {}
        }
        self
    }
}
