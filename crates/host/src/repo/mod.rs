//! Everything done to a repository, through the `git` program.
//!
//! A task gets a branch and a worktree of its own. Only [`Host::land`](crate::Host::land) touches the owner's checkout.

mod commit;
mod diff;
mod furniture;
mod git;
mod include;
mod land;
mod prune;
mod worktree;

pub use self::{land::Landed, prune::Pruned, worktree::Inspection};
