//! `tieline host`: the MCP tools, from a terminal.

mod commands;

use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};

use tieline_core::{Name, Reader, link::DiffPage};
use tieline_hub::{
    Operation, Render,
    tasks::{
        AnswerQuestion, AskToLand, CancelTask, CheckTask, DiscardTask, GetAttachment, GetDiff, GetStatus, GetSummary,
        GetUpdates, ListMachines, ListQuestions, ListReceipts, RequestTask, SendFollowup, StopTask,
        supervisors::RecordDelivery,
    },
};

use self::commands::{HostCommand, IdempotencyArgs, MannerArgs, PagingArgs};
use crate::{
    ExitCode,
    client::HttpClient,
    home::TielineHome,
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
                after,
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
                        after,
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
            HostCommand::Summary { since } => printer.show(GetSummary { since, machine }).await?,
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
