//! A scratch machine: a folder, a home in it, and the real `tieline` run there with an emptied environment.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::Value;
use sqlx::{AnyConnection, Connection};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{App, Balancer, Repo, Server, program, within};

const BACKEND: &str = "TIELINE_SANDBOX";
const DATABASE: &str = "TIELINE_DATABASE_URL";

pub struct Site {
    folder: TempDir,
    pub home: PathBuf,
    pub env: Vec<(&'static str, OsString)>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub async fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let feed = async move { drop(stdin.write_all(input).await) };
        let ((), output) =
            within(&format!("{command:?}"), async { tokio::join!(feed, child.wait_with_output()) }).await;
        let output = output.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

/// With this set, a site's hub is on PostgreSQL, and runs as two replicas behind HAProxy.
fn has_replicas() -> bool {
    std::env::var_os("TIELINE_TEST_REPLICAS").is_some()
}

impl Default for Site {
    fn default() -> Self {
        let mut site = Self::on_sqlite();
        if has_replicas() {
            let making = std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(crate::postgres()));
            site.env.push((DATABASE, making.join().unwrap().into()));
        }
        site
    }
}

impl Site {
    /// A site whose hub has a PostgreSQL database of its own.
    pub async fn on_postgres() -> Self {
        let mut site = Self::on_sqlite();
        site.env.push((DATABASE, crate::postgres().await.into()));
        site
    }

    /// Makes a site for a test that is about the SQLite file.
    pub fn on_sqlite() -> Self {
        Self::in_folder(&std::env::temp_dir())
    }

    pub fn postgres_url(&self) -> Option<&str> {
        self.env.iter().rfind(|(name, _)| *name == DATABASE)?.1.to_str()
    }

    pub fn in_folder(parent: &Path) -> Self {
        // The name has a space, so that every test is also a test of paths with spaces.
        Self::of(TempDir::with_prefix_in("tie line ", parent.canonicalize().unwrap()).unwrap())
    }

    /// Makes a site for someone else's program, which a space may upset.
    pub(crate) fn in_plain_folder() -> Self {
        Self::of(TempDir::new().unwrap())
    }

