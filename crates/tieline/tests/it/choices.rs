//! What a request chooses: its worker, model, effort and mode, and where it starts and lands.

use serde_json::{Value, json};
use tieline_testkit::{Repo, Site, assert_has, program};

use crate::{Rig, each, text};

/// A rig with the workers `big`, which has the models `large` and `small`, `little`, which has `tiny`, and `scripted`.
async fn with_workers(rules: &[&str]) -> Rig {
    let site = Site::default();
    let worker = program("scripted-worker");
    for (name, models) in [("big", "--models=large,small"), ("little", "--models=tiny")] {
        site.ok(&["agent", "worker", "add", name, "--", worker.to_str().unwrap(), models]).await;
    }
    Rig::on(site, rules).await
}

async fn request(rig: &mut Rig, arguments: Value, kind: &str) -> Value {
    let task = rig.app.call("host_request", arguments).await["task"].take();
    rig.app.next(text(&task), kind).await
}

#[tokio::test]
async fn a_request_gets_its_model_and_effort_and_a_wrong_one_is_refused_with_the_choices() {
    let mut rig = with_workers(&["--worker", "little,big"]).await;
    let machine = rig.app.call("machines", json!({})).await["machines"][0].take();
    assert_eq!(
        machine["models"][0],
        json!({ "worker": "big", "models": ["large", "small"], "efforts": ["low", "high"] })
    );
    assert_eq!(
        [&machine["repos"][0]["workers"], &machine["repos"][0]["branches"]],
        [&json!(["little", "big"]), &json!(["main"])]
    );

    for (choices, words) in [
        (json!({ "worker": "big", "model": "huge" }), "large, small"),
        (json!({ "worker": "big", "model": "small", "effort": "high" }), "use one of: low"),
        (json!({ "worker": "scripted" }), "little, big"),
        (json!({ "mode": "auto" }), "use plan or edit"),
        (json!({ "worker": "big,little", "model": "large,small,tiny" }), "a model for each worker"),
    ] {
        let mut arguments = choices;
        arguments["text"] = "Work".into();
        assert_has!(rig.app.refused("host_request", arguments).await, words);
    }

    // The model alone says which worker.
    request(&mut rig, json!({ "text": "Work", "model": "SMALL", "effort": "low" }), "completed").await;
    assert_eq!(rig.site.worker_log("T-001")[..4], ["new", "mode small", "mode low", "mode acceptEdits"]);
    assert_has!(rig.site.ok(&["host", "status", "T-001"]).await, "(model small, effort low)", "the worker big");

    let race = rig
        .site
        .json(&["host", "request", "Race", "--worker", "big,big,little", "--model", "small,large,default", "--json"])
        .await;
    assert_eq!(race["race"], json!(["T-002", "T-003", "T-004"]));
    let tasks = rig.app.call("host_status", json!({})).await["tasks"].take();
    let mut pairs: Vec<_> =
        crate::list(&tasks).iter().map(|task| json!([task["id"], task["worker"], task["model"]]).to_string()).collect();
    pairs.sort();
    assert_eq!(pairs[1..], [r#"["T-002","big","small"]"#, r#"["T-003","big","large"]"#, r#"["T-004","little",null]"#]);
}

#[tokio::test]
async fn a_plan_goes_ahead_with_another_worker_which_gets_the_plan_and_the_setup() {
    let mut rig = with_workers(&["--worker", "big,little", "--setup", "touch \"$HOME/set-up\""]).await;
    request(
        &mut rig,
        json!({ "text": "Plan it\n@say First the parser.", "mode": "plan", "model": "small" }),
        "completed",
    )
    .await;
    assert!(rig.site.worker_log("T-001").contains(&"mode plan".into()) && !rig.site.path("set-up").exists());

    assert_has!(
        rig.site.ok(&["host", "watch", "T-001"]).await,
        "Next: tieline host followup T-001 \"go ahead\" --mode edit"
    );
    let going_ahead = json!({ "task": "T-001", "text": "@sh touch parser.js", "mode": "edit", "worker": "little" });
    rig.app.call("host_followup", going_ahead).await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["parser.js"]));
    assert_has!(rig.prompts("T-001")[1], "Plan it", "The last reply to the user was:\n\nFirst the parser.");
    let task = rig.app.call("host_status", json!({ "task": "T-001" })).await["task"].take();
    assert_eq!([&task["worker"], &task["model"]], [&json!("little"), &Value::Null]);
    assert!(rig.site.path("set-up").exists());
}

#[tokio::test]
async fn a_stuck_task_is_handed_over_at_once_and_a_refused_change_leaves_it_running() {
    let mut rig = with_workers(&["--worker", "big,little"]).await;
    rig.site.pipe("started").await;
    rig.app.request("@run touch first.txt\n@sh echo $$ > \"$SITE/started\"; sleep 600").await;
    let process = rig.site.hear("started").await;
    rig.app.next("T-001", "tool").await;
    rig.app.refused("host_followup", json!({ "task": "T-001", "text": "Go on", "model": "huge" })).await;
    assert!(rig.site.is_alive_inside(&process));
    rig.app.call("host_followup", json!({ "task": "T-001", "text": "@sh touch second.txt", "worker": "little" })).await;
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["first.txt", "second.txt"]));
}

