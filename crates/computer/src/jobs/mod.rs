//! Jobs: commands that belong to the computer, not to the call that started them. Their history is kept in the home.

mod job;
mod log;
mod run;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use self::{log::OutputLog, run::PseudoTerminal};
use crate::{
    files::{self, ConfinedHome},
    process::{ProgramRole, ProgramSpawner, ProgramSpec},
    secrets::{Secrets, redact::StreamRedactor},
    session::DesktopSession,
    workspace,
};

/// The holder of the jobs that a person starts.
pub const PERSON: &str = "person";
pub const MAX_RUNNING: usize = 16;
pub const MAX_KEPT: usize = 64;
pub const OUTPUT_BYTES: usize = 4 << 20;
/// The kernel allows 128 KiB in one argument, and the keeper gets the whole command in one argument.
const MAX_COMMAND_BYTES: usize = 120_000;

/// Describes a job to start. Its JSON is hashed to recognise a retry, so its serialised fields must not change.
#[derive(Default, Serialize)]
pub struct JobSpec {
    /// The program, or a shell line when there are no `args`.
    pub command: String,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub label: Option<String>,
    pub pty: bool,
    pub timeout: Option<Duration>,
    pub request_id: Option<String>,
    /// A file or folder that the job builds under a temporary name. It is removed if the job does not finish.
    #[serde(skip)]
    pub staging: Option<PathBuf>,
    /// `command` is a program even with no `args`.
    #[serde(skip)]
    pub is_program: bool,
    /// Whether the job is the computer's own work. The results of such work stay in the home, so it gets no secrets and
    /// no workspace's variables.
    #[serde(skip)]
    pub is_internal: bool,
    /// The text that a retry has to match, for a job whose command differs each time.
    #[serde(skip)]
    pub identity: Option<String>,
    #[serde(skip)]
    pub awaited: Option<ReadinessSignal>,
}

/// What shows that a job is ready for use.
#[derive(Clone)]
pub enum ReadinessSignal {
    Port(u16),
    /// A window that is not in `before`, from a process that has `mark` in its environment.
    Window {
        mark: String,
        before: Vec<String>,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Exited,
    Failed,
    TimedOut,
    Cancelled,
    /// The computer stopped while the job was running.
    Interrupted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: String,
    pub pid: Option<u32>,
    pub label: String,
    pub command: String,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    pub holder: String,
    pub state: JobState,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// When the job started, in milliseconds since 1970.
    pub started_at: i64,
    pub finished_at: Option<i64>,
    pub error: Option<String>,
    pub output_bytes: u64,
    pub truncated: bool,
    pub pty: bool,
    pub request_id: Option<String>,
    pub fingerprint: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    staging: Option<PathBuf>,
    #[serde(skip)]
    pub awaited: Option<ReadinessSignal>,
}

struct JobOutput {
    /// Both streams, interleaved in order. Once no process of the job is left, this log is only on disk.
    all: Option<OutputLog>,
    /// The ends of standard output and standard error.
    streams: [OutputLog; 2],
    /// Output is redacted before it is kept, so no secret is in the history or can be read in pieces.
    redacting: [StreamRedactor; 2],
}

pub struct Job {
    record: watch::Sender<JobRecord>,
    output: Mutex<JobOutput>,
    /// The path of the job's stored record, relative to the home.
    file: PathBuf,
    context: Arc<JobContext>,
    input: mpsc::Sender<run::JobInput>,
    cancel: CancellationToken,
    /// This token is cancelled once every process that the job started has ended.
    gone: CancellationToken,
}

struct JobContext {
    /// A job could replace its history files with symlinks, so they are reached only through the confined home.
    home: Arc<ConfinedHome>,
    secrets: Arc<Secrets>,
    /// Wakes viewers at every change to any job. The value is how many times a job has been shown in the viewer, and
    /// the id of the job that was shown last.
    changes: watch::Sender<(u64, String)>,
}

pub struct Jobs {
    /// The jobs, oldest first.
    all: Mutex<Vec<Arc<Job>>>,
    folder: PathBuf,
    context: Arc<JobContext>,
    pub spawner: ProgramSpawner,
    session: Arc<DesktopSession>,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Removes the dynamic loader's variables from `variables`, and wraps the command in `env` to set them for the program
/// alone. Otherwise they would load a job's libraries into its keeper, before the keeper has confined itself.
fn move_loader_variables_to_command(variables: &mut BTreeMap<String, String>, words: Vec<String>) -> Vec<String> {
    let for_loader = variables.extract_if(.., |name, _| name.starts_with("LD_") || name == "GCONV_PATH");
    let settings: Vec<_> = for_loader.map(|(name, value)| format!("{name}={value}")).collect();
    if settings.is_empty() { words } else { [vec!["/usr/bin/env".into()], settings, words].concat() }
}

impl Jobs {
    pub fn open(
        home: Arc<ConfinedHome>,
        spawner: ProgramSpawner,
        session: Arc<DesktopSession>,
        secrets: Arc<Secrets>,
    ) -> Result<Self> {
        let folder = Path::new(files::STATE_FOLDER).join("jobs");
        home.create_parents(&folder.join("job"))
            .with_context(|| format!("cannot write in the home {}", home.path.display()))?;
        let names = home.names(&folder);
        let context = Arc::new(JobContext { home, secrets, changes: watch::Sender::default() });
        let mut all = Vec::new();
        for file in names.iter().filter(|name| name.ends_with(".json")).map(|name| folder.join(name)) {
            let Some(record) = context.home.read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok())
            else {
                continue;
            };
            let (job, _) = Job::new(record, file, context.clone(), None);
            job.finish(JobState::Interrupted, None);
            job.gone.cancel();
            all.push(job);
        }
        all.sort_by_key(|job| job.record.borrow().started_at);
        Ok(Self { all: Mutex::new(all), folder, context, spawner, session })
    }

