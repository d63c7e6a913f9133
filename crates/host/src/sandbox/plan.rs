//! What one sandbox opens, as data that each back end renders.

use std::{
    any::Any,
    collections::BTreeMap,
    ffi::OsString,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::{SandboxBackend, bridge, system, toolchains, variables};
use crate::{
    layout::{self, Layout},
    policy::{NetworkRule, Rules},
    system::LocalSystem,
};

/// Linux follows this many symbolic links in one path.
const MAX_SYMLINKS: usize = 40;

/// What is at a path inside the sandbox.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum PathGrant {
    /// The machine's own file or folder, read-only.
    Read,
    Write,
    /// Nothing is at the path, although a folder above it is open.
    Hidden,
    /// The machine's own link.
    Link(PathBuf),
    /// A link that the machine does not have, to a folder that is open.
    Alias(PathBuf),
    /// An empty folder that lasts as long as the sandbox.
    Scratch,
    /// This other folder, writable.
    Folder(PathBuf),
    /// This other file, read-only.
    File(PathBuf),
    /// The machine's folder `lower`, with all that is written to it going into `layer`.
    Overlay {
        lower: PathBuf,
        layer: PathBuf,
    },
}

#[derive(Clone)]
pub(crate) struct SandboxPlan {
    pub(super) backend: SandboxBackend,
    pub(super) layout: Arc<Layout>,
    pub rules: Rules,
    /// The `tieline` program.
    pub(super) program: PathBuf,
    /// The real path of the user's home folder.
    pub home: PathBuf,
    /// A folder sorts before what is in it, and the innermost grant decides.
    pub(super) grants: BTreeMap<PathBuf, PathGrant>,
    pub(super) variables: BTreeMap<OsString, OsString>,
    pub(super) shares_network: bool,
    /// Whether root is to pass for another user.
    pub(super) disguises_root: bool,
    pub(super) bridge: Option<bridge::BridgeConfig>,
    /// What has to live for as long as anything runs in the sandbox.
    pub(super) held: Vec<Arc<dyn Any + Send + Sync>>,
}

impl SandboxPlan {
    /// Starts a plan that opens the system, the owner's toolchains and what the rules allow. The plan has no task's
    /// folder yet, and no network.
    pub fn new(system: &LocalSystem, backend: SandboxBackend, rules: &Rules) -> Result<Self> {
        let named_home = std::env::home_dir().context("a sandbox needs a home folder; start tieline with HOME set")?;
        let mut plan = Self {
            backend,
            layout: system.layout.clone(),
            rules: rules.clone(),
            program: system.spawner.program.clone(),
            home: named_home.canonicalize().unwrap_or(named_home.clone()),
            grants: BTreeMap::new(),
            variables: BTreeMap::new(),
            shares_network: rules.network().contains(&NetworkRule::Any),
            disguises_root: false,
            bridge: None,
            held: Vec::new(),
        };
        for folder in [Path::new("/tmp"), Path::new("/var/tmp"), &named_home] {
            let real = plan.follow_links(folder).unwrap_or(folder.into());
            plan.grants.extend(real.parent().is_some().then_some((real, PathGrant::Scratch)));
        }
        for path in rules.writable.iter().flatten() {
            plan.write(path);
        }
        for path in rules.readable.iter().flatten() {
            plan.open(path, PathGrant::Read);
        }
        system::open(&mut plan);
        toolchains::open(&mut plan)?;
        variables::pass_allowed(&mut plan, rules);
        plan.read(&system.spawner.program);

        // The default place is hidden too, since it keeps the tasks from before another was chosen.
        let places = [None, system.policy()?.folder].map(|chosen| system.layout.place_of_folders(chosen.as_deref()));
        for place in places.iter().flatten().filter(|place| plan.shows(place)) {
            // What is not there yet cannot be hidden.
            crate::os::private_folder(place)?;
        }
        let tokens = ["TIELINE_TOKEN_FILE", "DOTLINE_TOKEN_FILE"].map(|name| std::env::var_os(name).map(Into::into));
        for private in places.into_iter().chain(tokens).flatten().chain([system.layout.home().into()]) {
            plan.hide(&private);
        }
        Ok(plan)
    }

    /// Shows one of the machine's files or folders, unless it shows already. What is not there is passed over.
    pub fn read(&mut self, path: impl AsRef<Path>) {
        if let Some(real) = self.follow_links(path.as_ref()).filter(|real| !self.shows(real)) {
            self.grants.insert(real, PathGrant::Read);
        }
    }

    pub fn write(&mut self, path: impl AsRef<Path>) {
        self.open(path.as_ref(), PathGrant::Write);
    }

    /// Keeps a folder read-only although the rules open a folder above it.
    pub fn keep_from_being_changed(&mut self, folder: &Path) {
        if self.is_writable(folder) && !self.grants.contains_key(folder) {
            self.protect(folder);
        }
    }

    /// Shows a file or a folder, and keeps it unchanged whatever is open around it.
    pub fn protect(&mut self, path: impl AsRef<Path>) {
        if let Some(real) = self.follow_links(path.as_ref()) {
            self.grants.insert(real, PathGrant::Read);
        }
    }

    pub fn hide(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize()
            && self.shows(&real)
            && real != self.home
        {
            self.grants.insert(real, PathGrant::Hidden);
        }
    }

