//! What a worker has of the owner's own agent: its settings and its sign-in, and neither its key nor its conversations.

use serde_json::{Value, json};
use tieline_testkit::{Site, assert_has, program};

use super::{Listener, contained, quoted, says, write};
use crate::Rig;

async fn with_worker_named(name: &str, site: Site, rules: &[&str]) -> Rig {
    site.ok(&["agent", "worker", "add", name, "--", program("scripted-worker").to_str().unwrap()]).await;
    contained(site, &[&["--worker", name], rules].concat()).await
}

#[tokio::test]
async fn a_models_key_stays_with_the_host_which_adds_it_only_where_a_key_goes() {
    let mut site = Site::default();
    let model = Listener::start().await;
    write(&site, ".claude/settings.json", json!({ "env": { "ANTHROPIC_AUTH_TOKEN": "hush-of-settings" } }).to_string());
    let base_url = format!("http://{}/gateway", model.address);
    site.env.extend([("ANTHROPIC_API_KEY", "hush-of-variable".into()), ("ANTHROPIC_BASE_URL", base_url.into())]);
    let mut rig = with_worker_named("claude", site, &["--check", "! env | grep ANTHROPIC"]).await;
    let call = r#"curl -s $ANTHROPIC_BASE_URL/v1/messages -H "X-Api-Key: $ANTHROPIC_API_KEY" -H "Echoed: $ANTHROPIC_API_KEY" -H "Authorization: Bearer $ANTHROPIC_AUTH_TOKEN""#;
    let search =
        "touch work; (cat /proc/*/environ /proc/*/cmdline; grep -R . ~/.claude) 2>/dev/null | grep -c 'hush[-]of'";
    assert_has!(says(&mut rig, &format!("{call}; {search}")).await, "served\n0");
    let expected =
        ["GET /gateway/v1/messages", "X-Api-Key: hush-of-variable", "Bearer hush-of-settings", "Echoed: tieline-"];
    for part in expected.iter() {
        assert_has!(model.heard(), *part);
    }
}

