//! A scratch machine: a folder, a home in it, and the real `tieline` run there with an emptied environment.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use sqlx::ConnectOptions;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::{App, Repo, program, within};

pub struct Site {
    folder: TempDir,
    pub home: PathBuf,
    pub env: Vec<(&'static str, OsString)>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let feed = async move { drop(stdin.write_all(input).await) };
        let ((), output) =
            within(&format!("{command:?}"), async { tokio::join!(feed, child.wait_with_output()) }).await;
        let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Default for Site {
    fn default() -> Self {
        Self::in_folder(&std::env::temp_dir())
    }
}

impl Site {
    /// A site whose hub has a PostgreSQL database of its own.
    pub async fn on_postgres() -> Self {
        let mut site = Self::default();
        site.env.push(("TIELINE_DATABASE_URL", crate::postgres().await.into()));
        site
    }

    pub fn in_folder(parent: &Path) -> Self {
        // With a space, so that every test is also a test of paths that have one.
        let folder = TempDir::with_prefix_in("tie line ", parent.canonicalize().unwrap()).unwrap();
        let home = folder.path().join("home");
        let env = vec![
            ("PATH", std::env::var_os("PATH").unwrap()),
            ("HOME", folder.path().into()),
            ("TIELINE_HOME", home.clone().into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("SITE", folder.path().into()),
        ];
        Self { folder, home, env }
    }

    /// A path in the site's folder, which workers and checks know as `$SITE`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_of(program("tieline"), arguments)
    }

    pub fn command_of(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args(arguments)
            .env_clear()
            .envs(self.env.iter().cloned())
            .current_dir(self.folder.path())
            .kill_on_drop(true);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments), b"").await
    }

    /// The standard output of a command that must succeed.
    pub async fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments).await;
        assert_eq!(ran.code, 0, "tieline {arguments:?}: {ran:#?}");
        ran.stdout
    }

    /// The standard error of a command that must be refused.
    pub async fn refused(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments).await;
        assert!(ran.code != 0 && ran.stdout.is_empty(), "tieline {arguments:?}: {ran:#?}");
        ran.stderr
    }

    /// Adds the scripted worker, with its own flags.
    pub async fn add_worker(&self, flags: &[&str]) {
        let worker = program("scripted-worker");
        self.ok(&[&["agent", "worker", "add", "scripted", "--", worker.to_str().unwrap()], flags].concat()).await;
    }

    /// A repository named `app`, allowed with these rules and worked on by the scripted worker.
    pub async fn repo(&self, rules: &[&str]) -> Repo {
        let repo = Repo::new(&self.path("app"));
        self.add_worker(&[]).await;
        self.ok(&[&["agent", "allow", repo.arg()], rules].concat()).await;
        repo
    }

    /// Starts a command that keeps running.
    pub fn spawn(&self, arguments: &[&str]) -> Server {
        Server::spawn(&mut self.command(arguments))
    }

    /// Starts `up` or `serve`, and waits until it is ready.
    pub async fn start(&self, arguments: &[&str]) -> Server {
        self.spawn(&[arguments, &["--json"]].concat()).ready().await
    }

    pub async fn up(&self) -> Server {
        self.start(&["up", "--port", "0"]).await
    }

    pub fn token(&self, file: &str) -> String {
        std::fs::read_to_string(self.home.join(file)).unwrap().trim().into()
    }

    /// A chat app with the home's app token.
    pub fn app(&self, server: &Server) -> App {
        App::new(&server.url, &self.token("app.token"))
    }

    /// Writes a bash script named `name` in `bin`, which is first on the site's PATH from then on, as is `tieline`.
    pub async fn script(&mut self, name: &str, body: &str) {
        let (bin, path) = (self.path("bin"), &mut self.env.iter_mut().find(|(name, _)| *name == "PATH").unwrap().1);
        if std::fs::create_dir(&bin).is_ok() {
            std::os::unix::fs::symlink(program("tieline"), bin.join("tieline")).unwrap();
            *path = format!("{}:{}", bin.display(), path.display()).into();
        }
        // By another process: one that this forks meanwhile would hold the file open, and it could then not be run.
        let write = ["-c", "cat > \"$0.new\" && chmod +x \"$0.new\" && mv \"$0.new\" \"$0\"", &format!("bin/{name}")];
        Ran::of(&mut self.command_of("sh", &write), format!("#!/usr/bin/env bash\n{body}\n").as_bytes()).await;
    }

    /// What a command that must succeed prints, as JSON.
    pub async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(arguments).await).unwrap()
    }

    /// A file of the site's, or nothing if it is not there.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Runs a statement on the hub's SQLite file.
    pub async fn sql(&self, statement: &'static str) {
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(self.home.join("data/hub.db"));
        sqlx::query(statement).execute(&mut options.connect().await.unwrap()).await.unwrap();
    }

    /// A named pipe, at which a worker and a test can wait for each other.
    pub async fn pipe(&self, name: &str) {
        assert_eq!(Ran::of(&mut self.command_of("mkfifo", &[name]), b"").await.code, 0);
    }

    /// Waits until something is written to a pipe.
    pub async fn hear(&self, pipe: &str) -> String {
        Ran::of(&mut self.command_of("cat", &[pipe]), b"").await.stdout.trim().into()
    }

    /// Waits until something reads from a pipe, and lets it go on.
    pub async fn release(&self, pipe: &str) {
        Ran::of(&mut self.command_of("tee", &[pipe]), b"go").await;
    }

    /// What the scripted worker of a task was sent, in order: `new`, `load`, `mode ID` and each prompt.
    pub fn worker_log(&self, task: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.path(&format!("{task}.log"))).unwrap_or_default();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A running command. It is killed when dropped.
pub struct Server {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// The hub's address, once [`Self::ready`] has read it.
    pub url: String,
    pub announced: Value,
}

impl Server {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines, url: String::new(), announced: Value::Null }
    }

    pub async fn ready(mut self) -> Self {
        self.announced = serde_json::from_str(&self.line().await).unwrap();
        self.url = self.announced["url"].as_str().unwrap().into();
        self
    }

    pub fn port(&self) -> &str {
        self.url.rsplit(':').next().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub async fn line(&mut self) -> String {
        within("a line of output", self.lines.next_line()).await.unwrap().expect("the command ended")
    }

    /// Reads up to the first line that contains `part`, and returns all that was read.
    pub async fn until(&mut self, part: &str) -> String {
        let mut read = String::new();
        while !read.contains(part) {
            read += &(self.line().await + "\n");
        }
        read
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        within("the command to end", self.child.wait()).await.unwrap().code()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// SIGKILL, as a crash or a power cut would.
    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    /// SIGTERM, after which it must exit with 0.
    pub async fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0));
    }
}
