/** Each real agent waits in a ready folder without calling its model, and then works there as if it had just started. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { on, once } from "node:events";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { Site } from "./support/site.js";

const SHELL = {
  claude: (command) => ({ tool: "Bash", input: { command } }),
  codex: (cmd) => ({ tool: "exec_command", input: { cmd } }),
  gemini: (command) => ({ tool: "run_shell_command", input: { command } }),
  opencode: (command) => ({ tool: "bash", input: { command, description: "Run it" } }),
  qwen: (command) => ({ tool: "run_shell_command", input: { command, is_background: false } }),
};

/** Starts tieline. Returns an app, and a function that waits for the log's next line that matches. */
async function upWithLog(site) {
  const child = spawn("tieline", ["up", "--port", "0", "--json"], { env: { ...site.env, TIELINE_LOG: "tieline_host=debug" } });
  const [exited, app, log] = [once(child, "exit"), new App(), on(createInterface(child.stderr), "line", { close: ["close"] })];
  site.cleanups.unshift(() => app.client.close(), () => (child.kill(), exited));
  const [announced] = await once(createInterface(child.stdout), "line");
  await app.connect(JSON.parse(announced).mcp, await site.appToken());
  const logged = async (pattern) => {
    while (!pattern.test((await log.next()).value[0]));
  };
  return { app, logged };
}

for (const [name, shell] of Object.entries(SHELL)) {
  test(`${name} takes a request in the session that it opened in advance`, { timeout: 300_000 }, async (t) => {
    const site = await siteWithAgent(t, name, { "README.md": "An app\n" }, ["--setup", "echo installed > packages", "--check", "test -f packages"]);
    await site.tieline("agent", "limits", "--ready-folders", "1");
    const model = await useModel(site, [
      { when: /Say hello/, steps: [{ text: "Hello." }] },
      { when: /Note the branch/, steps: [shell("(git branch --show-current; cat packages) > seen"), { text: "Noted." }] },
      { when: /Look again/, steps: [{ text: "It is still there." }] },
    ]);
    const { app, logged } = await upWithLog(site);
    await app.call("host_request", { text: "Say hello" });
    await app.next("completed");
    const calls = model.calls.length;
    await logged(/ready for work/);
    assert.equal(model.calls.length, calls);

    await app.call("host_request", { text: "Note the branch" });
    await logged(/T-002 has a worker that was started in advance/);
    const { evidence } = await app.next("completed");
    assert.deepEqual([evidence.files, evidence.check.passed], [["seen"], true]);
    assert.match(await site.git("show", "tieline/T-002:seen"), /^tieline\/T-002\ninstalled/);
    const first = JSON.stringify(model.calls[calls].body);
    assert.doesNotMatch(first, /Say hello/);
    assert.match(first, /on the branch tieline\/T-002.*Any git status above was taken before/);
    if (name !== "claude" && name !== "codex") return;

    // The folder goes with the landing, and the conversation is found again in the next one.
    await site.tieline("land", "T-002");
    await site.tieline("host", "followup", "T-002", "Look again");
    await app.next("completed");
    assert.match(model.calls.at(-1).said, /^(Bash|exec_command)$/m);
  });
}

test("up fetches the repository's adapter before any request", { timeout: 300_000 }, async (t) => {
  const site = await Site.create(t);
  await site.commit({ "README.md": "An app\n" });
  await site.fetchAgent("codex");
  await site.run("mv", [join(site.home, "adapters"), "fetched"]);
  // This npm installs what the real one has fetched for the other tests.
  await site.write("bin/npm", '#!/bin/sh\necho "$@" >> "$SITE/npm.log"; cp -a "$SITE"/fetched/codex-*/. .\n');
  await site.run("chmod", ["+x", "bin/npm"]);
  site.env.PATH = `${join(site.folder, "bin")}:${site.env.PATH}`;
  await site.tieline("agent", "allow", site.repo, "--worker", "codex");
  const { logged } = await upWithLog(site);
  await logged(/fetching Codex/);
  await logged(/Codex is ready for its first request/);
  assert.match(await readFile(join(site.folder, "npm.log"), "utf8"), /^install .*codex-acp@[^\n]*\n$/);
});
