//! A machine does not go to sleep for idleness while a task runs.

use serde_json::json;
use tieline_testkit::Site;

use crate::Rig;

#[tokio::test]
async fn sleep_is_held_off_while_a_task_runs_and_no_longer() {
    // As the real ones do, each holds sleep off for as long as the command at the end of its line runs.
    for (program, option) in
        [("caffeinate", "-i"), ("systemd-inhibit", "--what=idle"), ("gnome-session-inhibit", "--inhibit")]
    {
        let mut site = Site::default();
        site.script(program, r#"echo "$1" > "$SITE/held"; "${@: -1}"; echo over > "$SITE/released""#).await;
        tokio::join!(site.pipe("held"), site.pipe("released"), site.pipe("answered"));
        let mut rig = Rig::on(site, &[]).await;
        let asked = rig.app.work("@ask Which?", "question").await;
        assert_eq!([rig.site.hear("held").await, rig.site.hear("released").await], [option, "over"]);

        std::fs::write(rig.site.path("script"), r#"@sh echo > "$SITE/answered"; sleep 600"#).unwrap();
        rig.app.call("host_answer", json!({ "question": asked["question"], "text": "This" })).await;
        tokio::join!(rig.site.hear("held"), rig.site.hear("answered"));
        rig.server.crash().await;
        assert_eq!(rig.site.hear("released").await, "over");
    }
}
