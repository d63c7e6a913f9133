//! Runs the owner's `pre-commit` and `commit-msg` hooks on the commits that a task would land as.
//!
//! A hook runs the project's own tools, which a worker can change. So it runs where the check does, in the sandbox.

use anyhow::Result;
use tieline_core::{CheckRun, EventBody, text};

use crate::{
    git::{Hook, Includes, OwnerHooks, name_list, tidy_message},
    layout::TaskFolder,
    policy::CommitHooks,
    process::ShellResult,
    sandbox::SandboxPlan,
    tasks::{
        diff,
        runner::Runner,
        workspace::{TaskWorkspace, history::NewHistory},
    },
};

pub(crate) struct HookFailure {
    pub hook: Hook,
    /// Worded to follow "the check".
    pub how: String,
    pub output: String,
    /// What the owner has to do, if the hook cannot run at all.
    pub advice: Option<String>,
}

impl HookFailure {
    pub fn as_check_run(&self) -> CheckRun {
        let command = format!("git hook run {}", self.hook);
        CheckRun { command, passed: false, output: self.output.clone(), base_passed: None, flaky: false }
    }
}

impl TaskWorkspace {
    pub async fn hooks(&self) -> Result<Option<OwnerHooks>> {
        if self.rules.hooks == Some(CommitHooks::Off) { Ok(None) } else { OwnerHooks::of(&self.source).await }
    }
}

impl Runner {
    /// Runs the owner's hooks. `commit` has the files of `history`, whose messages become what `commit-msg` makes of
    /// them. `base` is a commit of the owner's own.
    pub(crate) async fn run_hooks(
        &mut self,
        workspace: &TaskWorkspace,
        hooks: &OwnerHooks,
        (base, commit): (&str, &str),
        history: &mut NewHistory,
    ) -> Result<Option<HookFailure>> {
        workspace.host.journal.add_event(workspace.task, EventBody::step("is running your commit hooks")).await?;
        // A hook may well do without what a failed setup left undone.
        Box::pin(self.prepare_check_folder(workspace, &Includes::of(&workspace.source).await?, base, commit)).await?;
        let repo = workspace.repo(TaskFolder::Check)?;
        repo.stage_for_hooks(hooks, &history.onto).await?;

        if hooks.has(Hook::PreCommit) {
            if let Some(failure) = run(workspace, hooks, Hook::PreCommit).await? {
                return Ok(Some(failure));
            }
            // Git would commit what the hook has staged, which nobody has checked or seen.
            let restaged = repo.git.changes(&["diff-index", "--cached", commit]).await?;
            if !restaged.is_empty() {
                let paths: Vec<_> = restaged.into_iter().map(|change| change.path).collect();
                let wanted = repo.git.run(&["diff-index", "--cached", "--patch", commit]).await?;
                return Ok(Some(HookFailure {
                    hook: Hook::PreCommit,
                    how: format!("was stopped by the pre-commit hook, which rewrites {}", name_list(&paths)),
                    output: diff::mask_diff(&workspace.host, wanted).await?,
                    advice: None,
                }));
            }
        }
        let has_several = history.commits.len() > 1;
        for commit in history.commits.iter_mut().filter(|_| hooks.has(Hook::CommitMsg)) {
            repo.put_message_for_hook(&commit.message)?;
            if let Some(mut failure) = run(workspace, hooks, Hook::CommitMsg).await? {
                if has_several {
                    failure.how += &format!(" on the commit {}", text::quote(&text::title(&commit.message)));
                }
                failure.output = format!("{}\nThe message was:\n\n{}", failure.output, commit.message);
                return Ok(Some(failure));
            }
            commit.message = tidy_message(&workspace.host.masker.mask(&repo.message_after_hook()))?;
        }
        Ok(None)
    }
}

async fn run(workspace: &TaskWorkspace, hooks: &OwnerHooks, hook: Hook) -> Result<Option<HookFailure>> {
    let mut sandbox = workspace.plan_for_commands(TaskFolder::Check)?;
    if let Some(plan) = &mut sandbox {
        hooks.share_with(plan);
    }
    let command = hooks.command(hook, &workspace.repo_within(TaskFolder::Check, None)?)?;
    let spawner = workspace.host.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
    let ShellResult { failure, exit_code, output, .. } =
        spawner.shell(&command, &workspace.folder(TaskFolder::Check), workspace.rules.timeout()).await?;
    let Some(failure) = failure else { return Ok(None) };

    let environment = hooks.python_environment(hook).filter(|_| output.contains("`pre-commit` not found"));
    let clue = environment.map(|folder| format!("{} was not found\n", folder.display())).unwrap_or_default();
    let mut advice = workspace.explain_failure(sandbox.as_ref(), "", &(clue + &output)).await?;
    // Those are a shell's codes for a program that it cannot run, and git's words for the same.
    if matches!(exit_code, Some(126 | 127))
        || output.contains("fatal: cannot exec")
        || output.contains("error: cannot run")
    {
        advice.push(
            "A program that the hook needs is missing. Have the setup install it, or put it on tieline's PATH.".into(),
        );
    }
    let advice = (!advice.is_empty()).then(|| {
        format!("{} To go without your hooks, run `{} --hooks off`.", advice.join(" "), workspace.allow_command())
    });
    let how = format!("was stopped by the {hook} hook, which {failure}");
    Ok(Some(HookFailure { hook, how, output: workspace.host.masker.mask(&output), advice }))
}
