//! `tieline host`: the MCP tools, from a terminal.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::Subcommand;
use tieline_core::{
    IdempotencyKey, Name, PermissionMode, Priority, QuestionId, Reader, TaskId, TaskOrRequest, link::DiffPage,
};
use tieline_hub::{
    Cursor, Operation, Render,
    tasks::{
        AnswerQuestion, AskToLand, CancelTask, CheckTask, DiscardTask, GetAttachment, GetDiff, GetStatus, GetUpdates,
        ListMachines, ListQuestions, ListReceipts, RequestTask, SendFollowup, StopTask, supervisors::RecordDelivery,
    },
};

use crate::{
    ExitCode,
    client::HttpClient,
    home::TielineHome,
    sent_files::FileArgs,
    terminal,
    watch::{self, WatchFormat},
};

#[derive(clap::Args)]
pub struct HostArgs {
    #[command(subcommand)]
    command: HostCommand,
    /// Print the result as JSON, as the MCP tool gives it
    #[arg(long, global = true)]
    json: bool,
    /// Which machine, when there is more than one
    #[arg(long, global = true, value_name = "NAME")]
    machine: Option<Name>,
}

#[derive(clap::Args)]
struct IdempotencyArgs {
    /// Your own id for this send. Repeating the command with the same key changes nothing
    #[arg(long)]
    key: Option<IdempotencyKey>,
}

#[derive(clap::Args)]
struct MannerArgs {
    /// How hard the model thinks, such as low or high
    #[arg(long)]
    effort: Option<String>,
    /// plan, edit or auto, up to what the repository allows
    #[arg(long)]
    mode: Option<PermissionMode>,
}

#[derive(clap::Args)]
struct PagingArgs {
    /// Go on from where an earlier result ended
    #[arg(long)]
    cursor: Option<Cursor>,
}

