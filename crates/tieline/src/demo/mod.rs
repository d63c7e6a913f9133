//! `tieline demo`: the whole job in a scratch home and repository.
//!
//! The hub, the link, the worktree, the check and the merge are the real ones. Only the [`worker`] follows a script.

pub mod worker;

use std::{io::IsTerminal, path::Path};

use anyhow::{Context, Result, ensure};
use tieline_core::{Kind, Name, State, Target, TaskId};
use tieline_host::policy::{CustomWorker, Editor};
use tieline_hub::work::{Answer, Diff, Request, Update};

use crate::{
    agent::{self, RuleFlags},
    client::Client,
    home::{self, APP_TOKEN, Home},
    host::print,
    start::{Listen, RunningHost, RunningHub, told_to_stop},
    terminal,
    watch::{self, Watcher},
};

pub const WORKER_COMMAND: &str = "demo-worker";
const REQUEST: &str = "add a test for the date parser";

#[derive(clap::Args)]
pub struct Demo {
    /// Keep the scratch folder, to look around in afterwards
    #[arg(long)]
    keep: bool,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let stop = told_to_stop()?;
        let scratch = tempfile::Builder::new().prefix("tieline-demo-").disable_cleanup(self.keep).tempdir()?;
        let (home, repo) = (Home { path: scratch.path().join("home") }, scratch.path().join("app"));
        terminal::print(
            "This demo runs tieline on a scratch repository. The worker is SCRIPTED: no model and no account are used.\n\
             Everything else is real: the hub, the worktree, the check and the merge.",
        );
        make_repo(&repo).await?;

        let machine = home.host().await?;
        let name = Name::nearest("scripted");
        let command = vec![std::env::current_exe()?.display().to_string(), WORKER_COMMAND.into()];
        let mut editor = Editor::open(&home.layout()).await?;
        editor.merge(&["workers", name.as_str()], &CustomWorker { command, path: None, modes: Default::default() })?;
        editor.save()?;
        let rules = RuleFlags { check: Some("sh test.sh".into()), worker: Some(name), ..Default::default() };
        agent::allow(&home, &machine, &repo, &rules).await?;

        let claim = home.claim("hub")?;
        let hub = RunningHub::start(&home, claim, home.sqlite(), &Listen { host: None, port: Some(0) }).await?;
        hub.offer_app_token(&home).await?;
        let client = Client::new(hub.url.clone(), home::read_token(&home.path.join(APP_TOKEN))?)?;
        let mut host = RunningHost::start(machine.clone(), home.claim("host")?, hub.address_for_host(&home).await?);
        let story = async {
            host.linked().await?;
            let task = hand_over(&client).await?;
            show_command(&format!("land {task}"));
            crate::owner::report(task, machine.land(task, None, false).await?)?;
            terminal::print("\nNow on a repository of your own:  tieline up --repo DIR --check 'YOUR TEST COMMAND'");
            anyhow::Ok(())
        };
        let told = tokio::select! {
            () = stop => Ok(()),
            told = story => told,
        };
        host.stop().await;
        hub.stop().await;
        if self.keep {
            terminal::note(&format!("The scratch folder is {}", scratch.path().display()));
        }
        told
    }
}

/// Plays the app: sends the request, answers the question and shows the result.
async fn hand_over(client: &Client) -> Result<TaskId> {
    show_command(&format!("host request \"{REQUEST}\""));
    let request = Request { text: REQUEST.into(), repo: None, project: None, priority: None, machine: None, key: None };
    let requested = client.call(&request).await?;
    print(&requested, false);
    let task = requested.task.context("the host did not take the request")?;

    show_command(&format!("host watch {task}"));
    let mut watcher = Watcher::new(Target::Task(task), None);
    loop {
        let Some(last) = watcher.show_next(client, false).await? else { continue };
        if let Some(state) = watch::ending(&last) {
            ensure!(state == State::Completed, "the demo's task ended as {state}; `tieline doctor` may say why");
            break;
        }
        if last.kind == Kind::Question {
            answer(client, &last).await?;
        }
    }
    show_command(&format!("host diff {task}"));
    print(&client.call(&Diff { task: Target::Task(task), path: None, offset: None, machine: None }).await?, false);
    Ok(task)
}

async fn answer(client: &Client, asked: &Update) -> Result<()> {
    let question = asked.question.context("a question has an id")?;
    let mut choice = "A";
    if std::io::stdin().is_terminal() {
        terminal::note("\nYour turn. Type A or B, and press Enter:");
        let typed = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await??;
        if typed.is_some_and(|line| line.trim().eq_ignore_ascii_case("b")) {
            choice = "B";
        }
    }
    show_command(&format!("host answer {question} --choice {choice}"));
    let answer = Answer { question, text: None, choice: Some(choice.into()), task: None, machine: None, key: None };
    print(&client.call(&answer).await?, false);
    terminal::print("\n");
    Ok(())
}

fn show_command(arguments: &str) {
    terminal::print(&format!("\n$ tieline {arguments}"));
}

async fn make_repo(repo: &Path) -> Result<()> {
    std::fs::create_dir_all(repo)?;
    std::fs::write(repo.join(worker::PARSER), include_str!("repo/parse_date.sh"))?;
    std::fs::write(repo.join(worker::TESTS), include_str!("repo/test.sh"))?;
    let identity =
        ["user.name=tieline demo", "user.email=demo@localhost", "commit.gpgSign=false", "core.hooksPath=/dev/null"];
    for arguments in
        [&["init", "--initial-branch=main"][..], &["add", "--force", "."], &["commit", "--message=Add a date parser"]]
    {
        let mut git = tokio::process::Command::new("git");
        git.current_dir(repo).args(identity.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        let output = git.output().await.context("the demo needs git; install it")?;
        ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(())
}
