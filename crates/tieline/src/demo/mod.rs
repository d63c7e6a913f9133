//! `tieline demo`: the whole job in a scratch home and repository.
//!
//! The hub, the link, the task's repository, the check and the merge are the real ones. Only the [`worker`] follows a
//! script.

mod shop;
pub mod worker;

use std::{io::IsTerminal, path::Path};

use anyhow::{Context, Result, ensure};
use tieline_core::{Attachment, Choice, EventKind, Name, QuestionId, TaskId, TaskOrRequest, TaskState};
use tieline_host::policy::{ComputerRuntime, CustomWorker, PolicyEditor, Sandboxing};
use tieline_hub::{
    auth::CreateLink,
    tasks::{AnswerQuestion, GetDiff, GetSummary, ListQuestions, RequestTask},
};

use crate::{
    agent::{self, RuleFlags},
    client::HttpClient,
    home::{self, APP_TOKEN, OWNER_TOKEN, TielineHome},
    host::{print, save_attachment},
    start::{ListenArgs, RunningHost, RunningHub},
    terminal,
    watch::{self, TaskWatcher},
};

pub const WORKER_COMMAND: &str = "demo-worker";

struct DemoScenario {
    request: &'static str,
    check: &'static str,
    files: &'static [(&'static str, &'static str)],
}

const PARSER: DemoScenario = DemoScenario {
    request: "add a test for the date parser",
    check: "sh test.sh",
    files: &[(worker::PARSER, include_str!("repo/parse_date.sh")), (worker::TESTS, include_str!("repo/test.sh"))],
};
const SHOP: DemoScenario = DemoScenario {
    request: "the checkout page breaks on mobile, fix it",
    check: "sh check.sh",
    files: &[
        (shop::PAGE, include_str!("shop/index.html")),
        ("check.sh", include_str!("shop/check.sh")),
        (".tieline/manifest.json", include_str!("shop/manifest.json")),
    ],
};

#[derive(clap::Args)]
pub struct DemoArgs {
    /// Keep the scratch folder, to look around in afterwards
    #[arg(long)]
    keep: bool,
    /// Fix a web page on a desktop that you can take over, and get pictures back: auto, podman, docker, container or native
    #[arg(long, value_name = "HOW", num_args = 0..=1, default_missing_value = "auto")]
    computer: Option<ComputerRuntime>,
    /// The computer's image, rather than one that is built now
    #[arg(long, requires = "computer")]
    image: Option<String>,
}

impl DemoArgs {
    pub async fn run(self) -> Result<()> {
        let stop = tieline_host::os::shutdown_signal()?;
        let scratch = tempfile::Builder::new().prefix("tieline-demo-").disable_cleanup(self.keep).tempdir()?;
        let home = TielineHome { path: scratch.path().join("home") };
        let repo = scratch.path().join("app");
        terminal::print(
            "This demo runs tieline on a scratch repository. The worker is SCRIPTED: no model and no account are used.\n\
             Everything else is real: the hub, the branch, the check and the merge.",
        );
        let scenario =
            if self.computer.is_some_and(|runtime| runtime != ComputerRuntime::Off) { &SHOP } else { &PARSER };
        make_repo(&repo, scenario).await?;

        let machine = home.host().await?;
        let name = Name::nearest("scripted");
        let command = vec![std::env::current_exe()?.display().to_string(), WORKER_COMMAND.into()];
        let mut editor = PolicyEditor::open(&home.layout()).await?;
        editor.merge(&["workers", name.as_str()], &CustomWorker { command, path: None, modes: Default::default() })?;
        editor.save()?;
        // The worker is tieline's own script, so the demo also plays on a machine that has no sandbox yet.
        let has_sandbox = tieline_host::sandbox::check(&machine.system()).await.is_ok();
        let rules = RuleFlags {
            sandbox: (!has_sandbox).then_some(Sandboxing::Off),
            check: Some(scenario.check.into()),
            worker: Some(name.into()),
            computer: self.computer,
            image: self.image,
            ..Default::default()
        };
        agent::allow(&home, &machine, &repo, &rules).await?;

        let claim = home.claim("hub")?;
        let hub = RunningHub::start(&home, claim, home.sqlite(), &ListenArgs { host: None, port: Some(0) }).await?;
        hub.ensure_app_token(&home).await?;
        let client = HttpClient::new(hub.url.clone(), home::read_token(&home.path.join(APP_TOKEN))?)?;
        let mut host = RunningHost::start(machine.clone(), home.claim("host")?, hub.address_for_host(&home).await?);
        let owner = HttpClient::new(hub.url.clone(), home::read_token(&home.path.join(OWNER_TOKEN))?)?;
        let demo = async {
            host.linked().await?;
            let task = play_app(&client, &owner, scenario, scratch.path()).await?;
            show_command("host summary");
            print(&client.call(&GetSummary::default()).await?, false);
            show_command(&format!("land {task}"));
            crate::owner::print_landing_outcome(
                task,
                tieline_host::tasks::land(&machine, task, Default::default(), &Default::default()).await?,
            )?;
            terminal::print("\nNow on a repository of your own:  tieline up --repo DIR --check 'YOUR TEST COMMAND'");
            anyhow::Ok(())
        };
        let result = tokio::select! {
            () = stop => Ok(()),
            result = demo => result,
        };
        host.stop().await;
        hub.stop().await;
        tieline_host::computer::discard_computer(&machine.system(), TaskId(1)).await?;
        if self.keep {
            terminal::note(&format!("The scratch folder is {}", scratch.path().display()));
        }
        result
    }
}

