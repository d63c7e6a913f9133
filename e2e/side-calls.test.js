/** The real agents call their model only for the conversation: not for a title, or a suggestion for the next prompt. */
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";

const COMMAND = "touch made";
/** How each agent's model runs the command. */
const TOOL_CALLS = {
  claude: { tool: "Bash", input: { command: COMMAND } },
  codex: { tool: "exec_command", input: { cmd: COMMAND } },
  gemini: { tool: "run_shell_command", input: { command: COMMAND } },
  opencode: { tool: "bash", input: { command: COMMAND, description: "Run it" } },
  qwen: { tool: "run_shell_command", input: { command: COMMAND, is_background: false } },
};
/** No event says that a call will not come, so the test waits this long for one after each turn. */
const QUIET_MS = 1500;

for (const [name, toolCall] of Object.entries(TOOL_CALLS)) {
  test(`${name}: two turns with one tool call make three calls to the model`, { timeout: 300_000 }, async (t) => {
    const site = await siteWithAgent(t, name, { "README.md": "An app\n" }, ["--check", "true"]);
    const model = await useModel(site, [
      { when: /Say more/, steps: [{ text: "That is all." }] },
      { when: /Make the file/, steps: [toolCall, { text: "The work is done." }] },
    ]);
    // Qwen Code asks for a title only if it has a fast model.
    const qwenSettings = JSON.parse(await readFile(join(site.folder, ".qwen/settings.json"), "utf8"));
    await site.write(".qwen/settings.json", JSON.stringify({ ...qwenSettings, fastModel: qwenSettings.model.name }));
    const app = new App();
    await app.start(site);

    await app.call("host_request", { text: "Make the file" });
    assert.deepEqual((await app.next("completed")).evidence.files, ["made"]);
    await setTimeout(QUIET_MS);
    await app.call("host_followup", { task: "T-001", text: "Say more" });
    await app.next("completed");
    await setTimeout(QUIET_MS);

    const sideCalls = model.sideCalls.map(({ path, body }) => `${path} ${JSON.stringify(body).slice(0, 1000)}`);
    assert.deepEqual(sideCalls, []);
    // A suggestion is asked for with the conversation's own tools, so it passes for a step.
    assert.equal(model.calls.length, 3, model.calls.map(({ said }) => said.slice(-200)).join("\n---\n"));
  });
}

test("Claude Code's adapter is given the script that keeps it from asking who is signed in", { timeout: 300_000 }, async (t) => {
  const site = await siteWithAgent(t, "claude", { "README.md": "An app\n" }, ["--check", "true"]);
  const command = String.raw`tr '\0' '\n' < /proc/$PPID/cmdline | head -n 1 > program; echo "[$CLAUDE_CODE_EXECUTABLE]" >> program`;
  await useModel(site, [{ when: /Name yourself/, steps: [{ tool: "Bash", input: { command } }, { text: "Done." }] }]);
  const app = new App();
  await app.start(site);
  await app.call("host_request", { text: "Name yourself" });
  await app.next("completed");
  // Only the script starts Claude Code by a path through its own folder.
  assert.match(await site.git("show", "tieline/T-001:program"), /\/\.bin\/\.\.\/@anthropic-ai\/[^/]+\/claude\n\[\]/);
});