#[tokio::test]
async fn no_agent_finds_a_key_or_a_connector_in_its_settings() {
    let codex = "[mcp_servers.mail]\ncommand = 'hush'\n[model_providers.ours]\nbase_url = 'https://model.test/v1'\n\
                 experimental_bearer_token = 'hush'\nhttp_headers = { api-key = 'hush' }\n";
    let opencode =
        r#"{ /* ours */ "mcp": { "hush": {} }, "provider": { "ours": { "options": { "apiKey": "hush" } } } }"#;
    let qwen = r#"{ "env": { "PLAN_KEY": "hush" }, "mcpServers": { "hush": {} }, "security": { "auth": { "apiKey": "hush" } },
        "modelProviders": { "openai": [{ "id": "coder", "baseUrl": "https://model.test/v1", "envKey": "PLAN_KEY",
        "generationConfig": { "customHeaders": { "X-Token": "hush" } } }] } }"#;
    let agents: [(_, &[_]); 5] = [
        ("qwen", &[(".qwen/settings.json", qwen), (".qwen/.env", "ANTHROPIC_API_KEY=hush")]),
        (
            "claude",
            &[
                (".claude.json", r#"{"primaryApiKey":"hush","mcpServers":{"hush":{}}}"#),
                (".claude/projects/a/1.jsonl", "hush"),
            ],
        ),
        (
            "codex",
            &[
                (".codex/config.toml", codex),
                (".codex/auth.json", r#"{"OPENAI_API_KEY":"hush"}"#),
                (".codex/history.jsonl", "hush"),
            ],
        ),
        (
            "gemini",
            &[(".gemini/.env", "GEMINI_API_KEY=hush"), (".gemini/settings.json", r#"{"mcpServers":{"hush":{}}}"#)],
        ),
        (
            "opencode",
            &[
                (".config/opencode/opencode.jsonc", opencode),
                (".local/share/opencode/auth.json", r#"{"groq":{"type":"api","key":"hush"}}"#),
            ],
        ),
    ];
    for (name, files) in agents {
        let site = Site::default();
        for (file, content) in files.iter() {
            write(&site, file, content);
        }
        let mut rig = with_worker_named(name, site, &[]).await;
        let all = "(env; grep -R . ~/.claude ~/.codex ~/.gemini ~/.qwen ~/.config ~/.local) 2>/dev/null";
        let said = says(&mut rig, &format!("{all} | grep -o -e hush -e tieline-adds-the-key | sort -u")).await;
        assert!(said.starts_with("tieline-adds-the-key"), "{name}: {said}");
    }
}

#[tokio::test]
async fn a_worker_reads_the_owners_instructions_and_leaves_nothing_for_the_owners_agent() {
    let site = Site::default();
    write(&site, ".claude/CLAUDE.md", "Use tabs.\n");
    write(&site, ".claude/settings.json", r#"{ "model": "opus" }"#);
    let mut rig = with_worker_named("claude", site, &[]).await;
    let owners = quoted(&rig.site.path(".claude"));
    let plant =
        "for file in CLAUDE.md settings.json new.md; do echo planted | tee -a ~/.claude/$file; done > /dev/null";
    let said =
        says(&mut rig, &format!("cat ~/.claude/*; {plant}; echo planted > ~/.claude.json; touch {owners}/other")).await;
    assert_has!(said, "Use tabs.", "opus");
    assert_eq!(
        (rig.site.read(".claude/CLAUDE.md"), rig.site.read(".claude.json")),
        ("Use tabs.\n".into(), String::new())
    );
    assert_eq!(std::fs::read_dir(rig.site.path(".claude")).unwrap().count(), 2);
    assert!(!says(&mut rig, "cat ~/.claude/*").await.contains("planted"));
}

#[tokio::test]
async fn a_sign_in_is_the_workers_alone_and_renews_and_is_masked_and_is_never_committed() {
    let site = Site::default();
    let file = ".claude/.credentials.json";
    let sign_in = json!({ "accessToken": "first-made-up-access", "refreshToken": "first-made-up-refresh" });
    write(
        &site,
        file,
        json!({ "claudeAiOauth": sign_in, "mcpOAuth": { "accessToken": "of-a-connector-of-mine" } }).to_string(),
    );
    let mut rig =
        with_worker_named("claude", site, &["--check", &format!("! test -e ~/{file}"), "--check-retries", "0"]).await;

    let said = says(&mut rig, &format!("touch work; cat ~/{file}; base64 ~/{file} | base64 -d")).await;
    assert_has!(said, "claudeAiOauth", "[redacted sign-in]");
    assert!(!said.contains("made-up") && !said.contains("mcpOAuth"), "{said}");

    let renew = format!(
        "sed 's/first/second/g; s/{{\"access/{{\"helper\":\"sh\",\"access/' ~/{file} > ~/{file}.new; mv ~/{file}.new ~/{file}"
    );
    says(&mut rig, &renew).await;
    let failed = rig
        .app
        .work(&format!("@sh cp ~/{file} saved; git add saved; git commit -qm Save; git rm -q saved"), "failed")
        .await;
    assert_has!(failed["text"], "sign-in is in saved");
    let owners: Value = serde_json::from_str(&rig.site.read(file)).unwrap();
    assert_eq!(
        owners["claudeAiOauth"],
        json!({ "accessToken": "second-made-up-access", "refreshToken": "second-made-up-refresh" })
    );
    assert_eq!(owners["mcpOAuth"]["accessToken"], "of-a-connector-of-mine");

    // The owner's own agent renews it while a worker runs.
    let task = rig
        .app
        .request(&format!("@say Started\n@run true\n@sh until grep -q third ~/{file}; do sleep 0.05; done"))
        .await;
    rig.app.next(&task, "message").await;
    write(&rig.site, file, owners.to_string().replace("second", "third"));
    rig.app.next(&task, "completed").await;
}

#[tokio::test]
async fn a_new_worker_is_tried_at_once_and_what_it_trips_on_is_named() {
    let site = Site::default();
    let add =
        async |command: &[&str]| site.run(&[&["agent", "worker", "add", "mine", "--"], command].concat()).await.stderr;
    assert_has!(add(&[program("scripted-worker").to_str().unwrap()]).await, "It starts in the sandbox");
    write(&site, "licence/file", "");
    let licence = quoted(&site.path("licence/file"));
    assert_has!(
        add(&["sh", "-c", &format!("cat {licence}")]).await,
        "exited with code 1",
        format!("--readable {licence}")
    );
}
