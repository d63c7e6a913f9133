//! Answers typed into panes: real tmux, and a stand-in that prints what Herdr does.

use serde_json::{Value, json};
use tieline_testkit::{Server, Site, Tmux, assert_has};

use super::{Team, entries};
use crate::text;

/// Asks from its pane, and then does what its arguments say.
pub const WORKER: &str = r#"
task=$1; shift
echo "Run it?"
tieline task emit --kind question_required --task "$task" --pane "$TMUX_PANE" --text "Run it?" > /dev/null
eval "$*""#;
const TAKES_LINES: &str = r#"while IFS= read -r line; do printf '%s\n' "$line" >> "$task.typed"; echo Working; done"#;

struct Panes {
    team: Team,
    _tmux: Tmux,
}

impl Panes {
    async fn new(flags: &[&str], settings: &str) -> Self {
        let mut site = Site::default();
        site.script("worker", WORKER).await;
        let _tmux = Tmux::start(&mut site).await;
        Self { team: Team::openclaw(site, flags, settings).await, _tmux }
    }

    /// A new task whose worker is at a prompt. Returns its pane and its question.
    async fn ask(&mut self, then: &str) -> (String, Value) {
        let task = text(&self.team.log(&["create", "Work"]).await["task_id"]).to_owned();
        let pane = Tmux::window(&self.team.site, &task, &["worker", &task, then]).await;
        (pane, self.team.app.next(&task, "question").await)
    }

    async fn tmux(&self, arguments: &[&str]) -> String {
        Tmux::run(&self.team.site, arguments).await
    }
}

/// Answers, waits for the entry that says what came of it, and returns the result as a repeat then gives it.
async fn answer(team: &mut Team, asked: &Value, mut reply: Value, kind: &str) -> Value {
    reply["question"] = asked["question"].clone();
    team.app.call("host_answer", reply.clone()).await;
    team.app.logged(kind).await;
    team.app.call("host_answer", reply).await
}

#[tokio::test]
async fn an_answer_is_typed_literally_once_and_only_into_its_own_pane() {
    let mut panes = Panes::new(&["--approvals", "app"], "").await;
    let (pane, asked) = panes.ask(TAKES_LINES).await;
    assert_eq!(
        json!([asked["source"], asked["question_kind"], asked["needs_owner"]]),
        json!(["tmux", "question", null])
    );
    let neighbour = panes.tmux(&["split-window", "-d", "-P", "-F", "#{pane_id}", "-t", &pane, "cat"]).await;
    panes.tmux(&["set-option", "-w", "-t", &pane, "synchronize-panes", "on"]).await;

    let words = "-n Enter C-c\r\n\u{1b}[A\t한글 #{pane_id} $(touch x) \\;";
    let answered = answer(&mut panes.team, &asked, json!({ "text": words }), "answer_delivered").await;
    assert_eq!((&answered["outcome"], &answered["repeat"]), (&json!("delivered"), &json!(true)));
    assert_eq!(panes.team.site.read("T-001.typed"), "-n Enter C-c  [A 한글 #{pane_id} $(touch x) \\;\n");
    assert_eq!(panes.tmux(&["capture-pane", "-p", "-t", &neighbour]).await, "");
    assert_eq!(panes.tmux(&["list-buffers"]).await, "");
    assert_eq!(panes.team.texts("answer_pending").await, [words]);
    assert!(panes.team.messages("T-001").is_empty());
}

