//! What a sandbox is shown of the owner's git: history and settings, and neither their files nor their credentials.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{SourceRepo, settings};
use crate::{
    expand_tilde,
    sandbox::{self, SandboxPlan},
};

/// What git reads in a repository that it borrows or fetches from.
const HISTORY: [&str; 7] = ["objects", "lfs/objects", "refs", "packed-refs", "reftable", "HEAD", "shallow"];
/// Git follows a chain of alternates to this depth.
const BORROWING_DEPTH: usize = 5;

impl SourceRepo {
    /// Opens the repository's history and settings in a sandbox. Returns whether tieline's own git may have to fetch in
    /// that sandbox.
    pub(crate) async fn share_with(&self, plan: &mut SandboxPlan) -> Result<bool> {
        let all = settings::list(self).await?;
        let has_submodules = self.git.folder.join(".gitmodules").exists();
        let mut repositories = vec![self.common_dir.clone()];
        if has_submodules && self.checkout.is_some() {
            let ask = "git rev-parse --path-format=absolute --git-common-dir";
            // A submodule that is broken is reported when it is checked out.
            let listed = self.git.run(&["submodule", "foreach", "--quiet", "--recursive", ask]).await;
            repositories.extend(listed.unwrap_or_default().lines().map(PathBuf::from));
        }
        for setting in all {
            let in_checkout = || self.git.folder.join(setting.value.trim_start_matches("file://"));
            let path = || expand_tilde(&setting.value).unwrap_or_else(in_checkout);
            if setting.key.starts_with("remote.") && setting.key.ends_with(".url") {
                repositories
                    .extend([path().join(".git"), path()].into_iter().filter(|git_dir| git_dir.join("HEAD").is_file()));
            } else if ["core.excludesfile", "core.attributesfile", "http.sslcainfo"].contains(&&*setting.key) {
                plan.read(path());
            }
        }
        for repository in &repositories {
            show_history(plan, repository);
        }
        for folder in self.checkout.iter().chain([&self.common_dir]) {
            plan.keep_from_being_changed(folder);
        }
        for name in [".config/git/ignore", ".config/git/attributes"] {
            plan.place_in_home(name, &sandbox::read_settings(&plan.owners_path(name)))?;
        }
        plan.place_in_home(".gitconfig", &settings::for_sandboxed_home(all))?;

        let is_partial = all.iter().any(|setting| setting.key.ends_with(".promisor"));
        Ok(is_partial || has_submodules || self.common_dir.join("lfs").exists())
    }
}

fn show_history(plan: &mut SandboxPlan, repository: &Path) {
    for name in HISTORY {
        plan.read(repository.join(name));
    }
    // Without its settings git takes a repository to have the default format, which most have.
    if !sandbox::holds_credentials(&sandbox::read_settings(&repository.join("config"))) {
        plan.read(repository.join("config"));
    }
    show_alternates(plan, &repository.join("objects"), BORROWING_DEPTH);
}

fn show_alternates(plan: &mut SandboxPlan, objects: &Path, depth: usize) {
    let alternates = sandbox::read_settings(&objects.join("info/alternates"));
    for alternate in alternates.lines().filter(|line| depth > 0 && !line.is_empty() && !line.starts_with('#')) {
        plan.read(objects.join(alternate));
        show_alternates(plan, &objects.join(alternate), depth - 1);
    }
}
