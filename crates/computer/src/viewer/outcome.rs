//! How a call went, as the person who watches would put it. Many calls answer without an error although their work failed.

use rmcp::model::{CallToolResult, JsonObject};
use serde_json::Value;

use crate::jobs::{Job, JobRecord, JobState};

/// The calls whose outcome is that of a job, each with where its result has the job's id.
const JOB_CALLS: [(&str, &str); 11] = [
    ("shell", "/job_id"),
    ("shell exec", "/job_id"),
    ("shell start", "/id"),
    ("shell launch", "/id"),
    ("shell run", "/id"),
    ("shell ready", "/id"),
    ("shell wait", "/id"),
    ("files download", "/id"),
    ("files extract", "/id"),
    ("files run", "/id"),
    ("state prepare", "/job/id"),
];

/// Returns where the result of this call will name its job, if it has one.
pub fn job_pointer(tool: &str, arguments: &JsonObject) -> Option<&'static str> {
    let call = format!("{tool} {}", arguments.get("action").and_then(Value::as_str).unwrap_or_default());
    JOB_CALLS.iter().find(|(name, _)| *name == call.trim()).map(|(_, pointer)| *pointer)
}

/// Returns why a call failed, going by its result alone.
pub fn failure_of_call(result: &CallToolResult) -> Option<String> {
    if result.is_error == Some(true) {
        return Some(
            result
                .content
                .first()
                .and_then(|block| block.as_text())
                .map(|block| block.text.clone())
                .unwrap_or_default(),
        );
    }
    let steps = result.structured_content.as_ref()?["steps"].as_array()?;
    let (index, step) = steps.iter().enumerate().find(|(_, step)| step["ok"] == false)?;
    Some(format!("step {}: {}", index + 1, step["error"].as_str().unwrap_or_default()))
}

/// Returns why a job failed, with the last line that it printed.
pub fn failure_of_job(job: &Job) -> Option<String> {
    let JobRecord { state, exit_code, error, .. } = job.record();
    let how = match (state, exit_code) {
        (JobState::Running | JobState::Exited | JobState::Cancelled, _) => return None,
        (JobState::TimedOut, _) => "timed out".into(),
        (JobState::Interrupted, _) => "interrupted".into(),
        (JobState::Failed, Some(code)) => format!("exit {code}"),
        (JobState::Failed, None) => "failed".into(),
    };
    let last_line = error.or_else(|| job.tail().lines().rfind(|line| !line.trim().is_empty()).map(Into::into));
    Some(last_line.map_or(how.clone(), |line| format!("{how}: {}", line.trim())))
}