    fn of(folder: TempDir) -> Self {
        let home = folder.path().join("home");
        let mut env = vec![
            ("PATH", std::env::var_os("PATH").unwrap()),
            ("HOME", folder.path().into()),
            ("TIELINE_HOME", home.clone().into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("SITE", folder.path().into()),
        ];
        env.extend(std::env::var_os(BACKEND).map(|backend| (BACKEND, backend)));
        // Where scripts/test has fetched sandbox-runtime, which each home would otherwise fetch again.
        if let Some(fetched) = std::env::var_os("TIELINE_TEST_ADAPTERS") {
            std::fs::create_dir(&home).unwrap();
            std::os::unix::fs::symlink(fetched, home.join("adapters")).unwrap();
        }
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

    pub async fn run(&self, arguments: &[&str]) -> CommandOutput {
        CommandOutput::of(&mut self.command(arguments), b"").await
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
        self.allow(&repo, rules).await;
        repo
    }

    /// Allows a repository whose sandbox has `$SITE`, through which a test and its task speak. Unless the rules say
    /// otherwise, every prompt is put to the owner.
    pub async fn allow(&self, repo: &Repo, rules: &[&str]) {
        let shared = self.env.iter().rfind(|(name, _)| *name == "SITE").unwrap().1.to_str().unwrap();
        // Preparing for a request that never comes would make the suite take 40% longer.
        if std::env::var_os("TIELINE_TEST_READY").is_none() {
            self.ok(&["agent", "limits", "--ready-folders", "0"]).await;
        }
        let prompts = if rules.contains(&"--prompts") { &[][..] } else { &["--prompts", "all"] };
        self.ok(&[&["agent", "allow", repo.arg(), "--env", "SITE", "--writable", shared], prompts, rules].concat())
            .await;
    }

    /// Starts a command that keeps running.
    pub fn spawn(&self, arguments: &[&str]) -> Server {
        Server::spawn(&mut self.command(arguments))
    }

    /// Starts `up` or `serve`, and waits until it is ready.
    pub async fn start(&self, arguments: &[&str]) -> Server {
        if has_replicas() && self.postgres_url().is_some() {
            return self.start_two(arguments).await;
        }
        self.spawn(&[arguments, &["--json"]].concat()).ready().await
    }

    /// Starts the hub with a second replica beside it, and HAProxy at the address that it was to have.
    pub async fn start_two(&self, arguments: &[&str]) -> Server {
        let option = |name: &str| arguments.iter().position(|argument| *argument == name).map(|at| at + 1);
        let port = option("--port").expect("a port is named");
        let mut own = [arguments, &["--json"]].concat();
        let listen = format!("{}:{}", option("--host").map_or("127.0.0.1", |at| arguments[at]), arguments[port]);
        own[port] = "0";
        let mut first = self.spawn(&own).ready().await;
        let public = option("--public-url").map_or(&[][..], |at| &arguments[at - 1..=at]);
        let second = self.spawn(&[&["serve", "--port", "0", "--json"], public].concat()).ready().await;
        let balancer = Balancer::before(&[&first.url, &second.url], &listen).await;
        first.announced =
            serde_json::from_str(&first.announced.to_string().replace(&first.url, &balancer.url)).unwrap();
        first.url = balancer.url;
        first.companions = vec![balancer.child, second.child];
        first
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
        let bin = self.path("bin");
        let path = &mut self.env.iter_mut().find(|(name, _)| *name == "PATH").unwrap().1;
        if std::fs::create_dir(&bin).is_ok() {
            std::os::unix::fs::symlink(program("tieline"), bin.join("tieline")).unwrap();
            *path = format!("{}:{}", bin.display(), path.display()).into();
        }
        // Another process writes the file. A child that this process forks meanwhile would otherwise hold the file
        // open, and the script could then not be run.
        let write = ["-c", "cat > \"$0.new\" && chmod +x \"$0.new\" && mv \"$0.new\" \"$0\"", &format!("bin/{name}")];
        CommandOutput::of(&mut self.command_of("sh", &write), format!("#!/usr/bin/env bash\n{body}\n").as_bytes())
            .await;
    }

    /// What a command that must succeed prints, as JSON.
    pub async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(arguments).await).unwrap()
    }

    /// A file of the site's, or nothing if it is not there.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Runs a statement on the hub's database.
    pub async fn sql(&self, statement: &'static str) {
        sqlx::any::install_default_drivers();
        let file = format!("sqlite://{}", url::Url::from_file_path(self.home.join("data/hub.db")).unwrap().path());
        let mut connection = AnyConnection::connect(self.postgres_url().unwrap_or(&file)).await.unwrap();
        sqlx::query(statement).execute(&mut connection).await.unwrap();
    }

    /// Whether one of this site's sandboxes has a process that goes by this id there.
    pub fn is_alive_inside(&self, pid: &str) -> bool {
        let mark = format!("SITE={}\0", self.folder.path().display());
        std::fs::read_dir("/proc").unwrap().flatten().any(|process| {
            let read = |name| {
                String::from_utf8_lossy(&std::fs::read(process.path().join(name)).unwrap_or_default()).into_owned()
            };
            let has_the_id =
                |line: &str| line.starts_with("NSpid:") && line.split('\t').skip(2).last() == Some(pid.trim());
            // A zombie has no environment.
            read("status").lines().any(has_the_id) && read("environ").contains(&mark)
        })
    }

    /// A named pipe, at which a worker and a test can wait for each other.
    pub async fn pipe(&self, name: &str) {
        assert_eq!(CommandOutput::of(&mut self.command_of("mkfifo", &[name]), b"").await.code, 0);
    }

    /// Waits until something is written to a pipe.
    pub async fn hear(&self, pipe: &str) -> String {
        CommandOutput::of(&mut self.command_of("cat", &[pipe]), b"").await.stdout.trim().into()
    }

    /// Waits until something reads from a pipe, and lets it go on.
    pub async fn release(&self, pipe: &str) {
        CommandOutput::of(&mut self.command_of("tee", &[pipe]), b"go").await;
    }

    /// What the scripted worker of a task was sent, in order: `new`, `load`, `mode ID` and each prompt.
    pub fn worker_log(&self, task: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.path(&format!("{task}.log"))).unwrap_or_default();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
