/** The order in which waiting tasks get a computer. */
import assert from "node:assert/strict";
import { test } from "node:test";

import { App } from "./support/app.js";
import { Site } from "./support/site.js";

test("a restart keeps the queue for computers, and raising the cap starts the next", { timeout: 300_000 }, async (t) => {
  const [site, app] = [await Site.create(t), new App()];
  await site.allowScripted();
  await site.tieline("agent", "allow", site.repo, "--computer", "native");
  await site.tieline("agent", "limits", "--max-computers", "1");
  await site.run("mkfifo", ["began"]);
  await site.write("script", '@sh basename "$PWD" > "$SITE/began"; exec sleep 600');
  const began = () => site.run("cat", ["began"]);
  const hub = await app.start(site);
  await app.call("host_request", { text: "first", priority: "low" });
  assert.equal(await began(), "T-001");
  for (const [text, priority] of [["second", "normal"], ["third", "high"], ["fourth", "normal"]]) await app.call("host_request", { text, priority });

  await hub.kill();
  await app.start(site);
  assert.equal(await began(), "T-001");
  for (const [cap, next] of [["2", "T-003"], ["3", "T-002"]]) {
    await site.tieline("agent", "limits", "--max-computers", cap);
    assert.equal(await began(), next);
  }
});
