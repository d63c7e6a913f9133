/** The real opencode and Qwen Code as workers, fetched from npm by their names. */
import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";

const OPTIONS = { timeout: 300_000 };
const DONE = { text: "The work is done." };

/** How each agent's model runs a command, and calls one of tieline's tools. */
const AGENTS = {
  opencode: {
    run: (command) => ({ tool: "bash", input: { command, description: "Run it" } }),
    ours: (tool, input) => ({ tool: `tieline-worker_${tool}`, input }),
  },
  qwen: {
    run: (command, is_background = false) => ({ tool: "run_shell_command", input: { command, is_background } }),
    ours: (tool, input) => ({ tool: "tool_call", input: { name: `mcp__tieline-worker__${tool}`, arguments: input } }),
  },
};

const httpError = (status, message, headers = {}) => ({ status, headers, error: { code: status, message } });

describe("an agent that is known by name", { concurrency: 2 }, () => {
  test("qwen: a background command, plan mode, a bad request, a lapsed sign-in and a limit", OPTIONS, async (t) => {
    const site = await siteWithAgent(t, "qwen", { "README.md": "An app\n" }, ["--check", "true"]);
    const { run } = AGENTS.qwen;
    await useModel(site, [
      { when: /<task-notification>/, steps: [run("touch afterwards"), DONE] },
      { when: /Build it/, steps: [run("node -e 'setTimeout(() => {}, 3000)'", true), { text: "I will go on when it ends." }] },
      { when: /Plan it/, steps: [run("touch made"), { tool: "exit_plan_mode", input: { plan: "1. Pad the month." } }, DONE] },
      { when: /Job 1/, steps: [httpError(429, "Rate limited", { "retry-after": "3600" })] },
      { when: /Job 2/, steps: [httpError(400, "No such parameter")] },
      { when: /Job 3/, steps: [httpError(401, "The token has expired")] },
    ]);
    const app = new App();
    await app.start(site);

    // Qwen Code waits for half a minute before it tells of a limit, so the other tasks run meanwhile.
    await app.call("host_request", { text: "Job 1" });
    await app.call("host_request", { text: "Job 2" });
    assert.match((await app.next("failed")).text, /could not finish its turn: .*No such parameter/);
    await app.call("host_request", { text: "Job 3" });
    assert.match((await app.next("failed")).text, /is not signed in; run `qwen`/);
    await app.call("host_request", { text: "Build it" });
    assert.deepEqual((await app.next("completed")).evidence.files, ["afterwards"]);
    await site.tieline("agent", "allow", site.repo, "--mode", "plan");
    await app.call("host_request", { text: "Plan it" });
    const { text, evidence } = await app.next("completed");
    assert.deepEqual([text, evidence.files], ["1. Pad the month.\n(no files changed)", []]);

    await app.call("host_updates", { task: "T-001", cursor: "0", kinds: ["progress"], wait: 50 });
    const { pause } = (await app.call("host_status", { task: "T-001" })).task;
    const minutes = (Date.parse(pause.until) - Date.now()) / 60_000;
    assert.ok(minutes > 56 && minutes < 62, `it waits for ${minutes} minutes`);
  });

  for (const [name, { run, ours }] of Object.entries(AGENTS)) {
    test(`${name}: a question that outlasts a crash, a failed check and a pass, with no prompt and no key`, OPTIONS, async (t) => {
      const site = await siteWithAgent(t, name, { "README.md": "An app\n" }, ["--check", "! grep wrong result"]);
      const model = await useModel(site, [
        { when: /The check failed/, steps: [run("echo right > result"), ours("commit_message", { message: "Write the result" }), DONE] },
        { when: /The user's answer/, steps: [run("echo wrong > result; (env; grep -rI . ~/.qwen/settings.json) | grep -c 'dumm[y]' | sed 's/^/keys: /'"), DONE] },
        { when: /Work it out/, steps: [ours("ask", { question: "Which case?", options: ["Leap years", "Short months"] }), { text: "I asked." }] },
      ]);
      const app = new App();
      const hub = await app.start(site);
      await app.call("host_request", { text: "Work it out" });
      const asked = await app.next("question");
      assert.equal(asked.text, "Which case?");
      for (let news = { cursor: app.cursor }; !JSON.stringify(news).includes("I asked."); ) {
        news = await app.call("host_updates", { cursor: news.cursor, wait: 50, kinds: ["message"] });
      }
      await hub.kill();
      await app.start(site);
      await app.call("host_answer", { question: asked.question, choice: "B" });

      await app.next("check");
      const { evidence } = await app.next("completed");
      assert.deepEqual([evidence.files, evidence.message.trim()], [["result"], "Write the result"]);
      const heard = [...model.heard].join("\n");
      for (const proof of [/Short months/, /keys: 0/]) assert.match(heard, proof);
      assert.doesNotMatch(heard, /<earlier>/, "the conversation was loaded, not retold");
      assert.deepEqual([...model.keys], ["dummy"]);
    });
  }
});