#[derive(Subcommand)]
enum HostCommand {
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
        /// The key of the option that you pick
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

impl HostArgs {
    pub async fn run(self, home: &TielineHome) -> Result<ExitCode> {
        let Self { command, json, machine } = self;
        let printer = ResultPrinter { client: HttpClient::of(home)?, json };
        match command {
            HostCommand::Request {
                text,
                repo,
                project,
                priority,
                attempts,
                worker,
                model,
                manner: MannerArgs { effort, mode },
                base,
                files,
                idempotency: IdempotencyArgs { key },
            } => {
                // The machine judges the path, but only this terminal knows what a relative path is relative to.
                let absolute = repo
                    .as_ref()
                    .filter(|repo| repo.starts_with('.'))
                    .and_then(|repo| std::fs::canonicalize(repo).ok());
                let repo = absolute.map(|path| path.display().to_string()).or(repo);
                printer
                    .show(RequestTask {
                        text: terminal::words(text)?,
                        repo,
                        project,
                        priority,
                        attempts,
                        worker,
                        model,
                        effort,
                        mode,
                        base,
                        files: files.upload(&printer.client).await?,
                        machine,
                        key,
                    })
                    .await?;
            }
            HostCommand::Watch { task, full } => {
                let for_a_person = if full { WatchFormat::Full } else { WatchFormat::Folded };
                return watch::follow(home, task, machine, if json { WatchFormat::Json } else { for_a_person }).await;
            }
            HostCommand::Status { task, event, offset, paging: PagingArgs { cursor } } => {
                let status = |offset| GetStatus {
                    task: task.clone(),
                    request: None,
                    machine: machine.clone(),
                    cursor,
                    event,
                    offset,
                };
                if event.is_some() && !json {
                    printer
                        .print_all_pages(offset, status, |part| (part.text.unwrap_or_default(), part.next_offset))
                        .await?
                } else {
                    printer.show(status(offset)).await?
                }
            }
            HostCommand::Followup {
                task,
                text,
                worker,
                model,
                manner: MannerArgs { effort, mode },
                files,
                idempotency: IdempotencyArgs { key },
            } => {
                printer
                    .show(SendFollowup {
                        task,
                        text: terminal::words(text)?,
                        worker,
                        model,
                        effort,
                        mode,
                        files: files.upload(&printer.client).await?,
                        machine,
                        key,
                    })
                    .await?;
            }
            HostCommand::Questions(PagingArgs { cursor }) => printer.show(ListQuestions { machine, cursor }).await?,
            HostCommand::Answer { question, text, choice, task, files, idempotency: IdempotencyArgs { key } } => {
                let text = Some(terminal::words(text)?).filter(|text| !text.is_empty());
                let files = files.upload(&printer.client).await?;
                printer.show(AnswerQuestion { question, text, choice, files, task, machine, key }).await?;
            }
            HostCommand::Updates { paging: PagingArgs { cursor }, wait, kinds, task } => {
                printer.show(GetUpdates { cursor, wait, kinds, task, machine }).await?;
            }
            HostCommand::Receipts { since, limit, paging: PagingArgs { cursor } } => {
                printer.show(ListReceipts { since: since.into(), limit, cursor }).await?;
            }
            HostCommand::Stop { task } => printer.show(StopTask { task, machine }).await?,
            HostCommand::Cancel { id } => {
                let send = id.parse().ok();
                printer
                    .show(CancelTask { task: send.is_none().then(|| id.parse()).transpose()?, send, machine })
                    .await?;
            }
            HostCommand::Land { task, pr } => printer.show(AskToLand { task, pull_request: pr, machine }).await?,
            HostCommand::Check { task } => printer.show(CheckTask { task, machine }).await?,
            HostCommand::Discard { task, undo } => printer.show(DiscardTask { task, undo, machine }).await?,
            HostCommand::Delivered { events, reference } => {
                printer.show(RecordDelivery { events, reference, machine }).await?
            }
            HostCommand::Diff { task, path, new, offset } => {
                let diff = |offset| GetDiff {
                    task: task.clone(),
                    path: path.clone(),
                    only_new: new,
                    offset,
                    machine: machine.clone(),
                };
                let read = |part: DiffPage| {
                    if let Some(changes) = &part.unchecked_changes {
                        terminal::note(&format!("{changes}."));
                    }
                    (part.diff, part.next_offset)
                };
                if json {
                    printer.show(diff(offset)).await?
                } else {
                    printer.print_all_pages(offset, diff, read).await?
                }
            }
            HostCommand::Attachment { id, file } => {
                save_attachment(&printer.client, id, &file).await?;
                terminal::note(&format!("Saved {}.", file.display()));
            }
            HostCommand::Machines(PagingArgs { cursor }) => printer.show(ListMachines { cursor }).await?,
        }
        Ok(0)
    }
}

pub async fn save_attachment(client: &HttpClient, id: String, file: &Path) -> Result<()> {
    let bytes = STANDARD.decode(client.call(&GetAttachment { id, offset: None }).await?.data.unwrap_or_default())?;
    let saved = File::create_new(file).and_then(|mut file| file.write_all(&bytes));
    saved.with_context(|| format!("cannot write {}; name a new file", file.display()))
}

struct ResultPrinter {
    client: HttpClient,
    json: bool,
}

impl ResultPrinter {
    async fn show(&self, operation: impl Operation) -> Result<()> {
        print(&self.client.call(&operation).await?, self.json);
        Ok(())
    }

    /// Prints all of a text that comes in parts.
    async fn print_all_pages<O: Operation>(
        &self,
        mut offset: Option<usize>,
        part_at: impl Fn(Option<usize>) -> O,
        read: impl Fn(O::Output) -> (String, Option<usize>),
    ) -> Result<()> {
        let mut whole = String::new();
        loop {
            let (part, next) = read(self.client.call(&part_at(offset)).await?);
            whole += &part;
            offset = next;
            if offset.is_none() {
                if whole.is_empty() {
                    terminal::note("Nothing to show.");
                }
                terminal::print(&whole);
                return Ok(());
            }
        }
    }
}

pub fn print(output: &(impl Render + serde::Serialize), json: bool) {
    if json {
        terminal::print_json(&tieline_hub::as_data(output))
    } else {
        terminal::print(&output.render(Reader::Person))
    }
}
