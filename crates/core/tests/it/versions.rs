//! What a newer version writes on the link can be read by this one.

use serde_json::json;
use tieline_core::{
    EventKind, Order, QuestionKind, RefusalCode, SendState, TaskState,
    link::{AnyQuery, HostCapability, HostMessage, HubMessage},
};

use crate::events::event;

const TIME: &str = "2026-01-01T00:00:00Z";

#[test]
fn an_unknown_body_keeps_its_kind_and_its_words() {
    let read = event(json!({ "kind": "notice", "type": "from_the_future", "text": "is elsewhere", "more": 1 }));
    assert_eq!((read.kind(), &*read.words()), (EventKind::Notice, "is elsewhere"));
    let reshaped = event(json!({ "kind": "completed", "type": "completed", "summary": [], "text": "Done" }));
    assert_eq!((reshaped.kind(), &*reshaped.words()), (EventKind::Completed, "Done"));
    assert_eq!(event(json!({ "kind": "from_the_future" })).kind(), EventKind::Sync);
}

#[test]
fn unknown_states_have_safe_stand_ins() {
    let task = json!({
        "id": "T-001", "state": "new", "title": "", "repo": "", "project": "", "priority": "new", "created": TIME, "updated": TIME,
    });
    let question = json!({
        "id": "1", "task": "T-001", "kind": "new", "text": "", "options": [], "options_only": false, "app_may_approve": false,
        "asked": TIME, "standing": { "new": {} }, "source": "new",
    });
    let receipt = json!({ "send": "hz_1", "state": "new", "refusal": { "code": "new", "error": "No" } });
    let read = event(json!({ "type": "sync", "task": task, "question": question, "receipt": receipt }));
    assert_eq!(read.task.unwrap().state, TaskState::Running);
    let question = read.question.unwrap();
    assert!(question.kind == QuestionKind::Permission && !question.is_open());
    let receipt = read.receipt.unwrap();
    assert_eq!((receipt.state, receipt.refusal.unwrap().code), (SendState::Recorded, RefusalCode::Conflict));
    assert_eq!(event(json!({ "type": "sync", "task": "new" })).task, None);
}

#[test]
fn unknown_messages_orders_queries_and_capabilities_are_read() {
    let from_hub = |message| serde_json::from_value::<HubMessage>(message).unwrap();
    assert!(matches!(from_hub(json!({ "type": "new" })), HubMessage::Unknown));
    let order = json!({ "kind": "request", "text": "", "priority": "new" });
    let send = from_hub(json!({ "type": "send", "id": "hr_1", "order": order, "from": {} }));
    assert!(matches!(send, HubMessage::Send { order: Order::Unknown, .. }));
    let query = from_hub(json!({ "type": "query", "id": 1, "query": { "kind": "diff" } }));
    assert!(matches!(query, HubMessage::Query { query: AnyQuery::Unknown, .. }));

    let profile = json!({ "os": "", "version": "9", "repos": [], "workers": [], "supervisor": { "kind": "new" } });
    let hello = json!({ "type": "hello", "version": 1, "profile": profile, "capabilities": ["new", "discard"] });
    let Ok(HostMessage::Hello { capabilities, .. }) = serde_json::from_value(hello) else { panic!("it is unreadable") };
    assert_eq!(capabilities, [HostCapability::Discard]);
}