/// Plays the app: sends the request, answers the question and shows the result.
async fn play_app(client: &HttpClient, owner: &HttpClient, scenario: &DemoScenario, scratch: &Path) -> Result<TaskId> {
    show_command(&format!("host request \"{}\"", scenario.request));
    let request = RequestTask { text: scenario.request.into(), ..RequestTask::default() };
    let requested = client.call(&request).await?;
    print(&requested, false);
    let task = requested.task.context("the host did not take the request")?;

    show_command(&format!("host watch {task}"));
    let mut watcher = TaskWatcher::new(TaskOrRequest::Task(task), None, watch::WatchFormat::Folded);
    let evidence = loop {
        let Some(last) = watcher.show_next(client).await? else { continue };
        if let Some(state) = watch::ending(&last) {
            ensure!(state == TaskState::Completed, "the demo's task ended as {state}; `tieline doctor` may say why");
            break last.evidence;
        }
        let open = client.call(&ListQuestions::default()).await?.questions.pop();
        // A question that has only just been asked is shown first.
        match open.filter(|open| open.id.0 <= last.event).map(|open| (open.id, open.link)) {
            Some((question, None)) => answer(client, question, read_choice().await?).await?,
            Some((question, Some(_))) if !std::io::stdin().is_terminal() => {
                answer(client, question, Choice::DONE).await?
            }
            // The worker's last message follows its question.
            Some((_, Some(desktop))) if last.kind == EventKind::Message => {
                let sign_in = owner.call(&CreateLink { local: true }).await?.url;
                terminal::note(&format!(
                    "\nYour turn. Sign in with the first link, then open the second and press Take control, and then Give it back:\n  {sign_in}\n  {desktop}"
                ));
            }
            _ => {}
        }
    };
    let pictures = evidence.map(|evidence| evidence.attachments).unwrap_or_default();
    for Attachment { id, name, .. } in &pictures {
        let file = scratch.join(name);
        show_command(&format!("host attachment {id} {}", terminal::quoted(&file)));
        save_attachment(client, id.clone(), &file).await?;
    }
    if !pictures.is_empty() && std::io::stdin().is_terminal() {
        read_line("The pictures are in those files, and on the task's page. Press Enter to go on:").await?;
    }
    show_command(&format!("host diff {task}"));
    print(
        &client
            .call(&GetDiff {
                task: TaskOrRequest::Task(task),
                path: None,
                only_new: false,
                offset: None,
                machine: None,
            })
            .await?,
        false,
    );
    Ok(task)
}

async fn read_line(prompt: &str) -> Result<String> {
    terminal::note(&format!("\n{prompt}"));
    Ok(tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await??.unwrap_or_default())
}

async fn read_choice() -> Result<&'static str> {
    let is_b = std::io::stdin().is_terminal()
        && read_line("Your turn. Type A or B, and press Enter:").await?.trim().eq_ignore_ascii_case("b");
    Ok(if is_b { "B" } else { "A" })
}

async fn answer(client: &HttpClient, question: QuestionId, choice: &str) -> Result<()> {
    show_command(&format!("host answer {question} --choice {choice}"));
    let answer = AnswerQuestion {
        question,
        text: None,
        choice: Some(choice.into()),
        files: Default::default(),
        task: None,
        machine: None,
        key: None,
    };
    print(&client.call(&answer).await?, false);
    terminal::print("\n");
    Ok(())
}

fn show_command(arguments: &str) {
    terminal::print(&format!("\n$ tieline {arguments}"));
}

async fn make_repo(repo: &Path, scenario: &DemoScenario) -> Result<()> {
    for (name, text) in scenario.files {
        let file = repo.join(name);
        std::fs::create_dir_all(file.parent().unwrap_or(repo))?;
        std::fs::write(file, text)?;
    }
    let identity =
        ["user.name=tieline demo", "user.email=demo@localhost", "commit.gpgSign=false", "core.hooksPath=/dev/null"];
    for arguments in [&["init", "--initial-branch=main"][..], &["add", "--force", "."], &["commit", "--message=Start"]]
    {
        let mut git = tokio::process::Command::new("git");
        git.current_dir(repo).args(identity.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        let output = git.output().await.context("the demo needs git; install it")?;
        ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(())
}
