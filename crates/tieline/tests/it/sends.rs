//! Nothing is doubled: keys, same words, receipts, and answers that come late or twice.

use futures::future::join_all;
use serde_json::json;
use tieline_testkit::{App, assert_has};

use crate::{Rig, each, list, text};

#[tokio::test]
async fn a_key_returns_the_first_result_also_after_a_crash_and_never_another_sends() {
    let mut rig = Rig::new(&[]).await;
    let key = "chat/42:msg_1+a=b@c.d-e";
    let first = rig.app.call("host_request", json!({ "text": "Fix the build", "key": key })).await;
    rig.crash().await;
    let again = rig.app.call("host_request", json!({ "text": "  fix THE\nbuild ", "key": key })).await;
    assert_eq!(
        (&again["request"], &again["task"], &again["repeat"]),
        (&first["request"], &first["task"], &json!(true))
    );

    assert_has!(
        rig.app.refused("host_request", json!({ "text": "Break the build", "key": key })).await,
        "already used",
        "nothing was sent"
    );
    assert_has!(
        rig.app.refused("host_followup", json!({ "task": "T-001", "text": "Fix the build", "key": key })).await,
        "already used"
    );
    for bad in ["", "two words", "ключ", &"k".repeat(101)] {
        assert_has!(rig.app.refused("host_request", json!({ "text": "Other", "key": bad })).await, "1 to 100 letters");
    }
    assert_eq!(list(&rig.app.call("host_status", json!({})).await["tasks"]).len(), 1);

    let other = App::new(&rig.server.url, &rig.site.ok(&["token", "create", "other", "--scope", "app"]).await);
    assert_eq!(other.call("host_request", json!({ "text": "Fix the build", "key": key })).await["task"], "T-002");
    assert_eq!(each(&other.call("host_receipts", json!({})).await["receipts"], "task"), json!(["T-002"]));
}

#[tokio::test]
async fn the_same_words_make_one_task_and_one_follow_up_even_when_they_race() {
    let mut rig = Rig::new(&[]).await;
    let sends = (0..16)
        .map(|n| rig.app.call("host_request", json!({ "text": "Once", "key": (n % 2 == 0).then(|| format!("k{n}")) })));
    let results = join_all(sends).await;
    assert!(results.iter().all(|result| result["task"] == "T-001"));
    assert_eq!(results.iter().filter(|result| result["repeat"] == false).count(), 1);
    // A key that came with a repeat names that send from then on.
    assert_has!(rig.app.refused("host_request", json!({ "text": "Twice", "key": "k14" })).await, "already used");
    rig.app.next("T-001", "completed").await;

    let first = rig.app.followup("T-001", "More").await;
    let second = rig.app.followup("T-001", "more ").await;
    assert_eq!(
        (&second["followup"], &first["repeat"], &second["repeat"]),
        (&first["followup"], &json!(false), &json!(true))
    );
    rig.app.next("T-001", "completed").await;
    assert_eq!(rig.prompts("T-001").len(), 2);
}

#[tokio::test]
async fn a_refused_send_leaves_its_key_free_and_has_a_receipt() {
    let mut rig = Rig::new(&[]).await;
    rig.app.refused("host_request", json!({ "text": "@ask Secret words?", "repo": "elsewhere", "key": "k" })).await;
    assert_eq!(
        rig.app.call("host_request", json!({ "text": "@ask Secret words?", "key": "k" })).await["repeat"],
        false
    );
    let question = rig.app.next("T-001", "question").await["question"].take();
    let wrong = json!({ "question": question, "task": "T-009", "text": "Secret", "key": "a" });
    assert_has!(rig.app.refused("host_answer", wrong).await, "is on T-001, not T-009");
    rig.app.call("host_answer", json!({ "question": question, "task": "T-001", "text": "Secret", "key": "a" })).await;

    let result = rig.app.try_call("host_receipts", json!({ "since": "30m" })).await.unwrap();
    let receipts = &result["structuredContent"]["receipts"];
    assert_eq!(each(receipts, "state"), json!(["delivered", "refused", "taken_up", "refused"]));
    assert_eq!(each(receipts, "key"), json!(["a", "a", "k", "k"]));
    assert!(!result.to_string().contains("Secret"));

    let page = rig.app.call("host_receipts", json!({ "limit": 3 })).await;
    let rest = rig.app.call("host_receipts", json!({ "limit": 3, "cursor": page["cursor"] })).await;
    assert_eq!((list(&page["receipts"]).len(), &rest), (3, &json!({ "receipts": [receipts[3]] })));
    assert_eq!(rig.app.call("host_receipts", json!({ "since": "2999-01-01T00:00:00Z" })).await["receipts"], json!([]));
}

