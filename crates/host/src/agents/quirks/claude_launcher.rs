//! Keeps Claude Code's adapter from starting a second Claude Code only to ask who is signed in.
//!
//! The adapter runs `claude auth status` when it starts and again at every prompt, which on a small machine holds up the
//! prompt itself. tieline never shows the answer, and a worker that is signed out says so in its turn. The adapter takes
//! a question that fails for "not known", so it is given a script that fails that one command and passes on all others.

use std::path::{Path, PathBuf};

use crate::{layout, os};

/// Names the Claude Code that the adapter starts.
pub const VARIABLE: &str = "CLAUDE_CODE_EXECUTABLE";
const SCRIPT_NAME: &str = "claude-without-auth-status";
const BUILD_PREFIX: &str = "claude-agent-sdk-";

/// Returns the script, which is written beside the adapter's program on its first use. Returns `None` unless npm has
/// installed exactly one build of Claude Code, since only the adapter knows which of several runs here.
pub fn beside(adapter: &Path) -> Option<PathBuf> {
    let script = adapter.with_file_name(SCRIPT_NAME);
    if which::which(&script).is_ok() {
        return Some(script);
    }
    let packages = std::fs::read_dir(adapter.with_file_name("../@anthropic-ai")).ok()?.flatten();
    let builds = packages.filter(|package| package.path().join("claude").is_file());
    let names = builds.filter_map(|package| package.file_name().into_string().ok());
    let [build] = &names.filter(|name| name.starts_with(BUILD_PREFIX)).collect::<Vec<_>>()[..] else { return None };
    let text = format!(
        "#!/bin/sh\n\
         [ \"$*\" != 'auth status --json' ] || exit 1\n\
         unset {VARIABLE}\n\
         exec \"${{0%/*}}\"/../@anthropic-ai/{}/claude \"$@\"\n",
        shlex::try_quote(build).ok()?
    );
    layout::replace_file_with(&script, text.as_bytes(), os::make_executable).ok().map(|_| script)
}

#[cfg(all(test, unix))]
mod tests {
    use std::{fs, process::Command};

    use super::*;

    fn install(packages: &Path, build: &str) {
        let folder = packages.join("@anthropic-ai").join(build);
        fs::create_dir_all(&folder).unwrap();
        os::symlink("/bin/echo", folder.join("claude")).unwrap();
    }

    #[test]
    fn only_the_question_about_the_sign_in_is_kept_from_claude_code() {
        let packages = tempfile::TempDir::with_prefix("a b's").unwrap();
        fs::create_dir(packages.path().join(".bin")).unwrap();
        install(packages.path(), "claude-agent-sdk-linux-x64");
        let script = beside(&packages.path().join(".bin/claude-agent-acp")).unwrap();
        let run = |arguments: &[&str]| Command::new("sh").arg(&script).args(arguments).output().unwrap();

        assert_eq!(run(&["--title", "auth  status"]).stdout, b"--title auth  status\n");
        let asked = run(&["auth", "status", "--json"]);
        assert_eq!((asked.status.code(), asked.stdout.len()), (Some(1), 0));
    }

    #[test]
    fn the_adapter_chooses_among_several_builds() {
        let packages = tempfile::tempdir().unwrap();
        fs::create_dir(packages.path().join(".bin")).unwrap();
        install(packages.path(), "claude-agent-sdk-linux-x64");
        install(packages.path(), "claude-agent-sdk-linux-x64-musl");
        assert_eq!(beside(&packages.path().join(".bin/claude-agent-acp")), None);
    }
}
