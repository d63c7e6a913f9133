//! A scratch git repository.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

pub struct Repo {
    pub path: PathBuf,
}

impl Repo {
    /// A repository with no commits.
    pub fn empty(path: &Path) -> Self {
        std::fs::create_dir_all(path).unwrap();
        let repo = Self { path: path.canonicalize().unwrap() };
        repo.git(&["init", "--initial-branch=main"]);
        repo
    }

    pub fn new(path: &Path) -> Self {
        let repo = Self::empty(path);
        repo.commit("README.md", "An app.\n");
        repo
    }

    pub fn arg(&self) -> &str {
        self.path.to_str().unwrap()
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let path = self.path.join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path.join(file)).unwrap()
    }

    pub fn commit(&self, file: &str, content: &str) {
        self.write(file, content);
        self.git(&["add", "--", file]);
        self.git(&["commit", "--message", &format!("Write {file}")]);
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let settings = ["user.name=Test", "user.email=test@localhost", "protocol.file.allow=always"];
        let mut git = Command::new("git");
        git.current_dir(&self.path).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        let output = git.args(settings.iter().flat_map(|setting| ["-c", setting])).args(arguments).output().unwrap();
        assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }
}