#[tokio::test]
async fn a_task_is_held_to_the_repositorys_mode_when_the_owner_narrows_it_later() {
    let mut rig = with_workers(&["--mode", "auto"]).await;
    request(&mut rig, json!({ "text": "Work", "mode": "auto" }), "completed").await;
    rig.allow(&["--mode", "plan"]).await;
    assert_eq!(rig.follow("T-001", "@sh touch late.txt", "completed").await["evidence"]["files"], json!([]));
    assert_has!(rig.prompts("T-001")[1], "You are now in plan mode");
}

#[tokio::test]
async fn a_backport_starts_and_lands_on_its_branch_and_its_setup_stays_in_the_sandbox() {
    let mut rig =
        Rig::new(&["--setup", "echo \"${HTTPS_PROXY:+inside}\" >> \"$SITE/setups\"", "--check", "test ! -f new.txt"])
            .await;
    rig.repo.git(&["branch", "release/1.x"]);
    rig.repo.git(&["tag", "v1.0"]);
    rig.repo.commit("new.txt", "Only on main");
    let main = rig.repo.git(&["rev-parse", "main"]);
    for unknown in ["release/2.x", "main~1", "--all"] {
        assert_has!(
            rig.app.refused("host_request", json!({ "text": "Fix", "base": unknown })).await,
            "main, release/1.x"
        );
    }

    request(&mut rig, json!({ "text": "@sh touch fix.txt", "base": "release/1.x" }), "completed").await;
    assert_has!(rig.site.ok(&["land", "T-001"]).await, "release/1.x");
    assert_eq!(rig.repo.git(&["ls-tree", "--name-only", "release/1.x"]), "README.md\nfix.txt");
    assert_eq!(rig.repo.git(&["rev-parse", "main"]), main);
    assert_eq!(rig.site.read("setups"), "inside\ninside\n");

    request(&mut rig, json!({ "text": "@sh touch other.txt", "base": "v1.0" }), "completed").await;
    assert_has!(rig.site.refused(&["land", "T-002"]).await, "--into BRANCH");
    assert_has!(rig.app.refused("host_request", json!({ "text": "Fix", "base": "tieline/T-002" })).await, "follow-up");
}

#[tokio::test]
async fn a_remotes_branch_or_pull_request_gets_a_branch_that_follows_it() {
    let mut rig = Rig::new(&[]).await;
    let remote = rig.site.path("team/app.git");
    rig.repo.git(&["clone", "--bare", ".", remote.to_str().unwrap()]);
    rig.repo.git(&["remote", "add", "origin", remote.to_str().unwrap()]);
    rig.repo.git(&["clone", remote.to_str().unwrap(), "../colleague"]);
    let colleague = Repo { path: rig.site.path("colleague") };
    let push = |file: &str, refs: &[&str]| {
        colleague.commit(file, "Theirs");
        for name in refs {
            colleague.git(&["push", "origin", &format!("HEAD:{name}")]);
        }
    };
    push("unfetched.txt", &["refs/heads/unfetched"]);
    push("feature.txt", &["refs/heads/feature", "refs/pull/7/head"]);
    push("fork.txt", &["refs/merge-requests/8/head"]);

    for (base, branch, theirs) in [
        ("origin/unfetched", "unfetched", "unfetched.txt"),
        ("https://forge.example/team/app/pull/7", "feature", "feature.txt"),
        ("#8", "pr-8", "fork.txt"),
        ("!8", "pr-8", "newer.txt"),
    ] {
        if theirs == "newer.txt" {
            rig.repo.git(&["branch", "--force", "pr-8", "pr-8~"]);
            push(theirs, &["refs/merge-requests/8/head"]);
        }
        let completed =
            request(&mut rig, json!({ "text": format!("@sh cp {theirs} ours.txt"), "base": base }), "completed").await;
        assert_eq!(completed["evidence"]["files"], json!(["ours.txt"]), "{base}");
        rig.site.ok(&["land", text(&completed["task"])]).await;
        assert_eq!(
            rig.repo.git(&["show", &format!("{branch}:ours.txt"), &format!("{branch}:{theirs}")]),
            "TheirsTheirs"
        );
    }
    assert_eq!(rig.repo.git(&["config", "branch.feature.merge"]), "refs/heads/feature");
    assert_eq!(rig.repo.git(&["ls-tree", "--name-only", "main"]), "README.md");
    for (base, words) in [("#9", "no pull request 9"), ("https://forge.example/other/app/pull/7", "no remote")] {
        assert_has!(rig.app.refused("host_request", json!({ "text": "Fix", "base": base })).await, words);
    }
    assert_eq!(
        each(&rig.app.call("host_status", json!({})).await["tasks"], "base"),
        json!(["pr-8", "pr-8", "feature", "unfetched"])
    );
}
