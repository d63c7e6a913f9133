//! The sandbox, under the default rules. scripts/test also runs these as another user, and on the back end for macOS.

mod advice;
mod agents;
mod files;
mod git;
mod network;
mod prompts;

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use tieline_testkit::{Repo, Site, assert_has};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{Rig, text, write};

/// A rig whose sandbox has nothing of the test's: neither `$SITE` nor its folder.
async fn contained(site: Site, rules: &[&str]) -> Rig {
    let repo = Repo::new(&site.path("app"));
    contained_on(site, repo, rules).await
}

async fn contained_on(site: Site, repo: Repo, rules: &[&str]) -> Rig {
    site.add_worker(&[]).await;
    site.ok(&[&["agent", "allow", repo.arg()], rules].concat()).await;
    Rig::start(site, repo).await
}

/// What a command prints when a new task's worker runs it.
async fn says(rig: &mut Rig, command: &str) -> String {
    text(&rig.app.work(&format!("@run {command}"), "completed").await["text"]).into()
}

/// What a command prints in the sandbox of the site's repository `app`, and then what tieline says of it.
async fn tried(site: &Site, command: &str) -> String {
    let ran = site.run(&["agent", "try", "app", command]).await;
    ran.stdout + &ran.stderr
}

/// Allows a new repository, for `tried`.
async fn allow_new(site: &Site, name: &str, rules: &[&str]) {
    site.ok(&[&["agent", "allow", Repo::new(&site.path(name)).arg()], rules].concat()).await;
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.display())
}

/// A web server on loopback, which also passes for a proxy. It answers every request with "served".
struct Listener {
    address: String,
    heads: Arc<Mutex<String>>,
}

impl Listener {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let heads = Arc::<Mutex<String>>::default();
        let heard = heads.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut client = BufReader::new(client);
                let mut head = String::new();
                while client.read_line(&mut head).await.is_ok_and(|count| count > 0) {
                    if head.starts_with("CONNECT") && head.ends_with("\r\n\r\n") {
                        heard.lock().unwrap().push_str(&std::mem::take(&mut head));
                        let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
                    } else if head.ends_with("\r\n\r\n") {
                        heard.lock().unwrap().push_str(&head);
                        let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nserved\n").await;
                        break;
                    }
                }
            }
        });
        Self { address, heads }
    }

    /// The heads of all requests so far.
    fn heard(&self) -> String {
        self.heads.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn with_no_working_sandbox_nothing_runs_and_the_task_says_how_to_mend_that() {
    let mut site = Site::default();
    site.script("bwrap", "echo 'setting up uid map: Permission denied' >&2; exit 1").await;
    let mut rig = Rig::on(site, &["--setup", "touch \"$SITE/ran\""]).await;
    assert_has!(rig.site.run(&["agent", "allow", rig.repo.arg()]).await.stderr, "cannot start yet");
    assert_has!(rig.site.run(&["doctor"]).await.stdout, "FIX   sandbox");
    let failed = rig.app.work("@sh touch \"$SITE/ran\" work", "failed").await;
    assert_has!(failed["text"], "uid map", "sudo sysctl", "sudo apparmor_parser", "--sandbox off");
    assert!(!rig.site.path("ran").exists() && !rig.site.home.join("worktrees/T-001").exists());

    rig.allow(&["--sandbox", "off"]).await;
    rig.app.work("Unconfined, as the owner says", "completed").await;
    rig.allow(&["--sandbox", "on"]).await;
    rig.site.script("bwrap", "PATH=${PATH#*:} exec bwrap \"$@\"").await;
    assert_eq!(rig.follow("T-001", "It is mended", "completed").await["evidence"]["files"][0], "work");
}

#[tokio::test]
async fn a_sandbox_that_fails_to_set_up_is_tried_again_and_a_program_that_fails_is_not() {
    let mut site = Site::default();
    site.env.push(("TIELINE_SANDBOX", "bubblewrap".into()));
    let fail_first_try = r#"test "$1" != --json-status-fd || ! mkdir "$HOME/tried-$PPID" 2>/dev/null || exit 1"#;
    site.script("bwrap", &format!("{fail_first_try}; PATH=${{PATH#*:}} exec bwrap \"$@\"")).await;
    let check = "echo >> \"$SITE/checks\"; test ! -f work";
    let mut rig = Rig::on(site, &["--sandbox", "--check", check, "--check-retries", "0"]).await;
    let failed = rig.app.work("@sh touch work", "failed").await;
    assert_has!(failed["text"], "exited with code 1. It passes on the commit that the task started from");
    assert_eq!(rig.site.read("checks").lines().count(), 2);
}

#[tokio::test]
async fn bad_rules_are_refused_with_what_to_do_and_typed_ones_are_read() {
    let site = Site::default();
    let repo = site.repo(&[]).await;
    let allow = |rules: &[&'static str]| [&["agent", "allow", repo.arg()], rules].concat();
    for (rules, why) in [
        (["--computer", "kvm"], "use auto, podman"),
        (["--memory", "4"], "give 512m or more"),
        (["--memory", "-1g"], "-1"),
        (["--sandbox", "maybe"], "use on or off"),
        (["--prompts", "none"], "use outside or all"),
        (["--readable", "missing"], "make it first"),
        (["--readable", "home/agent.toml"], "a part of tieline's home"),
        (["--env", "KEY=a-long-value"], "takes names"),
        (["--env", "TIELINE_HOME"], "tieline's own"),
        (["--network", "localhost"], "localhost:5432"),
        (["--network", "5432"], "localhost:5432"),
        (["--network", "None"], "`any` opens"),
        (["--network", "example.com:http"], "HOST:PORT"),
        (["--writable", "missing"], "make it first"),
        (["--secrets", "KEY=a-long-value"], "takes names"),
    ] {
        let said = site.refused(&allow(&rules)).await;
        assert_has!(said, why);
        assert!(!said.contains("a-long-value"));
    }
    let typed =
        ["--sandbox", "Auto", "--network", " Example.COM. ,https://api.example.com/v1,127.0.0.1:5432,*.example.org"];
    let read = "network example.com, network api.example.com:443, network localhost:5432, network *.example.org";
    assert_has!(site.ok(&allow(&typed)).await, "sandboxed", read);
    let ran = site.run(&allow(&["--computer", "Podman", "--memory", "1.5 GB", "--secrets", "A, B,"])).await;
    assert_has!(ran.stdout, "a computer (podman, 1536m) with the secrets A B");
    assert_has!(ran.stderr, "tieline secret set A");
    assert_has!(std::fs::read_to_string(site.home.join("agent.toml")).unwrap(), "\"1536m\"");
}
