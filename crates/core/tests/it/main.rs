//! The rules in core, by example and by seeded property tests.

mod events;
mod versions;
mod worklog;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use strum::VariantArray;
use tieline_core::{mask::mask, *};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Text that is rich in what terminals, JSON and the masker treat specially.
fn hostile_text() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        any::<char>().prop_map(String::from),
        "[\\x00-\\x1f\\x7f-\\x9f\"\\\\]",
        "\x1b[\\[\\]P][0-9;a-z]{0,4}",
        "[a-z ]{1,8}"
    ];
    prop::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}

fn request(text: &str) -> Order {
    Order::Request {
        after: Vec::new(),
        text: text.into(),
        repo: None,
        project: None,
        priority: Priority::Normal,
        attempts: None,
        choices: Vec::new(),
        base: None,
        files: Vec::new(),
    }
}

fn permission(app_may_approve: bool) -> Question {
    Question {
        id: QuestionId(7),
        task: TaskId(1),
        kind: QuestionKind::Permission,
        text: "rm -r build".into(),
        options: Choice::permission(),
        options_only: true,
        takes_several: false,
        app_may_approve,
        asked: jiff::Timestamp::UNIX_EPOCH,
        status: QuestionStatus::Open,
        source: None,
        landing: None,
        at_desktop: false,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_task_completes_only_from_a_check_and_leaves_an_ending_only_when_woken(
        steps in prop::collection::vec(prop::sample::select(TaskTransition::VARIANTS), 0..60),
    ) {
        let mut state = TaskState::Queued;
        for step in steps {
            let Some(next) = state.after(step) else {
                prop_assert!(!state.is_open() || !matches!(step, TaskTransition::Cancel | TaskTransition::Fail), "an open task can always end");
                continue;
            };
            prop_assert!(next != TaskState::Completed || (state, step) == (TaskState::Checking, TaskTransition::Pass));
            prop_assert!(state.is_open() || matches!((step, next), (TaskTransition::Wake, TaskState::Queued) | (TaskTransition::Recheck, TaskState::Checking)));
            state = next;
        }
    }

    #[test]
    fn several_options_are_picked_only_where_the_question_takes_them(
        picked in prop::collection::vec("[a-dA-D]", 1..5),
        separator in " ?, ?",
        takes_several: bool,
    ) {
        let options = Choice::lettered(["One", "Two", "Three"].into_iter().map(|label| (label, None)));
        let question = Question { kind: QuestionKind::Question, options, takes_several, ..permission(false) };
        let reply = Reply { choice: Some(picked.join(&separator)), ..Reply::default() };
        let keys: std::collections::BTreeSet<_> = picked.iter().map(|key| key.to_uppercase()).collect();
        let is_valid = !keys.contains("D") && (takes_several || picked.len() == 1);
        let accepted = match question.judge(&reply, None) {
            Ok(ReplyVerdict::Accept(answer)) => answer.keys(),
            _ => None,
        };
        prop_assert_eq!(accepted, is_valid.then(|| Vec::from_iter(keys).join(",")));
    }

    #[test]
    fn no_words_from_an_app_approve_a_permission(
        text in prop::option::of(prop_oneof![hostile_text(), "(?i) ?(yes|allow|approve|allow once|no|deny)[.!]?"]),
        choice in prop::option::of("(?i)(allow|yes|deny|a|1)"),
    ) {
        let reply = Reply { text, choice, task: None, by_owner: false };
        let allowed = |question: Question, reply: &Reply| matches!(question.judge(reply, None), Ok(ReplyVerdict::Accept(answer)) if answer.allows());
        prop_assert!(!allowed(permission(false), &reply));
        prop_assert_eq!(allowed(permission(true), &reply), allowed(permission(false), &Reply { by_owner: true, ..reply.clone() }));
    }

    #[test]
    fn ids_read_back_what_they_print(number in 1..i64::MAX, random: u64) {
        prop_assert_eq!(TaskId(number).to_string().to_lowercase().parse(), Ok(TaskId(number)));
        let id = request("").new_id(random);
        prop_assert_eq!(id.to_string().to_uppercase().parse(), Ok(TaskOrRequest::Request(id)));
    }

    #[test]
    fn any_text_has_a_nearest_name_and_no_text_breaks_a_parser(text in hostile_text()) {
        let name = Name::nearest(&text);
        prop_assert_eq!(name.as_str().parse(), Ok(name.clone()));
        let messages = [text.parse::<TaskOrRequest>().err(), text.parse::<QuestionId>().err(), text.parse::<Name>().err()];
        prop_assert!(messages.iter().flatten().all(|refusal| !refusal.message.contains(char::is_control)));
    }

    #[test]
    fn parts_fit_their_budget_and_add_up_to_the_whole(whole in hostile_text(), budget in 6_usize..50) {
let mut joined = String::new();
let mut offset = Some(0);
        while let Some(start) = offset {
            let (part, next) = text::page(&whole, start, budget);
            prop_assert!(serde_json::to_string(part).unwrap().len() <= budget + 2);
joined += part;
offset = next;
        }
        prop_assert_eq!(&joined, &whole);
        prop_assert!(whole.ends_with(text::tail(&whole, budget)));
    }

    #[test]
    fn shown_text_has_no_control_characters_and_keeps_its_lines(text in hostile_text()) {
        for shown in [text::plain(&text).into_owned(), text::visible(&text)] {
            prop_assert!(!shown.contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
            prop_assert_eq!(shown.matches('\n').count(), text.matches('\n').count());
        }
    }

    #[test]
    fn masking_is_stable_and_never_hides_shell_syntax(
        text in prop::collection::vec("API_KEY=|://u:|@|sk-ant-|-----BEGIN PRIVATE KEY-----|password=|/usr/local/bin/example |[a-zA-Z0-9]{24}|[;|&$`()<> \n한]", 0..12),
    ) {
        let text = text.concat();
        let masked = mask(&text);
        let syntax = |text: &str| text.matches([';', '|', '&', '$', '`', '(', ')', '<', '>', '\n', ' ']).collect::<String>();
        prop_assert_eq!(syntax(&masked), syntax(&text));
        prop_assert_eq!(mask(&masked), masked.clone());
    }

    #[test]
    fn spacing_and_case_do_not_make_a_send_new(words in prop::collection::vec("[a-zé한]{1,8}", 1..8), gap in "[ \t\r\n]{1,3}") {
        let fingerprint = request(&words.join(" ")).fingerprint();
        prop_assert_eq!(&request(&format!("{gap}{}", words.join(&gap).to_uppercase())).fingerprint(), &fingerprint);
        prop_assert_ne!(&request(&format!("{} x", words.join(" "))).fingerprint(), &fingerprint);
    }
}

#[test]
fn secrets_are_masked_and_ordinary_code_is_not() {
    // The keys are put together here, so that no scanner takes this file for a leak.
    let tail = "aB3dE5gH7j".repeat(5);
    let secrets = [
        "sk-ant-api03-",
        "sk-proj-",
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-",
        "npm_",
        "whsec_",
        "tskey-auth-",
        "gsk_",
        "GOCSPX-",
    ]
    .map(|start| format!("{start}{tail}"));
    for secret in
        secrets.into_iter().chain([format!("AKIA{}", tail[..16].to_uppercase()), format!("tl_{}", &tail[..43])])
    {
        assert_eq!(mask(&format!("키는 \"{secret}\".")), "키는 \"[masked]\".");
        for before in [r"x\n", r"x\t", r"\u003e", "key%3D", "\x1b[1;32m", r"\u001b[0m"] {
            assert_eq!(mask(&format!("{before}{secret}")), format!("{before}[masked]"));
        }
    }
    assert_eq!(mask("postgres://app:s3cr3t@db/app"), "postgres://app:[masked]@db/app");
    assert_eq!(mask(&format!("+export DB_PASSWORD='{tail}'")), "+export DB_PASSWORD='[masked]'");
    let key = |body: &str| format!("+-----BEGIN RSA PRIVATE {0}-----\n{body}\n+-----END RSA PRIVATE {0}-----\n", "KEY");
    assert_eq!(mask(&key(&format!("+{tail}\n+{tail}\n+aB3="))), key("+[masked]\n+[masked]\n+[masked]"));

    assert_eq!(
        mask(&format!("SIGNING_KEY={tail} SMTP_PASS=hunter2hunter2")),
        "SIGNING_KEY=[masked] SMTP_PASS=[masked]"
    );

    for text in [
        r"x\nDB_PASSWORD=@",
        r#"{"client_secret": "@"}"#,
        r#""{\"apiKey\":\"@\"}""#,
        "curl -H 'Authorization: Bearer @'",
    ] {
        assert_eq!(mask(&text.replace('@', &tail)), text.replace('@', "[masked]"));
    }

    let ordinary = [
        r#"{"password": "Password"} connect(password=settings.password) Authorization: Bearer $TOKEN"#,
        "CACHE_KEY=user_profile_by_account_and_day SORT_KEY=name",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "const TOKEN = process.env.TOKEN; MAX_TOKENS=100000000",
        "API_KEY=$API_KEY ssh://git@host:22/repo http://localhost:8080/@me",
        "task-runner-with-a-rather-long-name-indeed",
    ];
    for text in ordinary {
        assert_eq!(mask(text), text);
    }
}

#[test]
fn masking_hides_nothing_that_would_run() {
    let begin = format!("-----BEGIN PRIVATE {}-----", "KEY");
    for text in [
        format!("echo {begin}\n/usr/local/bin/example /home/user/project/data\nls"),
        format!("echo {begin}\nsomeratherlongprogram scripts/release/publish\n/usr/bin/////////////reboot"),
        "DEPLOY_TOKEN=./scripts/Evil.sh PRIVATE_KEY=/home/user/aB3dE5gH7jaB3dE5gH7j password=/etc/shadow".into(),
        "    password=user_input,\n    password=given,\nlogin(password=None, password=read())".into(),
    ] {
        assert_eq!(mask(&text), text);
    }
    assert_eq!(
        mask("Use password=hunter2, or Password='swordfish'."),
        "Use password=[masked], or Password='[masked]'."
    );
    assert_eq!(mask("The password=swordfish. Log in"), "The password=[masked]. Log in");

    let masker = mask::Masker::new(Default::default);
    let diff = |lines: &str| masker.mask_diff(&format!("diff --git a/deploy.env b/deploy.env\n{lines}"));
    for (written, shown) in [
        (
            "+A=plain # why\r\n-export B='a(b) c&d'\n C = \"x y\"\n",
            "+A=[masked] # why\r\n-export B='[masked]'\n C = \"[masked]\"\n",
        ),
        (
            "@@ -9 +9 @@ A=plain\n+B=plain; touch x\n+C=plain ./run\n",
            "@@ -9 +9 @@ A=[masked]\n+B=[masked]; touch x\n+C=[masked] ./run\n",
        ),
        ("+URL=https://hooks.example/services/abc/def\n", "+URL=[masked]\n"),
    ] {
        assert!(diff(written).ends_with(shown), "{}", diff(written));
    }
    for lines in [
        "+NAME=$(touch x)\n+NAME=\"`touch x`\"\n+NAME= reboot\n+curl --data=@notes example.com\n",
        "+NODE_OPTIONS=\"--require ./hook.js\"\n+BASH_ENV=/tmp/hook\n",
        "+A='\n+B='; touch x; '\n",
    ] {
        assert!(diff(lines).ends_with(lines), "{}", diff(lines));
    }
}
