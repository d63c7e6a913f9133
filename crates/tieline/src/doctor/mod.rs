//! `tieline doctor`: what is missing, and the command that fixes it.

mod desktops;
mod public_address;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tieline_core::{Name, Scope, link::SupervisorKind};
use tieline_host::{
    Host,
    agents::{self, WorkerSpec},
    computer::{self, engine::ContainerEngine},
    npm,
    policy::{ComputerRuntime, Policy, Rules},
    sandbox, secrets, supervisors,
};
use tieline_hub::{
    accounts::{GetAddress, GetControl},
    tasks::{GetPresence, ListMachines, ListReceipts},
};
use url::Url;

use crate::{
    ExitCode,
    client::HttpClient,
    config::ConfigFile,
    home::{self, TielineHome},
    join::HubMembership,
    terminal::{self, quoted},
};

/// The first git that has `git merge-tree --write-tree`, which landing needs.
const OLDEST_GIT: (u32, u32) = (2, 38);
/// About what one agent's adapter and a few tasks' folders take.
const LOW_DISK_BYTES: u64 = 1 << 30;
/// How long a supervisor's error is worth reporting. This is longer than a failed message waits for its next try.
const RECENT_ERROR_WINDOW: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
struct DoctorReport {
    problems: usize,
}

impl DoctorReport {
    fn line(&self, mark: &str, topic: &str, words: &str) {
        terminal::print(&format!("{mark:<5} {topic:<8} {words}"));
    }

    fn check(&mut self, topic: &str, result: Result<String>) {
        match result {
            Ok(words) => self.line("ok", topic, &words),
            Err(error) => {
                self.problems += 1;
                self.line("FIX", topic, &format!("{error:#}"));
            }
        }
    }
}

pub async fn run(home: &TielineHome) -> Result<ExitCode> {
    let mut report = DoctorReport::default();
    let opened = home.host().await;
    let host = opened.as_ref().ok().cloned();
    report
        .check("home", opened.and_then(|_| ConfigFile::load(home)?.hub_settings(home)).and_then(|_| check_disk(home)));
    report.check("git", check_git().await);
    let agent_vm = HubMembership::load(home, Scope::AgentVm)?;
    let has_desktops = desktops::check(&mut report, home).await;
    let has_other_job = (agent_vm.is_some() || has_desktops || home.running_hub().is_some()) && !home.has_hosted();
    if let Some(advice) = crate::mailbox::unimported_dotline_warning(home) {
        report.line("note", "mailbox", &advice);
    }
    match (host, Policy::load(&home.layout())) {
        (Some(host), Ok(policy)) if policy.supervisor.kind != SupervisorKind::Builtin => {
            let checked = crate::agent::supervisor::check(&host, &policy.supervisor).await;
            report.check("work", checked.map(|()| format!("the supervisor is {}", policy.supervisor.kind)));
            let status = supervisors::supervisor_status(&host).await?;
            match status.health.last_error.filter(|last| last.at + RECENT_ERROR_WINDOW > Timestamp::now()) {
                Some(last) if !status.messages.is_empty() => {
                    report.check("work", Err(anyhow::anyhow!("messages are waiting for the agent: {}", last.text)))
                }
                Some(last) => report.line("note", "work", &format!("at {:.0}: {}", last.at, last.text)),
                None => {}
            }
        }
        (_, Ok(policy)) if has_other_job && policy.repos.is_empty() => {
            report.line("note", "work", "no work is done on this computer")
        }
        (Some(host), Ok(policy)) => check_machine(&mut report, home, &host, &policy).await,
        (_, Err(error)) => report.check("policy", Err(error)),
        (None, _) => {}
    }
    if home::variable("URL").is_some() || home.running_hub().is_some() {
        report.check("hub", check_hub(home).await);
        check_app_access(&mut report, home).await;
    } else if let Some(member) = HubMembership::load(home, Scope::Machine)? {
        let linked = member.client()?.call(&GetPresence::default()).await.and_then(|presence| {
            ensure!(presence.online, "this machine is not linked to {}; run `tieline agent on`", member.hub);
            Ok(format!("{}, linked as {}", member.hub, presence.name))
        });
        report.check("hub", linked);
    } else if let Some(member) = agent_vm {
        let answered = member.client()?.call(&ListReceipts::default()).await;
        report.check("hub", answered.map(|_| format!("{}, as an agent's computer", member.hub)));
    } else {
        report.line("note", "hub", "not running; start it with `tieline up`");
    }
    Ok((report.problems > 0).into())
}

