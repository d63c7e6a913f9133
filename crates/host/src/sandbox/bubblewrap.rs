//! The back end for Linux.
//!
//! Landlock is not used, because a process under Landlock cannot mount, and the agents' own sandboxes do. Nor could
//! Landlock give a task processes and a network of its own.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, bail};

use super::{Sandbox, SandboxBackend, SandboxPlan, plan::PathGrant};
use crate::os;

const NAMESPACES: &str = "--unshare-user --unshare-pid --unshare-ipc --cap-drop ALL";
const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// Finds bubblewrap and tests that it works. `caches` is where overlays will write. A failure is not remembered, so
/// that mending it needs no restart.
pub(super) fn find(caches: &Path) -> Result<SandboxBackend> {
    static FOUND: OnceLock<SandboxBackend> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return Ok(found.clone());
    }
    let program = which::which("bwrap").ok().context(
        "bubblewrap is missing; install it with `sudo apt install bubblewrap`, or your system's package of that name",
    )?;
    let try_with = |more: &[&Path]| {
        let whole_machine = "--unshare-net --ro-bind / / --dev /dev --proc /proc".split(' ');
        Command::new(&program).args(NAMESPACES.split(' ').chain(whole_machine)).args(more).arg("true").output()
    };

    // Overlays need bubblewrap 0.10, Linux 5.11, and a file system that has extended attributes.
    let trial = tempfile::tempdir_in(caches)?;
    let [lower, upper, work] = ["lower", "upper", "work"].map(|name| trial.path().join(name));
    for folder in [&lower, &upper, &work] {
        std::fs::create_dir(folder)?;
    }
    let overlay = try_with(&["--overlay-src".as_ref(), &lower, "--overlay".as_ref(), &upper, &work, &lower])?;
    let _ = os::make_accessible(&work.join("work"));
    let has_overlays = overlay.status.success();
    let plain = if has_overlays { overlay } else { try_with(&[])? };
    if !plain.status.success() {
        let is_apparmor = std::fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|switch| switch.trim() == "1");
        let stderr_text = String::from_utf8_lossy(&plain.stderr);
        bail!("bubblewrap does not work here ({}). {}", stderr_text.trim(), remedy(&program, is_apparmor));
    }
    Ok(FOUND.get_or_init(|| SandboxBackend::Bubblewrap { program, has_overlays }).clone())
}

fn remedy(program: &Path, is_apparmor: bool) -> String {
    let program = program.canonicalize().unwrap_or(program.into());
    let rule = format!(
        "echo 'abi <abi/4.0>, profile tieline-bwrap \"{}\" flags=(unconfined) {{ userns, }}' | sudo tee \
         /etc/apparmor.d/tieline-bwrap && sudo apparmor_parser -r /etc/apparmor.d/tieline-bwrap",
        program.display()
    );
    if is_apparmor {
        return format!("AppArmor keeps it from making namespaces, as it does on Ubuntu. Allow that with:\n{rule}");
    }
    format!(
        "It needs user namespaces: `sudo sysctl -w user.max_user_namespaces=15000` turns them on, and on Debian also \
         `sudo sysctl -w kernel.unprivileged_userns_clone=1`. A container has to be started with them allowed. Where \
         AppArmor restricts them, as on Ubuntu, run:\n{rule}"
    )
}

pub(super) fn render(plan: &SandboxPlan, program: &Path) -> Sandbox {
    let mut options = vec![NAMESPACES];
    options.extend((!plan.shares_network).then_some("--unshare-net"));
    options.extend(match (os::is_root(), plan.disguises_root) {
        (true, true) => Some("--uid 65534 --gid 65534"),
        // Without this capability, the kernel does not let root make the namespace of an agent's own sandbox.
        (true, false) => Some("--cap-add CAP_SETFCAP"),
        (false, _) => None,
    });
    let mut line: Vec<OsString> = vec![program.into()];
    line.extend(options.join(" ").split(' ').map(Into::into));

    // What the rules open may lie above `/dev` and `/proc`, or inside them.
    let (around, rest): (Vec<_>, Vec<_>) = plan.needed_grants().partition(|(path, _)| path.parent().is_none());
    line.extend(around.into_iter().flat_map(|(path, grant)| mount(path, grant)));
    line.extend("--dev /dev --proc /proc".split(' ').map(Into::into));
    for (path, grant) in rest {
        clear_mount_point(plan, path, grant);
        line.extend(mount(path, grant));
    }
    if !plan.is_writable(Path::new("/")) {
        line.extend(["--remount-ro", "/"].map(Into::into));
    }
    line.push("--".into());
    line.extend(plan.bridge.iter().flat_map(|config| config.command_line(&plan.program)));
    Sandbox { line, is_bubblewrap: true, variables: plan.variables.clone(), _held: plan.held.clone() }
}

fn mount(at: &Path, grant: &PathGrant) -> Vec<OsString> {
    let (option, paths): (_, &[&Path]) = match grant {
        PathGrant::Read => ("--ro-bind-try", &[at, at]),
        PathGrant::Write if at.starts_with("/dev") => ("--dev-bind-try", &[at, at]),
        PathGrant::Write => ("--bind-try", &[at, at]),
        PathGrant::Hidden if at.is_file() => ("--ro-bind", &[Path::new("/dev/null"), at]),
        PathGrant::Hidden if !at.is_dir() => return Vec::new(),
        PathGrant::Hidden | PathGrant::Scratch => ("--tmpfs", &[at]),
        PathGrant::Link(target) | PathGrant::Alias(target) => ("--symlink", &[target, at]),
        PathGrant::Folder(folder) => ("--bind", &[folder, at]),
        PathGrant::File(file) => ("--ro-bind", &[file, at]),
        PathGrant::Overlay { lower, layer } => {
            ("--overlay-src", &[lower, Path::new("--overlay"), &layer.join("upper"), &layer.join("work"), at])
        }
    };
    [option.into()].into_iter().chain(paths.iter().map(Into::into)).collect()
}

/// An earlier sandbox may have left a link where this one mounts something, and bubblewrap would follow it.
fn clear_mount_point(plan: &SandboxPlan, at: &Path, grant: &PathGrant) {
    let Some((around, stored)) = at.parent().and_then(|parent| plan.grant_over(parent)) else { return };
    let mut path: PathBuf = match stored {
        PathGrant::Folder(folder) if !matches!(grant, PathGrant::File(_)) => folder.clone(),
        PathGrant::Overlay { layer, .. } => layer.join("upper"),
        _ => return,
    };
    for part in at.strip_prefix(around).into_iter().flatten() {
        path.push(part);
        // The removal fails on a folder, which is in nobody's way.
        let _ = std::fs::remove_file(&path);
    }
}
