//! Turns what a worker left in its folder into a commit.
//!
//! All of the staging is done in a copy of the index, so the worker's repository stays as it was until the commit is
//! accepted.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use anyhow::Result;
use tieline_core::limits;

use super::{
    BorrowedRepo, ChangedPath, Git, Objection, SetupFiles, SourceRepo, command::IGNORE_DIRTY_SUBMODULES,
    objection::heaviest_folder,
};

/// What git leaves in its folder while an operation is halfway, and that operation's name. A merge is not among them,
/// since a commit finishes it.
const UNFINISHED: [(&str, &str); 6] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("sequencer", "cherry-pick"),
    ("BISECT_START", "bisect"),
];

const MOST_LOOSE_OBJECTS: usize = 1000;
/// Git compares each file with all that the same command has packed before it, so one long list takes quadratic time.
const FILES_IN_A_PACK: usize = 3000;

/// An index that holds the worker's files. Dropping this value removes the index.
pub(crate) struct StagedIndex<'a> {
    repo: &'a BorrowedRepo,
    /// Runs git with this index.
    pub git: Git,
    pub(super) index_name: String,
    /// This is false if there was too much to stage.
    pub is_whole: bool,
    /// Why the index must not be committed.
    pub objections: Vec<Objection>,
}

impl Drop for StagedIndex<'_> {
    fn drop(&mut self) {
        let _ = self.repo.git_files.remove_file(&self.index_name);
    }
}

/// For each file in conflict, the object on our side, if both sides have the file.
type Conflicts = BTreeMap<PathBuf, Option<String>>;

impl BorrowedRepo {
    pub async fn stage(&self, setup: &SetupFiles) -> Result<StagedIndex<'_>> {
        let mut staged = self.copy_index().await?;
        let git = staged.git.clone();
        let (listed, new) = tokio::try_join!(
            git.paths(&["diff-files", "-z", "--name-status", IGNORE_DIRTY_SUBMODULES]),
            self.new_files(&git, setup)
        )?;
        let has_conflicts = listed.chunks_exact(2).any(|pair| pair[0] == Path::new("U"));
        let conflicts = if has_conflicts { conflicts(&git).await? } else { Conflicts::new() };
        let mut changed: Vec<_> = listed.into_iter().skip(1).step_by(2).collect();
        let submodules = self.submodules().await?;
        let untouched: Vec<_> = submodules
            .iter()
            .filter(|submodule| self.is_as_checked_out(submodule))
            .map(|submodule| &submodule.path)
            .collect();
        changed.dedup();
        changed.retain(|path| !untouched.contains(&path));
        // Git lists a nested repository as its folder, with a slash.
        let (nested, new): (Vec<_>, Vec<_>) =
            new.into_iter().partition(|path| path.as_os_str().as_encoded_bytes().ends_with(b"/"));

        if let Some(objection) = self.objection_to_size(&changed, &new).await? {
            staged.is_whole = false;
            staged.objections.push(objection);
            return Ok(staged);
        }
        // `git add` is not used, since it cannot be kept out of nested repositories.
        store_in_index(&git, &[changed, new].concat()).await?;

