/** `tieline shell` in a real terminal, and with each real agent's own terminal program. */
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { siteWithAgent, useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { Site } from "./support/site.js";
import { Terminal } from "./support/terminal.js";

const OPTIONS = { timeout: 300_000 };

/** How each agent's model runs a command, and the command that leaves its terminal program. */
const AGENTS = {
  claude: { run: (command) => ({ tool: "Bash", input: { command } }), leave: "/exit" },
  codex: { run: (cmd) => ({ tool: "exec_command", input: { cmd } }), leave: "/quit" },
  gemini: { run: (command) => ({ tool: "run_shell_command", input: { command } }), leave: "/quit" },
  opencode: { run: (command) => ({ tool: "bash", input: { command, description: "Run it" } }), leave: "/exit" },
  qwen: { run: (command) => ({ tool: "run_shell_command", input: { command, is_background: false } }), leave: "/quit" },
};

/** An agent takes an Enter that comes with the text for part of a paste. */
async function say(terminal, words) {
  await terminal.press("-l", words);
  await terminal.sees(new RegExp(words));
  await setTimeout(500);
  await terminal.press("Enter");
}

describe("taking a task over", { concurrency: 2 }, () => {
  test("a shell has job control, follows the window's size, and cannot type into the owner's terminal", OPTIONS, async (t) => {
    const site = await Site.create(t);
    await site.allowScripted();
    await site.tieline("agent", "allow", site.repo, "--check", "true");
    const app = new App();
    await app.start(site);
    await app.call("host_request", { text: "@sh touch workers" });
    await app.next("completed");
    const terminal = await Terminal.open(site);

    await terminal.enter("before=$(stty -g); tieline shell T-001; echo code $?; [ $(stty -g) = $before ] && echo restored");
    await terminal.sees(/T-001 is yours until you leave[^]*[#$]$/);
    await terminal.enter("sh -c 'echo sleep$((1 + 1)); exec sleep 600'");
    await terminal.sees(/sleep2/);
    await terminal.press("C-z");
    await terminal.sees(/Stopped/);
    await terminal.enter("clear; fg");
    await terminal.sees(/^sh -c/);
    await terminal.press("C-c");
    await terminal.enter("echo ended $?");
    await terminal.sees(/ended 130/);
    await terminal.enter("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo size $(stty size)");
    await terminal.tmux("resize-window", "-x", "120", "-y", "40");
    await terminal.sees(/size 40 120/);

    // Where the kernel allows this at all, it types into the shell's own terminal, which ends with it.
    const typing = `import fcntl, termios; [fcntl.ioctl(0, termios.TIOCSTI, bytes([c])) for c in b"echo typed$((2 + 2))\\n"]`;
    await terminal.enter(`touch owners; python3 -c '${typing}'; exit 3`);
    await terminal.sees(/T-001 passed its check[^]*code 3\nrestored/);
    await terminal.enter("echo last$((3 + 3))");
    assert.doesNotMatch(await terminal.sees(/last6/), /typed4/);
    assert.deepEqual((await app.next("completed")).evidence.files, ["owners", "workers"]);

    // A terminal that is closed hands the folder back too.
    await terminal.enter("clear; tieline shell T-001");
    await terminal.sees(/T-001 is yours until you leave[^]*[#$]$/);
    await terminal.enter("touch later; echo made$?");
    await terminal.sees(/made0/);
    await terminal.tmux("kill-server");
    assert.deepEqual((await app.next("completed")).evidence.files, ["later", "owners", "workers"]);
  });

  for (const [name, { run, leave }] of Object.entries(AGENTS)) {
    test(`${name}: the owner goes on with the conversation, and the worker then has what was said`, OPTIONS, async (t) => {
      const site = await siteWithAgent(t, name, { "README.md": "An app\n" }, ["--check", "true"]);
      const recall = (word, reply) => (said) => ({ text: said.includes(word) ? reply : "I have no record of that." });
      const model = await useModel(site, [
        { when: /Which bird/, steps: [recall("heron", "The bird is in my record.")] },
        { when: /Remember the heron/, steps: [run("touch owners"), recall("walrus", "The first animal is in my record.")] },
        { when: /Remember the walrus/, steps: [{ text: "Noted for later." }] },
      ]);
      // Each program would ask the owner before the command, in a dialog of its own.
      await site.write(".claude/settings.json", JSON.stringify({ permissions: { allow: ["Bash"], defaultMode: "default" } }));
      const gemini = { privacy: { usageStatisticsEnabled: false }, security: { auth: { selectedType: "gemini-api-key" } }, tools: { allowed: ["run_shell_command"] } };
      await site.write(".gemini/settings.json", JSON.stringify(gemini));
      const qwen = JSON.parse(await readFile(join(site.folder, ".qwen/settings.json"), "utf8"));
      await site.write(".qwen/settings.json", JSON.stringify({ ...qwen, permissions: { allow: ["Bash(touch *)"] } }));
      const app = new App();
      await app.start(site);
      await app.call("host_request", { text: "Remember the walrus" });
      await app.next("completed");

      const terminal = await Terminal.open(site);
      await terminal.enter("tieline shell T-001 --agent");
      await terminal.sees(/Noted for later/);
      await say(terminal, "Remember the heron");
      await terminal.sees(/The first animal is in my record/);
      await say(terminal, leave);
      await terminal.sees(/T-001 passed its check/);
      assert.deepEqual((await app.next("completed")).evidence.files, ["owners"]);

      await app.call("host_followup", { task: "T-001", text: "Which bird was it?" });
      assert.match((await app.next("completed")).text, /The bird is in my record/);
      assert.deepEqual([...model.keys], ["dummy"]);
    });
  }
});
