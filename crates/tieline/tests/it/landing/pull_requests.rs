//! Pull requests on a real Gitea, and what a slow or missing forge does. `e2e/pull-request.test.js` has the real gh and glab.

use reqwest::Method;
use serde_json::{Value, json};
use tieline_testkit::{CommandOutput, Gitea, Owner, Repo, Site, assert_has};

use crate::{Rig, text};

pub(super) async fn project(users: &[&str]) -> Gitea {
    let gitea = Gitea::start(users).await;
    gitea
        .call("team", Method::POST, "user/repos", json!({ "name": "app", "auto_init": true, "default_branch": "main" }))
        .await;
    gitea
}

pub(super) async fn rig_on_clone_of(remote: &str, rules: &[&str]) -> Rig {
    let site = Site::default();
    let cloned = CommandOutput::of(&mut site.command_of("git", &["clone", remote, "app"]), b"").await;
    assert_eq!(cloned.code, 0, "{cloned:#?}");
    let repo = Repo { path: site.path("app") };
    Rig::with_repo(site, repo, rules).await
}

pub(super) async fn pull(gitea: &Gitea, number: u32) -> Value {
    gitea.call("team", Method::GET, &format!("repos/team/app/pulls/{number}"), json!({})).await
}

#[tokio::test]
async fn two_machines_open_update_merge_and_close_their_own_pull_requests_on_gitea() {
    let gitea = project(&["team"]).await;
    let remote = gitea.remote(Some("team"), "team/app");
    let (mut rig, mut other) =
        tokio::join!(rig_on_clone_of(&remote, &["--check", "echo private-$((6 * 7))"]), rig_on_clone_of(&remote, &[]));
    rig.repo.git(&["lfs", "install", "--local", "--skip-repo"]);
    rig.repo.commit(".gitattributes", "*.bin filter=lfs -text\n");
    rig.repo.git(&["push"]);
    rig.repo.commit("unpushed", "");
    rig.app.work("Add a model\n@sh echo weights > model.bin\n@say It is small.", "completed").await;
    other.app.work("Add two\n@sh touch two", "completed").await;

    rig.repo.git(&["remote", "set-url", "origin", &gitea.remote(None, "team/app")]);
    assert_has!(rig.cannot_land(&["T-001", "--pr"]).await, "there is no sign-in", "credential helper");
    rig.repo.git(&["remote", "set-url", "origin", &remote]);
    let protection = json!({ "rule_name": "tieline/*" });
    gitea.call("team", Method::POST, "repos/team/app/branch_protections", protection).await;
    let protected = rig.cannot_land(&["T-001", "--pr"]).await;
    assert_has!(protected, "nothing was changed", "protected branch", "remote.pushDefault");
    assert!(!protected.contains("only-for-tests") && rig.repo.git(&["ls-remote", "origin", "tieline/*"]).is_empty());
    gitea.call("team", Method::DELETE, "repos/team/app/branch_protections/tieline%2F*", json!({})).await;

    assert_has!(rig.site.ok(&["land", "T-001", "--pr"]).await, "/team/app/pulls/1");
    assert_has!(other.site.ok(&["land", "T-001", "--pr"]).await, "/team/app/pulls/2");
    let first = pull(&gitea, 1).await;
    assert_has!(rig.site.ok(&["land", "T-001", "--pr"]).await, "/team/app/pulls/1");
    assert_eq!(
        (&pull(&gitea, 1).await["head"]["sha"], &first["title"]),
        (&first["head"]["sha"], &json!("Add a model"))
    );
    assert_has!(first["body"], "It is small.", format!("The check passed on {}", text(&first["head"]["sha"])));
    assert!(!text(&first["body"]).contains("private-42"));
    assert_has!(pull(&gitea, 2).await["body"], "Unchecked");
    assert_eq!(rig.task("T-001").await["work"]["pull_request"]["state"], "open");

    rig.follow("T-001", "@sh touch more", "completed").await;
    assert_has!(rig.site.ok(&["land", "T-001", "--pr"]).await, "/team/app/pulls/1");
    let updated = pull(&gitea, 1).await;
    let branch = text(&first["head"]["ref"]);
    assert_has!(updated["body"], rig.repo.git(&["ls-remote", "origin", branch])[..40].to_owned());
    let clone = format!(
        "git lfs install --skip-repo > /dev/null; git clone -qb {branch} {remote} fresh; cd fresh; ls; cat model.bin"
    );
    let fresh = CommandOutput::of(&mut other.site.command_of("sh", &["-ec", &clone]), b"").await;
    assert_eq!(fresh.stdout, "README.md\nmodel.bin\nmore\nweights\n", "{fresh:#?}");

    let suggestion = json!({ "content": "", "branch": pull(&gitea, 2).await["head"]["ref"] });
    gitea.call("team", Method::POST, "repos/team/app/contents/suggested", suggestion).await;
    assert_has!(other.cannot_land(&["T-001", "--pr"]).await, "someone else has pushed");

    gitea.call("team", Method::POST, "repos/team/app/pulls/1/merge", json!({ "Do": "squash" })).await;
    gitea.call("team", Method::PATCH, "repos/team/app/pulls/2", json!({ "state": "closed" })).await;
    rig.told("T-001", "was merged").await;
    rig.told("T-001", "has given up its folder").await;
    other.told("T-001", "was closed").await;
    for (rig, landed, state) in [(&rig, json!("main"), "merged"), (&other, json!(null), "closed")] {
        let work = rig.task("T-001").await["work"].take();
        assert_eq!((&work["landed"], text(&work["pull_request"]["state"])), (&landed, state));
    }
}

