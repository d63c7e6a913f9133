//! Runs `host-task`'s commands on a log that is kept in one of tieline's own databases.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tieline_core::{
    Refusal, TaskId, limits, text,
    worklog::{CURRENT_QUESTION, Fields, WorkLogEntry, kind, word},
};
use tieline_store::{
    HostStore,
    host::{Counter, HostTx},
};

use super::{EmitArguments, WorkLogCommand, refusal};

const MOST_EVENTS: usize = 1000;
/// Room for the longest request and the lines that tieline adds to it.
const TEXT_CHARS: usize = 2 * limits::TEXT_CHARS;

pub(super) async fn run(store: &HostStore, command: WorkLogCommand) -> Result<Value> {
    match command {
        WorkLogCommand::Show { task } => Ok(store.log_task(task).await?.ok_or_else(|| unknown_task(task))?.into()),
        WorkLogCommand::List => Ok(json!(store.log_tasks().await?)),
        WorkLogCommand::Events { since, limit } => {
            ensure!((1..=MOST_EVENTS).contains(&limit), Refusal::invalid("--limit is from 1 to 1000"));
            let events = store.log_after(since, limit as i64).await?;
            Ok(json!({ "events": events, "cursor": events.last().map_or(since, |last| last.id) }))
        }
        command => {
            let tx = store.begin().await?;
            let mut writer = WorkLogWriter { tx, now: Timestamp::now().as_microsecond() as f64 / 1e6 };
            let printed = writer.write(command).await?;
            writer.tx.commit().await?;
            Ok(printed)
        }
    }
}

fn unknown_task(task: TaskId) -> Refusal {
    Refusal::not_found(format!("{}: {task}", refusal::UNKNOWN_TASK)).with_command("list the tasks", "tieline task list")
}

struct WorkLogWriter {
    tx: HostTx,
    now: f64,
}

impl WorkLogWriter {
    async fn write(&mut self, command: WorkLogCommand) -> Result<Value> {
        match command {
            WorkLogCommand::Create { title, project, repo, worker, priority } => {
                ensure!(
                    !title.trim().is_empty(),
                    Refusal::invalid("the title is empty").with_advice("say what the task is")
                );
                let priority = priority.unwrap_or("P2".into());
                let given = [
                    ("title", Some(title)),
                    ("project", project),
                    ("repo", repo),
                    ("worker", worker),
                    ("priority", Some(priority)),
                    ("status", Some("requested".into())),
                ];
                let fields = given.into_iter().map(|(name, value)| (name.into(), value.unwrap_or_default().into()));
                let id = TaskId(self.tx.next(Counter::Task).await?);
                let task = self.put(id, fields.collect()).await?;
                self.add(kind::TASK_REQUESTED, Some(id), task.clone(), None).await?;
                Ok(task)
            }
            WorkLogCommand::Set { task, fields } => self.set(task, &fields).await,
            WorkLogCommand::Emit(emit) => self.emit(emit).await,
            WorkLogCommand::Answer { id, text } => {
                let asked = self.tx.log_entry(id.0).await?.filter(|entry| entry.kind == kind::QUESTION);
                let Some((task, asked)) = asked.and_then(|asked| Some((asked.task()?, asked))) else {
                    bail!(Refusal::not_found(refusal::NOT_A_QUESTION));
                };
                let key = format!("answer:{id}");
                ensure!(!self.tx.log_has_key(&key).await?, Refusal::conflict(refusal::ANSWERED));
                let current = word(self.task(task).await?.get(CURRENT_QUESTION));
                ensure!(current == Some(id.to_string()), Refusal::conflict(refusal::NOT_CURRENT));
                let data = json!({ "question_event": id.0, "text": text, "target": asked.get("pane") });
                Ok(json!({ "event": self.add(kind::ANSWER_PENDING, Some(task), data, Some(key)).await? }))
            }
            WorkLogCommand::Delivered { id, channel, reference } => {
                let missing = || {
                    Refusal::not_found(format!("there is no event {id}"))
                        .with_command("list them", "tieline task events")
                };
                let task = self.tx.log_entry(id).await?.ok_or_else(missing)?.task();
                let key = format!("delivered:{channel}:{id}");
                let data = json!({ "event": id, "channel": channel, "ref": reference });
                Ok(json!({ "event": self.add(kind::DELIVERED, task, data, Some(key)).await? }))
            }
            WorkLogCommand::Show { .. } | WorkLogCommand::List | WorkLogCommand::Events { .. } => {
                unreachable!("they only read")
            }
        }
    }

