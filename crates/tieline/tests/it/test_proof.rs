//! What a completion says about the tests, and flaky checks.

use serde_json::{Value, json};
use tieline_testkit::{Owner, assert_has};

use crate::{Rig, text};

const CHECK: &str = r#"for test in tests/*.sh; do sh "$test" || exit 1; done"#;

async fn rig_with_tests() -> Rig {
    let rig = Rig::new(&["--check", CHECK]).await;
    rig.repo.commit("code", "one\n");
    rig.repo.commit("tests/one.sh", "grep -q one code\n");
    rig.repo.commit("tests/other.sh", "true\n");
    rig
}

/// Runs a task, and returns its changed tests and the two outcomes, and then the line that says the same.
async fn proof_of(rig: &mut Rig, command: &str) -> (Value, String) {
    let tests = rig.app.work(&format!("@sh {command}"), "completed").await["evidence"]["tests"].take();
    (
        json!([tests["changed"], tests["old_tests_pass"], tests["new_tests_fail_on_base"]]),
        text(&tests["summary"]).into(),
    )
}

#[tokio::test]
async fn a_weakened_test_is_told_from_an_honest_one_and_blocks_nothing() {
    let mut rig = rig_with_tests().await;
    for (command, expected, words) in [
        (
            "echo two > code; echo true > tests/one.sh",
            json!([["tests/one.sh"], false, false]),
            "The old tests FAIL on the new code",
        ),
        (
            "echo two >> code; echo grep two code > tests/two.sh",
            json!([["tests/two.sh"], true, true]),
            "the new ones fail without the change",
        ),
        ("echo two > code; rm tests/one.sh", json!([["tests/one.sh"], false, null]), "in 1 file (1 REMOVED)"),
        (
            "echo two >> code; echo true > 'tests/a b.sh'",
            json!([["tests/a b.sh"], true, false]),
            "pass without the change too",
        ),
        ("echo two >> code", json!([[], null, null]), "No test file changed."),
    ] {
        let (proof, summary) = proof_of(&mut rig, command).await;
        assert_eq!(proof, expected, "{command}");
        assert_has!(summary, words);
    }
    assert_has!(rig.site.ok(&["host", "status", "T-001"]).await, "the check passed. The old tests FAIL on it");
    let owner = Owner::sign_in(&rig.site, &rig.server).await;
    assert_has!(owner.page("/").await, "Old tests fail", "new tests fail without it");
    rig.request_after(&["T-001"], "@sh touch more").await;
    rig.app.next("T-006", "completed").await;
    assert_has!(rig.site.ok(&["host", "summary"]).await, "It builds on T-001, on which the old tests FAIL.");
    rig.site.ok(&["land", "T-001"]).await;
    assert_eq!(rig.repo.read("tests/one.sh"), "true\n");
}

#[tokio::test]
async fn the_checks_own_script_counts_and_what_cannot_be_told_is_not_guessed() {
    let mut rig = Rig::new(&["--check", "sh verify.sh"]).await;
    rig.repo.commit("code", "one\n");
    rig.repo.commit("cases", "one\n");
    rig.repo.commit("verify.sh", "grep -qf cases code\n");
    assert_eq!(
        proof_of(&mut rig, "echo two > code; echo true > verify.sh").await.0,
        json!([["verify.sh"], false, false])
    );
    let (proof, summary) = proof_of(&mut rig, "echo two > code; echo two > cases").await;
    assert_eq!(proof, json!([[], null, null]));
    assert_has!(summary, "does not know", "--tests");
    rig.allow(&["--tests", "cases"]).await;
    assert_eq!(proof_of(&mut rig, "echo three > code; echo three > cases").await.0, json!([["cases"], false, true]));

    rig.repo.commit("app.sh", "answer=1\n[ $answer = 1 ]\n");
    rig.allow(&["--check", "sh app.sh"]).await;
    let (proof, summary) = proof_of(&mut rig, "echo answer=2 > app.sh").await;
    assert_eq!(proof, json!([["app.sh"], null, null]));
    assert_has!(summary, "does not know", "tests cannot be told from code in app.sh");
    assert_has!(rig.site.refused(&["agent", "allow", rig.repo.arg(), "--tests", "[a"]).await, "is not a pattern");
}

#[tokio::test]
async fn a_base_that_fails_anyway_proves_nothing_of_new_tests() {
    let mut rig = rig_with_tests().await;
    rig.repo.commit("code", "broken\n");
    let (proof, summary) = proof_of(&mut rig, "echo one > code; echo true > tests/two.sh").await;
    assert_eq!(proof, json!([["tests/two.sh"], true, null]));
    assert_has!(summary, "fails there without them too");
}

#[tokio::test]
async fn a_check_that_fails_and_then_passes_on_the_same_files_is_flaky() {
    let mut rig = Rig::new(&[
        "--check",
        r#"echo run >> "$SITE/runs"; test ! -f broken && { test ! -f work || ! mkdir "$SITE/failed"; }"#,
    ])
    .await;
    let done = rig.app.work("@sh touch work", "completed").await;
    assert_eq!(done["evidence"]["check"]["flaky"], true);
    assert_has!(rig.site.ok(&["host", "status", "T-001"]).await, "FLAKY");
    assert_eq!(rig.follow("T-001", "@sh touch more", "completed").await["evidence"]["check"]["flaky"], json!(null));

    // A second failure is believed.
    let runs_before = rig.site.read("runs").lines().count();
    assert_has!(rig.app.work("@sh touch broken", "failed").await["text"], "in 4 tries");
    assert_eq!(rig.site.read("runs").lines().count() - runs_before, 2);
}
