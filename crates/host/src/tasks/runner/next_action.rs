//! Decides what a task's runner does next. The decision reads only what the host store holds, so a runner that starts
//! after a crash decides the same.

use jiff::Timestamp;
use tieline_core::TaskState;

#[derive(Clone, Copy, Debug)]
pub(super) struct TaskSituation {
    pub state: TaskState,
    /// Whether the user has stopped the task.
    pub is_stopped: bool,
    /// When the worker's model may be tried again. The time may have passed.
    pub paused_until: Option<Timestamp>,
    pub has_asked_for_budget: bool,
    pub has_unread_inputs: bool,
    pub has_open_question: bool,
    /// Whether an open question asks a person to use the task's computer.
    pub needs_person_at_desktop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NextAction {
    /// The task has ended or is stopped, so its worker and its computer stop.
    Finish,
    PauseUntil(Timestamp),
    /// Give the worker its unread inputs. With none, its last turn was cut off, and it is told to carry on.
    RunTurn,
    RunCheck,
    WaitForAnswer,
    /// No worker runs, whatever it has yet to be told.
    WaitForBudget,
    /// Wait for an answer with the computer running.
    WaitAtDesktop,
}

impl TaskSituation {
    pub fn next_action(&self, now: Timestamp) -> NextAction {
        if !self.state.is_open() || self.is_stopped {
            NextAction::Finish
        } else if let Some(until) = self.paused_until.filter(|until| *until > now) {
            NextAction::PauseUntil(until)
        } else if self.has_asked_for_budget {
            NextAction::WaitForBudget
        } else if self.has_unread_inputs {
            NextAction::RunTurn
        } else if self.state == TaskState::Checking {
            NextAction::RunCheck
        } else if self.needs_person_at_desktop {
            NextAction::WaitAtDesktop
        } else if self.has_open_question {
            NextAction::WaitForAnswer
        } else {
            NextAction::RunTurn
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;
    const RUNNING: TaskSituation = TaskSituation {
        state: TaskState::Running,
        is_stopped: false,
        paused_until: None,
        has_asked_for_budget: false,
        has_unread_inputs: false,
        has_open_question: false,
        needs_person_at_desktop: false,
    };
    const CHECKING: TaskSituation = TaskSituation { state: TaskState::Checking, ..RUNNING };
    const ASKING: TaskSituation = TaskSituation { state: TaskState::Waiting, has_open_question: true, ..RUNNING };

    #[test]
    fn a_task_that_has_ended_does_nothing_more_whatever_is_left() {
        for state in [TaskState::Completed, TaskState::Failed, TaskState::Cancelled] {
            let ended = TaskSituation { state, paused_until: Some(Timestamp::MAX), has_unread_inputs: true, ..ASKING };
            assert_eq!(ended.next_action(NOW), NextAction::Finish);
        }
    }

    #[test]
    fn a_stopped_task_does_nothing_although_it_has_inputs() {
        let stopped = TaskSituation { is_stopped: true, has_unread_inputs: true, ..ASKING };
        assert_eq!(stopped.next_action(NOW), NextAction::Finish);
    }

    #[test]
    fn a_pause_holds_an_input_back_until_its_time() {
        let until = NOW + SignedDuration::from_secs(60);
        let paused = TaskSituation { paused_until: Some(until), has_unread_inputs: true, ..RUNNING };
        assert_eq!(paused.next_action(NOW), NextAction::PauseUntil(until));
        assert_eq!(paused.next_action(until), NextAction::RunTurn);
    }

    #[test]
    fn a_followup_comes_before_the_check_and_before_an_open_question() {
        assert_eq!(CHECKING.next_action(NOW), NextAction::RunCheck);
        assert_eq!(ASKING.next_action(NOW), NextAction::WaitForAnswer);
        for situation in [CHECKING, ASKING] {
            assert_eq!(TaskSituation { has_unread_inputs: true, ..situation }.next_action(NOW), NextAction::RunTurn);
        }
    }

    #[test]
    fn a_spent_budget_holds_an_input_back() {
        let spent = TaskSituation { has_asked_for_budget: true, has_unread_inputs: true, ..ASKING };
        assert_eq!(spent.next_action(NOW), NextAction::WaitForBudget);
    }

    #[test]
    fn a_request_for_a_person_keeps_the_computer_running() {
        let at_desktop = TaskSituation { needs_person_at_desktop: true, ..ASKING };
        assert_eq!(at_desktop.next_action(NOW), NextAction::WaitAtDesktop);
    }

    #[test]
    fn a_task_that_was_cut_off_gets_another_turn_and_is_never_checked_unasked() {
        for state in [TaskState::Queued, TaskState::Running, TaskState::Waiting] {
            assert_eq!(TaskSituation { state, ..RUNNING }.next_action(NOW), NextAction::RunTurn);
        }
    }
}
