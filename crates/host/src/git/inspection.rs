//! Looks through a task's commits for what must not reach the owner's repository.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use tempfile::NamedTempFile;
use tieline_core::{limits, redact::Redactor};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::{
    BorrowedRepo, ChangedPath, Objection, SetupFiles, SourceRepo,
    objection::heaviest_folder,
    staging::{StagedCommit, StagedIndex, objection_to_sizes, unless_empty},
};

/// Every file that git-crypt has encrypted begins with these bytes.
const GIT_CRYPT_HEADER: &[u8] = b"\0GITCRYPT\0";

impl BorrowedRepo {
    /// Returns every objection to the commits from `base` to `commit`. `staged` holds the files of `commit`. A file
    /// that one of the worker's commits adds and a later one removes counts too, since it stays in the history.
    pub async fn inspect(
        &self,
        source: &SourceRepo,
        setup: &SetupFiles,
        staged: &StagedIndex<'_>,
        (base, StagedCommit { id: commit, made_on }): (&str, &StagedCommit),
    ) -> Result<Vec<Objection>> {
        let changes = self.git.changes_between(base, commit).await?;
        if changes.len() > limits::CHANGED_FILES {
            let folder = heaviest_folder(changes.iter().map(|change| (change.path.as_path(), 1)));
            return Ok(vec![Objection::TooManyFiles { count: changes.len(), folder }]);
        }
        let in_history = if made_on.as_deref() == Some(base) {
            Vec::new()
        } else {
            self.git.changes(&["log", "--format=", "--no-show-signature", &format!("{base}..{commit}")]).await?
        };
        let mut seen = HashSet::new();
        let written = changes.iter().chain(&in_history).filter(|change| !change.is_removal() && !change.is_gitlink());
        let written: Vec<_> = written.filter(|change| seen.insert((&change.path, &change.new_object))).collect();
        let mut objections = self.inspect_gitlinks(source, staged, &changes).await?;
        if written.is_empty() {
            return Ok(objections);
        }

        let (too_large, plain, marked) = tokio::try_join!(
            self.inspect_sizes(&written),
            self.not_encrypted(&written),
            self.with_markers(base, commit)
        )?;
        let copied = written.iter().filter(|change| change.is_addition() && setup.is_copied(&change.path));
        objections.extend(too_large);
        objections.extend(unless_empty(Objection::Unresolved, marked));
        objections.extend(unless_empty(Objection::NotEncrypted, plain));
        objections.extend(unless_empty(Objection::CopiedFiles, copied.map(|change| change.path.clone()).collect()));
        Ok(objections)
    }

    /// Looks for the tokens of `sign_ins` in every object that these commits add.
    pub async fn inspect_for_sign_ins(
        &self,
        sign_ins: &Redactor,
        base: &str,
        commit: &str,
    ) -> Result<Option<Objection>> {
        if sign_ins.is_empty() {
            return Ok(None);
        }
        let objects = self.git.run(&["rev-list", "--objects", commit, &format!("^{base}")]).await?;
        let contents = NamedTempFile::new()?;
        let listing = ["cat-file", "--batch=%(objectsize) %(objecttype) %(rest)"];
        self.git.save(&listing, &objects, contents.path(), 2 * limits::CHANGED_BYTES).await?;

        let mut contents = BufReader::new(tokio::fs::File::open(contents.path()).await?);
        let mut header = String::new();
        let mut is_found = false;
        let mut paths = Vec::new();
        while contents.read_line(&mut header).await? > 0 {
            let [size, kind, path] = header.trim_end_matches('\n').splitn(3, ' ').collect::<Vec<_>>()[..] else {
                bail!("git listed an object in an unknown form");
            };
            let mut content = Vec::new();
            (&mut contents).take(size.parse::<u64>()? + 1).read_to_end(&mut content).await?;
            if sign_ins.is_in(&content) {
                is_found = true;
                paths.extend((kind == "blob").then(|| PathBuf::from(path)).filter(|path| !paths.contains(path)));
            }
            header.clear();
        }
        Ok(is_found.then_some(Objection::SignIn(paths)))
    }