#[tokio::test]
async fn only_the_owner_answers_a_prompt_and_anyone_may_deny_it() {
    let mut panes = Panes::new(&[], "").await;
    let (_, asked) = panes.ask(TAKES_LINES).await;
    let id = text(&asked["question"]);
    assert_eq!((&asked["question_kind"], &asked["needs_owner"]), (&json!("permission"), &json!(true)));
    for reply in [
        json!({ "question": id, "text": "y" }),
        json!({ "question": id, "text": "deny" }),
        json!({ "question": id, "choice": "allow" }),
    ] {
        assert_has!(
            panes.team.app.refused("host_answer", reply).await,
            "nothing was typed",
            &format!("tieline approve {id}")
        );
    }
    assert_has!(panes.team.site.refused(&["host", "answer", id, "y"]).await, "Only the owner");
    panes.team.site.ok(&["approve", id, "yes"]).await;
    panes.team.app.logged("answer_delivered").await;
    assert_eq!(panes.team.site.read("T-001.typed"), "yes\n");

    let (_, asked) = panes.ask(r#"read -rsn1 key; printf %q "$key" > key; echo Stopped; cat > rest"#).await;
    answer(&mut panes.team, &asked, json!({ "choice": "deny", "text": "y" }), "answer_delivered").await;
    panes.team.app.logged("supervisor_reply").await;
    assert_eq!((panes.team.site.read("key"), panes.team.site.read("rest")), ("$'\\E'".into(), String::new()));
    assert_has!(panes.team.messages("T-002")[0], "were not typed", "Deny\ny");

    // The policy as it is at the answer decides.
    let (_, asked) = panes.ask(TAKES_LINES).await;
    panes.team.site.ok(&["agent", "supervisor", "openclaw", "--agent", "lead", "--approvals", "app"]).await;
    answer(&mut panes.team, &asked, json!({ "text": "no" }), "answer_delivered").await;
    assert_eq!(panes.team.site.read("T-003.typed"), "no\n");
}

#[tokio::test]
async fn a_pane_that_is_not_as_it_was_is_never_typed_into() {
    let mut panes = Panes::new(&["--approvals", "app"], "").await;
    let mut client = Server::spawn(&mut panes.team.site.command_of("tmux", &["-C", "attach"]));
    client.until("%session-changed").await;
    panes.team.site.pipe("shell").await;
    for (change, why) in [
        ("select-window -t PANE", "is focused"),
        ("rename-window -t PANE t-099", "no longer in the pane"),
        ("copy-mode -t PANE", "copy mode"),
        ("kill-pane -t PANE", "no longer in the pane"),
        ("shell", "has left the pane"),
        ("moved", "moved to another pane"),
        ("long", "longer than"),
    ] {
        let at_shell = r#"PROMPT_COMMAND='echo > shell; PROMPT_COMMAND=' exec bash --norc"#;
        let (pane, asked) = panes.ask(if change == "shell" { at_shell } else { TAKES_LINES }).await;
        let task = text(&asked["task"]);
        match change {
            "shell" => drop(panes.team.site.hear("shell").await),
            "moved" => drop(panes.team.log(&["set", task, "pane=%99"]).await),
            "long" => {}
            _ => drop(panes.tmux(&change.replace("PANE", &pane).split(' ').collect::<Vec<_>>()).await),
        }
        let words = "touch ran ".repeat(if change == "long" { 401 } else { 1 });
        let answered = answer(&mut panes.team, &asked, json!({ "text": words }), "supervisor_reply").await;
        assert_eq!(answered["outcome"], "forwarded", "{change}");
        assert_has!(answered["note"], why);
        assert_has!(panes.team.messages(task)[0], &format!("question #{}", text(&asked["question"])), "touch ran");
        assert!(panes.team.site.read(&format!("{task}.typed")).is_empty() && !panes.team.site.path("ran").exists());
    }

    let (_, asked) = panes.ask(TAKES_LINES).await;
    let newer = panes.team.emit("question_required", text(&asked["task"]), "Another?").await;
    let refusal = panes.team.app.refused("host_answer", json!({ "question": asked["question"], "text": "y" })).await;
    assert_has!(refusal, "no longer current", &format!("question {newer}"));
}

#[tokio::test]
async fn a_worker_that_does_not_move_is_pending_and_then_unconfirmed_even_across_a_crash() {
    let mut panes = Panes::new(&["--approvals", "app"], "confirm_timeout = '8s'").await;
    panes.team.site.pipe("got").await;
    let (pane, asked) = panes.ask("read -r line; echo \"$line\" > got; cat > rest").await;
    let reply = json!({ "question": asked["question"], "text": "Only once" });
    assert_eq!(panes.team.app.call("host_answer", reply.clone()).await["outcome"], "pending");
    assert_eq!(panes.team.site.hear("got").await, "Only once");
    panes.team.crash().await;
    assert_has!(panes.team.app.next("T-001", "notice").await["text"], "not typed again");
    panes.team.app.logged("supervisor_reply").await;
    assert_has!(panes.team.messages("T-001")[0], "Look at its pane");
    assert_eq!(panes.tmux(&["capture-pane", "-p", "-t", &pane]).await, "Run it?\nOnly once");
    assert_eq!(entries(&panes.team.site, "answer_unconfirmed").await.len(), 1);
}

/// Herdr 0.8's output, for one agent whose state is in a file. Like Herdr, it takes `--session` as its own option.
const HERDR: &str = r#"
read -r name status focused count < "$SITE/agent"
case "$1 $2" in
    "agent list") echo "{\"id\":\"cli:agent:list\",\"result\":{\"agents\":[{\"agent_status\":\"$status\",\"focused\":$focused,\"name\":\"$name\",\"pane_id\":\"w1:p1\",\"state_change_seq\":$count,\"terminal_id\":\"term_1\"}]}}" ;;
    "pane read") echo "Prompt $count" ;;
    "pane send-text") [[ $4 != --session* ]] || exit 2; printf %s "$4" >> "$SITE/typed" ;;
    "pane send-keys") echo "<$4>" >> "$SITE/typed"; [ ! -p "$SITE/pressed" ] || { echo > "$SITE/pressed"; sleep 600; }
        echo "$name working $focused $((count + 1))" > "$SITE/next"; mv "$SITE/next" "$SITE/agent" ;;
