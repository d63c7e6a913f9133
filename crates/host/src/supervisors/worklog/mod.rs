//! A supervisor's work log, through `host-task`'s commands: run by that program, or by [tieline itself](own).

mod own;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Subcommand;
use serde::Deserialize;
use serde_json::Value;
use tieline_core::{
    QuestionId, Refusal, TaskId, text,
    worklog::{Fields, WorkLogEntry, word},
};
use tieline_store::{HostStore, Waiter};

use crate::{host::Host, policy::Supervision, supervisors::SupervisorPrograms};

/// Names the log's database, for `host-task` and for tieline alike.
pub const DATABASE_VARIABLE: &str = "HOST_TASK_DB";
/// How many entries are read at once.
pub(crate) const PAGE_ENTRIES: usize = 100;
/// Linux takes no argument over 128 KiB.
const ARGUMENT_BYTES: usize = 120_000;

/// The log's own words for what it will never take, however often it is asked.
pub(crate) mod refusal {
    pub const UNKNOWN_TASK: &str = "unknown task";
    pub const NOT_A_QUESTION: &str = "not a question event";
    pub const ANSWERED: &str = "question already answered";
    pub const NOT_CURRENT: &str = "question is no longer current";
}

#[derive(Clone, Debug, Subcommand)]
pub enum WorkLogCommand {
    /// Make a task, and print it
    Create {
        title: String,
        #[arg(long)]
        project: Option<String>,
        #[arg(long)]
        repo: Option<String>,
        #[arg(long)]
        worker: Option<String>,
        /// P0 to P3 [default: P2]
        #[arg(long)]
        priority: Option<String>,
    },
    /// Print a task
    Show { task: TaskId },
    /// Print every task
    List,
    /// Change a task's fields. status=completed needs evidence=…, and status=failed takes reason=…
    Set {
        task: TaskId,
        #[arg(required = true, value_name = "KEY=VALUE")]
        fields: Vec<String>,
    },
    /// Add an event, and print its id
    Emit(EmitArguments),
    /// Store the answer to a task's current question
    Answer {
        id: QuestionId,
        #[arg(long, allow_hyphen_values = true)]
        text: String,
    },
    /// Print the events after one, oldest first
    Events {
        #[arg(long, value_name = "ID", default_value_t = 0)]
        since: i64,
        /// From 1 to 1000
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Note that the user was shown an event, once for each channel
    Delivered {
        id: i64,
        #[arg(long, default_value = "dots")]
        channel: String,
        /// Who showed it, and when
        #[arg(long = "ref", value_name = "TEXT", default_value = "", allow_hyphen_values = true)]
        reference: String,
    },
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct EmitArguments {
    /// Such as question_required or primary_handoff
    #[arg(long)]
    pub kind: String,
    #[arg(long, allow_hyphen_values = true)]
    pub text: String,
    #[arg(long)]
    pub task: Option<TaskId>,
    /// A second event with the same key is not added
    #[arg(long, value_name = "KEY")]
    pub dedupe: Option<String>,
    /// For a question at a prompt: the tmux or Herdr pane that the answer is typed into
    #[arg(long, value_name = "ID", requires = "task")]
    pub pane: Option<String>,
    /// With --pane: the worker's name there [default: the task's id, as in t-012]
    #[arg(long, value_name = "NAME", requires = "pane")]
    pub agent: Option<String>,
    #[arg(skip)]
    pub seq: Option<u64>,
}

impl WorkLogCommand {
    /// Builds the arguments for `host-task`. Options are joined to their values, so that no text can be taken for an
    /// option.
    fn arguments(&self) -> Vec<String> {
        let line = |words: &[&str], options: &[(&str, Option<String>)]| {
            let options = options.iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
            words
                .iter()
                .map(|word| word.to_string())
                .chain(options)
                .map(|word| word.replace('\0', "\u{fffd}"))
                .collect()
        };
        match self.clone() {
            Self::Create { title, project, repo, worker, priority } => line(
                &["create", &title],
                &[("project", project), ("repo", repo), ("worker", worker), ("priority", priority)],
            ),
            Self::Show { task } => line(&["show", &task.to_string()], &[]),
            Self::List => line(&["list"], &[]),
            Self::Set { task, fields } => [line(&["set", &task.to_string()], &[]), fields].concat(),
            Self::Emit(EmitArguments { kind, text, task, dedupe, .. }) => line(
                &["emit"],
                &[
                    ("kind", Some(kind)),
                    ("text", Some(text)),
                    ("task", task.map(|task| task.to_string())),
                    ("dedupe", dedupe),
                ],
            ),
            Self::Answer { id, text } => line(&["answer", &id.to_string()], &[("text", Some(text))]),
            Self::Events { since, limit } => {
                line(&["events"], &[("since", Some(since.to_string())), ("limit", Some(limit.to_string()))])
            }
            Self::Delivered { id, channel, reference } => {
                line(&["delivered", &id.to_string()], &[("channel", Some(channel)), ("ref", Some(reference))])
            }
        }
    }
}

#[derive(Clone)]
pub struct WorkLog(WorkLogBackend);

#[derive(Clone)]
enum WorkLogBackend {
    Tieline(HostStore),
    Program(Box<SupervisorPrograms>),
}

impl WorkLog {
    /// Opens tieline's own log, which is in `database`, or with `None` in the host store.
    pub async fn own(host: &Host, database: Option<&Path>) -> Result<Self> {
        let Some(path) = database else { return Ok(Self(WorkLogBackend::Tieline(host.store.clone()))) };
        let store = HostStore::open(path).await.with_context(|| {
            format!("{}, which {DATABASE_VARIABLE} names, is not a work log that tieline can open", path.display())
        })?;
        Ok(Self(WorkLogBackend::Tieline(store)))
    }

    pub async fn of(host: &Host, settings: &Supervision) -> Result<Self> {
        match settings.host_task {
            Some(_) => Ok(Self(WorkLogBackend::Program(SupervisorPrograms::new(host, settings).into()))),
            None => Self::own(host, settings.env.get(DATABASE_VARIABLE).map(Path::new)).await,
        }
    }

    /// Returns whether these settings name the log that is in the host store, and takes its ids from there.
    pub(crate) fn is_in_host_store(settings: &Supervision) -> bool {
        settings.host_task.is_none() && !settings.env.contains_key(DATABASE_VARIABLE)
    }

    /// Watches for new entries. Returns `None` for another program's log, which has to be polled.
    pub(crate) fn watch(&self) -> Result<Option<Waiter>> {
        Ok(match &self.0 {
            WorkLogBackend::Tieline(store) => Some(store.watch_log()?),
            WorkLogBackend::Program(_) => None,
        })
    }

    /// Refuses a text that is too long for this log.
    pub(crate) fn require_fits(&self, text: &str) -> Result<()> {
        if matches!(self.0, WorkLogBackend::Program(_)) && text.len() > ARGUMENT_BYTES {
            bail!(
                Refusal::invalid(format!("host-task takes at most {ARGUMENT_BYTES} bytes of text"))
                    .with_advice("shorten it")
            );
        }
        Ok(())
    }

    /// Runs a command, and returns what it prints. What the log will never take is a [`Refusal`], and any other error
    /// may be temporary.
    pub async fn run(&self, command: WorkLogCommand) -> Result<Value> {
        let programs = match &self.0 {
            WorkLogBackend::Tieline(store) => return own::run(store, command).await,
            WorkLogBackend::Program(programs) => programs,
        };
        let arguments = command.arguments();
        for argument in &arguments {
            self.require_fits(argument)?;
        }
        let printed = programs.host_task(&arguments).await.map_err(|error| {
            let message = error.to_string();
            let permanent = [refusal::UNKNOWN_TASK, refusal::NOT_A_QUESTION, refusal::ANSWERED, refusal::NOT_CURRENT];
            if permanent.iter().any(|words| message.contains(words)) {
                anyhow!(Refusal::conflict(message))
            } else {
                error
            }
        })?;
        serde_json::from_str(text::without_bom(&printed)).map_err(|_| unexpected_output(&printed))
    }

    /// Reads up to [`PAGE_ENTRIES`] entries, oldest first. An entry that cannot be parsed gets the kind `unreadable`,
    /// so that it does not hold up the entries after it.
    pub async fn after(&self, since: i64) -> Result<Vec<WorkLogEntry>> {
        let page = self.run(WorkLogCommand::Events { since, limit: PAGE_ENTRIES }).await?;
        let read = |raw: &Value| {
            let id = raw["id"].as_i64()?;
            let at = raw["at"].as_f64().unwrap_or_default();
            let unreadable =
                || WorkLogEntry { id, at, kind: "unreadable".into(), task: None, data: raw.clone(), dedupe: None };
            Some(WorkLogEntry::deserialize(raw).unwrap_or_else(|_| unreadable()))
        };
        let entries: Option<Vec<_>> = page["events"].as_array().and_then(|events| events.iter().map(read).collect());
        let is_in_order = |entries: &Vec<WorkLogEntry>| {
            [since].into_iter().chain(entries.iter().map(|entry| entry.id)).is_sorted_by(|a, b| a < b)
        };
        entries.filter(is_in_order).ok_or_else(|| unexpected_output(&page.to_string()))
    }

    /// Finds the first entry after `since` that `is_wanted` picks.
    pub(crate) async fn find(
        &self,
        mut since: i64,
        is_wanted: impl Fn(&WorkLogEntry) -> bool,
    ) -> Result<Option<WorkLogEntry>> {
        loop {
            let page = self.after(since).await?;
            match (page.iter().find(|entry| is_wanted(entry)), page.last()) {
                (None, Some(last)) => since = last.id,
                (found, _) => return Ok(found.cloned()),
            }
        }
    }

    /// Returns a task's fields, or `None` if the log has no such task.
    pub(crate) async fn show(&self, task: TaskId) -> Result<Option<Fields>> {
        match self.run(WorkLogCommand::Show { task }).await {
            Err(error) if error.is::<Refusal>() => Ok(None),
            printed => Ok(Some(parse_task(&printed?)?.1)),
        }
    }

    /// Lists the tasks whose ids tieline can name.
    pub(crate) async fn list(&self) -> Result<Vec<(TaskId, Fields)>> {
        let printed = self.run(WorkLogCommand::List).await?;
        Ok(printed
            .as_array()
            .ok_or_else(|| unexpected_output(&printed.to_string()))?
            .iter()
            .flat_map(parse_task)
            .collect())
    }

    /// Runs a command that adds an entry. Returns the entry's id, or `None` if the log already had its key.
    pub(crate) async fn add(&self, command: WorkLogCommand) -> Result<Option<i64>> {
        let printed = self.run(command).await?;
        ensure!(
            printed.get("event").is_some_and(|id| id.is_null() || id.is_i64()),
            unexpected_output(&printed.to_string())
        );
        Ok(printed["event"].as_i64())
    }
}

pub(crate) fn parse_task(printed: &Value) -> Result<(TaskId, Fields)> {
    let id = word(printed.get("task_id")).and_then(|id| id.parse().ok());
    id.zip(printed.as_object().cloned()).ok_or_else(|| unexpected_output(&printed.to_string()))
}

fn unexpected_output(printed: &str) -> anyhow::Error {
    anyhow!(
        "host-task printed {}, which is not the JSON that it should; check that it is the right program",
        text::quote(printed)
    )
}