    /// Makes a folder of tieline's appear at another path.
    pub fn place_folder(&mut self, folder: &Path, at: &Path) -> Result<()> {
        for needed in [folder].into_iter().chain(self.shows(at).then_some(at)) {
            crate::os::private_folder(needed).with_context(|| format!("cannot make {}", needed.display()))?;
        }
        self.grants.insert(at.into(), PathGrant::Folder(folder.canonicalize()?));
        Ok(())
    }

    /// Makes a read-only file appear in the home, unless the rules show the owner's own.
    pub fn place_in_home(&mut self, name: &str, content: &str) -> Result<()> {
        let at = self.home.join(name);
        if content.is_empty() || self.shows(&at) || self.grants.contains_key(&at) {
            return Ok(());
        }
        self.place_file(&at, content)
    }

    pub fn place_file(&mut self, at: &Path, content: &str) -> Result<()> {
        // The stored file is named by its content, so that all sandboxes share it and none has to remove it.
        let stored = self.layout.run_file("settings").join(hex::encode(&Sha256::digest(content)[..12]));
        if !stored.exists() {
            layout::replace_file(&stored, content.as_bytes())?;
        }
        self.grants.insert(at.into(), PathGrant::File(stored.canonicalize()?));
        Ok(())
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(std::ffi::OsStr::new(name))?.to_str()
    }

    /// Gives the sandbox its own ports even where the rules open every host, which the proxy then leads to.
    pub fn keep_own_network(&mut self) {
        self.shares_network = false;
    }

    /// Keeps something alive for as long as anything runs in the sandbox.
    pub fn hold(&mut self, guard: impl Any + Send + Sync) {
        self.held.push(Arc::new(guard));
    }

    /// Shares the network, since the host has to reach a desktop, and disguises root. xterm stops when it is root and
    /// cannot change its groups.
    pub fn configure_for_desktop(&mut self) {
        self.shares_network = true;
        self.disguises_root = true;
        self.grants.remove(Path::new(system::NIX_DAEMON));
        variables::pass_proxy_settings(self);
    }

    /// Whether the sandbox has a network namespace, and so its own ports. Seatbelt cannot provide that.
    pub fn has_own_network(&self) -> bool {
        cfg!(target_os = "linux") && !self.shares_network
    }

    /// Returns a hash that changes with all that a sandbox for commands would get from this plan and from the machine.
    pub fn fingerprint(&self) -> Result<String> {
        let mut plan = self.clone();
        plan.add_registry_settings()?;
        Ok(hex::encode(Sha256::digest(format!("{:?}", (&plan.grants, &plan.variables, plan.owners_caches())))))
    }

    /// Returns the innermost grant that a path lies in.
    pub(super) fn grant_over(&self, path: &Path) -> Option<(&Path, &PathGrant)> {
        path.ancestors().find_map(|above| self.grants.get_key_value(above)).map(|(path, grant)| (&**path, grant))
    }

    /// Whether the machine's own file is at this real path.
    pub(super) fn shows(&self, path: &Path) -> bool {
        matches!(self.grant_over(path), Some((_, PathGrant::Read | PathGrant::Write)))
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        matches!(self.grant_over(path), Some((_, PathGrant::Write)))
    }

    fn open(&mut self, path: &Path, grant: PathGrant) {
        if let Some(real) = self.follow_links(path).filter(|real| !self.is_writable(real)) {
            self.grants.insert(real, grant);
        }
    }

    /// Returns the real path, and adds each link on the way to the sandbox. A link that a task could have made is not
    /// followed, since it may lead to what is denied.
    pub(super) fn follow_links(&mut self, path: &Path) -> Option<PathBuf> {
        let mut real = PathBuf::new();
        let mut rest = std::path::absolute(path).ok()?;
        let mut links = Vec::new();
        while let Some(part) = rest.components().next() {
            let after: PathBuf = rest.components().skip(1).collect();
            match part {
                Component::ParentDir => _ = real.pop(),
                Component::CurDir => {}
                part => real.push(part),
            }
            rest = after;
            if real.symlink_metadata().ok()?.is_symlink() {
                if links.len() == MAX_SYMLINKS || self.is_writable(&real) {
                    return None;
                }
                let target = real.read_link().ok()?;
                rest = target.join(rest);
                links.push((real.clone(), PathGrant::Link(target)));
                real.pop();
            }
        }
        self.grants.extend(links.into_iter().filter(|(link, _)| !self.shows(link)).collect::<Vec<_>>());
        Some(real)
    }

    /// Returns the grants that a back end has to act on, outermost first.
    pub(super) fn needed_grants(&self) -> impl Iterator<Item = (&Path, &PathGrant)> {
        let is_needed = |(path, grant): &(&PathBuf, &PathGrant)| {
            let around = path.parent().and_then(|parent| self.grant_over(parent)).map(|(_, around)| around);
            !matches!(
                (grant, around),
                (PathGrant::Read, Some(PathGrant::Read))
                    | (PathGrant::Link(_), Some(PathGrant::Read | PathGrant::Write | PathGrant::Overlay { .. }))
            )
        };
        self.grants.iter().filter(is_needed).map(|(path, grant)| (&**path, grant))
    }
}
