//! Adds the hook to Claude Code's settings, or takes it out, and changes no other byte of the file.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jsonc_parser::{
    ParseOptions,
    cst::{CstArray, CstNode, CstRootNode},
    json,
};
use tieline_core::text::without_bom;

use crate::terminal;

const HOOK_ARGUMENTS: &str = " hook session-start";

pub fn edit(path: Option<PathBuf>, install: bool) -> Result<()> {
    let folder = || {
        std::env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".claude")))
    };
    let shown = path
        .or_else(|| Some(folder()?.join("settings.json")))
        .context("there is no home folder; use --settings FILE")?;
    // Dotfile managers make the file a link, and it has to stay a link.
    let path = shown.canonicalize().or_else(|_| std::path::absolute(&shown))?;
    let old = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        text => Some(text.with_context(|| format!("cannot read {}, which must be UTF-8 text", shown.display()))?),
    };
    let text = old.as_deref().unwrap_or_default();
    let body = without_bom(text);
    let edited = edit_text(body, install)
        .with_context(|| format!("{} was not changed; fix it and try again", shown.display()))?;

    if let Some(edited) = &edited {
        save(&path, old.as_deref(), &format!("{}{edited}", &text[..text.len() - body.len()]))
            .with_context(|| format!("cannot write {}; it is unchanged", shown.display()))?;
    }
    let what = match (install, edited.is_some()) {
        (true, true) => "Installed",
        (true, false) => "Already installed",
        (false, true) => "Uninstalled",
        (false, false) => "Not installed",
    };
    terminal::print(&format!("{what}: {}", shown.display()));
    if install && which::which(crate::program()).is_err() {
        terminal::note(&format!("The hook runs `{}`, which is not on your PATH. Put it there.", crate::program()));
    }
    Ok(())
}

/// Returns the new text, or `None` if it is already as wanted.
fn edit_text(text: &str, install: bool) -> Result<Option<String>> {
    if !text.trim().is_empty() {
        // The editor below is lenient, and Claude Code ignores a file that is not strict JSON.
        serde_json::from_str::<serde_json::Map<_, _>>(text).context("it is not a JSON object")?;
    }
    let root = CstRootNode::parse(text, &ParseOptions::default())?;
    let hooks = root.object_value_or_set().object_value_or_create("hooks").context("its `hooks` is not an object")?;
    let groups = hooks.array_value_or_create("SessionStart").context("its `hooks.SessionStart` is not a list")?;
    let commands = |group: &CstNode| group.as_object()?.array_value("hooks");
    let ours: Vec<_> = groups
        .elements()
        .iter()
        .filter_map(commands)
        .flat_map(|list| list.elements())
        .filter(is_tieline_hook)
        .collect();
    if install != ours.is_empty() {
        return Ok(None);
    }

    if install {
        let command = format!("{}{HOOK_ARGUMENTS}", crate::program());
        groups.append(json!({ "matcher": "", "hooks": [{ "type": "command", "command": command }] }));
    } else {
        // Whatever held nothing but our hook goes with it, from the outside in, so no empty shell is left.
        let only_ours = |list: CstArray| !list.elements().is_empty() && list.elements().iter().all(is_tieline_hook);
        let (whole, others): (Vec<_>, Vec<_>) =
            groups.elements().into_iter().partition(|group| commands(group).is_some_and(only_ours));
        let remove_property = |object: jsonc_parser::cst::CstObject, name: &str| {
            if let Some(property) = object.get(name) {
                property.remove();
            }
        };
        if !others.is_empty() {
            for hook in others.iter().filter_map(commands).flat_map(|list| list.elements()).filter(is_tieline_hook) {
                hook.remove();
            }
            for group in whole {
                group.remove();
            }
        } else if hooks.properties().len() > 1 {
            remove_property(hooks, "SessionStart");
        } else {
            remove_property(root.object_value_or_set(), "hooks");
        }
    }
    Ok(Some(root.to_string()))
}

/// Whether a hook runs this program, under either of its names and by any path.
fn is_tieline_hook(hook: &CstNode) -> bool {
    let hook = hook.to_serde_value().unwrap_or_default();
    let program = hook["command"].as_str().and_then(|command| command.trim().strip_suffix(HOOK_ARGUMENTS));
    program.is_some_and(|program| {
        ["tieline", "dotline"].iter().any(|name| Path::new(program.trim_matches(['"', '\''])).ends_with(name))
    })
}

fn save(path: &Path, old: Option<&str>, new: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let permissions = old.map(|_| fs::metadata(path)).transpose()?.map(|file| file.permissions());
    if let (Some(old), Some(permissions)) = (old, &permissions) {
        let names = (0..)
            .map(|number| path.with_added_extension(if number == 0 { "bak".into() } else { format!("bak.{number}") }));
        let is_taken =
            |file: &io::Result<File>| file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists);
        let mut backup = names.map(File::create_new).find(|file| !is_taken(file)).expect("the names have no end")?;
        backup.set_permissions(permissions.clone())?;
        backup.write_all(old.as_bytes())?;
    }
    let file = tieline_host::replace_file(path, new.as_bytes())?;
    permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))
}