        let operation = UNFINISHED.iter().find(|(file, _)| self.git_files.exists(file)).map(|(_, name)| *name);
        staged.objections.extend(match operation {
            Some(operation) => Some(Objection::Unfinished { operation, conflicts: conflicts.into_keys().collect() }),
            None => unless_empty(Objection::Unresolved, untouched_conflicts(&git, conflicts).await?),
        });
        staged.objections.extend(unless_empty(Objection::NestedRepositories, nested));
        let mut in_submodules = self.changes_in_submodules().await?;
        in_submodules.retain(|path| !setup.is_from_setup_in_submodule(path));
        staged.objections.extend(unless_empty(Objection::ChangesInSubmodules, in_submodules));
        Ok(staged)
    }

    async fn copy_index(&self) -> Result<StagedIndex<'_>> {
        let index_name = format!("index-{:016x}", rand::random::<u64>());
        let git = self.git.clone().with_env("GIT_INDEX_FILE", &self.git_dir.join(&index_name));
        let staged = StagedIndex { repo: self, git, index_name, is_whole: true, objections: Vec::new() };
        // A hard link keeps the index's time, by which git knows which files may have changed unnoticed. Git never
        // writes an index in place.
        if self.git_files.hard_link("index", &self.git_files, &staged.index_name).is_err() {
            staged.git.run(&["read-tree", "--reset", "HEAD"]).await?;
        }
        Ok(staged)
    }

    /// Objects to too many or too large files before any of them is read.
    async fn objection_to_size(&self, changed: &[PathBuf], new: &[PathBuf]) -> Result<Option<Objection>> {
        if new.len() > limits::CHANGED_FILES {
            let folder = heaviest_folder(new.iter().map(|path| (path.as_path(), 1)));
            return Ok(Some(Objection::TooManyFiles { count: new.len(), folder }));
        }
        let size = |path: &Path| self.files.symlink_metadata(path).map_or(0, |metadata| metadata.len());
        // A tracked file may have been as large before, so here only a file that is too large for any task counts.
        let grown =
            changed.iter().map(|path| (path.as_path(), size(path))).filter(|(_, bytes)| *bytes > limits::CHANGED_BYTES);
        let mut sizes: Vec<_> = new.iter().map(|path| (path.as_path(), size(path))).chain(grown).collect();
        if objection_to_sizes(&sizes).is_some() {
            let filters =
                self.git.attribute("filter", &sizes.iter().map(|(path, _)| *path).collect::<Vec<_>>()).await?;
            sizes.retain(|(path, _)| filters.get(*path).is_none_or(|filter| filter != "lfs"));
        }
        Ok(objection_to_sizes(&sizes))
    }

    /// Makes an accepted commit the tip of `branch`, and puts the repository on that branch with the index that was
    /// staged.
    pub async fn move_to(&self, staged: StagedIndex<'_>, branch: &str, commit: &str) -> Result<()> {
        let name = format!("refs/heads/{branch}");
        self.git_files.rename(&staged.index_name, &self.git_files, "index")?;
        self.git.run(&["update-ref", "-m", "tieline: commit the turn's work", &name, commit]).await?;
        if self.read("HEAD").trim() != format!("ref: {name}") {
            self.git.run(&["symbolic-ref", "HEAD", &name]).await?;
        }
        if self.git_files.exists("MERGE_HEAD") {
            self.git.run(&["merge", "--quit"]).await?;
        }
        Ok(())
    }

    /// Puts the repository on `branch`, and the branch on `commit`. Whatever was not committed is lost.
    pub async fn reset_to(&self, source: &SourceRepo, branch: &str, commit: &str) -> Result<()> {
        self.git.run(&["symbolic-ref", "HEAD", &format!("refs/heads/{branch}")]).await?;
        // `git reset` moves the branch last, so files that a kill leaves half written never pass for a change on top of
        // `commit`.
        self.git.run(&["reset", "--hard", "--quiet", commit, "--"]).await?;
        self.check_out(source, None).await.map(drop)
    }

    /// Removes the files that a killed git had written and not yet put in the index. Anyone else's new files stay, as
    /// long as the owner's repository does not have their content.
    pub async fn remove_leftovers(&self, source: &SourceRepo, setup: &SetupFiles) -> Result<()> {
        let staged = self.stage(setup).await?;
        let mut added = staged.git.changes(&["diff-index", "--cached", "HEAD"]).await?;
        added.retain(ChangedPath::is_addition);
        let objects: String = added.iter().map(|change| format!("{}\n", change.new_object)).collect();
        let kinds = source.git.feed(&["cat-file", "--batch-check=%(objecttype)"], objects).await?;
        for (change, kind) in added.iter().zip(String::from_utf8_lossy(&kinds).lines()) {
            if kind == "blob" {
                self.remove(&change.path)?;
            }
        }
        Ok(())
    }
}

/// A commit that has the staged files.
pub(crate) struct StagedCommit {
    pub id: String,
    /// Its only parent, if the commit was just made.
    pub made_on: Option<String>,
}

impl StagedIndex<'_> {
    /// Writes a commit that has the staged files and comes after the worker's own commits. No ref moves. `message` is
    /// given the commit's tree, and is called only if a commit has to be made.
    pub async fn commit(
        &self,
        branch: &str,
        message: impl AsyncFnOnce(String) -> Result<String>,
    ) -> Result<StagedCommit> {
        let git = &self.git;
        let (tree, [head, tip]) = tokio::try_join!(git.run(&["write-tree"]), self.head_and_tip(branch))?;
        // A worker that went on in another branch keeps its commits. A worker that switched to an unrelated commit
        // still gets its files committed.
        let parent = match (head, tip) {
            (Some(head), Some(tip)) if head != tip && !git.is_ancestor(&tip.commit, &head.commit).await? => Some(tip),
            (head, tip) => head.or(tip),
        };
        let merged = self.repo.read("MERGE_HEAD");
        if let Some(parent) = parent.as_ref().filter(|parent| merged.is_empty() && parent.tree == tree) {
            return Ok(StagedCommit { id: parent.commit.clone(), made_on: None });
        }
        let parent = parent.map(|parent| parent.commit);
        let message = message(tree.clone()).await?;
        let parents = parent.iter().map(String::as_str).chain(merged.lines()).flat_map(|parent| ["-p", parent]);
        let id =
            git.run(&["commit-tree", &tree, "-m", &message].into_iter().chain(parents).collect::<Vec<_>>()).await?;
        Ok(StagedCommit { id, made_on: parent.filter(|_| merged.is_empty()) })
    }

    async fn head_and_tip(&self, branch: &str) -> Result<[Option<CommitAndTree>; 2]> {
        let names = ["HEAD".into(), format!("refs/heads/{branch}")];
        let questions = names.map(|name| format!("{name}^{{commit}}\n{name}^{{tree}}\n")).concat();
        let answers = self.git.feed(&["cat-file", "--batch-check=%(objectname)"], questions).await?;
        let answers = String::from_utf8_lossy(&answers);
        // Git answers a name that leads nowhere with that name and the word "missing".
        let mut objects = answers.lines().map(|line| (!line.contains(' ')).then(|| line.to_owned()));
        Ok([(); 2].map(|()| {
            let (commit, tree) = (objects.next().flatten(), objects.next().flatten());
            Some(CommitAndTree { commit: commit?, tree: tree? })
        }))
    }
}

