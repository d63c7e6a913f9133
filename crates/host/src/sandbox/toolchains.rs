//! The programs that the owner's `PATH` leads to, and what they need beside them.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use toml_edit::DocumentMut;

use super::{SandboxPlan, registries::read_settings};

/// Where version managers keep toolchains, which their shims lead to. Each has the variable that moves it, if any, and
/// its usual places, from the home. None of them holds a sign-in.
const MANAGERS: [(&str, &str); 15] = [
    ("RUSTUP_HOME", ".rustup"),
    ("NVM_DIR", ".nvm .config/nvm"),
    ("FNM_DIR", ".fnm .local/share/fnm"),
    ("VOLTA_HOME", ".volta"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("ASDF_DATA_DIR", ".asdf .tool-versions"),
    ("ASDF_DIR", ""),
    ("PYENV_ROOT", ".pyenv"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ("UV_TOOL_DIR", ".local/share/uv/tools"),
    ("RBENV_ROOT", ".rbenv"),
    ("SDKMAN_DIR", ".sdkman"),
    ("HOMEBREW_PREFIX", "/home/linuxbrew/.linuxbrew /opt/homebrew"),
    ("JAVA_HOME", ""),
    ("GOROOT", ""),
];
/// A folder with one of these entries is an installation, wherever it lies: a virtual environment, or one of conda's.
const INSTALLATION_MARKERS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];
const PROJECT_MARKERS: [&str; 2] = [".git", ".env"];
const WRAPPER_BYTES: u64 = 16 << 10;
const LOGIN_PROFILES: [&str; 2] = [".profile", ".zprofile"];
const MISE_SETTINGS: &str = ".config/mise/config.toml";

pub(super) fn open(plan: &mut SandboxPlan) -> Result<()> {
    for (variable, usual) in MANAGERS {
        let moved = std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
        for folder in moved.into_iter().chain(usual.split_whitespace().map(PathBuf::from)) {
            plan.read_tools(&plan.home.join(folder));
        }
    }
    plan.open_search_path(&std::env::var_os("PATH").unwrap_or_default())?;

    // Only the tool versions are kept from mise's settings, since the table `env` is where people keep tokens.
    if let Ok(mut settings) = read_settings(&plan.home.join(MISE_SETTINGS)).parse::<DocumentMut>() {
        settings.retain(|table, _| ["tools", "alias", "tool_alias"].contains(&table));
        plan.place_in_home(MISE_SETTINGS, &settings.to_string())?;
    }
    Ok(())
}

impl SandboxPlan {
    /// Opens each folder of a `PATH`, and the programs that the links in it lead to.
    pub fn open_search_path(&mut self, search_path: &OsStr) -> Result<()> {
        let mut seen = Vec::new();
        for folder in std::env::split_paths(search_path).filter(|folder| folder.is_absolute()) {
            let Some(real) = self.follow_links(&folder).filter(|real| !seen.contains(real)) else { continue };
            // The hundreds of links in `/usr/bin` and `/usr/sbin` are the distribution's, and stay within the system.
            if !["/usr/bin", "/usr/sbin"].map(Path::new).contains(&&*real) {
                self.open_installation_of(&real);
                for link in links_in(&real) {
                    self.open_program(&link);
                }
            }
            seen.push(real);
        }
        // Codex runs its commands in a login shell. There the system's profile resets `PATH`, and the owner's profile
        // restores it.
        let profile = format!("export PATH={}:\"$PATH\"\n", shlex::try_quote(&search_path.to_string_lossy())?);
        for name in LOGIN_PROFILES.map(|name| self.home.join(name)) {
            if !self.shows(&name) {
                self.place_file(&name, &profile)?;
            }
        }
        Ok(())
    }

    /// Opens a program, and the package that it is part of.
    fn open_program(&mut self, program: &Path) {
        let Some(real) = self.follow_links(program).filter(|real| real.is_file() && !self.shows(real)) else { return };
        let folder = real.parent().unwrap_or(&real);
        let in_opt = real.strip_prefix("/opt").ok().and_then(|rest| Some(Path::new("/opt").join(rest.iter().next()?)));
        if folder.ends_with("bin") && self.is_installation(folder.parent().unwrap_or(folder)) {
            self.open_installation_of(folder);
        }
        if let Some(package) =
            outermost_node_modules(&real).or(in_opt.as_deref().filter(|folder| !self.is_project(folder)))
        {
            self.read_tools(package);
        }
        self.read(real);
    }

    /// Opens the programs and scripts that a worker's command line names, and those that a wrapper among them names in
    /// turn.
    pub fn open_command<'a>(&mut self, words: impl Iterator<Item = &'a Path>) {
        for word in words {
            let is_file = word.is_absolute() && word.is_file();
            let text = if is_file { shell_script_at(word) } else { word.to_string_lossy().into() };
            let named = text.lines().filter_map(|line| shlex::split(line.trim_start_matches("#!"))).flatten();
            let is_code = |path: &PathBuf| path.is_absolute() && (is_source(path) || which::which(path).is_ok());
            for file in named.map(PathBuf::from).filter(is_code).chain(is_file.then(|| word.into())) {
                self.open_program(&file);
                self.open_source_tree_of(&file);
            }
        }
    }

    fn open_source_tree_of(&mut self, script: &Path) {
        let Some(real) = self.follow_links(script).filter(|real| is_source(real)) else { return };
        let has_manifest =
            |folder: &&Path| ["package.json", "pyproject.toml"].iter().any(|name| folder.join(name).exists());
        if let Some(package) = real.ancestors().find(has_manifest) {
            self.read_tools(package);
        }
    }

    fn open_installation_of(&mut self, programs: &Path) {
        let prefix = programs.parent().unwrap_or(programs);
        // A version manager keeps its toolchains beside its shims.
        if self.is_installation(prefix) || programs.ends_with("shims") {
            self.read_tools(prefix);
            self.hide(&prefix.join(".condarc"));
            // A virtual environment's interpreter is a link to another installation.
            self.open_program(&programs.join("python"));
        } else if prefix == self.home.join(".local") {
            self.read_tools(&prefix.join("lib"));
        } else if let Some(packages) = outermost_node_modules(programs) {
            self.read_tools(packages);
        }
        self.read_tools(programs);
    }

    fn is_installation(&self, prefix: &Path) -> bool {
        let has = |name: &&str| prefix.join(name).exists();
        let has_libraries = ["lib", "libexec"].iter().any(has) && prefix != self.home.join(".local");
        INSTALLATION_MARKERS.iter().any(has) || (has_libraries && !self.is_project(prefix))
    }

    /// Whether a folder lies in a project. The home itself does not count, since people track their settings there.
    fn is_project(&self, folder: &Path) -> bool {
        let mut around = folder.ancestors().take_while(|above| !self.home.starts_with(above));
        around.any(|above| PROJECT_MARKERS.iter().any(|name| above.join(name).exists()))
    }

    /// Makes a folder of tools readable, but never the home or a temporary folder as a whole, whatever `PATH` says.
    fn read_tools(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if !self.home.starts_with(&real) && !self.grants.contains_key(&real) {
            self.read(path);
        }
    }
}

fn is_source(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ["js", "mjs", "cjs", "ts", "py"].map(OsStr::new).contains(&ending))
}

/// Returns the text of a short shell script. For any other script, it returns the line that names the interpreter.
fn shell_script_at(file: &Path) -> String {
    let text =
        File::open(file).and_then(|file| io::read_to_string(io::Read::take(file, WRAPPER_BYTES))).unwrap_or_default();
    match text.lines().next().filter(|first| first.starts_with("#!")) {
        Some(first) if first.ends_with("sh") => text,
        first => first.unwrap_or_default().into(),
    }
}

fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path())
}

fn outermost_node_modules(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|folder| folder.ends_with("node_modules")).last()
}
