//! Gives a borrowed repository the owner's branches and tags, and keeps them current.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;

use super::{BorrowedRepo, SourceRepo};

/// The owner's refs as they were last copied. Only those that the owner has changed since are touched again, so a
/// worker's own branches and fetches stay.
const LAST_COPIED: &str = "tieline/copied-refs";
const LIST: [&str; 5] =
    ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags"];

/// From a ref's full name to its object.
type Refs = BTreeMap<String, String>;

fn parse(list: &str) -> Refs {
    let is_a_tasks = |name: &str| name.starts_with("refs/heads/tieline/") || name.starts_with("refs/heads/tieline-");
    let pairs = list.lines().filter_map(|line| line.split_once(' ')).filter(|(_, name)| !is_a_tasks(name));
    pairs.map(|(object, name)| (name.into(), object.into())).collect()
}

/// Prints refs in the form of git's `packed-refs`.
fn print(refs: &Refs) -> String {
    refs.iter().map(|(name, object)| format!("{object} {name}\n")).collect()
}

impl BorrowedRepo {
    pub async fn copy_refs(&self, source: &SourceRepo) -> Result<()> {
        let packed = print(&parse(&source.git.run(&LIST).await?));
        self.copy_from_source(source, Path::new("shallow"))?;
        self.put("packed-refs", &packed)?;
        self.put(LAST_COPIED, packed)
    }

    /// Moves the refs that the owner has moved since they were last copied, except the branch that is checked out.
    pub async fn update_refs(&self, source: &SourceRepo) -> Result<()> {
        let before = parse(&self.read(LAST_COPIED));
        let mut now = parse(&source.git.run(&LIST).await?);
        if now == before {
            return Ok(());
        }
        if let Some(current) = self.read("HEAD").trim().strip_prefix("ref: ") {
            now.remove(current);
            now.extend(before.get_key_value(current).map(|(name, object)| (name.clone(), object.clone())));
        }
        // Removals and moves are separate commands, because git cannot replace the branch `a` with `a/b` in one step.
        let removed = before.keys().filter(|name| !now.contains_key(*name)).map(|name| format!("delete {name}\n"));
        let moved = now.iter().filter(|(name, object)| before.get(*name) != Some(object));
        let moved = moved.map(|(name, object)| format!("update {name} {object}\n"));
        self.copy_from_source(source, Path::new("shallow"))?;
        for commands in [removed.collect::<String>(), moved.collect()].iter().filter(|commands| !commands.is_empty()) {
            self.git.feed(&["update-ref", "--no-deref", "--stdin"], commands).await?;
        }
        self.put(LAST_COPIED, print(&now))
    }

    /// Whether the owner's tags are still those that were copied.
    pub async fn has_current_tags(&self, source: &SourceRepo) -> Result<bool> {
        let mut copied = parse(&self.read(LAST_COPIED));
        copied.retain(|name, _| name.starts_with("refs/tags/"));
        Ok(copied == parse(&source.git.run(&[LIST[0], LIST[1], "refs/tags"]).await?))
    }

    /// Points one ref of a repository that was just made at a commit.
    pub fn set_ref(&self, name: &str, commit: &str) -> Result<()> {
        self.put(name, format!("{commit}\n"))
    }

    /// Describes the stash and the branches that hold work of this repository's own which is not in `HEAD`.
    pub async fn work_left_aside(&self) -> Result<Vec<String>> {
        let listing = [&LIST[..4], &["refs/stash", "--no-merged=HEAD"]].concat();
        let unmerged = parse(&self.git.run(&listing).await?);
        let copied = parse(&self.read(LAST_COPIED));
        let fetched = unmerged.iter().filter(|(name, _)| name.starts_with("refs/remotes/"));
        let not_its_own: std::collections::HashSet<_> =
            copied.values().chain(fetched.map(|(_, object)| object)).collect();
        let own = unmerged.iter().filter(|(_, object)| !not_its_own.contains(object));
        let describe = |name: &str| {
            name.strip_prefix("refs/heads/").map_or("the stash".into(), |branch| format!("the branch {branch}"))
        };
        Ok(own.map(|(name, _)| describe(name)).collect())
    }
}
