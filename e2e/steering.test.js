/** Watching, redirecting and choosing, with the real agents. Each is judged by what its model is sent. */
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { ROOT } from "./support/site.js";

const OPTIONS = { timeout: 300_000 };
const PICTURE = join(ROOT, "crates/hub/src/pages/assets/icon-192.png");

/** How each agent's model runs a command, and one that needs permission. */
const AGENTS = {
  claude: { run: (command) => ({ tool: "Bash", input: { command } }) },
  codex: {
    run: (cmd) => ({ tool: "exec_command", input: { cmd, yield_time_ms: 30_000 } }),
    risky: (cmd) => ({ tool: "exec_command", input: { cmd, sandbox_permissions: "require_escalated", justification: "It is needed" } }),
  },
  gemini: { run: (command) => ({ tool: "run_shell_command", input: { command } }) },
};

async function withAgent(t, name, rules, allowed = []) {
  const site = await siteWithAgent(t, name, { "README.md": "An app\n" }, ["--check", "true", ...allowed]);
  await site.tieline("agent", "allow", site.repo, "--env", "SITE", "--writable", site.folder);
  await site.run("mkfifo", ["started", "go", "steered"]);
  const model = await useModel(site, rules);
  const app = new App();
  await app.start(site);
  return { site, app, model };
}

/** Reads a task's transcript until its live text matches. */
async function liveText(app, task, pattern) {
  for (let cursor, seen = ""; !pattern.test(seen); ) {
    const page = await app.call("host_watch", { task, cursor, wait: 20 });
    assert.ok(!page.updates.some(({ kind }) => ["completed", "failed"].includes(kind)), `no ${pattern} in ${seen}`);
    seen += page.live.map(({ text }) => text).join("");
    cursor = page.cursor;
  }
}

const BLOCK = 'echo > "$SITE/started"; cat "$SITE/go"';

for (const [name, { run, risky = run }] of Object.entries(AGENTS)) {
  test(`${name}: a follow-up, a denial's words and a picture reach the model at its next step, and a stop keeps the task`, OPTIONS, async (t) => {
    const { site, app, model } = await withAgent(t, name, [
      { when: /Use tabs/, steps: [run(`touch tabs.txt${name === "claude" ? '; echo > "$SITE/steered"' : ""}`), { text: "With tabs." }] },
      { when: /Job 1/, steps: [run(BLOCK), run("touch spaces.txt"), { text: "With spaces." }] },
      { when: /Wrap up/, steps: [{ text: "Wrapped up." }] },
      { when: /Job 2/, steps: [run(`touch begun.txt; ${BLOCK}`), run("touch never.txt"), { text: "Never." }] },
      { when: /Keep the cache/, steps: [{ text: "I kept it." }] },
      { when: /Job 3/, steps: [risky("rm -r /tmp/cache"), { text: "I found another way." }] },
    ]);
    await app.call("host_request", { text: "Job 1" });
    await site.run("cat", ["started"]);
    const stepsBefore = model.calls.length;
    await site.tieline("host", "followup", "T-001", "Use tabs", "--files", PICTURE);
    // Codex keeps the message until its command has ended, and does not say when it has the message.
    if (name === "codex") {
      while (!(await site.tieline("host", "receipts")).includes("followup delivered"));
      await setTimeout(3000);
      await site.run("tee", ["go"]);
    }
    // Claude Code moves the command to the background, and the task waits for it.
    if (name === "claude") {
      await site.run("cat", ["steered"]);
      await site.run("tee", ["go"]);
    }
    assert.deepEqual((await app.next("completed")).evidence.files, ["tabs.txt"]);
    assert.match(model.calls[stepsBefore].said, /Job 1[^]*Use tabs/);
    assert.equal(model.calls.at(-1).said.match(/Use tabs/g).length, 1);
    assert.ok(model.pictures.has(await readFile(PICTURE, "base64")));

    await app.call("host_request", { text: "Job 2" });
    await site.run("cat", ["started"]);
    assert.equal((await app.call("host_stop", { task: "T-002" })).state, "waiting");
    await app.call("host_followup", { task: "T-002", text: "Wrap up" });
    assert.deepEqual((await app.next("completed")).evidence.files, ["begun.txt"]);
    assert.match(model.calls.at(-1).said, /Job 2[^]*Wrap up/);

    await site.tieline("agent", "allow", site.repo, "--prompts", "all");
    await app.call("host_request", { text: "Job 3" });
    const { question } = await app.next("question");
    const stepsBeforeDenial = model.calls.length;
    await site.tieline("deny", question, "Keep the cache");
    assert.match((await app.next("completed")).text, /I kept it/);
    assert.match(model.calls[stepsBeforeDenial].said, /Keep the cache/);
    assert.ok(![...model.heard].some((words) => words.includes("NEVER SUGGEST")), "the model was asked to suggest a prompt");
  });
}

