//! What a release stored opens, whole, in this one.
//!
//! Each archive in `tests/stored` is a site as its version left it: the home, a repository, a backup, a PostgreSQL dump,
//! and what the hub then answered. `UPDATE_GOLDEN=1` adds this version's if it is missing. None is ever changed.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tieline_testkit::{
    App, CommandOutput, Owner, Repo, Server, Site, assert_has, golden, postgres, postgres_program, program,
};

use crate::text;

/// A home holds full paths and the machine's name, so each site is seen at /mnt, on a machine named box.
const AT_MNT: &str = r#"touch "$SITE/worker" && mount --bind "$WORKER" "$SITE/worker" && mount --rbind "$SITE" /mnt && hostname box &&
    cd /mnt && SITE=/mnt HOME=/mnt TIELINE_HOME=/mnt/home exec "$@""#;
const CONFIG: &str = "trust = \"orders\"\nheartbeat = \"20s\"\nrate_burst = 900\nrate_per_second = 90\nkeep_events_days = 0\n\
    keep_attachments_days = 0\norigins = [\"https://other.example.com\"]\ntrusted_hosts = [\"hooks.home.arpa\"]\n";
/// What changes with the run, and not with the version.
const VOLATILE_FIELDS: [&str; 8] = ["link", "url", "last_seen", "last_used", "seen", "used", "online", "version"];

struct Stored(Site);

impl Stored {
    fn new() -> Self {
        let mut site = Site::on_sqlite();
        site.env.push(("WORKER", program("scripted-worker").into()));
        Self(site)
    }

    fn command(&self, arguments: &[&str]) -> tokio::process::Command {
        let tieline = program("tieline");
        // In a user namespace, root could no longer reach PostgreSQL's socket.
        let user: &[_] = if rustix::process::getuid().is_root() { &[] } else { &["--map-root-user"] };
        let start = ["--mount", "--uts", "sh", "-c", AT_MNT, "sh", tieline.to_str().unwrap()];
        self.0.command_of("unshare", &[user, &start, arguments].concat())
    }

    async fn ok(&self, arguments: &[&str]) -> String {
        succeed(&mut self.command(arguments), b"a-stored-value").await
    }

    async fn up(&self) -> (Server, App) {
        let server = Server::spawn(&mut self.command(&["up", "--port", "0", "--json"])).ready().await;
        let app = self.0.app(&server);
        (server, app)
    }

    async fn on_postgres(&self, name: &str, arguments: &[&str]) {
        succeed(&mut self.0.command_of(postgres_program(name), arguments), b"").await;
    }

    async fn tar(&self, arguments: &[&str]) {
        succeed(&mut self.0.command_of("tar", arguments), b"").await;
    }

    async fn answer(&self, server: &Server, token: &str, name: &str, arguments: &Value) -> Value {
        let (status, answer) = App::new(&server.url, &self.0.token(token)).operate(name, arguments.clone()).await;
        assert_eq!(status, 200, "{name}: {answer}");
        answer
    }
}

async fn succeed(command: &mut tokio::process::Command, input: &[u8]) -> String {
    let ran = CommandOutput::of(command, input).await;
    assert_eq!(ran.code, 0, "{command:?}: {ran:#?}");
    ran.stdout
}

