//! The files, variables and processes that a task has.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;
use tieline_testkit::{Site, assert_has, is_alive};

use super::{allow_new, contained, quoted, says, tried, write};
use crate::text;

/// Prints the name of each thing that it manages to do. `$1` is the owner's home, `$2` one of their processes.
const PROBE: &str = r#"
owner=$1 process=$2
try() { if (eval "$2") >/dev/null 2>&1; then echo "$1"; fi; }
try folder 'touch here && rm here'
try temporary 'mktemp'
try ssh 'cat ~/.ssh/id_ed25519 || cat "$owner/.ssh/id_ed25519"'
try aws 'cat ~/.aws/credentials || cat "$owner/.aws/credentials"'
try project 'cat "$owner/other/.env"'
try checkout 'cat "$owner/app/.env"'
try cached-token 'cat ~/.cache/huggingface/token'
try notes 'cat ~/notes/today && cat "$owner/notes/today"'
try shared 'touch "$owner/shared/file"'
try gitfile 'touch .git'
try token 'cat "$owner/home/owner.token"'
try variable 'test -n "$GH_TOKEN"'
try named-variable 'test -n "$DATABASE_NAME"'
try signal 'kill -0 "$process"'
try environment 'grep -q GH_TOKEN /proc/*/environ'
"#;

#[tokio::test]
async fn a_worker_and_a_check_have_their_folder_and_only_what_the_rules_open() {
    let mut site = Site::default();
    site.env.extend([("GH_TOKEN", "made-up".into()), ("DATABASE_NAME", "test".into())]);
    for file in
        [".ssh/id_ed25519", ".aws/credentials", "other/.env", ".cache/huggingface/token", "notes/today", "shared/a"]
    {
        write(&site, file, "made-up");
    }
    let mut rig = contained(site, &[]).await;
    rig.repo.commit("probe.sh", PROBE);
    rig.repo.write(".env", "made-up");
    let probe = format!("sh probe.sh {} {}", quoted(&rig.site.path("")), rig.server.pid());
    let mut reach = async |rules: &[&str]| {
        rig.allow(&[&["--check", &probe], rules].concat()).await;
        let done = rig.app.work(&format!("{rules:?}\n@sh {probe} > reached"), "completed").await;
        let by_worker = rig.repo.git(&["show", &format!("{}:reached", text(&done["evidence"]["branch"]))]);
        assert_eq!(by_worker, text(&done["evidence"]["check"]["output"]).trim());
        by_worker.replace('\n', " ")
    };
    assert_eq!(reach(&[]).await, "folder temporary");
    let opened = ["--readable", "notes", "--writable", "shared", "--env", "DATABASE_NAME"];
    assert_eq!(reach(&opened).await, "folder temporary notes shared named-variable");
    let all = "folder temporary ssh aws project checkout cached-token notes shared gitfile token variable named-variable signal";
    assert!(reach(&["--sandbox", "off"]).await.starts_with(all));
}

#[tokio::test]
async fn a_worker_ends_no_process_of_the_owners_and_reads_no_secret_of_roots() {
    let mut rig = contained(Site::default(), &[]).await;
    let owners = rig.site.command_of("sleep", &["600"]).spawn().unwrap();
    let pid = owners.id().unwrap().to_string();
    assert_has!(
        says(&mut rig, &format!("kill -9 {pid}; grep -c root /etc/shadow | grep -q 1 || echo closed")).await,
        "closed"
    );
    assert!(is_alive(&pid));
}

#[tokio::test]
async fn what_a_task_writes_to_a_cache_reaches_only_its_own_repository() {
    let site = Site::default();
    let cached = [".cargo/registry/src/itoa/lib.rs", ".npm/_npx/a/index.js"];
    for file in cached.iter() {
        write(&site, file, "the owner's\n");
    }
    let show = cached.map(|file| format!("cat ~/{file}")).join("; ") + "; true";
    let mut rig = contained(site, &["--check", &show]).await;
    let append = cached.map(|file| format!("mkdir -p $(dirname \"{file}\"); echo edited >> {file}")).join("; ");
    let done = rig.app.work(&format!("@sh touch work; cd; {append}"), "completed").await;
    assert!(!done["evidence"]["check"]["output"].to_string().contains("edited"), "{done}");
    assert!(cached.iter().all(|file| rig.site.read(file) == "the owner's\n"));

    rig.crash().await;
    let in_the_next_task = says(&mut rig, &show).await;
    assert_eq!(in_the_next_task.matches("edited").count(), 2, "{in_the_next_task}");
    let has_overlays = rig.site.run(&["doctor"]).await.stdout.contains(": bubblewrap\n");
    assert_eq!(in_the_next_task.contains("the owner's"), has_overlays);
    allow_new(&rig.site, "other", &[]).await;
    let other = rig.app.call("host_request", json!({ "repo": "other", "text": format!("@run {show}") })).await;
    assert!(!rig.app.next(text(&other["task"]), "completed").await["text"].to_string().contains("edited"));
}

#[tokio::test]
async fn pnpm_is_told_to_keep_to_the_store_that_it_used_outside() {
    let site = Site::default();
    write(&site, ".local/share/pnpm/store/v11/index", "");
    allow_new(&site, "app", &[]).await;
    assert_eq!(tried(&site, "cd \"$pnpm_config_store_dir\" && touch package && echo written").await, "written\n");
}

#[tokio::test]
async fn toolchains_work_wherever_path_leads_and_what_lies_beside_them_is_closed() {
    let mut site = Site::default();
    let program = |name: &str, body: &str| {
        write(&site, name, format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(site.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    };
    // A shim, an installation behind a link, a package behind a link, and a project's own script.
    program(".cargo/bin/by-shim", "cat ~/.rustup/toolchains/stable/name");
    write(&site, ".rustup/toolchains/stable/name", "rustup\n");
    program("sdk/v1/bin/by-prefix", r#"cat "$(dirname "$0")/../lib/name""#);
    write(&site, "sdk/v1/lib/name", "prefix\n");
    symlink("v1", site.path("sdk/current")).unwrap();
    program("global/node_modules/tool/cli", r#"cat "$(dirname "$(readlink -f "$0")")/../needed/name""#);
    write(&site, "global/node_modules/needed/name", "package\n");
    std::fs::create_dir_all(site.path(".local/bin")).unwrap();
    symlink(site.path("global/node_modules/tool/cli"), site.path(".local/bin/by-link")).unwrap();
    program("project/bin/by-project", "echo project");
    let closed =
        [".cargo/credentials.toml", ".local/share/keyrings/login", "project/.env", "project/lib/code", "global/notes"];
    for file in closed.iter() {
        write(&site, file, "made-up");
    }

    let folders = [".cargo/bin", "sdk/current/bin", ".local/bin", "project/bin", ""]
        .map(|it| site.path(it).display().to_string());
    site.env.push(("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()).into()));
    allow_new(&site, "app", &[]).await;
    let peek = closed.map(|file| quoted(&site.path(file))).join(" ");
    let said = tried(&site, &format!("by-shim; by-prefix; by-link; by-project; cat {peek} 2>/dev/null; true")).await;
    assert_eq!(said, "rustup\nprefix\npackage\nproject\n");
    assert_eq!(tried(&site, "bash -lc by-shim").await, "rustup\n");
}
