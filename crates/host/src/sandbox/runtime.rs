//! The back end for macOS: `@anthropic-ai/sandbox-runtime`, which drives Seatbelt there and bubblewrap on Linux.
//!
//! Seatbelt cannot make one folder appear at another's path. So the sandbox gets a new `HOME`, in which links lead to
//! all that the plan has in the real one.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Sandbox, SandboxBackend, SandboxPlan, plan::PathGrant};
use crate::{
    layout,
    npm::{self, NpmPackage},
    os,
    system::LocalSystem,
};

const PACKAGE: NpmPackage = NpmPackage {
    name: "sandbox-runtime",
    title: "the sandbox",
    id: "@anthropic-ai/sandbox-runtime",
    version: "0.0.83",
    program: "srt",
    node: 20,
    install_script: None,
};
/// The programs that sandbox-runtime needs on Linux, and Debian's packages for them.
const ON_LINUX: [(&str, &str); 2] = [("socat", "socat"), ("rg", "ripgrep")];

pub(super) async fn find(system: &LocalSystem) -> Result<SandboxBackend> {
    if cfg!(target_os = "linux") {
        SandboxBackend::bubblewrap(system)?;
        for (program, package) in ON_LINUX {
            ensure!(which::which(program).is_ok(), "sandbox-runtime needs {program}; run `sudo apt install {package}`");
        }
    }
    let program = npm::program(system, &PACKAGE, |line| tracing::info!("{line}")).await?;
    Ok(SandboxBackend::Runtime { program: program.canonicalize()? })
}

pub(super) fn render(plan: &SandboxPlan, program: &Path) -> Result<Sandbox> {
    let scratch = tempfile::Builder::new().prefix("tieline-").tempdir()?;
    let top = scratch.path().canonicalize()?;
    let [home, temporary, start] = ["home", "tmp", "start"].map(|name| top.join(name));
    for folder in [&home, &temporary, &start] {
        std::fs::create_dir(folder)?;
    }

    let mut readable = vec![start.clone()];
    let mut writable = vec![home.clone(), temporary.clone()];
    let mut hidden = vec![PathBuf::from("/")];
    let mut protected = Vec::new();
    for (at, grant) in plan.needed_grants() {
        let real = match grant {
            PathGrant::Folder(other) | PathGrant::File(other) | PathGrant::Alias(other) => other,
            _ => at,
        };
        match grant {
            PathGrant::Write | PathGrant::Folder(_) => writable.push(real.into()),
            PathGrant::Read if at.parent().is_some_and(|parent| plan.is_writable(parent)) => {
                protected.push(real.into())
            }
            PathGrant::Read | PathGrant::File(_) | PathGrant::Link(_) => readable.push(real.into()),
            PathGrant::Hidden => hidden.push(real.into()),
            PathGrant::Alias(_) => {}
            PathGrant::Scratch | PathGrant::Overlay { .. } => continue,
        }
        if *grant != PathGrant::Hidden {
            link_into_home(plan, &home, at, real)?;
        }
    }
    readable.extend(writable.iter().chain(&protected).cloned());

    let literally = |paths: Vec<PathBuf>| -> Value {
        paths.iter().map(|path| json!({ "path": path.to_string_lossy(), "literal": true })).collect()
    };
    let settings = json!({
        // The runtime's own proxy allows nothing. The bridge reaches tieline's, and the worker's tools reach the host,
        // by sockets.
        "network": {
            "allowedDomains": [],
            "deniedDomains": [],
            "allowLocalBinding": true,
            "allowUnixSockets": writable,
            // On Linux the runtime has no allowlist for sockets, and only the sockets in the plan can be seen.
            "allowAllUnixSockets": cfg!(target_os = "linux"),
        },
        "filesystem": {
            "denyRead": literally(hidden),
            "allowRead": literally(readable),
            "allowWrite": literally(writable),
            "denyWrite": literally(protected),
        },
        "allowPty": true,
        // Go asks the system's trust service whether a certificate is valid.
        "enableWeakerNetworkIsolation": cfg!(target_os = "macos"),
    });
    let settings_file = top.join("settings.json");
    layout::save_json(&settings_file, &settings)?;

    let mut variables = plan.variables.clone();
    for value in variables.values_mut() {
        if let Some(PathGrant::Folder(folder) | PathGrant::Alias(folder)) = plan.grants.get(Path::new(value)) {
            *value = folder.into();
        }
    }
    let own_home = if plan.shows(&plan.home) { &plan.home } else { &home };
    variables.extend([("HOME".into(), own_home.into()), ("CLAUDE_CODE_TMPDIR".into(), temporary.into())]);

    // The runtime guards some names in its working folder by making empty files there, which would end up in a commit.
    let mut line: Vec<OsString> =
        ["sh", "-c", r#"export OLD_FOLDER="$PWD"; cd "$0" && exec "$@""#].map(Into::into).into();
    line.extend([start.into(), program.into(), "--settings".into(), settings_file.into(), "--".into()]);
    line.extend(["sh", "-c", r#"cd "$OLD_FOLDER" && unset OLD_FOLDER && exec "$@""#, "sh"].map(Into::into));
    line.extend(plan.bridge.iter().flat_map(|config| config.command_line(&plan.program)));
    let mut held = plan.held.clone();
    held.push(Arc::new(scratch));
    Ok(Sandbox { line, is_bubblewrap: false, variables, _held: held })
}

fn link_into_home(plan: &SandboxPlan, new_home: &Path, at: &Path, real: &Path) -> Result<()> {
    let Some(inside) = at.strip_prefix(&plan.home).ok().filter(|inside| inside.parent().is_some()) else {
        return Ok(());
    };
    // Beneath another link, the new link would be made in the owner's own folder, or in one that a task can write.
    if !inside.ancestors().any(|above| new_home.join(above).is_symlink()) {
        let link = new_home.join(inside);
        std::fs::create_dir_all(link.parent().unwrap_or(new_home))?;
        os::symlink(real, link)?;
    }
    Ok(())
}
