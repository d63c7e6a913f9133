/** A whole night: ten requests to the real Claude Code and Codex on a scripted model, with a real Gitea and two kills. */
import assert from "node:assert/strict";
import { test } from "node:test";

import { siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { startGitea } from "./support/gitea.js";

const testOf = (name, assertion) => `import assert from "node:assert";\nimport * as lib from "../${name}.mjs";\n${assertion}\n`;
const write = (files) => Object.entries(files).map(([path, text]) => `cat > ${path} <<'END'\n${text}\nEND`).join("\n");

const PROJECT = {
  "date.mjs": 'export const parse = (text) => text.replaceAll("/", "-");\n',
  "price.mjs": "export const total = (cents) => cents / 100;\n",
  "test/price.test.mjs": testOf("price", "assert.equal(lib.total(150), 1.5);"),
  ".gitea/workflows/ci.yml": "on: pull_request\njobs:\n  lint:\n    runs-on: linux\n    steps:\n      - run: ./lint\n",
};
const PADDED = 'export const parse = (text) => text.split("/").map((part) => part.padStart(2, "0")).join("-");';

/** Each request in order: its words, its worker, the command that the model runs, and the tasks that it comes after. */
const REQUESTS = [
  ["Add a licence", "claude", "echo MIT > LICENCE"],
  ["Add a readme", "codex", "echo A shop > README"],
  ["Pad dates", "claude", write({ "date.mjs": PADDED, "test/date.test.mjs": testOf("date", 'assert.equal(lib.parse("2026/3/5"), "2026-03-05");') })],
  ["Add a year function", "codex", `grep -q padStart date.mjs && echo 'export const year = 1;' > year.mjs`, ["T-003"]],
  ["Document both", "claude", "cat date.mjs year.mjs > API", ["T-004"]],
  ["Add a changelog", "claude", "echo One > CHANGES"],
  ["Add to the changelog", "codex", "grep -q One CHANGES && printf 'One\\nTwo\\n' > CHANGES", ["T-006"]],
  ["Round prices", "claude", write({ "price.mjs": "export const total = (cents) => Math.round(cents / 100);", "test/price.test.mjs": testOf("price", "") })],
  ["Rewrite the shop", "claude", write({ "test/shop.test.mjs": "throw new Error('UNFINISHED_SHOP');" })],
  ["Do the impossible", "codex", write({ "test/never.test.mjs": "throw new Error('CANNOT_PASS');" })],
];
/** The tokens of the one costly reply, which come to more than a task's budget with any of Claude's models. */
const COSTLY_TOKENS = 300_000;

/** Scripts the model. Each command can be run twice, since a kill may cut any turn off. */
function script(holds) {
  const shell = (worker, command) => (worker === "codex" ? { tool: "exec_command", input: { cmd: command } } : { tool: "Bash", input: { command } });
  const jobs = [
    ...REQUESTS.map(([words, worker, command]) => ({ when: new RegExp(`The request:\n\n${words}`), worker, command })),
    { when: /LICENCE_LACKS_A_YEAR/, worker: "claude", command: "echo MIT 2026 > LICENCE" },
    { when: /Say what it sells/, worker: "codex", command: "echo A shop for hats > README" },
    { when: /The check failed[^]*UNFINISHED_SHOP/, worker: "claude", command: "echo > test/shop.test.mjs" },
    { when: /The check failed[^]*CANNOT_PASS/, worker: "codex", command: "true" },
    { when: /Another model has reviewed/, worker: "claude", command: "true" },
  ];
  const jobOf = (said) => jobs.findLast(({ when }) => when.test(said));
  let isLimited = true;
  const act = (said) => {
    const { worker, command } = jobOf(said);
    if (command !== REQUESTS[5][2] || !isLimited) return shell(worker, command);
    isLimited = false;
    return { status: 429, headers: { "retry-after": "25" }, error: { type: "rate_limit_error", message: "You have reached your usage limit" } };
  };
  const finish = (said) => {
    const { command } = jobOf(said);
    const hold = holds.get(command);
    holds.delete(command);
    hold?.();
    const tokens = COSTLY_TOKENS * (command === REQUESTS[8][2] ? 1 : command.includes("shop.test") ? 2 : 0);
    return { text: "Done.", tokens, endsAfter: hold && new Promise(() => {}) };
  };
  const verdict = (said) => {
    const findings = said.includes("The old tests FAIL") ? [{ path: "price.mjs", line: 1, text: "This loses the cents, and its test was emptied." }] : [];
    return { text: `I have read it.\n\n\`\`\`json\n${JSON.stringify({ summary: "Read.", findings })}\n\`\`\`` };
  };
  const review = { when: /Give a second opinion/, steps: [shell("codex", "git log -1 --format=READ_%s; echo > date.mjs"), verdict] };
  return [review, ...[{ when: /Your turn was cut off/ }, ...jobs].map(({ when }) => ({ when, steps: [act, finish] }))];
}

test("ten requests are where they should be by morning, once, and only the budget has asked", { timeout: 900_000 }, async (t) => {
  const site = await siteWithAgent(t, "claude", PROJECT, ["--check", "node --test", "--check-retries", "1", "--pr-push", "auto"]);
  await site.fetchAgent("codex");
  await site.tieline("agent", "allow", site.repo, "--worker", "claude,codex", "--reviewer", "codex");
  await site.tieline("agent", "limits", "--task-cost", "1", "--task-time", "1h", "--max-workers", "2");
  const gitea = await startGitea(site, ["team", "colleague", "stranger"]);
  await gitea.call("team", "user/repos", { name: "app", default_branch: "main" });
  await gitea.call("team", "repos/team/app/collaborators/colleague", { permission: "write" }, "PUT");
  await site.git("remote", "add", "origin", gitea.remote("team", "team/app"));
  await site.git("push", "--set-upstream", "origin", "main");

  const holds = new Map();
  const heldTurns = [REQUESTS[3][2], "echo MIT 2026 > LICENCE"].map((command) => new Promise((resolve) => holds.set(command, resolve)));
  const model = await useModel(site, script(holds));
  const app = new App();
  let hub = await app.start(site);
  const history = [];
  let cursor = "0";
  const count = (task, kind) => history.filter((update) => update.task === task && update.kind === kind).length;
  const until = async (isDone) => {
    while (!isDone()) {
      const page = await app.call("host_updates", { cursor, wait: 20, kinds: ["all"] });
      cursor = page.cursor;
      history.push(...page.updates);
      assert.deepEqual(history.filter(({ task, kind }) => kind === "failed" && task !== "T-010"), []);
    }
  };
  const request = async ([text, worker, , after]) => app.call("host_request", { text, worker, after });

  // The evening: two tasks get their pull requests, and eight more are handed over.
  for (const entry of REQUESTS.slice(0, 2)) await request(entry);
  await until(() => count("T-001", "completed") && count("T-002", "completed"));
  await site.tieline("land", "T-001", "--pr");
  await gitea.runJob("team/app", false, ["Linting", "\u001b[31merror: LICENCE_LACKS_A_YEAR\u001b[0m"]);
  await site.tieline("land", "T-002", "--pr");
  for (const entry of REQUESTS.slice(2)) await request(entry);

  // The night.
  await gitea.call("stranger", "repos/team/app/pulls/2/reviews", { event: "REQUEST_CHANGES", body: "A_STRANGER_WRITES" });
  await gitea.call("colleague", "repos/team/app/pulls/2/reviews", { event: "COMMENT", comments: [{ path: "README", new_position: 1, body: "Say what it sells" }] });
  let restarts = Promise.resolve();
  const killAndStart = async () => {
    await hub.kill();
    hub = await app.start(site);
  };
  await Promise.all(heldTurns.map((held) => held.then(() => (restarts = restarts.then(killAndStart)))));
  const expected = { "T-001": "landed", "T-002": "landed", "T-005": "completed", "T-007": "completed", "T-008": "completed", "T-009": "question", "T-010": "failed" };
  await until(() => Object.entries(expected).every(([task, kind]) => count(task, kind) >= (kind === "landed" ? 2 : 1)));

  // The morning.
  const summary = await app.call("host_summary");
  const tasksOf = (group) => summary[group].map(({ task }) => task).join(" ");
  assert.deepEqual(["done", "ready", "needs_you", "failed", "under_way"].map(tasksOf), ["T-001 T-002", "T-003 T-004 T-005 T-006 T-007 T-008", "T-009", "T-010", ""]);
  const tasks = REQUESTS.map((_, index) => `T-${String(index + 1).padStart(3, "0")}`);
  assert.deepEqual(tasks.map((task) => count(task, "completed")), [2, 2, 1, 1, 1, 1, 1, 1, 0, 0]);
  assert.deepEqual(history.filter(({ kind }) => kind === "question").map(({ task }) => task), ["T-009"]);
  assert.match(summary.needs_you[0].text, /a task's limit is 1 USD/);
  assert.match(summary.failed[0].text, /did not pass in 2 tries/);
  assert.ok(history.some(({ task, text }) => task === "T-006" && /waits until .* usage limit/.test(text)));
  assert.deepEqual(summary.spending.unpriced, ["codex"]);

  const evidenceOf = (task) => history.findLast((update) => update.task === task && update.kind === "completed").evidence;
  const proofOf = (task) => [evidenceOf(task).tests.old_tests_pass, evidenceOf(task).tests.new_tests_fail_on_base];
  assert.deepEqual([proofOf("T-003"), proofOf("T-008")], [[true, true], [false, false]]);
  assert.match(summary.ready[5].proof, /The old tests FAIL.*codex \(a model\) has 1 finding, after 1 round/);
  assert.match(summary.ready[0].proof, /codex \(a model\) has no findings/);
  assert.deepEqual(["T-004", "T-005", "T-007"].map((task) => evidenceOf(task).files), [["year.mjs"], ["API"], ["CHANGES"]]);
  const heard = [...model.heard].join("\n");
  assert.match(heard, /READ_[^]{0,200}date\.mjs: Read-only file system|date\.mjs: Read-only file system[^]{0,200}READ_/);
  assert.doesNotMatch(heard, /A_STRANGER_WRITES/);

  const pulls = await gitea.call("team", "repos/team/app/pulls?sort=oldest");
  await site.git("fetch", "origin");
  assert.deepEqual([await site.git("show", `origin/${pulls[0].head.ref}:LICENCE`), await site.git("show", `origin/${pulls[1].head.ref}:README`)], ["MIT 2026", "A shop for hats"]);
  assert.equal((await site.git("ls-remote", "--heads", "origin")).split("\n").length, 3);
  assert.equal(await site.git("rev-list", "--count", "main"), "1");

  await site.tieline("land", "T-005");
  await site.tieline("land", "T-007");
  assert.equal(await site.git("log", "--reverse", "--format=", "--name-only", "main~5.."), "date.mjs\ntest/date.test.mjs\nyear.mjs\nAPI\nCHANGES\nCHANGES");

  // The costly task goes on in a new process of Claude Code's, for twice as much again.
  const costOf = async () => (await app.call("host_status", { task: "T-009" })).task.usage.spent.amount;
  const firstCost = await costOf();
  await site.tieline("approve", summary.needs_you[0].question);
  await until(() => count("T-009", "completed"));
  assert.equal(((await costOf()) / firstCost).toFixed(1), "3.0");
});