for (const name of ["claude", "codex"]) {
  const { run } = AGENTS[name];

  test(`${name}: its words show while the model writes them, and a command has its exit code`, OPTIONS, async (t) => {
    const { promise: endsAfter, resolve: endReply } = Promise.withResolvers();
    const { site, app } = await withAgent(t, name, [
      { when: /Job 1/, steps: [run(`sleep 1; expr 6 '*' 7; ${BLOCK}; exit 3`), { text: "Half of a reply", endsAfter }] },
    ]);
    await app.call("host_request", { text: "Job 1" });
    await site.run("cat", ["started"]);
    // The command waits a second, since Codex does not report what one prints in its first instant.
    // Claude Code reports a command's output only when the command has ended.
    if (name === "codex") await liveText(app, "T-001", /42/);
    await site.run("sh", ["-c", "echo > go"]);
    await liveText(app, "T-001", /Half of a reply/);
    endReply();
    await app.next("completed");
    assert.match(await site.tieline("host", "watch", "T-001"), /\| 42\n/);
    const { updates } = await app.call("host_updates", { task: "T-001", cursor: "0", kinds: ["tool"] });
    assert.equal(updates.at(-1).tool.exit_code, 3);
  });

  test(`${name}: it plans with one model and effort, and goes ahead with another`, OPTIONS, async (t) => {
    const { site, app, model } = await withAgent(t, name, [
      { when: /Go ahead/, steps: [run("touch done.txt"), { text: "Done." }] },
      { when: /Job 1/, steps: [{ text: "The plan is to touch a file." }] },
    ]);
    // Codex offers its own models only to those who use its own provider.
    if (name === "codex") await site.write(".codex/config.toml", `openai_base_url = "${model.url}/v1"\n`);
    const [{ models, efforts }] = (await app.call("machines")).machines[0].models;
    assert.ok(efforts.includes("low") && efforts.includes("high"), efforts);
    const [first, second] = name === "claude" ? ["sonnet", "opus"] : [models[1], models.at(-1)];
    assert.match((await app.result("host_request", { text: "Job 1", model: "nonesuch" })).content[0].text, new RegExp(`use one of: .*${first}`));
    const lastChoice = () => {
      const { body } = model.calls.at(-1);
      return `${body.model} ${(body.output_config ?? body.reasoning).effort}`;
    };

    await app.call("host_request", { text: "Job 1", model: first, effort: "low", mode: "plan" });
    assert.deepEqual((await app.next("completed")).evidence.files, []);
    assert.match(lastChoice(), new RegExp(`${first}.* low$`));
    await app.call("host_followup", { task: "T-001", text: "Go ahead", model: second, effort: "high", mode: "edit" });
    assert.deepEqual((await app.next("completed")).evidence.files, ["done.txt"]);
    assert.match(lastChoice(), new RegExp(`${second}.* high$`));
    assert.match(model.calls.at(-1).said, /Job 1[^]*no longer in plan mode/);
  });
}

test("a task that Claude Code is stuck on goes to Codex, with its files, its messages and its picture", OPTIONS, async (t) => {
  const { site, app, model } = await withAgent(t, "claude", [
    { when: /You try/, steps: [AGENTS.codex.run("cp begun.txt finished.txt"), { text: "Finished." }] },
    { when: /Job 1/, steps: [AGENTS.claude.run(`touch begun.txt; ${BLOCK}`)] },
  ]);
  await site.fetchAgent("codex");
  await site.tieline("agent", "allow", site.repo, "--worker", "claude,codex");
  await site.tieline("host", "request", "Job 1", "--files", PICTURE);
  await site.run("cat", ["started"]);
  assert.equal(model.pictures.size, 1);
  model.pictures.clear();
  await app.call("host_followup", { task: "T-001", text: "You try", worker: "codex" });
  assert.deepEqual((await app.next("completed")).evidence.files, ["begun.txt", "finished.txt"]);
  assert.ok(model.calls.at(-1).body.input && /Job 1/.test(model.calls.at(-1).said) && model.pictures.size === 1);
  assert.ok(!existsSync(join(site.home, "worktrees/T-001/icon-192.png")));
});
