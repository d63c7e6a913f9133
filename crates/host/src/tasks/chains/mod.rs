//! Chains: a task that was asked to come `after` others waits for them, and starts from their work.
//!
//! A request can name only tasks that exist, so a task's id is above those of all that it builds on. That rules out a
//! cycle, and makes the order of the ids the order of a chain.

mod following;
mod joining;
mod stacking;
mod standing;

pub(crate) use self::{
    following::follow_earlier_tasks,
    joining::{find_earlier_tasks, join_chain, register_followers},
    standing::{ChainStanding, standing_of},
};
