//! Landing, discarding and pruning.

mod by_hand;
mod checkout;
mod discarding;
mod feedback;
mod moving;
mod pull_requests;
mod queue;
mod rules;

use serde_json::{Value, json};
use tieline_testkit::{Repo, assert_has};

use crate::{Rig, text};

impl Rig {
    fn main(&self) -> String {
        self.repo.git(&["rev-parse", "main"])
    }

    /// The subjects of main's commits, newest first.
    pub(crate) fn subjects(&self) -> Vec<String> {
        self.repo.git(&["log", "--topo-order", "--format=%s", "main"]).lines().map(Into::into).collect()
    }

    /// The reason why a landing changes nothing.
    pub(crate) async fn cannot_land(&self, arguments: &[&str]) -> String {
        let state = || (self.main(), self.repo.git(&["--no-optional-locks", "status", "--porcelain"]));
        let before = state();
        let reason = self.site.refused(&[&["land"], arguments].concat()).await;
        assert_eq!(state(), before, "{reason}");
        reason
    }

    /// Waits for a task's next update that has these words.
    pub(crate) async fn told(&mut self, task: &str, words: &str) -> Value {
        self.app.hear(words, |update| update["task"] == task && text(&update["text"]).contains(words)).await
    }

    fn folder(&self, task: &str) -> Repo {
        Repo { path: self.site.home.join("worktrees").join(task) }
    }

    pub(crate) async fn task(&self, task: &str) -> Value {
        self.app.call("host_status", json!({ "task": task })).await["task"].take()
    }

    /// Has every worker run this line at the end of each turn from now on.
    pub(crate) fn script_workers(&self, line: &str) {
        crate::write(&self.site, "script", line);
    }
}

#[tokio::test]
async fn a_task_lands_once_and_a_follow_up_goes_on_from_there() {
    let mut rig = Rig::new(&[]).await;
    rig.app.work("@sh echo one > one", "completed").await;
    rig.app.work("@ask Still open?", "question").await;
    assert_has!(rig.cannot_land(&["T-002"]).await, "is waiting");
    assert_has!(rig.cannot_land(&["T-099"]).await, "no task T-099");
    assert_has!(rig.cannot_land(&["T-001", "--into", "nowhere"]).await, "there is no branch nowhere");
    assert_has!(rig.site.ok(&["land", "t-1"]).await, "Landed T-001 on main");
    assert_has!(rig.app.next("T-001", "landed").await["text"], "landed on main");
    assert_has!(rig.site.ok(&["land", "T-001"]).await, "already has");
    assert_has!(rig.site.ok(&["host", "status", "T-001"]).await, "(landed on main)");

    rig.told("T-001", "has given up its folder").await;
    assert!(
        !rig.site.home.join("worktrees/T-001").exists() && rig.repo.git(&["branch", "--list", "*T-001"]).is_empty()
    );
    assert_has!(rig.app.call("host_diff", json!({ "task": "T-001" })).await["diff"], "+one");
    rig.repo.git(&["reset", "--hard", "main~"]);
    rig.repo.git(&["gc", "--prune=now"]);
    assert_has!(rig.site.ok(&["land", "T-001"]).await, "Landed T-001 on main");
    rig.repo.git(&["switch", "--create", "other", "main~"]);
    let again = rig.follow("T-001", "@sh sed -i s/one/two/ one", "completed").await;
    assert_eq!(again["evidence"]["files"], json!(["one"]));

    rig.server.stop().await;
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!((rig.repo.git(&["show", "main:one"]), rig.repo.path.join("one").exists()), ("two".into(), false));
}

#[tokio::test]
async fn an_app_can_only_ask_for_a_landing() {
    let mut rig = Rig::new(&["--approvals", "app"]).await;
    rig.app.work("@sh echo one > file", "completed").await;
    let ask =
        async |rig: &Rig| text(&rig.app.call("host_land", json!({ "task": "T-001" })).await["question"]).to_owned();
    let first = ask(&rig).await;
    assert_eq!((ask(&rig).await, rig.app.state("T-001").await), (first.clone(), json!("completed")));
    assert_has!(
        rig.app.refused("host_answer", json!({ "question": first, "choice": "allow" })).await,
        "only the owner"
    );

    // More work withdraws the prompt, which named the commit before it.
    rig.app.next("T-001", "question").await;
    rig.app.followup("T-001", "@sh echo two > file").await;
    rig.app.next("T-001", "completed").await;
    rig.site.refused(&["approve", &first]).await;
    rig.site.ok(&["deny", &ask(&rig).await]).await;
    assert!(!rig.repo.path.join("file").exists());

    let last = ask(&rig).await;
    rig.repo.write("file", "mine\n");
    assert_has!(rig.site.refused(&["approve", &last]).await, "did not land", "would overwrite: file");
    std::fs::remove_file(rig.repo.path.join("file")).unwrap();
    let last = ask(&rig).await;
    rig.crash().await;
    assert_has!(rig.site.ok(&["approve", &last]).await, "landed on main");
    assert_eq!(
        (rig.repo.read("file"), rig.app.call("host_questions", json!({})).await["questions"].take()),
        ("two\n".into(), json!([]))
    );
    assert_has!(rig.app.refused("host_land", json!({ "task": "T-001" })).await, "already landed");
    rig.app.work("@say Nothing to do", "completed").await;
    assert_has!(rig.app.refused("host_land", json!({ "task": "T-002" })).await, "nothing to land");
}
