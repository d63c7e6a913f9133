//! Everything done to a repository, through the `git` program.
//!
//! A task gets a branch and a worktree of its own. Only [`Host::land`](crate::Host::land) touches the owner's checkout.

mod command;
mod commit;
mod diff;
mod furniture;
mod include;
mod land;
mod prune;
mod pull_request;
mod worktree;

pub(crate) use self::land::landable;
pub use self::{prune::Pruned, worktree::Inspection};