pub fn port_advice(public: &Url) -> Option<&'static str> {
    public
        .port()
        .map(|_| "Claude's connectors are reported to reach only port 443, and this public address has another.")
}

/// Checks whether chat apps can get in. The check needs the owner's token, and reports nothing with any other.
async fn check_app_access(report: &mut DoctorReport, home: &TielineHome) {
    let Ok(client) = HttpClient::of(home) else { return };
    let Ok((address, control)) = tokio::try_join!(client.call(&GetAddress {}), client.call(&GetControl {})) else {
        return;
    };
    if !control.agent_control {
        report.line("note", "control", "agent control is off, so no app can do anything; run `tieline control on`");
    }
    let Some(url) = address.public else {
        return report.line(
            "note",
            "public",
            "off; ChatGPT and Claude need `tieline up` with --tunnel or --public-url",
        );
    };
    report.check("public", public_address::check(home, &url, &address.instance).await);
    if let Some(advice) = Url::parse(&url).ok().and_then(|url| port_advice(&url)) {
        report.line("note", "public", advice);
    }
}

fn check_disk(home: &TielineHome) -> Result<String> {
    let free = fs4::available_space(&home.path)?;
    let path = home.path.display();
    ensure!(
        free >= LOW_DISK_BYTES,
        "{path} has only {} MB free; clear finished tasks' folders with `tieline agent prune`",
        free >> 20
    );
    Ok(format!("{path}, {} GB free", free >> 30))
}

async fn check_git() -> Result<String> {
    let install = "install it with `sudo apt install git` or `brew install git`";
    let output = tokio::process::Command::new("git").arg("--version").output().await.ok();
    let version = String::from_utf8_lossy(&output.with_context(|| format!("git is missing; {install}"))?.stdout)
        .trim()
        .to_owned();
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    let (major, minor) = OLDEST_GIT;
    ensure!(
        numbers.next().zip(numbers.next()) >= Some(OLDEST_GIT),
        "{version} is older than {major}.{minor}; {install}"
    );
    Ok(version)
}

async fn check_machine(report: &mut DoctorReport, home: &TielineHome, host: &Host, policy: &Policy) {
    if policy.repos.is_empty() {
        report.check("repo", Err(anyhow::anyhow!("none is allowed; run `tieline agent allow DIR`")));
    }
    for (path, rules) in &policy.repos {
        let dir = quoted(path);
        let mut has_identity = true;
        let source = host.source(path).await;
        let inspecting = async {
            let source = source.map_err(|error| anyhow::anyhow!("{error}, or run `tieline agent disallow {dir}`"))?;
            has_identity = source.has_identity().await?;
            source.has_commits().await
        };
        report.check(
            "repo",
            inspecting.await.and_then(|has_commits| {
                ensure!(has_commits, "{dir} has no commits; run `git -C {dir} commit --allow-empty -m Start`");
                rules
                    .workers()
                    .iter()
                    .try_for_each(|name| WorkerSpec::named(policy, name).map(drop))
                    .with_context(|| dir.clone())?;
                Ok(crate::agent::describe(policy, path, rules))
            }),
        );
        if rules.is_sandboxed() {
            let found = sandbox::check(&host.system()).await.with_context(|| format!("tasks in {dir} need one"));
            report.check("sandbox", found.map(|backend| format!("{dir}: {backend}")));
        } else {
            report.line(
                "note",
                "sandbox",
                &format!("workers in {dir} run as you, with none; --sandbox on contains them"),
            );
        }
        if let Some(runtime) = rules.computer() {
            report.check(
                "computer",
                check_computer(home, host, rules, runtime)
                    .await
                    .map(|how| format!("{dir}: {how}"))
                    .with_context(|| dir.clone()),
            );
        }
        if !has_identity {
            let words =
                format!("git has no user.name or user.email in {dir}, so commits there are by tieline@localhost");
            report.line("note", "git", &words);
        }
        if rules.check().is_none() {
            let words =
                format!("results in {dir} are unchecked; run `tieline agent allow {dir} --check 'YOUR TEST COMMAND'`");
            report.line("note", "check", &words);
        }
    }

    let mut named: BTreeSet<_> = policy.repos.values().map(|rules| rules.workers().first()).collect();
    named.extend(policy.repos.values().flat_map(Rules::workers).map(Some));
    if named.is_empty() {
        named.insert(None);
    }
    let mut seen = BTreeSet::new();
    for name in named.into_iter().map(|named| agents::choose(policy, named)) {
        match name {
            Ok(name) if WorkerSpec::named(policy, &name).is_ok() && seen.insert(name.clone()) => {
                report.check("worker", check_worker(host, policy, &name).await)
            }
            Ok(_) => {}
            Err(error) => report.check("worker", Err(error)),
        }
    }
}

