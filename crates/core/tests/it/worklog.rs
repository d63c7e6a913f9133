//! Reading a work log: options, source lines and the board.

use proptest::prelude::*;
use serde_json::json;
use tieline_core::{worklog::*, *};

use crate::{hostile_text, seeded};

fn entry(id: i64, kind: &str, task: Option<i64>, data: serde_json::Value) -> WorkLogEntry {
    WorkLogEntry {
        id,
        at: id as f64,
        kind: kind.into(),
        task: task.map(|task| TaskId(task).to_string()),
        data,
        dedupe: None,
    }
}

/// Logs of a few tasks, rich in what opens and closes questions.
fn logs() -> impl Strategy<Value = Vec<WorkLogEntry>> {
    let kinds = prop::sample::select(vec![
        kind::QUESTION,
        kind::HANDOFF,
        kind::DECISION,
        kind::QUESTION_CLEARED,
        kind::TASK_UPDATED,
        kind::TASK_COMPLETED,
        "odd",
    ]);
    let data = prop_oneof![
        Just(json!({ "text": "Pick\n[options]\nA) One\nB) Two" })),
        Just(json!({ "text": "Run?", "agent": "t-001", "pane": "%1" })),
        "failed|working|cancelled".prop_map(|status| json!({ "status": status })),
        Just(json!({ "pending_question_event": "" })),
        hostile_text().prop_map(|text| json!({ "text": text, "title": text })),
        Just(json!([null])),
    ];
    prop::collection::vec((kinds, prop::option::weighted(0.9, 1..4_i64), data), 0..40)
        .prop_map(|all| (1..).zip(all).map(|(id, (kind, task, data))| entry(id, kind, task, data)).collect())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_hub_that_mirrors_the_events_has_the_boards_tasks_and_questions(log in logs(), is_ledger: bool, app_may_approve: bool) {
        let mut board = Board { reading: BoardOptions { is_ledger, app_may_approve }, ..Board::default() };
let mut tasks = std::collections::BTreeMap::new();
let mut open = std::collections::BTreeSet::new();
        for entry in &log {
            let events = board.read(entry).events;
            prop_assert!(events.iter().filter(|event| event.kind() != EventKind::Sync).count() <= 1);
            for event in events {
                tasks.extend(event.task.map(|task| (task.id, task)));
                if let Some(question) = event.question {
                    prop_assert!(!is_ledger || question.source == Some(QuestionSource::Devlead));
                    prop_assert_eq!(question.needs_owner(), question.is_in_pane() && !app_may_approve);
                    if question.is_open() { open.insert(question.id) } else { open.remove(&question.id) };
                }
            }
            prop_assert_eq!(&tasks, &board.tasks_by_id.iter().map(|(id, card)| (*id, card.task(*id))).collect());
            prop_assert_eq!(&open, &board.tasks_by_id.values().filter_map(|card| Some(card.asked.as_ref()?.question.id)).collect());
        }
    }

    #[test]
    fn options_read_the_same_however_their_lines_end(before in hostile_text(), labels in prop::collection::vec("[a-z가-힣]{1,9}", 0..14)) {
        let lines: String = ('A'..).zip(&labels).map(|(key, label)| format!("{key}) {label} — so\n")).collect();
        let found = options(&format!("{before}\n[options]\n{lines}Due: today\nZ) Not one"));
        let expected = if labels.len() < 2 { &[] } else { &labels[..labels.len().min(10)] };
        prop_assert!(found.iter().map(|option| &option.label).eq(expected));
        prop_assert_eq!(options(&format!("\u{feff} [선택지] \n\n{lines}").replace('\n', " \r\n")), found);
    }

    #[test]
    fn no_app_name_or_words_make_another_request_look_taken_up(app in hostile_text(), words in hostile_text(), is_korean: bool) {
let first: SendId = "hr_first".parse().unwrap();
let second: SendId = "hr_second".parse().unwrap();
let app = format!("{first}{app}");
let at = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let origin = SourceLine { form: if is_korean { SourceLanguage::Korean } else { SourceLanguage::English }, app: &app, at };
        let waiting = |request: &SendId| UnlinkedRequest { request: request.clone(), text: String::new(), event: None, echoes: Vec::new() };
let mut earlier = waiting(&first);
let forged = origin.request(&words, "", &first);
        prop_assert!(imitates(&forged) && earlier.hear(&forged));
        let copied = entry(9, kind::TASK_UPDATED, Some(1), json!({ "contract": [origin.request(&forged, "", &second)] }));
        prop_assert!(waiting(&second).is_taken_up_by(&copied) && !earlier.is_taken_up_by(&copied));
    }

    #[test]
    fn only_a_denial_reaches_a_pane_without_the_owner(text in prop::option::of(hostile_text()), choice in prop::option::of("allow|deny|DENY|yes|no|A")) {
        let mut board = Board::default();
        let asked = board.read(&entry(1, kind::QUESTION, Some(1), json!({ "text": "[options]\nA) Yes\nB) No", "agent": "t-001", "pane": "w1:p1" }))).events.remove(0);
        let verdict = asked.question.unwrap().judge(&Reply { text, choice, ..Reply::default() }, None);
        prop_assert!(!matches!(verdict, Ok(ReplyVerdict::Accept(answer)) if !answer.denies()));
    }
}