/// Uses tieline a little in every way, and packs up what that leaves.
async fn store(archive: &Path) {
    let mut stored = Stored::new();
    // A worker is saved with the PATH that it was added under.
    stored.0.env.push(("PATH", "/usr/local/bin:/usr/bin:/bin".into()));
    Repo::new(&stored.0.path("app"));
    fs::create_dir(&stored.0.home).unwrap();
    fs::write(stored.0.home.join("config.toml"), CONFIG).unwrap();
    for command in [
        "agent worker add scripted -- /mnt/worker",
        "agent allow app --check true --setup true --sandbox off --timeout 5m --check-retries 1 --tests checks/ --pr-push auto",
        "agent limits --max-workers 3 --task-time 2h --daily-cost 20",
        "secret set KEY",
    ] {
        stored.ok(&command.split(' ').collect::<Vec<_>>()).await;
    }
    let (server, mut app) = stored.up().await;
    let done = app.work("한글 work\n@sh echo new > new.txt\n@tool attach {\"path\": \"new.txt\"}", "completed").await;
    app.work("@ask Which?|One|Two", "question").await;
    app.work("@permit touch allowed", "question").await;
    app.work("@exit 3", "failed").await;
    app.call("host_request", json!({ "text": "@sh cp new.txt later.txt", "after": ["T-001", "T-002"] })).await;
    for words in ["Answered", "Waiting"] {
        app.call("mailbox_send", json!({ "text": words, "topic": "a topic", "client_id": words })).await;
    }
    for command in [
        "reply 1 Done",
        "webhook add github",
        "account add dev --email dev@example.com",
        "token create old",
        "token revoke old",
    ] {
        stored.ok(&command.split(' ').collect::<Vec<_>>()).await;
    }
    let mut answers = Vec::new();
    for (token, name, arguments) in [
        ("app.token", "host_updates", json!({ "cursor": "0", "kinds": ["all"] })),
        ("app.token", "host_status", json!({})),
        ("app.token", "host_status", json!({ "task": "T-001" })),
        ("app.token", "host_questions", json!({})),
        ("app.token", "host_diff", json!({ "task": "T-001" })),
        ("app.token", "host_attachment", json!({ "id": done["evidence"]["attachments"][0]["id"] })),
        ("app.token", "machines", json!({})),
        ("app.token", "mailbox_status", json!({})),
        ("app.token", "mailbox_replies", json!({ "after": 0 })),
        ("owner.token", "token_list", json!({})),
        ("owner.token", "account_list", json!({})),
        ("owner.token", "webhook_list", json!({})),
    ] {
        answers.push(json!([token, name, arguments, stored.answer(&server, token, name, &arguments).await]));
    }
    fs::write(stored.0.path("answers.json"), format!("{:#}", json!(answers))).unwrap();
    server.stop().await;

    let url = postgres().await;
    stored.ok(&["backup", "hub.backup"]).await;
    stored.ok(&["migrate", "--to", &url]).await;
    stored.on_postgres("pg_dump", &["--no-owner", "--file=hub.sql", &url]).await;
    let parts = ["home", "app", "answers.json", "hub.backup", "hub.sql"];
    stored
        .tar(&[&["--numeric-owner", "--exclude=*.sample", "-czf", archive.to_str().unwrap()][..], &parts].concat())
        .await;
}

/// A later version may say more, and never less.
fn assert_holds(now: &Value, then: &Value, at: &str) {
    match then {
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| !VOLATILE_FIELDS.contains(&name.as_str())) {
                assert_holds(&now[name], field, &format!("{at}.{name}"));
            }
        }
        Value::Array(items) if now.as_array().is_some_and(|now| now.len() == items.len()) => {
            for (index, item) in items.iter().enumerate() {
                assert_holds(&now[index], item, &format!("{at}[{index}]"));
            }
        }
        // A link has the port of the hub that gave it.
        Value::String(link) if link.starts_with("http://127.0.0.1:") => {
            assert_eq!(text(now).splitn(4, '/').nth(3), link.splitn(4, '/').nth(3), "{at}");
        }
        _ => assert_eq!(now, then, "{at}"),
    }
}

