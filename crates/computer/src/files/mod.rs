//! Files, confined to the home: the kernel resolves every path beneath it, so neither `..` nor a symlink leads out.

mod download;
mod extract;

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        process::CommandExt,
    },
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::download::DownloadSource;

pub const SUBCOMMAND: &str = "errand";
pub const STAGING_VARIABLE: &str = "TIELINE_STAGING";
pub const FILE_BYTES: usize = 50 << 20;
pub const SEALED_BYTES: usize = 256 << 20;
/// The computer's own folder in the home.
pub const STATE_FOLDER: &str = ".tieline-computer";
const STAGING_PREFIX: &str = ".tieline-partial-";
const UNFINISHED_FOLDER: &str = "unfinished";
const MAX_ENTRIES: usize = 10_000;

pub struct ConfinedHome {
    pub path: PathBuf,
    /// The path as it was set, which may go through a symlink.
    given: PathBuf,
    pub dir: Dir,
}

/// Returns a temporary name beside `path`. A file is built under that name, so that it appears whole or not at all.
pub fn staging_for(path: &Path) -> PathBuf {
    path.with_file_name(format!("{STAGING_PREFIX}{:016x}", rand::random::<u64>()))
}

pub fn is_staging(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(STAGING_PREFIX))
}

/// Checks that a name from a caller is safe to use as a file name.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-' || c == b'_');
    ensure!(is_plain && (1..=64).contains(&name.len()), "`name` has 1 to 64 letters, digits, - and _");
    Ok(())
}

impl ConfinedHome {
    pub fn open(given: &Path) -> Result<Self> {
        let path = std::fs::create_dir_all(given).and_then(|()| given.canonicalize());
        let path =
            path.with_context(|| format!("cannot use {} as the home; set TIELINE_COMPUTER_HOME", given.display()))?;
        Ok(Self { dir: Dir::open_ambient_dir(&path, cap_std::ambient_authority())?, path, given: given.into() })
    }

    /// Makes a path from a caller relative to the home, and refuses a path that leads outside.
    pub fn relative_path(&self, path: &Path) -> Result<PathBuf> {
        let relative = [&*self.path, &self.given, "~".as_ref()]
            .iter()
            .find_map(|start| path.strip_prefix(start).ok())
            .unwrap_or(path);
        let depth = relative.components().try_fold(0_usize, |depth, part| match part {
            Component::Normal(_) => Some(depth + 1),
            Component::CurDir => Some(depth),
            Component::ParentDir => depth.checked_sub(1),
            _ => None,
        });
        depth.with_context(|| self.outside_message(path))?;
        Ok(if relative.as_os_str().is_empty() { ".".into() } else { relative.into() })
    }

    /// Resolves a folder from a caller to a path that is relative to the home and has no symlinks. The home itself is
    /// the empty path.
    pub fn resolve_folder(&self, folder: &Path) -> Result<PathBuf> {
        let inside = self.relative_path(folder)?;
        let real = self.dir.canonicalize(&inside).map_err(self.explain(&inside))?;
        ensure!(self.dir.is_dir(&real), "{} is not a folder", folder.display());
        Ok(real.components().filter(|part| *part != Component::CurDir).collect())
    }

    fn outside_message(&self, path: &Path) -> String {
        format!(
            "{} leads outside the home; a path must be under {}/, by relative links only",
            path.display(),
            self.path.display()
        )
    }

    fn explain(&self, path: &Path) -> impl Fn(io::Error) -> anyhow::Error {
        move |error| match error.kind() {
            io::ErrorKind::PermissionDenied if error.raw_os_error().is_none() => anyhow!(self.outside_message(path)),
            _ => anyhow!("{}: {error}", self.path.join(path).display()),
        }
    }

    /// Opens a plain file. The open is non-blocking, because the path may name a pipe.
    pub fn open_file(&self, path: &Path) -> Result<File> {
        let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let file =
            self.dir.open_with(path, OpenOptions::new().read(true).custom_flags(flags)).map_err(self.explain(path))?;
        ensure!(file.metadata()?.is_file(), "{} is not a file; use `list` for a folder", path.display());
        Ok(file)
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        self.read_up_to(path, FILE_BYTES)
    }

    pub fn read_up_to(&self, path: &Path, limit: usize) -> Result<Vec<u8>> {
        let file = self.open_file(path)?;
        let mut bytes = Vec::new();
        ensure!(
            file.metadata()?.len() <= limit as u64,
            "{} is over {} MB; split it with the shell",
            path.display(),
            limit >> 20
        );
        file.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn has(&self, path: &Path) -> bool {
        self.dir.symlink_metadata(path).is_ok()
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        self.dir.remove_file(path).map_err(self.explain(path))
    }

    /// Returns the sorted names in a folder, without files that are still being made. A missing folder has no names.
    pub fn names(&self, path: &Path) -> Vec<String> {
        let entries = self.dir.read_dir(path).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.retain(|name| !name.starts_with(STAGING_PREFIX));
        names.sort();
        names
    }

    /// Makes the folders above a file that is about to be written, and returns the file's path with symlinks resolved.
    pub fn create_parents(&self, path: &Path) -> Result<PathBuf> {
        ensure!(path.file_name().is_some(), "{} names no file", path.display());
        match self.dir.canonicalize(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                path.parent().map_or(Ok(()), |parent| self.dir.create_dir_all(parent)).map_err(self.explain(path))?;
                Ok(path.into())
            }
            real => real.map_err(self.explain(path)),
        }
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        ensure!(bytes.len() <= FILE_BYTES, "a file may have up to 50 MB; use `download` for more");
        self.replace(path, |file| file.write_all(bytes))
    }