    async fn set(&mut self, id: TaskId, pairs: &[String]) -> Result<Value> {
        let mut changes = Fields::new();
        for pair in pairs {
            let (name, value) = pair
                .split_once('=')
                .filter(|(name, _)| !["", "task_id", "updated"].contains(&name.trim()))
                .ok_or_else(|| {
                    Refusal::invalid(format!("{} sets no field", text::quote(pair)))
                        .with_advice("write it like status=working")
                })?;
            let name = name.trim().to_lowercase();
            let value = if name == "status" { value.trim().to_lowercase() } else { value.into() };
            changes.insert(name, value.into());
        }
        let mut task = self.task(id).await?;
        task.extend(changes.clone());
        let completes = changes.get("status").is_some_and(|status| status == "completed");
        ensure!(
            !completes || word(task.get("evidence")).is_some_and(|evidence| !evidence.trim().is_empty()),
            Refusal::invalid("completed requires evidence").with_advice("add evidence=\"what shows that it is done\"")
        );
        self.add(if completes { kind::TASK_COMPLETED } else { kind::TASK_UPDATED }, Some(id), changes.into(), None)
            .await?;
        self.put(id, task).await
    }

    async fn emit(
        &mut self,
        EmitArguments { kind, text, task, dedupe, pane, agent, seq }: EmitArguments,
    ) -> Result<Value> {
        ensure!(!kind.trim().is_empty(), Refusal::invalid("--kind is empty").with_advice("name the kind of event"));
        ensure!(
            ![kind::TASK_REQUESTED, kind::TASK_COMPLETED].contains(&kind.as_str()),
            Refusal::invalid(format!("{kind} comes from `tieline task create` or `set`, which also change the task"))
        );
        ensure!(
            pane.as_ref().is_none_or(|pane| !pane.trim().is_empty()),
            Refusal::invalid("--pane is empty").with_advice("run this inside the pane, or give its id")
        );
        let Some(id) = task else {
            return Ok(json!({ "event": self.add(&kind, None, json!({ "text": text }), dedupe).await? }));
        };
        let mut task = self.task(id).await?;
        let mut data = json!({ "text": text, "pane": task.get("pane") });
        if let Some(pane) = pane {
            let agent = agent.or(word(task.get("agent"))).unwrap_or(id.to_string().to_lowercase());
            data = json!({ "text": text, "pane": pane, "agent": agent, "seq": seq });
            task.extend([("pane".into(), pane.into()), ("agent".into(), agent.into())]);
        }
        let event = self.add(&kind, Some(id), data, dedupe).await?;
        if event.is_some() && [kind::QUESTION, kind::QUESTION_CLEARED].contains(&kind.as_str()) {
            task.insert(CURRENT_QUESTION.into(), event.filter(|_| kind == kind::QUESTION).into());
            self.put(id, task).await?;
        }
        Ok(json!({ "event": event }))
    }

    async fn task(&mut self, id: TaskId) -> Result<Fields> {
        Ok(self.tx.log_task(id).await?.ok_or_else(|| unknown_task(id))?)
    }

    async fn put(&mut self, id: TaskId, mut task: Fields) -> Result<Value> {
        task.extend([("task_id".into(), id.to_string().into()), ("updated".into(), self.now.into())]);
        self.tx.put_log_task(id, &task).await?;
        Ok(task.into())
    }

    /// Adds an entry, and returns its id. Returns `None` if the log has an entry with that key.
    async fn add(
        &mut self,
        kind: &str,
        task: Option<TaskId>,
        data: Value,
        dedupe: Option<String>,
    ) -> Result<Option<i64>> {
        ensure!(
            data["text"].as_str().is_none_or(|text| text.chars().count() <= TEXT_CHARS),
            Refusal::invalid(format!("the text is over {TEXT_CHARS} characters")).with_advice("shorten it")
        );
        let dedupe = dedupe.filter(|key| !key.is_empty());
        if let Some(key) = &dedupe
            && self.tx.log_has_key(key).await?
        {
            return Ok(None);
        }
        let id = self.tx.next(Counter::Event).await?;
        let task = task.map(|task| task.to_string());
        self.tx.add_to_log(&WorkLogEntry { id, at: self.now, kind: kind.into(), task, data, dedupe }).await?;
        Ok(Some(id))
    }
}
