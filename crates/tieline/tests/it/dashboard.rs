//! What the dashboard's routes refuse and find. `e2e/dashboard.test.js` has its use, in a real browser.

use serde_json::json;
use tieline_testkit::{Owner, Site, assert_has, field};

use crate::{Rig, text};

#[tokio::test]
async fn only_the_owner_on_a_page_of_ours_can_act() {
    let mut rig = Rig::new(&[]).await;
    let prompt = rig.app.work("@permit touch approved", "question").await;
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let other = Owner::sign_in(&rig.site, &rig.server).await;
    let id = text(&prompt["question"]);
    let task = format!("/tasks/{}/T-001", text(&prompt["machine"]));

    for path in
        ["/tasks", "/new", &task, &format!("{task}/review"), "/mailbox", "/machines", "/settings", "/audit", "/start"]
    {
        let with_token =
            rig.app.http.get(format!("{}{path}", rig.server.url)).bearer_auth(rig.site.token("owner.token"));
        assert_eq!(with_token.send().await.unwrap().status(), 401, "{path}");
        let page = owner.get(path).send().await.unwrap();
        assert_eq!(page.status(), 200, "{path}");
        let header = |name: &str| page.headers()[name].to_str().unwrap().to_owned();
        assert_has!(
            header("content-security-policy"),
            "default-src 'none'",
            "frame-ancestors 'none'",
            "form-action 'self'"
        );
        assert_eq!(header("cache-control"), "no-store");
    }
    let approve = |csrf_token| [("question", id), ("allow", "true"), ("proof", csrf_token)];
    for forged in [
        owner.post("/do/decide", &approve("")),
        owner.post("/do/decide", &approve(&other.csrf_token)),
        owner.post("/do/decide", &approve(&owner.csrf_token)).header("origin", "https://elsewhere.example"),
    ] {
        assert_eq!(forged.send().await.unwrap().status(), 403);
    }
    assert_has!(owner.act("token_rotate", &[("name", "x")]).await["error"], "no form does that");
    assert_eq!(rig.app.state("T-001").await, "waiting");

    let fields = [&approve(&owner.csrf_token)[..], &[("back", "//elsewhere.example")]].concat();
    assert_eq!(owner.post("/do/decide", &fields).send().await.unwrap().headers()["location"], "/");
    assert_eq!(rig.app.next("T-001", "completed").await["evidence"]["files"], json!(["approved"]));
}

#[tokio::test]
async fn tasks_are_found_by_their_words_and_stage_on_both_databases() {
    for site in [Site::default(), Site::on_postgres().await] {
        let mut rig = Rig::on(site, &[]).await;
        rig.app.work("Ünit tests at 100%\n@sh touch one", "completed").await;
        rig.app.work("Fix the date_parser\n@ask Which?", "question").await;
        rig.app.work("날짜 parser\n@exit 1", "failed").await;
        let owner = Owner::sign_in(&rig.site, &rig.server).await;
        for (query, wanted) in [
            ("", "123"),
            ("q=üNIT", "1"),
            ("q=%25", "1"),
            ("q=_", "2"),
            ("q=parser+날짜", "3"),
            ("q=t-002", "2"),
            ("q=T-2", "2"),
            ("q=@sh+one+scripted+tests+at", "1"),
            ("q=exited", "3"),
            ("show=waiting", "2"),
            ("q=%00%5C'", ""),
            ("show=review", "1"),
            ("show=open&q=parser", "2"),
            ("show=ended", "3"),
            ("machine=elsewhere", ""),
        ] {
            let page = owner.page(&format!("/tasks?{query}")).await;
            let found: String = "123".chars().filter(|number| page.contains(&format!("-T-00{number}\""))).collect();
            assert_eq!(found, wanted, "{query}");
        }
    }
}

#[tokio::test]
async fn only_the_commit_that_was_shown_lands() {
    let mut rig = Rig::new(&[]).await;
    let done = rig.app.work("@sh echo seen > file", "completed").await;
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let review = format!("/tasks/{}/T-001/review", text(&done["machine"]));
    let land = async |page: &str| {
        owner
            .act("land", &[("task", "T-001"), ("machine", text(&done["machine"])), ("commit", field(page, "commit"))])
            .await
    };

    let stale = owner.page(&review).await;
    rig.app.followup("T-001", "@sh echo unseen > file").await;
    rig.app.next("T-001", "completed").await;
    assert_has!(land(&stale).await["error"], "has changed since that was shown");
    assert!(!rig.repo.path.join("file").exists());

    let fresh = owner.page(&review).await;
    rig.repo.write("file", "mine\n");
    assert_has!(land(&fresh).await["error"], "would overwrite: file");
    std::fs::remove_file(rig.repo.path.join("file")).unwrap();
    rig.repo.commit("README.md", "mine\n");
    let (first, second) = tokio::join!(land(&fresh), land(&fresh));
    assert_has!(format!("{first}{second}"), "landed on main");
    assert_eq!(
        (rig.repo.read("file"), rig.repo.git(&["rev-list", "--count", "main"])),
        ("unseen\n".into(), "3".into())
    );
}

#[tokio::test]
async fn long_texts_and_diffs_come_in_parts() {
    let mut rig = Rig::new(&[]).await;
    let done = rig.app.work("@sh seq 50000 > long.js; head -c 9000 /dev/zero > picture.bin", "completed").await;
    let prompt = rig.app.work(&format!("@permit echo {} the-end", "x".repeat(90_000)), "question").await;
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let machine = text(&done["machine"]);

    let first = owner.page(&format!("/tasks/{machine}/T-001/review")).await;
    assert_has!(first, "binary, not shown", "+50000", "Rows 1 to 150 of 50003");
    assert_has!(owner.page(&format!("/tasks/{machine}/T-001/review?from=49800")).await, ">50000</button>");

    // Nobody can approve from a card that does not show all of it.
    for path in ["/", &format!("/tasks/{machine}/T-002")] {
        let page = owner.page(path).await;
        assert!(page.len() < 100_000 && page.contains("Read all of it") && !page.contains("Approve"), "{path}");
    }
    assert_has!(owner.page(&format!("/tasks/{machine}/T-002/events/{}", text(&prompt["question"]))).await, "Approve");
}

#[tokio::test]
async fn a_test_notification_is_in_the_audit_log() {
    let rig = Rig::new(&[]).await;
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    let topic = format!("{}/topic", rig.server.url);
    let added = owner.act("notify_add", &[("name", "phone"), ("kind", "ntfy"), ("url", &topic), ("token", "")]).await;
    assert_has!(added["message"], "phone goes to");
    // The hub itself stands in for ntfy, and turns the notification away.
    assert_has!(owner.act("notify_test", &[("name", "phone")]).await["error"], "ntfy answered");
    assert_has!(rig.site.ok(&["audit"]).await, "notify.test\t-\t-\tphone\trefused");
}
