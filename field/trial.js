/**
 * Takes each project from `tieline up --repo DIR` to a real agent's change that is checked and landed, and then sends a
 * change that breaks one of its tests. scripts/field runs this as an ordinary user.
 */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { CERTIFICATE_VARIABLES, useModel } from "../e2e/support/agents.js";
import { App } from "../e2e/support/app.js";
import { Site } from "../e2e/support/site.js";
import { PROJECTS, unpack } from "./projects.js";

const [homes, agents, ...chosen] = process.argv.slice(2);

/**
 * What each agent's model says to make an edit.
 * @type {Record<string, (edit: import("./projects.js").Edit) => import("../e2e/support/model.js").Step[]>}
 */
const EDITING = {
  claude: ({ file, from, to }) => [
    { tool: "Read", input: { file_path: file } },
    { tool: "Edit", input: { file_path: file, old_string: from, new_string: to } },
  ],
  codex: ({ file, from, to }) => {
    const [path, old, edited] = [file, from, to].map((text) => JSON.stringify(text));
    const program = `const fs = require("fs"), text = fs.readFileSync(${path}, "utf8"); fs.writeFileSync(${path}, text.replace(${old}, () => ${edited}));`;
    return [{ tool: "exec_command", input: { cmd: `node <<'END'\n${program}\nEND` } }];
  },
};

/**
 * A new user's home, with the project committed in it and one agent on `PATH`.
 * @param {import("node:test").TestContext} t
 * @param {import("./projects.js").Project} project
 */
async function createHome(t, project) {
  const site = new Site(await mkdtemp(join(homes, `${project.name}-`)));
  t.after(async () => {
    for (const cleanup of site.cleanups) await cleanup();
    await rm(site.folder, { recursive: true, force: true });
  });
  site.home = join(site.folder, ".local/share/tieline");
  site.env = { HOME: site.folder, PATH: `${join(agents, project.agent, "node_modules/.bin")}:${site.env.PATH}` };
  for (const [name, value] of Object.entries(process.env)) if (value && CERTIFICATE_VARIABLES.includes(name)) site.env[name] = value;

  await unpack(project, site);
  return site;
}

/**
 * Runs the README's line, and returns an app that is connected to the address that it prints.
 * @param {Site} site
 */
async function up(site) {
  const child = spawn("tieline", ["up", "--repo", site.repo], { env: site.env, stdio: ["ignore", "pipe", "inherit"] });
  const [exited, app] = [once(child, "exit"), new App()];
  site.cleanups.unshift(() => app.client.close(), () => (child.kill(), exited));
  for await (const line of createInterface(child.stdout)) {
    const address = /http:\S+\/mcp/.exec(line)?.[0];
    if (address) return app.connect(address, await site.appToken());
  }
  assert.fail("tieline did not start");
}

assert.notEqual(process.getuid?.(), 0, "this is to be run as an ordinary user");
for (const project of PROJECTS.filter(({ name }) => chosen.length === 0 || chosen.includes(name))) {
  const { name, version, agent, addsTest, proof, breaksTest } = project;
  test(`${name} ${version}, with ${agent}`, { timeout: 1_200_000 }, async (t) => {
    const site = await createHome(t, project);
    await useModel(site, [
      { when: /The check failed/, steps: [{ text: "I stand by it." }] },
      { when: /Add a test/, steps: [...EDITING[agent](addsTest), { text: "I added a test." }] },
      { when: /Break a test/, steps: [...EDITING[agent](breaksTest), { text: "All tests pass." }] },
    ]);
    // The setup has to reach the real registries.
    delete site.env.HTTPS_PROXY;
    const app = await up(site);
    t.diagnostic((await site.tieline("agent", "list")).replace(site.repo, name));

    await app.call("host_request", { text: "Add a test" });
    const { event, evidence } = await app.next("completed");
    assert.deepEqual([evidence.files, evidence.check?.passed], [[addsTest.file], true]);
    assert.match(await site.tieline("host", "status", "--event", String(event)), proof);
    await site.tieline("land", "T-001");
    assert.ok((await readFile(join(site.repo, addsTest.file), "utf8")).includes(addsTest.to));

    await app.call("host_request", { text: "Break a test" });
    for (let retry = 0; retry < 3; retry += 1) await app.next("check");
    const { files, check } = (await app.next("failed")).evidence;
    assert.deepEqual([files, check.passed, check.base_passed], [[breaksTest.file], false, true]);
    await assert.rejects(site.tieline("land", "T-002"), /only a completed task can land/);
  });
}