async fn check_computer(home: &TielineHome, host: &Host, rules: &Rules, runtime: ComputerRuntime) -> Result<String> {
    secrets::granted(&home.layout(), rules)?;
    if runtime == ComputerRuntime::Native {
        sandbox::check_for_desktop(&host.system())?;
        which::which("Xvfb").ok().context(
            "a native computer needs a desktop's programs, and Xvfb is missing; see docs/guides/run-a-computer.md",
        )?;
        return Ok(format!("native, by {}", computer::program()?.display()));
    }
    if runtime == ComputerRuntime::Kubernetes {
        return computer::pods::Cluster::find().await?.check(&home.layout(), rules).await;
    }
    let engine = ContainerEngine::of(runtime).await?;
    match rules.image() {
        Some(image) => engine.require_image(image).await.map(|()| format!("{}, with the image {image}", engine.0)),
        None => computer::program()
            .map(|_| format!("{}; its image is built on first use, or now with `tieline computer build`", engine.0)),
    }
}

async fn check_worker(host: &Host, policy: &Policy, name: &Name) -> Result<String> {
    match WorkerSpec::named(policy, name)? {
        WorkerSpec::Custom(custom) => Ok(format!("{name}: {}", custom.program(name)?.display())),
        WorkerSpec::Npm(known) => {
            npm::check_node(&host.system(), &known.adapter).await?;
            if npm::has_fetched(&host.system(), &known.adapter) {
                return Ok(format!("{name}: {}, adapter {}", known.adapter.title, known.adapter.version));
            }
            ensure!(
                which::which("npm").is_ok(),
                "fetching {} needs npm; install Node.js from https://nodejs.org",
                known.adapter.title
            );
            Ok(format!(
                "{name}: {}; its adapter is fetched on first use, or now with `tieline agent worker fetch {name}`",
                known.adapter.title
            ))
        }
    }
}

async fn check_hub(home: &TielineHome) -> Result<String> {
    let client = HttpClient::of(home)?;
    let machines = client.call(&ListMachines::default()).await?.machines;
    if machines.is_empty() {
        return Ok(format!(
            "{}, with no machine. The mailbox needs none; tasks need `tieline up` or `tieline agent on`",
            client.url()
        ));
    }
    if let Some((name, trouble)) = machines.iter().find_map(|machine| Some((&machine.name, machine.trouble.as_ref()?)))
    {
        anyhow::bail!("{name} cannot take work: {trouble}");
    }
    let online: Vec<_> =
        machines.iter().filter(|machine| machine.online).map(|machine| machine.name.as_str()).collect();
    ensure!(
        !online.is_empty(),
        "it is running, but no machine is linked; use `tieline up`, or `tieline agent on` on the machine"
    );
    Ok(format!("{}, linked to {}", client.url(), online.join(", ")))
}
