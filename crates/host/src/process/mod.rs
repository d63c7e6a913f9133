//! Starting programs so that none outlives its handle or the host. Each runs under a [`keeper`], unless it
//! only reads and is over in a moment.

pub mod attached;
pub mod keeper;
pub mod series;
mod shell;

use std::{
    any::Any,
    collections::{BTreeMap, VecDeque},
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    task::JoinHandle,
};
use tokio_util::task::TaskTracker;

pub(crate) use self::{
    attached::AttachedCommand,
    keeper::StdinSource,
    series::CommandSeries,
    shell::{ClippedOutput, ShellExit, ShellResult},
};
use crate::layout::Layout;

/// The hidden subcommand of the `tieline` program that calls [`keeper::keep`].
pub const KEEPER_COMMAND: &str = "keep";

#[derive(Clone)]
pub(crate) struct Spawner {
    /// The `tieline` program.
    pub program: PathBuf,
    lock: PathBuf,
    started: TaskTracker,
    sandbox: Option<Sandbox>,
    may_finish: bool,
}

/// How to start a program in a sandbox.
#[derive(Clone)]
pub(crate) struct Sandbox {
    /// What goes before the program's own command line.
    pub line: Vec<OsString>,
    pub is_bubblewrap: bool,
    /// The program's whole environment.
    pub variables: BTreeMap<OsString, OsString>,
    /// What has to live for as long as the program does, such as its proxy.
    pub _held: Vec<Arc<dyn Any + Send + Sync>>,
}

/// A running program. Dropping `stdin` ends its whole tree.
pub(crate) struct Process {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
    /// The exit code, once the whole tree is gone.
    pub exit: JoinHandle<Option<i32>>,
}

pub(crate) struct ProcessOutput {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    /// Whether the program was stopped for writing more than was wanted.
    pub overflowed: bool,
    pub stderr: String,
}

/// Returns a command for a program that must not outlive this process, such as a tunnel. The program ends when its
/// piped standard input closes, all of its output is on standard output, and `lock` is held while anything of it lives.
pub fn command_under_keeper(program: &Path, lock: PathBuf) -> Result<Command> {
    Ok(Spawner::with_lock(lock)?.command(program, Path::new("/"), StdinSource::Nothing, true))
}

impl Spawner {
    pub fn new(layout: &Layout) -> Result<Self> {
        Self::with_lock(layout.run_file("children.lock"))
    }

