//! Pushes a task's commit, and opens a pull request for it with the owner's own `gh`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tieline_core::{Landed, text};
use tieline_store::ledger::TaskRecord;

use crate::{Host, git::Git, process::Input};

/// Nobody is there to see a push that waits for a password or a dead network.
const PATIENCE: Duration = Duration::from_secs(120);

impl Host {
    pub(crate) async fn open_pull_request(
        &self,
        git: &Git,
        record: &TaskRecord,
        commit: &str,
        base: &str,
    ) -> Result<Landed> {
        ensure!(
            which::which("gh").is_ok(),
            "gh is not on the machine's PATH, so nothing was pushed; install it, and run `gh auth login`"
        );
        let (task, branch) = (&record.task, record.task.branch.as_deref().context("the task has no branch")?);
        let remote = git
            .ask(&["config", &format!("branch.{base}.remote")])
            .await?
            .filter(|name| name != ".")
            .unwrap_or("origin".into());
        let (head, base) = (format!("--head={branch}"), format!("--base={base}"));
        let work = async {
            // Asked first, so that a gh that is not signed in stops this before anything has left the machine.
            let open = self
                .gh(git, &["pr", "list", &head, &base, "--state=open", "--json=url", "--jq=.[0].url // empty"])
                .await?;
            git.run(&["push", "--quiet", "--", &remote, &format!("{commit}:refs/heads/{branch}")]).await?;
            if !open.is_empty() {
                return Ok(open);
            }
            let plain = |words: &str| text::plain(&self.masker.mask(words)).into_owned();
            let body = format!("--body={}\n\nTask: {}", text::shorten(&plain(record.summary.trim()), 20_000), task.id);
            self.gh(git, &["pr", "create", &head, &base, &format!("--title={}", plain(&task.title)), &body]).await
        };
        let url =
            tokio::time::timeout(PATIENCE, work).await.context("the push or gh took over two minutes; try again")??;
        ensure!(url.starts_with("https://"), "gh printed {}, and not a pull request's address", text::quote(&url));
        Ok(Landed::PullRequest { url })
    }

    /// The last line that it prints.
    async fn gh(&self, git: &Git, arguments: &[&str]) -> Result<String> {
        let mut command = self.spawner.command("gh", &git.folder, Input::Nothing, false);
        command.args(arguments).env("GH_PROMPT_DISABLED", "1");
        let output = self.spawner.output(command, 1 << 20).await?;
        ensure!(output.code == Some(0), "gh {} failed: {}", arguments[..2].join(" "), output.stderr);
        Ok(String::from_utf8_lossy(&output.stdout).trim().lines().next_back().unwrap_or_default().into())
    }
}
