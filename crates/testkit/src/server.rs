//! A command that keeps running.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::within;

/// A running command. It is killed when dropped.
pub struct Server {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// The hub's address, once [`Self::ready`] has read it.
    pub url: String,
    pub announced: Value,
    /// The second replica and the load balancer, which end with it.
    pub(crate) companions: Vec<Child>,
}

impl Server {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines, url: String::new(), announced: Value::Null, companions: Vec::new() }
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
        let code = within("the command to end", self.child.wait()).await.unwrap().code();
        self.crash().await;
        code
    }

    /// SIGKILL, as a crash or a power cut would.
    pub async fn crash(&mut self) {
        for child in self.companions.iter_mut().chain([&mut self.child]) {
            child.kill().await.unwrap();
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    pub async fn kill(mut self) {
        self.crash().await;
    }

    /// SIGTERM, after which it must exit with 0.
    pub async fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0));
    }
}
