//! Events keep their data through JSON, hide every secret, and open from what version 0.1.0 stored.

use proptest::prelude::*;
use serde_json::{Value, json};
use tieline_core::{Cost, Event, EventBody, EventKind, LandedIn, Usage, limits, mask::Masker};

const SECRET: &str = "ghp_abcdefghijklmnopqrstuvwxyz0123456789";

pub fn event(mut fields: Value) -> Event {
    fields["id"] = 1.into();
    fields["at"] = "2026-01-01T00:00:00Z".into();
    serde_json::from_value(fields).unwrap()
}

fn evidence(words: &str) -> Value {
    let changes = json!({ "added": 1, "removed": 0, "diff": words, "cut": false });
    json!({
        "branch": "tieline/T-001", "commit": "0", "files": ["a"], "message": words, "changes": changes, "since_review": changes,
        "check": { "command": words, "passed": true, "output": words },
        "attachments": [{ "id": "1", "name": words, "caption": words, "media_type": "text/plain", "bytes": 1 }],
    })
}

/// One body of each shape, with `words` in every text.
fn bodies(words: &str) -> Vec<Value> {
    let call = json!({ "id": words, "title": words, "kind": "edit", "status": "failed", "files": [words], "output": words, "diff": words });
    let logged = json!({ "id": 7, "kind": words, "is_ledger": true, "result": words, "pr": words });
    let retry = json!({ "number": 1, "limit": 3 });
    vec![
        json!({ "type": "message", "text": words }),
        json!({ "type": "thought", "text": words }),
        json!({ "type": "withdrawn", "reason": words }),
        json!({ "type": "context", "hook": words, "said": words }),
        json!({ "type": "tool", "call": call }),
        json!({ "type": "plan", "steps": [{ "text": words, "status": "in_progress" }] }),
        json!({ "type": "attached", "attachment": evidence(words)["attachments"][0] }),
        json!({ "type": "check", "problem": words, "retry": retry, "detail": words, "evidence": evidence(words) }),
        json!({ "type": "completed", "summary": words, "caveat": "unchecked", "evidence": evidence(words) }),
        json!({ "type": "failed", "reason": words, "evidence": evidence(words) }),
        json!({ "type": "landing", "outcome": { "outcome": "conflict", "branch": words, "files": [words] } }),
        json!({ "type": "supervisor_entry", "shown_as": "completed", "text": words, "logged": logged }),
        json!({ "type": "unknown", "shown_as": "notice", "text": words }),
    ]
}

#[test]
fn every_body_keeps_its_data_in_the_store_and_on_the_link() {
    for body in bodies("words") {
        let read = event(body.clone());
        assert_eq!(json!(read.body), body);
        assert_eq!(event(json!(read)), read);
        assert_eq!(event(read.to_link_json()), read);
    }
}

#[test]
fn no_text_of_any_body_keeps_a_secret() {
    for (body, masked) in bodies(SECRET).into_iter().zip(bodies("[masked]")) {
        let mut read = event(body);
        read.mask(&Masker::new(Default::default));
        assert_eq!(json!(read.body), masked);
    }
}

#[test]
fn what_the_first_release_stored_becomes_data() {
    let body = |kind: &str, text: &str| json!(event(json!({ "kind": kind, "text": text })).body);
    let steps = json!([{ "text": "Read\nit all", "status": "completed" }, { "text": "Fix", "status": "pending" }]);
    assert_eq!(body("plan", "[x] Read\nit all\n[ ] Fix")["steps"], steps);
    assert_eq!(
        body("tool", "make (failed)")["call"],
        json!({ "id": "", "title": "make", "kind": "other", "status": "failed" })
    );
    let completed = json!({ "type": "completed", "summary": "Done", "caveat": "unchecked", "evidence": null });
    assert_eq!(body("completed", "Done\n(unchecked)"), completed);
    assert_eq!(body("context", "From the hook ci:\nRed"), json!({ "type": "context", "hook": "ci", "said": "Red" }));
    for kind in ["check", "completed", "failed"] {
        assert_eq!(
            json!(event(json!({ "kind": kind, "text": "", "evidence": evidence("x") })).evidence()),
            evidence("x")
        );
    }
    let logged = event(json!({ "kind": "progress", "text": "Hi", "logged": { "id": 9, "kind": "primary_handoff" } }));
    assert_eq!((logged.kind(), logged.number()), (EventKind::Progress, 9));

    let usage: Usage = serde_json::from_value(json!({ "seconds": 1.0, "cost": "0.42 USD" })).unwrap();
    assert_eq!(usage.cost, Some(Cost { amount: 0.42, currency: "USD".into() }));
    assert_eq!(LandedIn::from("release/2".to_owned()), LandedIn::Branch("release/2".into()));
    assert!(matches!(LandedIn::from("https://example.com/pull/1".to_owned()), LandedIn::PullRequest { .. }));
}

#[test]
fn a_cost_keeps_its_fractions_of_a_cent() {
    let usage = Usage { cost: Some(Cost { amount: 0.004, currency: "USD".into() }), ..Usage::default() };
    assert_eq!(json!(usage)["cost"], "0.00 USD");
    assert_eq!(serde_json::from_value::<Usage>(json!(usage)).unwrap(), usage);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_migrated_event_has_the_kind_and_the_words_that_were_stored(
        kind in prop::sample::select(vec!["requested", "withdrawn", "context", "tool", "plan", "check", "completed", "failed", "landed"]),
        pieces in prop::collection::vec(
            prop::sample::select(vec!["[x] ", "[ ] ", "\n", " ", "é", " (failed)", "(unchecked)", "From the hook ", ":\n"]),
            0..6,
        ),
    ) {
        let migrated = event(json!({ "kind": kind, "text": pieces.concat() }));
        prop_assert_eq!(migrated.kind().to_string(), kind);
        prop_assert_eq!(migrated.words(), pieces.concat());
        prop_assert_eq!(event(json!(migrated)), migrated);
    }
}

#[test]
fn a_shortened_event_fits_the_link_and_still_counts_its_files() {
    let mut evidence = evidence("");
    evidence["files"] = json!(vec!["a/very/long/".repeat(30); 200_000]);
    let body = EventBody::failed("\u{1}".repeat(2 << 20), serde_json::from_value(evidence).unwrap());
    let mut event = Event::new(1, Default::default(), body);
    event.shorten();
    assert!(event.to_link_json().to_string().len() < 3 * limits::EVENT_TEXT_BYTES + 1000);
    assert_eq!(event.evidence().unwrap().file_count(), 200_000);
}