/// Opens an archive with the hub's data from its SQLite file, from its backup or from its dump, and carries on.
async fn carry_on(archive: &Path) {
    for from in ["sqlite", "backup", "postgres"] {
        let mut stored = Stored::new();
        stored.tar(&["--no-same-owner", "-xzf", archive.to_str().unwrap()]).await;
        if from != "postgres" {
            fs::remove_file(stored.0.home.join("data/on-postgres")).unwrap();
        }
        if from != "sqlite" {
            fs::remove_file(stored.0.home.join("data/hub.db")).unwrap();
        }
        if from == "backup" {
            stored.ok(&["restore", "hub.backup"]).await;
        } else if from == "postgres" {
            let url = postgres().await;
            stored.on_postgres("psql", &["--set=ON_ERROR_STOP=1", "--file=hub.sql", &url]).await;
            stored.0.env.push(("TIELINE_DATABASE_URL", url.into()));
        }

        let (server, mut app) = stored.up().await;
        let answers: Vec<[Value; 4]> = serde_json::from_str(&stored.0.read("answers.json")).unwrap();
        for [token, name, arguments, then] in &answers {
            let now = stored.answer(&server, text(token), text(name), arguments).await;
            assert_holds(&now, then, &format!("{} from {from}: {name}", archive.display()));
        }
        let owner = Owner::by_link(&server.url, &stored.ok(&["open"]).await).await;
        assert_has!(owner.page("/").await, "Land T-001");
        assert_has!(owner.page("/tasks?q=new.txt").await, "한글 work");
        let asked = app.next("T-002", "question").await;
        let prompt = app.next("T-003", "question").await;
        app.call("host_answer", json!({ "question": asked["question"], "choice": "B" })).await;
        stored.ok(&["approve", text(&prompt["question"])]).await;
        for task in ["T-002", "T-003"] {
            app.next(task, "completed").await;
        }
        // Version 0.1.0 had no chains.
        let has_chain = !archive.ends_with("0.1.0.tar.gz");
        if has_chain {
            assert_eq!(app.next("T-005", "completed").await["evidence"]["files"], json!(["later.txt"]));
        }
        let next_task = if has_chain { "T-006" } else { "T-005" };
        assert_eq!(app.work("@say a-stored-value", "completed").await["task"], next_task);
        assert_has!(app.call("host_status", json!({ "task": next_task })).await, "[redacted KEY]");
        stored.ok(&["land", "T-001"]).await;
        assert_eq!(stored.0.read("app/new.txt"), "new\n");
        assert_eq!(app.call("mailbox_send", json!({ "text": "Waiting", "client_id": "Waiting" })).await["id"], 2);
        assert_has!(stored.ok(&["send", "Third"]).await, "3");
        server.stop().await;
    }
}

/// Version 0.1.0 made each task a worktree of the owner's repository, in the home.
#[tokio::test]
async fn a_worktree_of_the_first_release_moves_over_with_all_that_was_not_committed() {
    let stored = Stored::new();
    let archive = golden::root().join("crates/tieline/tests/stored/0.1.0.tar.gz");
    stored.tar(&["--no-same-owner", "-xzf", archive.to_str().unwrap()]).await;
    fs::remove_file(stored.0.home.join("data/on-postgres")).unwrap();
    let app_repo = Repo { path: stored.0.path("app") };
    let old_folder = stored.0.home.join("worktrees/T-002");
    for (name, content) in
        [("staged", "staged"), ("untracked", "untracked"), ("README.md", "edited"), (".env", "private")]
    {
        fs::write(old_folder.join(name), content).unwrap();
    }
    fs::write(stored.0.home.join("data/tasks/T-002.furniture.json"), r#"{".env":"copied"}"#).unwrap();
    app_repo.git(&["--git-dir=.git/worktrees/T-002", "--work-tree=../home/worktrees/T-002", "add", "staged"]);
    fs::write(old_folder.join("staged"), "changed since").unwrap();
    stored.ok(&["agent", "folder", "tasks"]).await;

    let (server, mut app) = stored.up().await;
    // No task runs before all have moved.
    app.work("@say Moved.", "completed").await;
    assert_eq!(app_repo.git(&["worktree", "list"]).lines().count(), 1);
    app_repo.git(&["gc", "--prune=now"]);
    let asked = app.next("T-002", "question").await;
    let look = "@sh echo \"$PWD $(git show :staged)\" > seen";
    app.call("host_answer", json!({ "question": asked["question"], "text": look })).await;
    assert_eq!(
        app.next("T-002", "completed").await["evidence"]["files"],
        json!(["README.md", "seen", "staged", "untracked"])
    );
    assert_eq!(app_repo.git(&["show", "tieline/T-002:seen"]), "/mnt/tasks/T-002 staged");
    server.stop().await;
}

#[tokio::test]
async fn what_the_next_release_would_store_opens() {
    let site = Site::on_sqlite();
    store(&site.path("next.tar.gz")).await;
    carry_on(&site.path("next.tar.gz")).await;
}

#[tokio::test]
async fn what_each_release_stored_opens_whole_and_its_work_goes_on() {
    let folder = golden::root().join("crates/tieline/tests/stored");
    let own = folder.join(concat!(env!("CARGO_PKG_VERSION"), ".tar.gz"));
    if golden::is_updating() && !own.exists() {
        fs::create_dir_all(&folder).unwrap();
        store(&own).await;
    }
    assert!(own.exists(), "this version has no stored home; run `UPDATE_GOLDEN=1 scripts/test rust stored`");
    for entry in fs::read_dir(folder).unwrap() {
        carry_on(&entry.unwrap().path()).await;
    }
}
