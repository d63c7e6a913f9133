/** The main job with the real Claude Code, Codex and Gemini CLI as workers, fetched from npm as a user's would be. */
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";

/** @typedef {import("./support/model.js").Step} Step */
/**
 * How each agent's model writes a file, runs a command that needs permission, and calls one of tieline's tools.
 * @typedef {{ write: (path: string, text: string) => Step[], risky: (command: string) => Step, ours: (server: string, tool: string, input: object) => Step }} Tools
 */

/** @type {Record<string, Tools>} */
const AGENTS = {
  claude: {
    write: (file_path, content) => [
      { tool: "Read", input: { file_path } },
      { tool: "Write", input: { file_path, content } },
    ],
    risky: (command) => ({ tool: "Bash", input: { command } }),
    ours: (server, tool, input) => ({ tool: `mcp__tieline-${server}__${tool}`, input }),
  },
  codex: {
    write: (path, text) => [{ tool: "exec_command", input: { cmd: `cat > '${path}' <<'END'\n${text}END` } }],
    risky: (cmd) => ({ tool: "exec_command", input: { cmd, sandbox_permissions: "require_escalated", justification: "It is needed" } }),
    ours: (server, tool, input) => ({ namespace: `mcp__tieline_${server}`, tool, input }),
  },
  gemini: {
    write: (file_path, content) => [{ tool: "write_file", input: { file_path, content } }],
    risky: (command) => ({ tool: "run_shell_command", input: { command } }),
    ours: (server, tool, input) => ({ tool: `mcp_tieline-${server}_${tool}`, input }),
  },
};

const PARSER = 'export const parse = (text) => text.replaceAll("/", "-");\n';
const FIXED = 'export const parse = (text) => text.split("/").map((part) => part.padStart(2, "0")).join("-");\n';
const TEST = `import assert from "node:assert";
import { parse } from "./date.mjs";
assert.equal(parse("2026/3/5"), "2026-03-05");
`;
const OPTIONS = { timeout: 600_000 };

/**
 * @param {import("node:test").TestContext} t
 * @param {string} name
 */
async function withAgent(t, name) {
  return { site: await siteWithAgent(t, name, { "date.mjs": PARSER }, ["--check", "node --test", "--prompts", "all"]), app: new App() };
}

