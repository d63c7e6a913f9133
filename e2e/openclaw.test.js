/** The real OpenClaw as the supervisor, on the scripted model, with a worker in real tmux. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { Site } from "./support/site.js";

const exec = (command) => ({ tool: "exec", input: { command } });
/** The command that tieline's message gives for `what`, with `words` for its dots. */
const told = (what, words) => (said) => exec(new RegExp(`^- ${what}[^:]*: (.*)$`, "m").exec(said)[1].replace("…", words));

const WORKER = `tieline task emit --kind question_required --task T-001 --pane "$TMUX_PANE" --text "Run the migration? (y/n)"
read -r line; echo "$line" > "$SITE/typed"; echo Migrating; sleep 600`;

async function startGateway(site, model) {
  const probe = createServer();
  await once(probe.listen(0, "127.0.0.1"), "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const scripted = { baseUrl: model.url, apiKey: "dummy", api: "anthropic-messages", models: [{ id: "m", name: "m" }] };
  const config = {
    gateway: { mode: "local", bind: "loopback", port, auth: { mode: "token", token: "dummy" }, controlUi: { enabled: false } },
    models: { mode: "replace", catalogRefresh: { enabled: false }, providers: { scripted } },
    agents: { defaults: { model: "scripted/m", skipBootstrap: true, heartbeat: { every: "0m" }, skills: [] }, entries: { lead: {} } },
    tools: { allow: ["exec"], toolSearch: false },
    plugins: { enabled: false },
    browser: { enabled: false },
    cron: { enabled: false },
    update: { checkOnStart: false },
    logging: { file: join(site.folder, "openclaw.log") },
  };
  await site.write(".openclaw/openclaw.json", JSON.stringify(config));
  const gateway = spawn("openclaw", ["gateway", "run", `--port=${port}`], { env: site.env, cwd: site.folder, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(gateway, "exit");
  site.cleanups.unshift(() => (gateway.kill(), exited));
  for await (const line of createInterface(gateway.stdout)) if (line.includes("[gateway] ready")) return void gateway.stdout.resume();
  assert.fail("OpenClaw's gateway did not start");
}

test("OpenClaw asks, starts a worker in tmux whose prompt the owner answers, and completes", { timeout: 400_000 }, async (t) => {
  const site = await Site.create(t);
  // A socket's path has to be short.
  const sockets = await mkdtemp(join(tmpdir(), "tmux"));
  Object.assign(site.env, { TMUX_TMPDIR: sockets, TMPDIR: site.folder, OPENCLAW_DISABLE_BONJOUR: "1", OPENCLAW_NO_RESPAWN: "1", OPENCLAW_SKIP_CHANNELS: "1", OPENCLAW_EXEC_SHELL_SNAPSHOT: "0" });
  await site.write("worker.sh", WORKER);
  await site.run("tmux", ["-f", "/dev/null", "new-session", "-d", "cat"]);
  site.cleanups.push(() => site.run("tmux", ["kill-server"]), () => rm(sockets, { recursive: true }));
  const model = await useModel(site, [
    { when: /\[tieline request/, steps: [told("a question", "Which database?"), { text: "I have asked." }] },
    { when: /\[tieline answer/, steps: [exec(`tmux new-window -d -n t-001 sh '${site.folder}/worker.sh'`), { text: "A worker has it." }] },
    { when: /\[tieline follow-up/, steps: [told("the end", "The migration ran"), { text: "Done." }] },
  ]);
  await startGateway(site, model);
  assert.match(await site.tieline("agent", "supervisor", "openclaw", "--agent", "lead", "--label", "dev-herdr-agent"), /^kind: openclaw/);
  // As under a service, whose PATH has neither OpenClaw nor the Node.js that its first line names.
  const hub = await site.start("env", ["PATH=/nowhere", await site.run("which", ["tieline"]), "up", "--port", "0", "--json"]);
  const app = await new App().connect(hub.mcp, await site.appToken());

  assert.equal((await app.call("host_request", { text: "- migrate the orders table" })).task, "T-001");
  const written = await app.next("question");
  assert.deepEqual([written.text, written.source], ["Which database?", "worker"]);
  await app.call("host_answer", { question: written.question, text: "PostgreSQL, please" });
  const prompt = await app.next("question");
  assert.deepEqual([prompt.text, prompt.source, prompt.needs_owner], ["Run the migration? (y/n)", "tmux", true]);
  assert.match(await site.tieline("approve", prompt.question, "y"), /^(delivered|pending)/);
  await app.call("host_followup", { task: "T-001", text: "Finish up" });
  assert.equal((await app.next("completed")).text, "The migration ran");

  assert.equal(await readFile(join(site.folder, "typed"), "utf8"), "y\n");
  assert.ok([...model.heard].some((said) => said.includes("PostgreSQL, please")));
  const { updates } = await app.call("host_updates", { cursor: "0", kinds: ["message"] });
  assert.deepEqual(updates.slice(0, 2).map(({ text }) => text), ["I have asked.", "A worker has it."]);
  assert.match(await site.tieline("agent", "supervisor", "status"), /last error: none/);
});