    /// Makes a spawner with its own lock file. The programs of spawners with different locks are not one another's
    /// leftovers.
    pub fn with_lock(lock: PathBuf) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find the tieline program itself")?;
        Ok(Self { program, lock, started: TaskTracker::new(), sandbox: None, may_finish: false })
    }

    /// Returns a spawner whose programs can be waited for apart from all others.
    pub fn with_own_tracker(&self) -> Self {
        Self { started: TaskTracker::new(), ..self.clone() }
    }

    /// Returns a spawner whose commands run in a sandbox, if there is one.
    pub fn within(&self, sandbox: Option<Sandbox>) -> Self {
        Self { sandbox, ..self.clone() }
    }

    pub fn has_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    /// Returns a spawner for programs that take a moment and must not be cut off, also when the host is killed.
    pub fn with_grace_period(&self) -> Self {
        Self { may_finish: true, ..self.clone() }
    }

    /// Waits until everything that this spawner started is gone.
    pub async fn wait_for_children(&self) {
        self.started.close();
        self.started.wait().await;
    }

    /// Counts the programs of another spawner among this one's.
    pub fn adopt_children_of(&self, other: &Self) {
        let other = other.clone();
        self.started.spawn(async move { other.wait_for_children().await });
    }

    /// Waits until everything that an earlier host started is gone.
    pub async fn wait_for_leftovers(&self) -> Result<()> {
        Ok(crate::layout::lock(self.lock.clone()).await.map(drop)?)
    }

    /// Returns a command for `program`, to which the caller adds arguments.
    pub fn command(
        &self,
        program: impl AsRef<OsStr>,
        folder: &Path,
        input: StdinSource,
        merge_output: bool,
    ) -> Command {
        let is_bubblewrap = self.sandbox.as_ref().is_some_and(|sandbox| sandbox.is_bubblewrap);
        let config = keeper::KeeperConfig {
            lock: self.lock.clone(),
            input,
            merge_output,
            is_bubblewrap,
            may_finish: self.may_finish,
        };
        let mut command = Command::new(&self.program);
        command.arg(KEEPER_COMMAND).arg(serde_json::json!(config).to_string()).arg("--");
        if let Some(Sandbox { line, variables, .. }) = &self.sandbox {
            command.args(line).env_clear().envs(variables);
        }
        command.arg(program).current_dir(folder);
        remove_private_variables(&mut command);
        command
    }

    /// Returns a command for a program that starts no other, changes nothing and ends by itself within a moment. A keeper
    /// would take longer than the program does. In a sandbox it has one all the same.
    pub fn quick_command(&self, program: &str, folder: &Path) -> Command {
        if self.sandbox.is_some() {
            return self.command(program, folder, StdinSource::Nothing, false);
        }
        let mut command = Command::new(program);
        crate::os::in_own_group(command.current_dir(folder).as_std_mut());
        remove_private_variables(&mut command);
        command
    }

    pub async fn spawn(&self, mut command: Command) -> Result<Process> {
        let started = self.started.clone();
        let sandbox = self.sandbox.clone();
        // Starting a program blocks until it runs, which on a busy machine would hold up every call on this thread.
        let starting = self.started.spawn_blocking(move || {
            let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
            let folder = command.as_std().get_current_dir().unwrap_or(Path::new("."));
            let mut child = child.with_context(|| format!("cannot start a program in {}", folder.display()))?;
            if let Some(pid) = child.id() {
                crate::os::lower_priority(pid);
            }
            Ok(Process {
                stdin: child.stdin.take().expect("piped"),
                stdout: child.stdout.take().expect("piped"),
                stderr: child.stderr.take().expect("piped"),
                exit: started.spawn(async move {
                    let _held = sandbox;
                    child.wait().await.ok()?.code()
                }),
            })
        });
        starting.await?
    }

    /// Runs a command to its end, or until it has written more than `limit` bytes.
    pub async fn output(&self, command: Command, limit: usize) -> Result<ProcessOutput> {
        let mut stdout = Vec::new();
        // The future is boxed, since every future that runs git would otherwise contain it, and a debug build would
        // keep its copies on the stack.
        let ended = Box::pin(self.output_into(command, &mut stdout, limit as u64)).await?;
        Ok(ProcessOutput { stdout, ..ended })
    }

    /// Runs a command as [`Self::output`] does, with its standard output going to `sink`.
    pub async fn output_into(
        &self,
        command: Command,
        sink: &mut (impl AsyncWrite + Unpin),
        limit: u64,
    ) -> Result<ProcessOutput> {
        let Process { stdin, stdout, stderr, exit } = self.spawn(command).await?;
        let copy = async {
            let written = tokio::io::copy(&mut stdout.take(limit + 1), sink).await?;
            std::io::Result::Ok((written <= limit).then_some(stdin))
        };
        let (open_stdin, stderr) = tokio::join!(copy, read_last_lines(stderr));
        let open_stdin = open_stdin?;
        Ok(ProcessOutput { code: exit.await?, stdout: Vec::new(), overflowed: open_stdin.is_none(), stderr })
    }
}

/// Our own settings would hand a worker the database or a token; git's would point it at another repository.
fn remove_private_variables(command: &mut Command) {
    let private = ["TIELINE_", "DOTLINE_", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];
    for (name, value) in std::env::vars_os() {
        let is_our_tuning = name == crate::os::ALLOCATOR_TUNING.0 && value == crate::os::ALLOCATOR_TUNING.1;
        if is_our_tuning || private.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
}

/// The end of a stream, in constant memory.
pub(crate) struct TailBuffer {
    bytes: VecDeque<u8>,
    capacity: usize,
}

impl TailBuffer {
    pub fn new(capacity: usize) -> Self {
        Self { bytes: VecDeque::new(), capacity }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.bytes.extend(chunk);
        self.bytes.drain(..self.bytes.len().saturating_sub(self.capacity));
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes.into()
    }
}

/// Reads a stream to its end, and returns its last lines as plain text.
pub(crate) async fn read_last_lines(mut stream: impl AsyncRead + Unpin) -> String {
    let mut tail = TailBuffer::new(2000);
    let mut buffer = vec![0; 8192];
    while let Ok(count @ 1..) = stream.read(&mut buffer).await {
        tail.push(&buffer[..count]);
    }
    tieline_core::text::plain(&String::from_utf8_lossy(&tail.into_bytes())).trim().into()
}
