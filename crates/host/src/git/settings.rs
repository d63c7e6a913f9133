//! Which of the owner's git settings a borrowed repository and a sandbox get.

use std::path::Path;

use anyhow::Result;

use super::SourceRepo;

/// A key is carried if it starts with one of these prefixes. They say how files are stored and merged, and where
/// history comes from.
const FROM_THE_REPOSITORY: &str = "core.autocrlf core.eol core.safecrlf core.filemode core.symlinks core.ignorecase \
    core.precomposeunicode core.attributesfile core.excludesfile core.sparsecheckout index.sparse extensions.objectformat \
    extensions.partialclone filter. diff. merge. pull. rebase. lfs. git-crypt. remote. url. submodule.";
/// These keys are also carried from the owner's global settings, where they often depend on the repository's folder.
const FROM_ANYWHERE: &str = "user.name user.email author. committer. core.sshcommand";
/// A key that ends with one of these is not carried, since it would write to a place of the owner's.
const NEVER: [&str; 4] = [".pushurl", ".push", ".mirror", "lfs.storage"];
/// Git shows this push address when a push is tried.
const NO_PUSH: &str = "do-not-push/tieline-takes-the-commits-itself";

/// Of the owner's global settings, a sandbox gets these keys and those of `FROM_THE_REPOSITORY` and `FROM_ANYWHERE`,
/// except the keys about remotes.
const FOR_A_SANDBOX: &str = "init.defaultbranch safe. http.sslcainfo http.sslverify";

pub(super) struct GitSetting {
    is_of_the_repository: bool,
    pub key: String,
    pub value: String,
}

/// Lists all settings that apply in the owner's repository. A later setting overrides an earlier one.
pub(super) async fn list(source: &SourceRepo) -> Result<&[GitSetting]> {
    Ok(source.settings.get_or_try_init(|| read_all(source)).await?)
}

async fn read_all(source: &SourceRepo) -> Result<Vec<GitSetting>> {
    let listed = source.git.run(&["config", "--list", "--null", "--show-scope"]).await?;
    let read = |pair: &[&str]| {
        let (key, value) = pair[1].split_once('\n').unwrap_or((pair[1], "true"));
        GitSetting {
            is_of_the_repository: matches!(pair[0], "local" | "worktree"),
            key: key.into(),
            value: value.into(),
        }
    };
    Ok(listed.split('\0').collect::<Vec<_>>().chunks_exact(2).map(read).collect())
}

/// Returns the text of a sandbox's `~/.gitconfig`.
pub(super) fn for_sandboxed_home(all: &[GitSetting]) -> String {
    let is_carried = |GitSetting { is_of_the_repository, key, .. }: &&GitSetting| {
        let is_listed = [FROM_THE_REPOSITORY, FROM_ANYWHERE, FOR_A_SANDBOX].iter().any(|list| is_in(list, key));
        // A sandbox cannot use ssh, so it gets only the `url.*` rewrites that lead to HTTP.
        let is_for_remotes = is_in("remote. url. submodule. lfs. core.sshcommand", key) && !key.starts_with("url.http");
        !is_of_the_repository && is_listed && !is_for_remotes
    };
    let text: String =
        all.iter().filter(is_carried).filter_map(|setting| entry(&setting.key, &setting.value)).collect();
    crate::sandbox::without_credentials(&text).into()
}

/// Returns the text of a borrowed repository's `config` file.
pub(super) async fn for_borrowed_repo(source: &SourceRepo) -> Result<String> {
    let all = list(source).await?;
    let carried = all.iter().filter(|setting| is_carried(setting));
    let carried =
        carried.map(|GitSetting { key, value, .. }| (key.clone(), from_anywhere(key, value, &source.git.folder)));

    // A later setting overrides these defaults.
    let defaults = [
        ("core.repositoryformatversion", "1"),
        ("core.bare", "false"),
        // The owner's repository is the one that is kept tidy.
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
    ];
    let mut settings: Vec<(String, String)> = defaults.map(|(key, value)| (key.into(), value.into())).into();
    let has = |key: &str| all.iter().any(|setting| setting.key == key);
    for (key, stand_in) in [("user.name", "tieline"), ("user.email", "tieline@localhost")] {
        settings.extend((!has(key)).then(|| (key.into(), stand_in.into())));
    }
    settings.extend(carried);

    // This remote lets a worker fetch what the owner commits meanwhile.
    let name = owners_remote(all);
    settings.push((format!("remote.{name}.url"), source.common_dir.display().to_string()));
    settings.push((format!("remote.{name}.fetch"), format!("+refs/heads/*:refs/remotes/{name}/*")));
    for prefix in ["tieline/", "tieline-"] {
        settings.push((format!("remote.{name}.fetch"), format!("^refs/heads/{prefix}*")));
    }
    if let Some(branch) = source.git.branch().await? {
        settings.push(fetching_of(all, &branch));
    }
    let remotes = settings.iter().filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url"));
    let no_push: Vec<_> = remotes.map(|name| (format!("remote.{name}.pushurl"), NO_PUSH.to_owned())).collect();
    Ok(settings.iter().chain(&no_push).filter_map(|(key, value)| entry(key, value)).collect())
}

fn owners_remote(all: &[GitSetting]) -> &'static str {
    if all.iter().any(|setting| setting.key == "remote.origin.url") { "owner" } else { "origin" }
}

/// Returns the setting by which a worker's fetch moves its copy of the owner's branch.
fn fetching_of(all: &[GitSetting], branch: &str) -> (String, String) {
    // The refspec is a pattern, because a pattern may come to match nothing and a plain name may not.
    (format!("remote.{}.fetch", owners_remote(all)), format!("+refs/heads/{branch}*:refs/heads/{branch}*"))
}

/// Returns that setting as text for a `config` file.
pub(super) fn entry_for_fetching(all: &[GitSetting], branch: &str) -> String {
    let (key, value) = fetching_of(all, branch);
    entry(&key, &value).unwrap_or_default()
}

/// Returns the settings that a borrowed repository gets from the owner's, as text.
pub(super) fn carried(all: &[GitSetting]) -> String {
    all.iter().filter(|setting| is_carried(setting)).filter_map(|setting| entry(&setting.key, &setting.value)).collect()
}

fn is_in(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|start| key.starts_with(start))
}

fn is_carried(GitSetting { is_of_the_repository, key, .. }: &GitSetting) -> bool {
    let is_wanted = is_in(FROM_ANYWHERE, key) || (*is_of_the_repository && is_in(FROM_THE_REPOSITORY, key));
    is_wanted && !NEVER.iter().any(|end| key.ends_with(end))
}

/// Returns the value, with a remote's relative path made absolute.
fn from_anywhere(key: &str, value: &str, checkout: &Path) -> String {
    let is_path =
        key.starts_with("remote.") && key.ends_with(".url") && !value.contains(':') && !value.starts_with('~');
    if is_path { checkout.join(value).display().to_string() } else { value.into() }
}

/// Prints one setting in the syntax of git's `config` file.
fn entry(key: &str, value: &str) -> Option<String> {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let (section, name) = key.rsplit_once('.')?;
    let header = section.split_once('.').map_or(section.into(), |(first, rest)| format!("{first} {}", quote(rest)));
    Some(format!("[{header}]\n\t{name} = {}\n", quote(value)))
}
