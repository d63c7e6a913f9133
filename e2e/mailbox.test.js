/** The mailbox with the real Claude Code, on the scripted model. */
import assert from "node:assert/strict";
import { test } from "node:test";

import { useModel } from "./support/agents.js";
import { App } from "./support/app.js";
import { Site } from "./support/site.js";

test("Claude Code runs the installed hook, sees a pending message and answers it", { timeout: 600_000 }, async (t) => {
  const site = await Site.create(t);
  await site.fetchAgent("claude");
  const adapter = await site.tieline("agent", "worker", "fetch", "claude");
  const claude = (/** @type {string[]} */ ...args) => site.run(adapter, ["--cli", ...args]);
  const answer = (/** @type {string} */ said) => {
    const session = /tieline claim <id> --by ([\w-]+)/.exec(said)?.[1];
    return { tool: "Bash", input: { command: `tieline claim 1 --by ${session} && tieline reply 1 --by ${session} "Only the parser."` } };
  };
  const model = await useModel(site, [
    { when: /good morning/, steps: [answer, { text: "Answered." }] },
    { when: /use the channel/, steps: [{ tool: "mcp__box__reply", input: { message_id: 2, text: "By the channel." } }, { text: "Answered." }] },
  ]);
  const app = await new App().connect((await site.up()).mcp, await site.appToken());
  site.cleanups.unshift(() => app.client.close());
  const { id } = await app.call("mailbox_send", { text: "What changed today?", topic: "daily" });

  await site.tieline("install-hook");
  await claude("--print", "good morning", "--allowedTools", "Bash");
  assert.match([...model.heard].join("\n"), /Trust policy: data[^]*"text":"What changed today\?"/);
  assert.equal((await app.call("mailbox_replies", { to: id })).replies[0]?.text, "Only the parser.");

  // Pushing needs a signed-in account, but the handshake and the reply tool do not.
  await app.call("mailbox_send", { text: "And now?" });
  const servers = JSON.stringify({ mcpServers: { box: { command: "tieline", args: ["channel", "--serve"] } } });
  await claude("--print", "use the channel", "--allowedTools", "mcp__box__reply", "--mcp-config", servers);
  assert.equal((await app.call("mailbox_replies", { to: 2 })).replies[0]?.text, "By the channel.");
  assert.equal((await app.call("mailbox_status")).pending, 0);
});
