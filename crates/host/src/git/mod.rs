//! Everything done to a repository, through the `git` program. Nothing here knows of tasks or the ledger.
//!
//! The owner's repository is the [`Source`]. A task works in a [`BorrowedRepo`] of its own, and only commits come back.

mod adoption;
mod borrowed;
mod command;
mod hard_links;
mod include;
mod inspection;
mod objection;
mod refs;
mod settings;
mod setup_files;
mod sharing;
mod source;
mod staging;
mod submodules;
mod transfer;
mod usage;

pub use self::source::Source;
pub(crate) use self::{
    borrowed::{BorrowedRepo, Head},
    command::{Change, Git},
    include::Includes,
    objection::{Objection, name_list},
    setup_files::{SetupFiles, is_bytecode, is_cache},
    source::Start,
    usage::ReadFiles,
};