esac"#;

#[tokio::test]
async fn a_blocked_agent_in_herdr_is_a_question_and_its_answer_is_typed_once() {
    let mut site = Site::default();
    site.script("herdr", HERDR).await;
    std::fs::write(site.path("agent"), "t-001 blocked false 1").unwrap();
    let mut team = Team::openclaw(site, &["--approvals", "app"], "confirm_timeout = '3s'").await;
    let become_ = |team: &Team, state: &str| {
        team.write("ours", state);
        std::fs::rename(team.site.path("ours"), team.site.path("agent")).unwrap();
    };
    team.log(&["create", "Work"]).await;
    let asked = team.app.next("T-001", "question").await;
    assert_eq!((&asked["text"], &asked["source"]), (&json!("Prompt 1"), &json!("herdr")));
    let answered = answer(&mut team, &asked, json!({ "text": "--session=x\ny" }), "answer_delivered").await;
    assert_has!(answered["note"], "blocked → working");
    assert_eq!(team.site.read("typed"), "--session=x y<enter>\n");

    become_(&team, "t-001 blocked true 3");
    let asked = team.app.next("T-001", "question").await;
    assert_has!(answer(&mut team, &asked, json!({ "text": "y" }), "supervisor_reply").await["note"], "is focused");

    become_(&team, "t-001 blocked false 5");
    let asked = team.app.next("T-001", "question").await;
    become_(&team, "t-001 working false 6");
    team.app.logged("question_cleared").await;
    assert_has!(
        team.app.refused("host_answer", json!({ "question": asked["question"], "text": "y" })).await,
        "no longer current"
    );

    become_(&team, "t-001 blocked false 7");
    let asked = team.app.next("T-001", "question").await;
    team.site.pipe("pressed").await;
    team.app.call("host_answer", json!({ "question": asked["question"], "text": "Once" })).await;
    team.site.hear("pressed").await;
    team.crash().await;
    team.app.logged("answer_unconfirmed").await;
    assert_eq!(team.site.read("typed"), "--session=x y<enter>\nOnce<enter>\n");
    assert_eq!(entries(&team.site, "question_required").await.len(), 4);
}
