//! PostgreSQL: databases on the server that `scripts/test` starts, and servers of a test's own for it to crash.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, getuid, kill_process};
use sqlx::{Connection, Executor, PgConnection};
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// The address of a new, empty database.
pub async fn postgres() -> String {
    let server =
        std::env::var("TIELINE_TEST_POSTGRES").expect("this test needs PostgreSQL; run it through scripts/test");
    let name = format!("test_{:016x}", rand::random::<u64>());
    let mut connection = PgConnection::connect(&server).await.unwrap();
    connection.execute(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
    let mut url = url::Url::parse(&server).unwrap();
    url.set_path(&name);
    url.into()
}

pub fn postgres_program(name: &str) -> PathBuf {
    let folder =
        std::env::var("TIELINE_TEST_POSTGRES_BIN").expect("this needs PostgreSQL; run it through scripts/test");
    PathBuf::from(folder).join(name)
}

pub struct Postgres {
    server: Option<Child>,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        // The data is not in the build's folder, which the user that PostgreSQL runs as may not reach.
        let mut postgres = Self { server: None, folder: TempDir::new_in("/var/tmp").unwrap() };
        if getuid().is_root() {
            std::os::unix::fs::chown(&postgres.folder, Some(NOBODY), None).unwrap();
        }
        let options = ["--username=tieline", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        assert!(postgres.command("initdb").args(options).status().unwrap().success());
        postgres.resume();
        postgres
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(postgres_program(program));
        command.args(["-D", "data"]).current_dir(&self.folder).env("LC_ALL", "C").stdout(Stdio::null());
        // PostgreSQL refuses to run as root.
        if getuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://tieline@localhost/postgres?host={}", self.folder.path().display())
    }

    /// Ends the server at once, with no checkpoint.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    /// Starts the server, and returns once it takes connections.
    pub fn resume(&mut self) {
        let mut command = self.command("postgres");
        command.args(["-c", "listen_addresses=", "-k"]).arg(self.folder.path()).stderr(Stdio::piped());
        let server = self.server.insert(command.spawn().unwrap());
        let mut lines = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert!(lines.any(|line| line.contains("ready to accept connections")), "PostgreSQL did not start");
        std::thread::spawn(move || lines.count());
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