#[tokio::test]
async fn a_stale_answer_is_refused_with_the_current_question_and_a_second_answer_changes_nothing() {
    let mut rig = Rig::new(&[]).await;
    let stale = rig.app.work("@ask First?\n@ask Second?|Yes|No", "question").await["question"].take();
    let current = rig.app.next("T-001", "question").await["question"].take();
    let reason = rig.app.refused("host_answer", json!({ "question": stale, "text": "Late" })).await;
    assert_has!(reason, format!("waits on question {}", text(&current)));
    assert_has!(rig.app.refused("host_answer", json!({ "question": current, "choice": "Z" })).await, "A, B");
    assert_has!(rig.app.refused("host_answer", json!({ "question": current, "text": " " })).await, "empty");
    assert_has!(rig.app.refused("host_answer", json!({ "question": 9999, "text": "Hello" })).await, "no question 9999");

    let number: i64 = text(&current).parse().unwrap();
    let results = join_all(
        ["A", "B", "A"].map(|choice| rig.app.call("host_answer", json!({ "question": number, "choice": choice }))),
    )
    .await;
    assert_eq!(results.iter().filter(|result| result["repeat"] == false).count(), 1);
    assert!(
        results.iter().all(|result| result["outcome"] == "delivered" && result["choice"] == results[0]["choice"]),
        "{results:?}"
    );
    rig.app.next("T-001", "completed").await;
    assert_eq!(
        rig.app.call("host_answer", json!({ "question": current, "text": "After the end" })).await["repeat"],
        true
    );
    assert_eq!(rig.prompts("T-001").len(), 2);
}

#[tokio::test]
async fn an_answer_reaches_only_the_worker_that_asked() {
    let mut rig = Rig::new(&[]).await;
    let first = rig.app.work("One\n@ask Same question?", "question").await;
    let second = rig.app.work("Two\n@ask Same question?", "question").await;
    rig.app.call("host_answer", json!({ "question": second["question"], "text": "@sh touch for-two" })).await;
    assert_eq!(rig.app.next("T-002", "completed").await["evidence"]["files"], json!(["for-two"]));
    assert_eq!((rig.prompts("T-001").len(), rig.app.state("T-001").await), (1, json!("waiting")));
    assert_eq!(each(&rig.app.call("host_questions", json!({})).await["questions"], "id"), json!([first["question"]]));
}

#[tokio::test]
async fn updates_with_no_cursor_are_what_is_new_to_this_app() {
    let rig = Rig::new(&[]).await;
    rig.app.request("Work").await;
    let narrow = rig.app.call("host_updates", json!({ "wait": 50, "kinds": "failed, Completed" })).await;
    assert_eq!(each(&narrow["updates"], "kind"), json!(["completed"]));
    // Reading one kind has not used up the rest.
    assert_eq!(
        each(&rig.app.call("host_updates", json!({ "cursor": "" })).await["updates"], "kind"),
        json!(["completed"])
    );
    assert_eq!(rig.app.call("host_updates", json!({ "wait": 0.01 })).await["updates"], json!([]));
    assert_eq!(list(&rig.app.call("host_updates", json!({ "cursor": 0 })).await["updates"]).len(), 1);

    assert_has!(rig.app.refused("host_updates", json!({ "cursor": "99999" })).await, "not from this hub");
    assert_has!(rig.app.refused("host_updates", json!({ "cursor": "abc" })).await, "not a cursor");
    assert_has!(rig.app.refused("host_updates", json!({ "kinds": ["done"] })).await, "completed");
    assert_has!(rig.app.refused("host_updates", json!({ "wait": -1 })).await, "0 to 50");
}

#[tokio::test]
async fn the_same_words_are_sent_again_when_something_happened_in_between() {
    let mut rig = Rig::new(&[]).await;
    let is_repeat = async |rig: &Rig, words: &str| rig.app.followup("T-001", words).await["repeat"] == true;
    rig.app.work("Start", "completed").await;
    for words in ["yes", "no, undo that", "yes"] {
        assert!(!is_repeat(&rig, words).await, "{words}");
        rig.app.next("T-001", "completed").await;
    }
    assert!(is_repeat(&rig, "yes").await);
    let with_key = json!({ "task": "T-001", "text": "yes", "key": "new" });
    assert_eq!(rig.app.call("host_followup", with_key.clone()).await["repeat"], false);
    assert_eq!(rig.app.call("host_followup", with_key).await["repeat"], true);
    rig.app.next("T-001", "completed").await;
    for _ in 0..2 {
        assert!(!is_repeat(&rig, "try again\n@stop refusal").await);
        rig.app.next("T-001", "failed").await;
    }

    assert_eq!(rig.app.work("@stop refusal", "failed").await["task"], "T-002");
    assert_eq!(rig.app.work("@stop refusal", "failed").await["task"], "T-003");
    assert_eq!(rig.app.work("@ask Sure?", "question").await["task"], "T-004");
    assert_eq!(rig.app.request("@ask Sure?").await, "T-004");
    rig.app.call("host_cancel", json!({ "task": "T-004" })).await;
    assert_eq!(rig.app.request("@ask Sure?").await, "T-005");

    // The same holds for what waits at the hub while the machine is away.
    rig.server.stop().await;
    rig.server = rig.site.start(&["serve", "--port", "0"]).await;
    rig.app.url.clone_from(&rig.server.url);
    for (words, repeats) in [("on", false), ("off", false), ("on", false), ("on", true)] {
        assert_eq!(is_repeat(&rig, words).await, repeats, "{words}");
    }
}
