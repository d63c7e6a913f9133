//! The builtin supervisor: turns each request into a folder, a worker's turns, a check and a landing.
//!
//! | Module | Job |
//! |---|---|
//! | `intake` | Stores what a send asks for |
//! | `choices` | Holds a choice of worker, model or mode against what the machine has |
//! | `scheduler` | Starts and stops each task's runner |
//! | `runner` | Carries one task forward: its folder, its computer and its worker |
//! | `turn` | One turn of the worker, and its permission prompts |
//! | `check` | Commits the work, and runs the owner's check on that commit |
//! | `second_opinion` | Has another agent review the work, and compare a race's attempts |
//! | `landing` | Puts completed work on the owner's branch, or in a pull request |
//! | `consequences` | Does what follows by itself when a task ends, lands or changes |
//! | `chains` | Has a task wait for earlier ones, and start from their work |
//! | `budgets` | Counts time and cost, and asks the owner for more |
//! | `takeover` | Gives a task's folder to the owner's shell, and takes it back |
//! | `preview` | Runs the project's dev server from a task's commit |
//! | `upkeep` | Notices merges, and clears the folders of tasks that have ended |
//! | `adapters` | Fetches the agents' adapters before their first use |
//! | `ready` | Keeps folders set up and workers started before the request |
//! | `worker_start` | Starts a worker's program, for a task or for a ready folder |
//! | `workspace` | A task's repositories, folders and sandboxes, which all of the above use |

mod adapters;
mod budgets;
mod chains;
mod check;
mod choices;
mod consequences;
mod diff;
mod endings;
mod intake;
mod landing;
mod preview;
mod prompts;
mod ready;
mod reminders;
mod resources;
mod runner;
mod scheduler;
mod second_opinion;
mod slots;
mod takeover;
mod trial;
mod turn;
mod upkeep;
mod worker_start;
mod workspace;

pub(crate) use self::{
    check::forget_old_verdicts,
    choices::{profile, profile_with_all_choices},
    diff::{diff_page, picture},
    landing::{land_for_hub, outcome_for_hub, withdraw_landings},
    scheduler::TaskScheduler,
    workspace::upgrade::move_old_tasks_over,
};
pub use self::{
    landing::{LandingKind, LandingRequest, land},
    preview::{PreviewNews, PreviewRequest, preview},
    takeover::{HandBackOutcome, ShellProgram, Takeover},
    trial::{TrialResult, try_command, try_worker},
    upkeep::{
        prune::{PruneOutcome, prunable, prune},
        relocation::{relocate, stranded_tasks},
    },
    workspace::egress_approval::{add_network_rule, rule_asked_for},
};
