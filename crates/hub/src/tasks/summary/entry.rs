//! One task in a summary: which group it is in, and the one thing that there is to say of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Attention, Cost, Event, EventKind, Evidence, LandedIn, Name, Question, QuestionId, Refusal, Task, TaskId,
    TaskState, text,
};
use tieline_store::hub::Mirrored;

use crate::{operation::Call, paths::task_path};

const WHY_BYTES: usize = 400;
const QUESTIONS_READ: i64 = 500;

/// In the order in which a summary gives them its room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SummaryGroup {
    NeedsYou,
    Failed,
    Ready,
    UnderWay,
    Done,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SummaryEntry {
    pub task: TaskId,
    pub machine: Name,
    pub title: String,
    /// Where it stands, in tieline's words.
    pub standing: String,
    /// The start of its question, of why it failed, or of why its reviewer gave no findings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<QuestionId>,
    /// For completed work: its check, what it does to the tests, and any second opinion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<String>,
    /// What the task has cost in all. Null if its agent reported none.
    pub cost: Option<Cost>,
    pub link: String,
}

impl SummaryEntry {
    pub(super) async fn of_tasks(call: &Call, tasks: &[Mirrored<Task>]) -> Result<Vec<(SummaryGroup, Self)>, Refusal> {
        let (store, account) = (&call.hub.store, call.caller.account);
        let has_result =
            |task: &&Task| task.discarded.is_none() && matches!(task.state, TaskState::Completed | TaskState::Failed);
        let ids: Vec<_> = tasks.iter().map(|row| &row.value).filter(has_result).map(|task| task.id).collect();
        let results = store.results_by_ids(account, &ids).await?;
        let questions = store.open_questions(account, None, None, 0, QUESTIONS_READ).await?;
        let online = call.hub.links.online(account).await?;
        let result_of = |machine: &Name, task: TaskId| {
            let is_its_own = |row: &&Mirrored<Event>| {
                row.machine == *machine && row.value.task.as_ref().is_some_and(|of| of.id == task)
            };
            results.iter().find(is_its_own).map(|row| &row.value)
        };
        let entry = |Mirrored { machine, value: task, .. }: &Mirrored<Task>| {
            let result = result_of(machine, task.id).filter(|_| has_result(&task));
            let question = questions
                .iter()
                .rfind(|row| row.machine == *machine && row.value.task == task.id)
                .map(|row| &row.value);
            let (group, mut standing) = standing_of(task, question);
            if group == SummaryGroup::UnderWay && !online.contains_key(machine) {
                standing += ", but its machine is offline";
            }
            let failure = result.filter(|result| result.kind() == EventKind::Failed).map(Event::words);
            let evidence = result
                .and_then(Event::evidence)
                .filter(|evidence| task.state == TaskState::Completed && evidence.file_count() > 0);
            let opinion = evidence.and_then(|evidence| evidence.second_opinion.as_ref());
            let no_review =
                opinion.and_then(|opinion| Some(format!("{}\n{}", opinion.problem.as_ref()?, opinion.summary).into()));
            let words = question.map(|question| question.text.as_str().into()).or(failure).or(no_review);
            let breaks_old_tests = |earlier: &TaskId| {
                let tests =
                    result_of(machine, *earlier).and_then(Event::evidence).and_then(|evidence| evidence.tests.as_ref());
                tests.is_some_and(|tests| tests.old_tests_pass == Some(false))
            };
            let suspects: Vec<_> = task.builds_on.iter().copied().filter(breaks_old_tests).collect();
            let warning = if suspects.is_empty() {
                String::new()
            } else {
                format!(" It builds on {}, on which the old tests FAIL.", TaskId::list(&suspects))
            };
            let path = task_path(machine, task.id) + if task.awaits_review() { "/review" } else { "" };
            let entry = Self {
                task: task.id,
                machine: machine.clone(),
                title: text::title(&task.title),
                standing: text::shorten(&text::plain(&standing), WHY_BYTES).into(),
                text: words.map(|words| text::shorten(&words, WHY_BYTES).into()),
                question: question.map(|question| question.id),
                proof: evidence.map(|evidence| Self::proof_of(evidence) + &warning),
                cost: task.usage.as_ref().and_then(|usage| usage.cost.clone()),
                link: call.hub.url_of(&path),
            };
            (group, entry)
        };
        Ok(tasks.iter().map(entry).collect())
    }