    /// Creates or replaces a file, which appears whole or not at all.
    pub fn replace(&self, path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let path = self.create_parents(path)?;
        let staging = staging_for(&path);
        let written = self.dir.create(&staging).and_then(|mut file| {
            self.dir.metadata(&path).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
            fill(&mut file).and_then(|()| self.dir.rename(&staging, &self.dir, &path))
        });
        written.inspect_err(|_| drop(self.dir.remove_file(&staging))).map_err(self.explain(&path))
    }

    /// Works like [`Self::replace`], but keeps an existing file and numbers the new file's name. Returns the path that
    /// was used.
    pub fn add(&self, path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<PathBuf> {
        let name = path.file_name().with_context(|| format!("{} names no file", path.display()))?.to_string_lossy();
        let (stem, extension) =
            name.split_at(name.match_indices('.').find(|(at, _)| *at > 0).map_or(name.len(), |(at, _)| at));
        let whole = self.create_parents(&staging_for(path))?;
        // The file may take hours to fill, so a note says where it is in case the computer is killed meanwhile.
        let note = Path::new(STATE_FOLDER).join(UNFINISHED_FOLDER).join(format!("{:016x}", rand::random::<u64>()));
        self.write(&note, whole.as_os_str().as_bytes())?;
        let filled = self.dir.create(&whole).and_then(|mut file| fill(&mut file));
        let numbered = (1..10_000).map(|number| path.with_file_name(format!("{stem} ({number}){extension}")));
        let mut tries = [path.into()]
            .into_iter()
            .chain(numbered)
            .map(|path| self.dir.hard_link(&whole, &self.dir, &path).map(|()| path));
        let is_taken = |added: &io::Result<PathBuf>| {
            added.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
        };
        let added = filled.map(|()| tries.find(|added| !is_taken(added)));
        let _ = (self.remove(&whole), self.remove(&note));
        added.map_err(self.explain(path))?.context("too many files have that name")?.map_err(self.explain(path))
    }

    /// Removes the files that [`Self::add`] was filling when the computer last stopped.
    pub fn remove_unfinished(&self) {
        let folder = Path::new(STATE_FOLDER).join(UNFINISHED_FOLDER);
        for note in self.names(&folder).into_iter().map(|name| folder.join(name)) {
            let unfinished = PathBuf::from(OsString::from_vec(self.read(&note).unwrap_or_default()));
            let _ = (is_staging(&unfinished).then(|| self.remove(&unfinished)), self.remove(&note));
        }
    }

    /// Works like [`Self::relative_path`], and also follows the absolute links that lead to somewhere in the home.
    pub fn relative_path_through_links(&self, path: &Path) -> Result<PathBuf> {
        let inside = self.relative_path(path)?;
        let real = self.path.join(&inside).canonicalize().ok();
        Ok(real.and_then(|real| self.relative_path(&real).ok()).unwrap_or(inside))
    }

    pub fn list(&self, path: &Path) -> Result<Vec<Value>> {
        let mut entries = Vec::new();
        for entry in self.dir.read_dir(path).map_err(self.explain(path))?.flatten() {
            ensure!(entries.len() < MAX_ENTRIES, "the folder has over {MAX_ENTRIES} entries; use `find` in the shell");
            let through_link =
                || self.dir.metadata(self.relative_path_through_links(&path.join(entry.file_name())).ok()?).ok();
            let Ok(own) = entry.metadata() else { continue };
            let metadata = own.is_symlink().then(through_link).flatten().unwrap_or(own);
            if is_staging(entry.file_name().as_ref()) {
                continue;
            }
            let modified =
                metadata.modified().ok().and_then(|time| time.into_std().duration_since(std::time::UNIX_EPOCH).ok());
            let name = entry.file_name().to_string_lossy().into_owned();
            entries.push(json!({
                "name": name,
                "size": metadata.len(),
                "is_dir": metadata.is_dir(),
                "modified": modified.map_or(0, |time| time.as_secs()),
            }));
        }
        entries.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
        Ok(entries)
    }
}

/// Long work on files, which runs as a job in a process of its own. Its paths are relative to the home.
#[derive(Serialize, Deserialize)]
pub struct FileJob {
    pub path: PathBuf,
    pub source: Option<DownloadSource>,
    pub sha256: Option<String>,
    pub then: NextStep,
    pub home: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub enum NextStep {
    Stop,
    Extract(PathBuf),
    Run { interpreter: String, args: Vec<String> },
}

pub async fn run_subcommand(job_json: &str) -> Result<()> {
    let FileJob { path, source, sha256, then, home } = serde_json::from_str(job_json)?;
    let home = ConfinedHome::open(&home)?;
    let staging = home.relative_path(std::env::var_os(STAGING_VARIABLE).unwrap_or_default().as_ref())?;
    match source {
        Some(source) => download::fetch(&home, &source, sha256.as_deref(), &staging, &path).await?,
        None => {
            sha256.iter().try_for_each(|wanted| download::verify(home.open_file(&path)?, Some(wanted)).map(drop))?
        }
    }
    match then {
        NextStep::Stop => Ok(()),
        NextStep::Extract(destination) => extract::unpack(&home, &path, &staging, &destination),
        NextStep::Run { interpreter, args } => {
            let error = std::process::Command::new(&interpreter)
                .arg(home.path.join(path))
                .args(args)
                .env_remove(STAGING_VARIABLE)
                .exec();
            bail!("cannot start {interpreter}: {error}")
        }
    }
}
