//! Whatever a worker does, a fresh clone of a completed task's commit passes the check.

use proptest::{
    collection::vec,
    prelude::*,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};
use tieline_testkit::CommandOutput;

use crate::{Rig, text};

/// Installs the packages that `packages.txt` lists.
const SETUP: &str = "mkdir -p installed && for name in $(cat packages.txt); do touch installed/$name; done";
/// Builds as make would, leaves a stray file, and then needs every path that `needs.txt` lists.
const CHECK: &str = "mkdir -p built; for file in src/*; do cp -ru $file built/; done; \
                     for path in $(cat needs.txt); do test -e $path || exit 1; done; touch stray";

/// Each is a shell line about the file `NAME`. Most leave something that works in the worker's folder and is in no commit.
const ACTIONS: [&str; 14] = [
    "touch src/NAME; echo built/NAME >> needs.txt",
    "touch src/NAME; echo src/NAME >> needs.txt; git add --all; git commit -m NAME",
    "echo NAME >> packages.txt; echo installed/NAME >> needs.txt",
    "touch installed/NAME; echo installed/NAME >> needs.txt",
    "mkdir -p built; touch built/NAME; echo built/NAME >> needs.txt",
    "touch NAME.local; echo NAME.local >> needs.txt",
    "echo NAME >> .gitignore; touch NAME; echo NAME >> needs.txt",
    "touch stray; echo stray >> needs.txt; echo stray >> \"$(git rev-parse --git-dir)/info/exclude\"",
    "mkdir -p empty-NAME; echo empty-NAME >> needs.txt",
    "git init -q nest-NAME; touch nest-NAME/file; echo nest-NAME/file >> needs.txt",
    "rm -f src/NAME",
    "echo > packages.txt",
    "git add --force *.local; rm -rf nest-*/.git",
    "echo > needs.txt; rm -rf nest-*",
];

#[tokio::test]
async fn a_fresh_clone_of_any_completed_commit_passes_the_check() {
    let mut rig = Rig::new(&["--setup", SETUP, "--check", CHECK, "--check-retries", "0"]).await;
    for (file, content) in
        [("packages.txt", "a\n"), ("needs.txt", "installed/a\nbuilt/a\n"), ("src/a", ""), ("src/kept", "")]
    {
        rig.repo.commit(file, content);
    }
    rig.repo.commit(".gitignore", "installed/\nbuilt/\n*.local\n");
    let line =
        (proptest::sample::select(&ACTIONS[..]), "[ab]").prop_map(|(action, name)| action.replace("NAME", &name));
    let mut runner = TestRunner::new_with_rng(Default::default(), TestRng::from_seed(RngAlgorithm::ChaCha, &[17; 32]));
    let scenarios = vec(vec(line, 8), 5).new_tree(&mut runner).unwrap().current();

    let mut completed = 0;
    let mut failed = 0;
    for (number, scenario) in scenarios.iter().enumerate() {
        let task = rig.app.request(&format!("Story {number}\n@sh touch src/first")).await;
        rig.app.next(&task, "completed").await;
        let mut start_over = "";
        for (step, line) in scenario.iter().enumerate() {
            rig.app.followup(&task, &format!("Step {step}\n@sh {start_over}{line}")).await;
            let is_ending = |update: &serde_json::Value| update["kind"] == "completed" || update["kind"] == "failed";
            let ending = rig.app.hear("an ending", is_ending).await;
            if ending["kind"] == "failed" {
                // So that one failure does not hide what comes after it.
                start_over = "echo > needs.txt; rm -rf nest-*/.git; ";
                failed += 1;
                continue;
            }
            start_over = "";
            completed += 1;
            let commit = text(&ending["evidence"]["commit"]);
            let script = format!(
                "rm -rf clone; git clone -q app clone && cd clone && git checkout -q {commit} && {SETUP} && {CHECK}"
            );
            let ran = CommandOutput::of(&mut rig.site.command_of("bash", &["-c", &script]), b"").await;
            assert_eq!(ran.code, 0, "after {:#?}: {ran:?}", &scenario[..=step]);
        }
    }
    assert!(completed >= 10 && failed >= 10, "{completed} completed and {failed} failed, which shows too little");
}
