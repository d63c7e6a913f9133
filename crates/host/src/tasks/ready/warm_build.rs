//! Compiles what a check will need while its folder waits, so that the check builds only what the task has changed.
//!
//! The check itself is never run unasked, since tests may touch a database or a service. Cargo alone can be told to
//! build just what a command would. Go keeps its build cache outside the folder, where it is warm anyway.

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::ReadyFolder;
use crate::layout::TaskFolder;

/// Builds until the build ends or the folder is taken. A build that fails or is cut off leaves the rest to the check.
pub(super) async fn run(folder: &mut ReadyFolder, is_taken: &CancellationToken) -> Result<()> {
    let Some(command) = folder.rules.check().and_then(build_of).filter(|_| !is_taken.is_cancelled()) else {
        return Ok(());
    };
    let place = (TaskFolder::Check, &folder.paths);
    let plan = folder.sandbox().await?.map(|all| all.for_commands_in(&folder.source, place, folder.egress_approver()));
    let spawner = folder.host.spawner.within(plan.map(|plan| plan?.build()).transpose()?);
    folder.has_been_built = true;
    let working_folder = folder.working_folder();
    is_taken.run_until_cancelled(spawner.shell(&command, &working_folder, folder.rules.timeout())).await.transpose()?;
    spawner.wait_for_children().await;
    Ok(())
}

/// Returns the command that builds what the plain Cargo commands at the start of `check` need, and runs no test.
fn build_of(check: &str) -> Option<String> {
    let is_plain =
        |word: &&str| word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_=,./+:".contains(letter));
    let mut builds = Vec::new();
    for command in check.split("&&") {
        let words: Vec<_> = command.split_whitespace().collect();
        match words[..] {
            _ if command.trim().contains('\n') || !words.iter().all(is_plain) => break,
            ["cargo", "test", ref arguments @ ..] => {
                let for_cargo = arguments.iter().copied().take_while(|argument| *argument != "--");
                let options = for_cargo.filter(|argument| *argument != "--no-run");
                builds.push(["cargo", "test", "--no-run"].into_iter().chain(options).collect::<Vec<_>>().join(" "));
            }
            ["cargo", "build" | "check" | "clippy", ..] if !words.contains(&"--fix") => builds.push(words.join(" ")),
            ["cargo", "fmt", ..] => {}
            // What comes next may depend on this, as it does on a `cd`.
            _ => break,
        }
    }
    (!builds.is_empty()).then(|| builds.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_run_no_test_is_built() {
        for (check, build) in [
            ("cargo test", Some("cargo test --no-run")),
            ("cargo test --workspace -- --ignored", Some("cargo test --no-run --workspace")),
            ("cargo fmt --check && cargo clippy && cargo test && npm test", Some("cargo clippy; cargo test --no-run")),
            ("cd app && cargo test", None),
            ("cargo test; ./deploy", None),
            ("cargo build\n./deploy", None),
            ("cargo test $(./deploy)", None),
            ("cargo clippy --fix", None),
            ("npm test", None),
        ] {
            assert_eq!(build_of(check).as_deref(), build, "{check}");
        }
    }
}
