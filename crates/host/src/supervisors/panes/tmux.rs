//! Panes in tmux, which knows nothing of agents: a worker is known by its name and its process, and its state by its
//! screen.

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tieline_core::worklog::Pane;

use super::PaneKey;
use crate::supervisors::SupervisorPrograms;

/// The format of a line of `list-panes`. It starts with four flags: focused, dead, in a mode and taking no input. A
/// pane is listed once for each session that it is in.
const PANE_LIST_FORMAT: &str = "#{&&:#{pane_active},#{&&:#{window_active},#{session_attached}}}\
    #{pane_dead}#{?pane_in_mode,1,0}#{pane_input_off} \
    #{pane_id} #{pane_tty} |#{window_name}|#{session_name}|#{pane_title}|";
const SHELLS: [&str; 9] = ["sh", "bash", "dash", "zsh", "fish", "ksh", "csh", "tcsh", "nu"];
/// How much of a screen's end is compared. More would count a scroll as a change.
const COMPARED_LINES: usize = 5;
/// How many times to look for the echo of typed text.
const ECHO_POLLS: u32 = 10;
const ECHO_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns the end of the screen, or why the pane must not be typed into.
pub(super) async fn check(programs: &SupervisorPrograms, pane: &Pane, asked: Timestamp) -> Result<String> {
    let listing = programs.tmux(&["-u", "list-panes", "-a", "-F", PANE_LIST_FORMAT]).await?;
    let Pane { id, worker, .. } = pane;
    let rows = listing.lines().filter_map(|line| <[&str; 4]>::try_from(line.splitn(4, ' ').collect::<Vec<_>>()).ok());
    let rows: Vec<_> = rows.filter(|[_, listed, ..]| listed == id).collect();
    let has_flag = |flag: usize| rows.iter().any(|[flags, ..]| flags.as_bytes().get(flag) != Some(&b'0'));
    let named = rows.iter().find(|[.., names]| names.contains(&format!("|{worker}|")));
    let [_, _, tty, _] = named.filter(|_| !has_flag(1)).with_context(|| {
        format!("{worker} is no longer in the pane {id}, or no window, session or pane there has that name")
    })?;
    ensure!(!has_flag(0), "the pane {id} is focused on the machine");
    ensure!(!has_flag(2) && !has_flag(3), "the pane {id} is in copy mode or takes no input");

    // What is typed at a shell is run, so the program in front must be one that was there when the question was asked.
    let listed = ["-t", tty.trim_start_matches("/dev/"), "-o", "pid=,tpgid=,etime=,args="];
    let processes = programs.run("ps", &Some("ps".into()), &listed).await?;
    let front = processes
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .find(|columns| columns.len() > 3 && columns[0] == columns[1]);
    let age = Timestamp::now().duration_since(asked).as_secs();
    let is_the_same =
        front.is_some_and(|front| !is_at_shell(&front[3..]) && seconds(front[2]).is_some_and(|alive| alive + 2 >= age));
    ensure!(is_the_same, "the program that asked has left the pane {id}");
    screen(programs, pane).await
}

/// Returns whether a command line is a shell that is given no script.
fn is_at_shell(command: &[&str]) -> bool {
    let name = Path::new(command[0].trim_start_matches('-')).file_name().unwrap_or_default();
    SHELLS.iter().any(|shell| name == *shell) && command[1..].iter().all(|word| word.starts_with('-'))
}

/// Parses `[[DAYS-]HOURS:]MINUTES:SECONDS`, as `ps` prints it.
fn seconds(elapsed: &str) -> Option<i64> {
    elapsed
        .rsplit([':', '-'])
        .zip([1, 60, 3600, 86400])
        .map(|(part, unit)| Some(part.parse::<i64>().ok()? * unit))
        .sum()
}

async fn screen(programs: &SupervisorPrograms, pane: &Pane) -> Result<String> {
    let screen = programs.tmux(&["-u", "capture-pane", "-p", "-t", &pane.id]).await?;
    Ok(screen.lines().rev().filter(|line| !line.trim().is_empty()).take(COMPARED_LINES).collect::<Vec<_>>().join("\n"))
}

/// Types through a buffer, because `send-keys` interprets key names and a last semicolon, and also types into every
/// synchronized pane.
async fn paste(programs: &SupervisorPrograms, pane: &Pane, bytes: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::with_prefix_in("keys-", programs.host.layout.run_file(""))?;
    file.write_all(bytes.as_bytes())?;
    // tmux expands formats in a path.
    let buffer = format!("tieline-{:x}", rand::random::<u64>());
    let path = file.path().to_string_lossy().replace('#', "##");
    programs
        .tmux(&["load-buffer", "-b", &buffer, &path, ";", "paste-buffer", "-d", "-b", &buffer, "-t", &pane.id])
        .await
        .map(drop)
}

/// Returns the screen once the text shows on it, so that the echo is not taken for the worker's moving on.
pub(super) async fn write(programs: &SupervisorPrograms, pane: &Pane, line: &str, mut seen: String) -> Result<String> {
    if line.is_empty() {
        return Ok(seen);
    }
    paste(programs, pane, line).await?;
    let mut has_changed = false;
    for _ in 0..ECHO_POLLS {
        tokio::time::sleep(ECHO_POLL_INTERVAL).await;
        let is_still = std::mem::replace(&mut seen, screen(programs, pane).await?) == seen;
        if has_changed && is_still {
            break;
        }
        has_changed |= !is_still;
    }
    Ok(seen)
}

pub(super) async fn press(programs: &SupervisorPrograms, pane: &Pane, key: PaneKey) -> Result<()> {
    match key {
        // A buffer's line end is pasted as Enter.
        PaneKey::Enter => paste(programs, pane, "\n").await,
        PaneKey::Escape => programs.tmux(&["send-keys", "-t", &pane.id, "Escape"]).await.map(drop),
    }
}

pub(super) async fn progress_since(programs: &SupervisorPrograms, pane: &Pane, before: &str) -> Result<Option<String>> {
    Ok(match screen(programs, pane).await {
        Ok(now) => (now != before).then(|| "at the prompt → its screen moved on".into()),
        Err(error) if error.to_string().contains("can't find pane") => Some("at the prompt → ended".into()),
        Err(error) => return Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_with_no_script_is_at_its_prompt() {
        let is_at = |line: &str| is_at_shell(&line.split(' ').collect::<Vec<_>>());
        assert!(["-bash", "/bin/zsh -l", "bash --norc -i", "-/bin/sh"].into_iter().all(is_at));
        assert!(!["bash worker.sh", "sh -c claude", "claude", "node --inspect"].into_iter().any(is_at));
        assert_eq!(["00:07", "01:02:03", "2-00:00:01", "?"].map(seconds), [Some(7), Some(3723), Some(172_801), None]);
    }
}