    fn proof_of(evidence: &Evidence) -> String {
        let files =
            if evidence.file_count() == 1 { "1 file".into() } else { format!("{} files", evidence.file_count()) };
        let check = match &evidence.check {
            Some(check) if check.flaky => "the check passed, but is flaky",
            Some(_) => "the check passed",
            None => "no check was run",
        };
        let tests =
            evidence.tests.as_ref().map(|tests| format!(" {}", text::shorten(&text::plain(&tests.summary), 600)));
        let opinion = evidence.second_opinion.as_ref().map(|opinion| format!(" The reviewer {}.", opinion.describe()));
        format!("{files} changed, and {check}.{}{}", tests.unwrap_or_default(), opinion.unwrap_or_default())
    }
}

/// Returns a task's group, and words that follow its id.
pub(crate) fn standing_of(task: &Task, question: Option<&Question>) -> (SummaryGroup, String) {
    let work = task.work.as_ref().filter(|_| task.state == TaskState::Completed);
    let pull_request = work.and_then(|work| work.pull_request.as_ref());
    if task.discarded.is_some() {
        return (SummaryGroup::Done, "was discarded".into());
    } else if let Some(question) = question {
        let what = if question.needs_owner() { "waits for the owner's approval" } else { "has a question" };
        return (SummaryGroup::NeedsYou, what.into());
    } else if let Some((url, problem)) = pull_request.and_then(|open| Some((&open.url, open.problem.as_ref()?))) {
        return (SummaryGroup::NeedsYou, format!("has the pull request {url}, which {problem}"));
    }
    match (task.attention(), work) {
        (Some(Attention::Failed), _) => (SummaryGroup::Failed, "failed".into()),
        (Some(Attention::Stopped), _) => (SummaryGroup::NeedsYou, "is stopped, and a follow-up carries on".into()),
        (Some(Attention::Plan), _) => (SummaryGroup::NeedsYou, "has a plan to go ahead with".into()),
        _ if task.is_stuck => (SummaryGroup::NeedsYou, task.waiting.clone().unwrap_or_default()),
        _ if task.waiting.is_some() => (SummaryGroup::UnderWay, task.waiting.clone().unwrap_or_default()),
        (Some(Attention::Review), Some(work)) => (
            SummaryGroup::Ready,
            match (&work.landing_problem, &task.comparison) {
                (Some(problem), _) => problem.clone(),
                (_, Some(comparison)) => {
                    format!("is one of the attempts {}, and {}", TaskId::list(&task.race), comparison.describe())
                }
                _ if !task.race.is_empty() => format!("is one of the attempts {}", TaskId::list(&task.race)),
                _ if !task.builds_on.is_empty() => format!("is ready to land, after {}", TaskId::list(&task.builds_on)),
                _ => "is ready to land".into(),
            },
        ),
        (_, Some(work)) if work.is_landing => (SummaryGroup::UnderWay, "is landing".into()),
        (_, Some(work)) => (
            SummaryGroup::Done,
            match &work.landed {
                Some(LandedIn::Branch(branch)) => format!("landed on {branch}"),
                Some(LandedIn::PullRequest { url }) => format!("is in the pull request {url}"),
                None => "completed with no change".into(),
            },
        ),
        _ if task.state.is_open() => {
            (SummaryGroup::UnderWay, task.pause.as_ref().map_or(format!("is {}", task.state), ToString::to_string))
        }
        _ => (SummaryGroup::Done, format!("is {}", task.state)),
    }
}
