//! The sandbox: a view of the machine, made by bubblewrap, in which a task can change little but its own folder.
//!
//! Not Landlock, because a process under it cannot mount, and the agents' own sandboxes do. Nor could it hide the sockets
//! of systemd, tmux and container engines, each of which runs a command for whoever asks.
//!
//! Processes keep their ids, by which agents name their own locks. The user namespace is what keeps them from reading
//! the memory, environment and files of those outside.

pub mod bridge;
mod proxy;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow};
use tieline_core::TaskId;

pub(crate) use self::proxy::Proxy;
use crate::{
    Host,
    layout::Folder,
    policy::{Rules, Sandboxing},
};

const BASE: &str = "--unshare-user --cap-drop ALL --ro-bind / / --dev /dev --proc /proc --tmpfs /run";
/// What programs need of `/run`: name lookups, NixOS's own programs, and local databases.
const IN_RUN: &str =
    "systemd/resolve resolvconf NetworkManager nscd current-system opengl-driver media postgresql mysqld";
/// In the home. A build fails without them, or downloads everything again.
const CACHES: &str = ".cache .npm .cargo/registry .cargo/git go/pkg .m2/repository .gradle/caches .gradle/daemon .gradle/native \
                      .gradle/wrapper .gradle/workers .gradle/.tmp .gradle/notifications .m2/wrapper .bun/install .local/share/pnpm/store .yarn/berry .nuget/packages";
const PNPM_STORE: &str = ".local/share/pnpm/store";
const PNPM_STORE_VARIABLE: &str = "pnpm_config_store_dir";
/// In an agent's own folder: what it runs or obeys the next time that the owner starts it.
const AGENT_SETTINGS: &str = "settings.json config.toml hooks.json hooks plugins extensions commands agents rules bin local \
                              plugin CLAUDE.md AGENTS.md GEMINI.md opencode.json opencode.jsonc";

#[derive(Clone)]
pub(crate) struct Sandbox {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    /// What runs first inside, and then starts the command.
    pub launcher: Vec<OsString>,
}

/// What a task's sandbox opens.
pub(crate) struct Access<'a> {
    pub task: TaskId,
    pub folder: Folder,
    pub may_change_files: bool,
    /// The owner's checkout and git's folder for it, whose objects the task's repository borrows.
    pub owners_folders: &'a [&'a Path],
    /// Where the worker keeps its sign-in and its conversations, if this is for a worker.
    pub agent_folders: &'a [PathBuf],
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
    /// `None` if the rules and this machine make no sandbox.
    pub(crate) fn sandbox(&self, access: &Access<'_>, rules: &Rules) -> Result<Option<Sandbox>> {
        let Some(program) = rules.sandbox.unwrap_or_default().decide()? else { return Ok(None) };
        let mut sandbox = self.surroundings(program, access.owners_folders, rules, access.agent_folders);
        let (task, which) = (access.task, access.folder);
        let (folder, in_home) = (self.layout.folder(task, which), self.layout.folder_in_home(task, which));
        sandbox.read(self.layout.adapters()).write(self.layout.run_file(crate::ask::SOCKET));
        sandbox.keep(if access.may_change_files { "--bind" } else { "--ro-bind" }, &folder);
        // Whoever runs git in the folder follows its `.git` file.
        sandbox.read(folder.join(".git")).write(self.layout.git_dir(task, which));
        if in_home != folder {
            sandbox.mount("--symlink", &folder, &in_home);
        }
        Ok(Some(sandbox))
    }

    /// A sandbox with no task's folder yet, and nothing of tieline's home.
    pub(crate) fn surroundings(
        &self,
        program: PathBuf,
        owners_folders: &[&Path],
        rules: &Rules,
        agent_folders: &[PathBuf],
    ) -> Sandbox {
        let arguments = BASE.split(' ').map(Into::into).collect();
        let mut sandbox = Sandbox { program, arguments, launcher: Vec::new() };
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
        sandbox.hide(format!("/tmp/tmux-{}", crate::os::user().0));
        // The default place too, which keeps the tasks from before another was chosen.
        for chosen in [None, self.policy().unwrap_or_default().folder] {
            self.layout.place_of_folders(chosen.as_deref()).iter().for_each(|place| _ = sandbox.hide(place));
        }
        owners_folders.iter().for_each(|folder| _ = sandbox.read(folder));
        if let Some(home) = std::env::home_dir() {
            for cache in CACHES.split_whitespace() {
                // A tool that the owner has used cannot make the rest of its folders from inside.
                if cache.contains('/') {
                    let _ = std::fs::create_dir(home.join(cache));
                }
                sandbox.write(home.join(cache));
            }
            // pnpm gives up a store that it cannot hard-link from, and then refuses the packages that came from it.
            let is_in_use = home.join(PNPM_STORE).read_dir().is_ok_and(|mut entries| entries.next().is_some());
            if is_in_use && std::env::var_os(PNPM_STORE_VARIABLE).is_none() {
                sandbox.arguments.extend(["--setenv".into(), PNPM_STORE_VARIABLE.into(), home.join(PNPM_STORE).into()]);
            }
        }
        for folder in agent_folders {
            sandbox.write(folder);
            AGENT_SETTINGS.split(' ').for_each(|setting| _ = sandbox.read(folder.join(setting)));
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

impl Sandbox {
    /// Has root pass for another user. xterm stops when it is root and cannot change its groups.
    pub fn disguise_root(&mut self) -> &mut Self {
        if crate::os::is_root() {
            self.arguments.extend("--uid 65534 --gid 65534 --cap-drop ALL".split(' ').map(Into::into));
        }
        self
    }

    /// Whether this machine lets a sandbox have a network of its own. Some containers do not.
    pub fn can_have_own_network(&self) -> bool {
        static WORKS: OnceLock<bool> = OnceLock::new();
        let trial = || Command::new(&self.program).args(BASE.split(' ')).args(["--unshare-net", "true"]).output();
        *WORKS.get_or_init(|| trial().is_ok_and(|output| output.status.success()))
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