#[tokio::test]
async fn a_pull_request_from_a_fork_on_gitea_is_not_taken_for_another_forks() {
    let gitea = project(&["team", "me", "stranger"]).await;
    for user in ["me", "stranger"] {
        gitea.call(user, Method::POST, "repos/team/app/forks", json!({})).await;
    }
    gitea.call("team", Method::POST, "repos/team/app/contents/README.md.new", json!({ "content": "" })).await;
    let mut rig = rig_on_clone_of(&gitea.remote(Some("me"), "me/app"), &["--forge", "none"]).await;
    rig.app.work("Add one\n@sh touch one", "completed").await;
    let upstream = gitea.remote(None, "team/app");
    rig.repo.git(&["remote", "add", "upstream", &upstream.replace("127.0.0.1", "localhost")]);
    assert_has!(rig.cannot_land(&["T-001", "--pr"]).await, "cannot be a fork", "remote.origin.gh-resolved");
    rig.repo.git(&["remote", "set-url", "upstream", &upstream]);
    let pushed = rig.site.ok(&["land", "T-001", "--pr"]).await;
    let branch = pushed.split([' ', '.']).find(|word| word.starts_with("tieline/")).unwrap();
    gitea
        .call(
            "stranger",
            Method::POST,
            "repos/stranger/app/contents/theirs",
            json!({ "content": "", "new_branch": branch }),
        )
        .await;
    let theirs = json!({ "head": format!("stranger:{branch}"), "base": "main", "title": "Theirs" });
    gitea.call("stranger", Method::POST, "repos/team/app/pulls", theirs).await;

    rig.allow(&["--forge", "auto"]).await;
    assert_has!(rig.site.ok(&["land", "T-001", "--pr"]).await, "/team/app/pulls/2");
    assert_eq!(pull(&gitea, 2).await["head"]["repo"]["full_name"], "me/app");
    gitea.call("team", Method::POST, "repos/team/app/pulls/2/merge", json!({ "Do": "rebase" })).await;
    rig.told("T-001", "was merged").await;
    assert_has!(rig.cannot_land(&["T-001"]).await, "has landed by its pull request", "git pull");
    assert_eq!(rig.follow("T-001", "@sh echo pushed > one", "completed").await["evidence"]["files"], json!(["one"]));

    // A pull request that is merged while it is out of date leaves the newer work in review, and only that is pushed next.
    rig.site.ok(&["land", "T-001", "--pr"]).await;
    rig.follow("T-001", "@sh echo newer > one", "completed").await;
    gitea.call("team", Method::POST, "repos/team/app/pulls/3/merge", json!({ "Do": "squash" })).await;
    rig.told("T-001", "merged without its latest changes").await;
    assert_eq!(rig.task("T-001").await["work"]["landed"], json!(null));
    assert_has!(rig.site.ok(&["land", "T-001", "--pr"]).await, "/team/app/pulls/4");
    assert_eq!(rig.repo.git(&["show", &format!("origin/{branch}:one")]), "newer");
}

#[tokio::test]
async fn a_slow_forge_holds_nothing_up_and_a_remote_that_hangs_is_given_up_on() {
    let mut site = Site::default();
    let gh = r#"[ "$2" = list ] && echo '[]' && exit; [ "$2" = view ] && echo '{"state": "OPEN"}' && exit
                echo > "$SITE/began"; cat "$SITE/go" > /dev/null; echo https://github.com/me/app/pull/7"#;
    site.script("gh", gh).await;
    let mut rig = Rig::on(site, &[]).await;
    let remote = rig.site.path("remote.git").display().to_string();
    rig.repo.git(&["clone", "--bare", ".", &remote]);
    rig.repo.git(&["remote", "add", "origin", "https://github.com/me/app.git"]);
    rig.repo.git(&["config", &format!("url.{remote}.insteadOf"), "https://github.com/me/app.git"]);
    rig.site.pipe("began").await;
    rig.site.pipe("go").await;
    let done = rig.app.work("@sh touch one", "completed").await;
    rig.app.work("@sh touch two", "completed").await;
    rig.app.work("@ask Still open?", "question").await;

    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let fields = [
        ("task", "T-001"),
        ("commit", text(&done["evidence"]["commit"])),
        ("pull_request", "true"),
        ("machine", text(&done["machine"])),
    ];
    let meanwhile = async {
        rig.site.hear("began").await;
        assert_has!(rig.site.ok(&["host", "cancel", "T-003"]).await, "is cancelled");
        // The connection is taken, and never answered.
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        rig.repo.git(&["remote", "set-url", "origin", &format!("git://{}/app.git", silent.local_addr().unwrap())]);
        assert_has!(
            rig.cannot_land(&["T-002", "--pr"]).await,
            "nothing was changed",
            "origin did not answer within 30 seconds"
        );
        rig.site.ok(&["land", "T-002"]).await;
    };
    let (answer, ()) = tokio::join!(owner.act("land", &fields), meanwhile);
    assert_has!(answer["message"], "T-001 is landing");
    rig.site.release("go").await;
    assert_has!(rig.app.next("T-001", "landed").await["text"], "https://github.com/me/app/pull/7");
}