    async fn inspect_gitlinks(
        &self,
        source: &SourceRepo,
        staged: &StagedIndex<'_>,
        changes: &[ChangedPath],
    ) -> Result<Vec<Objection>> {
        let mut nested = Vec::new();
        let mut unpublished = Vec::new();
        let gitlinks: Vec<_> = changes.iter().filter(|change| change.is_gitlink()).collect();
        let submodules = if gitlinks.is_empty() { Vec::new() } else { self.submodules_in(&staged.git).await? };
        for ChangedPath { path, .. } in gitlinks {
            match submodules.iter().find(|submodule| submodule.path == *path) {
                None => nested.push(path.clone()),
                Some(submodule) if !self.is_published(source, submodule).await? => unpublished.push(path.clone()),
                Some(_) => {}
            }
        }
        let found = [
            unless_empty(Objection::NestedRepositories, nested),
            unless_empty(Objection::UnpublishedSubmodules, unpublished),
        ];
        Ok(found.into_iter().flatten().collect())
    }

    async fn inspect_sizes(&self, written: &[&ChangedPath]) -> Result<Option<Objection>> {
        let objects: String = written.iter().map(|change| format!("{}\n", change.new_object)).collect();
        let listed = self.git.feed(&["cat-file", "--batch-check=%(objectsize)"], objects).await?;
        let mut sizes = Vec::new();
        for (change, size) in written.iter().zip(String::from_utf8_lossy(&listed).lines()) {
            let size = size.parse().unwrap_or(0);
            // A repository that already holds a file of that size can take a change to it.
            let was_huge = size > limits::FILE_BYTES
                && !change.is_addition()
                && self.git.run(&["cat-file", "-s", &change.old_object]).await?.parse::<u64>()? > limits::FILE_BYTES;
            sizes.extend((!was_huge).then_some((change.path.as_path(), size)));
        }
        Ok(objection_to_sizes(&sizes))
    }

    /// Returns the files that belong under git-crypt and are plain text. Git stores such a file as it is when the
    /// repository is locked, since it then has no filter of that name.
    async fn not_encrypted(&self, written: &[&ChangedPath]) -> Result<Vec<PathBuf>> {
        let filters =
            self.git.attribute("filter", &written.iter().map(|change| &change.path).collect::<Vec<_>>()).await?;
        let mut plain = Vec::new();
        for change in
            written.iter().filter(|change| filters.get(&change.path).is_some_and(|name| name.starts_with("git-crypt")))
        {
            let content = self.git.bytes(&["cat-file", "blob", &change.new_object]).await?;
            if !content.is_empty() && !content.starts_with(GIT_CRYPT_HEADER) {
                plain.push(change.path.clone());
            }
        }
        Ok(plain)
    }

    /// Returns the files that have gained conflict markers.
    async fn with_markers(&self, base: &str, commit: &str) -> Result<Vec<PathBuf>> {
        let search =
            ["diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", "--pickaxe-regex", "-S^<<<<<<< ", base, commit];
        let suspects = self.git.paths(&search).await?;
        let exempt = self.git.attribute("conflict-marker-size", &suspects).await?;
        let mut marked = Vec::new();
        for path in suspects.into_iter().filter(|path| !exempt.contains_key(path)) {
            if self.count_conflicts(commit, &path).await > self.count_conflicts(base, &path).await {
                marked.push(path);
            }
        }
        Ok(marked)
    }

    /// Counts the conflicts that are marked in a file. A file that the commit does not have has none.
    async fn count_conflicts(&self, commit: &str, path: &Path) -> usize {
        let mut name = std::ffi::OsString::from(format!("{commit}:"));
        name.push(path);
        let content =
            self.git.bytes(&["cat-file".as_ref(), "blob".as_ref(), name.as_os_str()]).await.unwrap_or_default();
        let count =
            |marker: &[u8]| content.split(|byte| *byte == b'\n').filter(|line| line.starts_with(marker)).count();
        count(b"<<<<<<< ").min(count(b">>>>>>> "))
    }
}