for (const [name, tools] of Object.entries(AGENTS)) {
  test(`${name}: its history has each command's output once, each edit's diff, and no value of a .env`, OPTIONS, async (t) => {
    const site = await siteWithAgent(t, name, { "date.mjs": PARSER, ".env": "DATABASE=orders-of-march\n" }, ["--check", "true"]);
    const command = (/** @type {string} */ line) => (name === "codex" ? { tool: "exec_command", input: { cmd: line } } : tools.risky(line));
    const edit = tools.write(join(site.home, "worktrees/T-001/date.mjs"), FIXED);
    await useModel(site, [{ when: /Fix it/, steps: [command("expr 6 '*' 707"), command("sort .env"), ...edit, { text: "Fixed." }] }]);
    const app = new App();
    await app.start(site);
    await app.call("host_request", { text: "Fix it" });
    await app.next("completed");

    const { updates } = await app.call("host_updates", { task: "T-001", cursor: "0", kinds: ["tool"] });
    const ended = updates.map(({ tool }) => tool).filter(({ status }) => status === "completed");
    const shown = JSON.stringify(updates, null, 1);
    assert.equal(ended.find(({ kind }) => kind === "execute").output, "4242", shown);
    assert.ok(shown.includes("DATABASE=[masked]") && !shown.includes("orders-of-march"), shown);
    // Codex writes that file with a command.
    if (name !== "codex") assert.match(ended.find(({ kind }) => kind === "edit").diff, /^-export const parse.*\n\+export const parse.*padStart/m, shown);
    const { events } = await app.call("host_status", { task: "T-001" });
    assert.equal(events.filter(({ kind }) => kind === "tool").length, ended.length);
  });

  test(`${name}: a question, a denial, an approval, a failed check, a pass, and a computer`, OPTIONS, async (t) => {
    const { site, app } = await withAgent(t, name);
    const folder = join(site.home, "worktrees/T-001");
    const shared = join(site.folder, "shared");
    await site.write("shared/.keep", "");
    await site.tieline("agent", "allow", site.repo, "--writable", shared);
    const touch = (/** @type {string} */ file) => `node -e 'fs.writeFileSync("${join(shared, file)}", "")'`;
    const describe = tools.ours("worker", "commit_message", { message: "date: pad with zeros" });
    const afterDenial = [tools.risky(touch("approved")), { text: "I added the test." }];
    const model = await useModel(site, [
      { when: /use the computer/, steps: [tools.ours("computer", "shell", { command: "touch workspace/made" }), tools.ours("worker", "attach", {}), { text: "Used." }] },
      { when: /The check failed/, steps: [...tools.write(join(folder, "date.mjs"), FIXED), describe, { text: "I fixed the padding." }] },
      { when: /It was denied/, steps: afterDenial },
      { when: /The user's answer/, steps: [...tools.write(join(folder, "date.test.mjs"), TEST), tools.risky(touch("denied")), ...afterDenial] },
      { when: /add a test/, steps: [tools.ours("worker", "ask", { question: "Which case?", options: ["Leap years", "Short months"] }), { text: "I asked." }] },
    ]);
    const hub = await app.start(site);

    assert.equal((await app.call("host_request", { text: "add a test for the date parser", key: "m1" })).task, "T-001");
    const asked = await app.next("question");
    assert.deepEqual([asked.text, asked.options[1]], ["Which case?", { key: "B", label: "Short months" }]);

    // The answer comes after a crash, so the agent has to load its conversation.
    // An agent may say something else first, as Codex does of a model that it does not know.
    for (let news = { cursor: app.cursor }; !JSON.stringify(news).includes("I asked."); ) {
      news = await app.call("host_updates", { cursor: news.cursor, wait: 50, kinds: ["message"] });
    }
    await hub.kill();
    await app.start(site);
    await app.call("host_answer", { question: asked.question, choice: "B" });

    const denied = await app.next("question");
    assert.match(denied.text, /denied"/);
    const refusal = await app.result("host_answer", { question: denied.question, choice: "allow" });
    assert.match(refusal.content[0].text, /only the owner/);
    assert.equal((await app.call("host_answer", { question: denied.question, choice: "deny" })).outcome, "delivered");
    const approved = await app.next("question");
    assert.match(approved.text, /approved"/);
    await site.tieline("approve", approved.question);

    assert.match((await app.next("check")).evidence.check.output, /2026-3-5/);
    const { text, evidence } = await app.next("completed");
    assert.match(text, /I fixed the padding/);
    assert.deepEqual([evidence.branch, evidence.files, evidence.check.passed], ["tieline/T-001", ["date.mjs", "date.test.mjs"], true]);
    assert.match(evidence.check.output, /pass 1/);
    assert.match((await app.call("host_diff", { task: "T-001" })).diff, /^\+.*padStart/m);
    assert.deepEqual([existsSync(join(shared, "denied")), existsSync(join(shared, "approved"))], [false, true]);
    assert.deepEqual([await site.git("status", "--porcelain"), await site.git("show", "main:date.mjs")], ["", PARSER.trim()]);

    const heard = [...model.heard].join("\n");
    assert.match(heard, /Short months/);
    assert.doesNotMatch(heard, /<earlier>/, "the conversation was loaded, not retold");
    const history = await site.tieline("host", "watch", "T-001");
    assert.equal(history.match(/I asked\./g)?.length, 1, history);

    // Every other tool's result is checked against its schema too.
    for (const tool of ["host_status", "host_questions", "host_receipts", "machines"]) await app.call(tool);
    const { worker, usage } = (await app.call("host_status", { task: "T-001" })).task;
    assert.equal(worker, name);
    assert.ok(usage.seconds > 0 && (name !== "claude" || usage.tokens > 0), JSON.stringify(usage));
    assert.equal((await app.call("host_cancel", { task: "T-001" })).state, "completed");
    await site.tieline("land", "T-001");
    assert.equal(await site.git("show", "main:date.mjs"), FIXED.trim());
    assert.equal(await site.git("log", "-1", "--format=%B"), `date: pad with zeros\n\nTask: T-001\nAgent: ${name}`);

    // A computer's tools need no approval.
    await site.tieline("agent", "allow", site.repo, "--computer", "native");
    await app.call("host_request", { text: "use the computer" });
    const used = (await app.next("completed")).evidence;
    assert.deepEqual([used.files, used.attachments[0].media_type], [["made"], "image/png"]);
  });
}

test("claude: its own question, plan mode, a missing sign-in, and as a chat app", OPTIONS, async (t) => {
  const { site, app } = await withAgent(t, "claude");
  const options = ["UTC", "Local"].map((label) => ({ label, description: `Use ${label} time` }));
  const questions = [{ question: "Which zone?", header: "Zone", multiSelect: false, options }];
  const several = [{ question: "Which formats?", header: "Formats", multiSelect: true, options: ["CSV", "JSON", "XML"].map((label) => ({ label, description: label })) }];
  const writePlan = (/** @type {string} */ said) => {
    const file_path = join(site.folder, /\.claude\/plans\/[\w-]+\.md/.exec(said)?.[0] ?? "no plan file was named");
    return { tool: "Write", input: { file_path, content: "1. Pad the month." } };
  };
  const model = await useModel(site, [
    { when: /pick a zone/, steps: [{ tool: "AskUserQuestion", input: { questions } }, { text: "Noted." }] },
    { when: /pick formats/, steps: [{ tool: "AskUserQuestion", input: { questions: several } }, { text: "Noted." }] },
    { when: /make a plan/, steps: [writePlan, { tool: "ExitPlanMode", input: {} }, { text: "Stopped." }] },
    { when: /list my machines/, steps: [{ tool: "mcp__tieline__bridge__machines", input: {} }, { text: "Listed." }] },
  ]);
  const hub = await app.start(site);

  await app.call("host_request", { text: "pick a zone" });
  const asked = await app.next("question");
  assert.deepEqual([asked.text, asked.options[0]], ["Which zone?", { key: "A", label: "UTC", detail: "Use UTC time" }]);
  await app.call("host_answer", { question: asked.question, text: "Seoul, please" });
  await app.next("completed");
  assert.match([...model.heard].join("\n"), /Which zone\?.*Seoul, please/);

  await app.call("host_request", { text: "pick formats" });
  const formats = await app.next("question");
  assert.ok(formats.takes_several && !asked.takes_several);
  await app.call("host_answer", { question: formats.question, choice: "c, a" });
  await app.next("completed");
  assert.match([...model.heard].join("\n"), /Which formats\?\W+CSV, XML/);

  await site.tieline("agent", "allow", site.repo, "--mode", "plan");
  await app.call("host_request", { text: "make a plan" });
  assert.match((await app.next("completed")).text, /1\. Pad the month\./);

  // The line that `up` prints, run with the real program.
  const adapter = await site.tieline("agent", "worker", "fetch", "claude");
  const claude = (/** @type {string[]} */ ...args) => site.run(adapter, ["--cli", ...args]);
  await claude("mcp", "add", "--scope", "user", "--transport", "http", "tieline", hub.mcp, "--header", "Authorization: Bearer ${TIELINE_APP_TOKEN}");
  site.env.TIELINE_APP_TOKEN = await site.appToken();
  await claude("--print", "list my machines", "--allowedTools", "mcp__tieline__bridge__machines");
  assert.match([...model.heard].join("\n"), /approvals.*owner/);

  await hub.kill();
  delete site.env.ANTHROPIC_API_KEY;
  await app.start(site);
  await app.call("host_followup", { task: "T-001", text: "and again" });
  assert.match((await app.next("failed")).text, /is not signed in; run `claude`/);
});
