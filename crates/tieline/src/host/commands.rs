//! The commands and options of `tieline host`.

use std::path::PathBuf;

use clap::Subcommand;
use tieline_core::{IdempotencyKey, Name, PermissionMode, Priority, QuestionId, TaskId, TaskOrRequest};
use tieline_hub::Cursor;

use crate::sent_files::FileArgs;

#[derive(clap::Args)]
pub(super) struct IdempotencyArgs {
    /// Your own id for this send. Repeating the command with the same key changes nothing
    #[arg(long)]
    pub key: Option<IdempotencyKey>,
}

#[derive(clap::Args)]
pub(super) struct MannerArgs {
    /// How hard the model thinks, such as low or high
    #[arg(long)]
    pub effort: Option<String>,
    /// plan, edit or auto, up to what the repository allows
    #[arg(long)]
    pub mode: Option<PermissionMode>,
}

#[derive(clap::Args)]
pub(super) struct PagingArgs {
    /// Go on from where an earlier result ended
    #[arg(long)]
    pub cursor: Option<Cursor>,
}

#[derive(Subcommand)]
pub(super) enum HostCommand {
    /// Hand over a piece of work. Prints its task id on the first line
    Request {
        /// What to do, or - to read it from standard input
        #[arg(required = true)]
        text: Vec<String>,
        /// The repository's name or full path, when more than one is allowed
        #[arg(long)]
        repo: Option<String>,
        /// A label to group tasks by
        #[arg(long)]
        project: Option<String>,
        /// low, normal, high or urgent
        #[arg(long)]
        priority: Option<Priority>,
        /// Race this many workers on it, up to 4, each as a task of its own
        #[arg(long, value_name = "N")]
        attempts: Option<u8>,
        /// The coding agent. Several, with commas between, race
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        worker: Vec<String>,
        /// One of the agent's models, from `tieline host machines`. Several race, each with the worker in the same place
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        model: Vec<String>,
        #[command(flatten)]
        manner: MannerArgs,
        /// The branch, commit or pull request ('#123') to start from and land on [default: the branch checked out]
        #[arg(long)]
        base: Option<String>,
        /// Wait for these tasks, with commas between, and start from their work
        #[arg(long, value_name = "TASK", value_delimiter = ',')]
        after: Vec<String>,
        #[command(flatten)]
        files: FileArgs,
        #[command(flatten)]
        idempotency: IdempotencyArgs,
    },
    /// Follow a task live, until it ends. Exits with 0 only if it completed
    Watch {
        task: TaskOrRequest,
        /// Show every line of each output, diff and thought, and not only their starts and ends
        #[arg(long)]
        full: bool,
    },
    /// Show one task and what happened lately, or list the recent tasks
    Status {
        /// A task's id (T-012) or a request's (hr_…)
        task: Option<TaskOrRequest>,
        /// Print the whole of one event or question
        #[arg(long, value_name = "ID")]
        event: Option<i64>,
        /// With --event and --json: where the part starts
        #[arg(long, requires = "event")]
        offset: Option<usize>,
        #[command(flatten)]
        paging: PagingArgs,
    },
    /// Sum up what is ready and with what proof, what needs you, what failed and why, and what it cost
    Summary {
        /// A span (12h, 2d) or an ISO time, up to a week back. What still waits is listed however old [default: 1d]
        #[arg(long)]
        since: Option<String>,
    },
    /// Send more instructions to a task. A running one gets them at its next step, and a finished one reopens
    Followup {
        task: TaskOrRequest,
        /// What to do, or - to read it from standard input
        #[arg(required = true)]
        text: Vec<String>,
        /// Hand the task to another coding agent
        #[arg(long, value_name = "NAME")]
        worker: Option<Name>,
        /// Change the model
        #[arg(long, value_name = "NAME")]
        model: Option<String>,
        #[command(flatten)]
        manner: MannerArgs,
        #[command(flatten)]
        files: FileArgs,
        #[command(flatten)]
        idempotency: IdempotencyArgs,
    },
    /// List the questions that workers are waiting on
    Questions(PagingArgs),
    /// Answer a question. To allow a permission prompt, use `tieline approve`
    Answer {
        question: QuestionId,
        /// Your answer, or - to read it from standard input
        #[arg(required_unless_present = "choice")]
        text: Vec<String>,
        /// The key of the option that you pick. If the question takes several, put commas between them
        #[arg(long, value_name = "KEY")]
        choice: Option<String>,
        /// Refuse the answer unless the question is on this task
        #[arg(long)]
        task: Option<TaskId>,
        #[command(flatten)]
        files: FileArgs,
        #[command(flatten)]
        idempotency: IdempotencyArgs,
    },
    /// Print what is new. The last line is the next cursor
    Updates {
        #[command(flatten)]
        paging: PagingArgs,
        /// Wait up to this many seconds for something, at most 50
        #[arg(long, value_name = "SECONDS")]
        wait: Option<f64>,
        /// Only these kinds, with commas between, or all [default: question,completed,failed,cancelled,progress,notice]
        #[arg(long, value_delimiter = ',')]
        kinds: Vec<String>,
        /// Only this task's
        #[arg(long)]
        task: Option<TaskOrRequest>,
    },
    /// List what this token sent lately, and where each send stands
    Receipts {
        /// Minutes (30), a span (30m, 2h, 1d) or an ISO time [default: 1d]
        #[arg(long)]
        since: Option<String>,
        /// At most this many, up to 100
        #[arg(long)]
        limit: Option<i64>,
        #[command(flatten)]
        paging: PagingArgs,
    },
    /// End the turn that a task is on, and keep the task. A follow-up carries on
    Stop { task: TaskOrRequest },
    /// End a task and everything that it started. Its work is kept
    Cancel {
        /// A task's id, or that of a send which is still waiting for an offline machine
        id: String,
    },
    /// Ask the owner to land a completed task. `tieline land` does it at once, on the task's machine
    Land {
        task: TaskOrRequest,
        /// As a pull request
        #[arg(long)]
        pr: bool,
    },
    /// Check a task again, with what you have changed in its folder or on its branch
    Check { task: TaskOrRequest },
    /// Take a task out of review, and stop it if it is running. Its work is kept for 30 days
    Discard {
        task: TaskOrRequest,
        /// Bring it back
        #[arg(long)]
        undo: bool,
    },
    /// Note in a work ledger that you have seen these of the team's messages and questions
    Delivered {
        #[arg(required = true, value_name = "EVENT")]
        events: Vec<QuestionId>,
        /// A link to where you saw them
        #[arg(long = "ref", value_name = "LINK")]
        reference: Option<String>,
    },
    /// Print a task's changes
    Diff {
        task: TaskOrRequest,
        /// Only this file or folder
        #[arg(long)]
        path: Option<String>,
        /// For a task that has come back from a landing: only what is new since you approved it
        #[arg(long)]
        new: bool,
        /// Where the part starts
        #[arg(long)]
        offset: Option<usize>,
    },
    /// Save a screenshot or a file that a worker attached
    Attachment {
        /// Its id, from the task's status
        id: String,
        /// A file that is not there yet
        file: PathBuf,
    },
    /// List the machines, with the repositories, workers, models and branches that a request can name
    Machines(PagingArgs),
}
