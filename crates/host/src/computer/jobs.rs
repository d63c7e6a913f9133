//! What tieline itself runs in a task's computer: the manifest, the setup and the check.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::ComputerClient;
use crate::{
    policy::Timeout,
    process::{ClippedOutput, ShellExit, ShellResult},
};

const MANIFESTS: [&str; 3] = [".tieline/manifest.json", ".hotline/manifest.json", "flake.nix"];

impl ComputerClient {
    /// Makes a call, and waits to repeat it if it is refused because a person has control of the desktop.
    async fn when_free(&self, tool: &str, arguments: Value) -> Result<Value> {
        loop {
            match self.data(tool, arguments.clone()).await {
                Err(error) if error.to_string().contains("`state wait_person`") => {
                    self.data("state", json!({ "action": "ask_person", "text": "" })).await?;
                }
                result => return result,
            }
        }
    }

    /// Returns the state of the workspace's activation, once nothing is under way.
    async fn settled(&self) -> Result<Value> {
        loop {
            let arguments = json!({ "action": "manifest", "workspace": self.workspace, "timeout": 50 });
            let activation = self.data("state", arguments).await?["activation"].take();
            if matches!(activation["phase"].as_str(), Some("unprepared" | "ready" | "failed") | None) {
                return Ok(activation);
            }
        }
    }

    /// Gets the packages, hooks and services that the folder's manifest names, if it has one.
    pub async fn prepare(&self, folder: &Path, timeout: Timeout) -> Result<()> {
        if !MANIFESTS.iter().any(|file| folder.join(file).exists()) {
            return Ok(());
        }
        let preparing = async {
            // A computer that has run before is bringing its last environment back.
            self.settled().await?;
            self.when_free("state", json!({ "action": "prepare", "workspace": self.workspace })).await?;
            match self.settled().await?["error"].as_str() {
                Some(error) => bail!("{error}"),
                None => Ok(()),
            }
        };
        tokio::time::timeout(timeout.duration(), preparing)
            .await
            .with_context(|| format!("it took over {timeout}; raise that with `tieline agent allow DIR --timeout`"))?
    }

    /// Runs one of the owner's commands in a subfolder of the workspace, and then ends all that it started.
    pub async fn shell(
        &self,
        line: &str,
        subfolder: &Path,
        label: &str,
        timeout: Timeout,
        watch: impl Fn(&[u8]),
    ) -> Result<ShellResult> {
        let command = format!("exec </dev/null 2>&1; {line}");
        let start = json!({ "action": "start", "command": command, "cwd": self.workspace.join(subfolder).components().as_path(), "label": label });
        let id = self.when_free("shell", start).await?["id"].take();
        let mut clip = ClippedOutput::new();
        let following = async {
            let mut cursor = 0;
            while !clip.is_flooded() {
                let read = json!({ "action": "read", "job_id": id, "cursor": cursor, "max_output": 1 << 20 });
                let part = self.data("shell", read).await?;
                let [start, end] = ["cursor", "next_cursor"].map(|field| part[field].as_u64().unwrap_or(cursor));
                clip.skip(start.saturating_sub(std::mem::replace(&mut cursor, end)) as usize);
                let output = part["output"].as_str().unwrap_or_default().as_bytes();
                clip.push(output);
                watch(output);
                if part["eof"] == true {
                    clip.push(part["job"]["error"].as_str().unwrap_or_default().as_bytes());
                    if part["job"]["exit_code"] == 137 {
                        clip.push(b"\nIt was killed, which happens when the computer's memory is used up.");
                    }
                    return anyhow::Ok(ShellExit::Exited(part["job"]["exit_code"].as_i64().map(|code| code as i32)));
                }
                // The wait returns as the job ends. The limit is for reading a long output before the computer drops
                // its start.
                self.data("shell", json!({ "action": "wait", "job_id": id, "wait_ms": 1000 })).await?;
            }
            Ok(ShellExit::Flooded)
        };
        let exit =
            tokio::time::timeout(timeout.duration(), following).await.unwrap_or(Ok(ShellExit::TimedOut(timeout)))?;
        self.when_free("shell", json!({ "action": "cancel", "job_id": id })).await?;
        Ok(clip.end(exit))
    }
}