    fn all(&self) -> MutexGuard<'_, Vec<Arc<Job>>> {
        self.all.lock().expect("no panic under the lock")
    }

    /// Returns the jobs' records, newest first.
    pub fn list(&self) -> Vec<JobRecord> {
        self.all().iter().rev().map(|job| job.record()).collect()
    }

    pub fn get(&self, id: &str) -> Result<Arc<Job>> {
        let job = self.all().iter().find(|job| job.record.borrow().id == id).cloned();
        job.with_context(|| format!("there is no job {id:?}; the action `list` shows the newest {MAX_KEPT}"))
    }

    pub fn watch(&self) -> watch::Receiver<(u64, String)> {
        self.context.changes.subscribe()
    }

    /// Brings a job forward in the viewer.
    pub fn show(&self, job: &Job) {
        self.context.changes.send_modify(|shown| *shown = (shown.0 + 1, job.record.borrow().id.clone()));
    }

    pub fn start(&self, start: JobSpec, holder: &str) -> Result<Arc<Job>> {
        let identity = start.identity.clone().map_or_else(|| serde_json::to_string(&start), Ok)?;
        let fingerprint = hex::encode(Sha256::digest(identity));
        let JobSpec {
            command,
            args,
            cwd,
            env,
            label,
            pty,
            timeout,
            request_id,
            staging,
            is_program,
            is_internal,
            awaited,
            ..
        } = start;
        ensure!(!command.trim().is_empty(), "`command` is empty");
        ensure!(
            serde_json::json!([command, args]).to_string().len() <= MAX_COMMAND_BYTES,
            "the command is over 120 KB; put it in a file"
        );
        ensure!(
            env.keys().all(|name| !name.is_empty() && !name.contains(['=', '\0'])),
            "a name in `env` is empty or has = in it"
        );
        ensure!(request_id.as_ref().is_none_or(|id| id.len() <= 128), "`request_id` is over 128 bytes");
        let cwd = self.context.home.path.join(cwd.unwrap_or_default());
        ensure!(cwd.is_dir(), "the working folder {} does not exist", cwd.display());

        let mut all = self.all();
        let is_retried = |job: &&Arc<Job>| {
            request_id.is_some() && job.record.borrow().request_id == request_id && job.record.borrow().holder == holder
        };
        match all.iter().find(is_retried) {
            Some(job) if job.record.borrow().fingerprint == fingerprint => return Ok(job.clone()),
            Some(_) => bail!("that `request_id` was used for another command, so nothing was started; use a new one"),
            None => {}
        }
        let running = all.iter().filter(|job| job.record.borrow().state == JobState::Running).count();
        ensure!(
            running < MAX_RUNNING,
            "{MAX_RUNNING} jobs are running, which is the limit; wait for one or cancel one"
        );
        while all.len() >= MAX_KEPT {
            let oldest = all.iter().position(|job| job.gone.is_cancelled());
            let oldest =
                all.remove(oldest.with_context(|| format!("all {MAX_KEPT} jobs still have processes; cancel some"))?);
            for extension in ["json", "log"] {
                let _ = self.context.home.remove(&oldest.file.with_extension(extension));
            }
        }

        let terminal = pty.then(PseudoTerminal::open).transpose()?;
        let given: Vec<_> = std::iter::once(&command).chain(&args).cloned().collect();
        let label = label.unwrap_or_else(|| given.join(" ")).trim().chars().take(120).collect();
        let words =
            if args.is_empty() && !is_program { vec!["bash".into(), "-c".into(), command.clone()] } else { given };
        let mut variables = BTreeMap::new();
        if !is_internal {
            variables = workspace::prepared::environment(&self.context.home, &cwd)?;
            variables.extend(self.context.secrets.variables());
        }
        if !is_internal || holder == PERSON {
            self.session.add_commands(&mut variables);
        }
        variables.extend(env);
        let spec = ProgramSpec {
            command: move_loader_variables_to_command(&mut variables, words),
            terminal: terminal.as_ref().map(|terminal| terminal.path.clone()),
            role: ProgramRole::Job,
        };
        let child = self.spawner.spawn(&spec, |command| {
            self.session.prepare(command);
            command.current_dir(&cwd).envs(pty.then_some(("TERM", "xterm-256color"))).envs(&variables);
            command.envs(staging.as_ref().map(|path| (files::STAGING_VARIABLE, path)));
        })?;
        let id = format!("j{:010x}", rand::random::<u64>() >> 24);
        let file = self.folder.join(format!("{id}.json"));
        let record = JobRecord {
            id,
            pid: None,
            label,
            command,
            args,
            cwd,
            holder: holder.into(),
            state: JobState::Running,
            exit_code: None,
            signal: None,
            started_at: now(),
            finished_at: None,
            error: None,
            output_bytes: 0,
            truncated: false,
            pty,
            request_id,
            fingerprint,
            staging,
            awaited,
        };
        let (job, inputs) = Job::new(record, file, self.context.clone(), Some(OutputLog::new(OUTPUT_BYTES)));
        job.save();
        all.push(job.clone());
        job.notify_viewers();

        let running = job.clone();
        tokio::spawn(async move {
            let _gone = running.gone.drop_guard_ref();
            if run::run(running.clone(), child, terminal, timeout, inputs).await.is_err() {
                running.finish(JobState::Failed, None);
            }
            if running.save() {
                running.output().all = None;
            }
        });
        Ok(job)
    }

    /// Describes a job that runs one of this program's own subcommands, for long work on the home.
    pub fn internal_job(&self, subcommand: &str, work: &impl Serialize, label: String) -> Result<JobSpec> {
        let args = vec![subcommand.into(), self.context.home.path.display().to_string(), serde_json::to_string(work)?];
        let command = self.spawner.program.display().to_string();
        Ok(JobSpec { command, args, label: Some(label), is_internal: true, ..JobSpec::default() })
    }

    pub async fn cancel_all_but(&self, spared: &Arc<Job>) {
        let others: Vec<_> = self.all().iter().filter(|job| !Arc::ptr_eq(job, spared)).cloned().collect();
        futures::future::join_all(others.iter().map(|job| job.cancel())).await;
    }

    pub fn interrupt_all(&self) {
        for job in self.all().iter() {
            job.finish(JobState::Interrupted, None);
            job.cancel.cancel();
        }
    }
}
