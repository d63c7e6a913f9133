//! The order in which waiting tasks get a worker.

use serde_json::json;

use crate::Rig;

/// Says which task it is, and then holds its place.
const HOLD: &str = r#"@sh basename "$PWD" > "$SITE/began"; exec sleep 600"#;

#[tokio::test]
async fn raising_the_cap_starts_a_waiting_task_and_a_restart_keeps_the_order() {
    let mut rig = Rig::new(&[]).await;
    rig.site.ok(&["agent", "limits", "--max-workers", "1"]).await;
    rig.site.pipe("began").await;
    std::fs::write(rig.site.path("script"), HOLD).unwrap();
    rig.app.request("First").await;
    assert_eq!(rig.site.hear("began").await, "T-001");
    for (words, priority) in [("Second", "normal"), ("Third", "high"), ("Fourth", "normal")] {
        rig.app.call("host_request", json!({ "text": words, "priority": priority })).await;
    }
    rig.crash().await;
    assert_eq!(rig.site.hear("began").await, "T-001");
    for (cap, next) in [("2", "T-003"), ("3", "T-002")] {
        rig.site.ok(&["agent", "limits", "--max-workers", cap]).await;
        assert_eq!(rig.site.hear("began").await, next);
    }
    assert_eq!(rig.app.state("T-004").await, "queued");
}
