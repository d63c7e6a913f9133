//! Keeps folders checked out and set up, and workers started, for the repositories that are in use.
//!
//! A ready folder holds a commit of the owner's own, and is given to one task, once. Nothing depends on it: a task that
//! finds none, or one that no longer fits, makes its own. Nothing of it is stored either, so the next host removes what
//! a crash has left.
//!
//! | Module | Job |
//! |---|---|
//! | `demand` | Decides how many folders and workers each repository gets |
//! | `pool` | Hands folders out, and hears how the repositories are used |
//! | `stocking` | Starts and drops folders to meet the demand |
//! | `tending` | Looks after one folder until it is taken |
//! | `folder` | Makes a folder, moves it to another commit, and gives it to a task |
//! | `named_files` | Notices a change to a file elsewhere that the setup names |
//! | `worker` | The worker that waits in a folder |
//! | `warm_build` | Compiles a check's folder in advance |

mod demand;
mod folder;
mod named_files;
mod pool;
mod stocking;
mod tending;
mod warm_build;
mod worker;

pub(crate) use self::{
    folder::{ReadyFolder, conditions_of},
    pool::{ReadyFolders, RepoUse},
    stocking::keep_stocked,
};
