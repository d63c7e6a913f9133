//! The `files` tool, which reads, writes, downloads and extracts files in the home.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ComputerCall, data, shell, text};
use crate::{
    files::{self, DownloadSource, FileJob, NextStep},
    jobs::JobSpec,
};

pub const DESCRIPTION: &str = "\
Files under the home: `get`, `put` and `list`. `download` (a `url`, or a GitHub `repo` and `asset`), `extract` (zip, \
tar, tar.gz) and `run` (a script, downloaded first if you name a source) return a job: follow it with shell `wait` \
and `read`.";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FilesArguments {
    action: FilesAction,
    /// In the home, or relative to it.
    path: PathBuf,
    /// For put.
    content: Option<String>,
    /// Of `content`: utf8 (the default) or base64.
    encoding: Option<String>,
    url: Option<String>,
    /// owner/name.
    repo: Option<String>,
    /// A release's tag. The latest by default.
    version: Option<String>,
    /// A file of the release. It may have *, {arch} and {os}, and must match one.
    asset: Option<String>,
    sha256: Option<String>,
    /// For extract: a folder that does not exist yet.
    destination: Option<PathBuf>,
    /// For run: bash (the default), sh or python3.
    interpreter: Option<String>,
    args: Vec<String>,
    cwd: Option<PathBuf>,
    env: BTreeMap<String, String>,
    request_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FilesAction {
    Get,
    Put,
    #[default]
    List,
    Download,
    Extract,
    Run,
}

pub async fn run(call: &ComputerCall, arguments: FilesArguments) -> Result<CallToolResult> {
    let home = &call.computer.home;
    let path = home.relative_path(&arguments.path)?;
    match arguments.action {
        FilesAction::List => data(home.list(&home.relative_path_through_links(&path)?)?),
        FilesAction::Get => text(String::from_utf8(home.read(&path)?).unwrap_or_else(|binary| {
            format!("encoding=base64\npath={}\n{}", home.path.join(&path).display(), STANDARD.encode(binary.as_bytes()))
        })),
        FilesAction::Put => {
            call.check_may_change()?;
            let content = arguments.content.context("`put` needs `content`, so nothing was written")?;
            let bytes = match arguments.encoding.as_deref().map(str::to_lowercase).as_deref() {
                None | Some("utf8" | "utf-8" | "text") => content.into_bytes(),
                Some("base64") => {
                    STANDARD.decode(content.replace(['\r', '\n'], "")).context("`content` is not base64")?
                }
                Some(_) => bail!("`encoding` is utf8 or base64"),
            };
            home.write(&path, &bytes)?;
            text(format!("wrote {} ({} bytes)", home.path.join(path).display(), bytes.len()))
        }
        FilesAction::Download | FilesAction::Extract | FilesAction::Run => {
            call.check_may_change()?;
            data(shell::start_job(call, file_job_spec(call, path, arguments)?).await?)
        }
    }
}

fn file_job_spec(call: &ComputerCall, mut path: PathBuf, arguments: FilesArguments) -> Result<JobSpec> {
    let FilesArguments {
        action,
        url,
        repo,
        version,
        asset,
        sha256,
        destination,
        interpreter,
        args,
        cwd,
        env,
        request_id,
        ..
    } = arguments;
    let home = &call.computer.home;
    let source = match (url, repo) {
        (Some(url), None) if url.starts_with("https://") || url.starts_with("http://") => {
            Some(DownloadSource::Url(url))
        }
        (None, Some(repo)) => {
            Some(DownloadSource::Release { repo, version, asset: asset.context("`repo` needs `asset`")? })
        }
        (None, None) if action != FilesAction::Download => None,
        _ => bail!("give an http or https `url`, or `repo` and `asset`"),
    };
    match source {
        Some(_) if action == FilesAction::Extract => bail!("`extract` takes a file that is there; `download` it first"),
        Some(_) => path = home.create_parents(&path)?,
        None => drop(home.open_file(&path)?),
    }
    let (then, made) = match action {
        FilesAction::Extract => {
            let destination =
                home.create_parents(&home.relative_path(&destination.context("`extract` needs `destination`")?)?)?;
            // A retry finds what its first try made, and gets that job back.
            let is_retry =
                call.computer.jobs.list().iter().any(|job| job.request_id.is_some() && job.request_id == request_id);
            ensure!(
                is_retry || home.path.join(&destination).symlink_metadata().is_err(),
                "the destination exists; name a new folder"
            );
            (NextStep::Extract(destination.clone()), destination)
        }
        FilesAction::Run => {
            let interpreter = interpreter.unwrap_or("bash".into());
            ensure!(["bash", "sh", "python3"].contains(&interpreter.as_str()), "`interpreter` is bash, sh or python3");
            (NextStep::Run { interpreter, args }, path.clone())
        }
        _ => (NextStep::Stop, path.clone()),
    };
    let label = Some(format!("{action:?} {}", path.display()));
    let job_json = serde_json::to_string(&FileJob { path, source, sha256, then, home: home.path.clone() })?;
    let command = call.computer.jobs.spawner.program.display().to_string();
    let staging = Some(home.path.join(files::staging_for(&made)));
    Ok(JobSpec {
        command,
        args: vec![files::SUBCOMMAND.into(), job_json],
        cwd,
        env,
        label,
        request_id,
        staging,
        ..JobSpec::default()
    })
}
