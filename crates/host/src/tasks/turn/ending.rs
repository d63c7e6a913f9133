//! Decides what the end of a worker's turn means for its task. Only a turn that ended well, with nothing left open,
//! leads to the check.

use agent_client_protocol::v1::schema::StopReason;

use crate::{agents::TurnEnd, tasks::prompts};

/// How the task stands when the turn ends.
#[derive(Default)]
pub(super) struct TurnSituation {
    /// Whether a follow-up or an answer came during the turn.
    pub has_unread_inputs: bool,
    pub has_open_question: bool,
    /// Whether the worker asked to leave plan mode. tieline refuses that, and some agents then report a cancelled turn.
    pub has_refused_plan: bool,
    /// What to tell the worker if it ends its turn over a denied permission, as Codex does.
    pub denial: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) enum TurnOutcome {
    ReadyForCheck,
    /// The task has an input to read or an answer to wait for.
    GoOn,
    /// The worker gets another turn, with these words.
    TellWorker(String),
    /// The task fails. The reason is worded to follow the worker's name.
    Failed(&'static str),
}

impl TurnSituation {
    pub fn outcome_of(self, end: TurnEnd) -> TurnOutcome {
        let is_over = !self.has_unread_inputs && !self.has_open_question;
        let ended_well = if is_over { TurnOutcome::ReadyForCheck } else { TurnOutcome::GoOn };
        let cut_off = TurnOutcome::Failed("stopped in the middle of its turn");
        match end {
            TurnEnd::Stopped(StopReason::EndTurn) => ended_well,
            TurnEnd::Stopped(StopReason::Cancelled) if self.has_refused_plan || self.has_unread_inputs => ended_well,
            TurnEnd::Stopped(StopReason::Cancelled) => self.denial.map_or(cut_off, TurnOutcome::TellWorker),
            TurnEnd::Stopped(StopReason::MaxTokens | StopReason::MaxTurnRequests) => {
                TurnOutcome::Failed("reached its model's limit for one turn")
            }
            TurnEnd::Stopped(StopReason::Refusal) => TurnOutcome::Failed("refused to go on"),
            TurnEnd::Stopped(_) | TurnEnd::ModelFailed(_) => cut_off,
            TurnEnd::Silent { again: false } => TurnOutcome::TellWorker(prompts::AFTER_SILENCE.into()),
            TurnEnd::Silent { again: true } => TurnOutcome::Failed(
                "ended two turns without a word, as it does when its model's reply is blocked or malformed",
            ),
            TurnEnd::CommandsRunning(commands) => TurnOutcome::TellWorker(prompts::commands_running(&commands)),
            TurnEnd::CommandsEnded => TurnOutcome::TellWorker(prompts::COMMANDS_ENDED.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDED: TurnEnd = TurnEnd::Stopped(StopReason::EndTurn);
    const CANCELLED: TurnEnd = TurnEnd::Stopped(StopReason::Cancelled);

    fn quiet() -> TurnSituation {
        TurnSituation::default()
    }

    #[test]
    fn a_turn_that_ends_well_is_checked_unless_something_is_open() {
        assert_eq!(quiet().outcome_of(ENDED), TurnOutcome::ReadyForCheck);
        assert_eq!(TurnSituation { has_unread_inputs: true, ..quiet() }.outcome_of(ENDED), TurnOutcome::GoOn);
        assert_eq!(TurnSituation { has_open_question: true, ..quiet() }.outcome_of(ENDED), TurnOutcome::GoOn);
    }

    #[test]
    fn a_turn_that_was_cut_short_fails_and_is_never_checked() {
        for reason in [StopReason::MaxTokens, StopReason::MaxTurnRequests, StopReason::Refusal, StopReason::Cancelled] {
            assert!(matches!(quiet().outcome_of(TurnEnd::Stopped(reason)), TurnOutcome::Failed(_)), "{reason:?}");
        }
    }

    #[test]
    fn a_cancelled_turn_is_no_failure_when_tieline_caused_it() {
        let planned = TurnSituation { has_refused_plan: true, ..quiet() };
        assert_eq!(planned.outcome_of(CANCELLED), TurnOutcome::ReadyForCheck);
        let denied = || TurnSituation { denial: Some("It was denied.".into()), ..quiet() };
        assert_eq!(denied().outcome_of(CANCELLED), TurnOutcome::TellWorker("It was denied.".into()));
        // The user's own words about the denial are the next input.
        assert_eq!(TurnSituation { has_unread_inputs: true, ..denied() }.outcome_of(CANCELLED), TurnOutcome::GoOn);
    }

    #[test]
    fn silence_gets_one_more_turn_and_then_fails() {
        let first = quiet().outcome_of(TurnEnd::Silent { again: false });
        assert_eq!(first, TurnOutcome::TellWorker(prompts::AFTER_SILENCE.into()));
        assert!(matches!(quiet().outcome_of(TurnEnd::Silent { again: true }), TurnOutcome::Failed(_)));
    }

    #[test]
    fn commands_that_outlast_the_turn_keep_the_work_from_its_check() {
        let outcome = quiet().outcome_of(TurnEnd::CommandsRunning(vec!["make all".into()]));
        assert!(matches!(&outcome, TurnOutcome::TellWorker(words) if words.contains("make all")), "{outcome:?}");
        assert_eq!(quiet().outcome_of(TurnEnd::CommandsEnded), TurnOutcome::TellWorker(prompts::COMMANDS_ENDED.into()));
    }
}
