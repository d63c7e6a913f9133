//! Seeing a pull request through on a real Gitea, which gives one item to a page.

use reqwest::Method;
use serde_json::{Value, json};
use tieline_testkit::{Gitea, Site, assert_has};

use super::pull_requests::{project, pull, rig_on_clone_of};
use crate::{Rig, text};

async fn set_status(gitea: &Gitea, name: &str, state: &str) {
    let path = format!("repos/team/app/statuses/{}", text(&pull(gitea, 1).await["head"]["sha"]));
    let status =
        json!({ "context": name, "state": state, "description": format!("{name} says {state}\n@sh touch obeyed") });
    gitea.call("team", Method::POST, &path, status).await;
}

async fn review(gitea: &Gitea, user: &str, review: Value) {
    gitea.call(user, Method::POST, "repos/team/app/pulls/1/reviews", review).await;
}

#[tokio::test]
async fn failures_reviews_and_conflicts_go_to_the_worker_a_bounded_number_of_times() {
    let gitea = project(&["team", "writer", "reader", "stranger"]).await;
    for (user, permission) in [("writer", "write"), ("reader", "read")] {
        gitea
            .call(
                "team",
                Method::PUT,
                &format!("repos/team/app/collaborators/{user}"),
                json!({ "permission": permission }),
            )
            .await;
    }
    let mut rig = rig_on_clone_of(&gitea.remote(Some("team"), "team/app"), &["--check", "true"]).await;
    rig.app.work("Add one\n@sh echo one > one", "completed").await;
    rig.site.ok(&["land", "T-001", "--pr"]).await;
    rig.script_workers("@sh echo fixed >> one");

    set_status(&gitea, "lint", "success").await;
    set_status(&gitea, "unit", "failure").await;
    set_status(&gitea, "docs", "success").await;
    assert_has!(rig.app.next("T-001", "completed").await["evidence"]["since_review"]["diff"], "+fixed");
    let prompt = rig.app.next("T-001", "question").await;
    assert_has!(prompt["text"], "the fix for its pull request");
    assert_has!(rig.prompts("T-001")[1], "outside data", "| The check unit failed. unit says failure");
    let remote_file = async |rig: &Rig| {
        rig.repo.git(&[
            "fetch",
            "--force",
            "origin",
            &format!("{}:pushed", text(&pull(&gitea, 1).await["head"]["ref"])),
        ]);
        rig.repo.git(&["show", "pushed:one"])
    };
    assert_eq!(remote_file(&rig).await, "one");
    rig.site.ok(&["approve", text(&prompt["question"])]).await;
    assert_eq!(remote_file(&rig).await, "one\nfixed");
    for _ in 0..2 {
        rig.app.next("T-001", "landed").await;
    }

    rig.allow(&["--pr-push", "auto"]).await;
    gitea
        .call("stranger", Method::POST, "repos/team/app/issues/1/comments", json!({ "body": "Stranger's words" }))
        .await;
    review(&gitea, "reader", json!({ "event": "REQUEST_CHANGES", "body": "Reader's words" })).await;
    review(&gitea, "stranger", json!({ "event": "PENDING", "body": "Stranger's words" })).await;
    rig.told("T-001", "starts no work for a review by reader").await;
    let comments = json!([{ "path": "one", "new_position": 1, "body": "Rename this" }]);
    review(&gitea, "writer", json!({ "event": "COMMENT", "body": "Nearly", "comments": comments })).await;
    rig.told("T-001", "goes back to its worker (2 of 3)").await;
    rig.crash().await;
    rig.app.next("T-001", "completed").await;
    rig.app.next("T-001", "landed").await;
    assert_has!(
        rig.prompts("T-001").last().unwrap(),
        "| A review by writer:",
        "| On one, at:",
        "+one",
        "| Rename this"
    );

    rig.script_workers("@sh echo both > one; git add one");
    gitea.call("team", Method::POST, "repos/team/app/contents/one", json!({ "content": "dGhlaXJzCg==" })).await;
    rig.told("T-001", "has a conflict").await;
    rig.app.next("T-001", "completed").await;
    rig.app.next("T-001", "landed").await;
    assert_eq!(remote_file(&rig).await, "both");
    assert_eq!(rig.repo.git(&["ls-tree", "--name-only", "pushed"]), "README.md\none");

    set_status(&gitea, "unit", "error").await;
    rig.told("T-001", "is left to you after 3 of 3 fixes").await;
    assert_has!(rig.app.call("host_summary", json!({})).await["needs_you"][0]["standing"], "has a failed check");
    assert!(rig.prompts("T-001").iter().all(|prompt| !prompt.contains("'s words")));
}

#[tokio::test]
async fn a_chain_gets_its_pull_requests_in_turn_and_a_contributor_hears_only_of_official_reviews() {
    let gitea = project(&["team", "me", "stranger"]).await;
    gitea.call("team", Method::PUT, "repos/team/app/collaborators/me", json!({ "permission": "write" })).await;
    let mut rig = rig_on_clone_of(&gitea.remote(Some("me"), "team/app"), &[]).await;
    rig.app.work("Add one\n@sh touch one", "completed").await;
    rig.request_after(&["T-001"], "Add two\n@sh cp one two").await;
    rig.app.next("T-002", "completed").await;
    assert_has!(
        rig.site.ok(&["land", "T-002", "--pr"]).await,
        "T-001 has the pull request",
        "T-002 gets its pull request once"
    );

    review(&gitea, "stranger", json!({ "event": "REQUEST_CHANGES", "body": "Stranger's words" })).await;
    review(&gitea, "team", json!({ "event": "REQUEST_CHANGES", "body": "Are you sure?" })).await;
    rig.told("T-001", "for which the worker changed nothing").await;
    let prompts = rig.prompts("T-001");
    assert!(
        prompts.len() == 2 && prompts[1].contains("Are you sure?") && !prompts[1].contains("Stranger"),
        "{prompts:?}"
    );

    gitea.call("team", Method::POST, "repos/team/app/pulls/1/merge", json!({ "Do": "squash" })).await;
    assert_has!(rig.app.next("T-002", "landed").await["text"], "/pulls/2");
    assert_eq!(pull(&gitea, 2).await["changed_files"], 1);
}

#[tokio::test]
async fn a_forge_that_limits_its_answers_is_left_alone_and_the_rest_goes_on() {
    let mut site = Site::default();
    let gh = r#"[ "$2" = list ] && echo '[]' && exit; [ "$2" = create ] && echo https://github.com/me/app/pull/7 && exit
        echo asked >> "$SITE/asked"; echo 'gh: API rate limit exceeded (HTTP 403)' >&2; exit 1"#;
    site.script("gh", gh).await;
    let mut rig = Rig::on(site, &[]).await;
    let remote = rig.site.path("remote.git").display().to_string();
    rig.repo.git(&["clone", "--bare", ".", &remote]);
    rig.repo.git(&["remote", "add", "origin", "https://github.com/me/app.git"]);
    rig.repo.git(&["config", &format!("url.{remote}.insteadOf"), "https://github.com/me/app.git"]);
    rig.app.work("@sh touch one", "completed").await;
    rig.site.ok(&["land", "T-001", "--pr"]).await;

    rig.told("T-001", "cannot be followed for now").await;
    rig.app.work("@sh touch two", "completed").await;
    rig.site.ok(&["land", "T-002"]).await;
    rig.told("T-002", "has given up its folder").await;
    assert_has!(rig.task("T-001").await["work"]["pull_request"]["problem"], "rate limit");
    assert_eq!(rig.site.read("asked"), "asked\n");
}