#[derive(PartialEq)]
struct CommitAndTree {
    commit: String,
    tree: String,
}

async fn store_in_index(git: &Git, paths: &[PathBuf]) -> Result<()> {
    if paths.len() <= MOST_LOOSE_OBJECTS {
        return git.update_index(paths).await;
    }
    // Git writes the files that it takes for large into one pack, which is quicker than an object file for each.
    let packing = git.clone().with_setting("core.bigFileThreshold=1".into());
    // Otherwise glibc gives zlib's buffers back to the kernel after each file, which takes longer than the packing.
    let packing = packing.with_env("MALLOC_TOP_PAD_", "4000000".as_ref());
    for part in paths.chunks(FILES_IN_A_PACK) {
        packing.update_index(part).await?;
    }
    Ok(())
}

pub(super) fn unless_empty(objection: fn(Vec<PathBuf>) -> Objection, paths: Vec<PathBuf>) -> Option<Objection> {
    (!paths.is_empty()).then(|| objection(paths))
}

pub(super) fn objection_to_sizes(sizes: &[(&Path, u64)]) -> Option<Objection> {
    let huge = sizes.iter().filter(|(_, size)| *size > limits::FILE_BYTES).map(|(path, _)| path.into()).collect();
    let bytes = sizes.iter().map(|(_, size)| size).sum();
    let too_much = || Objection::TooManyBytes { bytes, folder: heaviest_folder(sizes.iter().copied()) };
    unless_empty(Objection::HugeFiles, huge).or_else(|| (bytes > limits::CHANGED_BYTES).then(too_much))
}

/// Returns each entry of an index that `option` picks, as its path, its stage and its object.
async fn index_entries(git: &Git, option: &str) -> Result<Vec<(PathBuf, String, String)>> {
    let read = |line: &[u8]| {
        let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
        let mut words = std::str::from_utf8(fields).ok()?.split(' ').skip(1);
        let object = words.next()?.into();
        let stage = words.next()?.into();
        Some((crate::os::path_from_bytes(&path[1..]), stage, object))
    };
    Ok(git.bytes(&["ls-files", "-z", option]).await?.split(|byte| *byte == 0).filter_map(read).collect())
}

async fn conflicts(git: &Git) -> Result<Conflicts> {
    let entries = index_entries(git, "--unmerged").await?;
    let theirs: HashSet<_> = entries.iter().filter(|(_, stage, _)| stage == "3").map(|(path, ..)| path).collect();
    let mut conflicts: Conflicts = entries.iter().map(|(path, ..)| (path.clone(), None)).collect();
    for (path, _, object) in entries.iter().filter(|(path, stage, _)| stage == "2" && theirs.contains(path)) {
        conflicts.insert(path.clone(), Some(object.clone()));
    }
    Ok(conflicts)
}

/// Returns the conflicts that leave no markers, and that the worker has not visibly settled: a file that one side
/// removed, or a binary file that is still ours. Conflicts with markers are found in the commit.
async fn untouched_conflicts(staged: &Git, conflicts: Conflicts) -> Result<Vec<PathBuf>> {
    if conflicts.is_empty() {
        return Ok(Vec::new());
    }
    let is_untouched = |path: &PathBuf, object: &String| {
        conflicts.get(path).is_some_and(|ours| ours.as_ref().is_none_or(|ours| ours == object))
    };
    let entries = index_entries(staged, "--stage").await?.into_iter();
    let mut paths: Vec<_> = entries
        .filter(|(path, stage, object)| stage != "0" || is_untouched(path, object))
        .map(|(path, ..)| path)
        .collect();
    paths.dedup();
    Ok(paths)
}
