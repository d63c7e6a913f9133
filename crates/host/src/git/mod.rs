//! Everything done to a repository, through the `git` program. Nothing here knows of tasks or the host store.
//!
//! The owner's repository is the [`SourceRepo`]. A task works in a [`BorrowedRepo`] of its own, and only commits come
//! back.

mod adoption;
mod base;
mod borrowed;
mod branch_move;
mod branch_watch;
mod changes;
mod command;
mod hard_links;
mod hooks;
mod in_progress;
mod include;
mod inspection;
mod objection;
mod refs;
mod remote;
mod replay;
mod rollback;
mod settings;
mod setup_files;
mod setup_run;
mod shared_blocks;
mod sharing;
mod source;
mod staging;
mod submodules;
mod transfer;
mod trees;
mod usage;

pub use self::source::SourceRepo;
pub(crate) use self::{
    borrowed::{BorrowedRepo, Head},
    branch_move::BranchMove,
    branch_watch::BranchWatch,
    changes::ChangedPath,
    command::Git,
    hooks::{Hook, OwnerHooks},
    include::Includes,
    objection::{Objection, name_list},
    remote::{Remote, Remotes},
    replay::{NewCommit, tidy_message},
    setup_files::{SetupFiles, is_bytecode, is_cache},
    setup_run::SetupRun,
    source::{StartPoint, Upstream},
    staging::StagedIndex,
    trees::TreeEntry,
};
