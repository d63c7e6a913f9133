/** Turns that go wrong, with the real agents on a model that plays errors: none may count as done. */
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { realpath } from "node:fs/promises";
import { join } from "node:path";
import { describe, test } from "node:test";

import { siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";

const OPTIONS = { timeout: 600_000 };
const DONE = { text: "The work is done." };

const httpError = (status, type, message, headers = {}, more = {}) => ({ status, headers, error: { type, code: status, message, ...more } });
const RATE_LIMIT = httpError(429, "rate_limit_error", "Rate limited", { "retry-after": "3600" });
const TOO_LONG = httpError(400, "invalid_request_error", "prompt is too long: 250000 tokens > 200000 maximum");

/** What each provider answers. `limit` ends in an hour, and `knowsEnd` says whether the agent passes that on. */
const AGENTS = {
  claude: { limit: () => RATE_LIMIT, knowsEnd: true, overloaded: 529, full: TOO_LONG },
  codex: {
    limit: () => httpError(429, "usage_limit_reached", "Limit", {}, { code: undefined, resets_at: Math.floor(Date.now() / 1000) + 3600, plan_type: "plus" }),
    knowsEnd: true,
    overloaded: 503,
    full: { events: [{ type: "response.failed", response: { id: "r", error: { code: "context_length_exceeded", message: "Too long" } } }] },
  },
  gemini: {
    limit: () => httpError(429, "quota", "You exceeded your quota.", {}, { details: [{ "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay: "3600s" }] }),
    knowsEnd: true,
    overloaded: 503,
    full: httpError(400, "invalid", "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."),
  },
  // It makes room in a full context by itself.
  opencode: { limit: () => RATE_LIMIT, knowsEnd: false, overloaded: 529 },
};

async function withAgent(t, name, rules) {
  const site = await siteWithAgent(t, name, { "README.md": "An app\n" }, ["--check", "true"]);
  const model = await useModel(site, rules);
  const app = new App();
  return { site, app, model, hub: await app.start(site) };
}

// The agents spend most of this asleep between their retries.
describe("a model that fails", { concurrency: 2 }, () => {
  for (const [name, agent] of Object.entries(AGENTS)) {
    test(`${name}: a limit, an overload, a full context, a bad request and a lapsed sign-in`, OPTIONS, async (t) => {
      let reply = () => DONE;
      const { site, app, model, hub } = await withAgent(t, name, [{ when: /Job \d/, steps: [() => reply()] }]);
      const request = async (text, step) => {
        reply = step;
        return (await app.call("host_request", { text })).task;
      };

      const limited = await request("Job 1", agent.limit);
      const paused = await app.next("progress");
      assert.match(paused.text, /waits until .* usage limit/);
      const { state, pause } = (await app.call("host_status", { task: limited })).task;
      const minutes = (Date.parse(pause.until) - Date.now()) / 60_000;
      assert.ok(state === "queued" && (!agent.knowsEnd || (minutes > 58 && minutes < 62)), `${state} for ${minutes} minutes: ${pause.reason}`);
      assert.equal((await app.call("host_cancel", { task: limited })).state, "cancelled");

      await request("Job 2", () => httpError(agent.overloaded, "overloaded_error", "Overloaded"));
      assert.match((await app.next("progress")).text, /waits until .* cannot use its model/);
      await hub.kill();
      reply = () => DONE;
      await app.start(site);
      assert.match((await app.next("completed")).text, /The work is done/);

      if (agent.full) {
        await request("Job 3", () => DONE);
        await app.next("completed");
        const hasRecap = () => [...model.heard].some((text) => /<earlier>[^]*Job 3/.test(text));
        reply = () => (hasRecap() ? DONE : agent.full);
        await app.call("host_followup", { task: "T-003", text: "Job 4" });
        assert.match((await app.next("completed")).text, /The work is done/);
      }

      await request("Job 5", () => httpError(400, "invalid_request_error", "No such parameter"));
      assert.match((await app.next("failed")).text, /could not finish its turn: .*No such parameter/);
      await request("Job 6", () => httpError(401, "authentication_error", "invalid x-api-key"));
      assert.match((await app.next("failed")).text, /is not signed in/);
    });
  }

  test("claude: a background command is waited for, and a dev server is not", OPTIONS, async (t) => {
    const inBackground = (command) => ({ tool: "Bash", input: { command, run_in_background: true } });
    const { site, app } = await withAgent(t, "claude", [
      { when: /<task-notification>/, steps: [{ tool: "Bash", input: { command: "touch afterwards" } }, DONE] },
      { when: /started in the background/, steps: [{ text: "That is the dev server. The page is fixed." }] },
      { when: /Build it/, steps: [inBackground("sleep 4"), { text: "I will go on when it ends." }] },
      { when: /Serve it/, steps: [inBackground("sleep 600"), { text: "It is fixed." }] },
    ]);
    await app.call("host_request", { text: "Build it" });
    const { text, evidence } = await app.next("completed");
    assert.deepEqual([text, evidence.files], [DONE.text, ["afterwards"]]);
    await app.call("host_request", { text: "Serve it" });
    assert.match((await app.next("completed")).text, /The page is fixed/);
    assert.match(await site.tieline("host", "status", "T-002"), /sleep 600/);
  });

  test("codex: a command that outlasts the turn is waited for", OPTIONS, async (t) => {
    const { app } = await withAgent(t, "codex", [
      { when: /background has ended/, steps: [DONE] },
      { when: /Build it/, steps: [{ tool: "exec_command", input: { cmd: "sleep 4; touch built", yield_time_ms: 300 } }, { text: "Started." }] },
    ]);
    await app.call("host_request", { text: "Build it" });
    const { text, evidence } = await app.next("completed");
    assert.ok(text.endsWith(DONE.text), text);
    assert.deepEqual(evidence.files, ["built"]);
  });

  test("gemini: a blocked reply is no result, and plan mode holds", OPTIONS, async (t) => {
    const { site, app } = await withAgent(t, "gemini", [
      { when: /Blocked|without a word/, steps: [{ events: [{ candidates: [{ finishReason: "SAFETY" }] }] }] },
      {
        when: /Plan it/,
        steps: [
          { tool: "write_file", input: { file_path: "plan.md", content: "1. Pad the month." } },
          { tool: "exit_plan_mode", input: { plan_filename: "plan.md" } },
          { text: "Stopped." },
        ],
      },
    ]);
    await app.call("host_request", { text: "Blocked" });
    assert.match((await app.next("failed")).text, /without a word/);
    await site.tieline("agent", "allow", site.repo, "--mode", "plan");
    await app.call("host_request", { text: "Plan it" });
    const { text, evidence } = await app.next("completed");
    assert.deepEqual([text, evidence.files], ["1. Pad the month.\n(no files changed)", []]);
  });

  test("opencode: it edits, and in plan mode its shell changes nothing", OPTIONS, async (t) => {
    const { site, app } = await withAgent(t, "opencode", [
      { when: /Make it/, steps: [{ tool: "bash", input: { command: "touch made", description: "Make it" } }, DONE] },
    ]);
    await app.call("host_request", { text: "Make it" });
    assert.deepEqual((await app.next("completed")).evidence.files, ["made"]);
    await site.tieline("agent", "allow", site.repo, "--mode", "plan");
    await app.call("host_request", { text: "Make it again" });
    assert.deepEqual((await app.next("completed")).evidence.files, []);
    assert.ok(!existsSync(join(await realpath(join(site.home, "worktrees/T-002")), "made")));
  });
});
